"""Whole epochs of the datasets that have `id` and `data`, to compare one storage with another."""

from pathlib import Path

import tfrd

FEATURES = {"id": "id", "data": "data | raw(uint8)"}
SMALL_WINDOWS = {"batch_size": 100, "shuffle_buffer": "8MiB", "seed": 3}


def steps(loader):
    """Each batch with the state after it, as values that compare."""
    for batch in loader:
        yield batch["id"].tolist(), hash(batch["data"].tobytes()), loader.state_dict()


def epoch(source, **options):
    with tfrd.Loader(source, FEATURES, **{**SMALL_WINDOWS, **options}) as loader:
        return list(steps(loader))


def size_of(folder):
    return sum(path.stat().st_size for path in Path(folder).iterdir())


def scans(daemon):
    return daemon.status()["work"]["shards_scanned"]
