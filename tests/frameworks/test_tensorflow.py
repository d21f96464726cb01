"""Equal values with TensorFlow in both directions, tfrd.tensorflow, and Keras."""

import gzip
import io
import runpy
import struct
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import tensorflow as tf
from PIL import Image
from support import records
from support.daemon import cli
from support.reading import array, column

import tfrd
import tfrd.tensorflow

pytestmark = pytest.mark.usefixtures("daemon")
RANDOM = np.random.default_rng(1)
Fixed = tf.io.FixedLenFeature


def parsed(pattern, spec, compression=""):
    files = sorted(map(str, Path().glob(pattern)))
    (batch,) = tf.data.TFRecordDataset(files, compression).batch(10**6).map(lambda b: tf.io.parse_example(b, spec))
    return batch


def test_what_tensorflow_writes_has_tensorflows_values():
    def strings(value):
        return tf.train.Feature(bytes_list=tf.train.BytesList(value=[value]))

    with tf.io.TFRecordWriter("a", "GZIP") as writer:
        for i in range(20):
            features = {
                "label": tf.train.Feature(int64_list=tf.train.Int64List(value=[i % 10])),
                "real": tf.train.Feature(float_list=tf.train.FloatList(value=[RANDOM.normal()])),
                "field": strings(RANDOM.normal(size=4096).astype("f4").tobytes()),
                "large": strings(RANDOM.bytes(224 * 224 * 3)),
                "small": strings(RANDOM.bytes(784)),
                "tensor": strings(tf.io.serialize_tensor(np.full((2, 3), i, "f2")).numpy()),
                "words": strings(tf.io.serialize_tensor(["a", "b" * i]).numpy()),
            }
            writer.write(tf.train.Example(features=tf.train.Features(feature=features)).SerializeToString())
    spec = {"label": Fixed([], tf.int64), "real": Fixed([], tf.float32)}
    rows = parsed("a", spec | {key: Fixed([], tf.string) for key in ("field", "large", "small", "tensor")}, "GZIP")

    def scaled(key, shape):
        return tf.reshape(tf.cast(tf.io.decode_raw(rows[key], tf.uint8), tf.float32) * (1 / 255) - 0.5, [-1, *shape])

    for expression, expected in {
        "real": rows["real"],
        "label | cast(int32)": tf.cast(rows["label"], tf.int32),
        "label | one_hot(10)": tf.one_hot(rows["label"], 10),
        "field | raw(float32) | reshape(64, 64)": tf.reshape(tf.io.decode_raw(rows["field"], tf.float32), [-1, 64, 64]),
        "large | raw(uint8) | reshape(224, 224, 3) | scale(1/255, -0.5)": scaled("large", [224, 224, 3]),
        "small | raw(uint8) | reshape(28, 28) | scale(1/255, -0.5)": scaled("small", [28, 28]),
        "tensor | tensor": tf.stack([tf.io.parse_tensor(t, tf.float16) for t in rows["tensor"]]),
    }.items():
        np.testing.assert_array_equal(array("a", expression), expected.numpy(), strict=True)
    assert column("a", "words | tensor")[2] == [b"a", b"bb"]


@pytest.mark.parametrize("mode", ["RGB", "L", "CMYK"])
def test_fast_decoding_and_bilinear_resizing_are_tensorflows(mode):
    file = io.BytesIO()
    Image.fromarray(RANDOM.integers(0, 256, (20, 30, 3), np.uint8)).resize((91, 67)).convert(mode).save(file, "JPEG")
    records.write("a", [{"image": file.getvalue()}])
    for channels in (3, 1)[: 1 if mode == "CMYK" else 2]:
        decoded = tf.io.decode_jpeg(file.getvalue(), channels)
        np.testing.assert_array_equal(array("a", f"image | image({channels}, fast)")[0], decoded)
        for size in ((224, 224), (13, 40)):
            resized = array("a", f"image | image({channels}, fast) | resize({size[0]}, {size[1]}, bilinear)")[0]
            assert np.abs(resized - tf.image.resize(decoded, size).numpy()).max() < 0.6


