"""torchvision's RandAugment recipe through `transform`, against a DataLoader over the same JPEG files."""

import concurrent.futures
import multiprocessing
import os
import shutil
import time
from pathlib import Path

import numpy as np
from support.daemon import cli

from bench.measure import header, round_figure, row, start_daemon
from bench.workloads import DATA, _jpeg

PHOTOS, EPOCHS, BATCH_SIZE, RUNS = 2560, 3, 64, 3
WORKERS = len(os.sched_getaffinity(0))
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


def _recipes():
    """The steps after the crop and the flip, and all of them."""
    import torch
    from torchvision.transforms import v2

    normalize = v2.Normalize([0.485, 0.456, 0.406], [0.229, 0.224, 0.225])
    rest = v2.Compose([v2.RandAugment(), v2.PILToTensor(), v2.ToDtype(torch.float32, scale=True), normalize])
    return rest, v2.Compose([v2.RandomResizedCrop(224), v2.RandomHorizontalFlip(), rest])


def _epoch_rates(open_loader):
    """The first includes the open."""
    rates, start = [], time.perf_counter()
    loader = open_loader()
    for _ in range(EPOCHS):
        assert sum(len(images) for images, _ in loader) == PHOTOS
        end = time.perf_counter()
        rates.append(PHOTOS / (end - start))
        start = end
    return rates


def _with_dataloader():
    import torch
    import torchvision

    _, whole = _recipes()

    def open_loader():
        files = torchvision.datasets.ImageFolder(FOLDER / "photos", whole)
        return torch.utils.data.DataLoader(files, BATCH_SIZE, shuffle=True, num_workers=WORKERS)

    return _epoch_rates(open_loader)


def _with_tfrd():
    from PIL import Image

    import tfrd.torch

    rest, _ = _recipes()

    def transform(record):
        return rest(Image.fromarray(record["x"].numpy())), record["y"]

    features = {"x": "image | image | random_resized_crop(224, 224) | random_flip", "y": "label"}
    options = {"batch_size": BATCH_SIZE, "transform": transform, "workers": WORKERS}
    with start_daemon() as daemon:
        return _epoch_rates(lambda: tfrd.torch.Loader(FOLDER / "train-*", features, address=daemon.address, **options))


def _in_a_new_process(job):
    with concurrent.futures.ProcessPoolExecutor(1, multiprocessing.get_context("fork")) as pool:
        return pool.submit(job).result()


def rand_augment():
    """Neither side gets a warm-up: each run has a new process, and tfrd's a new daemon with an empty image cache."""
    _write()
    _recipes()  # imports torchvision once for all runs
    for path in filter(Path.is_file, FOLDER.rglob("*")):
        path.read_bytes()  # into the page cache
    runs = [[_in_a_new_process(job) for job in (_with_dataloader, _with_tfrd)] for _ in range(RUNS)]
    header("epoch", f"DataLoader, {WORKERS} workers", f"tfrd, {WORKERS} workers", "ratio")
    for epoch, (theirs, ours) in enumerate(np.median(runs, axis=0).T, 1):
        row(epoch, round_figure(theirs), round_figure(ours), f"{ours / theirs:.2f}x")
