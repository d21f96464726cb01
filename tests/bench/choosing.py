"""What choosing records costs beside a plain loader, and packed tokens beside tf.data."""

import itertools
import os
import shutil
import threading
import time

import numpy as np

import tfrd
from bench.measure import MiB, header, memory_of, round_figure, row, start_daemon
from bench.workloads import DATA, WORKLOADS, features, files

ROW, ROWS, END = 2048, 8, 1


def seconds_of(action):
    start = time.perf_counter()
    action()
    return time.perf_counter() - start


def rate_of(batches, size_of, seconds=0.5):
    """Of an endless iterator, once it is under way."""
    for span in (seconds / 3, seconds):
        start, count = time.perf_counter(), 0
        while (elapsed := time.perf_counter() - start) < span:
            count += size_of(next(batches))
    return count / elapsed


def loader_rate(*arguments, **options):
    with tfrd.Loader(*arguments, epochs=None, **options) as loader:
        return rate_of(iter(loader), lambda batch: batch.size)


def open_seconds(*arguments, **options):
    return seconds_of(lambda: tfrd.Loader(*arguments, **options).close())


def speeds(name, condition, options):
    choices = [{}, {"split": "[:50%]"}, {"where": condition}]
    rounds = [[loader_rate(files(name), features(name), **options, **choice) for choice in choices] for _ in range(3)]
    plain, *chosen = np.median(rounds, axis=0)
    return [round_figure(plain), *(f"{rate / plain:.0%}" for rate in chosen)]


def where_costs(name, key, options):
    """In epochs of the key alone, over and above a plain open. A new constant makes each first pass a real one."""
    source, conditions = files(name), [f"{key} != {-time.time_ns() - i}" for i in range(7)]
    epoch = WORKLOADS[name].records / max(loader_rate(source, [key], **options) for _ in range(2))
    plain = np.median([open_seconds(source, [key], **options) for _ in conditions])
    passes = [[open_seconds(source, [key], where=where, **options) for where in conditions] for _ in range(2)]
    return [f"{(np.median(times) - plain) / epoch:.2f}" for times in passes]


def share_read(name, options):
    with start_daemon() as daemon:
        with tfrd.Loader(
            files(name), features(name), split="[40%:41%]", **options | {"address": daemon.address}
        ) as loader:
            for _ in loader:
                pass
            status = daemon.status()
        return f"{status['work']['bytes_loaded'] / status['datasets'][0]['bytes']:.1%}"


def indices_cost(name, options):
    """The open of 10 million, in epochs over them."""
    indices = np.random.default_rng(0).integers(0, WORKLOADS[name].records, 10_000_000)
    seconds = min(open_seconds(files(name), features(name), indices=indices, **options) for _ in range(2))
    return f"{seconds * loader_rate(files(name), features(name), indices=indices, **options) / len(indices):.2f}"


def choices():
    header(
        *("workload", "plain records/s", "half by split", "half by where", "first where, in epochs", "repeated"),
        *("bytes read for a 1% slice", "open of 10 million indices, in epochs"),
    )
    for name, key, condition in (("mnist", "label", "label < 4"), ("tabular", "id", "id | hash(2) == 0")):
        with start_daemon() as daemon:
            options = {"batch_size": WORKLOADS[name].batch_size, "address": daemon.address}
            with tfrd.Loader(files(name), **options):  # keeps the indexes loaded for every open alike
                cells = [*speeds(name, condition, options), *where_costs(name, key, options)]
                row(name, *cells, share_read(name, options), indices_cost(name, options))


def documents(name, count, median, shards):
    """Tokens in int64 lists of log-normal length. They are written the first time."""
    if not (found := sorted(map(str, (DATA / name).glob("part-*d")))):
        generator = np.random.default_rng(0)
        offsets = np.append(0, (1 + generator.lognormal(np.log(median), 1, count).astype(int)).cumsum())
        tokens = (50_000 ** generator.random(offsets[-1])).astype(np.int64) + END
        with tfrd.Writer(DATA / name / "part", shards=shards) as writer:
            writer.write_columns({"tokens": tfrd.Ragged(offsets, tokens)})
        return documents(name, count, median, shards)
    return found


