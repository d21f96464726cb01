"""A click model on records like Criteo's: `label`, the counts I1 to I13 and the strings C1 to C26, any of which but the
label may be missing. The daemon stacks and hashes, so the trainer gets three tensors.

python train_clicks.py 'clicks/day-*'
"""

import sys

import torch

import tfrd.torch

COUNTS, CATEGORIES, BUCKETS, WIDTH = 13, 26, 1000, 16
FEATURES = {
    "counts": "stack(I{1..13}) | default(0) | cast(float32) | clip(0) | log1p",
    "categories": f'stack(C{{1..26}}) | default("") | hash({BUCKETS})',
    "label": "label | cast(float32)",
}


class Model(torch.nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.categories = torch.nn.EmbeddingBag(CATEGORIES * BUCKETS, WIDTH, mode="sum")
        torch.nn.init.normal_(self.categories.weight, std=0.01)
        self.counts = torch.nn.Linear(COUNTS, WIDTH)
        self.head = torch.nn.Sequential(torch.nn.ReLU(), torch.nn.Linear(WIDTH, 1))

    def forward(self, batch: dict[str, torch.Tensor]) -> torch.Tensor:
        rows = batch["categories"] + BUCKETS * torch.arange(CATEGORIES)  # each key has buckets of its own
        return self.head(self.categories(rows) + self.counts(batch["counts"]))[:, 0]


train = tfrd.torch.Loader(sys.argv[1], FEATURES, split="[:90%]", batch_size=128)
held_out = tfrd.torch.Loader(sys.argv[1], FEATURES, split="[90%:]", batch_size=1024, shuffle=False)
torch.manual_seed(0)
model = Model()
optimizer = torch.optim.Adam(model.parameters(), lr=0.02)
for epoch in range(3):
    for batch in train:
        loss = torch.nn.functional.binary_cross_entropy_with_logits(model(batch), batch["label"])
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
    with torch.no_grad():
        right = sum(((model(batch) > 0) == batch["label"]).sum().item() for batch in held_out)
    accuracy = right / held_out.records
    print(f"epoch {epoch}: accuracy {accuracy:.3f} on {held_out.records} held-out records")
