"""Packs Fashion-MNIST sorted by label, and trains two softmax classifiers on it at once through one daemon."""

import gzip
import multiprocessing
import os
import subprocess
import tempfile
import time
from pathlib import Path

os.environ["OPENBLAS_NUM_THREADS"] = "1"  # two trainers and a daemon share the cores

import numpy as np

import tfrd

DATA = Path("/usr/share/datasets/fashion-mnist")
FEATURES = {"x": "image | raw(uint8) | scale(1/255, -0.5)", "y": "label | one_hot(10)"}
EPOCHS = 3


def pack(folder: Path) -> None:
    """Sorted by label is the worst order to learn from, and the one that shows a poor shuffle."""
    images = np.frombuffer(gzip.decompress((DATA / "train-images-idx3-ubyte.gz").read_bytes()), np.uint8, offset=16)
    labels = np.frombuffer(gzip.decompress((DATA / "train-labels-idx1-ubyte.gz").read_bytes()), np.uint8, offset=8)
    order = np.argsort(labels, kind="stable")
    np.save(folder / "images.npy", images.reshape(-1, 28, 28)[order])
    np.save(folder / "labels.npy", labels[order])
    for command in (
        ["image=images.npy", "label=labels.npy", "-o", "train", "--shard-size", "6MiB"],
        [f"image={DATA}/t10k-images-idx3-ubyte.gz", f"label={DATA}/t10k-labels-idx1-ubyte.gz", "-o", "test"],
    ):
        print("$ tfrd pack", *command)
        report = subprocess.run(["tfrd", "pack", *command], cwd=folder, check=True, stdout=subprocess.PIPE, text=True)
        print(report.stdout.splitlines()[0])


def train(folder: Path, seed: int) -> str:
    weights, bias = np.zeros((784, 10), np.float32), np.zeros(10, np.float32)
    with tfrd.Loader(folder / "train-*", FEATURES, batch_size=256, seed=seed) as loader:
        start = time.perf_counter()
        for epoch in range(EPOCHS):
            for batch in loader:
                scores = batch["x"] @ weights + bias
                odds = np.exp(scores - scores.max(axis=1, keepdims=True))
                step = (odds / odds.sum(axis=1, keepdims=True) - batch["y"]) * (0.1 / (1 + epoch) / batch.size)
                weights -= batch["x"].T @ step
                bias -= step.sum(axis=0)
        rate = EPOCHS * loader.records / (time.perf_counter() - start)
    with tfrd.Loader(folder / "test-*", FEATURES, batch_size=1000, shuffle=False) as loader:
        right = sum(((batch["x"] @ weights + bias).argmax(1) == batch["y"].argmax(1)).sum() for batch in loader)
        return f"trainer with seed {seed}: {rate:,.0f} records/s, test accuracy {right / loader.records:.1%}"


def main() -> None:
    with tempfile.TemporaryDirectory(prefix="tfrd-demo-") as name:
        folder = Path(name)
        os.environ.update(TFRD_ADDRESS=str(folder / "socket"), XDG_CACHE_HOME=str(folder / "cache"))
        pack(folder)
        print("$ tfrd serve &", flush=True)
        with subprocess.Popen(["tfrd", "serve", "--socket", os.environ["TFRD_ADDRESS"]]) as daemon:
            try:
                with multiprocessing.Pool(2) as trainers:
                    print("", *trainers.starmap(train, [(folder, 1), (folder, 2)], chunksize=1), sep="\n")
            finally:
                daemon.terminate()
    print(
        "\nOn your own files:\n"
        "  ./dev run tfrd inspect 'data/train-*'      prints what they hold, and a tfrd.Loader(...) call to paste\n"
        "  ./dev run tfrd pack table.csv -o out/t     makes shards from CSV, arrays or image folders\n"
        "  ./dev run python3 train.py                 runs your program; the loader starts a daemon by itself"
    )


if __name__ == "__main__":
    main()
