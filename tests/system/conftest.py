import io
import os
import subprocess
from pathlib import Path

import numpy as np
import pytest
from PIL import Image
from support import records


@pytest.fixture(scope="session")
def deb():
    return subprocess.check_output([Path(__file__).parents[2] / "dev", "deb"], text=True).strip()


@pytest.fixture(scope="session")
def conda():
    """The environment of scripts/conda-packages.txt, with the tools that make a wheel."""
    return Path(os.environ["TFRD_DEV_CACHE"]) / "wheel"


@pytest.fixture(scope="session")
def mixed(tmp_path_factory):
    """200 gzipped records with numbers, strings, lists and an image of each format."""
    generator = np.random.default_rng(0)

    def picture(form):
        small = Image.fromarray(generator.integers(0, 256, (9, 9, 3), np.uint8))
        file = io.BytesIO()
        small.resize(generator.integers(40, 90, 2).tolist()).save(file, form)
        return file.getvalue()

    rows = [
        {
            "id": i,
            "tokens": generator.integers(0, 1 << 20, generator.integers(1, 60)).tolist(),
            "floats": (1000 * generator.random(19)).tolist(),
            "raw": generator.bytes(132),
            "word": f"word {i % 17}",
            "jpeg": picture("JPEG"),
            "other": picture(["PNG", "GIF", "BMP", "WEBP"][i % 4]),
        }
        for i in range(200)
    ]
    return records.write_shards(tmp_path_factory.mktemp("mixed"), rows, 2, "gzip")
