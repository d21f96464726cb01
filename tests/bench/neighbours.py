"""What a trainer loses to its neighbours, and how many workers one loop can feed."""

import contextlib
import gzip
import io
import os
import subprocess
import tempfile
import threading
import time
from pathlib import Path

import numpy as np
from PIL import Image
from support.daemon import Daemon, wait_for

import tfrd
from bench.measure import MiB, header, memory_of, round_figure, row
from bench.workloads import DATA

RAW = {"x": "x | raw(uint8)"}
PICTURES = {"x": "picture | image | resize(64, 64)"}


def write_links(folder, rows, shards, compress=bytes):
    """Shards that are all links to one, so that much data costs little to write."""
    folder.mkdir()
    with tfrd.Writer(folder / "rows.tfrecord") as writer:
        for record in rows:
            writer.write(record)
    (folder / "part-0").write_bytes(compress((folder / "rows.tfrecord").read_bytes()))
    (folder / "rows.tfrecord").unlink()
    for number in range(1, shards):
        os.link(folder / "part-0", folder / f"part-{number}")
    return folder


def pages(count, size):
    generator = np.random.default_rng(0)
    return ({"id": i, "x": np.repeat(generator.integers(0, 256, size // 16, np.uint8), 16)} for i in range(count))


def pictures():
    generator = np.random.default_rng(0)
    for i in range(64):
        file = io.BytesIO()
        Image.fromarray(generator.integers(0, 256, (40, 50, 3), np.uint8)).resize((500, 375)).save(file, "JPEG")
        yield {"picture": file.getvalue(), "words": list(range(i % 9))}


@contextlib.contextmanager
def stepping(loaders, pause):
    """Takes batches from each loader on a thread of its own, with a pause after each. Gives their counts."""
    counts, is_over = [0] * len(loaders), threading.Event()

    def step(number):
        for _ in loaders[number]:
            counts[number] += 1
            if is_over.wait(pause):
                return

    threads = [threading.Thread(target=step, args=[number]) for number in range(len(loaders))]
    for thread in threads:
        thread.start()
    yield counts
    is_over.set()
    for thread in threads:
        thread.join()


def batches_beside(daemon, trainer, neighbours, neighbours_pause, seconds):
    """The batches of a trainer whose step takes 10 ms, and the daemon's peak of real memory."""
    peak = 0
    trainer.peek()
    with stepping(neighbours, neighbours_pause), stepping([trainer], 0.01) as counts:
        end = time.monotonic() + seconds
        while time.monotonic() < end:
            time.sleep(0.25)
            peak = max(peak, memory_of(daemon.process.pid, ("Anonymous:",)) + shared_memory(daemon.process.pid))
        count = counts[0]
    for loader in [trainer, *neighbours]:
        loader.close()
    return count, peak


def shared_memory(pid):
    lines = map(str.split, Path(f"/proc/{pid}/status").read_text().splitlines())
    return 1024 * next(int(line[1]) for line in lines if line[0] == "RssShmem:")


def neighbours():
    header("beside", "of its rate alone", "daemon's memory, of its limit")
    with tempfile.TemporaryDirectory(dir=DATA) as name, Daemon("--memory", "640MiB", "--threads", 2) as daemon:
        folder, options = Path(name), {"address": daemon.address, "epochs": None}
        zipped = write_links(folder / "gzip", pages(16384, 4096), 24, lambda data: gzip.compress(data, 1))
        plain = write_links(folder / "plain", pages(16384, 4096), 2)
        photos = write_links(folder / "photos", pictures(), 32)

        def on_gzip(seed):
            return tfrd.Loader(zipped, RAW, batch_size=128, seed=seed, shuffle_buffer="256MiB", **options)

        def light():
            return tfrd.Loader(plain, RAW, batch_size=4096, **options)

        def heavy(**more):
            return [tfrd.Loader(photos, PICTURES | more, batch_size=256, cache=False, **options)]

        def compare(what, alone, trainer, others, pause, seconds):
            count, peak = batches_beside(daemon, trainer, others, pause, seconds)
            row(what, f"{count / alone:.2f}", f"{peak / (640 * MiB):.2f}")

        alone, _ = batches_beside(daemon, on_gzip(0), [], 0, 12)
        compare("7 slow trainers on gzip", alone, on_gzip(0), [on_gzip(seed) for seed in range(1, 8)], 0.25, 12)
        alone, _ = batches_beside(daemon, light(), [], 0, 4)
        compare("a trainer that decodes at full speed", alone, light(), heavy(), 0, 4)
        compare("the same, with a ragged output", alone, light(), heavy(words="words | ragged"), 0, 4)


def seconds_by_thread(pid):
    """CPU time of the loop, and of the workers that fill batches."""
    loop = fill = 0
    for task in Path(f"/proc/{pid}/task").iterdir():
        seconds = int((task / "schedstat").read_text().split()[0]) / 1e9
        loop += seconds if task.name == str(pid) else 0
        fill += seconds if (task / "comm").read_text().strip() == "tfrd-fill" else 0
    return np.array([loop, fill])


def loop_and_fill_seconds(source, expression, batch_size, threads, trainers):
    """Over two seconds in which each trainer, a `tfrd bench`, takes batches as fast as they come."""
    with Daemon("--threads", threads, "--memory", "4GiB") as daemon, contextlib.ExitStack() as stack:
        for seed in range(trainers):
            command = ["tfrd", "bench", source, "-f", f"x={expression}", "-b", batch_size, "--seconds", 60]
            command += ["--seed", seed, "--cache", "false", "--address", daemon.address]
            trainer = stack.enter_context(subprocess.Popen(list(map(str, command)), stdout=subprocess.DEVNULL))
            stack.callback(trainer.kill)
        wait_for(lambda: sum(seen["records"] > 0 for seen in daemon.status()["trainers"]) == trainers, "batches")
        time.sleep(1)  # in which the slots get their pages
        before = seconds_by_thread(daemon.process.pid)
        time.sleep(2)
        return seconds_by_thread(daemon.process.pid) - before


def loop_share():
    """The loop is one thread, so it can feed as many workers as their CPU time is a multiple of its own."""
    header("batches", "2 workers, 1 trainer", "16 workers, 8 trainers")
    with tempfile.TemporaryDirectory(dir=DATA) as name:
        folder = Path(name)
        small = write_links(folder / "small", pages(50_000, 784), 4)
        large = write_links(folder / "large", pages(4096, 16384), 4)
        photos = write_links(folder / "photos", pictures(), 32)
        scaled = "x | raw(uint8) | scale(1/255)"
        for what, *reading in [
            ("32 records of 784 bytes, scaled", small, scaled, 32),
            ("256 of the same", small, scaled, 256),
            ("100 records of 16 KiB", large, RAW["x"], 100),
            ("64 JPEGs, decoded", photos, PICTURES["x"], 64),
        ]:
            spent = [loop_and_fill_seconds(*reading, *crowd) for crowd in ((2, 1), (16, 8))]
            row(what, *(f"{loop / (loop + fill):.1%} / {round_figure(fill / loop)}" for loop, fill in spent))
