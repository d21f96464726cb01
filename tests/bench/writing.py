"""tfrd.Writer against a Python loop over TensorFlow's writer, on the rows of the tabular workload."""

import tempfile
import time

import numpy as np

import tfrd
from bench.measure import header, round_figure, row
from bench.workloads import DATA, WORKLOADS


def _rows(columns, count):
    names = list(columns)
    return [
        dict(zip(names, values, strict=True))
        for values in zip(*(columns[n][:count].tolist() for n in names), strict=True)
    ]


def _tensorflow_loop(path, rows):
    import tensorflow as tf

    def feature(value):
        if isinstance(value, int):
            return tf.train.Feature(int64_list=tf.train.Int64List(value=[value]))
        return tf.train.Feature(float_list=tf.train.FloatList(value=[value]))

    with tf.io.TFRecordWriter(path) as writer:
        for values in rows:
            features = tf.train.Features(feature={key: feature(value) for key, value in values.items()})
            writer.write(tf.train.Example(features=features).SerializeToString())


def _by_row(path, rows):
    with tfrd.Writer(path, force=True) as writer:
        for values in rows:
            writer.write(values)


def _by_column(path, columns):
    with tfrd.Writer(path, force=True) as writer:
        writer.write_columns(columns)


def _best_rate(write, data, count):
    seconds = []
    for _ in range(3):
        with tempfile.TemporaryDirectory(dir=DATA) as folder:
            start = time.perf_counter()
            write(f"{folder}/out.tfrecord", data)
            seconds.append(time.perf_counter() - start)
    return count / min(seconds)


def against_tensorflow():
    workload, generator = WORKLOADS["tabular"], np.random.default_rng(0)
    columns = {key: generator.integers(0, 1 << 24, workload.records) for key in workload.integers}
    columns |= {key: generator.random(workload.records) for key in workload.floats}
    rows = _rows(columns, 500_000)
    loop = _best_rate(_tensorflow_loop, rows[:100_000], 100_000)
    header("writer", "rows/s", "ratio")
    for name, rate in (
        ("a loop over `tf.io.TFRecordWriter`", loop),
        ("a loop over `Writer.write`", _best_rate(_by_row, rows, len(rows))),
        ("`Writer.write_columns`", _best_rate(_by_column, columns, workload.records)),
    ):
        row(name, round_figure(rate), f"{rate / loop:.1f}x")
