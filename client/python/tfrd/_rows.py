"""One row of tfrd.Writer, as the message that daemon/pack/writer_pipe.h describes."""

from __future__ import annotations

import numbers
import struct
import warnings
from collections.abc import Mapping
from typing import Any

import numpy as np

from ._errors import DataWarning, UsageError

NULL, BYTES, FLOAT, INT64 = range(4)

# Up to here, float32 holds every whole number. Past it, rounding merges ids and times.
FLOAT32_WHOLE = float(1 << 24)
# Up to here, float32 rounds a number to zero.
FLOAT32_VANISHES = 2.0**-150

_MAX_KEYS_KEPT = 1 << 16
_pack_int64 = struct.Struct("<q").pack
_pack_float32 = struct.Struct("<f").pack
_pack_size = struct.Struct("<I").pack


def head(key: object, kind: int, count: int) -> bytes:
    if not isinstance(key, str) or not key or "\0" in key:
        raise UsageError(f"a key must be a string that is not empty, not {key!r}")
    try:
        name = key.encode()
    except UnicodeEncodeError:
        raise UsageError(f"a key must have a UTF-8 form, which {key!r} has not") from None
    return struct.pack("<III", len(name), kind, count) + name


def kind_of(key: str, value: Any) -> int:
    if isinstance(value, str | bytes | bytearray | memoryview | np.ndarray):
        return BYTES
    if isinstance(value, numbers.Integral | np.bool_):
        return INT64
    if isinstance(value, numbers.Real):
        return FLOAT
    raise UsageError(
        f'key "{key}": a {type(value).__name__} cannot be written\n'
        "  give a number, a string, bytes, a NumPy array, a flat list of one of those, or None"
    )


def kind_of_all(key: str, values: Any) -> int:
    kinds = {kind_of(key, item) for item in {type(item): item for item in values}.values()}
    if BYTES in kinds and len(kinds) > 1:
        raise UsageError(f'key "{key}": a list cannot mix strings and numbers')
    return min(kinds, default=NULL)


def string_of(key: str, value: Any) -> bytes:
    if isinstance(value, np.ndarray):
        if value.dtype.kind not in "biuf":
            raise UsageError(f'key "{key}": an array of {value.dtype} has no raw form\n  give its .tolist()')
        return bytes(value.astype(value.dtype.newbyteorder("<"), copy=False).tobytes())
    try:
        return value.encode() if isinstance(value, str) else bytes(value)
    except UnicodeEncodeError as error:
        raise UsageError(f'key "{key}": a string has no UTF-8 form: {error}') from None


class RoundingWatch:
    """Warns, once for each key, where float32 changes a number by so much that neighbouring integers merge, or
    neighbouring decimals, or where it makes one zero."""

    def __init__(self) -> None:
        self.warned: set[str] = set()

    def check(self, key: str, values: Any, stacklevel: int, places: int | None = None) -> None:
        """`values` is an array of float64, all of which are within float32's range or infinite. Decimals have `places`
        digits after the point."""
        if key in self.warned:
            return
        if places is None:
            sizes = np.abs(values)
            extreme = values[(sizes > FLOAT32_WHOLE) | (sizes <= FLOAT32_VANISHES)]
            changed = extreme[extreme.astype(np.float32) != extreme]
        else:
            changed = values[np.abs(values.astype(np.float32) - values) > 0.5 * 10.0**-places]
        if changed.size:
            self.warned.add(key)
            warnings.warn(
                f'key "{key}": float32 holds {float(changed[0])} as {float(np.float32(changed[0]))}\n'
                '  keep such numbers exact as integers (in pandas, astype("Int64")), or as rows of a float64 array, '
                "which raw(float64) reads; astype(np.float32) rounds them with no word",
                DataWarning,
                stacklevel=stacklevel + 1,
            )


class RowEncoder:
    def __init__(self, watch: RoundingWatch) -> None:
        self._watch = watch
        self._single_heads: dict[str, tuple[bytes, ...]] = {}  # by kind, for one value

    def _learn_key(self, key: str) -> tuple[bytes, ...]:
        if len(self._single_heads) >= _MAX_KEYS_KEPT:
            self._single_heads.clear()
        heads = self._single_heads[key] = tuple(head(key, kind, 1) for kind in range(4))
        return heads

    def _any_feature(self, key: str, value: Any) -> list[bytes]:
        values = value if isinstance(value, list | tuple | range) else (value,)
        kind = kind_of_all(key, values)
        parts = [head(key, kind, len(values))]
        if kind == BYTES:
            for item in values:
                string = string_of(key, item)
                parts += _pack_size(len(string)), string
        elif kind == INT64:
            parts.append(struct.pack(f"<{len(values)}q", *map(int, values)))
        elif kind == FLOAT:
            parts.append(struct.pack(f"<{len(values)}f", *values))
            has_vanished = np.count_nonzero(np.frombuffer(parts[-1], "<f4")) + values.count(0) < len(values)
            if has_vanished or not -FLOAT32_WHOLE <= min(values) <= max(values) <= FLOAT32_WHOLE:
                self._watch.check(key, np.array(values, np.float64), stacklevel=4)
        return parts

    def encode(self, row: Mapping[str, Any]) -> bytes:
        """Python's own scalars, which most small rows are made of, skip the general case."""
        parts: list[bytes] = []
        known = self._single_heads
        try:
            for key, value in row.items():
                heads = known.get(key) or self._learn_key(key)
                kind = type(value)
                if kind is int:
                    parts += heads[INT64], _pack_int64(value)
                elif kind is float and (FLOAT32_VANISHES < abs(value) <= FLOAT32_WHOLE or not value):
                    parts += heads[FLOAT], _pack_float32(value)
                elif kind is str:
                    string = value.encode()
                    parts += heads[BYTES], _pack_size(len(string)), string
                elif kind is bytes:
                    parts += heads[BYTES], _pack_size(len(value)), value
                elif kind is np.int64 or kind is np.int32:
                    parts += heads[INT64], _pack_int64(value)
                elif kind is np.float32:
                    parts += heads[FLOAT], _pack_float32(value)
                elif value is not None:
                    parts += self._any_feature(key, value)
        except (struct.error, OverflowError, UnicodeEncodeError) as error:
            raise UsageError(f'key "{key}": a value does not fit int64, float32 or UTF-8: {error}') from None
        return b"".join(parts)
