"""PyTorch's default collation, for records that a transform makes one at a time.

Keeping a batch of large tensors until the last is made takes fresh pages for each, and reads each back from RAM.
So a large tensor goes into its row of the batch at once, and the transform's next result gets the same, warm memory.
"""

from typing import Any

import torch
from torch.utils.data._utils.collate import collate, default_collate_fn_map

from ._shared import LEAST_BYTES, Blocks

_LEAST_ROW_BYTES = 1 << 15  # smaller tensors are stacked faster in one call


def _is_plain(value: Any) -> bool:
    if type(value) is not torch.Tensor or not value.is_cpu or value.layout != torch.strided:
        return False
    return not (value.is_nested or value.is_quantized or value.requires_grad)


class _Stack:
    """One tensor of the batch, in shared memory if there are `blocks`."""

    def __init__(self, first: torch.Tensor, count: int, blocks: Blocks | None) -> None:
        shape = (count, *first.shape)
        parcel = blocks.lend(first.dtype, shape) if blocks else None
        self.tensor = parcel.tensor if parcel else first.new_empty(shape)
        self.result = parcel or self.tensor
        self.rows: list[torch.Tensor] = []  # that have been filled

    def fits(self, value: torch.Tensor) -> bool:
        return bool(value.dtype == self.tensor.dtype and value.shape == self.tensor.shape[1:])


class Collator:
    """For one batch of `count` records. `blocks` are a worker's, or None in the trainer."""

    def __init__(self, count: int, blocks: Blocks | None) -> None:
        self._count, self._blocks = count, blocks
        self._stacks: dict[tuple[Any, ...], _Stack] = {}  # by the keys that lead to their place in a record

    def place(self, record: Any, row: int) -> Any:
        """The record, with its large tensors replaced by their rows of the batch. Records come in order."""
        return self._place(record, row, ()) if row == 0 or self._stacks else record

    def _place(self, value: Any, row: int, keys: tuple[Any, ...]) -> Any:
        if type(value) is dict:
            return {key: self._place(item, row, (*keys, key)) for key, item in value.items()}
        if type(value) in (tuple, list):
            return type(value)(self._place(item, row, (*keys, at)) for at, item in enumerate(value))
        if not _is_plain(value) or value.nbytes < _LEAST_ROW_BYTES:
            return value
        if row == 0:
            self._stacks[keys] = _Stack(value, self._count, self._blocks)
        stack = self._stacks.get(keys)
        if stack is None or not stack.fits(value):
            return value
        stack.rows.append(stack.tensor[row].copy_(value))
        return stack.rows[-1]

    def collate(self, records: list[Any]) -> Any:
        return collate(records, collate_fn_map={**default_collate_fn_map, torch.Tensor: self._stack})

    def _stack(self, rows: list[Any], **options: Any) -> Any:
        first = rows[0]
        for stack in self._stacks.values():
            if stack.rows[0] is first and len(stack.rows) == len(rows):
                return stack.result
        if not self._blocks or not _is_plain(first) or first.nbytes * len(rows) < LEAST_BYTES:
            return default_collate_fn_map[torch.Tensor](rows, **options)
        stack = _Stack(first, len(rows), self._blocks)
        torch.stack(rows, out=stack.tensor)
        return stack.result
