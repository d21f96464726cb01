"""One process that takes batches as fast as it can: python -m bench.trainer READER WORKLOAD SETTINGS_AS_JSON.

Every reader gives NumPy arrays of the same types and shapes, shuffled and without end. After a warm-up it prints a line
and waits for one, so that several trainers are timed together; it then prints its records, seconds and CPU seconds.
"""

import json
import os
import struct
import sys
import time
from pathlib import Path

import numpy as np

from bench.workloads import WORKLOADS, features


def peer_buffer(workload):
    return 1000 if len(workload.shape) == 3 else 10_000


def read_tfrd(name, paths, warm=False, **options):
    import tfrd

    if name == "tokens_gz":
        options.setdefault("shuffle_buffer", "128MiB")  # less than the data, so that inflating is timed
    loader = tfrd.Loader(
        paths, features(name), batch_size=WORKLOADS[name].batch_size, epochs=None, cache=warm, **options
    )
    batches = map(dict.values, loader)
    for _ in range(len(loader) if warm else 0):
        next(batches)
    return batches


def read_tensorflow(name, paths, split=False, service=None):
    """With `split`, a whole pipeline for each core, whose order is not reproducible."""
    import tensorflow as tf

    workload, auto = WORKLOADS[name], tf.data.AUTOTUNE
    wanted = dict.fromkeys(workload.integers, tf.io.FixedLenFeature([], tf.int64))
    wanted |= dict.fromkeys(workload.floats, tf.io.FixedLenFeature([], tf.float32))
    if workload.shape:
        is_tokens = workload.kind == "tokens"
        wanted["x"] = (
            tf.io.FixedLenFeature(workload.shape, tf.int64) if is_tokens else tf.io.FixedLenFeature([], tf.string)
        )

    def parse(payloads):
        batch = tf.io.parse_example(payloads, wanted)
        if workload.dtype:
            batch["x"] = tf.reshape(tf.io.decode_raw(batch["x"], workload.dtype), [-1, *workload.shape])
        if workload.kind == "jpeg":
            batch["x"] = tf.image.resize(tf.io.decode_jpeg(batch["x"], channels=3), workload.shape[:2])
        if workload.dtype == "uint8" or workload.kind == "jpeg":
            batch["x"] = tf.cast(batch["x"], tf.float32) / 255 - 0.5
        return batch

    ways = os.cpu_count() if split else 1

    def branch(number):
        shards = tf.data.Dataset.from_tensor_slices(paths).shard(ways, number)
        payloads = tf.data.TFRecordDataset(shards, "GZIP" if name.endswith("_gz") else None).repeat()
        payloads = payloads.shuffle(peer_buffer(workload) // ways)
        if workload.kind == "jpeg":
            return payloads.map(parse, auto).batch(workload.batch_size)
        return payloads.batch(workload.batch_size).map(parse, auto)

    data = tf.data.Dataset.range(ways).interleave(branch, ways, 1, ways, deterministic=False) if split else branch(0)
    if service:
        distribute = tf.data.experimental.service.distribute
        data = data.prefetch(auto).apply(distribute("parallel_epochs", service, compression=None))
    options = tf.data.Options()
    options.autotune.ram_budget = 2 << 30  # or each of several trainers may take half of the machine
    return map(dict.values, data.prefetch(auto).with_options(options).as_numpy_iterator())


def write_dali_index(path):
    index, lines = Path(f"{path}.idx"), []
    with open(path, "rb") as shard:
        while not index.exists() and (header := shard.read(8)):
            size = struct.unpack("<Q", header)[0] + 16
            lines.append(f"{shard.seek(size - 8, os.SEEK_CUR) - size} {size}\n")
    if lines:
        index.write_text("".join(lines))
    return str(index)


def read_dali(name, paths, copies=None):
    """`copies` are local ones of shards that lie in a bucket, to make DALI's index from."""
    from nvidia import dali

    workload, fixed = WORKLOADS[name], dali.tfrecord.FixedLenFeature
    wanted = {key: fixed([], dali.tfrecord.int64, 0) for key in workload.integers}
    wanted |= {key: fixed([], dali.tfrecord.float32, 0.0) for key in workload.floats}
    wanted |= {"x": fixed([], dali.tfrecord.string, "")} if workload.shape else {}
    with dali.Pipeline(workload.batch_size, os.cpu_count(), None) as pipeline:
        indexes = list(map(write_dali_index, copies or paths))
        shuffling = {"random_shuffle": True, "initial_fill": peer_buffer(workload)}
        batch = dali.fn.readers.tfrecord(path=paths, index_path=indexes, features=wanted, **shuffling)
        if workload.dtype:
            dtype = dali.types.UINT8 if workload.dtype == "uint8" else dali.types.FLOAT
            batch["x"] = dali.fn.reinterpret(batch["x"], dtype=dtype, shape=workload.shape)
        if workload.kind == "jpeg":
            batch["x"] = dali.fn.resize(dali.fn.decoders.image(batch["x"]), size=workload.shape[:2], antialias=False)
        if workload.dtype == "uint8" or workload.kind == "jpeg":
            batch["x"] = dali.fn.normalize(batch["x"], mean=127.5, stddev=255.0)
        pipeline.set_outputs(*batch.values())
    pipeline.build()
    while True:
        yield [output.as_array() for output in pipeline.run()]


def take(batches, seconds, rows):
    """Reads a byte of each page of every large array, so that no reader gains by leaving its memory untouched."""
    count, start, cpu = 0, time.perf_counter(), time.process_time()
    while (elapsed := time.perf_counter() - start) < seconds:
        for array in next(batches):
            if array.nbytes > 1 << 14:
                array.ravel().view(np.uint8)[::4096].max()
        count += rows or len(array)
    return count, elapsed, time.process_time() - cpu


def serve_timing(batches, seconds, rows=None):
    """Follows measure.run_trainers, and ends the process. `rows` is a batch's, where its last array is not as long."""
    next(batches)
    take(batches, seconds / 4, rows)
    print(flush=True)
    input()
    take(batches, seconds / 4, rows)  # uses up what was prefetched while it waited
    print(flush=True)
    print(json.dumps(take(batches, seconds, rows)), flush=True)
    input()
    os._exit(0)


if __name__ == "__main__":
    settings = json.loads(sys.argv[3])
    seconds = settings.pop("seconds")
    read = {"tfrd": read_tfrd, "tf.data": read_tensorflow, "DALI": read_dali}[sys.argv[1]]
    serve_timing(read(sys.argv[2], **settings), seconds)
