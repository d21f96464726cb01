"""Damaged files, and files that change under a loader."""

import gzip
import mmap
import os
import random
import shutil
import struct
import zlib
from pathlib import Path

import numpy as np
import pytest
from support import records
from support.daemon import cli
from support.reading import column, ids

import tfrd

pytestmark = [pytest.mark.usefixtures("daemon"), pytest.mark.filterwarnings("ignore::tfrd.DataWarning")]
FRAMES = records.frames(records.example({"id": i, "text": "x" * 40}) for i in range(3))
WHOLE, SIZE = b"".join(FRAMES), len(FRAMES[0])


def flip(data, at):
    return data[:at] + bytes([data[at] ^ 16]) + data[at + 1 :]


DAMAGE = {
    "last two bytes missing": (WHOLE[:-2], 2, [0, 1]),
    "stray newline": (WHOLE + b"\n", 3, [0, 1, 2]),
    "gzip with no trailer": (gzip.compress(WHOLE)[:-8], 3, [0, 1, 2]),
    "gzip with a wrong trailer": (flip(gzip.compress(WHOLE), -6), 3, [0, 1, 2]),
    "newline after gzip": (gzip.compress(WHOLE) + b"\n", 3, [0, 1, 2]),
    "zlib cut": (zlib.compress(WHOLE, 0)[:-30], 2, [0, 1]),
    "bit in a payload": (flip(WHOLE, SIZE + 30), 1, [0, 2]),
    "bit in a length": (flip(WHOLE, SIZE), 1, [0, 2]),
    "bit in the first header": (flip(WHOLE, 9), 0, [1, 2]),
    "bit inside gzip": (gzip.compress(flip(WHOLE, SIZE + 30)), 1, [0, 2]),
    "bytes lost from a record": (WHOLE[: SIZE + 20] + WHOLE[SIZE + 50 :], 1, [0, 2]),
    "a broken gzip member": (
        gzip.compress(FRAMES[0]) + b"\x1f\x8b\x08" + b"\xff" * 20 + gzip.compress(FRAMES[2]),
        1,
        [0, 2],
    ),
}


@pytest.mark.parametrize("kind", DAMAGE)
def test_damage_fails_the_open_or_is_skipped_exactly(tmp_path, kind):
    data, record, good = DAMAGE[kind]
    path = tmp_path / "shard"
    path.write_bytes(data)
    with pytest.raises(tfrd.DataError, match=f"shard: record {record} at byte {record * SIZE}: ") as caught:
        tfrd.Loader(path)
    assert (caught.value.path, caught.value.record, caught.value.offset) == (str(path), record, record * SIZE)
    with pytest.warns(tfrd.DataWarning, match="skipped 1 damaged"):
        loader = tfrd.Loader(path, ["id", "@index"], shuffle=False, on_error="skip")
    (batch,) = loader
    assert batch["id"].tolist() == batch["@index"].tolist() == good
    assert (loader.records, loader.skipped) == (len(good), 1)
    assert f"record {record} at byte {record * SIZE}" in cli("verify", path, status=1).stdout


@pytest.mark.parametrize("compress", [bytes, gzip.compress])
def test_only_the_damaged_records_are_lost(tmp_path, compress):
    frames = records.frames(records.example({"id": i, "data": bytes(100 * (i % 30))}) for i in range(4000))
    chance = random.Random(5)
    damaged = set(chance.sample(range(0, 4000, 2), 150))
    (tmp_path / "a").write_bytes(
        compress(b"".join(flip(f, chance.randrange(len(f))) if i in damaged else f for i, f in enumerate(frames)))
    )
    with tfrd.Loader(tmp_path / "a", ["id"], on_error="skip") as loader:
        assert sorted(ids(loader)) == sorted(set(range(4000)) - damaged) and loader.skipped == 150
    assert len(cli("verify", tmp_path / "a", status=1).stdout.splitlines()) == 151


