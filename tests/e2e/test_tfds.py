"""Folders as TFDS writes them: features="tfds", and what inspect says of them."""

import json
import re
import zlib
from pathlib import Path

import numpy as np
import pytest
from support import records
from support.daemon import cli
from support.images import encode, photo, png
from support.reading import call_in

import tfrd

pytestmark = [pytest.mark.usefixtures("daemon"), pytest.mark.filterwarnings("error::tfrd.DataWarning")]

RANDOM = np.random.default_rng(3)
FIELDS = {
    "FeaturesDict": "featuresDict",
    "Tensor": "tensor",
    "Image": "image",
    "Video": "video",
    "ClassLabel": "classLabel",
    "Text": "text",
    "BBoxFeature": "boundingBox",
    "Sequence": "sequence",
    "Dataset": "sequence",
    "Translation": "translation",
}


def feature(kind, **content):
    return kind, content


def tensor(dtype, *shape, encoding="none"):
    return feature("Tensor", shape=shape, dtype=dtype, encoding=encoding)


def dictionary(**members):
    return feature("FeaturesDict", features=members)


def sequence(inner, length=None, kind="Sequence"):
    return feature(kind, feature=inner, length=length)


def content_of(kind, content, convert):
    if kind == "FeaturesDict":
        return {"features": {name: convert(*member) for name, member in content["features"].items()}}
    return content | ({"feature": convert(*content["feature"])} if "feature" in content else {})


def as_message(kind, content):
    body = content_of(kind, content, as_message)
    if "shape" in body:
        body["shape"] = {"dimensions": [str(size or -1) for size in body["shape"]]} if body["shape"] else {}
    if "length" in body:
        body["length"] = str(body["length"] or -1)
    stored = {FIELDS[kind]: body} if kind in FIELDS else {"jsonFeature": {"json": json.dumps(body)}}
    return {"pythonClassName": f"some.module.{kind}", **stored}


def as_objects(kind, content):
    body = content_of(kind, content, as_objects)
    return {"type": f"some.module.{kind}", "content": body["features"] if kind == "FeaturesDict" else body}


def as_message_in_a_string(kind, content):
    text = json.dumps(as_message(kind, content)["featuresDict"])
    return {"type": f"some.module.{kind}", "proto_cls": "tensorflow_datasets.FeaturesDict", "content": text}


def folder(path, description, splits, form=as_message, miscount=0):
    for split, rows in splits.items():
        records.write(path / f"set-{split}.tfrecord-00000-of-00001", rows)
    listed = [{"name": split, "shardLengths": [str(len(rows) + miscount)]} for split, rows in splits.items()]
    (path / "dataset_info.json").write_text(json.dumps({"name": "set", "splits": listed}))
    (path / "features.json").write_text(json.dumps(form(*description)))
    return str(path)


EVERY_KIND = dictionary(
    matrix=tensor("float64", 2, 3),
    flag=tensor("bool"),
    huge=tensor("uint64"),
    points=tensor("int32", None, 2),
    raw=tensor("int16", 2, 3, encoding="bytes"),
    raw_one=tensor("float64", encoding="bytes"),
    zipped=tensor("float32", 2, 3, encoding="zlib"),
    open=tensor("uint8", None, None, encoding="zlib"),
    photo=feature("Image", shape=(None, None, 3), dtype="uint8"),
    depth=feature("Image", shape=(4, 5, 1), dtype="uint16"),
    floats=feature("Image", shape=(4, 5, 1), dtype="float32"),
    clip=feature("Video", shape=(2, 4, 5, 3)),
    features=feature("ClassLabel"),
    pair=feature("Translation", languages=["de", "en"]),
    objects=sequence(dictionary(box=feature("BBoxFeature"), name=feature("Text"))),
    nested=sequence(sequence(tensor("int32"))),
    steps=sequence(
        dictionary(
            action=tensor("float32", 3),
            state=tensor("uint8", 2, encoding="zlib"),
            camera=feature("Image", shape=(4, 5, 3), dtype="uint8"),
        ),
        kind="Dataset",
    ),
)


def example(number):
    """For each key: what is stored, and what it stands for."""
    matrix, depth = RANDOM.normal(size=(2, 3)).astype(np.float32), RANDOM.integers(0, 65536, (4, 5, 1), np.uint16)
    floats, frames = RANDOM.normal(size=(4, 5, 1)).astype(np.float32), RANDOM.integers(0, 256, (4, 4, 5, 3), np.uint8)
    boxes, actions = RANDOM.random((number, 4), np.float32), RANDOM.random((number + 1, 3), np.float32)
    states, picture = frames[: number + 1, 0, 0, :2], photo(number, 3 + number, 6)
    return {
        "matrix": (matrix.ravel().tolist(), matrix.astype(np.float64)),
        "flag": (number % 2, np.bool_(number % 2)),
        "huge": (-1 - number, np.uint64(2**64 - 1 - number)),
        "points": (list(range(2 * number)), np.arange(2 * number, dtype=np.int32).reshape(-1, 2)),
        "raw": (depth[:2, :3].tobytes(), depth[:2, :3, 0].view(np.int16)),
        "raw_one": (np.float64(number / 3).tobytes(), np.float64(number / 3)),
        "zipped": (zlib.compress(matrix.tobytes()), matrix),
        "open/value": (zlib.compress(states.tobytes()), states.ravel()),
        "open/shape": (list(states.shape), np.int32(states.shape)),
        "photo": (encode(picture), np.asarray(picture)),
        "depth": (png(depth, 0, 16), depth),
        "floats": (png(floats.view(np.uint8), 6, 8), floats),
        "clip": ([png(frame, 2, 8) for frame in frames[:2]], frames[:2]),
        "features": (number, np.int64(number)),
        "pair/de": ("ja", b"ja"),
        "pair/en": ("yes", b"yes"),
        "objects/box": (boxes.ravel().tolist() or None, boxes),
        "objects/name": (["cat"] * number or None, [b"cat"] * number),
        "nested/ragged_flat_values": ([7, 8, 9], np.int32([7, 8, 9])),
        "nested/ragged_row_lengths_0": ([1, 2], np.int64([1, 2])),
        "steps/action": (actions.ravel().tolist(), actions),
        "steps/state": ([zlib.compress(state.tobytes()) for state in states], states),
        "steps/camera": ([png(frame, 2, 8) for frame in frames[: number + 1]], frames[: number + 1]),
    }


