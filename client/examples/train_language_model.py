"""A tiny language model on a packed mix of three corpora, whose records hold lists of 2..255 under `tokens`.
Stop it at any step, and run it again on another number of ranks: it trains on the same rows either way.

torchrun --nproc-per-node 2 train_language_model.py web/ code/ wiki/ checkpoint.pt LAST_STEP
"""

import os
import sys

import torch
import torch.distributed as dist

import tfrd.torch

VOCABULARY, END, LENGTH, WIDTH, HEADS = 256, 1, 64, 32, 2
ROWS_A_STEP = 12  # of all ranks together


class Model(torch.nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.tokens = torch.nn.Embedding(VOCABULARY, WIDTH)
        self.positions = torch.nn.Embedding(LENGTH, WIDTH)
        self.layer = torch.nn.TransformerEncoderLayer(WIDTH, HEADS, 4 * WIDTH, dropout=0, batch_first=True)
        self.head = torch.nn.Linear(WIDTH, VOCABULARY)

    def forward(self, tokens: torch.Tensor, segments: torch.Tensor, positions: torch.Tensor) -> torch.Tensor:
        """A token sees those before it in its own document."""
        visible = (segments[:, :, None] == segments[:, None, :]).tril()
        hidden = self.tokens(tokens) + self.positions(positions)
        return self.head(self.layer(hidden, ~visible.repeat_interleave(HEADS, 0)))


def loss_of(model: torch.nn.Module, batch: dict[str, torch.Tensor]) -> torch.Tensor:
    """This rank's part of the mean over every rank's tokens, scaled for DDP, which averages the ranks."""
    tokens, segments = batch["tokens"], batch["segments"]
    has_next = (segments[:, :-1] == segments[:, 1:]) & (segments[:, :-1] > 0)
    logits = model(tokens, segments, batch["positions"])[:, :-1]
    count = has_next.sum()
    dist.all_reduce(count)
    total = torch.nn.functional.cross_entropy(logits[has_next], tokens[:, 1:][has_next], reduction="sum")
    return total * dist.get_world_size() / count


web, code, wiki, checkpoint = sys.argv[1:5]
last_step = int(sys.argv[5])
dist.init_process_group("gloo")
features = {
    "tokens": f"tokens | append({END}) | pack({LENGTH})",
    "segments": "@segments(tokens)",
    "positions": "@positions(tokens)",
}
batch_size = ROWS_A_STEP // dist.get_world_size()
loader = tfrd.torch.Loader({web: 6, code: 3, wiki: 1}, features, batch_size=batch_size, epochs=None)

torch.manual_seed(0)
model = torch.nn.parallel.DistributedDataParallel(Model())
optimizer = torch.optim.SGD(model.parameters(), lr=0.5, momentum=0.9)
step = 0
if os.path.exists(checkpoint):
    saved = torch.load(checkpoint)
    model.load_state_dict(saved["model"])
    optimizer.load_state_dict(saved["optimizer"])
    loader.load_state_dict(saved["loader"])
    step = saved["step"]

losses = []
for batch in loader if step < last_step else ():
    loss = loss_of(model, batch)
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
    losses.append(loss.item())
    step += 1
    if dist.get_rank() == 0 and (step % 100 == 0 or step == last_step):
        parts = {"model": model, "optimizer": optimizer, "loader": loader}
        torch.save({"step": step, **{name: part.state_dict() for name, part in parts.items()}}, checkpoint + ".new")
        os.replace(checkpoint + ".new", checkpoint)
        print(f"step {step}: loss {sum(losses[-10:]) / len(losses[-10:]):.3f}")
    if step == last_step:
        break
dist.destroy_process_group()
