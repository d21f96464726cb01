"""A program that uses only the first release's Python interface. It runs the jobs on its standard input, and prints a
digest of every batch, and the state after it."""

import hashlib
import itertools
import json
import sys

import numpy as np

import tfrd


def describe(value):
    if isinstance(value, tfrd.Ragged):
        return [describe(value.offsets), describe(value.values)]
    return [str(value.dtype), value.shape, hashlib.sha256(np.ascontiguousarray(value).tobytes()).hexdigest()]


def describe_state(loader):
    """Without the two fields that later releases add once a `for` of several epochs is past its first."""
    return {name: value for name, value in loader.state_dict().items() if name not in ("epochs", "end_epoch")}


def run(job):
    with tfrd.Loader(job["source"], job.get("features"), **job.get("options", {})) as loader:
        if "state" in job:
            loader.load_state_dict(job["state"])
        steps = []
        for batch in itertools.islice(loader, job.get("steps")):
            outputs = {name: describe(value) for name, value in batch.items()}
            steps.append({"place": [batch.epoch, batch.position], "outputs": outputs, "state": describe_state(loader)})
        return {"records": loader.records, "length": len(loader), "steps": steps}


json.dump({name: run(job) for name, job in json.load(sys.stdin).items()}, sys.stdout)
