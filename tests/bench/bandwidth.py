"""How near the workloads of long arrays come to what memory can move."""

import math
import os
import subprocess
from pathlib import Path

import numpy as np

from bench.measure import header, round_figure, row, run_trainers, start_daemon
from bench.workloads import WORKLOADS


def bare_copy(workload, order):
    program = Path(os.environ["TFRD_BUILD"]) / "tests" / "bare_copy"
    size = math.prod(workload.shape) * np.dtype(workload.dtype).itemsize
    action = "scale" if workload.dtype == "uint8" else "copy"
    return float(subprocess.check_output([program, action, order, str(size), str(workload.records)]))


def one_round(name):
    ordered, shuffled = (bare_copy(WORKLOADS[name], order) for order in ("ordered", "shuffled"))
    with start_daemon() as daemon:
        ours = run_trainers("tfrd", name, 1, daemon).rate
    return ours, ordered, shuffled, ours / ordered, ours / shuffled


def against_bare_copy():
    header("workload", "tfrd, records/s", "bare copy in order", "shuffled", "tfrd's share of each")
    for name in ("mnist", "fields", "raw224"):
        *rates, of_ordered, of_shuffled = np.median([one_round(name) for _ in range(7)], axis=0)
        row(name, *map(round_figure, rates), f"{of_ordered:.0%}, {of_shuffled:.0%}")
