"""tfrd pack on people's own tables: the right reading, or a word that names the option which gives it."""

import csv
import io
import json
import os
import random
import re
import shlex
import struct
from pathlib import Path

import numpy as np
import pytest
from support import records
from support.daemon import cli
from support.reading import array


@pytest.fixture(autouse=True)
def _in_a_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def pack_path(path, *options, status=0, **more):
    """The records, or None; and what was said."""
    said = cli("pack", path, "-o", "out.tfrecord", "--force", *options, status=status, **more).stderr
    lines = [] if status else cli("head", "out.tfrecord", "-n", 10**9).stdout.split("\n")[:-1]
    return list(map(json.loads, lines)) or None, said


def pack(text, *options, status=0):
    Path("input").write_bytes(text.encode())
    return pack_path("input", *options, status=status)


def one_column(*cells):
    text = io.StringIO()
    csv.writer(text).writerows([("n", "x"), *enumerate(cells)])
    return text.getvalue()


def lines_of(*objects):
    return "".join(json.dumps(item) + "\n" for item in objects)


def values(rows, key="x"):
    return [row.get(key) for row in rows]


def test_a_plain_table_is_packed_with_no_remark():
    text = (
        'id,price,day,name,note\n1,0.1,2024-01-05,Ann,"a, b"\n16777217,1234.567,2024-02-01,Bo,"say ""hi""\nthen go"\n'
    )
    assert pack(text)[1] == ""
    assert (
        pack(lines_of({"a": 0.1, "b": [[1, 2], [3, 4]], "c": float(np.float32(0.1)), "d": 1e-30, "e": 1.5e10}))[1] == ""
    )


@pytest.mark.parametrize("number", [1700000001.5, 52.520006599, 0.5488135039273248, 1e-50, 6.02214076e23, 16777217])
def test_a_number_that_float32_changes_is_reported_and_can_be_kept(daemon, number):
    for text in (one_column(number, 0.5), lines_of({"x": number}, {"x": 0.5}), lines_of({"x": [number]}, {"x": [0.5]})):
        assert "--type 'x=float64'" in pack(text)[1]
        assert pack(text, "--type", "x=float32")[1] == ""
        pack(text, "--type", "x=float64")
        assert array("out.tfrecord", "x | raw(float64)").ravel().tolist() == [number, 0.5]


def test_doubles_of_arrays_records_and_constants_are_reported_too(daemon):
    np.save("x.npy", [1700000001.5, 0.1])
    assert "--type 'x=float64'" in pack_path("x.npy")[1]
    assert pack_path("x.npy", "--type", "x=float64")[1] == ""
    assert array("out.tfrecord", "x | raw(float64)").ravel().tolist() == [1700000001.5, 0.1]
    Path("binary").write_bytes(struct.pack("<2d", 0.1, 1700000001.5))
    assert "0:float64:raw" in pack_path("binary", "--record-bytes", 8, "--field", "x=0:float64")[1]
    assert "float32 holds" in pack("a\n1\n", "--const", "t=1700000001.5")[1]


def test_whole_numbers_written_as_floats_stay_exact():
    cells = ["123456789.0", "", "1.234567900000000000e+08", "9007199254740993.0", "-5.0"]
    assert pack(one_column(*cells)) == (pack(one_column(123456789, "", 123456790, 9007199254740993, -5))[0], "")
    assert values(pack(lines_of({"x": 123456789.0}, {"x": 123456790.0}))[0]) == [123456789, 123456790]
    assert [type(value) for value in values(pack(one_column("1.0", "2.0"))[0])] == [float, float]


def test_integers_past_int64_are_kept_or_refused_with_what_keeps_them(daemon):
    huge = 2**64 - 1
    rows, said = pack(one_column(huge, 1))
    assert values(rows) == [str(huge), "1"] and "--type 'x=uint64:raw'" in said
    assert "--type 'x=uint64:raw'" in pack(lines_of({"x": huge}), status=1)[1]
    for text in (one_column(huge, 1), lines_of({"x": huge}, {"x": 1})):
        assert values(pack(text, "--type", "x=bytes")[0]) == [str(huge), "1"]
        pack(text, "--type", "x=uint64:raw")
        assert array("out.tfrecord", "x | raw(uint64)").ravel().tolist() == [huge, 1]


