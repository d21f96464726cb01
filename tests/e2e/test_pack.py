"""tfrd pack and tfrd.Writer."""

import gzip
import json
import os
import resource
import signal
import struct
import subprocess
from pathlib import Path

import numpy as np
import pytest
from support import records
from support.daemon import cli
from support.reading import array, call_in, column

import tfrd

TABLE = 'id,name,price\n1,"Lee, Ann",1.5\n2,Zoë,\n3,,-2.25\n'
ROWS = [{"id": 1, "name": "Lee, Ann", "price": 1.5}, {"id": 2, "name": "Zoë"}, {"id": 3, "price": -2.25}]


@pytest.fixture(autouse=True)
def _in_a_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def pack(content, *options, status=0, piped=False):
    """The rows that come of it, or the complaint."""
    data = content if isinstance(content, bytes) else content.encode()
    Path("input").write_bytes(data)
    arguments = ["pack", "-" if piped else "input", "-o", "out.tfrecord", "--force", *options]
    complaint = cli(*arguments, status=status, input=data, text=False).stderr.decode()
    return complaint if status else list(map(json.loads, cli("head", "out.tfrecord", "-n", 10**9).stdout.splitlines()))


SAVED = {
    "clean": TABLE,
    "bom and crlf": "\ufeff" + TABLE.replace("\n", "\r\n"),
    "old mac": TABLE.replace("\n", "\r"),
    "utf-16": TABLE.encode("utf-16"),
    "utf-16 big-endian with no mark": TABLE.encode("utf-16-be"),
    "gzip": gzip.compress(TABLE.encode()),
    "semicolons": "id;name;price\n1;Lee, Ann;1,5\n2;Zoë;\n3;;-2,25\n",
    "declared": "sep=|\nid|name|price\n1|Lee, Ann|1.5\n2|Zoë|\n3||\u22122.25\n",
    "tabs": "id\tname\tprice\n1\tLee, Ann\t1.5\n2\tZoë\t\n3\t\t-2.25",
    "quotes": '"id","name","price"\n"1","Lee, Ann","1.5"\n"2","Zoë",""\n"3","","-2.25"\n',
    "spaces": ' id , name , price\n 1 , "Lee, Ann" , 1.5\n2, Zoë ,\n3, , -2.25 \n',
    "empty rows": "\n" + TABLE.replace("\n2", "\n,,\n\n2") + "\n\n",
    "title": "Prices, as of May\n\n" + TABLE,
    "padded title": "Prices,,\n,,\n" + TABLE,
    "na": 'id,name,price\n1,"Lee, Ann",1.5\n2,Zoë,NA\n3,N/A,-2.25\n',
    "trailing delimiters": TABLE.replace("\n", ",\n"),
    "json lines": '{"id": 1, "name": "Lee, Ann", "price": 1.5}\r\n\n'
    '{"id": 2, "name": "Zoë", "price": NaN}\n{"id": 3, "price": -2.25}',
}


@pytest.mark.parametrize("form", SAVED)
def test_a_table_as_people_save_it_gives_the_same_records(form):
    assert pack(SAVED[form]) == pack(SAVED[form], piped=True) == ROWS


LONG = "n,x\n" + "7,1234567\n" * 300_000


def test_a_column_that_changes_far_down_is_widened_or_named():
    for last, expected in (("2.5", 1234567.0), ("none at all", "1234567")):
        Path("input").write_text(f"{LONG}7,{last}\n")
        cli("pack", "input", "-o", "out.tfrecord", "--force")
        first = json.loads(cli("head", "out.tfrecord", "-n", 1).stdout)
        assert first == {"n": 7, "x": expected} and type(first["x"]) is type(expected)
    complaint = pack(f"{LONG}7,2.5\n", piped=True, status=1)
    assert "line 300002" in complaint and '"x"' in complaint and "--type 'x=float32'" in complaint
    lines = '{"a": 1}\n' * 300_000 + '{"a": 0.5}\n'
    assert "line 300001" in pack(lines, piped=True, status=1)
    assert pack(lines)[-2:] == [{"a": 1.0}, {"a": 0.5}]


