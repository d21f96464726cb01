"""The soak's data, and the loaders that read it."""

import gzip
import io
import os
import zlib
from typing import NamedTuple

import numpy as np
from PIL import Image

import tfrd


class Job(NamedTuple):
    source: object
    features: dict
    options: dict

    def open(self, **where):
        return tfrd.Loader(self.source, self.features, **self.options, **where)


def write_links(folder, rows, shards, compress=bytes):
    """Shards that are all links to one, so that much data costs little to write."""
    folder.mkdir()
    first = folder / "part-0"
    with tfrd.Writer(folder / "rows.tfrecord") as writer:
        for row in rows:
            writer.write(row)
    first.write_bytes(compress((folder / "rows.tfrecord").read_bytes()))
    (folder / "rows.tfrecord").unlink()
    for number in range(1, shards):
        os.link(first, folder / f"part-{number}")
    return str(folder)


def pages(rng):
    for i in range(4096):
        yield {"id": i, "page": np.repeat(rng.integers(0, 256, 64, np.uint8), 64)}


def documents(rng):
    for i in range(4000):
        text = bytes(3_000_000) if i == 1234 else b"word " * int(rng.integers(1, 40))
        yield {"id": i, "tokens": rng.integers(0, 50_000, int(rng.lognormal(4, 1)) + 1).tolist(), "text": text}


def pictures(rng):
    for i in range(60):
        size = (2000, 1500) if i == 7 else tuple(rng.integers(100, 500, 2).tolist())
        picture = Image.fromarray(rng.integers(0, 256, (8, 8, 3), np.uint8)).resize(size, Image.BILINEAR)
        encoded = io.BytesIO()
        picture.save(encoded, "PNG" if i % 5 == 0 else "JPEG")
        yield {"id": i, "picture": encoded.getvalue()}


def write_data(folder, rng):
    return {
        "plain": write_links(folder / "plain", pages(rng), 8),
        "gzip": write_links(folder / "gzip", pages(rng), 32, lambda data: gzip.compress(data, 1)),
        "documents": write_links(folder / "documents", documents(rng), 3),
        "zlib": write_links(folder / "zlib", documents(rng), 4, lambda data: zlib.compress(data, 1)),
        "pictures": write_links(folder / "pictures", pictures(rng), 10),
    }


PAGES = [{"x": "page | raw(uint8)"}, {"x": "page | raw(uint8) | truncate(256) | scale(1/255)"}, {"x": "id"}]
DOCUMENTS = [{"x": "tokens | ragged", "text": "text"}, {"x": "tokens | pad(longest)"}]
PICTURES = [{"x": "picture | image | random_resized_crop(32, 32)"}, {"x": "picture | image | resize(48, 48)"}]
FEATURES = {"plain": PAGES, "gzip": PAGES, "documents": DOCUMENTS, "zlib": DOCUMENTS, "pictures": PICTURES}


def choose_job(name, data, rng):
    world_size, nodes = rng.choice([(1, 1), (1, 1), (4, 1), (4, 2), (6, 3)])
    options = {
        "batch_size": rng.choice([4, 8] if name == "pictures" else [7, 64, 256]),
        "seed": rng.randrange(4),
        "shuffle": rng.random() < 0.85,
        "shuffle_buffer": rng.choice(["8MiB", "32MiB", "128MiB"]),
        "last_batch": rng.choice(["keep", "drop", "pad"]),
        "rank": rng.randrange(world_size),
        "world_size": world_size,
        "nodes": nodes,
        "prefetch": rng.choice([None, None, 1, 16]),
        "cache": rng.random() < 0.8,
        "epochs": None,
    }
    return Job(data[name], {"index": "@index", **rng.choice(FEATURES[name])}, options)


def choose_jobs(count, data, rng):
    names = list(data)
    return [choose_job(names[i % len(names)], data, rng) for i in range(count)]
