"""PyTorch on any number of ranks, with a checkpoint. Stop it at any moment, and run it again at any size.

torchrun --nproc-per-node 2 train_torch.py 'data/train-*' checkpoint.pt
"""

import os
import sys

import torch
import torch.distributed as dist

import tfrd.torch

source, checkpoint = sys.argv[1:3]
dist.init_process_group("gloo")
features = {"x": "image | raw(uint8) | scale(1/255, -0.5)", "y": "label"}
loader = tfrd.torch.Loader(source, features, batch_size=64)  # finds its rank by itself
model = torch.nn.parallel.DistributedDataParallel(torch.nn.Linear(784, 10))
optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
if os.path.exists(checkpoint):
    saved = torch.load(checkpoint)
    model.load_state_dict(saved["model"])
    loader.load_state_dict(saved["loader"])


def save() -> None:
    """The loader's state is the same on every rank, so one rank saves it."""
    if dist.get_rank() == 0:
        torch.save({"model": model.state_dict(), "loader": loader.state_dict()}, checkpoint + ".new")
        os.replace(checkpoint + ".new", checkpoint)


for epoch in range(loader.epoch, 3):
    for step, batch in enumerate(loader):
        loss = torch.nn.functional.cross_entropy(model(batch["x"]), batch["y"])
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        if step % 100 == 99:
            save()
    save()
    print(f"rank {dist.get_rank()}, epoch {epoch}: loss {loss.item():.3f}")
dist.destroy_process_group()
