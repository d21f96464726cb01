"""The steps for tables and sequences, against NumPy and xxHash on random input."""

import ctypes
import gzip
import json
import re
import sys
import warnings
import zlib
from pathlib import Path

import numpy as np
import pytest
from support import records
from support.daemon import Daemon
from support.reading import array, column

import tfrd

RANDOM = np.random.default_rng(1)
N = 150
F32 = np.float32
DENSE = np.exp(RANDOM.normal(size=(N, 13)) * 6).astype(F32)
COUNTS = RANDOM.integers(-3, 1000, (N, 3))
WIDE = RANDOM.integers(-(2**63), 2**63, N)
VOCABULARY = ["", "cat", 'a "b" \\ c/d', "é\U0001f600\n\0\b\f", "x" * 300, *(f"w{k}" for k in range(40))]
WORDS = RANDOM.integers(len(VOCABULARY), size=(N, 3))
BLOBS = [RANDOM.bytes(i * 2) for i in range(N)]
LISTS = [RANDOM.integers(1 << 20, size=RANDOM.integers(12)).tolist() for _ in range(N)]
NESTED = [[list(range(k % 3)) for k in x] for x in LISTS]
PAIRS = [[[k, -k] for k in x] for x in LISTS]
PICTURES = [RANDOM.integers(256, size=(i % 4, 1 + i % 3, 3), dtype=np.uint8) for i in range(N)]


@pytest.fixture(scope="module")
def shared_daemon():
    with Daemon() as daemon:
        yield daemon


@pytest.fixture(autouse=True)
def _no_warnings_from_one_daemon(shared_daemon, monkeypatch):
    monkeypatch.setenv("TFRD_ADDRESS", shared_daemon.address)
    with warnings.catch_warnings():
        warnings.simplefilter("error", tfrd.DataWarning)
        yield


@pytest.fixture(scope="module")
def source(tmp_path_factory):
    def row(i):
        values = {f"I{k + 1}": float(DENSE[i, k]) for k in range(13)}
        values |= {f"n_{k:02}": None if (i + k) % 7 == 0 else int(COUNTS[i, k]) for k in range(3)}
        values |= {f"s{k}": VOCABULARY[WORDS[i, k]] for k in range(3)}
        values |= {"wide": int(WIDE[i]), "blob": BLOBS[i], "list": LISTS[i], "twice": [2 * k for k in LISTS[i]]}
        values |= {"words": [f"w{k % 40}" for k in LISTS[i]] or None, "label": i % 4, "a, b": i, "s*": "star"}
        values |= {"picture": PICTURES[i].tobytes(), "image/h": i % 4, "w": 1 + i % 3, "three": 3}
        values |= {"zlib": zlib.compress(BLOBS[i]), "gzips": [gzip.compress(BLOBS[i]), gzip.compress(b"a") * 2]}
        values |= {"row": DENSE[i].tobytes(), "reals": [k / 2 for k in LISTS[i]] or None}
        return records.example(values, {"nested": NESTED[i], "pairs": PAIRS[i]})

    return records.write(tmp_path_factory.mktemp("steps") / "data", map(row, range(N)))


def xxh3(data):
    function = ctypes.CDLL("libxxhash.so.0").XXH3_64bits
    function.restype, function.argtypes = ctypes.c_uint64, [ctypes.c_char_p, ctypes.c_size_t]
    return function(data, len(data))


def hashes(strings, n):
    return [xxh3(string) % n for string in strings]


