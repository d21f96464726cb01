"""Ranks, saved states, and many trainers on one daemon."""

import gzip
import json
import os
import random
import shutil
import signal
import subprocess
import sys
import threading
from pathlib import Path

import pytest
from support import records
from support.daemon import wait_for
from support.reading import ids, take

import tfrd

pytestmark = [pytest.mark.usefixtures("daemon"), pytest.mark.threaded]
FIXTURES = Path(__file__).parent.parent / "fixtures"


def job(source, world_size, features=("id", "@valid"), **options):
    return [tfrd.Loader(source, features, rank=r, world_size=world_size, **options) for r in range(world_size)]


def valid_ids(batches):
    return [i for batch in batches for i in batch["id"][batch["@valid"]].tolist()]


@pytest.mark.parametrize(("count", "ranks", "size"), [(3, 8, 4), (25, 3, 8), (17, 4, 4), (9, 4, 1), (64, 4, 16)])
@pytest.mark.parametrize("last_batch", ["keep", "pad"])
def test_evaluation_counts_each_record_once_in_equal_steps(tmp_path, count, ranks, size, last_batch):
    source = records.write(tmp_path / "a", [{"id": i} for i in range(count)])
    loaders = job(source, ranks, batch_size=size, last_batch=last_batch, shuffle=False)
    epochs = [list(loader) for loader in loaders]
    assert {len(epoch) for epoch in epochs} == {len(loader) for loader in loaders} == {-(-count // (ranks * size))}
    assert all(0 < batch.size <= size for epoch in epochs for batch in epoch)
    assert sorted(i for epoch in epochs for i in valid_ids(epoch)) == list(range(count))


def test_a_job_resumes_at_another_size_on_a_copy_of_the_shards(large, tmp_path):
    before = job(large, 4, batch_size=30, nodes=2, seed=9, shuffle_buffer="8MiB")
    seen = [i for loader in before for i in valid_ids(take(loader, 37))]
    (state,) = {json.dumps(loader.state_dict()) for loader in before}
    after = job(shutil.copytree(large, tmp_path / "copy"), 3, batch_size=17)
    for loader in after:
        loader.load_state_dict(json.loads(state))
        loader.set_epoch(0)
        seen += valid_ids(loader)
    assert sorted(seen) == list(range(12000))
    assert (after[0].state_dict()["epoch"], after[0].state_dict()["position"]) == (1, 0)
    fresh = tfrd.Loader(large, ["id"], batch_size=17, world_size=3, seed=9, shuffle_buffer="8MiB")
    fresh.set_epoch(1)
    assert ids(after[0]) == ids(fresh)


def test_a_state_of_other_data_or_no_state_is_refused(numbered, large):
    state, loader = tfrd.Loader(large).state_dict(), tfrd.Loader(numbered)
    own = loader.state_dict()
    for wrong in (state, {}, None, own | {"position": 1000}, own | {"version": 2}, own | {"epoch": -1}):
        with pytest.raises(tfrd.UsageError):
            loader.load_state_dict(wrong)
    assert loader.state_dict() == own


def test_a_resumed_epoch_with_too_little_left_for_a_whole_batch_is_over(numbered):
    first, second = tfrd.Loader(numbered, batch_size=330), tfrd.Loader(numbered, batch_size=100, last_batch="drop")
    take(first, 3)
    second.load_state_dict(first.state_dict())
    assert list(second) == [] and [batch.epoch for batch in second] == [1] * 10


def test_states_of_release_0_1_resume_to_the_same_records(large, numbered):
    for case in json.loads((FIXTURES / "states-0.1.json").read_text()):
        loader = tfrd.Loader({"large": large, "numbered": numbered}[case["source"]], ["id"], batch_size=20)
        loader.load_state_dict(case["state"])
        assert ids(take(loader, 1)) == case["next"]
        assert ids(take(loader, 1)) == case["first_of_next_epoch"]


def test_each_of_four_nodes_reads_about_a_quarter(large, serve):
    total = sum(path.stat().st_size for path in Path(large).iterdir())
    daemon = serve()
    with tfrd.Loader(large, ["id"], rank=2, world_size=4, nodes=4, shuffle_buffer="8MiB", prefetch=1) as loader:
        take(loader, len(loader) // 3)  # by now the lane's second and last window is being read ahead
        wait_for(lambda: daemon.status()["work"]["bytes_loaded"] > 0.24 * total, "the lane to be loaded")
        assert daemon.status()["work"]["bytes_loaded"] < 0.28 * total


@pytest.mark.parametrize(
    ("variables", "place"),
    [
        ({}, (0, 1, 1)),
        ({"RANK": 3, "WORLD_SIZE": 4, "GROUP_WORLD_SIZE": 2, "SLURM_PROCID": 0, "SLURM_NTASKS": 2}, (3, 4, 2)),
        ({"SLURM_PROCID": 4, "SLURM_NTASKS": 6, "SLURM_NNODES": 3}, (4, 6, 3)),
        ({"OMPI_COMM_WORLD_RANK": 1, "OMPI_COMM_WORLD_SIZE": 4, "OMPI_MCA_orte_num_nodes": 4}, (1, 4, 4)),
        ({"RANK": 1}, None),
        ({"WORLD_SIZE": 2}, None),
        ({"RANK": 2, "WORLD_SIZE": 2}, None),
    ],
)
def test_rank_auto_reads_the_launchers_variables_at_first_use(large, monkeypatch, variables, place):
    loader = tfrd.Loader(large, ["id"], rank="auto", shuffle_buffer="8MiB")
    for name, value in variables.items():
        monkeypatch.setenv(name, str(value))
    if place is None:
        with pytest.raises(tfrd.UsageError, match="WORLD_SIZE"):
            len(loader)
        return
    told = tfrd.Loader(
        large, ["id"], shuffle_buffer="8MiB", **dict(zip(("rank", "world_size", "nodes"), place, strict=True))
    )
    assert len(loader) == len(told) and ids(loader) == ids(told)


def test_killing_the_daemon_fifty_times_changes_no_batch(daemon, large):
    def open_loader():
        return tfrd.Loader(
            large, {"id": "id", "x": "data | raw(int32)"}, batch_size=20, shuffle_buffer="8MiB", epochs=2, prefetch=2
        )

    expected, points, held = ids(open_loader()), set(random.Random(1).sample(range(1200), 50)), []
    for step, batch in enumerate(open_loader()):
        assert batch["id"].tolist() == expected[20 * step : 20 * step + 20]
        assert (batch["x"] == batch["id"][:, None]).all()
        if step in points:
            held.append(batch)
            daemon.kill()
            daemon.start()
    assert step == 1199 and all((batch["x"] == batch["id"][:, None]).all() for batch in held)


def test_trainers_share_one_scan_and_inflate_each_block_once(daemon, large, tmp_path):
    for path in Path(large).iterdir():
        (tmp_path / path.name).write_bytes(gzip.compress(path.read_bytes(), 1))
    loaders = [tfrd.Loader(tmp_path, ["id"], seed=seed, batch_size=100 + seed, cache=False) for seed in range(8)]
    passes = [iter(loader) for loader in loaders]
    seen = [ids([next(batches)]) for batches in passes]
    assert all(sorted(start + ids(batches)) == list(range(12000)) for start, batches in zip(seen, passes, strict=True))
    status = daemon.status()
    assert (status["work"]["shards_scanned"], status["work"]["blocks_inflated"]) == (6, 12)
    assert [dataset["trainers"] for dataset in status["datasets"]] == [8]


def test_trainers_take_turns_when_memory_holds_only_one_of_their_datasets(serve, large, tmp_path):
    daemon = serve("--memory", "28MiB")
    sources = [tmp_path / name for name in "abc"]
    for source in sources:
        source.write_bytes(gzip.compress(Path(large, "train-00000-of-00006").read_bytes() * 2, 1))
    with pytest.raises(tfrd.LimitError, match="lower shuffle_buffer"):
        tfrd.Loader(sources)
    stopped = iter(tfrd.Loader(sources[0], ["id"], prefetch=1))
    seen = {0: ids([next(stopped)])}
    threads = [
        threading.Thread(target=lambda i=i: seen.update({i: ids(tfrd.Loader(sources[i], ["id"]))})) for i in (1, 2)
    ]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    seen[0] += ids(stopped)
    assert [sorted(seen[i]) for i in range(3)] == [sorted([*range(2000)] * 2)] * 3
    assert daemon.status()["memory"]["peak"] <= 28.1 * 2**20


CROWD = """
import os, signal, sys, tfrd
def trainer(number):
    seen = []
    for step, batch in enumerate(tfrd.Loader(sys.argv[1], ["id"], seed=number, batch_size=50, prefetch=2)):
        seen += batch["id"].tolist()
        if step == 5 and (number % 16 == 1 or number == 0):
            os.kill(os.getpid(), signal.SIGKILL if number else signal.SIGSTOP)
        if step == 0:
            os.write(ready[1], b".")
            os.read(gate[0], 1)
    return sorted(seen) != list(range(1000))
ready, gate, children = os.pipe(), os.pipe(), []
for number in range(256):
    children.append(os.fork() or os._exit(trainer(number)))
for _ in children:
    os.read(ready[0], 1)
os.write(gate[1], bytes(256))
statuses = [os.waitpid(child, os.WUNTRACED)[1] for child in children]
os.kill(children[0], signal.SIGCONT)
print(os.waitpid(children[0], 0)[1], statuses.count(0), statuses.count(signal.SIGKILL))
"""


def test_256_clients_some_killed_and_one_stopped_leave_nothing_behind(daemon, numbered):
    idle = daemon.descriptors()
    environment = os.environ | {"OPENBLAS_NUM_THREADS": "1"}
    with subprocess.Popen(
        [sys.executable, "-c", CROWD, numbered], stdout=subprocess.PIPE, env=environment, start_new_session=True
    ) as crowd:
        try:
            assert crowd.stdout.readline().split() == [b"0", b"239", b"16"]
        finally:
            os.killpg(crowd.pid, signal.SIGKILL)
    wait_for(lambda: daemon.status()["memory"]["used"] == 0, "the memory to be returned")
    wait_for(lambda: daemon.descriptors() == idle, "the descriptors to be closed")
    wait_for(lambda: "tfrd-slots" not in Path(f"/proc/{daemon.process.pid}/maps").read_text(), "the slots to go")
