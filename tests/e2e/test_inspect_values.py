"""tfrd inspect --stats and --vocabulary."""

import collections
import json
import random
import re
import subprocess
from pathlib import Path

import numpy as np
import pytest
from support import records
from support.daemon import cli
from support.reading import column

import tfrd


def test_statistics_equal_numpys_over_shards_lists_and_gaps(tmp_path):
    generator = np.random.default_rng(0)
    floats = generator.normal(5, 3, (300, 3)).astype(np.float32)
    times = 2**62 + generator.integers(0, 100, 300)  # a spread that doubles would round away
    rows = [{"f": floats[i].tolist(), "t": int(times[i]), "s": "text"} for i in range(300)]
    rows += [{"f": [np.nan, np.inf]}, records.example({}, {"steps": [[1, 2], [6]]})]
    rows += [records.example({"twice": 100}) + records.example({"twice": -1}), b"no Example"]
    source = records.write_shards(tmp_path, rows, 3, "gzip")

    found = {
        key["key"]: key.get("stats") for key in json.loads(cli("inspect", source, "--stats", "--json").stdout)["keys"]
    }
    wide = floats.astype(np.float64)
    assert found["f"] == pytest.approx(
        {"count": 900, "not_finite": 2, "minimum": wide.min(), "maximum": wide.max()}
        | {"mean": wide.mean(), "deviation": wide.std()}
    )
    assert (found["t"]["minimum"], found["t"]["maximum"]) == (times.min(), times.max())
    assert found["t"]["deviation"] == pytest.approx((times - 2**62).std(), rel=1e-3)
    assert (found["steps"]["mean"], found["twice"]["maximum"], found["s"]) == (3, -1, None)

    printed = cli("inspect", source, "--stats").stdout
    assert ["steps[]", "1", "6", "3", "2.160247"] in map(str.split, printed.splitlines())
    assert "without 2 that are nan" in printed and "deviation" not in cli("inspect", source).stdout


def test_a_vocabulary_is_commonest_first_and_feeds_lookup(daemon, tmp_path):
    words = ["plain", "", 'a"b', "back\\slash", "line\nend", "nul\0", "é😀", "]) | hash(3", "\x1b[31m", "12"]
    rows = [{"w": word, "n": [2**63 - 1, -(2**63), -1, i]} for i, word in enumerate(words) for _ in range(20 - i)]
    source = records.write_shards(tmp_path, rows, 3)
    printed = cli("inspect", source, "--vocabulary", "w").stdout
    assert json.loads(printed) == words and "\x1b" not in printed
    assert column(source, f"w | lookup({printed})") == [words.index(row["w"]) for row in rows]
    printed = cli("inspect", source, "--vocabulary", "n", "--top", 5).stdout
    assert json.loads(printed) == [-(2**63), -1, 2**63 - 1, 0, 1]


def test_the_commonest_of_more_values_than_memory_holds_are_exact(tmp_path):
    generator = random.Random(0)
    rows = [{"w": [f"w{int(50_000 ** generator.random())}" for _ in range(100)]} for _ in range(300)]
    source = records.write_shards(tmp_path, rows, 3)
    counts = collections.Counter(word for row in rows for word in row["w"])
    expected = sorted(counts, key=lambda word: (-counts[word], word))
    assert json.loads(cli("inspect", source, "--vocabulary", "w").stdout) == expected
    small = ["inspect", source, "--vocabulary", "w", "--memory", "200kB"]
    assert json.loads(cli(*small, "--top", 500).stdout) == expected[:500]
    refused = cli(*small, status=1)
    assert "--top" in refused.stderr and refused.stdout == ""


def test_a_key_that_has_no_vocabulary_is_refused(tmp_path):
    source = records.write(tmp_path / "a.tfrecord", [{"label": 1, "x": 0.5, "blob": b"\xff"}])
    for key, status, words in (("lable", 2, '"label"'), ("x", 2, "floats"), ("blob", 1, "hash(n)")):
        assert words in cli("inspect", source, "--vocabulary", key, status=status).stderr


def test_the_manuals_examples_run(daemon, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    records.write_shards(tmp_path / "data", [{"country": name, "n": 1} for name in ("fr", "de", "de")], 1)
    manual = (Path(__file__).parents[2] / "docs/inspecting.md").read_text()
    commands, code = re.findall(r"```(?:sh|python)\n(.*?)```", manual, re.DOTALL)
    subprocess.run(["bash", "-ec", commands], check=True, stdout=subprocess.DEVNULL)
    names = {"tfrd": tfrd}
    exec(code, names)
    assert sorted(names["loader"].peek()["country"].tolist()) == [0, 0, 1]