@pytest.mark.parametrize("data", [b"", b"".join(flip(frame, 20) for frame in FRAMES), bytes(5000)])
def test_nothing_to_read_is_an_error_and_never_a_hang(tmp_path, data):
    (tmp_path / "a").write_bytes(data)
    with pytest.raises(tfrd.DataError, match=r"no records|every record"):
        tfrd.Loader(tmp_path / "a", epochs=None, on_error="skip")


@pytest.mark.parametrize(
    ("data", "words"),
    [
        (b"a,b\n1,2\n", "CSV"),
        (b"<!DOCTYPE html><html>404</html>", "HTML"),
        (bytes.fromhex("83af70d10d884a3f") + bytes(100), "ArrayRecord"),
        (gzip.compress(gzip.compress(WHOLE)), "gzipped twice"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_another_format_is_named(tmp_path, data, words):
    (tmp_path / "a").write_bytes(data)
    with pytest.raises(tfrd.DataError, match=words):
        tfrd.Loader(tmp_path / "a")


@pytest.mark.parametrize("payload", [b"plain text", b"\x09" + bytes(8) + b"\x1a\x03abc"])
def test_records_that_are_not_examples_point_to_record(tmp_path, payload):
    source = records.write(tmp_path / "a", [payload])
    for features in (None, ["label"]):
        with pytest.raises(tfrd.UsageError, match="@record"):
            tfrd.Loader(source, features)
    assert column(source, "@record") == [payload]


def test_one_record_that_is_no_example_is_named_or_becomes_a_filler(tmp_path):
    source = records.write(tmp_path / "a", [{"id": 5}, b"\xff\xff", {"id": 6}])
    with pytest.raises(tfrd.DataError, match=r"record 1 .*not an Example"):
        tfrd.Loader(source)
    assert column(source, "id", on_error="skip") == [5, 0, 6]


def test_absurd_sizes_are_refused_before_any_allocation(serve, tmp_path):
    length = struct.pack("<Q", 2**60)
    (tmp_path / "length").write_bytes(length + struct.pack("<I", records.masked_crc(length)) + bytes(100))
    with pytest.raises(tfrd.LimitError, match="max_record_size"):
        tfrd.Loader(tmp_path / "length")
    (tmp_path / "bomb").write_bytes(gzip.compress(bytes(1 << 24), 1) * 200)
    with pytest.raises(tfrd.DataError, match="not a TFRecord file"):
        tfrd.Loader(tmp_path / "bomb")


def test_configured_limits_name_their_setting(serve, large, tmp_path):
    (tmp_path / "conf").write_text(
        "[server]\nmax_keys = 3\nmax_record_size = 5KiB\nmax_shards = 6\nclient_memory = 4MiB\n"
    )
    serve("--config", tmp_path / "conf")
    for source, options, setting in (
        (records.write(tmp_path / "keys", [{"a": 1, "b": 1}, {"c": 1, "d": 1}]), {}, "max_keys"),
        (records.write(tmp_path / "long", [bytes(6000)]), {}, "max_record_size"),
        ([large, large], {}, "max_shards"),
        (large, {"batch_size": 1000, "features": {"x": "data | raw(uint8)"}}, "client_memory"),
    ):
        with pytest.raises(tfrd.LimitError, match=setting):
            tfrd.Loader(source, **options)
    assert len(column(large, "id")) == 12000


def replace(path):
    shutil.copyfile(path, f"{path}.new")
    os.replace(f"{path}.new", path)


CHANGES = {
    "cut": lambda path: os.truncate(path, 100_000),
    "removed": os.remove,
    "replaced": replace,
    "rewritten": lambda path: Path(path).write_bytes(Path(path).with_name("train-00000-of-00006").read_bytes() * 2),
}


@pytest.mark.threaded
@pytest.mark.parametrize("reconnects", [False, True])
@pytest.mark.parametrize("change", CHANGES)
def test_a_shard_that_changes_fails_its_loader_and_no_other(daemon, large, numbered, tmp_path, change, reconnects):
    path = shutil.copytree(large, tmp_path / "copy") / "train-00003-of-00006"
    victim, other = iter(tfrd.Loader(path.parent, ["id"], prefetch=1)), iter(tfrd.Loader(numbered, ["id"], prefetch=1))
    seen = ids([next(other)])
    next(victim)
    CHANGES[change](path)
    if reconnects:
        daemon.kill()
        daemon.start()
    with pytest.raises(tfrd.DataError) as caught:
        list(victim)
    assert caught.value.path == str(path)
    assert sorted(seen + ids(other)) == list(range(1000))


@pytest.mark.parametrize("on_error", ["raise", "skip"])
def test_a_cut_inside_the_last_page_is_not_taken_for_a_bad_crc(tmp_path, on_error):
    path = records.write(tmp_path / "a", [{"id": i, "text": "x" * 600} for i in range(1000)])
    size = os.path.getsize(path)
    assert size % mmap.PAGESIZE > 50
    batches = iter(tfrd.Loader(path, ["id"], batch_size=100, shuffle=False, prefetch=3, on_error=on_error))
    next(batches)
    os.truncate(path, size - 50)
    with pytest.raises(tfrd.DataError, match=r"was cut from|or cut after") as caught:
        list(batches)
    assert caught.value.path == str(path)


def test_appended_records_wait_for_the_next_open(daemon, tmp_path):
    (tmp_path / "a").write_bytes(WHOLE)
    loader = tfrd.Loader(tmp_path / "a", ["id"], shuffle=False, prefetch=1, epochs=10)
    with open(tmp_path / "a", "ab") as file:
        file.write(FRAMES[1])
    assert ids(loader) == [0, 1, 2] * 10
    assert column(tmp_path / "a", "id") == [0, 1, 2, 1]
    daemon.kill()
    daemon.start()
    assert ids(loader) == [0, 1, 2] * 10


def test_a_crc_that_goes_bad_after_the_scan_fails_its_batch_or_becomes_a_filler(large, tmp_path):
    path = shutil.copy(f"{large}/train-00000-of-00006", tmp_path)
    strict, lenient = (tfrd.Loader(path, ["id", "@valid"], shuffle=False, on_error=e) for e in ("raise", "skip"))
    offset = Path(path).read_bytes().index((1500).to_bytes(4, "little") * 8)
    with open(path, "r+b") as file:
        file.seek(offset)
        file.write(b"!")
    seen = []
    with pytest.raises(tfrd.DataError, match=r"record 1500 .*CRC"):
        seen.extend(batch.position for batch in strict)
    assert len(seen) == 1500 // 32
    assert ids(lenient, "@valid") == [i != 1500 for i in range(2000)] and lenient.skipped == 1


@pytest.mark.parametrize("size", [1100, 5000, 40_000])
@pytest.mark.parametrize("steps", ["", " | scale(2, 1)", " | cast(int16)"])
def test_long_arrays_are_checked_while_those_before_them_are_written(tmp_path, size, steps):
    rows = np.random.default_rng(size).integers(0, 256, (300, size), np.uint8)
    path = records.write(tmp_path / "a", [{"x": row.tobytes()} for row in rows])
    features = {"x": f"x | raw(uint8){steps}", "valid": "@valid"}
    slots = min(1000, 2**24 // (100 * size))  # together too large for the CPU's cache
    loader = tfrd.Loader(path, features, batch_size=100, shuffle=False, on_error="skip", prefetch=slots)
    damaged = {1: 0, 50: size - 1, 51: size // 2, 99: 767, 100: 768, 299: size - 300}
    stored = Path(path).read_bytes()
    with open(path, "r+b") as file:
        for row, at in damaged.items():
            file.seek(stored.index(rows[row].tobytes()) + at)
            file.write(bytes([rows[row, at] ^ 1]))
    batches = list(loader)
    expected = rows * 2.0 + 1 if "scale" in steps else rows
    expected[list(damaged)] = 0
    assert np.flatnonzero(~np.concatenate([batch["valid"] for batch in batches])).tolist() == list(damaged)
    assert np.array_equal(np.concatenate([batch["x"] for batch in batches]), expected)