FILLED = np.where((np.arange(N)[:, None] + np.arange(3)) % 7 == 0, -9, COUNTS)
TEXTS = [[VOCABULARY[k].encode() for k in row] for row in WORDS]
FIXED = {
    "stack(I{1..13})": DENSE,
    "stack(I*)": DENSE,
    "stack( I{3..1} , I1? , I{5,4} )": DENSE[:, [2, 1, 0, 9, 10, 11, 12, 4, 3]],
    "stack(I2)": DENSE[:, 1:2],
    "stack(I1, I2) | normalize([1, 2], [3, 4])": (DENSE[:, :2] - F32([1, 2])) / F32([3, 4]),
    "stack(I[1-4]) | reshape(2, 2)": DENSE[:, :4].reshape(N, 2, 2),
    'stack("a, b", label)': np.stack([np.arange(N), np.arange(N) % 4], 1),
    "stack(n_{00..02}) | default(-9)": FILLED,
    "stack(n_00, I1) | default(-9) | cast(float32)": np.stack([FILLED[:, 0], DENSE[:, 0]], 1).astype(F32),
    "stack(n_*) | default(-9) | clip(0, 500) | cast(uint16)": FILLED.clip(0, 500).astype(np.uint16),
    "stack(s{0..2}) | hash(1000003)": np.array([hashes(row, 1000003) for row in TEXTS]),
    "stack(s*) | hash(7)": np.array([hashes([b"star"], 7)] * N),
    "blob | hash(9223372036854775807)": np.array(hashes(BLOBS, 2**63 - 1)),
    "wide | hash(5)": np.array(hashes([x.tobytes() for x in WIDE], 5)),
    "label | add(-2) | cast(int8) | hash(99)": np.array(hashes([x.tobytes() for x in np.arange(N) % 4 - 2], 99)),
    f"stack(s0, s1, s2) | lookup({json.dumps(VOCABULARY)})": WORDS,
    f"s0 | lookup({json.dumps(VOCABULARY, ensure_ascii=False)}) | cast(int8)": WORDS[:, 0].astype(np.int8),
    f"s1 | lookup({json.dumps(VOCABULARY[:9])}, missing=-1)": np.where(WORDS[:, 1] < 9, WORDS[:, 1], -1),
    f"wide | lookup({[*WIDE.tolist(), int(WIDE[0]) + 1]})": np.arange(N),
    "wide | clip(-9007199254740993)": WIDE.clip(-9007199254740993, None),
    "I1 | clip(None, 0.1)": DENSE[:, 0].clip(None, F32(0.1)),
    "I1 | clip(high=2, low=0.5)": DENSE[:, 0].clip(0.5, 2),
    "row | raw(uint8) | clip(-5, 100)": DENSE.view(np.uint8).clip(0, 100),
    "row | raw(float32) | slice(1, -1, 3)": DENSE[:, 1:-1:3],
    "list | append(1) | slice(-1, None)": np.ones((N, 1), np.int64),
    "list | truncate(4) | pad(4, 7, side=left)": np.array([[7, 7, 7, 7, *x[:4]][-4:] for x in LISTS]),
    "label | prepend(5) | append(6)": np.array([[5, i % 4, 6] for i in range(N)]),
    "@part": np.zeros(N, np.int64),
}


@pytest.mark.parametrize("expression", FIXED, ids=lambda text: text[:50])
def test_a_fixed_output_equals_numpys(source, expression):
    found = array(source, expression, batch_size=70)
    assert found.dtype == FIXED[expression].dtype
    np.testing.assert_array_equal(found, FIXED[expression])


VARIABLE = {
    "stack(list, twice) | ragged": [[[k, 2 * k] for k in x] for x in LISTS],
    "stack(pairs, pairs[]) | ragged": [[[[k, k], [-k, -k]] for k in x] for x in LISTS],
    "stack(s0, s1, s2)": TEXTS,
    "words | hash(50) | ragged": [hashes([f"w{k % 40}".encode() for k in x], 50) for x in LISTS],
    "list | ragged | truncate(3) | hash(50)": [hashes([np.int64(k).tobytes() for k in x[:3]], 50) for x in LISTS],
    "reals | truncate(5) | ragged | add(1)": [[k / 2 + 1 for k in x[:5]] for x in LISTS],
    "list | prepend(-1) | append(-2) | ragged": [[-1, *x, -2] for x in LISTS],
    'words | append("end") | ragged': [[*(f"w{k % 40}".encode() for k in x), b"end"] for x in LISTS],
    "pairs | prepend(3) | ragged": [[[3, 3], *x] for x in PAIRS],
    "nested | pad(11, side=left) | ragged": [[[]] * (11 - len(x)) + x for x in NESTED],
    "picture | raw(uint8) | reshape(image/h, w, 3) | ragged": [x.tolist() for x in PICTURES],
    'picture | raw(uint8) | reshape(-1, "w", three) | ragged': [x.tolist() for x in PICTURES],
    "label | one_hot(4) | ragged": np.eye(4)[np.arange(N) % 4].tolist(),
    "label | one_hot(4) | pad(longest)": np.eye(4)[np.arange(N) % 4].tolist(),
    "n_00 | cast(int16) | ragged": [[] if n == -9 else [n] for n in FILLED[:, 0]],
    "zlib | inflate": BLOBS,
    "gzips | inflate": [[blob, b"aa"] for blob in BLOBS],
    "zlib | inflate | raw(uint16) | ragged": [np.frombuffer(blob, np.uint16).tolist() for blob in BLOBS],
}