@pytest.mark.parametrize(
    ("cells", "more", "expected"),
    [
        (["$2.50", "-$3", "($4.25)", "$ (1)"], [], [2.5, -3, -4.25, -1]),
        (["$1,234.50", "5"], ["--decimal", "."], [1234.5, 5]),
        (["2,50 €", "1.000,5 EUR"], ["--decimal", ","], [2.5, 1000.5]),
        (["12.5%", "50 %"], [], [0.125, 0.5]),
        (["1\u202f234", "1'234.5", "1_000", "12,34,567.5"], [], [1234, 1234.5, 1000, 1234567.5]),
        (["7", "5-", "\u20133", "1.5D+03", "0x1F"], [], [7, -5, -3, 1500, 31]),
        (['="007"', "'12", "np.float64(2.5)", "tensor(0.5)"], [], [7, 12, 2.5, 0.5]),
        (["01", "12"], [], [1, 12]),
        (["True", "false"], [], [1, 0]),
        (["1 2 3", "4 5", "101 202"], [], [[1, 2, 3], [4, 5], [101, 202]]),
        (["[0.5, 1.5]", "[1. 2.\n 3.]", "[[1, 2], [3, 4]]", "[]"], [], [[0.5, 1.5], [1, 2, 3], [1, 2, 3, 4], []]),
        (["4,5", "1,2,3", "6|7", "8;9"], [], [[4, 5], [1, 2, 3], [6, 7], [8, 9]]),
        (["[np.float64(0.5), np.int64(2)]", "tensor([3], device='cuda:0')"], [], [[0.5, 2], 3]),
        (["array([[0.5, 1.],\n       [2., 3.]], dtype=float32)"], [], [[0.5, 1, 2, 3]]),
    ],
    ids=range(14),
)
def test_numbers_that_end_up_as_text_are_reported_with_the_option_that_reads_them(cells, more, expected):
    rows, said = pack(one_column(*cells))
    assert values(rows) == cells and "stored as text" in said
    option = shlex.split(re.search(r"--type '[^']*'", said)[0])
    assert values(pack(one_column(*cells), *option, *more)[0]) == expected
    assert pack(one_column(*cells), "--type", "x=bytes") == (rows, "")


