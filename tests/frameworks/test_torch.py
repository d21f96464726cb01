"""PyTorch, torchrun and Lightning."""

import json
import os
import subprocess
import sys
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


@pytest.fixture(autouse=True)
def _on_loopback(monkeypatch):
    monkeypatch.setenv("GLOO_SOCKET_IFNAME", "lo")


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


def test_lightning_resumes_mid_epoch_and_at_an_epochs_end(daemon, numbered, tmp_path):
    def run(name, devices, batch_size, last_step=-1, resume=None):
        """Each epoch's records, by Lightning's own count of epochs."""
        if resume:
            (tmp_path / f"{name}.from").write_text(str(tmp_path / resume))
        arguments = [numbered, tmp_path, name, *map(str, (devices, batch_size, last_step))]
        subprocess.run([sys.executable, HERE / "lightning_job.py", *arguments], check=True)
        logs = [list(map(json.loads, log.read_text().splitlines())) for log in tmp_path.glob(f"log-{name}-*")]
        assert len(logs) == devices and len(set(map(len, logs))) == 1
        return [[i for log in logs for number, step in log if number == epoch for i in step] for epoch in range(2)]

    epoch_one = tfrd.Loader(numbered, ["id"], batch_size=20, world_size=2)
    epoch_one.set_epoch(1)
    first, second = run("first", 2, 20, last_step=10), run("second", 3, 7, resume="step.ckpt")
    assert sorted(first[0] + second[0]) == sorted(second[1]) == list(range(1000))
    for name, resume in (("third", "second-epoch=0.ckpt"), ("fifth", "step.ckpt")):
        if name == "fifth":
            run("fourth", 2, 20, last_step=25)  # saved inside the epoch's last step
        resumed = run(name, 2, 20, resume=resume)
        assert resumed[0] == [] and sorted(resumed[1]) == list(range(1000))
        assert ids([epoch_one.peek()]) == json.loads((tmp_path / f"log-{name}-0").read_text().splitlines()[0])[1]


def test_the_torch_and_lightning_examples_run(daemon, digits, tmp_path):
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
    output = subprocess.check_output([sys.executable, EXAMPLES / "train_lightning.py", digits], cwd=tmp_path, text=True)
    assert "finished after 12 steps" in output
