"""Real image recipes beside tf.data and DALI. Each peer runs in a process of its own: python -m bench.images PEER."""

import json
import os
import struct
import subprocess
import sys
import time
from pathlib import Path
from typing import NamedTuple

import numpy as np

DATA = Path(os.environ["BENCH_DATA"])
SECONDS = 1.5
MEANS, DEVIATIONS = [0.485, 0.456, 0.406], [0.229, 0.224, 0.225]
TRAINING = (
    f"image | random_resized_crop(224, 224) | random_flip | scale(1/255) | normalize({MEANS}, {DEVIATIONS}) | chw"
)


class Recipe(NamedTuple):
    format: str
    height: int
    width: int
    records: int
    batch_size: int
    steps: str


RECIPES = {
    "png": Recipe("PNG", 480, 600, 256, 16, "image"),
    "tiny_png": Recipe("PNG", 32, 32, 20_000, 256, "image"),
    "camera": Recipe("JPEG", 1536, 2048, 128, 16, "image(3, draft) | resize(224, 224) | scale(1/255)"),
    "imagenet": Recipe("JPEG", 375, 500, 2000, 64, TRAINING),
}


def picture(generator, height, width):
    """Detail at every scale, and a sensor's grain."""
    from PIL import Image

    total = generator.normal(0, 2, (height, width, 1))
    for side, share in ((4, 0.55), (24, 0.27), (170, 0.18)):
        coarse = generator.integers(0, 256, (min(side, height // 3), min(side, width // 3), 3), np.uint8)
        total = total + np.asarray(Image.fromarray(coarse).resize((width, height))) * share
    return Image.fromarray(total.clip(0, 255).astype(np.uint8))


def shard(name):
    """It is written the first time, with the index that DALI needs."""
    path, recipe = DATA / f"{name}.tfrecord", RECIPES[name]
    if not path.with_suffix(".idx").exists():
        from support.images import encode

        import tfrd

        generator, count = np.random.default_rng(0), max(recipe.records // 20, 8)
        files = [
            encode(picture(generator, recipe.height, recipe.width), recipe.format, quality=90) for _ in range(count)
        ]
        with tfrd.Writer(path) as writer:
            for number in range(recipe.records):
                writer.write({"x": files[number % count]})
        data, at, lines = path.read_bytes(), 0, []
        while at < len(data):
            size = 16 + struct.unpack_from("<Q", data, at)[0]
            lines.append(f"{at} {size}\n")
            at += size
        path.with_suffix(".idx").write_text("".join(lines))
    return path


def rate_of(batches, batch_size):
    """Records a second, once whatever was made ahead has been taken."""
    for seconds in (SECONDS / 3, SECONDS):
        start, count = time.perf_counter(), 0
        while time.perf_counter() - start < seconds:
            next(batches)
            count += batch_size
    return count / (time.perf_counter() - start)


def tensorflow_batches(name):
    """With its best tools: it decodes only the crop, or at a quarter of the size, and leaves the channels last."""
    import tensorflow as tf

    def decode(record):
        file = tf.io.parse_single_example(record, {"x": tf.io.FixedLenFeature((), tf.string)})["x"]
        if name == "camera":
            return tf.image.resize(tf.io.decode_jpeg(file, 3, ratio=4), (224, 224), antialias=True) / 255
        if name != "imagenet":
            return tf.io.decode_png(file, 3)
        corner, size, _ = tf.image.sample_distorted_bounding_box(
            tf.io.extract_jpeg_shape(file),
            tf.zeros((0, 0, 4)),
            min_object_covered=0,
            area_range=(0.08, 1),
            use_image_if_no_bounding_boxes=True,
        )
        crop = tf.image.resize(tf.io.decode_and_crop_jpeg(file, tf.concat([corner[:2], size[:2]], 0), 3), (224, 224))
        return (tf.image.random_flip_left_right(crop) - np.multiply(MEANS, 255)) * np.divide(1 / 255, DEVIATIONS)

    data = tf.data.TFRecordDataset(str(shard(name))).repeat().shuffle(100).map(decode, tf.data.AUTOTUNE)
    return data.batch(RECIPES[name].batch_size).prefetch(tf.data.AUTOTUNE).as_numpy_iterator()


def dali_batches(name):
    from nvidia.dali import fn, pipeline_def, tfrecord

    @pipeline_def(batch_size=RECIPES[name].batch_size, num_threads=os.cpu_count(), device_id=None)
    def graph():
        file = fn.readers.tfrecord(
            path=str(shard(name)),
            index_path=str(shard(name).with_suffix(".idx")),
            features={"x": tfrecord.FixedLenFeature((), tfrecord.string, "")},
            random_shuffle=True,
            initial_fill=100,
        )["x"]
        if name == "imagenet":
            crop = fn.resize(fn.decoders.image_random_crop(file, device="cpu"), size=(224, 224))
            means, deviations = ([255 * value for value in values] for values in (MEANS, DEVIATIONS))
            return fn.crop_mirror_normalize(crop, mirror=fn.random.coin_flip(), mean=means, std=deviations)
        image = fn.decoders.image(file, device="cpu")
        return fn.normalize(fn.resize(image, size=(224, 224)), mean=0.0, stddev=255.0) if name == "camera" else image

    pipeline = graph()
    pipeline.build()
    while True:
        yield pipeline.run()[0].as_array()


def tfrd_rate(name, cache):
    import tfrd
    from bench.measure import start_daemon

    recipe = RECIPES[name]
    options = {"batch_size": recipe.batch_size, "epochs": None, "last_batch": "drop", "cache": cache}
    features = {"x": f"x | {recipe.steps}"}
    with start_daemon() as daemon, tfrd.Loader(shard(name), features, address=daemon.address, **options) as loader:
        batches = (batch["x"] for batch in loader)
        for _ in range(2 * len(loader) * cache):
            next(batches)
        return rate_of(batches, recipe.batch_size)


def against_peers():
    from bench.measure import header, round_figure, row

    for name in RECIPES:
        shard(name)
    peers = [
        json.loads(subprocess.check_output([python, "-m", __name__, peer], stderr=subprocess.DEVNULL))
        for python, peer in ((sys.executable, "tf.data"), (os.environ["BENCH_DALI_PYTHON"], "DALI"))
    ]
    header("records/s", "tfrd", "tf.data", "DALI", "ratio")
    for name, cache in [(name, False) for name in RECIPES] + [("imagenet", True)]:
        ours, theirs = tfrd_rate(name, cache), [peer[name] for peer in peers]
        row(name + ", cached" * cache, *map(round_figure, [ours, *theirs]), f"{ours / max(theirs):.1f}x")


if __name__ == "__main__":
    open_batches = {"tf.data": tensorflow_batches, "DALI": dali_batches}[sys.argv[1]]
    print(json.dumps({name: rate_of(open_batches(name), recipe.batch_size) for name, recipe in RECIPES.items()}))
