"""The first scan, from the page cache."""

import os
import shutil
import subprocess
import time

from bench.measure import header, round_figure, row
from bench.workloads import DATA, files


def time_scan(paths):
    cache, best = DATA / "scan-cache", float("inf")
    for _ in range(3):
        start = time.perf_counter()
        command = ["tfrd", "index", *paths]
        subprocess.run(command, env=os.environ | {"XDG_CACHE_HOME": str(cache)}, check=True, capture_output=True)
        best = min(best, time.perf_counter() - start)
        shutil.rmtree(cache)
    return best


def first_scan():
    header("workload", "shards", "stored MB/s")
    for name, count in (("tabular", 8), ("clicks", 8), ("tokens_gz", 8), ("tabular", 1), ("fields", 1)):
        paths = files(name)
        if count == 1:
            with open(DATA / "joined", "wb") as joined:
                subprocess.run(["cat", *paths], stdout=joined, check=True)
            paths = [DATA / "joined"]
        row(name, count, round_figure(sum(map(os.path.getsize, paths)) / time_scan(paths) / 1e6))
    (DATA / "joined").unlink()
