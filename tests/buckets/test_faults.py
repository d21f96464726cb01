"""Servers that fail, stall, lie and change."""

import collections
import itertools
import random
import subprocess
import sys
import threading
from pathlib import Path

import pytest
from support.daemon import cli, wait_for
from support.epochs import FEATURES, SMALL_WINDOWS, epoch, scans, steps
from support.reading import column

import tfrd

pytestmark = pytest.mark.usefixtures("daemon")


def cut_short(request):
    request.body_limit = 100_000 if "Range" in request.headers else 40


FAULTS = [
    lambda request: request.refuse(503, "SlowDown"),
    lambda request: request.refuse(500, "InternalError"),
    lambda request: request.reply(429, "slow down", {"Retry-After": 0}),
    lambda request: request.refuse(400, "RequestTimeout"),
    lambda request: request.reset(),
    lambda request: request.stall(),
    cut_short,
]


@pytest.mark.parametrize(("scheme", "name"), [("s3", "large"), ("gs", "zipped")])
def test_a_fifth_of_the_requests_may_fail(request, store, serve, monkeypatch, scheme, name):
    monkeypatch.setenv("TFRD_STALL_SECONDS", "0.2")
    folder, faults, count = request.getfixturevalue(name), itertools.cycle(FAULTS), itertools.count()
    store.upload(folder, "data/faulty")
    store.hook = lambda request: next(count) % 5 == 0 and next(faults)(request)
    cli("index", f"{scheme}://data/faulty", "--beside")
    daemon = serve()
    assert epoch(f"{scheme}://data/faulty") == epoch(folder)
    assert daemon.status()["work"]["retries"] > 0 and next(count) > 5 * len(FAULTS)


def test_an_outage_counts_as_life_until_the_daemon_gives_up(daemon, store, large, monkeypatch):
    store.upload(large, "data/large")
    loader = tfrd.Loader("s3://data/large", FEATURES, **SMALL_WINDOWS, timeout=0.5)
    failures = collections.defaultdict(itertools.count)

    def fail_seven_times(request):
        """That takes over 1.2 seconds of back-off, in which nothing else comes."""
        is_chosen = request.name.endswith("0-of-00006") and request.headers["Range"].startswith("bytes=0-")
        return is_chosen and next(failures[request.headers["Range"]]) < 7 and request.reply(503)

    store.hook = fail_seven_times
    assert list(steps(loader)) == epoch(large)

    monkeypatch.setenv("TFRD_RETRY_SECONDS", "0.2")
    store.hook = lambda request: False
    loader = tfrd.Loader("s3://data/large", FEATURES, **SMALL_WINDOWS)
    store.hook = lambda request: request.refuse(503, "SlowDown")
    with pytest.raises(tfrd.UnavailableError, match=r"s3://data/large/train.*503 SlowDown\n  gave up.*RETRY_SECONDS"):
        list(loader)


def test_an_endpoint_that_never_answers_fails_the_open(monkeypatch):
    monkeypatch.setenv("TFRD_RETRY_SECONDS", "0.2")
    with pytest.raises(tfrd.UnavailableError, match=r"s3://data/x: .*\n.*endpoint's name"):
        tfrd.Loader("s3://data/x")


def test_a_host_that_stalls_holds_up_nobody_else_and_is_left_at_the_close(daemon, store, numbered):
    stalled, left = threading.Semaphore(0), threading.Semaphore(0)

    def stall(request):
        stalled.release()
        request.stall()
        left.release()
        return True

    store.hook = stall
    trainer = subprocess.Popen([sys.executable, "-c", "import tfrd; tfrd.Loader('s3://data/other')"])
    assert stalled.acquire(timeout=60) and column(numbered, "id") == list(range(1000))
    trainer.kill()
    trainer.wait()
    assert left.acquire(timeout=60)
    assert daemon.status()["work"]["retries"] == 0


def test_an_interrupted_scan_goes_on_where_it_stopped(daemon, store, large):
    store.upload(large, "data/large")
    store.hook = lambda request: request.name.endswith("5-of-00006") and request.stall()
    trainer = subprocess.Popen([sys.executable, "-c", "import tfrd; tfrd.Loader('s3://data/large')"])
    wait_for(lambda: scans(daemon) == 5, "five scans")
    trainer.kill()
    trainer.wait()
    daemon.kill()
    daemon.start()
    store.hook = lambda request: False
    store.forget()
    assert tfrd.Loader("s3://data/large").records == 12000
    assert {name for name, size in store.ranges if size > 1} == {"data/large/train-00005-of-00006"}


def test_a_scan_goes_on_inside_a_large_plain_shard(store, large, tmp_path, monkeypatch):
    monkeypatch.setenv("TFRD_RETRY_SECONDS", "0.05")
    whole = b"".join(path.read_bytes() for path in sorted(Path(large).iterdir()))
    store.put("data/whole", whole)
    (tmp_path / "whole").write_bytes(whole)

    def fail_after_30_mb(request):
        request.body_limit = 30_000_000
        return not request.headers["Range"].startswith("bytes=0-") and request.reply(503)

    store.hook = fail_after_30_mb
    with pytest.raises(tfrd.UnavailableError):
        tfrd.Loader("s3://data/whole")
    store.hook = lambda request: False
    store.forget()
    with tfrd.Loader("s3://data/whole", FEATURES, **SMALL_WINDOWS) as loader:
        assert len(whole) - 30_000_000 < store.ranges[-1][1] < len(whole) - 20_000_000
        assert list(steps(loader)) == epoch(tmp_path / "whole")


@pytest.mark.parametrize("change", ["replaced", "removed"])
@pytest.mark.parametrize("reconnects", [False, True])
def test_an_object_that_changes_is_never_read(daemon, store, numbered, change, reconnects):
    name = "data/numbered/train-00002-of-00004"
    loader = tfrd.Loader(f"{store.url}/data/numbered/train@4", ["id"])
    if change == "removed":
        store.remove(name)
    else:
        store.put(name, store.objects[name.replace("2-of", "3-of")])
    if reconnects:
        daemon.kill()
        daemon.start()
    with pytest.raises(tfrd.DataError, match=f"{store.url}/{name}.* was {change}"):
        list(loader)


PAGE = "<ListBucketResult>{}</ListBucketResult>"
BAD_LISTINGS = {
    "no XML": "<html>",
    "another document": "<html></html>",
    "cut with no token": PAGE.format("<IsTruncated>true</IsTruncated>"),
    "the same token again": PAGE.format("<NextContinuationToken>a</NextContinuationToken>"),
    "no size": PAGE.format("<Contents><Key>x/a</Key></Contents>"),
    "entities": '<!DOCTYPE a [<!ENTITY b "c">]>' + PAGE.format("&b;"),
    "too long": PAGE.format(" " * 2**25),
}


@pytest.mark.parametrize("kind", BAD_LISTINGS)
def test_a_listing_that_cannot_be_right_is_refused(store, kind):
    store.hook = lambda request: request.reply(200, BAD_LISTINGS[kind])
    with pytest.raises(tfrd.DataError, match=r"s3://data/x: .*(malformed|longer than)"):
        tfrd.Loader("s3://data/x/")


def test_bytes_that_go_bad_on_the_way_are_caught(store):
    loader = tfrd.Loader("s3://data/numbered", ["id"])
    name = "data/numbered/train-00001-of-00004"
    data = bytearray(store.objects[name])
    data[random.Random(1).randrange(len(data))] ^= 1
    store.objects[name] = bytes(data)
    with pytest.raises(tfrd.DataError, match=name):
        list(loader)
