"""tfrd.Writer's columns, records and parts. pandas and Arrow are in tests/frameworks."""

import io
import os
import random
import struct
import subprocess
import warnings
from pathlib import Path

import numpy as np
import pytest
from support import records
from support.daemon import cli
from support.reading import array, column

import tfrd


@pytest.fixture(autouse=True)
def _in_a_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def written(*tables):
    with tfrd.Writer("out.tfrecord", force=True) as writer:
        for table in tables:
            writer.write_columns(table)
    return records.payloads(Path("out.tfrecord").read_bytes())


def test_columns_of_each_kind_give_the_records_of_their_rows():
    pixels = np.arange(12, dtype=">u2").reshape(2, 3, 2)
    table = {
        "int": np.int8([-1, 2]),
        "bool": np.array([True, False]),
        "float": np.array([0.5, np.inf])[::-1],
        "ints": np.arange(8).reshape(2, 2, 2),
        "floats": np.float32([[1, 2], [3, 4]]).T,
        "raw": pixels,
        "text": np.array(["é", ""]),
        "texts": np.array([[b"a", b"b"], [b"c", b"d"]]),
        "masked": np.ma.array([7, 8], mask=[True, False]),
        "time": np.array(["NaT", "1970-01-03"], "datetime64[D]"),
        "ragged": tfrd.Ragged(np.array([1, 1, 3]), np.int32([9, 5, 6])),
        "lists": [[1.5, 2], None],
        "nested": [{"a": "x"}, {"b": 1}],
    }
    raw = [row.astype("<u2").tobytes() for row in pixels]
    assert written(table, {"int": np.int8([])}, {}) == [
        records.example(
            {"int": -1, "bool": 1, "float": np.inf, "ints": [0, 1, 2, 3], "floats": [1.0, 3.0], "raw": raw[0]}
            | {"text": "é", "texts": ["a", "b"], "ragged": [], "lists": [1.5, 2.0], "nested/a": "x"}
        ).replace(records.field(2, records.feature([])), records.field(2, records.field(3, b""))),
        records.example(
            {"int": 2, "bool": 0, "float": 0.5, "ints": [4, 5, 6, 7], "floats": [2.0, 4.0], "raw": raw[1], "text": ""}
            | {"texts": ["c", "d"], "masked": 8, "time": 2, "ragged": [5, 6], "nested/b": 1}
        ),
    ]


def test_columns_give_the_bytes_that_protobuf_c_gives_their_rows():
    """write_columns has an encoder of its own. The sizes cross those at which a length takes another byte."""
    generator = random.Random(0)

    def size():
        return generator.choice([1, 2, generator.randrange(100, 140), generator.randrange(1, 40)])

    makers = {
        "i": lambda: [
            generator.getrandbits(generator.randrange(64)) * generator.choice([1, -1]) for _ in range(size())
        ],
        "f" * 130: lambda: [generator.random() for _ in range(size())],
        "s": lambda: [bytes(generator.choice([0, size(), size() + 16270])) for _ in range(size() % 3 + 1)],
    }
    rows = [{key: make() if generator.random() < 0.7 else None for key, make in makers.items()} for _ in range(500)]
    with tfrd.Writer("rows.tfrecord") as writer:
        for row in rows:
            writer.write(row)
    with tfrd.Writer("columns.tfrecord") as writer:
        writer.write_columns({key: [row[key] for row in rows] for key in makers})
    assert Path("columns.tfrecord").read_bytes() == Path("rows.tfrecord").read_bytes()


def test_batches_write_back_unchanged(daemon):
    generator = random.Random(0)

    def some(make):
        return [make() for _ in range(generator.randrange(1, 5))]

    rows = [
        {
            "blob": generator.randbytes(generator.randrange(2000)),
            "floats": some(generator.random),
            "id": generator.getrandbits(64) - 2**63,
            "pair": [i, -i],
            "words": some(lambda: generator.randbytes(generator.randrange(4))),
        }
        for i in range(3000)
    ]
    source = records.write("source.tfrecord", rows)
    for batch_size in (7, 3000):  # the larger is cut into several messages
        written(*tfrd.Loader(source, batch_size=batch_size, shuffle=False))
        assert Path("out.tfrecord").read_bytes() == Path(source).read_bytes()


@pytest.mark.parametrize(
    ("table", "words"),
    [
        ([1, 2], "not a list"),
        ({"a": [1], "b": [1, 2]}, "unequal length"),
        ({"a": 3}, "for each row"),
        ({0: [1]}, "must be a string"),
        ({"a": np.uint64([2**63])}, "int64 cannot hold"),
        ({"a": [2**64]}, "does not fit"),
        ({"a": np.array([1e39])}, "too large for float32"),
        ({"a": np.array([1j])}, "complex"),
        ({"a": [1, "x"]}, "mix"),
        ({"a": [[[1], [2, 3]]]}, "cannot be written"),
        ({"a": tfrd.Ragged(np.array([0, 5]), np.arange(2))}, "offsets"),
        ({"a/b": [1], "a": [{"b": 1}]}, "two columns"),
    ],
    ids=range(12),
)
def test_columns_that_are_refused_leave_the_writer_as_it_was(table, words):
    with tfrd.Writer("out.tfrecord") as writer:
        with pytest.raises(tfrd.UsageError, match=words):
            writer.write_columns(table)
        writer.write_columns({"a": [1]})
    assert cli("head", "out.tfrecord").stdout == '{"a": 1}\n'


