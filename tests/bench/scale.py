"""Many trainers, more data than memory, and very many shards."""

import os
import shutil
import statistics
import tempfile
import time
from pathlib import Path

from support import records
from support.daemon import Daemon

import tfrd
from bench.measure import MiB, header, memory_of, round_figure, row, run_trainers, start_daemon
from bench.workloads import DATA, features, files


def sharing():
    header("trainers", "daemon's memory, slots aside", "blocks inflated")
    for count in (1, 8):
        with start_daemon() as daemon:
            options = {"batch_size": 64, "address": daemon.address}
            loaders = [tfrd.Loader(files("tokens_gz"), features("tokens_gz"), seed=s, **options) for s in range(count)]
            for _ in zip(*loaders, strict=True):
                pass
            status = daemon.status()
            lines = map(str.split, Path(f"/proc/{daemon.process.pid}/status").read_text().splitlines())
            resident = 1024 * sum(int(line[1]) for line in lines if line[0] in ("RssAnon:", "RssShmem:"))
            row(count, f"{(resident - status['memory']['slots']) / MiB:.0f} MiB", status["work"]["blocks_inflated"])


def forget(paths):
    for path in paths:
        with open(path, "rb") as file:
            os.fdatasync(file.fileno())
            os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)


def read_in_order(paths):
    buffer = bytearray(4 * MiB)
    for path in paths:
        with open(path, "rb", buffering=0) as file:
            while file.readinto(buffer):
                pass


def huge():
    """1,576,000 records of 64 x 64 float32, in 252 copies of the shards of `fields` and a part of one more."""
    count, originals = 1_576_000, files("fields")
    with tempfile.TemporaryDirectory(dir=DATA) as folder:
        paths = [shutil.copyfile(originals[i % 8], f"{folder}/part-{i}") for i in range(253)]
        with open(paths[-1], "r+b") as last:
            for _ in range(count - 252 * 6250):
                last.seek(int.from_bytes(last.read(8), "little") + 8, os.SEEK_CUR)
            last.truncate()
        plain, shuffled, peak = [], [], 0
        with Daemon() as daemon:
            for _ in range(2):
                with tfrd.Loader(paths, features("fields"), batch_size=100, address=daemon.address) as loader:
                    forget(paths)
                    start, seen = time.perf_counter(), 0
                    for step, batch in enumerate(loader):
                        seen += batch.size
                        peak = max(peak, memory_of(daemon.process.pid)) if step % 2000 == 0 else peak
                    shuffled.append(seen / (time.perf_counter() - start))
                assert seen == count
                forget(paths)
                start = time.perf_counter()
                read_in_order(paths)
                plain.append(count / (time.perf_counter() - start))
            budget = daemon.status()["memory"]
        forget(paths)
        peer = run_trainers("tf.data", "fields", paths=paths, seconds=6, split=True).rate
    header("reader", "records/s, each run", "mean, of reading in order")
    for name, rates in (("read() in order", plain), ("tfrd, shuffled", shuffled), ("tf.data, 6 s", [peer])):
        row(name, ", ".join(map(round_figure, rates)), f"{statistics.mean(rates) / statistics.mean(plain):.2f}")
    print(f"\nThe daemon's own memory peaked at {peak / MiB:.0f} MiB, in a budget of {budget['limit'] / MiB:,.0f} MiB.")


def many_shards():
    shard = b"".join(records.frames(records.example({"id": i, "x": bytes(100)}) for i in range(10)))

    def open_and_read(source):
        with Daemon() as daemon:
            start = time.perf_counter()
            with tfrd.Loader(source, ["id"], batch_size=1024, address=daemon.address) as loader:
                opened = time.perf_counter()
                assert sum(batch.size for batch in loader) == loader.records
                return opened - start, time.perf_counter() - opened, loader.records

    header("data", "records", "first open", "an epoch")
    with tempfile.TemporaryDirectory(dir=DATA) as folder:
        for name, shards, copies in (("a", 10_000, 1), ("b", 100_000, 1), ("c", 8, 10_000), ("d", 8, 100_000)):
            os.mkdir(f"{folder}/{name}")
            for number in range(shards):
                Path(folder, name, f"part-{number}").write_bytes(shard * copies)
            os.sync()
            scan, epoch, count = min(open_and_read(f"{folder}/{name}") for _ in range(2 if copies == 1 else 5))
            row(f"{shards:,} shards", f"{count:,}", f"{scan:.3f} s", f"{epoch:.2f} s")