@pytest.mark.parametrize(
    ("text", "words", "options", "count", "last"),
    [
        (one_column("12 kg", "<0.5", "1.2K"), "more to them", ["--type", "x=bytes"], 3, {"n": 2, "x": "1.2K"}),
        (one_column("\u0661\u0662", "1.5 x 10^-3", "a"), "more to them", ["--type", "x=bytes"], 3, None),
        ("$5,a\n6,b\n7,c\n", "--no-header", ["--no-header", "--type", "0=int64"], 3, None),
        ("true,day\n2024-01-05,Fri\n", "--no-header", ["--header"], 1, None),
        (one_column("?", "?", "?", 4), "--na", ["--na", "?"], 4, {"n": 3, "x": 4}),
        (one_column("250.1", "008.45"), "leading zero", ["--type", "x=bytes"], 2, {"n": 1, "x": "008.45"}),
        (one_column("DE", "NA"), "--na ''", ["--na", ""], 2, {"n": 1, "x": "NA"}),
        ("a\tb\n1\t8,20\n", "b=int64:list", ["--type", "b=int64:list"], 1, {"a": 1, "b": [8, 20]}),
        ("k,v\nx,1\ny,2\nTotal,3\n\n", "--skip-footer 1", ["--skip-footer", 1], 2, {"k": "y", "v": 2}),
        ("k,v\nx,1\nSource: a survey,\n", "--skip-footer 1", ["--skip-footer", 1], 1, {"k": "x", "v": 1}),
        (one_column("a", " the"), "--keep-spaces", ["--keep-spaces"], 2, {"n": 1, "x": " the"}),
        ('n,q,x\n1,"a",b\n2,"c", \n', "--keep-spaces", ["--keep-spaces"], 2, {"n": 2, "q": "c", "x": " "}),
        ("a,b\n1,2\n,\n3,4\n", "--keep-empty-rows", ["--keep-empty-rows"], 3, {"a": 3, "b": 4}),
        ("a\n1\n\n3\n", "--keep-empty-rows", ["--keep-empty-rows"], 3, {"a": 3}),
        ("yes\tja\nno\tnein\n", "--no-header", ["--no-header"], 2, {"column_0": "no", "column_1": "nein"}),
        ("a.jpg,3\nb.jpg,4\nc.jpg,?\n", "--no-header", ["--no-header", "--na", "?"], 3, None),
        ("x\nHi, Al\nOh, no\nSo, yes\n", "--delimiter '^^'", ["--delimiter", "^^", "--header"], 3, {"x": "So, yes"}),
        ("a b\n1  2\n", "--delimiter ' '", ["--delimiter", " "], 1, {"a": 1, "b": 2}),
        ("a::b\n1::x y\n", "--delimiter '::'", ["--delimiter", "::"], 1, {"a": 1, "b": "x y"}),
        ("'a','b'\n'x',1\n", "--quote", ["--quote", "'"], 1, {"a": "x", "b": 1}),
        ('n,t\n1,"a \\"b\\" c"\n', "--escape", ["--escape", "\\"], 1, {"n": 1, "t": 'a "b" c'}),
        ('n\tt\n1\t"Go" he said "now"\n', "--quote none", ["--quote", "none"], 1, {"n": 1, "t": '"Go" he said "now"'}),
        ('n\tt\n1\tsay "hi"\n2\t"Hi"\n', "--quote none", ["--quote", "none"], 2, {"n": 2, "t": '"Hi"'}),
        ('n\tt\n1\t"a\n2\tb"\n', "--quote none", ["--quote", "none"], 2, {"n": 2, "t": 'b"'}),
    ],
    ids=range(24),
)
def test_what_was_assumed_is_said_with_the_option_that_settles_it(text, words, options, count, last):
    assert words in pack(text)[1]
    rows, said = pack(text, *options)
    assert said == "" and len(rows) == count and last in (None, rows[-1])


@pytest.mark.parametrize(
    ("text", "words", "options", "count"),
    [
        ('t\tn\n"it begins\t1\nplain\t0\nit ends"\t1\n', "--quote none", ["--quote", "none"], 3),
        ('t,n\n"Go" she said,1\nit is 5",0\n', "--quote none", ["--quote", "none"], 2),
        ('"t\tn\nx\t1\n', "--quote none", ["--quote", "none"], 1),
        ("ham\tsee you\nspam\twin\nham\tfine\n", "--no-header", ["--no-header"], 3),
        ("2024-01-05,rain\n2024-01-06,sun\n", "--no-header", ["--no-header"], 2),
        ("a\tb\nr1\t1\t2\nr2\t3\t4\nr3\t5\t6\n", "row names", ["--skip-rows", 1, "--no-header"], 3),
        ("[1, 2]\n[3, 4]\n", "expected an object", ["--no-header", "--delimiter", "tab"], 2),
        ("?,3\n1,4\n2,5\n", "--no-header", ["--no-header"], 3),
        ("1.0 2.0\n3.0 4.0\n", "--delimiter ' '", ["--no-header", "--delimiter", " "], 2),
        ("a\tb\tc\td\n1\n1\t2\n1\t2\t3\n4\n", "--short-rows", ["--short-rows"], 4),
        ("a,b\n1,2\n\nSource: a survey\n", "--skip-footer", ["--skip-footer", 1], 1),
        ("a,b\n1,2\n# checked\n3,4\n", "--comment '#'", ["--comment", "#"], 2),
        ('// exported\n{"a": 1}\n', "--comment", ["--comment", "//"], 1),
    ],
    ids=range(13),
)
def test_a_reading_that_would_lose_a_row_is_refused(text, words, options, count):
    assert words in pack(text, status=1)[1]
    assert len(pack(text, *options)[0]) == count


