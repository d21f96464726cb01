"""What is read, and the seeded data behind it. Keys come in a new order in every record, as many writers leave them."""

import io
import os
import random
from pathlib import Path
from typing import NamedTuple

import numpy as np

DATA = Path(os.environ["BENCH_DATA"])


class Workload(NamedTuple):
    records: int
    batch_size: int
    integers: tuple = ("label",)
    floats: tuple = ()
    dtype: str = ""  # of the raw bytes under "x"; uint8 is scaled to [-0.5, 0.5]
    shape: tuple = ()
    kind: str = ""  # or "x" is "tokens", or "jpeg"


WORKLOADS = {
    "tabular": Workload(2_000_000, 1024, ("id", "age"), ("income", "outgo")),
    "clicks": Workload(
        200_000, 1024, ("label", *(f"category_{i}" for i in range(26))), tuple(f"count_{i}" for i in range(13))
    ),
    "mnist": Workload(60_000, 256, dtype="uint8", shape=(784,)),
    "fields": Workload(50_000, 100, dtype="float32", shape=(4096,)),
    "raw224": Workload(6000, 30, dtype="uint8", shape=(224, 224, 3)),
    "tokens_gz": Workload(400_000, 64, shape=(512,), kind="tokens"),
    "jpeg": Workload(4000, 64, shape=(224, 224, 3), kind="jpeg"),
}


def _jpeg(generator):
    """375 x 500 with detail at every scale, which comes to about 45 kB, as a photograph would."""
    from PIL import Image

    layers = (
        np.asarray(Image.fromarray(generator.integers(0, 256, (side, side, 3), np.uint8)).resize((500, 375))) * share
        for side, share in ((4, 0.55), (24, 0.27), (170, 0.18))
    )
    file = io.BytesIO()
    Image.fromarray(sum(layers).astype(np.uint8)).save(file, "JPEG", quality=90)
    return file.getvalue()


def _rows(workload):
    generator, shuffler = np.random.default_rng(0), random.Random(0)
    pictures = [_jpeg(generator) for _ in range(100)] if workload.kind == "jpeg" else []
    for number in range(workload.records):
        row = [(key, shuffler.getrandbits(3 if key == "label" else 24)) for key in workload.integers]
        row += [(key, shuffler.random()) for key in workload.floats]
        if workload.dtype == "uint8":
            row.append(("x", generator.integers(0, 256, workload.shape, np.uint8)))
        elif workload.dtype:
            row.append(("x", generator.random(workload.shape, np.float32)))
        elif workload.kind == "tokens":
            row.append(("x", (50_000 ** generator.random(512)).astype(int).tolist()))
        elif pictures:
            row.append(("x", pictures[number % len(pictures)]))
        shuffler.shuffle(row)
        yield dict(row)


def files(name):
    """The workload's shards, which are written the first time."""
    if not (found := sorted(map(str, (DATA / name).glob("part-*[dz]")))):
        import tfrd

        with tfrd.Writer(DATA / name / "part", shards=8, compress="gzip" if name.endswith("_gz") else None) as writer:
            for row in _rows(WORKLOADS[name]):
                writer.write(row)
        return files(name)
    return found


def features(name):
    workload = WORKLOADS[name]
    outputs = {key: key for key in workload.integers + workload.floats}
    if workload.dtype:
        outputs["x"] = f"x | raw({workload.dtype}) | reshape({', '.join(map(str, workload.shape))})"
    elif workload.kind:
        outputs["x"] = "x | image | resize(224, 224, bilinear)" if workload.kind == "jpeg" else "x"
    if workload.dtype == "uint8" or workload.kind == "jpeg":
        outputs["x"] += " | scale(1/255, -0.5)"
    return outputs
