"""The errors that tfrd raises, one for each code of the C library."""


class Error(Exception):
    """The base of every tfrd error."""


class UsageError(Error, ValueError):
    """An option, expression or state is wrong."""


class NotFoundError(Error):
    """The source names nothing."""


class DataError(Error):
    """A file is damaged, or changed under the loader. What is not known is None."""

    def __init__(
        self, message: str, path: str | None = None, record: int | None = None, offset: int | None = None
    ) -> None:
        super().__init__(message)
        self.path = path
        self.record = record  # counted from 0 in that file
        self.offset = offset  # of the record's first byte, once inflated


class AccessError(Error):
    """The daemon, or the file system, does not allow it."""


class LimitError(Error):
    """A stated limit, or the daemon's memory, is too small."""


class UnavailableError(Error):
    """The daemon is gone or silent, or speaks another protocol."""


class DataWarning(UserWarning):
    """Records were skipped, shards are missing from a set, or the index could not be saved."""


_BY_CODE = {1: UsageError, 2: NotFoundError, 4: AccessError, 5: LimitError}
_DATA = 3

for _kind in (Error, DataError, UnavailableError, DataWarning, *_BY_CODE.values()):
    _kind.__module__ = "tfrd"  # as tracebacks show them


def from_code(code: int, message: str, path: str = "", record: int = -1, offset: int = -1) -> Error:
    if code == _DATA:
        return DataError(message, path or None, record if record >= 0 else None, offset if offset >= 0 else None)
    return _BY_CODE.get(code, UnavailableError)(message)
