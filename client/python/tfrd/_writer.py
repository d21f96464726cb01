"""tfrd.Writer, which pipes its rows to `tfrd pack`."""

from __future__ import annotations

import contextlib
import operator
import os
import struct
import subprocess
import sys
from collections.abc import Mapping
from typing import Any

from . import _errors, _native
from ._columns import MAX_MESSAGE_BYTES, ColumnReader, message_parts, plan_messages
from ._errors import UsageError
from ._rows import RoundingWatch, RowEncoder

# The top byte of a message's first word.
_ROW, _RECORD, _COLUMNS = (kind << 56 for kind in range(3))
_END = b"\xff" * 8
_pack_word = struct.Struct("<Q").pack


def _part_option(part: Any) -> str:
    try:
        number, count = map(operator.index, part)
    except (TypeError, ValueError):
        raise UsageError(f"part is a pair of integers, (i, n), not {part!r}") from None
    if not 0 <= number < count:
        raise UsageError(f"part=(i, n) needs i from 0 to n - 1, not {part!r}")
    return f"--part={number}/{count}"


class Writer:
    """Writes Examples to shards, which appear only when it is closed with no error.

        with tfrd.Writer("out/train") as writer:
            writer.write({"label": 3, "image": array})

    `path` is one file if it ends in .tfrecord or .tfrecords (then perhaps .gz), else a prefix for a shard about every
    256 MiB, or for `shards` of them dealt in turn. With `part=(i, n)` it writes only shard i of a set of n, so that n
    processes make one set. `compress` is "gzip" or "zlib". `force` replaces an earlier output.
    """

    _process: subprocess.Popen[bytes] | None = None

    def __init__(
        self,
        path: str | os.PathLike[str],
        *,
        shards: int | None = None,
        compress: str | None = None,
        force: bool = False,
        part: tuple[int, int] | None = None,
    ) -> None:
        self._path = os.path.expanduser(path)
        command = [_native.program(), "pack", "-", "--format=rows", f"--output={self._path}"]
        if shards is not None:
            command.append(f"--shards={shards}")
        if part is not None:
            command.append(_part_option(part))
        if compress:
            command.append(f"--compress={compress}")
        if force:
            command.append("--force")
        self._pid = os.getpid()
        self._watch = RoundingWatch()
        self._units: dict[str, str] = {}
        self._encode = RowEncoder(self._watch).encode
        # In a session of its own, so that Ctrl-C is this program's to handle.
        pipe = subprocess.PIPE
        process = self._process = subprocess.Popen(
            command, bufsize=1 << 18, stdin=pipe, stdout=pipe, stderr=pipe, start_new_session=True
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
        if type(row) is not dict and not isinstance(row, Mapping):
            raise UsageError(f"a row is a dict of values, not a {type(row).__name__}")
        self._send(_ROW, self._encode(row))

    def write_record(self, record: bytes) -> None:
        """Writes a record as it is: a serialised Example, or any other bytes."""
        if not isinstance(record, bytes | bytearray | memoryview):
            raise UsageError(f"a record is bytes, not a {type(record).__name__}")
        self._send(_RECORD, bytes(record))

    def write_columns(self, columns: Any) -> None:
        """Writes a record for each row of a dict of arrays or Ragged, a DataFrame, or an Arrow table or record batch.

        Numbers become int64 or float32, and list columns lists. So do the rows of an int64 or float32 array; those of
        any other are raw bytes. Nulls, and pandas' NaN, leave their key out. Columns that are refused leave the writer
        as it was.
        """
        self._check_open()
        read = ColumnReader(self._watch, self._units).read(columns)
        if not read or not read[0].rows:
            return
        for start, stop in list(plan_messages(read, 0, read[0].rows)):
            self._send(_COLUMNS, b"".join(message_parts(read, start, stop)))

    def _check_open(self) -> None:
        if not self._process or os.getpid() != self._pid:
            raise UsageError("the writer is closed, or belongs to the process that this one was forked from")

    def _send(self, kind: int, body: bytes) -> None:
        self._check_open()
        if len(body) > MAX_MESSAGE_BYTES:
            raise _errors.LimitError("a row is larger than 1 GiB\n  split it into smaller ones")
        try:
            self._pipe.write(_pack_word(kind | len(body)) + body)
        except BrokenPipeError:
            self._finish()
        except BaseException:  # part of the message may have gone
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
        if kind:
            self.abort()
        else:
            self.close()

    def __del__(self) -> None:
        # Not through `warnings`, which hides this kind by default and may be gone when Python exits.
        if self._process and os.getpid() == self._pid:
            print(
                f"tfrd: the Writer of {self._path} was never closed, so nothing was written\n"
                "  use it in a `with` block, or call close(); abort() throws its rows away with no word",
                file=sys.stderr,
            )
            self.abort()