def test_a_header_that_is_like_its_data_is_taken_if_its_names_speak_for_it():
    rows, said = pack("spam,Message\nspam,win a prize\nham,see you\n")
    assert values(rows, "spam") == ["spam", "ham"] and "--no-header" in said
    text = "spam,sms\nspam,win a prize\nham,see you\n"
    assert "--header" in pack(text, status=1)[1]
    assert pack(text, "--type", "sms=bytes") == pack(text, "--header")
    assert pack(text, "--field", "x=sms") == ([{"x": "win a prize"}, {"x": "see you"}], "")


def test_a_header_of_years_is_not_taken_for_data_in_silence():
    for header in ("country,2019,2020,2021", ",0,1,2"):
        text = f"{header}\nChad,5,3,9\nPeru,1,2,3\n"
        assert "--header" in pack(text, "--field", "x=1..")[1]
        assert pack(text, "--field", "x=1..", "--header") == ([{"x": [5, 3, 9]}, {"x": [1, 2, 3]}], "")


def test_indented_lines_in_a_cell_are_not_taken_for_rows_of_tabs():
    code = "def f():\n\tx = 1\n\treturn x"
    assert values(pack(f'n\tx\n1\t"{code}"\n2\tpass\n')[0]) == [code, "pass"]


def test_a_field_of_doubles_is_float32_unless_it_is_raw(daemon):
    assert pack(one_column(0.5, 0.25), "--field", "x=x:float64") == ([{"x": 0.5}, {"x": 0.25}], "")
    assert ":float64:raw" in pack(one_column(0.5, 1700000001.5), "--field", "x=0..:float64")[1]
    assert pack(one_column(1700000001.5), "--field", "x=x:float64:raw")[1] == ""
    assert array("out.tfrecord", "x | raw(float64)").ravel().tolist() == [1700000001.5]


def test_points_that_may_mark_thousands_are_reported_between_semicolons():
    counts = "name;x\na;1.200\nb;12\n"
    assert "--decimal ," in pack(counts)[1]
    assert pack(counts, "--decimal", ",") == ([{"name": "a", "x": 1200}, {"name": "b", "x": 12}], "")
    assert pack(counts + "c;0.5\n")[1] == pack(counts.replace(";", ","))[1] == ""


def test_one_column_with_decimal_commas_is_told_its_option():
    prices = "x\n1,5\n2,25\n3,5\n"
    assert "--delimiter ';'" in pack(prices, status=1)[1]
    assert values(pack(prices, "--delimiter", ";")[0]) == [1.5, 2.25, 3.5]


def test_a_carriage_return_inside_a_cell_is_named_as_the_cause():
    for text in ("n\tx\n1\ta\n2\tb\rc\n3\td\n", "x\tn\na\t1\nb\rc\t2\nd\t3\n"):
        assert "carriage return" in pack(text, status=1)[1]
        assert "carriage return" in pack(text, "--short-rows")[1]
    assert "carriage return" in pack("x\na\rb\n", "--header")[1]
    for end in ("\r", "\r\n", "\r\r\n"):
        assert pack(end.join(["n,x", "1,a", "2,b", ""])) == ([{"n": 1, "x": "a"}, {"n": 2, "x": "b"}], "")


def test_a_cell_that_may_be_one_number_or_a_list_is_not_guessed():
    text = one_column("101 202", "1 500")
    assert "x=int64:list" in pack(text, "--type", "x=int64", status=1)[1]
    assert values(pack(text, "--type", "x=int64:list")[0]) == [[101, 202], [1, 500]]
    assert values(pack(text, "--type", "x=int64", "--decimal", ",")[0]) == [101202, 1500]
    for damaged in ("[1, 2, ..., 9]", "1,,2"):
        assert "line 2" in pack(one_column(damaged), "--type", "x=int64:list", status=1)[1]


