"""The C library, through ctypes: tfrd.h, line for line."""

import ctypes
import os
import shutil
from ctypes import c_char, c_char_p, c_int, c_int64, c_size_t, c_uint64, c_void_p
from pathlib import Path
from typing import Any

from . import _errors

OK, END, AGAIN = 0, 100, 101
MAX_AXES = 8
STATE_SIZE = 512
DTYPES = (
    *("bool", "int8", "uint8", "int16", "uint16", "int32", "uint32", "int64", "uint64"),
    *("float16", "float32", "float64", "bytes", "bfloat16"),
)

_HERE = Path(__file__).absolute().parent


class Failure(ctypes.Structure):
    _fields_ = (
        ("code", c_int),
        ("record", c_int64),
        ("offset", c_int64),
        ("path", c_char * 4096),
        ("message", c_char * 4096),
    )

    def exception(self) -> _errors.Error:
        message = self.message.decode(errors="replace")
        return _errors.from_code(self.code, message, os.fsdecode(self.path), self.record, self.offset)


class Tensor(ctypes.Structure):
    _fields_ = (
        ("name", c_char_p),
        ("dtype", c_int),
        ("data", c_size_t),
        ("size", c_size_t),
        ("axes", c_int),
        ("shape", c_int64 * (MAX_AXES + 1)),
        ("levels", c_int),
        ("offsets", c_size_t * MAX_AXES),
        ("items", c_int64 * MAX_AXES),
    )


class LoaderInfo(ctypes.Structure):
    _fields_ = tuple(
        (name, c_uint64)
        for name in (
            *("records", "steps", "skipped", "next_epoch", "outputs", "batch_size"),
            *("rank", "world_size", "nodes", "scanned", "to_scan"),
        )
    )


def _packaged(name: str) -> Path:
    """A built file of the package. After `pip install -e` only the import system knows where those are."""
    if (_HERE / name).exists():
        return _HERE / name
    import importlib.resources

    found = importlib.resources.files("tfrd") / name
    return found if isinstance(found, Path) else _HERE / name


def _load(kind: type[ctypes.CDLL]) -> ctypes.CDLL:
    packaged = _packaged("libtfrd.so")
    installed = (path for up in _HERE.parents[1:4] for path in sorted(up.glob("*/libtfrd.so.0")))
    beside = (up / "libtfrd.so.0" for up in _HERE.parents[1:4])
    if not packaged.exists():
        packaged = next(
            (path for paths in (beside, installed) for path in paths if path.exists()), Path("libtfrd.so.0")
        )
    try:
        return kind(str(packaged))
    except OSError as error:
        raise ImportError(f"tfrd's C library cannot be loaded: {error}\n  install tfrd as its README says") from None


library = _load(ctypes.CDLL)

_P = c_void_p
for _name, _result, _arguments in (
    ("version", c_char_p, ()),
    ("options_new", _P, ()),
    ("options_free", None, (_P,)),
    ("options_set", c_int, (_P, c_char_p, c_char_p, _P)),
    ("options_add_feature", c_int, (_P, c_char_p, c_char_p, _P)),
    ("options_set_indices", c_int, (_P, _P, c_size_t, _P)),
    ("open_begin", c_int, (_P, _P, _P)),
    ("open_wait", c_int, (_P, c_int, _P)),
    ("close", None, (_P,)),
    ("get_info", None, (_P, _P)),
    ("get_output", c_int, (_P, c_size_t, _P, _P)),
    ("take_warning", c_char_p, (_P,)),
    ("put_back", None, (_P,)),
    ("peek", c_int, (_P, c_int, _P, c_int, _P)),
    ("get", c_int, (_P, _P, c_size_t, c_uint64, c_int, _P, c_int, _P)),
    ("list_chosen", c_int, (_P, c_int, c_uint64, _P, _P, c_int, _P)),
    ("batch_get_info", None, (_P, _P)),
    ("batch_tensor_at", c_int, (_P, c_size_t, _P, _P)),
    ("new_pass", None, (_P,)),
    ("set_epoch", c_int, (_P, c_uint64, _P)),
    ("find_rank", c_int, (_P, c_uint64, c_uint64, _P)),
    ("state_size", c_size_t, (_P,)),
    ("options_add_part", c_int, (_P, _P, c_char_p, ctypes.c_double, _P)),
    ("save_state", c_int, (_P, c_char_p, c_size_t, _P)),
    ("load_state", c_int, (_P, c_char_p, _P)),
):
    _function = getattr(library, f"tfrd_{_name}")
    _function.restype, _function.argtypes = _result, _arguments

# These two run for every batch. The first takes ready ctypes values unchecked; the second keeps the interpreter's lock.
next_with_info = library.tfrd_next_with_info
batch_release = _load(ctypes.PyDLL).tfrd_batch_release
batch_release.restype, batch_release.argtypes = None, (_P,)


def call(name: str, *arguments: Any) -> int:
    """Calls tfrd_NAME with an error as its last argument, and raises that if it fails."""
    failure = Failure()
    code: int = getattr(library, f"tfrd_{name}")(*arguments, ctypes.byref(failure))
    if code not in (OK, END, AGAIN):
        raise failure.exception()
    return code


def version() -> str:
    return str(library.tfrd_version().decode())


def program() -> str:
    """The tfrd program that came with this package, else the first on PATH."""
    packaged = _packaged("tfrd")
    found = os.environ.get("TFRD_PROGRAM") or (str(packaged) if packaged.is_file() else shutil.which("tfrd"))
    if not found:
        raise _errors.UnavailableError("the tfrd program was not found\n  put it on PATH, or name it in TFRD_PROGRAM")
    return found