@pytest.mark.parametrize("expression", VARIABLE)
def test_a_variable_output_equals_the_lists(source, expression):
    assert column(source, expression, batch_size=70) == VARIABLE[expression]


def test_slices_have_pythons_meaning(source):
    bounds = [None, *range(-13, 14)]
    cuts = [(*RANDOM.choice(bounds, 2), RANDOM.choice([1, 1, 2, 5, -1, -3])) for _ in range(60)]
    stored = {"list": LISTS, "nested": NESTED, "pairs": PAIRS}
    features = {
        f"{key} {cut}": f"{key} | slice({cut[0]}, {cut[1]}, {cut[2]}) | ragged" for key in stored for cut in cuts
    }
    with pytest.warns(tfrd.DataWarning, match="empty in every record"):
        batch = tfrd.Loader(source, features, batch_size=N, shuffle=False).peek()
    for key, lists in stored.items():
        for cut in cuts:
            assert batch[f"{key} {cut}"].tolist() == [x[slice(*cut)] for x in lists], (key, cut)


def test_random_slices_start_anywhere_and_alike_in_all_outputs_of_a_record(tmp_path):
    path = records.write(tmp_path / "a", [{"x": range(9), "y": [k / 2 for k in range(9)], "z": [1, 2, 3]}] * 200)
    features = {key: f"{key} | random_slice(3, step=2)" for key in "xyz"} | {"other": "x | random_slice(3, 2, seed=1)"}
    first, second = tfrd.Loader(path, features, batch_size=200, shuffle=False, epochs=2)
    assert set(first["x"][:, 0]) == {0, 1, 2, 3, 4} and (first["x"] - first["x"][:, :1] == [0, 2, 4]).all()
    assert (first["y"] * 2 == first["x"]).all() and (first["z"] == [1, 3]).all()
    assert (first["x"] != second["x"]).any() and (first["x"] != first["other"]).any()
    assert column(path, features["x"], batch_size=7) == first["x"].tolist()


@pytest.mark.parametrize(("dtype", "most_ulps"), [("float32", 0), ("float64", 2)])
def test_log1p_is_as_exact_as_numpys(tmp_path, dtype, most_ulps):
    sizes = np.exp(RANDOM.uniform(-100, 88, 3000))
    special = [0.0, -0.0, -1, -2, np.inf, -np.inf, np.nan, 1, np.finfo(dtype).max, np.finfo(dtype).tiny / 4]
    x = np.concatenate([special, sizes, -sizes[sizes < 1], RANDOM.uniform(-1, 3, 3000)]).astype(dtype)
    (found,) = array(records.write(tmp_path / "a", [{"x": x.tobytes()}]), f"x | raw({dtype}) | log1p")
    with np.errstate(all="ignore"):
        wanted = np.log1p(x.astype(np.longdouble)).astype(dtype)
    assert found.dtype == dtype and (np.isnan(found) == np.isnan(wanted)).all()
    bits = f"i{x.itemsize}"
    assert np.abs(found.view(bits) - wanted.view(bits))[~np.isnan(wanted)].max() <= most_ulps


