"""Variable-length data, in Arrow's layout."""

from __future__ import annotations

import itertools
import operator
from collections.abc import Iterator
from typing import Any


class Ragged:
    """Rows of unlike lengths: row i is `values[offsets[i]:offsets[i + 1]]`.

    `values` is an array, or another Ragged. With `is_bytes` it is uint8, and the rows come as `bytes`.
    """

    __slots__ = ("is_bytes", "offsets", "values")

    def __init__(self, offsets: Any, values: Any, is_bytes: bool = False) -> None:
        self.offsets = offsets
        self.values = values
        self.is_bytes = is_bytes

    def __len__(self) -> int:
        return len(self.offsets) - 1

    def __getitem__(self, index: int | slice) -> Any:
        if isinstance(index, slice):
            start, stop, step = index.indices(len(self))
            if step != 1:
                return [self[i] for i in range(start, stop, step)]
            offsets = self.offsets[start : max(start, stop) + 1]
            return Ragged(offsets - offsets[0], self.values[int(offsets[0]) : int(offsets[-1])], self.is_bytes)
        row = operator.index(index)
        if not -len(self) <= row < len(self):
            raise IndexError(f"row {row} is outside the {len(self)} rows")
        row %= len(self)
        part = self.values[int(self.offsets[row]) : int(self.offsets[row + 1])]
        return part.tobytes() if self.is_bytes else part

    def __iter__(self) -> Iterator[Any]:
        return map(self.__getitem__, range(len(self)))

    def tolist(self) -> list[Any]:
        values = self.values.tobytes() if self.is_bytes else self.values.tolist()
        return [values[start:stop] for start, stop in itertools.pairwise(self.offsets.tolist())]

    @property
    def lengths(self) -> Any:
        """The length of each row."""
        return self.offsets[1:] - self.offsets[:-1]

    @property
    def nbytes(self) -> int:
        return int(self.offsets.nbytes + self.values.nbytes)

    @property
    def device(self) -> Any:
        return self.values.device

    def to(self, *arguments: Any, **options: Any) -> Ragged:
        """For a Ragged of PyTorch tensors: moves the values as `Tensor.to` does, and the offsets to their device."""
        values = self.values.to(*arguments, **options)
        offsets = self.offsets.to(values.device, non_blocking=options.get("non_blocking", False))
        return Ragged(offsets, values, self.is_bytes)

    def pin_memory(self) -> Ragged:
        """For a Ragged of PyTorch tensors: a copy in page-locked memory."""
        return Ragged(self.offsets.pin_memory(), self.values.pin_memory(), self.is_bytes)

    def is_pinned(self) -> bool:
        return bool(self.offsets.is_pinned() and self.values.is_pinned())

    def __repr__(self) -> str:
        try:
            shown = repr(self[:4].tolist())
        except Exception:  # as a JAX tree it may hold tracers, or anything at all
            return f"tfrd.Ragged({self.offsets!r}, {self.values!r})"
        return f"<tfrd.Ragged of {len(self)} rows: {shown if len(shown) < 200 else shown[:200] + '...'}>"
