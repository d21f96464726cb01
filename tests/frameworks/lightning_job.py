"""Fits on two devices under Lightning's own launcher, and then tests on one. Its argument is the source."""

import json
import sys
from pathlib import Path

import lightning
import torch

import tfrd.torch

loader = tfrd.torch.Loader(sys.argv[1], batch_size=10, shuffle=False)
seen = {"steps before fit": len(loader), "train": [], "test": []}


class Module(lightning.LightningModule):
    def __init__(self):
        super().__init__()
        self.weight = torch.nn.Parameter(torch.ones(()))

    def training_step(self, batch):
        seen["train"] += batch["id"].tolist()
        return self.weight * 0

    def test_step(self, batch):
        seen["test"] += batch["id"].tolist()

    def configure_optimizers(self):
        return torch.optim.SGD(self.parameters(), 0.1)


options = {"accelerator": "cpu", "logger": False, "enable_progress_bar": False, "enable_checkpointing": False}
trainer = lightning.Trainer(max_epochs=1, devices=2, strategy="ddp", **options)
trainer.fit(Module(), loader)
rank = trainer.global_rank
if rank == 0:
    lightning.Trainer(devices=1, **options).test(Module(), loader, verbose=False)
Path(f"rank-{rank}").write_text(json.dumps(seen))
torch.distributed.barrier()
