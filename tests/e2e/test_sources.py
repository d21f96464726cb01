"""Every form of source, compression, and the index."""

import gzip
import os
import pickle
import shutil
import zlib
from pathlib import Path

import pytest
from support import records
from support.daemon import cli
from support.reading import column, ids

import tfrd

pytestmark = pytest.mark.usefixtures("daemon")


def shard(path, *numbers, compression=None):
    return records.write(path, [{"id": n} for n in numbers], compression)


def test_files_folders_globs_sets_and_lists(tmp_path, monkeypatch):
    folder = tmp_path / "my [données]"
    for n in (0, 2, 10):
        shard(folder / f"part-{n}", n)
    for n in range(2):
        shard(tmp_path / f"set-0000{n}-of-00002.tfrecord.gz", 20 + n, compression="gzip")
    (folder / "part-3").touch()
    (folder / "part-4").symlink_to(shard(tmp_path / "elsewhere" / "x", 4))
    for sidecar in ("_SUCCESS", ".part-0.crc", "part-0.idx", "part.json", "part.txt"):
        (folder / sidecar).write_text("not a shard")
    monkeypatch.chdir(folder)
    for source in (folder, ".", "part*", f"{folder}/part*", "../my*/", "../*/p*-[0-9]*"):
        assert column(source, "id") == [0, 2, 4, 10], source
    assert column(["../set@2", Path("part-10"), "part-2"], "id") == [20, 21, 10, 2]
    assert column(f"{tmp_path}/**/x", "id") == [4]


def test_a_folder_of_several_sets_is_refused_and_an_incomplete_set_warns(tmp_path):
    shard(tmp_path / "mnist-train.tfrecord-00000-of-00002", 1)
    shard(tmp_path / "mnist-test.tfrecord-00000-of-00001", 2)
    with pytest.raises(tfrd.UsageError, match=r"mnist-test.tfrecord@1\n.*mnist-train.tfrecord@2"):
        tfrd.Loader(tmp_path)
    with pytest.warns(tfrd.DataWarning, match="1 of 2"):
        assert column(tmp_path / "mnist-train.tfrecord@2", "id") == [1]
    assert "--split" in cli("head", tmp_path, status=2).stderr
    for command, said in (("verify", "2 good"), ("index", "2 records")):
        result = cli(command, tmp_path)
        assert said in result.stdout and "1 of 2" in result.stderr


def test_a_copy_looks_for_relative_paths_where_the_original_did_and_then_in_its_own_directory(
    daemon, tmp_path, monkeypatch
):
    shard(tmp_path / "first [1]/data/a", 7)
    monkeypatch.chdir(tmp_path / "first [1]")
    pickled = pickle.dumps(tfrd.Loader("data/*", ["id"]))
    monkeypatch.chdir(daemon.folder.parent)
    assert ids(pickle.loads(pickled)) == column("data", "id", folder=tmp_path / "first [1]") == [7]
    assert column(tmp_path / "first [1]/data", "id", folder=daemon.folder.name, address="socket") == [7]
    monkeypatch.chdir((tmp_path / "first [1]").rename(tmp_path / "second"))
    assert ids(pickle.loads(pickled)) == [7]


@pytest.mark.parametrize("source", ["nothing", "nothing-*", "nothing@4", "."])
def test_a_source_that_matches_nothing_is_not_found(tmp_path, source):
    with pytest.raises(tfrd.NotFoundError, match=str(tmp_path)):
        tfrd.Loader(tmp_path / source)


def test_compression_is_told_by_content_and_joined_streams_are_all_read(tmp_path):
    data = b"".join(records.frames(records.example({"id": i}) for i in range(100)))
    small_window = zlib.compressobj(wbits=9)
    files = {
        "a.gz": data,
        "b.txt.tfrecord": gzip.compress(data[:1001]) + gzip.compress(b"") + gzip.compress(data[1001:]),
        "c.gz": zlib.compress(data[:7]) + zlib.compress(data[7:]),
        "d": small_window.compress(data) + small_window.flush(),
        "e": gzip.compress(b""),
    }
    for name, content in files.items():
        (tmp_path / name).write_bytes(content)
    assert column(tmp_path, "id") == list(range(100)) * 4


@pytest.mark.parametrize("size", [35615, 40056, 0x088B1F])
def test_a_plain_file_that_starts_like_a_compressed_one(tmp_path, size):
    assert column(records.write(tmp_path / "a", [bytes(size)]), "@record") == [bytes(size)]


@pytest.mark.threaded
def test_large_compressed_shards_shuffle_by_blocks_even_if_the_index_vanishes(daemon, large, tmp_path):
    for path in Path(large).iterdir():
        (tmp_path / path.name).write_bytes(gzip.compress(path.read_bytes(), 1))
    with tfrd.Loader(tmp_path, {"id": "id", "x": "data | raw(int32)"}, batch_size=500) as loader:
        shutil.rmtree(daemon.folder / "cache")
        batches = list(loader)
    assert sorted(ids(batches)) == list(range(12000))
    assert all((batch["x"] == batch["id"][:, None]).all() for batch in batches)


def scans(daemon):
    return daemon.status()["work"]["shards_scanned"]


@pytest.mark.parametrize("harm", ["none", "cut", "flipped", "foreign", "junk", "stale"])
def test_an_index_is_reused_only_while_it_is_right(daemon, tmp_path, harm):
    path = shard(tmp_path / "a", 1, 2, 3)
    column(shard(tmp_path / "b", 7, 8, 9), "id")
    (other,) = (daemon.folder / "cache/tfrd").iterdir()
    column(path, "id")
    (index,) = set((daemon.folder / "cache/tfrd").iterdir()) - {other}
    good = index.read_bytes()
    harmed = {"cut": good[:-3], "flipped": good[:-9] + b"\x55" + good[-8:], "foreign": other.read_bytes(), "junk": b"x"}
    index.write_bytes(harmed.get(harm, good))
    if harm == "stale":
        before = os.stat(path)
        shard(path, 4, 5, 6)
        os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))
    daemon.kill()
    daemon.start()
    assert column(path, "id") == ([4, 5, 6] if harm == "stale" else [1, 2, 3])
    assert scans(daemon) == (harm != "none")


def test_an_index_beside_the_shards_travels_with_a_copy(daemon, numbered, tmp_path):
    first, second = shutil.copytree(numbered, tmp_path / "first"), tmp_path / "second"
    assert "1000 records in 4 shards" in cli("index", first, "--beside").stdout
    shutil.copytree(first, second, copy_function=shutil.copyfile)
    assert column(second, "id") == list(range(1000)) and scans(daemon) == 0
    shard(first / "train-00000-of-00004", 5)
    assert column(first, "id")[:2] == [5, 250] and scans(daemon) == 1


def test_with_no_cache_the_index_stays_in_memory(serve, numbered, tmp_path):
    (tmp_path / "file").touch()
    daemon = serve(env={"XDG_CACHE_HOME": str(tmp_path / "file")})
    for _ in range(2):
        with pytest.warns(tfrd.DataWarning, match="kept in memory"):
            assert column(numbered, "id") == list(range(1000))
    assert scans(daemon) == 4


def test_thousands_of_tiny_shards(tmp_path):
    for n, frame in enumerate(records.frames(records.example({"id": n}) for n in range(3000))):
        (tmp_path / f"part-{n}").write_bytes(frame)
    assert column(tmp_path, "id") == list(range(3000))
