"""The columns of Writer.write_columns: from arrays, Ragged, pandas or Arrow to one layout, and from that to the
messages that daemon/pack/writer_pipe.h describes. Neither pandas nor pyarrow is ever imported here."""

from __future__ import annotations

import datetime
import decimal
import itertools
import math
import struct
import sys
import warnings
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from ._errors import DataWarning, LimitError, UsageError
from ._ragged import Ragged
from ._rows import BYTES, FLOAT, INT64, NULL, RoundingWatch, head, kind_of_all, string_of

_MESSAGE_BYTES = 1 << 20  # small enough that the program works on one while the next is made
MAX_MESSAGE_BYTES = 1 << 30
_NOTHING = np.empty(0, np.uint8)


@dataclass
class Column:
    """Rows of values, in Arrow's manner. Offsets are int64, and need not start at 0."""

    key: str
    rows: int
    kind: int
    data: Any  # flat: the numbers, or the strings' bytes
    string_offsets: Any = None
    width: int = 1  # values in each row, unless there are row_offsets
    row_offsets: Any = None
    present: Any = None  # a bool for each row, if some lack the key

    def runs(self, start: int, stop: int) -> list[Any]:
        """The four runs of these rows, as views whose offsets do not yet start at 0."""
        present = _NOTHING if self.present is None else self.present[start:stop]
        first, last, row_offsets, string_offsets = start * self.width, stop * self.width, _NOTHING, _NOTHING
        if self.row_offsets is not None:
            row_offsets = self.row_offsets[start : stop + 1]
            first, last = row_offsets[0], row_offsets[-1]
        if self.string_offsets is not None:
            string_offsets = self.string_offsets[first : last + 1]
            first, last = string_offsets[0], string_offsets[-1]
        return [present, row_offsets, string_offsets, self.data[first:last]]


def _all_absent(key: str, rows: int) -> Column:
    return Column(key, rows, NULL, _NOTHING, width=0, present=np.zeros(rows, bool))


def _offsets(lengths: Any, count: int) -> Any:
    offsets = np.zeros(count + 1, np.int64)
    np.cumsum(np.fromiter(lengths, np.int64, count), out=offsets[1:])
    return offsets


def _as_array(key: str, values: Any) -> Any:
    try:
        return np.asarray(values.detach().cpu() if hasattr(values, "detach") else values)
    except (TypeError, ValueError) as error:
        raise UsageError(f'key "{key}": NumPy cannot make an array of this {type(values).__name__}: {error}') from None


def _checked_offsets(key: str, offsets: Any, limit: int) -> Any:
    offsets = _as_array(key, offsets).astype(np.int64, copy=False)
    is_flat = offsets.ndim == 1 and offsets.size
    if not is_flat or offsets[0] < 0 or offsets[-1] > limit or (offsets[1:] < offsets[:-1]).any():
        raise UsageError(f'key "{key}": the offsets of a Ragged must ascend, and stay within its values')
    return offsets


def _named_index(frame: Any) -> list[tuple[str, Any]]:
    """The columns that set_index or groupby moved into a DataFrame's index."""
    return [
        (name, frame.index.get_level_values(level))
        for level, name in enumerate(frame.index.names)
        if isinstance(name, str) and name not in frame.columns
    ]


def _warn_of_unnamed_index(frame: Any) -> None:
    """One of integers only numbers the rows."""
    levels = (frame.index.get_level_values(level) for level, name in enumerate(frame.index.names) if name is None)
    if any(len(level) and level.dtype.kind not in "iu" for level in levels):
        warnings.warn(
            "the DataFrame's index has no name, so its values are not written\n"
            '  keep them with rename_axis("NAME"), or drop them with reset_index(drop=True)',
            DataWarning,
            stacklevel=4,
        )