@pytest.mark.parametrize(
    ("content", "words", "options", "last"),
    [
        ("1,2\n3,4\n", "--no-header", ["--no-header"], {"column_0": 3, "column_1": 4}),
        ("a\tb\n1\t1,500\n", "--decimal", ["--decimal", "."], {"a": 1, "b": 1500}),
        ("a;b\n1,5;1.500\n", "--decimal", ["--decimal", ","], {"a": 1.5, "b": 1500}),
        ("a,b\nkg,m\n1,2\n", "--skip-rows 1", ["--skip-rows", 1], {"kg": 1, "m": 2}),
        ("a,a\n1,2\n", "both named", ["--field", "b=1"], {"b": 2}),
        ("a,b\n1,é\n".encode("cp1252"), "--encoding", ["--encoding", "cp1252"], {"a": 1, "b": "é"}),
        ("a,b\n1,2\n3\n4,5\n", "line 3", None, None),
        ("a,b\n1,2\na,b\n4,5\n", "header comes again", None, None),
        ('a,b\n1,"2\n3,4\n', "never closed", None, None),
        ("a,b\n1,1e39\n", "line 2", ["--type", "b=bytes"], {"a": 1, "b": "1e39"}),
        ("a,b\n", "no records", None, None),
        ('{"a": 1}\n{"a": "x"}\n', "line 2", ["--type", "a=bytes"], {"a": "x"}),
        ('{"a": 1}\n{"a": [1, {}]}\n', "mixes objects", None, None),
        ('{"a": 1}\n{"a":\n', "line 2", None, None),
        (b"PK\3\4\0\0\0\0", "zip", None, None),
    ],
    ids=range(15),
)
def test_what_is_ambiguous_or_wrong_is_named_with_its_remedy(content, words, options, last):
    assert words in pack(content, status=1) and not Path("out.tfrecord").exists()
    assert options is None or pack(content, *options)[-1] == last


def test_options_for_fields_defaults_and_constants():
    options = [
        "--field",
        "xy=x..y:int16",
        "--field",
        "n=@index",
        "--field",
        "zip=zip",
        "--const",
        "unit=cm",
        "--default",
        9,
    ]
    assert pack('zip,x,y,z\n007,1,,"a\nb"\n', *options) == [{"xy": [1, 9], "zip": "007", "n": 0, "unit": "cm"}]
    assert "line 2: column 1" in pack("a,b\n1,300\n", "--field", "x=0..:uint8:raw", status=1)
    assert 'no column "prise"' in pack(TABLE, "--field", "x=prise", status=2)
    assert pack('{"a": {"b": true}, "c": [1, 2.5], "d": []}\n') == [{"a/b": 1, "c": [1.0, 2.5], "d": None}]


def test_arrays_keep_their_type_and_shape(daemon):
    arrays = {
        "a": np.arange(24, dtype=">f8").reshape(4, 3, 2),
        "b": np.array([True, False] * 2),
        "c": np.float16([1, 2, 3, 4.5]),
    }
    for name, values in arrays.items():
        np.save(name, values)
    Path("d.gz").write_bytes(gzip.compress(b"\0\0\x0b\2" + struct.pack(">II8h", 4, 2, *range(-4, 4))))
    loader = call_in(cli("pack", "a=a.npy", "b.npy", "c=c.npy", "d=d.gz", "--field", "i=@index", "-o", "out").stdout)
    (batch,) = loader
    for name, values in (arrays | {"d": np.arange(-4, 4).reshape(4, 2)}).items():
        np.testing.assert_array_equal(batch[name], values[batch["i"]])
    np.save("short", np.zeros(3))
    assert "unequal length" in cli("pack", "a=a.npy", "b=short.npy", "-o", "bad", status=1).stderr
    assert "cut short" in pack(Path("a.npy").read_bytes()[:-1], status=1)
    np.save("scattered", np.zeros((3, 3), order="F"))
    assert "Fortran" in pack(Path("scattered.npy").read_bytes(), status=1)


