"""Trainers that share a daemon whose memory is short: none fails or starves, and the limit holds."""

import contextlib
import ctypes
import gzip
import io
import mmap
import os
import subprocess
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
from PIL import Image
from support import wire
from support.daemon import cli, free_port, wait_for
from support.reading import ids, take

import tfrd

pytestmark = pytest.mark.threaded
MiB = 1 << 20
RAW = {"id": "id", "x": "data | raw(uint8)"}
INDEX = {"id": "@index"}
WIDE = {"id": "id", "x": "label | one_hot(65536)"}  # 256 KiB a row


def write(path, rows):
    with tfrd.Writer(path) as writer:
        for row in rows:
            writer.write(row)
    return path


@pytest.fixture(scope="module")
def zipped(large, tmp_path_factory):
    """Five gzip datasets of 4,000 records, and 16 MiB each when inflated."""
    folder = tmp_path_factory.mktemp("zipped")
    (folder / "0").write_bytes(gzip.compress(Path(large, "train-00000-of-00006").read_bytes() * 2, 1))
    for number in range(1, 5):
        os.link(folder / "0", folder / str(number))
    return sorted(folder.iterdir())


@pytest.fixture(scope="module")
def copied(tmp_path_factory):
    """24,000 records of 4 KiB, in shards so small that they are copied like gzip, but in far smaller windows."""
    folder = tmp_path_factory.mktemp("copied")
    first = write(folder / "0.tfrecord", ({"id": i, "data": bytes([i]) * 4096} for i in range(60)))
    for number in range(1, 400):
        os.link(first, folder / f"{number}.tfrecord")
    return folder


@pytest.fixture
def tight(serve, tmp_path):
    """tight(memory, **settings) starts a daemon with two workers."""

    def start(memory, **settings):
        lines = [f"{name} = {value}\n" for name, value in {"memory": memory, "threads": 2, **settings}.items()]
        (tmp_path / "conf").write_text("[server]\n" + "".join(lines))
        return serve("--config", tmp_path / "conf")

    return start


def needs_spill(daemon):
    if not daemon.status()["memory"]["spill_limit"]:
        pytest.skip("no local disk takes a spill file")


def waits(daemon):
    return [trainer["waits_for"] for trainer in daemon.status()["trainers"]]


def assert_within_limit(daemon):
    memory = daemon.status()["memory"]
    assert memory["peak"] <= 1.01 * memory["limit"]


def real_memory(daemon, field):
    """In bytes, or None where a sanitiser's own would be counted."""
    lines = Path(f"/proc/{daemon.process.pid}/status").read_text().splitlines()
    size = 1024 * sum(int(line.split()[1]) for line in lines if line.startswith(field))
    return size if os.environ["TFRD_BUILD"].endswith("release") else None


