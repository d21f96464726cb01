"""Trains under Lightning's own DDP launcher, logging each step. Arguments: source, folder, run, devices, batch size,
and the global step at which to stop."""

import json
import sys
from pathlib import Path

import lightning
import torch

import tfrd.torch

source, folder, run = sys.argv[1], Path(sys.argv[2]), sys.argv[3]
devices, batch_size, last_step = map(int, sys.argv[4:])


class Model(lightning.LightningModule):
    def __init__(self):
        super().__init__()
        self.layer = torch.nn.Linear(1, 10)

    def training_step(self, batch):
        with open(folder / f"log-{run}-{self.global_rank}", "a") as log:
            print(json.dumps([self.current_epoch, batch["id"].tolist()]), file=log)
        return torch.nn.functional.cross_entropy(self.layer(batch["id"][:, None] / 1000), batch["label"])

    def configure_optimizers(self):
        return torch.optim.SGD(self.parameters(), lr=0.1)


class Stop(lightning.Callback):
    def on_train_batch_end(self, trainer, *_):
        if trainer.global_step == last_step:
            trainer.save_checkpoint(folder / "step.ckpt")
            trainer.should_stop = True


loader = tfrd.torch.Loader(source, ["id", "label"], batch_size=batch_size)
each_epoch = lightning.pytorch.callbacks.ModelCheckpoint(folder, f"{run}-{{epoch}}", save_top_k=-1)
options = {"logger": False, "enable_progress_bar": False, "enable_model_summary": False}
trainer = lightning.Trainer(max_epochs=2, devices=devices, strategy="ddp", callbacks=[Stop(), each_epoch], **options)
resumed = folder / f"{run}.from"
trainer.fit(Model(), loader, ckpt_path=resumed.read_text() if resumed.exists() else None)