def test_pad_longest_takes_a_multiple_and_a_side(source):
    features = {
        "left": "list | pad(longest, -1, multiple=8, side=left) | cast(int32)",
        "cut": "list | pad(longest, multiple=4) | truncate(10)",
        "words": 'words | pad(longest, "-", side=left, multiple=3)',
        "pairs": "pairs | pad(longest, 1, side=left) | normalize([0, 1], [1, 1])",
    }
    for start, batch in zip(range(0, N, 3), tfrd.Loader(source, features, batch_size=3, shuffle=False), strict=True):
        lists = LISTS[start : start + 3]
        n = max(map(len, lists))
        assert batch["left"].tolist() == [[-1] * (n + -n % 8 - len(x)) + x for x in lists]
        assert batch["cut"].tolist() == [(x + [0] * (n + -n % 4 - len(x)))[:10] for x in lists]
        assert batch["words"].tolist() == [
            [b"-"] * (n + -n % 3 - len(x)) + [b"w%d" % (k % 40) for k in x] for x in lists
        ]
        assert batch["pairs"].tolist() == [[[1, 0]] * (n - len(x)) + [[k, -k - 1] for k in x] for x in lists]


def test_slots_that_outgrow_the_cpus_cache_hold_the_same_values(tmp_path):
    random = np.random.default_rng(2)
    lists = [random.integers(1 << 14, size=int(3000 ** random.random()) - 1) for _ in range(100)]
    floats = random.normal(size=(100, 2501)).astype(F32)
    rows = [{"list": x.tolist(), "floats": y.tobytes()} for x, y in zip(lists, floats, strict=True)]
    features = {
        "ragged": "list | cast(int16) | ragged",
        "right": "list | pad(longest, 7)",
        "left": "list | pad(longest, -2, side=left) | cast(int16)",
        "scaled": "floats | raw(float32) | scale(2)",
        "halves": "floats | raw(float32) | normalize(1, 4) | cast(float16)",
    }
    loader = tfrd.Loader(records.write(tmp_path / "a", rows), features, batch_size=25, shuffle=False, prefetch=64)
    for start, batch in zip(range(0, 100, 25), loader, strict=True):
        part, numbers = lists[start : start + 25], floats[start : start + 25]
        longest = max(map(len, part))
        expected = {
            "ragged": np.concatenate(part),
            "right": [np.pad(x, (0, longest - len(x)), constant_values=7) for x in part],
            "left": [np.pad(x, (longest - len(x), 0), constant_values=-2) for x in part],
            "scaled": numbers * 2,
            "halves": ((numbers - 1) / 4).astype(np.float16),
        }
        for name, values in expected.items():
            np.testing.assert_array_equal(getattr(batch[name], "values", batch[name]), values, name)


def test_a_stored_key_wins_over_a_new_meaning(tmp_path):
    path = records.write(
        tmp_path / "a", [{"a": 1, "b": 2, "@part": 3, "stack(a,b)": 4, "a{1..2}": 5, "stack(b, a)": 6}]
    )
    found = [column(path, text)[0] for text in ("@part", "stack(a,b)", "stack(a{1..2})", "stack(b, a)", "stack(a, b)")]
    assert found == [3, 4, [5], 6, [1, 2]]


def test_bfloat16_says_what_numpy_needs(source, monkeypatch):
    monkeypatch.setitem(sys.modules, "ml_dtypes", None)
    with pytest.raises(tfrd.UsageError, match=r'feature "x"(.|\n)*install ml_dtypes'):
        tfrd.Loader(source, {"x": "I1 | cast(bfloat16)"})


def test_every_cpu_level_gives_the_same_bits(source, serve):
    features = {"a": "stack(I*) | log1p", "b": "row | raw(float32) | cast(float64) | log1p", "c": "list | pad(longest)"}
    features |= {"d": "list | ragged | cast(int32)", "e": "stack(I*) | scale(0.3) | cast(bfloat16) | cast(float32)"}
    found = set()
    for level in ("plain", "avx2", "best"):
        serve(env={"TFRD_CPU": level})
        batch = tfrd.Loader(source, features, batch_size=N).peek()
        found.add(b"".join(getattr(value, "values", value).tobytes() for value in batch.values()))
    assert len(found) == 1


