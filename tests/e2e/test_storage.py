"""What lies beside shards, indexes that are lost or wrong, mounts, and the scan's short cuts."""

import bz2
import gzip
import json
import lzma
import mmap
import os
import random
import shutil
import struct
import subprocess
import zlib
from pathlib import Path

import pytest
from support import records
from support.daemon import cli, wait_for
from support.epochs import scans
from support.mount import mounted, needs_fuse
from support.reading import column, ids

import tfrd

FRAMES = records.frames(records.example({"id": i, "text": "x" * 40}) for i in range(3))
WHOLE = b"".join(FRAMES)


def pages(first, count):
    """Gzip of records of 64 KiB, 64 to a block, which are all different."""
    rows = ({"id": i, "data": random.Random(i).randbytes(512) * 128} for i in range(first, first + count))
    return gzip.compress(b"".join(records.frames(map(records.example, rows))), 1)


@pytest.mark.parametrize("shard", ["a.tfrecord", "part-0", "a.bin"])
def test_sidecars_of_any_tool_are_passed_over(daemon, tmp_path, shard):
    (tmp_path / shard).write_bytes(WHOLE)
    records.write(tmp_path / f"{shard}.spec", [b"\x0a\x03abc"])
    others = {".offsets": bytes(64), ".pkl": b"\x80\x04K\x01.", ".count": b"3\n", ".cache": b"", ".npy": b"\x93NUMPY"}
    for ending, content in others.items():
        (tmp_path / f"{shard}{ending}").write_bytes(content)
    for name in ("labels.csv", "SHA256SUMS", "schema.pb", "README.rst", "vocab"):
        (tmp_path / name).write_text("a,b\n1,2\n")
    for name in ("b.tfrecord_idx", "b.tfrecord-00000-of-00001_index", f"{shard}.num_records", f"{shard}-index"):
        (tmp_path / name).write_text("0 30\n")
    for name in ("vocabulary.txt.gz", f"{shard}.json.gz"):
        (tmp_path / name).write_bytes(gzip.compress(b"words\n" * 9000))
    assert column(tmp_path, "id") == column(tmp_path / "*", "id") == [0, 1, 2]


@pytest.mark.filterwarnings("ignore::tfrd.DataWarning")
def test_what_may_hold_records_is_never_taken_for_a_sidecar(daemon, tmp_path):
    shards = {"a": WHOLE, "a.more": WHOLE, "a.old": gzip.compress(WHOLE), "a.torn": b"?" + WHOLE[1:]}
    for name, content in shards.items():
        (tmp_path / name).write_bytes(content)
    assert tfrd.Loader(tmp_path, on_error="skip").records == 11
    (tmp_path / "b.zst").write_bytes(b"\x28\xb5\x2f\xfd" + bytes(40))
    with pytest.raises(tfrd.DataError, match="Zstandard"):
        tfrd.Loader(tmp_path, on_error="skip")


@pytest.mark.parametrize(
    ("whole", "damaged", "content"),
    [
        ("a.part1", "a.part2", bytes(len(WHOLE))),
        ("a.shard9", "a.shard10", bz2.compress(WHOLE)),
        ("a.1.gz", "a.2.gz", gzip.compress(b"<html>")),
        ("a.tfrecord", "b.data.gz", gzip.compress(WHOLE)[:14]),
        ("a.train.gz", "a.valid.gz", b"<html>"),
        ("first", "second", b"<html>"),
    ],
    ids=["zeros", "bzip2", "page", "cut", "no gzip", "bare word"],
)
def test_a_damaged_shard_is_never_taken_for_a_sidecar(daemon, tmp_path, whole, damaged, content):
    (tmp_path / whole).write_bytes(WHOLE)
    (tmp_path / damaged).write_bytes(content)
    with pytest.raises(tfrd.DataError, match=damaged):
        tfrd.Loader(tmp_path)


SNAPPY = bytes([len(WHOLE) & 127 | 128, len(WHOLE) >> 7, 60 << 2, len(WHOLE) - 1]) + WHOLE
LZ4 = bytes([0xF0, len(WHOLE) - 15]) + WHOLE
COMPRESSED = {
    "Snappy file, as Hadoop": struct.pack(">II", len(WHOLE), len(SNAPPY)) + SNAPPY,
    "Snappy.*TensorFlow": struct.pack(">I", len(SNAPPY)) + SNAPPY,
    "Snappy": b"\xff\x06\0\0sNaPpY" + SNAPPY,
    "LZ4 or LZO": struct.pack(">II", len(WHOLE), len(LZ4)) + LZ4,
    "LZ4": b"\x04\x22\x4d\x18" + LZ4,
    "bzip2": bz2.compress(WHOLE),
    "xz": lzma.compress(WHOLE, preset=0),
    "LZMA": lzma.compress(WHOLE, lzma.FORMAT_ALONE, preset=0),
    "raw deflate": zlib.compress(WHOLE)[2:-4],
}


