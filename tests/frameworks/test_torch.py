"""PyTorch and torchrun."""

import json
import os
import subprocess
import sys
import warnings
from pathlib import Path

import pytest
import torch
from support.daemon import free_port
from support.reading import ids

import tfrd
import tfrd.torch

HERE = Path(__file__).parent
EXAMPLES = HERE.parents[1] / "client/examples"
TORCHRUN = [sys.executable, "-m", "torch.distributed.run", "--master-addr=127.0.0.1"]


def test_batches_are_plain_dicts_of_tensors_that_outlive_their_slots(daemon, numbered):
    features = {"id": "id", "list": "list | ragged", "record": "@record"}
    batches = list(tfrd.torch.Loader(numbered, features, batch_size=4, shuffle=False, prefetch=1))
    first = batches[0]
    assert type(first) is dict and first["id"].add_(1).tolist() == [1, 2, 3, 4]
    assert isinstance(first["list"].values, torch.Tensor) and first["list"].to("cpu").tolist() == [
        [],
        [1],
        [2, 2],
        [3] * 3,
    ]
    assert type(first["record"]) is list and type(first["record"][0]) is bytes
    assert ids(batches[1:]) == list(range(4, 1000))


def test_inside_a_dataloader_with_workers_it_refuses(daemon, numbered):
    loader = tfrd.torch.Loader(numbered, ["id"])
    assert sorted(ids(torch.utils.data.DataLoader(loader, batch_size=None))) == list(range(1000))
    with pytest.raises(tfrd.UsageError, match="repeat"):
        list(torch.utils.data.DataLoader(loader, batch_size=None, num_workers=2))


class Rows(torch.utils.data.IterableDataset):
    """Opens a plain loader in each worker, and gives its records or else its warning."""

    def __init__(self, source, place):
        self.source, self.place = source, place

    def __iter__(self):
        with warnings.catch_warnings(record=True) as said:
            warnings.simplefilter("always")
            seen = ids(tfrd.Loader(self.source, ["id"], **self.place(torch.utils.data.get_worker_info().id)))
        return iter([str(warning.message) for warning in said] or seen)


def test_a_plain_loader_in_workers_warns_unless_each_has_a_rank(daemon, numbered):
    def read(place):
        return list(torch.utils.data.DataLoader(Rows(numbered, place), batch_size=None, num_workers=2))

    for place in ({}, {"rank": "auto"}, {"rank": 1, "world_size": 2}):
        assert any("repeats the same records" in str(item) for item in read(lambda _, place=place: place))
    assert sorted(read(lambda worker: {"rank": worker, "world_size": 2})) == list(range(1000))


def test_two_nodes_of_two_ranks_are_killed_and_resume_on_three(serve, large, tmp_path):
    port, job = f"--master-port={free_port()}", [HERE / "torchrun_job.py", large, tmp_path]
    nodes = [
        subprocess.Popen(
            [*TORCHRUN, port, "--nnodes=2", f"--node-rank={node}", "--nproc-per-node=2", *job, "25", "42"],
            env=os.environ | {"TFRD_ADDRESS": serve().address},
        )
        for node in range(2)
    ]
    assert all([node.wait() != 0 for node in nodes])
    subprocess.run([*TORCHRUN, f"--master-port={free_port()}", "--nproc-per-node=3", *job, "41", "-1"], check=True)
    before, after = ([json.loads((tmp_path / f"log-{size}-{r}").read_text()) for r in range(size)] for size in (4, 3))
    assert [len(steps) for steps in before + after] == [43] * 4 + [66] * 3
    assert torch.load(tmp_path / "checkpoint")["lanes"] == 2
    counted = [steps[:40] for steps in before] + after  # the last three steps before the kill were never saved
    assert sorted(i for steps in counted for step in steps for i in step) == list(range(12000))


def test_the_example_runs(daemon, digits, tmp_path):
    command = [
        *TORCHRUN,
        f"--master-port={free_port()}",
        "--nproc-per-node=2",
        EXAMPLES / "train_torch.py",
        digits,
        "saved",
    ]
    assert "rank 1, epoch 2" in subprocess.check_output(command, cwd=tmp_path, text=True)
    assert torch.load(tmp_path / "saved")["loader"]["epoch"] == 3
