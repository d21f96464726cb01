"""Feature expressions, against NumPy."""

import numpy as np
import pytest
from support import records
from support.reading import array, column
from support.records import field, varint

import tfrd

pytestmark = pytest.mark.usefixtures("daemon")
RANDOM = np.random.default_rng(0)
PIXELS = RANDOM.integers(0, 256, (70, 12, 10, 3), np.uint8)
FLOATS = RANDOM.normal(size=(70, 64, 64)).astype(np.float32) * 100
WIDE = [-(2**63), 2**63 - 1, -1, 0, *(2 ** (7 * k) - d for k in range(1, 10) for d in (1, k == 9))]
LISTS = [list(range(i % 5)) for i in range(70)]


@pytest.fixture(scope="module")
def source(tmp_path_factory):
    def row(i):
        values = {
            "pixels": PIXELS[i].tobytes(),
            "field": FLOATS[i].tobytes(),
            "label": i % 10 + 1,
            "wide": WIDE[i % len(WIDE)],
            "many": WIDE,
            "real": i / 4 - 3,
            "pair": [i + 0.5, -1.0],
            "list": LISTS[i],
            "words": ["w" * k for k in LISTS[i]] or None,
            "maybe": [None, [], i][i % 3],
            "never": None,
            "a key | with é": i,
            "mixed": i if i % 2 else i + 0.5,
            "chunks": [bytes(range(2 * k + 2)) for k in LISTS[i]] or None,
        } | ({"rare": "here"} if i == 3 else {})
        keys = list(values)
        RANDOM.shuffle(keys)
        steps = {"list": [[i] * k for k in LISTS[i]], "frames": [[1.0, k] for k in range(3)], "ones": LISTS[i]}
        return records.example({key: values[key] for key in keys}, steps)

    return records.write(tmp_path_factory.mktemp("features") / "data", map(row, range(70)))


F32 = np.float32
IMAGE = "pixels | raw(uint8) | reshape(12, 10, 3)"
LABELS = np.arange(70) % 10 + 1
FIXED = {
    "wide": np.array([WIDE[i % len(WIDE)] for i in range(70)]),
    "many": np.array([WIDE] * 70),
    "real": np.arange(70, dtype=F32) / 4 - 3,
    "real | cast(int8)": (np.arange(70) / 4 - 3).astype(np.int8),
    "real | cast(bool)": np.arange(70) != 12,
    "real | add(0.1) | cast(float64)": (np.arange(70, dtype=F32) / 4 - 3 + F32(0.1)).astype(np.float64),
    "pair": np.array([[i + 0.5, -1] for i in range(70)], F32),
    "pair | reshape(1, 2) | scale(2) | reshape(2, 1)": np.array([[[2 * i + 1], [-2]] for i in range(70)], F32),
    "pixels | raw(int8) | reshape(120, 3) | cast(bool)": PIXELS.reshape(70, 120, 3) != 0,
    "@index | cast(uint8)": np.arange(70, dtype=np.uint8),
    '"a key | with é"': np.arange(70),
    "mixed | cast(float32)": np.array([i if i % 2 else i + 0.5 for i in range(70)], F32),
    "label | add(-1) | one_hot(10)": np.eye(10, dtype=F32)[LABELS - 1],
    "label | cast(int32) | reshape(1)": LABELS.astype(np.int32)[:, None],
    "field | raw(float32) | reshape(64, -1)": FLOATS,
    "field | raw(float32) | cast(float16)": FLOATS.reshape(70, -1).astype(np.float16),
    "field | raw(int32, big)": FLOATS.reshape(70, -1).view(">i4").astype(np.int32),
    "pixels | raw(uint16) | cast(int64)": PIXELS.reshape(70, -1).view(np.uint16).astype(np.int64),
    f"{IMAGE} | scale(1/255, -0.5)": PIXELS * F32(1 / 255) - F32(0.5),
    f"{IMAGE} | transpose(1, 2, 0)": PIXELS.transpose(0, 2, 3, 1),
    f"{IMAGE} | bgr | chw": PIXELS[..., ::-1].transpose(0, 3, 1, 2),
    f"{IMAGE} | scale(1/255) | normalize([0.4, 0.5, 0.6], [0.2, 0.3, 0.1]) | chw": (
        (PIXELS * F32(1 / 255) - F32([0.4, 0.5, 0.6])) / F32([0.2, 0.3, 0.1])
    ).transpose(0, 3, 1, 2),
    "field | raw(float32) | truncate(4095) | reshape(-1, 3) | normalize([1, 2, 3], [2])": (
        FLOATS.reshape(70, -1)[:, :4095].reshape(70, -1, 3) - F32([1, 2, 3])
    )
    / F32(2),
    "maybe | default(-1)": np.array([i if i % 3 == 2 else -1 for i in range(70)]),
    "maybe | cast(float32) | default(0.5)": np.array([i if i % 3 == 2 else 0.5 for i in range(70)], F32),
    "never | default(0)": np.zeros(70, np.int64),
    "never | default(nan)": np.full(70, np.nan, F32),
    "list | length": np.array([len(x) for x in LISTS]),
    "list | truncate(3) | pad(3, -7) | cast(int16)": np.array([[*x, -7, -7, -7][:3] for x in LISTS], np.int16),
    "frames": np.array([[[1, k] for k in range(3)]] * 70, F32),
    "ones | pad(4, v=9)": np.array([[*x, 9, 9, 9, 9][:4] for x in LISTS]),
}


