"""Finding shards in few requests, and the index that is stored for other machines."""

import itertools
import threading
from pathlib import Path

import pytest
from support import records
from support.daemon import cli, wait_for
from support.epochs import FEATURES, SMALL_WINDOWS, epoch, scans, size_of, steps
from support.reading import column

import tfrd

pytestmark = pytest.mark.usefixtures("daemon")


def frames(count):
    return records.frames(records.example({"id": i}) for i in range(count))


def test_every_form_of_source(store, numbered):
    store.page_size = 2
    for name in ("", "_SUCCESS", "train.idx", "sub/", "labels.csv", "a b+c.json"):
        store.put(f"data/numbered/{name}", b"" if name.endswith("/") or not name else b"no shard")
    store.put("data/numbered/train-empty", b"")
    store.put("data/numbered-other/train-00000-of-00004", frames(1)[0])
    listed = [f"s3://data/numbered/train-0000{i}-of-00004" for i in range(4)]
    forms = ["numbered", "numbered/", "numbered/*", "numbered/train@4", "num*d/tr?in-*", "numbered/**"]
    for source in [listed, "gs://data/numbered", *(f"s3://data/{form}" for form in forms)]:
        assert column(source, "id") == list(range(1000)), source
    assert column([f"{numbered}/train-00001-of-00004", listed[0]], "id") == [*range(250, 500), *range(250)]
    assert tfrd.Loader([listed[0], "s3://data/numbered/train-empty"]).records == 250
    with pytest.raises(tfrd.UsageError, match="does not read hdfs:// URLs"):
        tfrd.Loader("hdfs://data/numbered")
    with pytest.raises(tfrd.NotFoundError, match="give it as a string"):
        tfrd.Loader(Path("s3://data/numbered"))


def test_thousands_of_shards_open_in_few_requests(store, serve, tmp_path):
    names = [f"data/many/train-{i:05d}-of-02500" for i in range(2500)]
    for name, frame in zip(names, frames(2500), strict=True):
        store.put(name, frame)
    cli("index", "s3://data/many", "--beside")
    for source in ("s3://data/many/train-*", [f"s3://{name}" for name in names], f"{store.url}/data/many/train@2500"):
        daemon = serve()
        store.forget()
        with tfrd.Loader(source) as loader:
            assert loader.records == 2500 and len(store.requests) < 20 and scans(daemon) == 0


def test_shards_in_another_order_than_their_index_fetch_it_about_once(store, serve):
    names = [f"data/wide/train-{i:02d}" for i in range(48)]
    for i, name in enumerate(names):
        store.put(name, records.frames([records.example({"k" * 300_000: i})])[0])
    cli("index", "s3://data/wide", "--beside")
    parts = [data for name, data in store.objects.items() if ".tfrd-index-" in name]
    daemon = serve()
    store.forget()
    assert tfrd.Loader([f"s3://{names[i * 17 % 48]}" for i in range(48)], ["@index"]).records == 48
    assert len(parts) > 3 and store.sent < 2 * sum(map(len, parts)) and scans(daemon) == 0


def test_many_partitions_open_in_few_requests(store, serve):
    for i, frame in enumerate(frames(120)):
        store.put(f"data/spark/day={i // 2}/part-{i % 2}", frame)
    cli("index", "s3://data/spark", "--beside")
    daemon = serve()
    for source, wanted in {"spark": range(120), "spark/*/part-1": range(1, 120, 2), "spark/day=7": [14, 15]}.items():
        store.forget()
        with tfrd.Loader(f"s3://data/{source}", shuffle=False, batch_size=120) as loader:
            assert len(store.requests) < 15 and loader.peek()["id"].tolist() == list(wanted)
    assert scans(daemon) == 0


def test_sets_share_a_folders_index_and_old_parts_go(store, serve):
    for version in range(2):
        store.put("data/numbered/test-00000-of-00001", frames(2)[version])
        cli("index", "s3://data/numbered/test@1", "--beside")
        cli("index", "s3://data/numbered/train@4", "--beside")
    assert sum(".tfrd-index" in name for name in store.objects) == 3
    daemon = serve()
    assert tfrd.Loader("s3://data/numbered/*").records == 1001 and scans(daemon) == 0


