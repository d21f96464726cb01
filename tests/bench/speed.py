"""Throughput beside tf.data and DALI, and how long a trainer ever waits."""

import math
import os
import time
from pathlib import Path

from support.daemon import wait_for

import tfrd
from bench.measure import MiB, best_of_tensorflow, cpu_seconds, header, round_figure, row, run_trainers, start_daemon
from bench.workloads import WORKLOADS, features, files


def draw_chart(ratios, path):
    left, unit, step = 110, 480 / math.ceil(max(ratios.values())), 26
    height = step * len(ratios) + 44
    shapes = [
        f'<rect width="660" height="{height}" fill="white"/>',
        '<text x="10" y="20">One trainer: records/s over the faster of tf.data and DALI</text>',
    ]
    for i, (name, ratio) in enumerate(ratios.items()):
        top = 34 + i * step
        shapes += [
            f'<text x="{left - 8}" y="{top + 14}" text-anchor="end">{name}</text>',
            f'<rect x="{left}" y="{top}" width="{ratio * unit:.0f}" height="19" fill="#3b78b5"/>',
            f'<text x="{left + ratio * unit + 6:.0f}" y="{top + 14}">{ratio:.1f}x</text>',
        ]
    shapes.append(f'<path d="M{left + unit:.0f} 30V{height - 10}" stroke="#c33"/>')
    font = 'font-family="sans-serif" font-size="13"'
    opening = f'<svg xmlns="http://www.w3.org/2000/svg" width="660" height="{height}" {font}>'
    path.write_text("\n".join([opening, *shapes, "</svg>\n"]))


def against_peers():
    def cell(result):
        return (
            f"{round_figure(result.rate)} / {round_figure(result.cpu)} / {result.memory / MiB:,.0f}" if result else "-"
        )

    ratios = {}
    for count in (1, 4):
        header(f"{count} trainer{'s' * (count > 1)}", "tfrd", "tf.data", "DALI", "ratio")
        for name in WORKLOADS:
            peers = [
                best_of_tensorflow(name, count),
                None if name.endswith("_gz") else run_trainers("DALI", name, count),
            ]
            for warm in (False, True)[: 1 + (name == "jpeg")]:
                with start_daemon() as daemon:
                    ours = run_trainers("tfrd", name, count, daemon, warm=warm)
                label, ratio = name + ", cached" * warm, ours.rate / max(peer.rate for peer in peers if peer)
                ratios.setdefault(label, ratio)
                row(label, cell(ours), *map(cell, peers), f"{ratio:.1f}x")
        print()
    draw_chart(ratios, Path(os.environ["TFRD_BUILD"]).parent / "speed.svg")


def longest_wait(loader, steps):
    """Of a trainer that takes 10 ms a step, after its first batch."""
    batches, longest = iter(loader), 0
    next(batches)
    for _ in range(steps):
        time.sleep(0.01)
        start = time.perf_counter()
        next(batches)
        longest = max(longest, time.perf_counter() - start)
    return longest


def first_batch(name, options):
    """From a new daemon, which has nothing in memory."""
    with start_daemon() as daemon:
        start = time.perf_counter()
        with tfrd.Loader(files(name), features(name), address=daemon.address, **options) as loader:
            loader.peek()
            return time.perf_counter() - start


def latency():
    header("workload", "first batch: median, worst", "longest wait", "daemon's CPU while slots are full")
    for name, workload in WORKLOADS.items():
        options = {"batch_size": workload.batch_size, "epochs": None, "cache": False}
        first_batch(name, options)  # makes the index, and fills the page cache
        times = sorted(1000 * first_batch(name, options) for _ in range(5))
        with start_daemon() as daemon:
            # From shortly before an epoch's end, with a small buffer, so that both kinds of boundary are crossed.
            # Images come in batches that the cores can decode in a step.
            options |= {"shuffle_buffer": "32MiB"} | ({"batch_size": 8} if workload.kind == "jpeg" else {})
            with tfrd.Loader(files(name), features(name), address=daemon.address, **options) as loader:
                position = max(loader.records - 150 * options["batch_size"], 1)
                loader.load_state_dict(loader.state_dict() | {"position": position, "lanes": 1})
                wait = longest_wait(loader, 300)
                wait_for(
                    lambda d=daemon: (
                        d.status()["work"]["blocks_loaded"] == (time.sleep(0.3) or d.status()["work"]["blocks_loaded"])
                    ),
                    "rest",
                )
                before = cpu_seconds(daemon.process.pid)
                time.sleep(1)
                idle = cpu_seconds(daemon.process.pid) - before
        row(name, f"{times[2]:,.0f} ms, {times[-1]:,.0f} ms", f"{wait * 1000:.1f} ms", f"{idle:.2%}")
