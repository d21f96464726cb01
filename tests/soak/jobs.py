"""The soak's data, and the loaders that read it."""

import gzip
import io
import itertools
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

    def get(self, loader, batch):
        """Asks again for the records of a batch, in reverse; in a mix, for those of its first record's part."""
        if "part" not in batch:
            return loader.get(batch["index"][::-1], epoch=batch.epoch)
        part = int(batch["part"][0])
        return loader.get(batch["index"][batch["part"] == part][::-1], epoch=batch.epoch, part=part)

    @property
    def packs(self):
        return "packing" in self.options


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
RECORDS = {"plain": 8 * 4096, "gzip": 32 * 4096, "documents": 3 * 4000, "zlib": 4 * 4000, "pictures": 10 * 60}
PACKED = {"x": "tokens | truncate(200) | append(1) | pack(256)", "segments": "@segments(x)"}
TWIN = {"plain": "gzip", "gzip": "plain", "documents": "zlib", "zlib": "documents", "pictures": "pictures"}


def choose_plain_job(name, data, rng):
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


def as_it_is(job, name, data, rng):
    return job


def with_a_slice(job, name, data, rng):
    return job._replace(options={**job.options, "split": rng.choice(["[:90%]", "[10%:30%]+[-25%:]"])})


def with_a_condition(job, name, data, rng):
    where = "picture | image | length > 200" if name == "pictures" else f"id | hash(3) != {rng.randrange(3)}"
    return job._replace(options={**job.options, "split": "[:25%]", "where": where})


def with_indices(job, name, data, rng):
    return job._replace(options={**job.options, "indices": rng.choices(range(RECORDS[name]), k=2000)})


def with_buckets(job, name, data, rng):
    size = "tokens | length" if FEATURES[name] is DOCUMENTS else "id"
    return job._replace(options={**job.options, "split": "[:25%]", "bucket_by": size, "shuffle_buffer": "8MiB"})


def mixed(job, name, data, rng):
    parts = [tfrd.Part(data[name], 3, name="all"), tfrd.Part(data[TWIN[name]], 1, split="[:10%]", where="id >= 5")]
    return job._replace(source=parts, features={**job.features, "part": "@part"})


def packed(job, name, data, rng):
    """Only documents have tokens, so it reads those instead: one set of them, or a mix of both."""
    source = rng.choice([data["documents"], data["zlib"], {data["documents"]: 1, data["zlib"]: 2}])
    return Job(source, {"index": "@index", **PACKED}, {**job.options, "packing": rng.choice(["split", "whole"])})


# Their number has no factor in common with that of the datasets, so that every pair comes up.
VARIATIONS = [as_it_is, mixed, with_a_condition, as_it_is, packed, with_buckets, with_a_slice, with_indices]


def choose_jobs(count, data, rng):
    pairs = itertools.islice(zip(itertools.cycle(data), itertools.cycle(VARIATIONS)), count)
    return [vary(choose_plain_job(name, data, rng), name, data, rng) for name, vary in pairs]