def test_the_example_of_the_manual_runs(tmp_path, monkeypatch):
    row = {f"I{k}": k - 2 for k in range(1, 14)} | {f"C{k}": f"c{k}" for k in range(1, 27)}
    records.write(tmp_path / "clicks/part", [row | {"country": "de", "history": range(30)}, {"country": "fr"}] * 32)
    monkeypatch.chdir(tmp_path)
    page, names = (Path(__file__).parents[2] / "docs/features.md").read_text(), {"tfrd": tfrd, "json": json}
    exec(re.search(r"```python\n(.*?)```", page, re.DOTALL)[1], names)
    batch = names["loader"].peek()
    full, empty = batch["country"].argmin(), batch["country"].argmax()
    np.testing.assert_allclose(batch["dense"][full], np.log1p(np.arange(-1, 12).clip(0)), rtol=1e-6)
    assert batch["sparse"][full].tolist() == hashes([b"c%d" % k for k in range(1, 27)], 100000)
    assert batch["history"][full].tolist() == list(range(10, 30)) and batch["country"][empty] == 3


def test_a_size_from_a_key_makes_an_image(tmp_path):
    rows = [{"pixels": bytes([n] * 6 * n), "height": n, "width": 2} for n in (1, 5)]
    found = array(records.write(tmp_path / "a", rows), "pixels | raw(uint8) | reshape(height, width, 3) | resize(4, 4)")
    assert found.shape == (2, 4, 4, 3) and (found[0] == 1).all() and (found[1] == 5).all()


