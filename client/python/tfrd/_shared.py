"""Shared memory that carries large tensors between the trainer and its workers, and is used again.

PyTorch makes new shared memory for each tensor, and for a batch of images the page faults cost more than the copy. Here
the sender keeps its blocks. The first byte of one says that it is lent, and the receiver clears that when its last view
dies. So a tensor stays correct for as long as anything refers to it.
"""

import math
import os
import weakref
from typing import Any

import torch

LEAST_BYTES = 1 << 17  # a smaller array goes through a pipe faster than its descriptor would
_HEADER = 64  # bytes, which keeps the values aligned
_MOST_BLOCKS = 64  # that a sender keeps; beyond them, the oldest is left to its receiver


def _give_back(block: torch.Tensor, pid: int) -> None:
    if os.getpid() == pid:  # a forked child's copy of a tensor is not the last
        block.numpy()[0] = 0


def _receive(block: torch.Tensor, dtype: torch.dtype, shape: tuple[int, ...]) -> torch.Tensor:
    values = block.numpy()[_HEADER : _HEADER + math.prod(shape) * dtype.itemsize]
    weakref.finalize(values, _give_back, block, os.getpid()).atexit = False
    return torch.from_numpy(values).view(dtype).view(shape)


class Parcel:
    """Fill `tensor`, and send this through a multiprocessing queue. It arrives as that tensor."""

    def __init__(self, block: torch.Tensor, dtype: torch.dtype, shape: tuple[int, ...]) -> None:
        self._parts = block, dtype, shape
        self.tensor = block[_HEADER : _HEADER + math.prod(shape) * dtype.itemsize].view(dtype).view(shape)

    def __reduce__(self) -> tuple[Any, ...]:
        return _receive, self._parts


class Blocks:
    """One sender's."""

    def __init__(self) -> None:
        self._blocks: list[torch.Tensor] = []

    def lend(self, dtype: torch.dtype, shape: tuple[int, ...]) -> Parcel:
        size = _HEADER + math.prod(shape) * dtype.itemsize
        free = [block for block in self._blocks if block.numpy()[0] == 0]
        block = min((block for block in free if size <= len(block)), key=len, default=None)
        if block is None:
            outgrown = max(free, key=len, default=None)
            self._blocks = [kept for kept in self._blocks if kept is not outgrown][1 - _MOST_BLOCKS :]
            block = torch.empty(size, dtype=torch.uint8, device="cpu").share_memory_()
            self._blocks.append(block)
        block.numpy()[0] = 1
        return Parcel(block, dtype, shape)