class ColumnReader:
    """Reads the columns of one call. `units` has the unit of each key of times that the writer has had so far."""

    def __init__(self, watch: RoundingWatch, units: dict[str, str]) -> None:
        self._watch = watch
        self._earlier_units = units
        self._units: dict[str, str] = {}
        self._wide: list[tuple[str, Any]] = []  # what was rounded, to warn of once nothing has been refused
        self._places: dict[str, int] = {}  # after the point, for the columns of decimals

    def read(self, table: Any) -> list[Column]:
        pandas, arrow = sys.modules.get("pandas"), sys.modules.get("pyarrow")
        if arrow and isinstance(table, arrow.Table | arrow.RecordBatch):
            named = list(zip(table.schema.names, table.columns, strict=True))
        elif pandas and isinstance(table, pandas.DataFrame):
            named = [*_named_index(table), *table.items()]
        elif isinstance(table, Mapping):
            named = list(table.items())
        else:
            raise UsageError(
                f"columns are a dict of arrays, a DataFrame, or an Arrow table or batch, not a {type(table).__name__}"
            )
        for key, _ in named:
            head(key, NULL, 0)
        columns = [column for key, values in named for column in self._any(key, values)]

        seen = set()
        for column in columns:
            if column.key in seen:
                raise UsageError(f'two columns are named "{column.key}"\n  rename one')
            seen.add(column.key)
            if column.rows != columns[0].rows:
                raise UsageError(
                    f'the columns are of unequal length: "{columns[0].key}" has {columns[0].rows} rows, '
                    f'and "{column.key}" has {column.rows}'
                )
        for key, values in self._wide:
            self._watch.check(key, values, stacklevel=3, places=self._places.get(key))
        if pandas and isinstance(table, pandas.DataFrame):
            _warn_of_unnamed_index(table)
        self._earlier_units.update(self._units)
        return columns

    def _keep_unit(self, key: str, unit: str) -> None:
        """pandas chooses a unit for each frame by itself, and the records do not say which."""
        earlier = self._earlier_units.get(key, unit)
        if unit != earlier:
            raise UsageError(
                f'key "{key}": these times count in {unit}, and those written before in {earlier}\n'
                f'  give them one unit, in pandas with .dt.as_unit("{earlier}")'
            )
        self._units[key] = unit

    def _any(self, key: str, values: Any) -> list[Column]:
        pandas, arrow = sys.modules.get("pandas"), sys.modules.get("pyarrow")
        if arrow and isinstance(values, arrow.Array | arrow.ChunkedArray):
            return self._arrow(key, values)
        if pandas and isinstance(values, pandas.Series | pandas.Index):
            return self._series(key, pandas.Series(values))
        if isinstance(values, Ragged):
            return [self._ragged(key, values)]
        if isinstance(values, list | tuple):
            return self._objects(key, values)
        if isinstance(values, np.ma.MaskedArray) and np.any(values.mask):
            if values.ndim != 1:
                raise UsageError(f'key "{key}": a row cannot have a gap in it\n  give the array\'s .filled(value)')
            return self._with_gaps(key, np.asarray(values)[~values.mask], ~values.mask)
        array = _as_array(key, values)
        if array.ndim == 0:
            raise UsageError(f'key "{key}": a column needs a value for each row, not one {type(values).__name__}')
        if array.dtype == object:
            return self._objects(key, array.tolist())
        if array.ndim == 1 and array.dtype.kind in "mM" and np.isnat(array).any():
            return self._with_gaps(key, array[~np.isnat(array)], ~np.isnat(array))
        return [self._array(key, array)]

    def _with_gaps(self, key: str, filled: Any, present: Any) -> list[Column]:
        """`filled` holds only the rows that are present."""
        columns = self._any(key, filled)
        if present.all():
            return columns
        rows_before = np.concatenate([[0], np.cumsum(present)])
        for column in columns:
            own = column.row_offsets
            column.row_offsets = rows_before * column.width if own is None else own[rows_before]
            inner, column.present = column.present, np.array(present, bool)
            if inner is not None:
                column.present[present] = inner
            column.rows = len(present)
        return columns

    def _flat(self, key: str, values: Any) -> Column:
        """A row for each element of an array."""
        values = values.reshape(-1)
        kind = values.dtype.kind
        if kind in "OSUT":
            return self._scalars(key, values.tolist())
        if kind == "u" and values.size and int(values.max()) >= 1 << 63:
            raise UsageError(
                f'key "{key}": int64 cannot hold {values.max()}\n'
                "  keep its bits with .view(np.int64), or give an array of shape (n, 1), which raw(uint64) reads"
            )
        if kind in "mM" and values.size:
            self._keep_unit(key, np.datetime_data(values.dtype)[0])
        if kind in "biumM":
            return Column(key, len(values), INT64, np.ascontiguousarray(values.astype(np.int64, copy=False)))
        if kind != "f" and values.dtype.name != "bfloat16":
            raise UsageError(f'key "{key}": values of {values.dtype} cannot be written\n  give numbers or strings')
        try:
            with np.errstate(over="raise"):
                narrow = np.ascontiguousarray(values, np.float32)
        except FloatingPointError:
            raise UsageError(
                f'key "{key}": a value is too large for float32\n'
                "  give an array of shape (n, 1), which raw(float64) reads"
            ) from None
        if values.itemsize > 4:
            self._wide.append((key, values))
        return Column(key, len(values), FLOAT, narrow)

    def _scalars(self, key: str, values: list[Any]) -> Column:
        kind = kind_of_all(key, values)
        if kind == NULL:
            return Column(key, 0, NULL, _NOTHING, width=0)
        if kind == BYTES:
            strings = [string_of(key, value) for value in values]
            data = np.frombuffer(b"".join(strings), np.uint8)
            return Column(key, len(strings), BYTES, data, _offsets(map(len, strings), len(strings)))
        try:
            if kind == INT64:
                return self._flat(key, np.fromiter(map(int, values), np.int64, len(values)))
            return self._flat(key, np.array(values, np.float64))
        except OverflowError:
            raise UsageError(f'key "{key}": a value does not fit int64 or float32\n  write it as a string') from None

    def _array(self, key: str, array: Any) -> Column:
        rows, width = len(array), math.prod(array.shape[1:])
        is_listed = (array.dtype.kind, array.itemsize) in (("i", 8), ("f", 4))
        if array.ndim > 1 and array.dtype.kind in "biuf" and not is_listed:
            data = np.ascontiguousarray(array, array.dtype.newbyteorder("<")).reshape(-1).view(np.uint8)
            return Column(key, rows, BYTES, data, np.arange(rows + 1, dtype=np.int64) * (width * array.itemsize))
        column = self._flat(key, array)
        column.rows, column.width = rows, width
        return column

    def _ragged(self, key: str, ragged: Ragged) -> Column:
        inner = ragged.values
        if isinstance(inner, Ragged):
            if not inner.is_bytes:
                raise UsageError(
                    f'key "{key}": an Example cannot hold lists of unlike lengths inside a list\n'
                    "  write the values as one column, and their lengths as another"
                )
            column, count, width = self._ragged(key, inner), len(inner), 1
        else:
            values = _as_array(key, inner)
            if ragged.is_bytes:
                data = np.ascontiguousarray(values, np.uint8)
                return Column(key, len(ragged), BYTES, data, _checked_offsets(key, ragged.offsets, len(data)))
            column, count, width = self._flat(key, values), len(values), math.prod(values.shape[1:])
        column.rows, column.row_offsets = len(ragged), _checked_offsets(key, ragged.offsets, count) * width
        return column

    def _objects(self, key: str, cells: Any) -> list[Column]:
        """Python's own values, one a row. A dict gives keys like a/b."""
        present = np.fromiter((cell is not None for cell in cells), bool, len(cells))
        if not present.all():
            return self._with_gaps(key, [cell for cell in cells if cell is not None], present)
        types = set(map(type, cells))
        if types and all(issubclass(kind, Mapping) for kind in types):
            members = dict.fromkeys(itertools.chain.from_iterable(cells))
            if not members:
                return [_all_absent(key, len(cells))]
            nested = (self._objects(f"{key}/{member}", [cell.get(member) for cell in cells]) for member in members)
            return list(itertools.chain.from_iterable(nested))
        if types == {datetime.date}:
            return [self._flat(key, np.array(cells, "datetime64[D]"))]
        if types == {decimal.Decimal}:
            return [self._decimals(key, cells)]
        if not any(issubclass(kind, list | tuple | range | np.ndarray) for kind in types):
            return [self._scalars(key, cells)]
        if types == {np.ndarray} and len({cell.dtype for cell in cells}) == 1 and cells[0].dtype.kind in "biuf":
            if any(cell.ndim > 1 for cell in cells) and cells[0].dtype not in (np.int64, np.float32):
                return [self._scalars(key, cells)]
            column, lengths = self._flat(key, np.concatenate(cells, axis=None)), [cell.size for cell in cells]
        else:
            lists = [_items_of(cell) for cell in cells]
            column, lengths = self._scalars(key, _checked_items(key, lists)), list(map(len, lists))
        column.rows, column.row_offsets = len(cells), _offsets(lengths, len(cells))
        return [column]

    def _decimals(self, key: str, cells: Any) -> Column:
        """As Arrow's, of which pandas makes these."""
        places = max((-cell.as_tuple().exponent for cell in cells if cell.is_finite()), default=0)
        if places <= 0 and all(cell.is_finite() for cell in cells):
            return self._scalars(key, list(map(int, cells)))
        self._places[key] = places
        return self._flat(key, np.array(cells, np.float64))

    def _series(self, key: str, series: Any) -> list[Column]:
        present = series.notna().to_numpy(bool)
        filled = series if present.all() else series[present]
        if getattr(filled.dtype, "storage", None) == "pyarrow":
            return self._with_gaps(key, sys.modules["pyarrow"].array(filled.array), present)
        if getattr(filled.dtype, "tz", None) is not None:
            filled = filled.dt.tz_convert(None)
        values = filled.to_numpy(getattr(filled.dtype, "numpy_dtype", None))
        return self._with_gaps(key, values, present)

    def _arrow(self, key: str, array: Any) -> list[Column]:
        arrow = sys.modules["pyarrow"]
        types = arrow.types
        if isinstance(array, arrow.ChunkedArray):
            array = array.chunk(0) if array.num_chunks == 1 else _joined(arrow, array)
        if isinstance(array, arrow.ExtensionArray):
            return self._arrow(key, array.storage)
        if types.is_dictionary(array.type):
            return self._arrow(key, array.dictionary_decode())
        if types.is_null(array.type):
            return [_all_absent(key, len(array))]
        if types.is_struct(array.type):
            members = zip(array.type, array.flatten(), strict=True)
            return [column for field, member in members for column in self._arrow(f"{key}/{field.name}", member)]
        if str(array.type) in ("string_view", "binary_view"):
            array = array.cast(arrow.large_binary())
        if array.null_count:
            return self._with_gaps(key, array.drop_null(), array.is_valid().to_numpy(zero_copy_only=False))
        if hasattr(array, "value_lengths") and not types.is_map(array.type):
            return self._arrow_lists(key, array)
        return [self._arrow_scalars(key, array)]

    def _arrow_scalars(self, key: str, array: Any) -> Column:
        arrow = sys.modules["pyarrow"]
        types = arrow.types
        strings = (types.is_string, types.is_large_string, types.is_binary, types.is_large_binary)
        if any(is_one(array.type) for is_one in (*strings, types.is_fixed_size_binary)):
            if not len(array):
                return Column(key, 0, BYTES, _NOTHING, np.zeros(1, np.int64))
            array = array.cast(arrow.large_binary())
            _, offsets, data = array.buffers()
            offsets = np.frombuffer(offsets, np.int64, len(array) + 1, 8 * array.offset)
            return Column(key, len(array), BYTES, np.frombuffer(data or b"", np.uint8), offsets)
        if types.is_decimal(array.type) and array.type.scale == 0:
            try:
                array = array.cast(arrow.int64())
            except arrow.ArrowInvalid:
                raise UsageError(f'key "{key}": a value does not fit int64\n  cast the column to string') from None
        elif types.is_decimal(array.type):
            self._places[key] = array.type.scale
            array = array.cast(arrow.float64())
        elif types.is_temporal(array.type) and not types.is_interval(array.type):
            if len(array):
                self._keep_unit(key, getattr(array.type, "unit", "D" if array.type.bit_width == 32 else "ms"))
            array = array.view(arrow.int32() if array.type.bit_width == 32 else arrow.int64())
        elif not (types.is_integer(array.type) or types.is_floating(array.type) or types.is_boolean(array.type)):
            raise UsageError(f'key "{key}": values of {array.type} cannot be written\n  cast or drop the column')
        return self._flat(key, array.to_numpy(zero_copy_only=False))

    def _arrow_lists(self, key: str, array: Any) -> list[Column]:
        """Lists inside lists are joined, if they are all of one length."""
        offsets = np.concatenate([[0], np.cumsum(array.value_lengths().to_numpy(), dtype=np.int64)])
        columns = self._arrow(key, array.flatten())
        for column in columns:
            if column.present is not None and not column.present.all():
                raise UsageError(f'key "{column.key}": a list cannot have a null in it\n  fill or drop those first')
            if column.row_offsets is None:
                column.row_offsets = offsets * column.width
            elif np.unique(np.diff(column.row_offsets)).size <= 1:
                column.row_offsets = column.row_offsets[offsets]
            else:
                raise UsageError(
                    f'key "{column.key}": an Example cannot hold lists of unlike lengths inside a list\n'
                    "  write the values as one column, and their lengths as another"
                )
            column.rows, column.present = len(array), None
        return columns