@pytest.mark.parametrize(
    "dialect",
    [{}, {"delimiter": "\t"}, {"delimiter": ";", "quoting": csv.QUOTE_ALL}, {"doublequote": False, "escapechar": "\\"}],
    ids=range(4),
)
def test_any_text_that_python_writes_as_csv_comes_back(dialect):
    generator = random.Random(1)
    pieces = ['"', '""', ",", "\t", ";", "\n", "\r\n", "\r", " ", "é", "\\", "ab"]
    texts = ["x" + "".join(generator.choices(pieces, k=generator.randrange(6))) + "x" for _ in range(2000)]
    rows = [{"a": texts[i], "n": i, "b": texts[-i]} for i in range(len(texts))]
    with open("input", "w", newline="", encoding="utf-8") as file:
        writer = csv.DictWriter(file, list(rows[0]), **dialect)
        writer.writeheader()
        writer.writerows(rows)
    pack_path("input", *(["--escape", "\\"] if "escapechar" in dialect else []))
    assert records.payloads(Path("out.tfrecord").read_bytes()) == list(map(records.example, rows))


def test_json_lists_of_objects_and_of_lists_are_joined_and_keep_their_lengths():
    even = {"choices": [{"id": 1, "text": "a"}, {"text": "b", "id": 2}], "box": [[1, 2], [3, 4]]}
    assert pack(lines_of(even)) == ([{"choices/id": [1, 2], "choices/text": ["a", "b"], "box": [1, 2, 3, 4]}], "")
    uneven = {"choices": [{"id": 1}, {"id": 2, "text": "b"}], "box": [[5], [], [6, 7]], "tags": ["a", None, "b"]}
    rows, said = pack(lines_of(even, uneven))
    assert values(rows, "choices/text/lengths") == [[1, 1], [0, 1]] and values(rows, "choices/id/lengths") == [None] * 2
    assert values(rows, "box/lengths") == [[2, 2], [1, 0, 2]] and rows[1]["box"] == [5, 6, 7]
    assert rows[1]["tags"] == ["a", "b"] and rows[1]["tags/lengths"] == [1, 0, 1] and '"box/lengths"' in said
    rows, _ = pack('{"x": [{"a": 0.1, "b": [NaN, 18446744073709551616]}, 1]}\n', "--type", "x=bytes")
    assert rows == [{"x": ['{"a":0.1,"b":[NaN,18446744073709551616]}', "1"]}]


def test_json_as_python_writes_it_is_read_or_refused_for_its_real_cause():
    inf = float("inf")
    rows, _ = pack(lines_of({"x": [inf, -inf, float("nan")], "t": 'NaN " Infinity'}, {"x": float("nan"), "t": "é"}))
    assert rows == [{"x": ["inf", "-inf", "nan"], "t": 'NaN " Infinity'}, {"t": "é"}]
    assert "--type 'x=int64'" in pack(lines_of({"x": "12"}))[1]
    assert "lines=True" in pack(json.dumps({"x": {"0": 5, "1": 6}}))[1]
    assert values(pack(lines_of({"x": "12"}, {"x": 3}), "--type", "x=int64")[0]) == [12, 3]
    assert values(pack(lines_of({"x": 0.1 + 0.2}), "--type", "x=bytes")[0]) == ["0.30000000000000004"]
    for text, words in (
        (lines_of({"x": "\ud83d"}), "surrogate"),
        (lines_of([{"x": 1}]), "jq -c '.[]'"),
        (lines_of([1, 2], [3, 4]), "expected an object"),
        (json.dumps({"x": 1}, indent=1), "jq -c ."),
        (str({"x": 1}), "json.dumps"),
        ('{"x": 1, "x": 2}', "once"),
        ('{"x": 1}\n{"x": [1', "cut short"),
    ):
        assert words in pack(text, status=1)[1]


