"""The first scan, from the page cache."""

import os
import shutil
import subprocess
import time

from bench.measure import header, row
from bench.workloads import DATA, files


def time_scan(paths, prefix=()):
    cache, best = DATA / "scan-cache", float("inf")
    for _ in range(3):
        start = time.perf_counter()
        command = [*prefix, "tfrd", "index", *paths]
        subprocess.run(command, env=os.environ | {"XDG_CACHE_HOME": str(cache)}, check=True, capture_output=True)
        best = min(best, time.perf_counter() - start)
        shutil.rmtree(cache)
    return best


def first_scan():
    header("workload", "shards", "stored MB/s", "times one core")
    one_core = ["taskset", "--cpu-list", str(min(os.sched_getaffinity(0)))]
    for name, count in (("tabular", 8), ("clicks", 8), ("tokens_gz", 8), ("tabular", 1), ("fields", 1)):
        paths = files(name)
        if count == 1:
            with open(DATA / "joined", "wb") as joined:
                subprocess.run(["cat", *paths], stdout=joined, check=True)
            paths = [DATA / "joined"]
        seconds = time_scan(paths)
        rate = sum(map(os.path.getsize, paths)) / seconds / 1e6
        row(name, count, f"{rate:,.0f}", f"{time_scan(paths, one_core) / seconds:.1f}x")
    (DATA / "joined").unlink()