@pytest.mark.parametrize("harm", ["directory", "part", "no part"])
def test_a_broken_index_only_costs_a_scan(store, serve, harm):
    cli("index", "s3://data/numbered", "--beside")
    directory, part = sorted(name for name in store.objects if ".tfrd-index" in name)
    if harm == "no part":
        store.remove(part)
    else:
        name = part if harm == "part" else directory
        store.put(name, store.objects[name][:-30] + b"\x55" + store.objects[name][-29:])
    daemon = serve()
    assert column("s3://data/numbered", "id") == list(range(1000)) and scans(daemon) > 0


def test_another_place_serves_a_bucket_that_is_read_only_and_a_local_copy(store, serve, zipped, tmp_path):
    store.upload(zipped, "public/zipped")
    store.hook = lambda request: (
        request.command == "PUT" and "public" in request.name and request.refuse(403, "AccessDenied")
    )
    assert "--index" in cli("index", "s3://public/zipped", "--beside", status=1).stderr
    assert store.sent < 100  # it found out before it scanned

    local = epoch(zipped)
    for place in ("s3://data/indexes/zipped", tmp_path / "indexes"):
        cli("index", "s3://public/zipped", "--index", place)
        for source in ("s3://public/zipped", zipped):
            daemon = serve()
            assert epoch(source, index=place) == local and scans(daemon) == 0
        assert "--beside" not in cli("inspect", "s3://public/zipped", "--index", place, env=daemon.env).stderr
    with pytest.raises(tfrd.NotFoundError, match=r"index: s3://absent"):
        tfrd.Loader(zipped, index="s3://absent/x")


def test_a_copy_that_only_looks_alike_fails_once_and_is_then_scanned(store, serve, tmp_path):
    rows = [{"id": i, "data": bytes(100)} for i in range(200, 500)]
    store.put("data/first/a", Path(records.write(tmp_path / "a", rows)).read_bytes())
    cli("index", "s3://data/first", "--index", tmp_path / "index")
    rows[150]["id"] = 999
    store.put("data/second/a", Path(records.write(tmp_path / "a", rows)).read_bytes())
    with pytest.raises(tfrd.DataError, match="a new loader scans it afresh"):
        column("s3://data/second", "id", index=tmp_path / "index")
    assert column("s3://data/second", "id", index=tmp_path / "index")[150] == 999


@pytest.mark.parametrize("name", ["large", "zipped"])
def test_an_epoch_fetches_its_own_share_once(request, store, serve, name):
    folder = request.getfixturevalue(name)
    store.upload(folder, "data/share")
    cli("index", "s3://data/share", "--beside")
    serve()
    store.forget()
    epoch("s3://data/share", cache=False)
    assert size_of(folder) * 0.99 < store.sent < size_of(folder) * 1.1
    if name == "large":
        store.forget()
        epoch("s3://data/share", nodes=4, world_size=4, rank=1, cache=False)
        assert store.sent < size_of(folder) * 0.27


def test_only_the_first_pass_ends_with_no_fetch_for_the_next(store, large):
    store.upload(large, "data/large")
    options = {**SMALL_WINDOWS, "cache": False}
    local = tfrd.Loader(large, FEATURES, **options)
    with tfrd.Loader("s3://data/large", FEATURES, **options) as loader:
        store.forget()
        assert list(steps(loader)) == list(steps(local))
        assert len(loader.get([5])["id"]) == 1 and store.sent < 1.01 * size_of(large)
        assert list(steps(loader)) == list(steps(local))
        wait_for(lambda: store.sent > 2.05 * size_of(large), "the next epoch's window")


def test_a_small_window_has_many_requests_in_flight(store, large):
    store.upload(large, "data/large")
    with tfrd.Loader("s3://data/large", FEATURES, **SMALL_WINDOWS) as loader:
        together, count = threading.Barrier(16, timeout=30), itertools.count()
        store.hook = lambda request: next(count) < together.parties and together.wait() < 0
        assert len(loader.peek()["id"]) == 100


def test_gzip_goes_on_when_its_stored_index_is_removed(store, serve, zipped):
    store.upload(zipped, "data/zipped")
    cli("index", "s3://data/zipped", "--beside")
    serve()
    with tfrd.Loader("s3://data/zipped", FEATURES, **SMALL_WINDOWS) as loader:
        for name in [name for name in store.objects if ".tfrd-index" in name]:
            store.remove(name)
        assert list(steps(loader)) == epoch(zipped)