def test_a_folder_or_a_glob_of_parts_is_one_table():
    files = {
        "_SUCCESS": "",
        ".part-2.csv.crc": "x",
        "part-2.csv": "a,b\n1,2\n",
        "part-3.csv": "a,b\n",
        "part-4.csv": "",
    }
    files |= {"part-10.csv": "a,b\n3,4.5\n", "schema.json": "{}", "README.md": "# Table"}
    os.makedirs("table/year=2020")
    for name, text in files.items():
        Path("table/year=2020", name).write_text(text)
    rows, said = pack_path("table")
    assert rows == [{"a": 1, "b": 2.0}, {"a": 3, "b": 4.5}] and "--const year=2020" in said and "2 files" in said
    assert pack_path("table/year=2020")[0] == pack_path("table/*/part-*")[0] == rows
    Path("table/year=2020/part-5.csv").write_text("b,a\n5,6\n")
    assert "part-5.csv: line 1: the header differs" in pack_path("table", status=1)[1]
    os.mkdir("lines")
    for i in range(2):
        Path(f"lines/part-0000{i}-of-00002.json").write_text(lines_of({"x": i}))
    assert values(pack_path("lines")[0]) == [0, 1]


def test_values_in_the_names_of_folders_are_never_dropped_in_silence():
    parts = [f"table/year={year}/part.csv" for year in (2020, 2021)]
    for part in parts:
        os.makedirs(os.path.dirname(part))
        Path(part).write_text("a,b\n1,2\n")
    for inputs in (["table"], ["table/*"], ["table/*/*.csv"], parts, parts[:1], list(map(os.path.dirname, parts))):
        assert "--const year=2020" in pack_path(*inputs)[1]
    assert pack_path(parts[0], "--const", "year=2020") == ([{"a": 1, "b": 2, "year": 2020}], "")
    os.makedirs("shards/year=2020")
    os.rename("out.tfrecord", "shards/year=2020/part.tfrecord")
    assert "year=2020, are not stored" in pack_path("shards")[1]


def test_folders_that_hold_no_image_are_not_taken_for_classes():
    for month in (1, 2):
        os.makedirs(f"export/2024/{month}")
        Path(f"export/2024/{month}/part.csv").write_text(f"BMI,x\n20,{month}\n")
    assert values(pack_path("export")[0]) == values(pack_path("export", "--field", "x=x")[0]) == [1, 2]


def test_a_total_above_a_skipped_footnote_is_still_reported():
    assert "--skip-footer 2" in pack("k,v\nx,1\nTotal,1\nSource: a survey\n", "--skip-footer", 1)[1]


def test_splits_of_images_are_named_and_can_share_their_classes():
    from PIL import Image

    for folder in ("train/cat", "train/dog", "val/dog"):
        os.makedirs(f"photos/{folder}")
        Image.new("RGB", (2, 2)).save(f"photos/{folder}/a.png")
    assert "pack photos/train by itself" in pack_path("photos")[1]
    assert "split" not in pack_path("photos/train")[1]
    os.rename("out.tfrecord.classes.txt", "classes.txt")
    assert values(pack_path("photos/val", "--classes", "classes.txt")[0], "label") == [1]
    assert Path("out.tfrecord.classes.txt").read_text() == "cat\ndog\n"
    Path("classes.txt").write_text("dog\r\nbird\r\ncat", encoding="utf-16")
    assert values(pack_path("photos/train", "--classes", "classes.txt")[0], "label") == [2, 0]
    for listed, words, labels in (("\ncat\r\r\ndog", "blank lines", [0, 1]), ("# pets\ncat\ndog", "# pets", [1, 2])):
        Path("classes.txt").write_text(listed)
        rows, said = pack_path("photos/train", "--classes", "classes.txt")
        assert values(rows, "label") == labels and words in said
    for listed, words in (("dog\n", '"cat" is not listed'), ("cat\ndog\ncat\n", "twice")):
        Path("classes.txt").write_text(listed)
        assert words in pack_path("photos/train", "--classes", "classes.txt", status=1)[1]
