"""Runs the five pipelines of docs/from-tensorflow.md from the page itself."""

import gzip
import re
import struct
import subprocess
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

GUIDE = (Path(__file__).parents[2] / "docs/from-tensorflow.md").read_text()
RANDOM = np.random.default_rng(2)


@pytest.fixture
def run(daemon, tmp_path, monkeypatch, capsys):
    """Gives the lines that a section printed, and its last batch."""
    monkeypatch.chdir(tmp_path)

    def run(number):
        section, variables = GUIDE.split("\n## ")[number], {}
        for language, code in re.findall(r"```(\w+)\n(.*?)```", section, re.DOTALL):
            if language == "sh":
                subprocess.run(code, shell=True, check=True, stdout=subprocess.DEVNULL)
            else:
                exec(code, variables)
        return capsys.readouterr().out.splitlines(), variables["batch"]

    return run


def test_a_wide_csv(run):
    table = RANDOM.normal(size=(130, 4098)).round(5)
    np.savetxt("input.csv", table, "%.5f", ",", header=",".join(["id", "kind", *map(str, range(4096))]), comments="")
    lines, batch = run(1)
    assert lines == ["(100, 64, 64)", "(30, 64, 64)"] and {*batch["height"], *batch["width"]} == {64}
    np.testing.assert_array_equal(batch["image"].reshape(30, -1), table[batch["label"], 2:].astype(np.float32))


def test_two_records_for_two_epochs(run):
    assert run(2)[0] == [f"{e} {row}" for e in (0, 1) for row in ("1 24 2048.0 1024.0", "2 48 4096.0 512.0")] + ["done"]


def test_folders_of_photos(run):
    for label, name in enumerate(["cat", "dog", "emu"]):
        Path("photos", name).mkdir(parents=True)
        Path("photos", name, "Thumbs.db").write_text("no image")
        for i in range(20):
            Image.new("L", (30 + i, 40), 255 * label // 2).save(f"photos/{name}/{i}.{'png' if i % 2 else 'jpg'}")
    lines, batch = run(3)
    assert lines == ["(30, 224, 224, 3) int32 [0, 1, 2]"] * 2
    np.testing.assert_allclose(batch["image"].mean(axis=(1, 2, 3)), batch["label"] / 2 - 0.5, atol=0.01)
    assert Path("out/photos.classes.txt").read_text() == "cat\ndog\nemu\n"


def test_mnist_with_a_checkpoint(run):
    labels = RANDOM.integers(0, 10, 350, np.uint8)
    images = struct.pack(">4I", 0x803, 350, 28, 28) + np.repeat(labels, 784).tobytes()
    Path("train-images-idx3-ubyte.gz").write_bytes(gzip.compress(images))
    Path("train-labels-idx1-ubyte.gz").write_bytes(gzip.compress(struct.pack(">2I", 0x801, 350) + labels.tobytes()))
    lines, batch = run(4)
    assert lines == [f"{at} ({n}, 784) ({n}, 10)" for at, n in ((0, 100), (100, 100), (200, 100), (300, 50))]
    np.testing.assert_allclose(batch["x"][:, -1] * 255, batch["y"].argmax(1), atol=1e-4)


def test_cifar(run):
    planes = RANDOM.integers(0, 256, (10, 3, 32, 32), np.uint8)
    for part in range(2):
        Path(f"data_batch_{part}.bin").write_bytes(
            b"".join(bytes([i]) + planes[i].tobytes() for i in range(part, 10, 2))
        )
    lines, batch = run(5)
    assert lines == ["(10, 32, 32, 3)"]
    np.testing.assert_array_equal(batch["image"], planes[batch["label"]].transpose(0, 2, 3, 1))