def tensorflow_rows(paths, ways, parsed_at_once, numbers):
    """Parses many documents at once, ends each, joins them and cuts batches of rows from the run, in `ways` pipelines.
    A ragged concat is the fastest way found to end them: a scatter, a gather and a split were tried too."""
    import tensorflow as tf

    def join(serialized):
        wanted = {"tokens": tf.io.RaggedFeature(tf.int64, row_splits_dtype=tf.int32)}
        tokens = tf.io.parse_example(serialized, wanted)["tokens"]
        ended = tf.concat([tokens, tf.fill([parsed_at_once, 1], np.int64(END))], axis=1)
        if not numbers:
            return (ended.values,)
        return ended.values, tf.ragged.range(ended.row_lengths(), row_splits_dtype=tf.int32).values

    def cut(tokens, places=None):
        tokens = tf.reshape(tokens, (ROWS, ROW))
        if places is None:
            return (tokens,)
        positions = tf.minimum(tf.reshape(places, (ROWS, ROW)), tf.range(ROW))
        return tokens, tf.cumsum(tf.cast(positions == 0, tf.int32), axis=1), positions

    def branch(number):
        records = tf.data.TFRecordDataset(tf.data.Dataset.from_tensor_slices(paths).shard(ways, number)).repeat()
        runs = records.shuffle(10_000 // ways).batch(parsed_at_once, drop_remainder=True).map(join, auto)
        return runs.rebatch(ROWS * ROW, drop_remainder=True).map(cut, auto)

    auto = tf.data.AUTOTUNE
    data = tf.data.Dataset.range(ways).interleave(branch, ways, 1, ways, deterministic=False) if ways > 1 else branch(0)
    return data.prefetch(auto).as_numpy_iterator()


def tensorflow_rate(*arguments):
    batches = tensorflow_rows(*arguments)
    next(batches)
    return rate_of(batches, lambda _: ROWS * ROW, 1.2)


def packed():
    paths = documents("documents", 100_000, 250, 8)
    header("outputs", "packing", "padding", "tfrd tokens/s", "tf.data tokens/s", "ratio")
    for numbers in (False, True):
        forms = itertools.product((1, os.cpu_count()), (256, 1024))
        theirs = max(tensorflow_rate(paths, ways, at_once, numbers) for ways, at_once in forms)
        for packing, steps in (("split", ""), ("whole", f" | truncate({ROW - 1})")):
            outputs = {"x": f"tokens{steps} | append({END}) | pack({ROW})"}
            outputs |= {"segments": "@segments(x)", "positions": "@positions(x)"} if numbers else {}
            with start_daemon() as daemon:
                options = {"batch_size": ROWS, "packing": packing, "address": daemon.address}
                with tfrd.Loader(paths, outputs, **options) as loader:
                    padding = sum(int((batch["x"] == 0).sum()) for batch in loader) / loader.records / ROW
                    ours = max(loader_rate(paths, outputs, **options) for _ in range(2)) * ROW * (1 - padding)
            label = "tokens, segments, positions" if numbers else "tokens"
            row(label, packing, f"{padding:.2%}", round_figure(ours), round_figure(theirs), f"{ours / theirs:.1f}x")


def first_batch(daemon, source, packing):
    """Its seconds, the daemon's peak memory meanwhile, and the rows of an epoch."""
    peaks, is_over = [], threading.Event()

    def watch():
        while not is_over.wait(0.02):
            peaks.append(memory_of(daemon.process.pid))

    watcher, start = threading.Thread(target=watch), time.perf_counter()
    watcher.start()
    try:
        options = {"packing": packing, "shuffle_buffer": "64MiB", "address": daemon.address}
        with tfrd.Loader(source, {"x": f"tokens | pack({ROW})"}, **options) as loader:
            loader.peek()
            return time.perf_counter() - start, max(peaks), loader.records
    finally:
        is_over.set()
        watcher.join()


def many_lengths():
    """100 million records: one shard of a million short ones, under 100 names."""
    (shard,) = documents("short", 1_000_000, 3, 1)
    folder = DATA / "short" / "linked"
    folder.mkdir(exist_ok=True)
    for link in (folder / f"part-{i}" for i in range(100)):
        if not link.exists():
            link.symlink_to(shard)
    header("packing", "rows", "first batch of a first open", "of a later daemon's", "peak memory, of 128 MiB allowed")
    for packing in ("split", "whole"):
        shutil.rmtree(DATA / "cache/tfrd/measures", ignore_errors=True)
        runs = []
        for _ in range(2):
            with start_daemon("--memory", "128MiB") as daemon:
                runs.append(first_batch(daemon, folder, packing))
        (first, peak, rows), (later, later_peak, _) = runs
        row(packing, f"{rows:,}", f"{first:.1f} s", f"{later:.1f} s", f"{max(peak, later_peak) / MiB:.0f} MiB")
    shutil.rmtree(DATA / "cache/tfrd/measures")