def _joined(arrow: Any, chunked: Any) -> Any:
    """One array of the chunks, whose strings may pass the 2 GiB that 32-bit offsets reach."""
    if arrow.types.is_string(chunked.type) or arrow.types.is_binary(chunked.type):
        chunked = chunked.cast(arrow.large_binary())
    return arrow.concat_arrays(chunked.chunks) if chunked.num_chunks else arrow.array([], chunked.type)


def _items_of(cell: Any) -> Any:
    if isinstance(cell, np.ndarray):
        return cell.reshape(-1).tolist()
    return cell if isinstance(cell, list | tuple | range) else (cell,)


def _checked_items(key: str, lists: list[Any]) -> list[Any]:
    items = list(itertools.chain.from_iterable(lists))
    if np.ndarray in set(map(type, items)):
        raise UsageError(f'key "{key}": an Example cannot hold arrays inside a list\n  join them with np.concatenate')
    return items


def plan_messages(columns: list[Column], start: int, stop: int) -> Iterator[tuple[int, int]]:
    """Cuts the rows into stretches that each make a small message, or are one row."""
    size = sum(run.nbytes for column in columns for run in column.runs(start, stop)) + stop - start
    if size <= max(_MESSAGE_BYTES, len(columns) << 14) and size < MAX_MESSAGE_BYTES // 2:
        yield start, stop
    elif stop - start > 1:
        middle = (start + stop) // 2
        yield from plan_messages(columns, start, middle)
        yield from plan_messages(columns, middle, stop)
    elif size + sum(len(column.key) * 4 + 64 for column in columns) > MAX_MESSAGE_BYTES:
        raise LimitError(f"row {start} is larger than 1 GiB\n  split it into smaller ones")
    else:
        yield start, stop


def message_parts(columns: list[Column], start: int, stop: int) -> list[Any]:
    """The body of the message for these rows, as objects whose len is their size in bytes."""
    parts: list[Any] = [struct.pack("<Q", stop - start)]
    for column in columns:
        present, row_offsets, string_offsets, data = column.runs(start, stop)
        parts.append(head(column.key, column.kind, column.width))
        for run in (present, row_offsets - row_offsets[:1], string_offsets - string_offsets[:1], data):
            parts += struct.pack("<Q", run.nbytes), run.view(np.uint8).data
    return parts
