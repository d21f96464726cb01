"""Mixes and buckets, each beside the plain loader on the same records."""

import time

import numpy as np

import tfrd
from bench.measure import header, round_figure, row, start_daemon
from bench.workloads import DATA, WORKLOADS, features, files

ROUNDS, SECONDS = 3, 0.6


def rates(loaders):
    """Rows a second of each. They take turns, so that a slow moment of the machine falls on all alike."""
    best = [0.0] * len(loaders)
    readers = [iter(loader) for loader in loaders]
    for _ in range(ROUNDS):
        for number, batches in enumerate(readers):
            for _ in range(300):  # what was made while it waited
                next(batches)
            start, rows = time.perf_counter(), 0
            while (elapsed := time.perf_counter() - start) < SECONDS:
                rows += next(batches).size
            best[number] = max(best[number], rows / elapsed)
    return best


def slices(name, count):
    """The workload as `count` parts of equal size and unequal weight."""
    size = WORKLOADS[name].records // count
    return [tfrd.Part(files(name), 1 + i % 3, split=f"[{i * size}:{(i + 1) * size}]") for i in range(count)]


def mixes():
    header("workload", "plain, records/s", "3 parts", "200 parts")
    for name in ("mnist", "tabular"):
        with start_daemon() as daemon:
            options = {"batch_size": WORKLOADS[name].batch_size, "epochs": None, "address": daemon.address}
            sources = [files(name), slices(name, 3), slices(name, 200)]
            plain, *mixed = rates([tfrd.Loader(source, features(name), **options) for source in sources])
        row(name, round_figure(plain), *(f"{rate / plain:.0%}" for rate in mixed))


def documents():
    """200,000, of log-normal length: the median is 150 tokens, and one in a hundred has over 1,500."""
    folder = DATA / "documents_raw"
    if not any(folder.glob("part-*d")):
        generator = np.random.default_rng(0)
        with tfrd.Writer(folder / "part", shards=4) as writer:
            for length in np.ceil(generator.lognormal(5, 1, 200_000)).astype(int):
                writer.write({"tokens": generator.integers(1, 30_000, length, np.uint16).tobytes()})
    return folder


def buckets():
    header("batches of 32", "padding", "records/s")
    outputs = {"x": "tokens | raw(uint16) | pad(longest)"}
    size = {"bucket_by": "tokens | raw(uint16) | length"}
    cases = {"plain": {}, "bucket_by": size, "bucket_by, 8 MiB buffer": size | {"shuffle_buffer": "8MiB"}}
    with start_daemon() as daemon:
        for label, options in cases.items():
            with tfrd.Loader(documents(), outputs, address=daemon.address, **options) as loader:
                tokens, cells = np.sum([(np.count_nonzero(batch["x"]), batch["x"].size) for batch in loader], axis=0)
            with tfrd.Loader(documents(), outputs, address=daemon.address, epochs=None, **options) as loader:
                row(label, f"{1 - tokens / cells:.1%}", round_figure(*rates([loader])))