def test_tensorflow_reads_back_every_kind_of_output():
    Path("t.csv").write_text("n,x,s\n-1,0.1,é\n2,,b\n")
    Path("t.jsonl").write_text('{"n": -1, "x": 0.1, "s": "é"}\n{"n": 2, "s": "b"}\n')
    with tfrd.Writer("writer", shards=2) as writer:
        writer.write({"n": -1, "x": 0.1, "s": "é"})
        writer.write({"n": 2, "x": None, "s": b"b"})
    cli("pack", "t.csv", "-o", "csv.tfrecord.gz")
    cli("pack", "t.jsonl", "-o", "jsonl", "--compress", "zlib")
    cli("pack", "csv.tfrecord.gz", "-o", "again")
    spec = {"n": Fixed([], tf.int64), "x": Fixed([], tf.float32, 7.0), "s": Fixed([], tf.string)}
    for pattern, compression in (("writer-*", ""), ("csv.*", "GZIP"), ("jsonl-*", "ZLIB"), ("again-*", "")):
        rows = {key: value.numpy().tolist() for key, value in parsed(pattern, spec, compression).items()}
        assert rows == {"n": [-1, 2], "x": [np.float32(0.1), 7], "s": ["é".encode(), b"b"]}

    np.save("a", values := RANDOM.normal(size=(3, 4)))
    Path("i.gz").write_bytes(gzip.compress(b"\0\0\x08\1" + struct.pack(">I3B", 3, 7, 8, 9)))
    Path("b.bin").write_bytes(b"\1ab\2cd")
    Path("photos/cat").mkdir(parents=True)
    Image.new("RGB", (2, 2), (1, 2, 3)).save("photos/cat/a.png")
    cli("pack", "a=a.npy", "label=i.gz", "-o", "arrays")
    cli("pack", "b.bin", "--record-bytes", 3, "--field", "label=0:uint8", "--field", "a=1..:uint8:raw", "-o", "binary")
    cli("pack", "photos", "-o", "images")
    spec = {"label": Fixed([], tf.int64), "a": Fixed([], tf.string, ""), "image": Fixed([], tf.string, "")}
    arrays, binary, images = (parsed(f"{name}-*", spec) for name in ("arrays", "binary", "images"))
    np.testing.assert_array_equal(tf.io.decode_raw(arrays["a"], tf.float64), values)
    assert arrays["label"].numpy().tolist() == [7, 8, 9] and binary["a"].numpy().tolist() == [b"ab", b"cd"]
    assert tf.io.decode_png(images["image"][0]).numpy()[1, 1].tolist() == [1, 2, 3]


def test_a_dataset_has_a_length_ragged_tensors_and_strings(numbered):
    features = {
        "id": "id",
        "list": "list | ragged",
        "padded": "list | pad(longest)",
        "record": "@record",
        "all": "@record | ragged",
    }
    data = tfrd.tensorflow.dataset(numbered, features, batch_size=300, prefetch=1)
    first, second = list(data), list(data)
    assert len(data) == len(first) == 4 and data.element_spec["id"].shape.as_list() == [None]
    assert first[0]["record"].dtype == tf.string and first[0]["all"].shape.as_list() == [300, None]
    numbers = [[i for batch in epoch for i in batch["id"].numpy().tolist()] for epoch in (first, second)]
    assert numbers[0] != numbers[1] and sorted(numbers[0]) == sorted(numbers[1]) == list(range(1000))
    assert first[0]["list"].to_list() == [[i] * (i % 4) for i in numbers[0][:300]]
    with pytest.raises(tfrd.UsageError, match="not an output"):
        tfrd.tensorflow.dataset(numbered, ["id"], label="label")


def test_the_keras_example_learns(digits, monkeypatch, capsys):
    monkeypatch.setattr(sys, "argv", ["", digits])
    runpy.run_path(Path(__file__).parents[2] / "client/examples/train_keras.py")
    assert "accuracy 1.000" in capsys.readouterr().out


def test_promtool_accepts_the_metrics(numbered):
    records.write('odd "name"\\', [{"id": 1}])
    with tfrd.Loader(numbered), tfrd.Loader('odd "name"\\'):
        text = cli("status", "--prometheus").stdout
    assert text.count("tfrd_trainer_position{") == 2
    subprocess.run(["promtool", "check", "metrics"], input=text, text=True, check=True)
