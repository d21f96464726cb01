"""A batch's arrays as PyTorch's tensors."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import torch

from ._batch import BFLOAT16_BITS
from ._ragged import Ragged

_LEAST_SHARED_BYTES = 1 << 17  # a smaller array goes through a pipe faster than its descriptor would


def _holds_bytes(value: Any) -> bool:
    return isinstance(value, Ragged) and (value.is_bytes or _holds_bytes(value.values))


def _convert(value: Any) -> Any:
    if isinstance(value, np.ndarray):
        if value.dtype.kind == "V" and (value.dtype == BFLOAT16_BITS or value.dtype.name == "bfloat16"):
            return torch.from_numpy(value.view(np.int16)).view(torch.bfloat16)
        return torch.from_numpy(value)
    if not isinstance(value, Ragged):
        return value
    return value.tolist() if _holds_bytes(value) else Ragged(_convert(value.offsets), _convert(value.values))


def tensors(batch: Mapping[str, Any]) -> dict[str, Any]:
    """They share the batch's memory. Byte strings become lists."""
    return {name: _convert(value) for name, value in batch.items()}


def for_another_process(value: Any) -> Any:
    """One output, with its large arrays copied into shared memory. `tensors` takes the result."""
    if _holds_bytes(value):
        return value.tolist()
    if isinstance(value, Ragged):
        return Ragged(for_another_process(value.offsets), for_another_process(value.values))
    return _convert(value).share_memory_() if value.nbytes >= _LEAST_SHARED_BYTES else value
