"""tfrd.Loader, over the C library's."""

from __future__ import annotations

import ctypes
import json
import operator
import os
import struct
import sys
import threading
import warnings
from collections.abc import Iterable, Iterator, Mapping
from typing import Any, TypeVar

from . import _native
from ._batch import Batch, Output, Unpacker
from ._errors import DataWarning, UsageError
from ._progress import Progress

Source = str | os.PathLike[str] | Iterable[str | os.PathLike[str]]
Features = Mapping[str, str] | Iterable[str] | None
_Self = TypeVar("_Self", bound="Loader")

_SLICE_MS = 100  # of waiting in C, between which Python runs its signal handlers
_HANDED = struct.Struct("PQQQQPQ")  # a tfrd_batch pointer, and its tfrd_batch_info


def _encode(text: Any, what: str) -> bytes:
    if not isinstance(text, str | bytes | os.PathLike):
        raise UsageError(f"{what} must be a string, not {text!r}")
    encoded = text.encode(errors="surrogateescape") if isinstance(text, str) and what != "source" else os.fsencode(text)
    if b"\0" in encoded:
        raise UsageError(f"{what} holds a NUL character: {text!r}")
    return encoded


def _key_expression(key: Any) -> Any:
    if not isinstance(key, str) or key in ("@index", "@valid", "@record"):
        return key
    name = key.removesuffix("[]")
    return '"' + name.replace("\\", "\\\\").replace('"', '\\"') + '"' + key[len(name) :]


def _option_text(name: str, value: Any) -> bytes:
    if name in ("address", "key_file"):
        return _encode("" if value is None else value, name)
    if name == "timeout" and isinstance(value, float) and value > 0:
        return b"%.3f" % max(value, 0.001)
    return _encode(str(value), name)


def _fill_options(handle: int, source: Source, features: Features, options: Mapping[str, Any]) -> None:
    entries: Any = source if isinstance(source, Iterable) and not isinstance(source, str | bytes) else [source]
    for entry in entries:
        _native.call("options_set", handle, b"source", os.path.expanduser(_encode(entry, "source")))
    if features is not None:
        if isinstance(features, str | bytes) or not isinstance(features, Iterable):
            raise UsageError(f"features must be a dict of expressions or a list of keys, not {features!r}")
        pairs = features if isinstance(features, Mapping) else {key: _key_expression(key) for key in features}
        if not pairs:
            raise UsageError("features is empty\n  name some, or leave it out to get every key")
        for name, expression in pairs.items():
            encoded = _encode(name, "a feature's name"), _encode(expression, f'the expression of feature "{name}"')
            _native.call("options_add_feature", handle, *encoded)
    for name, value in options.items():
        _native.call("options_set", handle, _encode(name, "an option"), _option_text(name, value))


def _distributed_place() -> tuple[int, int]:
    """The rank and world size of torch.distributed if it is up, else zeros."""
    distributed = sys.modules.get("torch.distributed")
    if distributed and distributed.is_available() and distributed.is_initialized():
        return distributed.get_rank(), distributed.get_world_size()
    return 0, 0


