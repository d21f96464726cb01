"""A progress bar for a long scan, on a terminal only."""

import sys
import time

_QUIET_SECONDS = 0.5
_WIDTH = 30


class Progress:
    def __init__(self) -> None:
        self._start = time.monotonic()
        self._is_drawn = False

    def update(self, done: int, total: int) -> None:
        if not total or time.monotonic() - self._start < _QUIET_SECONDS or not (sys.stderr and sys.stderr.isatty()):
            return
        bar = "#" * (_WIDTH * min(done, total) // total)
        sys.stderr.write(f"\rtfrd: scanning [{bar:.<{_WIDTH}}] {done / total:4.0%} of {total / 2**20:,.0f} MiB")
        sys.stderr.flush()
        self._is_drawn = True

    def clear(self) -> None:
        if self._is_drawn:
            sys.stderr.write("\r\x1b[K")
            sys.stderr.flush()
