"""tfrd.torch.Dataset against a plain Python dataset that seeks by an offset index and parses with protobuf."""

import os
import struct
import time

import numpy as np

from bench.measure import header, round_figure, row, start_daemon
from bench.workloads import WORKLOADS, features, files

WORKERS, SECONDS = 2, 3


def _offset_index(paths):
    """Rows of a shard's number, a payload's offset and its length."""
    rows = []
    for shard, path in enumerate(paths):
        with open(path, "rb") as file:
            data, at = file.read(), 0
        while at < len(data):
            (length,) = struct.unpack_from("<Q", data, at)
            rows.append((shard, at + 12, length))
            at += length + 16
    return np.array(rows)


class Plain:
    """It checks no CRC, and leaves numbers as Python's, which PyTorch collates fastest."""

    def __init__(self, name):
        from tensorflow.core.example.example_pb2 import Example

        self.parse, self.workload = Example.FromString, WORKLOADS[name]
        self.index = _offset_index(files(name))
        self.descriptors = [os.open(path, os.O_RDONLY) for path in files(name)]

    def __len__(self):
        return len(self.index)

    def __getitem__(self, item):
        shard, offset, length = self.index[item].tolist()
        stored = self.parse(os.pread(self.descriptors[shard], length, offset)).features.feature
        record = {key: stored[key].int64_list.value[0] for key in self.workload.integers}
        record |= {key: stored[key].float_list.value[0] for key in self.workload.floats}
        if self.workload.dtype:
            record["x"] = np.frombuffer(stored["x"].bytes_list.value[0], np.uint8) * np.float32(1 / 255) - 0.5
        return record


def _rate(dataset, batch_size):
    import torch

    sampler = torch.utils.data.RandomSampler(dataset, replacement=True, num_samples=10**9)
    batches = iter(torch.utils.data.DataLoader(dataset, batch_size, sampler=sampler, num_workers=WORKERS))
    for _ in range(4 * WORKERS):
        next(batches)
    start, count = time.perf_counter(), 0
    while time.perf_counter() - start < SECONDS:
        next(batches)
        count += batch_size
    return count / (time.perf_counter() - start)


def dataset():
    import tfrd.torch

    header("workload", "plain Python", "tfrd.torch.Dataset", "ratio")
    with start_daemon() as daemon:
        for name in ("mnist", "tabular"):
            batch_size = WORKLOADS[name].batch_size
            theirs = _rate(Plain(name), batch_size)
            ours = _rate(tfrd.torch.Dataset(files(name), features(name), address=daemon.address), batch_size)
            row(name, round_figure(theirs), round_figure(ours), f"{ours / theirs:.1f}x")