def test_fixed_length_records_with_a_header_and_a_footer():
    data = b"HEAD" + b"".join(struct.pack(">hB", -i, i) + b"ab" for i in range(3)) + b"END"
    options = [
        "--record-bytes",
        5,
        "--header-bytes",
        4,
        "--footer-bytes",
        3,
        "--field",
        "n=0:int16:big",
        "--field",
        "t=3..4:bytes",
    ]
    assert pack(data, *options, piped=True) == [{"n": -i, "t": "ab"} for i in range(3)]
    assert "partial: 4 of 5" in pack(data[1:], *options, status=1)


def test_resharding_deals_in_turn_and_gives_the_same_bytes_again(daemon, numbered):
    for out in ("first", "second"):
        cli("pack", numbered, "-o", f"{out}/t", "--shards", 3, "--compress", "gzip")
    names = [f"t-0000{i}-of-00003.tfrecord.gz" for i in range(3)]
    assert sorted(os.listdir("first")) == names
    assert all(Path("first", name).read_bytes() == Path("second", name).read_bytes() for name in names)
    assert column(f"first/{names[1]}", "id") == list(range(1, 1000, 3))
    assert "0 needed a scan" in cli("index", "first").stdout

    assert "--force" in cli("pack", numbered, "-o", "first/t", status=2).stderr
    cli("pack", "first/t@3", "-o", "first/t", "--force", "--shard-size", "40kB")
    assert sorted(os.listdir("first")) == [f"t-0000{i}-of-00002.tfrecord" for i in range(2)]
    assert sorted(column("first", "id")) == list(range(1000))
    assert len(records.payloads(Path("first/t-00000-of-00002.tfrecord").read_bytes())) > 500


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGKILL])
def test_an_interrupted_pack_leaves_nothing(number):
    with subprocess.Popen(
        ["tfrd", "pack", "-", "-o", "out/t", "--shard-size", "1MiB"], stdin=subprocess.PIPE
    ) as process:
        process.stdin.write(LONG.encode())
        process.stdin.flush()
        process.send_signal(number)
        assert process.wait() == -number
    assert os.listdir("out") == []


@pytest.mark.unsanitised
def test_a_full_disk_leaves_the_earlier_output_as_it_was():
    pack(TABLE)
    before = Path("out.tfrecord").read_bytes()
    Path("input").write_text(LONG)
    full = {"preexec_fn": lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (100_000, 100_000))}
    assert "cannot write" in cli("pack", "input", "-o", "out.tfrecord", "--force", status=1, **full).stderr
    assert sorted(os.listdir()) == ["input", "out.tfrecord"] and Path("out.tfrecord").read_bytes() == before


def test_the_writer_stores_each_kind_of_value(daemon):
    image = np.arange(6, dtype=">u2").reshape(2, 3).T
    with tfrd.Writer("out/t", shards=2, compress="gzip") as writer:
        for wrong in ({"a": {}}, {"a": [1, "x"]}, {"a": 2**63}, {"a": [[1]]}, {1: 1}):
            with pytest.raises(tfrd.UsageError):
                writer.write(wrong)
        writer.write({"i": np.int32(-3), "f": [1, 0.5], "s": ["é", b"\0"], "image": image, "none": None, "empty": []})
        assert os.listdir("out") == []
    (batch,) = tfrd.Loader("out")
    assert {key: value.tolist() for key, value in batch.items() if key != "image"} == {
        "i": [-3],
        "f": [[1, 0.5]],
        "s": [["é".encode(), b"\0"]],
        "empty": [[]],
    }
    np.testing.assert_array_equal(array("out/t@2", "image | raw(uint16) | reshape(3, 2)")[0], image)
    with pytest.raises(tfrd.UsageError, match="force"):
        tfrd.Writer("out/t")
    with pytest.raises(tfrd.UsageError, match="closed"):
        writer.write({"a": 1})


def test_a_writer_whose_block_raises_or_that_is_dropped_leaves_nothing(capsys):
    with pytest.raises(KeyError), tfrd.Writer("out/t") as writer:
        writer.write({"a": bytes(1 << 20)})
        raise KeyError
    assert capsys.readouterr().err == ""
    tfrd.Writer("out/u").write({"a": 1})
    assert os.listdir("out") == [] and "out/u was never closed" in capsys.readouterr().err
    with pytest.raises(tfrd.UsageError, match="--compress"):
        tfrd.Writer("out/t", compress="lz4")
