"""The Python loader: epochs, batches that stay correct, options and errors."""

import gc
import os
import pickle
import signal
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from support import records
from support.daemon import wait_for
from support.reading import ids, take

import tfrd

pytestmark = [pytest.mark.usefixtures("daemon"), pytest.mark.threaded]


def test_each_for_is_a_new_epoch_with_every_record_once(numbered):
    with tfrd.Loader(numbered, ["id"], batch_size=64) as loader:
        first, second = ids(loader), ids(loader)
        assert (len(loader), loader.records, loader.epoch) == (16, 1000, 2)
    assert sorted(first) == sorted(second) == list(range(1000))
    assert first != second != sorted(second)


@pytest.mark.parametrize("buffer", ["1GiB", "8MiB", "100 records"])
def test_the_first_batch_of_sorted_data_is_mixed(large, buffer):
    with tfrd.Loader(large, ["id", "label"], batch_size=200, shuffle_buffer=buffer) as loader:
        batches = list(loader)
    assert set(batches[0]["label"].tolist()) == set(range(10))
    assert sorted(ids(batches)) == list(range(12000))


def test_the_order_depends_on_the_seed_and_not_on_batch_size_threads_or_cpu(large, serve):
    def order(**options):
        return ids(tfrd.Loader(large, ["id"], shuffle_buffer="8MiB", **options))

    expected = order(batch_size=100)
    assert order(seed=1) != expected
    serve("--threads", 1, "--memory", "32MiB", env={"TFRD_CPU": "plain"})
    assert order(batch_size=37, prefetch=1, cache=False) == expected


def test_a_break_moves_on_and_set_epoch_chooses(numbered):
    with tfrd.Loader(numbered, ["id"], batch_size=10) as loader:
        first = take(loader, 3)
        assert loader.epoch == 1
        assert [(b.epoch, b.position, b.size) for b in take(loader, 2)] == [(1, 0, 10), (1, 10, 10)]
        loader.set_epoch(0)
        assert ids(take(loader, 3)) == ids(first)


def test_no_batch_spans_two_epochs(numbered):
    assert [b.size for b in tfrd.Loader(numbered, ["id"], batch_size=400, epochs=2)] == [400, 400, 200] * 2
    endless = take(tfrd.Loader(numbered, ["id"], batch_size=1000, epochs=None), 200)
    assert [b.epoch for b in endless] == list(range(200))


def test_the_last_batch_can_be_dropped_or_padded(numbered):
    assert [b.size for b in tfrd.Loader(numbered, ["id"], batch_size=400, last_batch="drop")] == [400, 400]
    batches = list(tfrd.Loader(numbered, ["id", "@valid"], batch_size=480, last_batch="pad"))
    last = batches[-1]
    assert last["@valid"].tolist() == [True] * 40 + [False] * 440
    assert set(last["id"][40:]) == set(last["id"][:40])
    with pytest.raises(tfrd.UsageError, match="no steps"):
        tfrd.Loader(numbered, batch_size=1001, last_batch="drop")


def test_peek_moves_nothing(numbered):
    with tfrd.Loader(numbered, ["id"]) as loader:
        peeked = loader.peek()
        for batch in loader:
            assert batch["id"].tolist() == peeked["id"].tolist()
            if batch.position == 64:
                break
            peeked = loader.peek()
        state, peeked = loader.state_dict(), loader.peek()
        assert loader.state_dict() == state and peeked.epoch == 1
        assert ids(take(loader, 1)) == ids([peeked])


@pytest.mark.parametrize("prefetch", [None, 1])
def test_views_stay_correct_while_anything_refers_to_them(large, prefetch):
    loader = tfrd.Loader(large, {"id": "id", "x": "data | raw(int32)"}, batch_size=50, prefetch=prefetch)
    kept = [(int(b["id"][1]), b["x"][1, 5:9]) for b in loader]
    loader.close()
    gc.collect()
    assert len(kept) == 240 and all((view == number).all() for number, view in kept)


