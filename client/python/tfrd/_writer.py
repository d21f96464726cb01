"""tfrd.Writer, which pipes its rows to `tfrd pack`."""

from __future__ import annotations

import contextlib
import numbers
import os
import struct
import subprocess
from collections.abc import Mapping
from typing import Any

import numpy as np

from . import _errors, _native
from ._errors import UsageError

_NULL, _BYTES, _FLOAT, _INT64 = range(4)
_END = b"\xff" * 8
_MAX_ROW_BYTES = 1 << 30


def _kind_of(key: str, value: Any) -> int:
    if isinstance(value, str | bytes | bytearray | memoryview | np.ndarray):
        return _BYTES
    if isinstance(value, numbers.Integral | np.bool_):
        return _INT64
    if isinstance(value, numbers.Real):
        return _FLOAT
    raise UsageError(
        f'key "{key}": a {type(value).__name__} cannot be written\n'
        "  give a number, a string, bytes, a NumPy array, a flat list of one of those, or None"
    )


def _string(key: str, value: Any) -> bytes:
    if isinstance(value, np.ndarray):
        if value.dtype.kind not in "biuf":
            raise UsageError(f'key "{key}": an array of {value.dtype} has no raw form\n  give its .tolist()')
        return bytes(value.astype(value.dtype.newbyteorder("<"), copy=False).tobytes())
    return value.encode() if isinstance(value, str) else bytes(value)


def _feature(key: str, value: Any) -> list[bytes]:
    if not isinstance(key, str) or not key or "\0" in key:
        raise UsageError(f"a key must be a string that is not empty, not {key!r}")
    values = value if isinstance(value, list | tuple | range) else (value,)
    kinds = {_kind_of(key, item) for item in {type(item): item for item in values}.values()}
    if _BYTES in kinds and len(kinds) > 1:
        raise UsageError(f'key "{key}": a list cannot mix strings and numbers')
    kind, name = min(kinds, default=_NULL), key.encode()
    parts = [struct.pack("<III", len(name), kind, len(values)), name]
    try:
        if kind == _BYTES:
            for string in (_string(key, item) for item in values):
                parts += struct.pack("<I", len(string)), string
        elif kind == _INT64:
            parts.append(struct.pack(f"<{len(values)}q", *map(int, values)))
        else:
            parts.append(struct.pack(f"<{len(values)}f", *values))
    except (struct.error, OverflowError, UnicodeEncodeError) as error:
        raise UsageError(f'key "{key}": a value does not fit int64, float32 or UTF-8: {error}') from None
    return parts


class Writer:
    """Writes Examples to shards, which appear only when it is closed with no error.

        with tfrd.Writer("out/train") as writer:
            writer.write({"label": 3, "image": array})

    `path` is one file if it ends in .tfrecord or .tfrecords (then perhaps .gz), else a prefix for a shard about every
    256 MiB, or for `shards` of them dealt in turn. `compress` is "gzip" or "zlib". `force` replaces an earlier output.
    """

    _process: subprocess.Popen[bytes] | None = None

    def __init__(
        self,
        path: str | os.PathLike[str],
        *,
        shards: int | None = None,
        compress: str | None = None,
        force: bool = False,
    ) -> None:
        command = [_native.program(), "pack", "-", "--format=rows", f"--output={os.path.expanduser(path)}"]
        command += [f"--shards={shards}"] * (shards is not None) + [f"--compress={compress}"] * bool(compress)
        self._pid = os.getpid()
        # In a session of its own, so that Ctrl-C is this program's to handle.
        pipe = subprocess.PIPE
        process = self._process = subprocess.Popen(
            command + ["--force"] * force, bufsize=1 << 18, stdin=pipe, stdout=pipe, stderr=pipe, start_new_session=True
        )
        assert process.stdin and process.stdout
        self._pipe = process.stdin
        if (answer := process.stdout.readline()) != b"0\n":
            self._finish(answer)

    def write(self, row: Mapping[str, Any]) -> None:
        """Integers become int64, floats float32, `str` and `bytes` bytes, and lists of those lists.

        A NumPy array becomes its raw little-endian bytes, and None an absent key. A row that is refused leaves the
        writer as it was.
        """
        if not self._process or os.getpid() != self._pid:
            raise UsageError("the writer is closed, or belongs to the process that this one was forked from")
        if not isinstance(row, Mapping):
            raise UsageError(f"a row is a dict of values, not a {type(row).__name__}")
        parts = [part for key, value in row.items() if value is not None for part in _feature(key, value)]
        if (size := sum(map(len, parts))) > _MAX_ROW_BYTES:
            raise _errors.LimitError("a row is larger than 1 GiB\n  split it into smaller ones")
        try:
            self._pipe.write(b"".join([struct.pack("<Q", size), *parts]))
        except BrokenPipeError:
            self._finish()
        except BaseException:  # part of the row may have gone
            self.abort()
            raise

    def _finish(self, answer: bytes = b"", last: bytes | None = None) -> None:
        process, self._process = self._process, None
        assert process and process.stdout and process.stderr
        with process:
            with contextlib.suppress(BrokenPipeError), self._pipe:
                self._pipe.write(last or b"")
            code, _, message = (answer + process.stdout.read()).decode(errors="replace").partition("\n")
            complaint = process.stderr.read().decode(errors="replace").removeprefix("tfrd: ").strip()
        if code.isdigit():
            raise _errors.from_code(int(code), message)
        if process.returncode:
            kind = UsageError if process.returncode == 2 else _errors.UnavailableError
            raise kind(complaint or f"`tfrd pack` ended with status {process.returncode}, and nothing was written")

    def close(self) -> None:
        """Gives the shards their names."""
        if self._process and os.getpid() == self._pid:
            self._finish(last=_END)

    def abort(self) -> None:
        """Throws away all that was written."""
        if self._process and os.getpid() == self._pid:
            self._process.terminate()
            with contextlib.suppress(_errors.Error):
                self._finish()

    def __enter__(self) -> Writer:
        return self

    def __exit__(self, kind: object, *exception: object) -> None:
        self.abort() if kind else self.close()

    def __del__(self) -> None:
        self.abort()
