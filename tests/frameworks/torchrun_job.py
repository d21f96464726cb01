"""Trains for one epoch under torchrun, logging the records of each step. Arguments: source, folder, batch size, and the
step at which to die."""

import json
import os
import sys
from pathlib import Path

import torch
import torch.distributed as dist

import tfrd.torch

source, folder, batch_size, fatal_step = sys.argv[1], Path(sys.argv[2]), int(sys.argv[3]), int(sys.argv[4])
loader = tfrd.torch.Loader(
    source, ["id", "label"], batch_size=batch_size, shuffle_buffer="8MiB"
)  # before the group is up
dist.init_process_group("gloo")
model = torch.nn.parallel.DistributedDataParallel(torch.nn.Linear(1, 10))
if (folder / "checkpoint").exists():
    loader.load_state_dict(torch.load(folder / "checkpoint"))

steps = []
for step, batch in enumerate(loader):
    torch.nn.functional.cross_entropy(model(batch["id"][:, None].float()), batch["label"]).backward()
    steps.append(batch["id"].tolist())
    if step == fatal_step - 3 and dist.get_rank() == 0:
        torch.save(loader.state_dict(), folder / "checkpoint")
    if step == fatal_step:
        break
(folder / f"log-{dist.get_world_size()}-{dist.get_rank()}").write_text(json.dumps(steps))
dist.barrier()
if step == fatal_step:
    os.kill(os.getpid(), 9)
dist.destroy_process_group()
