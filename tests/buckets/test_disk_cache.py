"""Fetched bytes on a local disk."""

import os
import random

import pytest
from support.daemon import cli
from support.epochs import FEATURES, SMALL_WINDOWS, epoch, size_of, steps

import tfrd

URL = "s3://data/large"


@pytest.fixture(autouse=True)
def _cached(store, large, monkeypatch):
    store.upload(large, "data/large")
    monkeypatch.setenv("TFRD_DISK_CACHE", "1GiB")


def files(daemon):
    return sorted(daemon.folder.glob("cache/tfrd/objects/*"))


def on_disk(daemon):
    return sum(512 * path.stat().st_blocks for path in files(daemon))


def test_a_scan_fills_it_and_it_outlives_the_daemon(daemon, store, large):
    local = epoch(large)
    assert epoch(URL) == local and store.sent < size_of(large) + 10
    daemon.kill()
    daemon.start()
    with tfrd.Loader(URL, FEATURES, **SMALL_WINDOWS) as loader:
        store.forget()
        assert list(steps(loader)) == local and store.sent == 0


def test_a_second_epoch_of_gzip_fetches_nothing(serve, store, zipped, tmp_path, monkeypatch):
    monkeypatch.delenv("TFRD_DISK_CACHE")
    store.upload(zipped, "data/zipped")
    cli("index", "s3://data/zipped", "--beside")
    (tmp_path / "conf").write_text("[server]\ndisk_cache = 1GiB\ndisk_cache_folder = fast\n")
    serve("--config", tmp_path / "conf")
    epoch("s3://data/zipped")
    with tfrd.Loader("s3://data/zipped", FEATURES, **SMALL_WINDOWS) as loader:
        store.forget()
        assert list(steps(loader)) == epoch(zipped) and store.sent == 0 and any((tmp_path / "fast").iterdir())


def test_a_small_one_stays_small_and_keeps_what_it_has(daemon, store, large, monkeypatch):
    monkeypatch.setenv("TFRD_DISK_CACHE", "24MiB")
    epoch(URL)
    store.forget()
    epoch(URL, seed=4, cache=False)
    assert 22 * 2**20 < on_disk(daemon) <= 24 * 2**20 and store.sent < size_of(large) - 21 * 2**20


def test_files_that_lie_unused_make_room(daemon, store, large, monkeypatch):
    epoch(URL)
    old = files(daemon)
    for path in old:
        os.utime(path, (0, 0))
    store.upload(large, "data/other")
    monkeypatch.setenv("TFRD_DISK_CACHE", "56MiB")
    tfrd.Loader("s3://data/other")
    assert len(set(files(daemon)) - set(old)) == 6 and on_disk(daemon) <= 56 * 2**20


def test_whatever_happens_to_it_the_batches_are_right(daemon, store, large):
    epoch(URL)
    chance = random.Random(2)
    cut, swapped, other, *flipped = files(daemon)
    os.truncate(cut, 3_000_000)
    swapped.write_bytes(other.read_bytes())
    for path in flipped:
        with open(path, "r+b") as file:
            for at in [9, *(chance.randrange(path.stat().st_size) for _ in range(5))]:
                file.seek(at)
                file.write(b"\xff\xfe")
    assert epoch(URL) == epoch(large)
    store.forget()
    assert epoch(URL) == epoch(large) and store.sent < 10


@pytest.mark.parametrize("is_scanned", [False, True])
def test_bytes_that_came_wrong_once_are_not_kept(daemon, store, large, is_scanned):
    if is_scanned:
        cli("index", URL, "--beside")
    name = "data/large/train-00002-of-00006"
    good = store.objects[name]
    store.objects[name] = good[:1_000_000] + b"?" + good[1_000_001:]
    with pytest.raises(tfrd.DataError, match="CRC"):
        epoch(URL)
    store.objects[name] = good
    daemon.kill()
    daemon.start()
    assert epoch(URL) == epoch(large)


def test_it_serves_only_those_who_may_read(daemon, store, monkeypatch):
    epoch(URL)
    monkeypatch.setenv("AWS_ACCESS_KEY_ID", "limited")
    monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", "s")
    store.hook = lambda request: request.name.endswith("3-of-00006") and request.refuse(403, "AccessDenied")
    with pytest.raises(tfrd.AccessError, match="train-00003-of-00006"):
        epoch(URL)


def test_a_full_disk_keeps_some_room_and_only_slows_things(serve, large, tmp_path):
    (tmp_path / "disk").mkdir()
    (tmp_path / "conf").write_text("[server]\ndisk_cache_folder = disk\n")
    mount = 'mount -t tmpfs -o size=10m none "$0" && exec "$@"'
    daemon = serve("--config", tmp_path / "conf", prefix=["unshare", "--mount", "sh", "-c", mount, tmp_path / "disk"])
    assert epoch(URL) == epoch(large)
    disk = os.statvfs(f"/proc/{daemon.process.pid}/root{tmp_path}/disk")
    assert disk.f_blocks // 20 <= disk.f_bavail < disk.f_blocks // 2


def test_a_size_needs_its_unit(daemon, monkeypatch):
    monkeypatch.setenv("TFRD_DISK_CACHE", "/fast")
    with pytest.raises(tfrd.UsageError, match="TFRD_DISK_CACHE must be a size"):
        tfrd.Loader(URL)