def test_a_column_of_empty_dicts_keeps_its_rows():
    with tfrd.Writer("out.tfrecord") as writer:
        writer.write_columns({"a": [{}, None, {}]})
    assert cli("head", "out.tfrecord").stdout == "{}\n" * 3


def test_rounding_that_merges_whole_numbers_or_gives_zero_warns_once_a_key():
    with warnings.catch_warnings(record=True) as seen, tfrd.Writer("out.tfrecord") as writer:
        warnings.simplefilter("always")
        for _ in range(2):
            writer.write({"small": 0.1, "exact": 2.0**40, "nan": np.nan, "time": 1700000001.5, "ids": [0.5, 123456789]})
            writer.write_columns({"small": np.array([0.1]), "id": np.array([123456789.0])})
            writer.write({"zero": 0.0, "zeros": [0.0, -0.5], "p": 1e-50, "ps": [0.0, -1e-50]})
            writer.write_columns({"zero": np.zeros(1), "q": np.array([1e-50])})
    assert [str(warning.message).split('"')[1] for warning in seen] == ["time", "ids", "id", "p", "ps", "q"]
    assert {(warning.category, warning.filename) for warning in seen} == {(tfrd.DataWarning, __file__)}


def test_records_are_written_as_they_are_and_in_their_turn():
    like_gzip = bytes(0x088B1F)  # its size starts the pipe with gzip's magic
    with tfrd.Writer("out.tfrecord") as writer:
        writer.write_record(like_gzip)
        writer.write({"a": 1})
        writer.write_record(memoryview(b""))
        with pytest.raises(tfrd.UsageError, match="bytes"):
            writer.write_record("text")
    assert records.payloads(Path("out.tfrecord").read_bytes()) == [like_gzip, records.example({"a": 1}), b""]


def test_writers_of_parts_make_one_set(daemon):
    with tfrd.Writer("out/t", shards=2) as writer:
        writer.write({"i": -1})
    with pytest.raises(tfrd.UsageError, match="force"):
        tfrd.Writer("out/t", part=(0, 3))
    writers = [tfrd.Writer("out/t", part=(i, 3), force=True) for i in range(3)]
    for i in (2, 0, 1):
        writers[i].write_columns({"i": np.arange(10 * i, 10 * i + 10 * (i != 1))})
        writers[i].close()
    assert sorted(os.listdir("out")) == [f"t-0000{i}-of-00003.tfrecord" for i in range(3)]
    assert column("out/t@3", "i") == [*range(10), *range(20, 30)]
    os.remove("out/t-00001-of-00003.tfrecord")
    with tfrd.Writer("out/t", part=(1, 3)) as writer:
        writer.write({"i": 10})
    assert array("out", "i")[10] == 10
    for wrong in ({"part": (1, 3)}, {"part": (3, 3)}, {"part": 1}, {"part": (0, 2), "shards": 2}):
        with pytest.raises(tfrd.UsageError):
            tfrd.Writer("out/t", **wrong)


def test_columns_that_point_outside_their_data_are_refused():
    def message(kind, width, *runs):
        body = struct.pack("<QIII", 2, 1, kind, width) + b"a" + b"".join(struct.pack("<Q", len(r)) + r for r in runs)
        return struct.pack("<Q", 2 << 56 | len(body)) + body + b"\xff" * 8

    def offsets(*values):
        return struct.pack(f"<{len(values)}q", *values)

    for status, data in (
        (0, message(3, 1, b"", b"", b"", bytes(16))),
        (1, message(3, 2, b"", b"", b"", bytes(16))),
        (1, message(3, 1, b"\1", b"", b"", bytes(16))),
        (1, message(3, 1, b"", offsets(0, 2, 1), b"", bytes(16))),
        (1, message(1, 1, b"", b"", offsets(0, 1, 3), b"ab")),
    ):
        cli("pack", "-", "--format=rows", "-o", "out.tfrecord", "--force", input=data, text=False, status=status)


@pytest.mark.unsanitised
def test_a_file_system_that_cannot_rename_is_found_out_first_and_left_as_it_was(tmp_path):
    refusal = "#include <errno.h>\nint rename(const char *from, const char *to) { errno = ENOSYS; return -1; }"
    subprocess.run(["cc", "-shared", "-fPIC", "-xc", "-", "-o", "no_rename.so"], input=refusal, text=True, check=True)
    os.mkdir("mount")
    command = ["tfrd", "pack", "-", "-o", "mount/new/folder/t"]
    environment = os.environ | {"LD_PRELOAD": str(tmp_path / "no_rename.so")}
    with subprocess.Popen(command, stdin=subprocess.PIPE, stderr=subprocess.PIPE, env=environment) as process:
        assert "cannot rename" in io.TextIOWrapper(process.stderr).read()  # with its input still open
    assert process.returncode == 1 and os.listdir("mount") == []
