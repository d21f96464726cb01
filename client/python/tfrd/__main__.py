"""`python -m tfrd`, and the wheel's `tfrd` command: runs the program that came with this package."""

import os
import signal
import sys

from ._native import program


def main() -> None:
    for number in (signal.SIGPIPE, signal.SIGXFSZ):  # Python ignores these, and the program would inherit that
        signal.signal(number, signal.SIG_DFL)
    os.execv(program(), ["tfrd", *sys.argv[1:]])


if __name__ == "__main__":
    main()
