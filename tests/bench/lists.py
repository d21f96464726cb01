"""Lists, strings and wide tables beside tf.data.

As a program it is one trainer, for measure.run_trainers: python -m bench.lists READER WORKLOAD SETTINGS_AS_JSON."""

import json
import os
import random
import sys
from collections.abc import Callable
from typing import NamedTuple

from bench.measure import header, round_figure, row, run_trainers, start_daemon
from bench.trainer import serve_timing
from bench.workloads import DATA

DISTINCT = 5000  # records, which are written again and again
BUCKETS = 1_000_003
IDS = [f"ids_{k}" for k in range(8)]
WORDS = [f"word_{k}" for k in range(20)]
COUNTS = [f"I{k}" for k in range(1, 14)]
CATEGORIES = [f"C{k}" for k in range(1, 27)]
COLUMNS = [f"column_{k}" for k in range(500)]


class Workload(NamedTuple):
    records: int
    batch_size: int
    make: Callable  # a record's features and feature lists, from a generator
    features: dict
    parse: Callable  # the same arrays, by TensorFlow from a batch of payloads


def make_document(draw):
    length = min(max(int(draw.lognormvariate(5.5, 1)), 8), 4000)
    return {"tokens": [int(128_000 ** draw.random()) for _ in range(length)]}, None


def make_multihot(draw):
    return {key: [draw.getrandbits(22) for _ in range(draw.randint(1, 20))] for key in IDS}, None


def make_strings(draw):
    return {key: f"{draw.getrandbits(draw.randint(8, 48)):x}" for key in WORDS}, None


def make_click(draw):
    counts = {key: draw.expovariate(0.01) for key in COUNTS}
    return counts | {key: f"{draw.getrandbits(32):08x}" for key in CATEGORIES} | {"label": draw.getrandbits(1)}, None


def make_wide(draw):
    return {key: draw.random() for key in COLUMNS}, None


def make_steps(draw):
    steps = range(draw.randint(10, 100))
    return {}, {"item": [draw.getrandbits(20) for _ in steps], "place": [[draw.random()] * 4 for _ in steps]}


def parse_single(tf, payloads, keys, dtype):
    batch = tf.io.parse_example(payloads, dict.fromkeys(keys, tf.io.FixedLenFeature([], dtype)))
    return [batch[key] for key in keys]


def parse_document(tf, payloads):
    wanted = {"tokens": tf.io.FixedLenSequenceFeature([], tf.int64, allow_missing=True)}
    return [tf.cast(tf.io.parse_example(payloads, wanted)["tokens"], tf.int32)]


def parse_multihot(tf, payloads):
    batch = tf.io.parse_example(payloads, dict.fromkeys(IDS, tf.io.RaggedFeature(tf.int64)))
    return [array for ids in batch.values() for array in (ids.row_splits, ids.values)]


def parse_click(tf, payloads):
    wanted = dict.fromkeys(COUNTS, tf.io.FixedLenFeature([], tf.float32))
    wanted |= dict.fromkeys(CATEGORIES, tf.io.FixedLenFeature([], tf.string))
    batch = tf.io.parse_example(payloads, wanted | {"label": tf.io.FixedLenFeature([], tf.int64)})
    hashes = [tf.strings.to_hash_bucket_fast(batch[key], BUCKETS) for key in CATEGORIES]
    return [tf.math.log1p(tf.stack([batch[key] for key in COUNTS], -1)), tf.stack(hashes, -1), batch["label"]]


def parse_steps(tf, payloads):
    wanted = {"item": tf.io.FixedLenSequenceFeature([], tf.int64), "place": tf.io.FixedLenSequenceFeature([4], "float")}
    return list(tf.io.parse_sequence_example(payloads, sequence_features=wanted)[1].values())


WORKLOADS = {
    "documents": Workload(100_000, 32, make_document, {"x": "tokens | pad(longest) | cast(int32)"}, parse_document),
    "multihot": Workload(200_000, 1024, make_multihot, {key: f"{key} | ragged" for key in IDS}, parse_multihot),
    "strings": Workload(
        200_000, 1024, make_strings, {key: key for key in WORDS}, lambda tf, x: parse_single(tf, x, WORDS, "string")
    ),
    "criteo": Workload(
        200_000,
        1024,
        make_click,
        {"dense": "stack(I{1..13}) | log1p", "sparse": f"stack(C*) | hash({BUCKETS})", "label": "label"},
        parse_click,
    ),
    "wide": Workload(
        10_000, 1024, make_wide, {key: key for key in COLUMNS}, lambda tf, x: parse_single(tf, x, COLUMNS, "float")
    ),
    "steps": Workload(
        50_000, 256, make_steps, {key: f"{key} | pad(longest)" for key in ("item", "place")}, parse_steps
    ),
}


def files(name):
    """The workload's shards, which are written the first time. Keys come in a new order in every record."""
    from support import records

    workload, draw = WORKLOADS[name], random.Random(0)
    paths = [DATA / f"lists-{name}/part-{shard}" for shard in range(4)]
    if not paths[-1].exists():
        rows = (workload.make(draw) for _ in range(min(DISTINCT, workload.records // 10)))
        frames = records.frames(records.example(dict(draw.sample(list(a.items()), len(a))), b) for a, b in rows)
        paths[0].parent.mkdir(exist_ok=True)
        for path in paths:
            path.with_suffix(".new").write_bytes(b"".join(draw.choices(frames, k=workload.records // len(paths))))
            path.with_suffix(".new").rename(path)
    return list(map(str, paths))


def read_tfrd(workload, paths, **options):
    import tfrd

    options |= {"batch_size": workload.batch_size, "epochs": None, "last_batch": "drop"}
    for batch in tfrd.Loader(paths, workload.features, **options):
        yield [getattr(value, "values", value) for value in batch.values()]


def read_tensorflow(workload, paths, split):
    """With `split`, a whole pipeline for each core, whose order is not reproducible."""
    import tensorflow as tf

    ways = os.cpu_count() if split else 1

    def branch(number):
        shards = tf.data.Dataset.from_tensor_slices(paths).shard(ways, number)
        batches = tf.data.TFRecordDataset(shards).repeat().shuffle(10_000 // ways).batch(workload.batch_size)
        return batches.map(lambda payloads: tuple(workload.parse(tf, payloads)), tf.data.AUTOTUNE)

    data = tf.data.Dataset.range(ways).interleave(branch, ways, 1, ways, deterministic=False) if split else branch(0)
    return data.prefetch(tf.data.AUTOTUNE).as_numpy_iterator()


def against_tensorflow():
    header("records/s", "tfrd", "tf.data", "ratio")
    for name in WORKLOADS:
        settings = {"program": "bench.lists", "paths": files(name), "seconds": 1}
        peer = max(run_trainers("tf.data", name, split=split, **settings).rate for split in (False, True))
        with start_daemon() as daemon:
            ours = run_trainers("tfrd", name, 1, daemon, **settings).rate
        row(name, round_figure(ours), round_figure(peer), f"{ours / peer:.1f}x")


if __name__ == "__main__":
    settings, workload = json.loads(sys.argv[3]), WORKLOADS[sys.argv[2]]
    seconds = settings.pop("seconds")
    read = read_tfrd if sys.argv[1] == "tfrd" else read_tensorflow
    serve_timing(read(workload, **settings), seconds, workload.batch_size)