@pytest.mark.parametrize("expression", FIXED)
def test_a_fixed_output_equals_numpys(source, expression):
    found = array(source, expression, batch_size=65)
    assert found.dtype == FIXED[expression].dtype
    np.testing.assert_array_equal(found, FIXED[expression])


VARIABLE = {
    "list | ragged": LISTS,
    "list | default(7) | ragged": [x or [7] for x in LISTS],
    "list | ragged | one_hot(4)": [np.eye(4)[x].tolist() for x in LISTS],
    "label | ragged": [[x] for x in LABELS.tolist()],
    "never | ragged": [[]] * 70,
    'never | default("")': [b""] * 70,
    'rare | default("none")': [b"here" if i == 3 else b"none" for i in range(70)],
    "words | ragged": [[b"w" * k for k in x] for x in LISTS],
    'words | pad(4, "-")': [([b"w" * k for k in x] + [b"-"] * 4)[:4] for x in LISTS],
    "chunks | raw(uint8) | ragged": [[list(range(2 * k + 2)) for k in x] for x in LISTS],
    "list[] | ragged": [[[i] * k for k in x] for i, x in enumerate(LISTS)],
    "list[] | default(-1) | truncate(2) | ragged": [[[i] * k or [-1] for k in x[:2]] for i, x in enumerate(LISTS)],
    "list[] | pad(4) | ragged": [([[i] * k for k in x] + [[]] * 4)[:4] for i, x in enumerate(LISTS)],
    "ones | ragged": [[[k] for k in x] for x in LISTS],
}


@pytest.mark.parametrize("expression", VARIABLE)
def test_a_variable_output_equals_the_lists(source, expression):
    assert column(source, expression, batch_size=9) == VARIABLE[expression]


def test_pad_longest_fills_to_each_batchs_own_longest(source):
    features = {"x": "list | pad(longest, -2) | add(1) | cast(int8)", "w": 'words | pad(longest, "-")'}
    first, second = list(tfrd.Loader(source, features, batch_size=3, shuffle=False))[:2]
    assert first["x"].dtype == np.int8 and first["x"].tolist() == [[-1, -1], [1, -1], [1, 2]]
    assert second["x"].shape == (3, 4)
    assert first["w"].tolist() == [[b"-", b"-"], [b"", b"-"], [b"", b"w"]]


def test_ragged_has_arrows_layout(source):
    ragged = tfrd.Loader(source, {"x": "words | ragged"}, batch_size=4, shuffle=False).peek()["x"]
    assert ragged.offsets.dtype == np.int64 and ragged.offsets.tolist() == [0, 0, 1, 3, 6]
    assert len(ragged) == 4 and ragged[-1].tolist() == [b"", b"w", b"ww"] and ragged[3][2] == b"ww"
    assert ragged[1:3].tolist() == [[b""], [b"", b"w"]]
    with pytest.raises(IndexError):
        ragged[4]


def test_with_no_features_every_key_comes_as_stored(source):
    batch = tfrd.Loader(source, batch_size=5, shuffle=False).peek()
    assert batch["label"].shape == (5,) and batch["frames"].shape == (5, 3, 2)
    assert batch["list"].tolist() == LISTS[:5] and batch["list[]"][2].tolist() == [[], [2]]
    assert batch["rare"].tolist() == [[], [], [], [b"here"], []]


def tensor(number, shape, content=b"", rest=b""):
    axes = b"".join(field(2, b"\x08" + varint(size)) for size in shape)
    return b"\x08" + varint(number) + field(2, axes) + (field(4, content) if content else b"") + rest