def resident_bytes(address, size):
    """Of a shared mapping, whoever has touched them."""
    pages = (ctypes.c_ubyte * (size // mmap.PAGESIZE))()
    start = ctypes.c_void_p(address - address % mmap.PAGESIZE)
    assert ctypes.CDLL(None).mincore(start, ctypes.c_size_t(size), pages) == 0
    return mmap.PAGESIZE * sum(page & 1 for page in pages)


@pytest.mark.parametrize("spill", ["0B", "1GiB"])
def test_idle_loaders_fail_no_trainer_and_go_on_when_they_wake(tight, copied, spill):
    daemon = tight("64MiB", spill=spill)
    features = {**RAW, **INDEX}
    idle = [iter(tfrd.Loader(copied, features, batch_size=100, shuffle_buffer="24MiB", prefetch=20)) for _ in range(4)]
    firsts = [ids([next(batches)]) for batches in idle]
    order = ids(tfrd.Loader(copied, features, batch_size=100, shuffle_buffer="24MiB"))
    assert sorted(order) == list(range(24000))
    assert firsts[0] + ids(idle[0]) == order
    assert_within_limit(daemon)


def test_trainers_whose_windows_do_not_fit_together_inflate_each_block_about_once(tight, zipped):
    daemon = tight("48MiB")
    needs_spill(daemon)
    loaders = [tfrd.Loader(source, RAW, batch_size=100, prefetch=1) for source in zipped]
    seen = []
    for step in zip(*loaders, strict=True):
        assert all((batch["x"][:, :4].view(np.int32)[:, 0] == batch["id"]).all() for batch in step)
        seen.append(ids(step))
    assert np.bincount(np.concatenate(seen)).tolist() == [10] * 2000
    work = daemon.status()["work"]
    assert work["blocks_spilled"] > 0 and work["blocks_inflated"] <= 2 * 5 * 4
    assert_within_limit(daemon)
    for loader in loaders:
        loader.close()
    wait_for(lambda: daemon.status()["memory"]["spilled"] == 0, "the spill file to be emptied")


def test_a_state_of_four_nodes_resumes_on_one_or_is_refused_at_once(tight, copied):
    options = {"batch_size": 100, "shuffle_buffer": "16MiB"}
    daemon = tight("48MiB")
    needs_spill(daemon)
    seen = []
    for rank in range(4):
        with tfrd.Loader(copied, INDEX, rank=rank, world_size=4, nodes=4, **options) as before:
            batches = iter(before)
            seen += ids([next(batches)])
            state = before.state_dict()
    with tfrd.Loader(copied, INDEX, **options) as after:
        after.load_state_dict(state)
        assert sorted(seen + ids(after)) == list(range(24000))
    assert daemon.status()["work"]["blocks_spilled"] * 256 * 1024 > 5 * MiB  # early enough to leave room for spilling
    assert_within_limit(daemon)

    tight("48MiB", spill="0B")
    after = tfrd.Loader(copied, INDEX, **options)
    with pytest.raises(tfrd.LimitError, match="saved on more nodes"):
        after.load_state_dict(state)
        after.peek()


def test_batches_are_taken_back_from_a_sleeping_trainer_but_never_those_it_holds(tight, numbered):
    daemon = tight("64MiB")
    batches = iter(tfrd.Loader(numbered, WIDE, batch_size=4, shuffle=False, prefetch=50))
    held = [next(batches) for _ in range(3)]
    wait_for(lambda: waits(daemon) == [None], "its slots to be full")
    assert daemon.status()["memory"]["slots"] > 50 * MiB
    assert resident_bytes(held[0]["x"].ctypes.data, 50 * MiB) > 45 * MiB

    with tfrd.Loader(numbered, WIDE, batch_size=64, shuffle=False) as newcomer:
        assert ids(take(newcomer, 3)) == list(range(192))
        assert_within_limit(daemon)
        wait_for(lambda: resident_bytes(held[0]["x"].ctypes.data, 50 * MiB) < 5 * MiB, "the pages to be returned")
    assert ids(held) == list(range(12)) and all(batch["x"][:, 0].all() for batch in held)
    rest = [(batch["id"].tolist(), batch["x"][:, :10].argmax(1).tolist()) for batch in batches]
    assert rest == [(list(range(i, i + 4)), [i // 100] * 4) for i in range(12, 1000, 4)]


def test_slots_are_taken_back_from_a_remote_trainer(serve, own_daemon, numbered, tmp_path):
    listen = f"127.0.0.1:{free_port()}"
    cli("keygen", tmp_path / "key")
    (tmp_path / "conf").write_text(
        f"[server]\nmemory = 64MiB\nuser_memory = 100%\nlisten = {listen}\nkey_file = key\n"
        f"[dataset numbered]\nsource = {numbered}\nallow = @remote, {os.getuid()}\n"
    )
    daemon = serve("--config", tmp_path / "conf")
    remote = {"address": f"tls://{listen}", "key_file": tmp_path / "key"}
    batches = iter(tfrd.Loader("numbered", WIDE, batch_size=4, shuffle=False, prefetch=50, **remote))
    held = [next(batches) for _ in range(3)]
    assert daemon.status()["memory"]["slots"] > 25 * MiB
    with tfrd.Loader("numbered", WIDE, batch_size=64, timeout=2) as newcomer:
        assert newcomer.peek().size == 64
    rest = [(batch["id"].tolist(), batch["x"][:, :10].argmax(1).tolist()) for batch in [*held, *take(batches, 50)]]
    assert rest == [(list(range(i, i + 4)), [i // 100] * 4) for i in range(0, 212, 4)]
    assert_within_limit(daemon)


def test_an_open_waits_for_a_loader_to_close_and_is_refused_after_its_timeout(tight, numbered):
    daemon = tight("64MiB")
    first = tfrd.Loader(numbered, WIDE, batch_size=50)

    def close_when_it_waits():
        wait_for(lambda: "memory that is kept for other loaders" in waits(daemon), "the open to wait")
        with pytest.raises(tfrd.LimitError, match="kept for other loaders"):  # the other outlasts this one
            tfrd.Loader(numbered, WIDE, batch_size=50, timeout=2.5)
        first.close()

    closer = threading.Thread(target=close_when_it_waits)
    closer.start()
    assert tfrd.Loader(numbered, WIDE, batch_size=50).peek().size == 50
    closer.join()


def test_what_buckets_are_sorted_in_is_promised_to_each_loader(tight, numbered):
    daemon = tight("40MiB")
    options = {"bucket_by": "id", "indices": np.arange(200_000) % 1000, "prefetch": 1}
    loaders = [tfrd.Loader(numbered, ["id"], **options) for _ in range(2)]
    with ThreadPoolExecutor() as threads:
        third = threads.submit(lambda: tfrd.Loader(numbered, ["id"], **options).peek().size)
        wait_for(lambda: "memory that is kept for other loaders" in waits(daemon), "the open to wait")
        loaders[0].close()
        assert third.result() == 32


def test_a_get_does_not_turn_borrowed_slots_into_promised_ones(tight, numbered):
    tight("256MiB", user_memory="64MiB")
    first = tfrd.Loader(numbered, WIDE, batch_size=4, prefetch=55)
    first.peek()
    first.get([1])
    assert tfrd.Loader(numbered, WIDE, batch_size=30, timeout=2).peek().size == 30


def test_a_large_get_takes_its_turn_and_fails_only_if_it_could_never_fit(tight, numbered, copied):
    daemon = tight("64MiB", spill="0B")
    asker = tfrd.Loader(numbered, WIDE, batch_size=1)
    neighbour = iter(tfrd.Loader(copied, INDEX, batch_size=100, shuffle_buffer="24MiB", prefetch=1))
    seen = []
    for _ in range(3):
        seen += ids([next(neighbour)])
        assert asker.get(range(180))["id"].tolist() == list(range(180))
    assert sorted(seen + ids(neighbour)) == list(range(24000))
    with pytest.raises(tfrd.LimitError, match="ask for fewer"):
        asker.get(range(300))
    assert_within_limit(daemon)


def test_a_get_waits_for_a_loader_to_close_and_is_refused_after_its_timeout(tight, numbered):
    daemon = tight("64MiB")
    neighbour = tfrd.Loader(numbered, WIDE, batch_size=50)
    with ThreadPoolExecutor() as threads:
        patient = threads.submit(tfrd.Loader(numbered, WIDE, batch_size=1).get, range(200))
        wait_for(lambda: "memory that is kept for other loaders" in waits(daemon), "the get to wait")
        with pytest.raises(tfrd.LimitError, match="beside its loaders' slots"):
            tfrd.Loader(numbered, WIDE, batch_size=1, timeout=2).get(range(200))
        neighbour.close()
        assert patient.result().size == 200


def test_a_long_request_is_read_while_a_neighbour_has_borrowed_all_the_memory(tight, numbered):
    tight("64MiB")
    neighbour = tfrd.Loader(numbered, WIDE, batch_size=1, prefetch=1000)
    neighbour.peek()
    assert tfrd.Loader(numbered, ["id"], prefetch=1).get(np.arange(300_000) % 1000).size == 300_000


def test_a_long_request_is_read_while_its_own_user_has_borrowed_all_that_it_may(tight, numbered):
    tight("256MiB", user_memory="64MiB")
    neighbour = tfrd.Loader(numbered, WIDE, batch_size=1, prefetch=1000)
    neighbour.peek()
    assert tfrd.Loader(numbered, ["id"], prefetch=1).get(np.arange(300_000) % 1000).size == 300_000


def test_large_gets_at_once_take_turns_and_their_answers_are_inside_the_limit(tight, large):
    daemon = tight("64MiB")
    loaders = [tfrd.Loader(large, RAW, batch_size=1, prefetch=1) for _ in range(4)]
    with ThreadPoolExecutor(4) as threads:
        assert list(threads.map(lambda loader: ids([loader.get(range(4500))]), loaders)) == [list(range(4500))] * 4
    assert_within_limit(daemon)


def test_a_mix_stops_compiling_its_parts_at_the_limit(tight, tmp_path):
    daemon = tight("32MiB")
    path = write(tmp_path / "wide.tfrecord", [{f"c{key}": key for key in range(600)}])
    parts = [tfrd.Part(path, 1, name=str(i), features={"x": f"stack(c*) | add({i})"}) for i in range(1000)]
    with pytest.raises(tfrd.LimitError, match=r"features no longer fit the daemon's memory, 32 MiB\n.*same features"):
        tfrd.Loader(parts)
    assert (real_memory(daemon, "VmHWM") or 0) < 2 * 32 * MiB
    assert tfrd.Loader(parts[:10]).peek()["x"].shape[1] == 600


def test_a_large_answer_is_not_copied(tight, numbered):
    daemon = tight("64MiB")
    assert tfrd.Loader(numbered, WIDE, batch_size=1).get(range(200))["x"][199, 1] == 1
    assert (real_memory(daemon, "VmHWM") or 0) < 1.1 * 64 * MiB


def test_a_client_that_does_not_read_its_answer_loses_it_to_one_that_waits(tight, numbered):
    daemon = tight("64MiB")
    with wire.connect(daemon.address) as sleeper:
        request = wire.frame("open", source=[str(numbered)], folder="/", features=WIDE, options={"batch_size": "1"})
        sleeper.sendall(wire.HELLO + request)
        wire.read_until(sleeper, b"opened")
        sleeper.sendall(wire.frame("get", number=1, indices=np.arange(200).tobytes()))
        wire.read_until(sleeper, b"answer")
        assert tfrd.Loader(numbered, WIDE, batch_size=50).peek().size == 50
    assert "is cut off" in daemon.log()
    assert_within_limit(daemon)


def test_an_open_whose_indexes_do_not_fit_beside_a_promise_waits_too(tight, numbered, tmp_path):
    folder = tmp_path.joinpath(*["long" * 60] * 12)  # a shard's path is part of what it costs
    folder.mkdir(parents=True)
    first = write(folder / "0.tfrecord", [{"id": 0}])
    for number in range(1, 500):
        os.link(first, folder / f"{number}.tfrecord")
    daemon = tight("16MiB")
    neighbour = tfrd.Loader(numbered, WIDE, batch_size=20)
    with ThreadPoolExecutor() as threads:
        records = threads.submit(lambda: tfrd.Loader(folder).records)
        wait_for(lambda: records.done() or "memory that is kept for other loaders" in waits(daemon), "the open")
        neighbour.close()
        assert records.result() == 500


@pytest.mark.parametrize("setting", ["client_memory", "user_memory"])
def test_the_limits_of_a_client_and_a_user_cover_scans_windows_and_indexes(tight, copied, tmp_path, setting):
    tight("256MiB", spill="0B", **{setting: "8MiB"})
    long = write(tmp_path / "long.tfrecord", [{"id": 1}, {"id": 2, "s": bytes(20 * MiB)}])
    with pytest.raises(tfrd.LimitError, match=f"longest record does not fit the daemon's {setting}"):
        tfrd.Loader(long, ["id"], on_error="skip")  # it is no damage
    with pytest.raises(tfrd.LimitError, match=f"(?s){setting}.*lower shuffle_buffer"):
        tfrd.Loader(copied, ["id"], shuffle_buffer="16MiB")
    one = write(tmp_path / "one.tfrecord", [{"id": 1}])
    with pytest.raises(tfrd.LimitError, match=f"indexes take.*{setting}"):
        tfrd.Loader([one] * 10_000, ["id"], shuffle=False)


@pytest.mark.parametrize("setting", ["client_memory", "user_memory"])
def test_a_loader_whose_windows_pass_its_limit_reads_them_through_the_spill_file(tight, copied, setting):
    daemon = tight("256MiB", **{setting: "12MiB"})
    needs_spill(daemon)
    loader = tfrd.Loader(copied, INDEX, batch_size=100, shuffle_buffer="32MiB", prefetch=1)
    loader.peek()
    assert daemon.status()["memory"]["spilled"] > (32 - 12 - 2) * MiB
    assert sorted(ids(loader)) == list(range(24000))


def test_windows_beyond_a_users_limit_go_to_the_spill_file(tight, zipped):
    daemon = tight("256MiB", user_memory="40MiB")
    needs_spill(daemon)
    loaders = [tfrd.Loader(source, ["id"], batch_size=100, prefetch=1) for source in zipped]
    assert [loader.peek().size for loader in loaders] == [100] * 5
    memory = daemon.status()["memory"]
    assert memory["spilled"] > 0 and memory["used"] < 50 * MiB


def test_slots_that_must_grow_wait_for_memory_and_shrink_again(tight, numbered, tmp_path):
    rows = ({"id": i, "s": bytes(10 * MiB if i == 2000 else 10)} for i in range(4000))
    source = write(tmp_path / "skewed.tfrecord", rows)
    daemon = tight("64MiB")
    neighbour = tfrd.Loader(numbered, WIDE, batch_size=50)
    loader = tfrd.Loader(source, batch_size=2, shuffle=False, prefetch=32)
    seen = []
    trainer = threading.Thread(target=lambda: seen.extend(ids(loader)))
    trainer.start()
    wait_for(lambda: "waits for memory that is kept" in cli("status").stdout, "the growth to wait")
    neighbour.close()
    trainer.join()
    assert seen == list(range(4000))
    assert daemon.status()["memory"]["slots"] < 40 * MiB
    assert_within_limit(daemon)


def test_a_batch_that_could_never_fit_is_a_limit_error_and_the_next_pass_gets_as_far(tight, tmp_path):
    source = write(
        tmp_path / "skewed.tfrecord", ({"id": i, "s": bytes(12 * MiB if i == 500 else 1)} for i in range(999))
    )
    tight("32MiB")
    loader = tfrd.Loader(source, batch_size=1, shuffle=False)
    with pytest.raises(tfrd.LimitError, match="slots of 12 MiB"):
        list(loader)
    loader.set_epoch(1)
    assert ids(take(loader, 5)) == list(range(5))


def picture(side):
    encoded = io.BytesIO()
    Image.new("RGB", (side, side), (9, 99, 199)).save(encoded, "PNG")
    return encoded.getvalue()


def test_working_space_is_charged_and_limits_how_many_large_images_are_decoded_at_once(tight, tmp_path):
    source = write(tmp_path / "large.tfrecord", [{"p": picture(8)}] * 8 + [{"p": picture(2200)}] * 24)
    daemon = tight("64MiB", threads=16)
    with tfrd.Loader(source, {"x": "p | image | resize(4, 4)"}, batch_size=16, cache=False) as loader:
        assert all((batch["x"] == [9, 99, 199]).all() for batch in loader)
        assert daemon.status()["memory"]["working"] > 0
        assert (real_memory(daemon, ("RssAnon", "RssShmem")) or 0) < 1.1 * 64 * MiB
    assert_within_limit(daemon)


def test_a_get_is_charged_for_its_working_space(tight, tmp_path):
    source = write(tmp_path / "large.tfrecord", [{"p": picture(8)}] * 8 + [{"p": picture(2200)}])
    daemon = tight("64MiB")
    loader = tfrd.Loader(source, {"x": "p | image | resize(4, 4)"}, shuffle=False, batch_size=1, prefetch=1)
    assert (loader.get([0, 8, 1])["x"] == [9, 99, 199]).all()
    assert daemon.status()["memory"]["peak"] > 2200 * 2200 * 3
    assert_within_limit(daemon)


@pytest.mark.heavy
def test_choosing_by_large_images_is_inside_the_limit(tight, tmp_path):
    first = write(tmp_path / "0.tfrecord", [{"p": picture(2200), "s": bytes(MiB)}] * 2)
    for number in range(1, 8):
        os.link(first, tmp_path / f"{number}.tfrecord")
    daemon = tight("64MiB", threads=16)

    def count(rows):
        where = f"p | image | length > {rows}"
        return tfrd.Loader(tmp_path / "*.tfrecord", INDEX, where=where).records

    with ThreadPoolExecutor(3) as threads:
        assert list(threads.map(count, range(3))) == [16] * 3
    assert (real_memory(daemon, "VmHWM") or 0) < 1.1 * 64 * MiB + 16 * MiB  # it counts the mapped shards too


@pytest.mark.heavy
def test_trainers_take_turns_at_working_space(tight, tmp_path):
    source = write(tmp_path / "large.tfrecord", [{"id": i, "p": picture(2200)} for i in range(2)] * 4)
    daemon = tight("48MiB")
    features = {"id": "id", "x": "p | image | resize(4, 4)"}
    loaders = [tfrd.Loader(source, features, batch_size=2, shuffle=False, cache=False, prefetch=1) for _ in range(5)]
    assert [ids(step) for step in zip(*loaders, strict=True)] == [[0, 1] * 5] * 4
    assert_within_limit(daemon)


def test_a_variable_batch_that_is_split_among_workers_is_the_same(tight, tmp_path):
    rows = [{"p": picture(300), "list": list(range(i % 7))} for i in range(96)]
    tight("256MiB")
    features = {"x": "p | image | resize(4, 4)", "list": "list | ragged"}
    batches = tfrd.Loader(write(tmp_path / "a.tfrecord", rows), features, batch_size=48, shuffle=False, cache=False)
    assert [row for batch in batches for row in batch["list"].tolist()] == [row["list"] for row in rows]


def test_images_that_are_evicted_go_back_to_the_kernel(tight, numbered, tmp_path):
    source = write(tmp_path / "photos.tfrecord", [{"p": picture(200)}] * 800)
    daemon = tight("128MiB")
    images = tfrd.Loader(source, {"x": "p | image | random_crop(4, 4)"}, batch_size=50)
    assert sum(batch.size for batch in images) == 800 and daemon.status()["memory"]["images"] > 80 * MiB
    with tfrd.Loader(numbered, WIDE, batch_size=140) as newcomer:
        newcomer.peek()
        wait_for(lambda: (real_memory(daemon, "RssAnon") or 0) < 40 * MiB, "the images' memory to be returned")


def test_a_large_schema_is_not_held_once_for_each_shard(daemon, tmp_path):
    (tmp_path / "wide").mkdir()
    for number in range(40):  # no two have the same statistics
        write(tmp_path / "wide" / f"{number}.tfrecord", [{f"key{j}": number for j in range(2000)}])
    with tfrd.Loader(tmp_path / "wide" / "0.tfrecord", ["key0"]):
        for_one = daemon.status()["memory"]["used"]
    with tfrd.Loader(tmp_path / "wide", ["key7"], shuffle=False) as all_of_them:
        assert daemon.status()["memory"]["used"] < 2 * for_one
        assert ids(all_of_them, "key7") == list(range(40))
        assert ids(tfrd.Loader(tmp_path / "wide" / "3*.tfrecord", ["key9"], shuffle=False), "key9") == [
            3,
            *range(30, 40),
        ]


def test_a_shard_that_comes_back_is_read(daemon, tmp_path):
    path = write(tmp_path / "a.tfrecord", ({"id": i} for i in range(100)))
    loader = tfrd.Loader(path, batch_size=10, prefetch=1)
    path.rename(tmp_path / "away")
    with pytest.raises(tfrd.DataError, match="was removed"):
        for _ in range(100):
            list(loader)
    (tmp_path / "away").rename(path)
    loader.set_epoch(200)
    assert sorted(ids(loader)) == list(range(100))


@contextlib.contextmanager
def stalled(flag):
    flag.touch()
    try:
        yield
    finally:
        flag.unlink()


@pytest.fixture
def stalling_daemon(serve, tmp_path):
    """A daemon whose reads of a file wait for as long as a file of that name with .stall added exists."""
    if not os.environ["TFRD_BUILD"].endswith("release"):
        pytest.skip("a sanitiser must be the first library to be loaded")
    library = tmp_path / "stall.so"
    program = Path(__file__).with_name("stall.c")
    subprocess.run(["cc", "-D_GNU_SOURCE", "-shared", "-fPIC", "-o", library, program], check=True)
    return serve("--threads", 1, env={"LD_PRELOAD": str(library), "MAPPED_FILE": str(tmp_path / "b.mapped")})


def test_a_trainer_is_told_which_file_stalls_and_goes_on_afterwards(stalling_daemon, copied, numbered):
    loader = tfrd.Loader(copied, INDEX, batch_size=100, shuffle=False, shuffle_buffer="8MiB", prefetch=1, timeout=0.5)
    seen = []
    with stalled(copied / "300.tfrecord.stall"):
        with pytest.raises(tfrd.UnavailableError, match=r"/300.tfrecord: reading has stalled"):
            for batch in loader:
                seen += ids([batch])
        assert len(ids(tfrd.Loader(numbered, ["id"]))) == 1000
    loader.load_state_dict(loader.state_dict())
    assert seen + ids(loader) == list(range(24000))


def test_a_get_is_told_which_file_stalls(stalling_daemon, copied):
    loader = tfrd.Loader(copied, INDEX, timeout=0.5)
    named = "/300.tfrecord: reading has stalled"
    with stalled(copied / "300.tfrecord.stall"), pytest.raises(tfrd.UnavailableError, match=named):
        loader.get([300 * 60])
    assert ids([loader.get([300 * 60])]) == [300 * 60]


def test_a_mapped_page_that_does_not_come_is_named_too(stalling_daemon, large, numbered, tmp_path):
    shards = sorted(Path(large).glob("train-*"))
    os.link(shards[1], tmp_path / "b.mapped")
    loader = tfrd.Loader([shards[0], tmp_path / "b.mapped", shards[2]], RAW, epochs=None, timeout=0.5)
    batches = iter(loader)
    next(batches)
    with stalled(tmp_path / "b.mapped.stall"):
        with pytest.raises(tfrd.UnavailableError, match=r"/b.mapped: reading has stalled"):
            for _ in batches:
                pass
        assert len(ids(tfrd.Loader(numbered, ["id"]))) == 1000


def test_a_warm_open_does_not_wait_for_scans(stalling_daemon, numbered, tmp_path):
    cli("index", numbered, env=stalling_daemon.env)
    assert tfrd.Loader(numbered, ["id"], where="label < 3").records == 300
    cold = [write(tmp_path / f"{number}.tfrecord", [{"id": number}]) for number in range(20)]
    with contextlib.ExitStack() as stack:
        for path in cold:
            stack.enter_context(stalled(Path(f"{path}.stall")))
        opens = [threading.Thread(target=tfrd.Loader, args=[path]) for path in cold]
        for thread in opens:
            thread.start()
        wait_for(lambda: sum("a scan of" in (text or "") for text in waits(stalling_daemon)) == 20, "the scans")
        assert len(ids(tfrd.Loader(numbered, ["id"]))) == 1000
        assert len(ids(tfrd.Loader(numbered, ["id"], split="[10%:]", where="label < 3"))) == 200
    for thread in opens:
        thread.join()


def test_scans_of_long_records_take_turns_inside_the_limit(tight, tmp_path):
    first = write(tmp_path / "0.tfrecord", [{"id": 1, "s": np.zeros(20 * MiB, np.uint8)}])
    for number in range(1, 12):
        os.link(first, tmp_path / f"{number}.tfrecord")
    daemon = tight("64MiB", threads=12)
    assert tfrd.Loader(tmp_path / "*.tfrecord", ["id"]).records == 12
    assert 20 * MiB <= daemon.status()["memory"]["peak"] <= 64 * MiB
