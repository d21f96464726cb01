"""Short ways to read through a loader."""

import numpy as np

import tfrd


def column(source, expression, **options):
    """One expression over a whole epoch, in file order unless told, as nested lists."""
    with tfrd.Loader(source, {"x": expression}, **{"shuffle": False, **options}) as loader:
        return [row for batch in loader for row in batch["x"].tolist()]


def array(source, expression, **options):
    with tfrd.Loader(source, {"x": expression}, **{"shuffle": False, **options}) as loader:
        return np.concatenate([batch["x"] for batch in loader])


def ids(batches, key="id"):
    return [value for batch in batches for value in batch[key].tolist()]


def take(loader, count):
    """The next `count` batches of a new pass, which is then left."""
    batches = iter(loader)
    return [next(batches) for _ in range(count)]


def call_in(output):
    """Runs the tfrd.Loader(...) call that a command printed last."""
    return eval(output[output.index("tfrd.Loader(") :], {"tfrd": tfrd})
