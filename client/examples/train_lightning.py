"""Lightning on two processes. It saves the loader's state in its checkpoints, and calls set_epoch, by itself.

python train_lightning.py 'data/train-*' [CHECKPOINT]
"""

import sys

import lightning
import torch

import tfrd.torch


class Classifier(lightning.LightningModule):
    def __init__(self) -> None:
        super().__init__()
        self.layer = torch.nn.Linear(784, 10)

    def train_dataloader(self) -> tfrd.torch.Loader:
        features = {"x": "image | raw(uint8) | scale(1/255, -0.5)", "y": "label"}
        return tfrd.torch.Loader(sys.argv[1], features, batch_size=64)

    def training_step(self, batch: dict[str, torch.Tensor]) -> torch.Tensor:
        return torch.nn.functional.cross_entropy(self.layer(batch["x"]), batch["y"])

    def configure_optimizers(self) -> torch.optim.Optimizer:
        return torch.optim.SGD(self.parameters(), lr=0.1)


if __name__ == "__main__":
    trainer = lightning.Trainer(max_epochs=3, accelerator="cpu", devices=2, strategy="ddp", logger=False)
    trainer.fit(Classifier(), ckpt_path=sys.argv[2] if len(sys.argv) > 2 else None)
    print(f"finished after {trainer.global_step} steps")
