"""A batch's arrays as PyTorch's tensors."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import torch

from ._batch import BFLOAT16_BITS
from ._ragged import Ragged
from ._shared import LEAST_BYTES, Blocks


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


def for_a_worker(value: Any, blocks: Blocks) -> Any:
    """One output, with its large arrays copied into shared memory. `tensors` takes what arrives."""
    if _holds_bytes(value):
        return value.tolist()
    if isinstance(value, Ragged):
        return Ragged(for_a_worker(value.offsets, blocks), for_a_worker(value.values, blocks))
    if value.nbytes < LEAST_BYTES:
        return value
    parcel = blocks.lend(_convert(value).dtype, value.shape)
    parcel.tensor.view(torch.uint8).numpy()[...] = value.view(np.uint8)  # by NumPy, which wakes none of torch's threads
    return parcel