def test_keys_of_every_length_are_told_apart(tmp_path):
    keys = [name for n in range(1, 135) for name in ("k" * n, "k" * (n - 1) + "x", "k" * (n // 2) + "y" * (n - n // 2))]
    rows = [{key: keys.index(key) + i for key in RANDOM.permutation(keys).tolist()} for i in range(3)]
    batch = tfrd.Loader(records.write(tmp_path / "a", rows), keys[::2], batch_size=3, shuffle=False).peek()
    assert all(batch[key].tolist() == [row[key] for row in rows] for key in keys[::2])


def test_a_key_of_both_kinds_of_number_may_be_scaled(tmp_path):
    assert column(records.write(tmp_path / "a", [{"x": 1}, {"x": 1.5}]), "x | scale(2)") == [2, 3]


def test_the_scan_knows_the_range_of_a_long_list(tmp_path):
    for number, at in enumerate(RANDOM.integers(1, 3000, 5)):
        values = (RANDOM.integers(1 << 40, size=3000) >> RANDOM.integers(40, size=3000)).tolist()
        values[at - 1 : at + 1] = -5, 1 << 41
        with pytest.raises(tfrd.UsageError, match=f"from -5 to {1 << 41},"):
            tfrd.Loader(records.write(tmp_path / str(number), [{"x": values}]), {"x": "x | cast(int32)"})


def test_a_long_list_is_looked_up(source):
    words = [f"word number {k}" for k in range(100_000)]
    found = array(source, f"s0 | lookup({json.dumps(words + VOCABULARY)})", batch_size=N)
    assert (found == len(words) + WORDS[:, 0]).all()


@pytest.mark.parametrize(
    ("expression", "words"),
    [
        ("stack(J*)", r'no key matches the pattern "J\*"(.|\n)*tfrd inspect'),
        ("stack(I{1..14})", 'no record has the key "I14"'),
        ('stack("I*")', r'no record has the key "I\*"'),
        ("stack(I1, label)", r'"I1" holds float and "label" holds int64(.|\n)*cast\(float32\)'),
        ("stack(label, s0)", "a stack of each type"),
        ("stack(label, list)", '"label" has 1 and "list" has 1 to 11'),
        ("stack(label, n_00)", r"default\(v\) right after the stack"),
        ("stack(nested, nested)", "cannot be stacked"),
        ("stack()", "expected a key or a pattern"),
        ("stack(I1 | log1p)", "steps follow the stack"),
        ("I1 | stack(I2)", "a source, not a step"),
        ("I1 | hash(5)", r"cast\(int64\)"),
        ("s0 | hash(0)", "from 1 to"),
        ('s0 | lookup(["a", "b", "\\u0061"])', '"a" is in the list twice, at 0 and at 2'),
        ("s0 | lookup([1])", "double quotes"),
        ("s0 | lookup(['a'])", "double quotes"),
        ('s0 | lookup(["\\ud800"])', "hexadecimal digits"),
        ("s0 | lookup([])", "not empty"),
        ('label | lookup(["0"])', "leave its quotes out"),
        ("label | lookup([0, 1.5])", "no int64"),
        ("label | lookup([0, 1, 2])", r"some record has 3(.|\n)*missing=v"),
        ("label | clip", "needs a bound"),
        ("label | clip(2, 1)", "above the high"),
        ("label | clip(0.5)", r"cast\(float32\)"),
        ("label | clip(1, 9) | one_hot(3)", r"add\(-1\)"),
        ("list | slice(2)", r"slice\(start=1\)"),
        ("list | slice(0, 2, 0)", "cannot be 0"),
        ("list | pad(12, multiple=8)", r"pad\(longest, multiple=m\)"),
        ("list | pad(12, side=top)", "side=left"),
        ("list | pad(longest, side=left) | truncate(3)", "put it before"),
        ("list | pad(longest) | append(1)", "put it before"),
        ("list | append(0) | pad(11)", r"write pad\(12\)"),
        ("nested | append(0)", r"reshape\(-1\)"),
        ("picture | raw(uint8) | reshape(h, w)", 'no record has the key "h"'),
        ("picture | raw(uint8) | reshape(I1, w)", "one int64 a record"),
        ("picture | raw(uint8) | reshape(wide, w)", "a size is from 0"),
        ("row | raw(float32) | reshape(three, w)", "needs 3 to 9 values"),
        ("picture | raw(uint8) | reshape(image/h, w, 3)", r"axes 0 and 1 vary(.|\n)*resize"),
        ("label | inflate", "needs byte strings"),
        ("zlib | inflate | raw(uint8)", r"only reading can tell(.|\n)*reshape"),
        ("s0 | scale(2)", r"raw\(dtype\)"),
        (
            "label | pad(4, -1) | cast(uint8)",
            r"pad\(4, -1\) puts in a value that cast does not take(.|\n)*another value",
        ),
        ("list | pad(longest, -1) | cast(uint32)", r"pad\(longest, -1\) puts in"),
        ("list | pad(11, -1) | reshape(11, 1) | add(-1) | cast(uint64)", "-2 does not fit uint64"),
        ("label | append(4) | one_hot(4)", r"append\(4\) puts in"),
        ("n_00 | default(99999) | cast(int16)", r"default\(99999\) puts in"),
        ("reals | pad(11, nan) | cast(int32)", "nan does not fit"),
        ('words | pad(11) | lookup(["w0"])', '"" is not in the list'),
        ("list | length | one_hot(5)", "from 0 to 11"),
    ],
)
def test_a_mistake_fails_the_open_with_a_remedy(source, expression, words):
    with pytest.raises(tfrd.UsageError, match=words):
        tfrd.Loader(source, {"x": expression}, batch_size=8)


@pytest.mark.parametrize(
    ("expression", "words"),
    [
        ("row | raw(uint8) | cast(float32) | normalize(0.5, 0.2)", r"scale\(1/255\)"),
        ("row | raw(uint8) | cast(int32) | reshape(4, 13) | normalize(0.5, 0.2)", r"scale\(1/255\)"),
        ("row | raw(uint8) | scale(1/255) | normalize(123, 58)", "leave out the scale"),
        ("row | raw(uint8) | scale(1/255) | scale(1/255)", "one of the two"),
        ("row | raw(uint8) | scale(1/255) | cast(uint8)", "fractions"),
        ("list | ragged | cast(float16)", "infinity"),
        ("label | add(-1) | log1p", r"clip\(0\)"),
        ("reals | pad(11, -1) | log1p", "NaN or infinity"),
        ("s0 | length", r"raw\(uint8\)"),
        ("s0 | hash(1000) | cast(uint8)", "does not fit uint8"),
        ('s0 | lookup(["cat"], missing=-1) | one_hot(1)', "label -1"),
    ],
)
def test_a_plain_mistake_warns(source, expression, words):
    with pytest.warns(tfrd.DataWarning, match=f'feature "x": .*{words}'):
        tfrd.Loader(source, {"x": expression}).close()


def test_a_step_that_fits_every_record_is_taken(tmp_path):
    rows = [
        {"two": [1, 2], "mixed": [b"1234", b"123"], "zlib": zlib.compress(b"abc"), "h": h, "w": 6 // h} for h in (2, 3)
    ]
    steps = [{"steps": [[1, 2, 3], [4]]}, {"steps": [[1], [2, 3, 4]]}]
    path = records.write(
        tmp_path / "a", [records.example({"six": b"abcdef"} | r, s) for r, s in zip(rows, steps, strict=True)]
    )
    wanted = {
        "two | pad(2, -1) | cast(uint8)": [1, 2],
        "two | pad(longest, -1) | cast(uint8)": [1, 2],
        "two | default(-1) | cast(uint8)": [1, 2],
        "two | truncate(1) | one_hot(2)": [[0, 1]],
        "steps | reshape(4)": [1, 2, 3, 4],
        "mixed | truncate(1) | raw(int32) | reshape(1)": [0x34333231],
        "zlib | inflate | raw(uint8) | pad(4)": [97, 98, 99, 0],
        "six | raw(uint8) | reshape(h, w) | reshape(6) | add(-97)": [0, 1, 2, 3, 4, 5],
        "six | raw(uint8) | truncate(1) | normalize(0, 97)": [1],
    }
    for expression, value in wanted.items():
        assert column(path, expression, batch_size=2) == [value, value], expression


def test_what_only_reading_shows_names_the_record_or_is_skipped(tmp_path):
    good = {"z": zlib.compress(b"a" * 99), "word": "a", "a": [1], "b": [1], "h": 1}
    faults = [
        ({"z": good["z"][:-1]}, "z | inflate", "cut short"),
        ({"z": good["z"][:-1] + b"?"}, "z | inflate", "damaged"),
        ({"z": good["z"] + b"?"}, "z | inflate", "followed by others"),
        ({"z": b"plain"}, "z | inflate", "neither zlib nor gzip"),
        ({"word": "b\n"}, 'word | lookup(["a"])', r'"b\\x0a" is not in the list'),
        ({"a": [1, 2]}, "stack(a, b) | ragged", '"a" and "b" differ'),
        ({"h": 2**31 - 1}, "a | reshape(h, h, h) | length", "do not fit the shape 2147483647 x"),
    ]
    for number, (fault, expression, words) in enumerate(faults):
        path = records.write(tmp_path / str(number), [good, good | fault, good | {"a": [1, 2], "b": [1, 2], "h": 1}])
        with pytest.raises(tfrd.DataError, match=words) as caught:
            column(path, expression, batch_size=3)
        assert caught.value.record == 1
        with pytest.warns(tfrd.DataWarning, match=words):
            (batch,) = tfrd.Loader(path, {"x": expression, "v": "@valid"}, batch_size=3, shuffle=False, on_error="skip")
        assert batch["v"][:2].tolist() == [True, False]


def test_inflate_stays_within_max_record_size(serve, tmp_path):
    (tmp_path / "conf").write_text("[server]\nmax_record_size = 16MiB\n")
    serve("--config", tmp_path / "conf")
    content = bytes(range(251)) * 50_000
    assert column(records.write(tmp_path / "large", [{"z": zlib.compress(content)}]), "z | inflate") == [content]
    with pytest.raises(tfrd.LimitError, match="max_record_size"):
        column(records.write(tmp_path / "bomb", [{"z": gzip.compress(bytes(1 << 20)) * 17}]), "z | inflate")