def test_a_compression_that_is_not_read_is_named(daemon, tmp_path):
    for words, content in COMPRESSED.items():
        (tmp_path / "a").write_bytes(content)
        with pytest.raises(tfrd.DataError, match=f"looks like .*{words}"):
            tfrd.Loader(tmp_path / "a", on_error="skip")


def test_no_flipped_bit_in_a_first_header_makes_a_shard_look_compressed(tmp_path):
    for size in (256, 1024):
        frames = b"".join(records.frames([bytes(size), b"b"]))
        for bit in range(96):
            (tmp_path / f"{size}-{bit}").write_bytes(
                frames[: bit // 8] + bytes([frames[bit // 8] ^ 1 << bit % 8]) + frames[bit // 8 + 1 :]
            )
    assert cli("verify", tmp_path, status=1).stdout.endswith("192 good and 192 damaged records in 192 shards\n")


@pytest.mark.filterwarnings("ignore::tfrd.DataWarning")
@pytest.mark.parametrize("compress", [bytes, lambda data: gzip.compress(data, 0)], ids=["plain", "gzip"])
def test_damage_that_passes_is_not_remembered(daemon, tmp_path, compress):
    (tmp_path / "a").write_bytes(compress(WHOLE))
    with open(tmp_path / "a", "r+b") as file, mmap.mmap(file.fileno(), 0) as view:
        view[view.rfind(b"x" * 8)] ^= 1
        holder = tfrd.Loader(tmp_path / "a", on_error="skip")
        assert tfrd.Loader(tmp_path / "a", on_error="skip").records == holder.records == 2
        assert scans(daemon) == (1 if compress is bytes else 2)
        view[view.rfind(b"y")] ^= 1  # the page is dirty already, so the file's times stay
    assert tfrd.Loader(tmp_path / "a").records == 3


@pytest.mark.threaded
@pytest.mark.parametrize("is_writable", [False, True])
def test_a_lost_index_is_rebuilt_once(daemon, tmp_path, is_writable):
    (tmp_path / "a").write_bytes(pages(0, 640))

    def bytes_read():
        return int(Path(f"/proc/{daemon.process.pid}/io").read_text().split()[1])

    with tfrd.Loader(tmp_path / "a", ["id"]) as loader:
        shutil.rmtree(daemon.folder / "cache")
        if not is_writable:
            (daemon.folder / "cache").touch()
        before = bytes_read()
        assert sorted(ids(loader)) == list(range(640))
    assert bytes_read() - before < 3.5 * (tmp_path / "a").stat().st_size


def test_two_lengths_of_a_growing_shard_keep_their_indexes(daemon, tmp_path):
    loaders, indexes = [], {}
    for part in range(2):
        with open(tmp_path / "a", "ab") as file:
            file.write(pages(130 * part, 130))
        loaders.append(tfrd.Loader(tmp_path / "a", ["id"]))
        indexes = {path: path.stat().st_ino for path in daemon.folder.glob("cache/tfrd/*.index")} | indexes
    assert [sorted(ids(loader)) for loader in loaders] == [list(range(130)), list(range(260))]
    assert len(indexes) == 2 and all(path.stat().st_ino == inode for path, inode in indexes.items())


def test_an_index_may_lie_in_another_folder(serve, tmp_path):
    (tmp_path / "data").mkdir()
    (tmp_path / "data/a").write_bytes(pages(0, 130))
    cli("index", tmp_path / "data", "--index", tmp_path / "indexes")
    copy = shutil.copytree(tmp_path / "data", tmp_path / "copy", copy_function=shutil.copyfile)
    daemon = serve()
    assert column(copy, "id", index=tmp_path / "indexes") == list(range(130)) and scans(daemon) == 0
    with pytest.warns(tfrd.DataWarning, match="no index is stored in"):
        tfrd.Loader(copy, index=tmp_path / "absent")
    assert os.listdir(tmp_path / "data") == ["a"]


@needs_fuse
def test_a_remount_with_new_inode_numbers_costs_no_scan_unless_the_bytes_differ(daemon, tmp_path):
    for first_inode, number, wanted_scans in ((100, 1, 1), (200, 1, 1), (300, 2, 2)):
        records.write(tmp_path / "data/a", [{"id": number}])
        with mounted(tmp_path / "data", tmp_path / "mount", first_inode) as place:
            assert column(place, "id") == [number] and scans(daemon) == wanted_scans
            wait_for(lambda: not daemon.status()["trainers"], "the close")


@needs_fuse
def test_a_link_on_a_mount_cannot_be_turned_out_of_its_root(serve, tmp_path):
    for name in ("root/real", "outside"):
        records.write(tmp_path / "data" / name, [{"id": 1}])
    link = tmp_path / "data/root/link"
    link.symlink_to("real")
    with mounted(tmp_path / "data", tmp_path / "mount") as place:
        (tmp_path / "conf").write_text(f"[root mount]\npath = {place}/root\nallow = {os.getuid()}\n")
        serve("--config", tmp_path / "conf")
        loader = tfrd.Loader(place / "root/link")
        link.unlink()
        link.symlink_to("../outside")
        with pytest.raises(tfrd.DataError, match="replaced"):
            list(loader)


@needs_fuse
def test_a_file_system_that_cannot_rename_is_found_out_before_the_scan(tmp_path):
    records.write(tmp_path / "data/a", [{"id": 1}])
    with mounted(tmp_path / "data", tmp_path / "mount") as place:
        complaint = cli("index", place, "--beside", status=1).stderr
    assert "cannot rename" in complaint and "--index" in complaint
    assert os.listdir(tmp_path / "data") == ["a"] and not os.listdir(os.environ["XDG_CACHE_HOME"])


@pytest.mark.threaded
@pytest.mark.filterwarnings("ignore::tfrd.DataWarning")
@pytest.mark.skipif(len(os.sched_getaffinity(0)) < 2, reason="needs two cores")
def test_many_cores_find_what_one_does(serve, tmp_path):
    """Records hold whole shards, so a stretch often starts at what only looks like a record."""
    chance = random.Random(3)
    rows = [{"id": i, f"key{i % 7}": -i, "inner": WHOLE * chance.choice([0, 0, 0, 1, 30])} for i in range(700)]
    frames = records.frames(
        [*map(records.example, rows), b"\xff\xff", records.example({"id": 0, "inner": bytes(700_000)})]
    )
    data = bytearray(b"".join(frames[:700] * 6 + frames * 6))
    for at in (len(data) // 3, len(data) * 4 // 5):
        data[at : at + 40] = bytes(40)
    (tmp_path / "a").write_bytes(data)
    found = []
    for prefix in ([], ["taskset", "--cpu-list", str(min(os.sched_getaffinity(0)))]):
        daemon = serve(prefix=prefix)
        with tfrd.Loader(tmp_path / "a", ["@index"], on_error="skip") as loader:
            report = json.loads(cli("inspect", tmp_path / "a", "--json", env=daemon.env).stdout)
            found.append((loader.state_dict(), ids(loader, "@index"), report))
    assert found[0] == found[1]


# Does what ISA-L 2.32 does at a stream's end, whichever version is installed.
NEWER_INFLATE = """
#define _GNU_SOURCE
#include <dlfcn.h>
#include <isa-l/igzip_lib.h>
int isal_inflate(struct inflate_state *state)
{
    int (*real)(struct inflate_state *) = dlsym(RTLD_NEXT, "isal_inflate");
    int status = real(state);
    if (state->block_state == ISAL_BLOCK_FINISH) {
        state->next_in -= state->read_in_length / 8;
        state->avail_in += state->read_in_length / 8;
        state->read_in = state->read_in_length = 0;
    }
    return status;
}
"""


@pytest.mark.unsanitised
def test_gzip_is_read_with_an_inflater_that_hands_back_its_input(serve, tmp_path):
    library = tmp_path / "shim.so"
    subprocess.run(["cc", "-shared", "-fPIC", "-xc", "-", "-o", library], input=NEWER_INFLATE, text=True, check=True)
    rows = [{"id": i, "data": bytes(1000)} for i in range(450)]
    source = records.write_shards(tmp_path / "data", rows, 10, "gzip")  # each is decoded before it is all asked for
    serve(env={"LD_PRELOAD": str(library)})
    assert ids(tfrd.Loader(source, ["id"], shuffle=False)) == list(range(450))