EXAMPLES = [example(number) for number in range(4)]
ROWS = [{key: stored for key, (stored, _) in row.items()} for row in EXAMPLES]


def assert_is_described(batch, examples):
    assert set(batch) == set(examples[0])
    for key, found in batch.items():
        expected = [row[key][1] for row in examples]
        assert found.tolist() == [value.tolist() if hasattr(value, "dtype") else value for value in expected], key
        if hasattr(expected[0], "dtype"):
            assert getattr(found, "values", found).dtype == expected[0].dtype, key


@pytest.mark.parametrize("form", [as_message, as_objects, as_message_in_a_string])
def test_every_kind_of_feature_in_every_form_of_the_file(tmp_path, form):
    source = folder(tmp_path, EVERY_KIND, {"train": ROWS[1:], "test": ROWS[:1], "more": ROWS}, form)
    for split, examples in {"train": EXAMPLES[1:], "test": EXAMPLES[:1], "more": EXAMPLES}.items():
        assert_is_described(tfrd.Loader(source, "tfds", split=split, shuffle=False).peek(), examples)


def test_each_part_of_a_mix_follows_its_own_folder(tmp_path):
    plain = folder(tmp_path / "a", dictionary(x=tensor("int16", 2)), {"train": [{"x": [1, 2]}]})
    raw = folder(tmp_path / "b", dictionary(x=tensor("int16", 2, encoding="bytes")), {"train": [{"x": b"\3\0\4\0"}]})
    assert sorted(tfrd.Loader({plain: 1, raw: 1}, "tfds").peek()["x"].tolist()) == [[1, 2], [3, 4]]


def test_inspect_lists_the_splits_and_its_call_gives_the_same(tmp_path):
    source = folder(tmp_path, EVERY_KIND, {"test": ROWS[:1], "train": ROWS[1:2]})
    text = cli("inspect", source).stdout
    assert "test: 1 records in 1 shard" in text and "depth | image(1, uint16)" in text
    assert_is_described(call_in(text).peek(), EXAMPLES[1:2])
    assert json.loads(cli("inspect", source, "--json").stdout)["splits"][1] == {
        "name": "train",
        "records": 1,
        "shards": 1,
    }


@pytest.mark.parametrize(
    ("member", "warning"),
    [
        (feature("Molecule", atoms=3), "does not know this kind of Molecule"),
        (tensor("int64", 3), "not as the Tensor that features.json describes: .*3 values"),
        (feature("Text"), "stored as another type"),
        (tensor("complex64", 2), "not as the Tensor"),
    ],
)
def test_what_is_not_understood_comes_as_stored_with_a_warning(tmp_path, member, warning):
    source = folder(tmp_path, dictionary(x=member), {"train": [{"x": [1, 2]}]})
    with pytest.warns(tfrd.DataWarning, match=f'"x" comes as stored.*{warning}'):
        assert tfrd.Loader(source, "tfds").peek()["x"].tolist() == [[1, 2]]


def test_a_count_that_disagrees_is_reported(tmp_path):
    source = folder(tmp_path, dictionary(x=tensor("int64")), {"train": [{"x": 1}]}, miscount=2)
    with pytest.warns(tfrd.DataWarning, match="holds 1 records, but dataset_info.json says 3"):
        assert tfrd.Loader(source, "tfds").records == 1
    assert "says 3" in cli("inspect", source).stderr


@pytest.mark.parametrize(
    ("content", "message"),
    [(None, "needs .*features.json"), ("{", "line 1 is not JSON"), ("{}", "not a file that TFDS")],
)
def test_a_missing_or_broken_description_fails_the_open(tmp_path, content, message):
    source = records.write(tmp_path / "data/shard", [{"x": 1}])
    if content:
        (tmp_path / "data/features.json").write_text(content)
    with pytest.raises(tfrd.Error, match=message):
        tfrd.Loader(source, "tfds")


def test_a_folder_of_versions_points_to_the_newest(tmp_path):
    for version in ("3.0.1", "10.0.0"):
        records.write(tmp_path / version / "x-train.tfrecord-00000-of-00001", [{"id": 1}])
    with pytest.raises(tfrd.UsageError, match=f"open {tmp_path}/10.0.0"):
        tfrd.Loader(tmp_path, "tfds", split="train")


def test_the_manuals_examples_run(tmp_path, monkeypatch, capsys):
    rows = [{"image": encode(photo(i), "JPEG"), "label": i} for i in range(10)]
    description = dictionary(image=feature("Image", shape=(None, None, 3), dtype="uint8"), label=feature("ClassLabel"))
    folder(tmp_path / "flowers/1.0.0", description, {"train": rows, "test": rows[:3]})
    monkeypatch.chdir(tmp_path)
    exec(
        "".join(
            re.findall(r"```python\n(.*?)```", (Path(__file__).parents[2] / "docs/tfds.md").read_text(), re.DOTALL)
        ),
        {},
    )
    assert capsys.readouterr().out.splitlines() == ["(8, 45, 61, 3) (8,)", "(1, 45, 61, 3) (1,)", "(3, 224, 224, 3)"]
