"""torchvision's RandAugment recipe through `transform`, against a DataLoader over the same JPEG files."""

import os
import shutil
import time

import numpy as np
from support.daemon import cli

from bench.measure import header, round_figure, row, start_daemon
from bench.workloads import DATA, _jpeg

PHOTOS, EPOCHS, BATCH_SIZE = 2560, 3, 64
FOLDER = DATA / "augment"


def _write():
    if list(FOLDER.glob("train-*")):
        return
    shutil.rmtree(FOLDER, ignore_errors=True)
    generator = np.random.default_rng(0)
    pictures = [_jpeg(generator) for _ in range(100)]
    for number in range(PHOTOS):
        path = FOLDER / f"photos/class-{number % 10}/{number}.jpg"
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(pictures[number % len(pictures)])
    cli("pack", FOLDER / "photos", "-o", FOLDER / "train")


def _epoch_rate(loader):
    start = time.perf_counter()
    count = sum(len(images) for images, _ in loader)
    assert count == PHOTOS
    return count / (time.perf_counter() - start)


def rand_augment():
    import torch
    import torchvision
    from PIL import Image
    from torchvision.transforms import v2

    import tfrd.torch

    _write()
    workers = len(os.sched_getaffinity(0))
    normalize = v2.Normalize([0.485, 0.456, 0.406], [0.229, 0.224, 0.225])
    rest = v2.Compose([v2.RandAugment(), v2.PILToTensor(), v2.ToDtype(torch.float32, scale=True), normalize])
    whole = v2.Compose([v2.RandomResizedCrop(224), v2.RandomHorizontalFlip(), rest])
    files = torchvision.datasets.ImageFolder(FOLDER / "photos", whole)
    plain = torch.utils.data.DataLoader(files, BATCH_SIZE, shuffle=True, num_workers=workers)

    def transform(record):
        return rest(Image.fromarray(record["x"].numpy())), record["y"]

    features = {"x": "image | image | random_resized_crop(224, 224) | random_flip", "y": "label"}
    options = {"batch_size": BATCH_SIZE, "transform": transform, "workers": workers}
    _epoch_rate(plain)  # brings the files into the page cache, as the open does the shards
    with (
        start_daemon() as daemon,
        tfrd.torch.Loader(FOLDER / "train-*", features, address=daemon.address, **options) as loader,
    ):
        ours = [_epoch_rate(loader) for _ in range(EPOCHS)]
    header("epoch", f"DataLoader, {workers} workers", f"tfrd, {workers} workers", "ratio")
    for epoch, rate in enumerate(ours, 1):
        theirs = _epoch_rate(plain)
        row(epoch, round_figure(theirs), round_figure(rate), f"{rate / theirs:.2f}x")
