"""Turns a batch of the C library into arrays, which keep its memory alive between them."""

import ctypes
import importlib
import math
from typing import Any, NamedTuple

import numpy as np

from . import _native
from ._errors import UsageError
from ._ragged import Ragged

# Stands in for bfloat16 where ml_dtypes is missing, in arrays that only go on to PyTorch.
BFLOAT16_BITS = np.dtype([("bfloat16", np.uint16)])
_OFFSET = np.dtype(np.int64)

# It runs for every batch, and so keeps the interpreter's lock.
_extents_of = ctypes.PYFUNCTYPE(ctypes.POINTER(ctypes.c_uint64), ctypes.c_void_p)(
    ("tfrd_batch_extents", _native.library)
)


class Batch(dict[str, Any]):
    """A NumPy array or a Ragged for each output. They stay correct for as long as anything refers to them."""

    __slots__ = ("epoch", "position", "size")
    epoch: int
    position: int  # in the epoch, of the step that this batch is part of
    size: int  # rows


class Output(NamedTuple):
    """What one output looks like. Strings have the dtype `bytes`."""

    dtype: Any
    shape: tuple[int | None, ...]  # the batch's rows first; None where a size varies
    ragged: bool


class _Column(NamedTuple):
    name: str
    dtype: Any
    is_bytes: bool
    shape: tuple[int, ...]  # of the values, after the rows and the size that varies
    arrays: int  # that move from batch to batch: the offsets of each level, and the values; 0 if the output is fixed


def _owner_type() -> Any:
    """A buffer over a batch, which releases it when the last array dies. NumPy checks no more than its claimed size."""

    class Owner(ctypes.c_char * (1 << 46)):  # type: ignore[misc]
        __slots__ = ("handle",)
        handle: int

        def __del__(self, release: Any = _native.batch_release) -> None:
            release(self.handle)

        def __repr__(self) -> str:
            return "<the memory of a tfrd batch>"

    return Owner


_owner_at = _owner_type().from_address


def _numpy_type(name: str, output: str, is_for_torch: bool) -> Any:
    if name != "bfloat16":
        return np.dtype("uint8" if name == "bytes" else name)
    try:
        ml_dtypes = importlib.import_module("ml_dtypes")
    except ImportError:
        if is_for_torch:
            return BFLOAT16_BITS
        raise UsageError(
            f'feature "{output}": NumPy has bfloat16 only with the package ml_dtypes\n'
            "  install ml_dtypes, use tfrd.torch.Loader, or cast to float16 or float32"
        ) from None
    return np.dtype(ml_dtypes.bfloat16)


class Unpacker:
    """Knows one loader's outputs."""

    def __init__(self, loader: ctypes.c_void_p, count: int, batch_size: int, is_for_torch: bool = False) -> None:
        self.schema: dict[str, Output] = {}
        self._columns = []
        self._batch_size = batch_size
        self._record: Any = None  # a full batch's fixed outputs as one structured type, whose fields are cheap views
        self._offsets: dict[str, int] | None = None  # of the fixed outputs, once a batch has shown them
        for index in range(count):
            tensor = _native.Tensor()
            _native.call("get_output", loader, index, ctypes.byref(tensor))
            name, is_bytes = tensor.name.decode(errors="surrogateescape"), _native.DTYPES[tensor.dtype] == "bytes"
            dtype = _numpy_type(_native.DTYPES[tensor.dtype], name, is_for_torch)
            shape = tuple(tensor.shape[1 : tensor.axes])
            sizes = (batch_size, *[None] * (tensor.levels - is_bytes), *(None if size < 0 else size for size in shape))
            self.schema[name] = Output(np.dtype(bytes) if is_bytes else dtype, sizes, tensor.levels > 0)
            arrays = tensor.levels + 1 if tensor.levels or -1 in shape else 0
            self._columns.append(_Column(name, dtype, is_bytes, tuple(size for size in shape if size >= 0), arrays))
        self._names = tuple(self.schema)
        self._extent_numbers = 2 * sum(column.arrays for column in self._columns)

    def _find_fixed(self, handle: int, start: int) -> dict[str, int]:
        """Where in the batch each fixed output starts."""
        offsets, tensor = {}, _native.Tensor()
        for index, column in enumerate(self._columns):
            if not column.arrays:
                _native.library.tfrd_batch_tensor_at(handle, index, ctypes.byref(tensor), None)
                offsets[column.name] = tensor.data - start
        return offsets

    def _views(self, handle: int, rows: int, owner: Any, offsets: dict[str, int]) -> Batch:
        batch, end = Batch(), 0
        extents = _extents_of(handle)[: self._extent_numbers] if self._extent_numbers else []
        for name, dtype, is_bytes, shape, arrays in self._columns:
            if not arrays:
                batch[name] = np.ndarray((rows, *shape), dtype, owner, offsets[name])
                continue
            first, end = end, end + 2 * arrays
            at = end - 2
            lead = (rows, extents[at + 1]) if arrays == 1 else (extents[at + 1],)
            view: Any = np.ndarray(lead + shape, dtype, owner, extents[at])
            while at > first:
                at -= 2
                view = Ragged(np.ndarray(extents[at + 1], _OFFSET, owner, extents[at]), view, is_bytes)
                is_bytes = False
            batch[name] = view
        return batch

    def _make_record(self, size: int, starts: dict[str, int]) -> Any:
        shapes = [(self._batch_size, *column.shape) for column in self._columns if not column.arrays]
        if len(shapes) < len(self._columns) or size >= 1 << 31 or "" in self._names or 0 in map(math.prod, shapes):
            return False
        formats = [(column.dtype, shape) for column, shape in zip(self._columns, shapes, strict=True)]
        offsets = [starts[name] for name in self._names]
        return np.dtype({"names": self._names, "formats": formats, "offsets": offsets, "itemsize": size})

    def unpack_any(
        self, handle: int, epoch: int, position: int, rows: int, _warns: int, start: int, _size: int
    ) -> Batch:
        """Like `unpack`, for a batch that is not laid out as the loader's own are."""
        owner = _owner_at(start)
        owner.handle = handle
        batch = self._views(handle, rows, owner, self._find_fixed(handle, start))
        batch.epoch, batch.position, batch.size = epoch, position, rows
        return batch

    def unpack(self, handle: int, epoch: int, position: int, rows: int, _warns: int, start: int, size: int) -> Batch:
        """Takes the handle, and the fields of its tfrd_batch_info."""
        owner = _owner_at(start)
        owner.handle = handle
        if rows == self._batch_size and self._record is not None and self._record is not False:
            fields: Any = np.ndarray((), self._record, owner)
            batch = Batch(zip(self._names, map(fields.__getitem__, self._names)))  # noqa: B905
        else:
            if self._offsets is None:
                self._offsets = self._find_fixed(handle, start)
            batch = self._views(handle, rows, owner, self._offsets)
            if self._record is None and rows == self._batch_size:
                self._record = self._make_record(size, self._offsets)
        batch.epoch, batch.position, batch.size = epoch, position, rows
        return batch