def test_arrays_are_writable_aligned_and_in_shared_memory(numbered):
    with tfrd.Loader(numbered, {"a": "id | cast(int16)", "b": "label", "c": "list | ragged"}, batch_size=7) as loader:
        for batch in loader:
            for array in (batch["a"], batch["b"], batch["c"].offsets, batch["c"].values):
                assert array.flags.writeable and array.flags.c_contiguous and array.ctypes.data % 64 == 0
                array[...] = 0
        with open("/proc/self/maps") as maps:
            slots = [[int(end, 16) for end in line.split()[0].split("-")] for line in maps if "tfrd-slots" in line]
        assert any(low <= batch["a"].ctypes.data < high for low, high in slots)
        assert sorted(ids(loader, "a")) == list(range(1000))
        assert loader.schema["a"] == (np.int16, (7,), False) and loader.schema["c"] == (np.int64, (7, None), True)


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"batch_size": 0}, "batch_size"),
        ({"batch_size": 2.5}, "whole number"),
        ({"shuffle_buffer": 10000}, '"10000 records"'),
        ({"last_batch": "fill"}, '"pad"'),
        ({"batchsize": 3}, "no option"),
        ({"rank": 2, "world_size": 2}, "below world_size"),
        ({"world_size": 3, "nodes": 2}, "divide"),
        ({"address": "http://host"}, "tls://"),
        ({"features": "id"}, "list of keys"),
    ],
)
def test_a_wrong_option_is_named(numbered, options, words):
    with pytest.raises(tfrd.UsageError, match=words):
        tfrd.Loader(numbered, **options)


def test_a_closed_loader_and_an_older_pass_refuse(numbered):
    loader = tfrd.Loader(numbered, ["id"])
    older, newer = iter(loader), iter(loader)
    next(older), next(newer)
    with pytest.raises(tfrd.UsageError, match="newer"):
        next(older)
    loader.close()
    with pytest.raises(tfrd.UsageError, match="closed"):
        next(newer)


def test_loaders_batches_and_errors_can_be_pickled(numbered):
    loader = tfrd.Loader(numbered, ["id"])
    batch = take(loader, 1)[0]
    assert sorted(ids([pickle.loads(pickle.dumps(batch))]) + ids(pickle.loads(pickle.dumps(loader)))) == [*range(1000)]
    assert pickle.loads(pickle.dumps(tfrd.DataError("bad", "path", 1, 2))).record == 1


def test_a_forked_child_releases_nothing_and_cannot_read(numbered):
    with tfrd.Loader(numbered, ["id"], prefetch=1) as loader:
        batches = iter(loader)
        held = next(batches)
        expected = held["id"].tolist()
        if (child := os.fork()) == 0:
            try:
                del held
                next(batches)
            except tfrd.UsageError:
                loader.close()
                os._exit(len(ids(tfrd.Loader(numbered, ["id"]))) != 1000)
            finally:
                os._exit(2)
        assert os.waitpid(child, 0)[1] == 0
        rest = ids(batches)
        assert held["id"].tolist() == expected and sorted(expected + rest) == list(range(1000))


def test_ctrl_c_ends_a_wait_for_a_stopped_daemon(daemon, numbered):
    program = "import sys, tfrd\nl = tfrd.Loader(sys.argv[1], epochs=None)\nprint(flush=True)\nfor b in l: pass"
    with subprocess.Popen(
        [sys.executable, "-c", program, numbered], stdout=subprocess.PIPE, stderr=subprocess.PIPE
    ) as p:
        p.stdout.readline()
        with daemon.stopped():
            wait_for(lambda: ") S" in Path(f"/proc/{p.pid}/stat").read_text(), "the trainer to wait")
            p.send_signal(signal.SIGINT)
            assert b"KeyboardInterrupt" in p.stderr.read()


def test_a_silent_or_absent_daemon_times_out(daemon, numbered, tmp_path):
    with pytest.raises(tfrd.UnavailableError, match="nothing-here"):
        tfrd.Loader(numbered, address=tmp_path / "nothing-here", timeout=0.2)
    with daemon.stopped(), pytest.raises(tfrd.UnavailableError, match="silent"):
        tfrd.Loader(numbered, timeout=0.2)


def test_the_c_interface_works_from_an_event_loop(numbered):
    folder = os.path.join(os.environ["TFRD_BUILD"], "tests")
    output = subprocess.check_output([f"{folder}/c_client", numbered])
    assert sorted(map(int, output.split())) == list(range(1000))
    assert subprocess.check_output([f"{folder}/sum", numbered, "id"]) == b"1000 values add up to 499500\n"


def test_slots_grow_for_a_record_far_above_the_rest(tmp_path):
    rows = [{"text": b"x" * (300_000 if i == 77 else i % 5)} for i in range(200)]
    batches = list(tfrd.Loader(records.write(tmp_path / "a", rows), batch_size=8, shuffle=False))
    assert [text for batch in batches for text in batch["text"]] == [row["text"] for row in rows]
