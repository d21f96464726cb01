"""Lists of @index values, as the C library takes them."""

from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from ._errors import UsageError

Indices = Iterable[int]


def index_array(indices: Any, what: str = "indices") -> Any:
    """A contiguous int64 array of one axis, which may be the argument itself."""
    if isinstance(indices, range):
        indices = np.arange(indices.start, indices.stop, indices.step)
    elif hasattr(indices, "detach"):  # a torch tensor, on any device
        indices = indices.detach().cpu().numpy()
    elif isinstance(indices, Iterable) and not isinstance(indices, Sequence) and not hasattr(indices, "__array__"):
        indices = list(indices)
    try:
        array = np.asarray(indices)
    except ValueError:
        array = np.empty((0, 0))
    if array.ndim != 1:
        raise UsageError(f"{what} must be a flat list or array of @index values, not {indices!r:.100}")
    if array.size and array.dtype.kind == "b":
        raise UsageError(f"{what} must be @index values, not a mask\n  numpy.flatnonzero(mask) gives them")
    if array.size and (array.dtype.kind not in "iu" or (array.dtype == np.uint64 and array.max() >> np.uint64(63))):
        raise UsageError(f"{what} must be whole numbers below 2**63, not {indices!r:.100}")
    return np.ascontiguousarray(array, np.int64)
