"""Times trainers, and prints tables."""

import contextlib
import json
import os
import subprocess
import sys
import time
from pathlib import Path
from typing import NamedTuple

from support.daemon import Daemon

from bench.workloads import DATA, files

MiB = 2**20


class Result(NamedTuple):
    rate: float  # records a second, of all trainers together
    cpu: float  # seconds for a million records, of the trainers and the daemon
    memory: int  # peak bytes, without the page cache


def start_daemon(*arguments):
    """With indexes that last from run to run."""
    return Daemon(*arguments, env={"XDG_CACHE_HOME": str(DATA / "cache")})


def cpu_seconds(pid):
    tasks = Path(f"/proc/{pid}/task").glob("*/schedstat")
    return sum(int(task.read_text().split()[0]) for task in tasks) / 1e9


def memory_of(pid, fields=("Pss_Anon:", "Pss_Shmem:")):
    """Shared pages are divided among those who map them."""
    lines = map(str.split, Path(f"/proc/{pid}/smaps_rollup").read_text().splitlines())
    return 1024 * sum(int(line[1]) for line in lines if line[0] in fields)


def run_trainers(reader, name, count=1, daemon=None, seconds=2, program="bench.trainer", **settings):
    python = os.environ["BENCH_DALI_PYTHON"] if reader == "DALI" else sys.executable
    settings = {"paths": settings.pop("paths", None) or files(name), "seconds": seconds, **settings}
    if daemon:
        settings.setdefault("address", daemon.address)
    with contextlib.ExitStack() as stack:
        trainers = []
        for seed in range(count):
            command = [
                python,
                "-m",
                program,
                reader,
                name,
                json.dumps(settings | ({"seed": seed} if daemon else {})),
            ]
            pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.DEVNULL, "bufsize": 0}
            trainers.append(stack.enter_context(subprocess.Popen(command, **pipes)))
            stack.callback(trainers[-1].kill)
        pids = [process.pid for process in trainers + ([daemon.process] if daemon else [])]
        assert all([trainer.stdout.readline() for trainer in trainers]), f"{reader} failed on {name}"
        for trainer in trainers:
            trainer.stdin.write(b"\n")
        for trainer in trainers:
            trainer.stdout.readline()
        start, before, peak = time.perf_counter(), cpu_seconds(pids[-1]), 0
        for _ in range(3):
            time.sleep(seconds / 4)
            peak = max(peak, sum(map(memory_of, pids)))
        cores = (cpu_seconds(pids[-1]) - before) / (time.perf_counter() - start) if daemon else 0
        reports = [json.loads(trainer.stdout.readline()) for trainer in trainers]
    rate = sum(records / elapsed for records, elapsed, _ in reports)
    return Result(rate, (cores + sum(cpu / elapsed for _, elapsed, cpu in reports)) * 1e6 / rate, peak)


def best_of_tensorflow(name, count=1, **settings):
    return max(run_trainers("tf.data", name, count, split=split, **settings) for split in (False, True))


def row(*cells):
    print("|", " | ".join(map(str, cells)), "|", flush=True)


def header(*cells):
    row(*cells)
    print("|---" * len(cells) + "|")


def round_figure(value):
    return f"{float(f'{value:.3g}'):,.0f}" if value >= 100 else f"{value:.2g}"