class Loader:
    """Shuffled, ready batches from TFRecord files. Each `for` over it gives the next epoch.

    source: a file, folder, glob, "name@N" shard set, a list of those, or the name of a configured dataset.
    features: {output name: expression}, or a list of keys. Left out, every key as stored.
    options, with their defaults: batch_size=32, shuffle=True, seed=0, shuffle_buffer="1GiB", epochs=1,
        last_batch="keep", rank=0, world_size=1, nodes=1, on_error="raise", cache=True, prefetch=None, address=None,
        key_file=None, timeout=60.
    """

    _handle = ctypes.c_void_p()

    def __init__(self, source: Source, features: Features = None, **options: Any) -> None:
        self._handle = ctypes.c_void_p()  # NULL once closed, which the library refuses
        self._lock = threading.RLock()
        self._pid = os.getpid()
        self._pass: object = None  # stands for the `for` that is running
        self._finds_rank = options.get("rank") == "auto"
        source = list(source) if isinstance(source, Iterator) else source
        features = list(features) if isinstance(features, Iterator) else features
        self._arguments = (source, features, options)
        handle = _native.library.tfrd_options_new()
        try:
            _fill_options(handle, source, features, options)
            _native.call("open_begin", ctypes.byref(self._handle), handle)
            self._await_open()
        except BaseException:
            self.close()
            raise
        finally:
            _native.library.tfrd_options_free(handle)

    def _await_open(self) -> None:
        progress = Progress()
        try:
            while _native.call("open_wait", self._handle, _SLICE_MS) == _native.AGAIN:
                info = self._info()
                progress.update(info.scanned, info.to_scan)
        finally:
            progress.clear()
        info = self._info()
        self._unpacker = Unpacker(self._handle, info.outputs, info.batch_size)
        self._warn(stacklevel=4)

    def _guard(self) -> Any:
        """The lock, once it is sure that the loader may be used."""
        if os.getpid() != self._pid:
            raise UsageError("this loader was opened before a fork, and belongs to the parent\n  open another here")
        if not self._handle:
            raise UsageError("the loader is closed")
        return self._lock

    def _call(self, name: str, *arguments: Any) -> int:
        with self._guard():
            return _native.call(name, self._handle, *arguments)

    def _info(self) -> _native.LoaderInfo:
        if os.getpid() == self._pid:
            with self._lock:
                if self._handle:
                    self._last_info = _native.LoaderInfo()
                    _native.library.tfrd_get_info(self._handle, ctypes.byref(self._last_info))
        return self._last_info

    def _warn(self, stacklevel: int) -> None:
        with self._lock:
            while self._handle and (text := _native.library.tfrd_take_warning(self._handle)):
                warnings.warn(text.decode(errors="replace"), DataWarning, stacklevel=stacklevel)

    def _find_rank(self) -> None:
        if self._finds_rank and self._handle:
            self._call("find_rank", *_distributed_place())

    def __iter__(self) -> Iterator[Batch]:
        self._guard()
        return self._batches()

    def _batches(self) -> Iterator[Batch]:
        self._find_rank()
        with self._guard():
            _native.library.tfrd_new_pass(self._handle)
        token = self._pass = object()
        handed, failure = ctypes.create_string_buffer(_HANDED.size), _native.Failure()
        arguments = self._handle, handed, ctypes.byref(handed, 8), ctypes.c_int(_SLICE_MS), ctypes.byref(failure)
        take, read, unpack, lock = _native.next_with_info, _HANDED.unpack, self._unpacker.unpack, self._lock
        try:
            while self._pass is token:
                with lock:
                    code = take(*arguments)
                if code == _native.OK:
                    fields = read(handed)
                    if fields[4]:
                        self._warn(stacklevel=3)
                    yield unpack(*fields)
                elif code == _native.END:
                    return
                elif code != _native.AGAIN:
                    self._guard()
                    raise failure.exception()
            raise UsageError("a newer `for` over this loader has started\n  open two loaders to read in two places")
        finally:
            if self._pass is token:
                self._pass = None

    def peek(self) -> Batch:
        """A copy of the next batch. Nothing moves."""
        if self._pass is None:
            self._find_rank()
        handed = ctypes.create_string_buffer(_HANDED.size)
        while self._call("peek", self._pass is None, handed, _SLICE_MS) == _native.AGAIN:
            pass
        _native.library.tfrd_batch_get_info(_HANDED.unpack(handed)[0], ctypes.byref(handed, 8))
        return self._unpacker.unpack(*_HANDED.unpack(handed))

    def __len__(self) -> int:
        """The steps of one whole epoch, the same on every rank."""
        if self._pass is None:
            self._find_rank()
        return int(self._info().steps)

    @property
    def records(self) -> int:
        """The records of an epoch, for all ranks together."""
        return int(self._info().records)

    @property
    def skipped(self) -> int:
        """The records lost to damage: those that the scan left out, and the filler rows that this rank has had."""
        return int(self._info().skipped)

    @property
    def schema(self) -> dict[str, Output]:
        return dict(self._unpacker.schema)

    @property
    def epoch(self) -> int:
        """The epoch that the next `for` starts with."""
        return int(self._info().next_epoch)

    def set_epoch(self, epoch: int) -> None:
        """Chooses the next epoch. The epoch of a state that was just loaded keeps its position."""
        if not hasattr(epoch, "__index__") or not 0 <= operator.index(epoch) < 1 << 62:
            raise UsageError(f"an epoch is a whole number from 0, not {epoch!r}")
        self._call("set_epoch", operator.index(epoch))

    def state_dict(self) -> dict[str, Any]:
        """Where the loader is, by the batches handed over. Small, JSON-serialisable and the same on every rank."""
        text = ctypes.create_string_buffer(_native.STATE_SIZE)
        self._call("save_state", text, len(text))
        return dict(json.loads(text.value))

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        """Makes the next `for` go on from `state`, at this loader's own batch_size and world_size."""
        try:
            text = json.dumps({**state}, default=operator.index)
        except (TypeError, ValueError):
            raise UsageError(f"this is not a saved loader state: {state!r:.200}") from None
        self._call("load_state", text.encode())

    def close(self) -> None:
        """Lets go of the daemon. Batches that are still held stay correct."""
        if self._handle and os.getpid() != self._pid:
            self._lock = threading.RLock()  # a thread that the fork left behind may hold the old one
        if self._handle:
            with self._lock:
                self._info()  # so that records and skipped can still be read
                handle, self._handle.value = self._handle.value, None
                _native.library.tfrd_close(handle)

    def __enter__(self: _Self) -> _Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def __del__(self, is_finalizing: Any = sys.is_finalizing) -> None:
        if not is_finalizing():
            self.close()

    def __getstate__(self) -> tuple[Any, ...]:
        """A copy, in this process or another, is a new loader at the same place."""
        return *self._arguments, self.state_dict()

    def __setstate__(self, pickled: tuple[Any, ...]) -> None:
        source, features, options, state = pickled
        Loader.__init__(self, source, features, **options)
        self.load_state_dict(state)