def test_serialised_tensors_keep_their_type_and_shape(tmp_path):
    rows = [
        {
            "fixed": tensor(2, (2, 3), np.full((2, 3), i / 3).tobytes()),
            "grows": tensor(4, (i, 2), bytes(range(2 * i))),
            "listed": tensor(3, (3,), rest=field(7, varint(-5) + varint(i))),
            "strings": tensor(7, (2,), rest=field(8, b"a") + field(8, b"b" * i)),
        }
        for i in range(3)
    ]
    source = records.write(tmp_path / "a", rows)
    np.testing.assert_array_equal(array(source, "fixed | tensor"), [np.full((2, 3), i / 3) for i in range(3)])
    assert column(source, "grows | tensor | ragged") == [[], [[0, 1]], [[0, 1], [2, 3]]]
    assert column(source, "listed | tensor") == [[-5, i, i] for i in range(3)]
    assert column(source, "strings | tensor") == [[b"a", b"b" * i] for i in range(3)]


@pytest.mark.parametrize(
    ("expression", "words"),
    [
        ("lable", "did you mean label"),
        ("nothing_like_it", "the keys are"),
        ("label | cats(int32)", r"did you mean cast"),
        ("label | cast(int33)", "the types are"),
        ("label | cast(int32", r"\^"),
        ("a key", "double quotes"),
        (
            "field | raw(uint8) | reshape(64, 64)",
            r"needs 4096 values, but raw\(uint8\) gives 16384(.|\n)*raw\(float32\)",
        ),
        ("maybe", r"47 of 70 records\n(.|\n)*default\(0\)"),
        ("list", r"from 0 to 4(.|\n)*ragged, pad\(4\)"),
        ("list | pad(3)", r"never cuts(.|\n)*truncate\(3\)"),
        ("label | one_hot(10)", r"add\(-1\)"),
        ("wide | cast(int32)", "does not fit int32"),
        ("pixels | scale(2)", r"raw\(dtype\)"),
        ("label | raw(uint8)", "needs byte strings"),
        ("pixels | tensor", "serialize_tensor"),
        (f"{IMAGE} | normalize([0.5, 0.5, 0.5], [1, 1, 1])", r"scale\(1/255\)"),
        (f"{IMAGE} | transpose(0, 1)", "3 axes"),
        (f"{IMAGE} | chw | random_flip", "before chw"),
        ("mixed", r"cast\(float32\)"),
        ("maybe | default(0.5)", "cannot hold"),
    ],
)
def test_a_wrong_expression_fails_the_open_with_a_remedy(source, expression, words):
    with pytest.raises(tfrd.UsageError, match=words):
        tfrd.Loader(source, {"x": expression})


def test_the_caret_points_at_the_step(source):
    with pytest.raises(tfrd.UsageError) as caught:
        tfrd.Loader(source, {"x": "pixels | raw(uint8) | reshape(7) | cast(int32)"})
    _, text, caret, *_ = str(caught.value).splitlines()
    assert text[caret.index("^") :].startswith("reshape(7)")


def test_a_value_that_does_not_fit_names_its_record_or_becomes_a_filler(source):
    with pytest.raises(tfrd.DataError, match=r"cast\(uint8\).*-3 does not fit") as caught:
        column(source, "real | cast(uint8)")
    assert (caught.value.path, caught.value.record, caught.value.offset) == (source, 0, 0)
    features = {"x": "label | one_hot(10)", "list": "list | ragged", "valid": "@valid", "index": "@index"}
    with (
        pytest.warns(tfrd.DataWarning),
        tfrd.Loader(source, features, batch_size=70, shuffle=False, on_error="skip") as loader,
    ):
        (batch,) = loader
    assert batch["valid"].tolist() == (LABELS < 10).tolist() == batch["x"].any(axis=1).tolist()
    assert batch["list"].tolist() == [x if label < 10 else [] for x, label in zip(LISTS, LABELS, strict=True)]
    assert batch["index"].tolist() == list(range(70)) and loader.skipped == 7


def test_arrays_of_one_size_may_be_null_or_of_another_kind_in_some_records(tmp_path):
    stored = [[0.5, i + 0.5] if i % 7 else None if i % 2 else [1, i] for i in range(100)]
    path = records.write(tmp_path / "data", [{"x": value} for value in stored])
    assert column(path, "x | default(9.0) | cast(float32)") == [value or [9, 9] for value in stored]
