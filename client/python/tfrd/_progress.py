"""A progress bar for a long scan, on a terminal or in a notebook."""

import sys
import time

_QUIET_SECONDS = 0.5
_WIDTH = 30
_NOTEBOOKS = ("ipykernel", "marimo._runtime")  # their output is no terminal, but obeys a carriage return


def _is_watched() -> bool:
    return sys.stderr is not None and (sys.stderr.isatty() or any(name in sys.modules for name in _NOTEBOOKS))


class Progress:
    def __init__(self) -> None:
        self._start = time.monotonic()
        self._line = ""

    def update(self, done: int, total: int) -> None:
        if not total or time.monotonic() - self._start < _QUIET_SECONDS or not _is_watched():
            return
        bar = "#" * (_WIDTH * min(done, total) // total)
        line = f"tfrd: scanning [{bar:.<{_WIDTH}}] {done / total:4.0%} of {total / 2**20:,.0f} MiB"
        if line != self._line:
            self._line = line
            sys.stderr.write(f"\r{line}")
            sys.stderr.flush()

    def clear(self) -> None:
        """With spaces, since a notebook knows no escape that erases a line."""
        if self._line:
            sys.stderr.write(f"\r{' ' * len(self._line)}\r")
            sys.stderr.flush()
