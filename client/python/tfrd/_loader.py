"""tfrd.Loader, over the C library's."""

from __future__ import annotations

import contextlib
import ctypes
import json
import operator
import os
import struct
import sys
import threading
import warnings
from collections.abc import Callable, Iterator, Mapping
from typing import Any, TypeVar

import numpy as np

from . import _job, _native
from ._arguments import Features, Source, fill_options, is_mix, settled, settled_options, settled_source
from ._batch import Batch, Output, Unpacker
from ._brief import brief
from ._errors import DataWarning, NotFoundError, UsageError
from ._indices import Indices, index_array
from ._progress import Progress

_Self = TypeVar("_Self", bound="Loader")

_OUTPUTS_SHOWN = 8
_SLICE_MS = 100  # of waiting in C, between which Python runs its signal handlers
_HANDED = struct.Struct("PQQQQPQ")  # a tfrd_batch pointer, and its tfrd_batch_info


def overtaken() -> UsageError:
    return UsageError("a newer `for` over this loader has started\n  open two loaders to read in two places")


def _whole(number: Any, what: str, bits: int) -> int:
    if not hasattr(number, "__index__") or not 0 <= operator.index(number) < 1 << bits:
        raise UsageError(f"{what} is a whole number from 0, not {number!r}")
    return operator.index(number)


def _part_number(part: int | None) -> int:
    return -1 if part is None else _whole(part, "a part", 31)


def _describe(output: Output) -> str:
    sizes = ", ".join("?" if size is None else str(size) for size in output.shape)
    return f"{'bytes' if output.dtype.kind == 'S' else output.dtype}[{sizes}]"


class Loader:
    """Shuffled, ready batches from TFRecord files. Each `for` over it gives the next epoch.

    source: a file, folder, glob, "name@N" shard set, a list of those, or the name of a configured dataset.
        A dict from sources to weights, or a list of tfrd.Part, is a mix.
    features: {output name: expression}, a list of keys, or "tfds" for what a TFDS folder describes. Left out,
        every key as stored.
    options, with their defaults: batch_size=32, shuffle=True, seed=0, shuffle_buffer="1GiB", epochs=1,
        last_batch="keep", rank=0, world_size=1, nodes=1, replicas=1, on_error="raise", cache=True, prefetch=None,
        index=None, address=None, key_file=None, timeout=60, split=None, where=None, indices=None, packing="split",
        bucket_by=None, epoch_size=None, folder=None.
    """

    _handle = ctypes.c_void_p()
    _was_copied_mid_epoch = False
    _put_at: dict[str, Any] | None = None  # the state that the last set_epoch or load_state_dict led to
    _is_for_torch = False  # so that bfloat16 needs no ml_dtypes

    def __init__(self, source: Source, features: Features = None, **options: Any) -> None:
        self._handle = ctypes.c_void_p()  # NULL once closed, which the library refuses
        self._lock = threading.RLock()
        self._pid = os.getpid()
        self._pass: object = None  # stands for the `for` that is running
        self._finds_rank = options.get("rank") == "auto"
        source, features, options = settled_source(source), settled(features), settled_options(options)
        self._arguments = (source, features, options)
        handle = _native.library.tfrd_options_new()
        try:
            fill_options(handle, source, features, options)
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
                self._warn(stacklevel=4)
        finally:
            progress.clear()
        info = self._info()
        self._unpacker = Unpacker(self._handle, info.outputs, info.batch_size, self._is_for_torch)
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
        with self._own_lock():
            if self._handle:
                self._last_info = _native.LoaderInfo()
                _native.library.tfrd_get_info(self._handle, ctypes.byref(self._last_info))
        return self._last_info

    def _own_lock(self) -> Any:
        """In a forked child, a thread that the fork left behind may hold the lock."""
        return self._lock if os.getpid() == self._pid else contextlib.nullcontext()

    def _warn(self, stacklevel: int) -> None:
        with self._lock:
            while self._handle and (text := _native.library.tfrd_take_warning(self._handle)):
                warnings.warn(text.decode(errors="replace"), DataWarning, stacklevel=stacklevel)

    def _find_rank(self) -> None:
        if self._finds_rank and self._handle:
            self._call("find_rank", *_job.place(has_replicas="replicas" in self._arguments[2]))

    def _check_callers(self) -> None:
        self._guard()
        if _job.is_under_accelerate():
            self._find_rank()
            _job.refuse_second_sharding(self._info().world_size)
        info = self._info()
        _job.warn_of_repeats_in_workers(self._finds_rank, info.rank, info.world_size)

    def __iter__(self) -> Iterator[Batch]:
        self._check_callers()
        return self._batches()

    def _batches(self, convert: Callable[[Batch], Any] | None = None) -> Iterator[Any]:
        with self._new_pass() as token:
            yield from self._take(token, convert)

    @contextlib.contextmanager
    def _new_pass(self) -> Iterator[object]:
        self._find_rank()
        with self._guard():
            _native.library.tfrd_new_pass(self._handle)
        self._was_copied_mid_epoch = False
        token = self._pass = object()
        try:
            yield token
        finally:
            if self._pass is token:
                self._pass = None

    def _take(self, token: object, convert: Callable[[Batch], Any] | None = None) -> Iterator[Any]:
        handed, failure = ctypes.create_string_buffer(_HANDED.size), _native.Failure()
        pointer = ctypes.c_void_p.from_buffer(handed)  # not NULL while a batch is taken and not yet yielded
        arguments = self._handle, handed, ctypes.byref(handed, 8), ctypes.c_int(_SLICE_MS), ctypes.byref(failure)
        take, read, unpack, lock = _native.next_with_info, _HANDED.unpack, self._unpacker.unpack, self._lock
        while self._pass is token:
            try:
                with lock:
                    code = take(*arguments)
                if code == _native.OK:
                    fields = read(handed)
                    batch = convert(unpack(*fields)) if convert else unpack(*fields)
                    if fields[4]:
                        self._warn(stacklevel=4)
            except BaseException:  # Ctrl-C, or a warning raised as an error: a state must not count this batch
                with lock:
                    if pointer and self._handle:
                        _native.library.tfrd_put_back(self._handle)
                raise
            if code == _native.OK:
                pointer.value = None
                yield batch
                del batch
            elif code == _native.END:
                return
            elif code == _native.AGAIN:
                self._warn(stacklevel=4)  # of what it waits for
            else:
                Loader._guard(self)
                raise failure.exception()
        raise overtaken()

    def peek(self) -> Batch:
        """A copy of the next batch. Nothing moves."""
        if self._pass is None:
            self._find_rank()
        handed = ctypes.create_string_buffer(_HANDED.size)
        while self._call("peek", self._pass is None, handed, _SLICE_MS) == _native.AGAIN:
            pass
        _native.library.tfrd_batch_get_info(_HANDED.unpack(handed)[0], ctypes.byref(handed, 8))
        return self._unpacker.unpack(*_HANDED.unpack(handed))

    def get(self, indices: Indices, epoch: int = 0, part: int | None = None) -> Batch:
        """One batch of the records with these @index values, chosen or not, in the order given. Nothing moves.

        Random steps draw as in `epoch`. A mix needs the number of a `part`, and `epoch` then counts the times through
        that part, since a record may come many times in one epoch of the mix, or never."""
        array, handed = index_array(indices, "the indices of get"), ctypes.create_string_buffer(_HANDED.size)
        arguments = array.ctypes.data, len(array), _whole(epoch, "an epoch", 62), _part_number(part), handed, _SLICE_MS
        while self._call("get", *arguments) == _native.AGAIN:
            pass
        _native.library.tfrd_batch_get_info(_HANDED.unpack(handed)[0], ctypes.byref(handed, 8))
        return self._unpacker.unpack_any(*_HANDED.unpack(handed))

    def _chosen(self) -> Any:
        """The @index values of an epoch's records, ascending."""
        indices, done = np.empty(self.records, np.int64), 0
        while done < len(indices):
            count = ctypes.c_size_t(len(indices) - done)
            if (
                self._call("list_chosen", -1, done, indices[done:].ctypes.data, ctypes.byref(count), _SLICE_MS)
                == _native.OK
            ):
                done += count.value
        return indices

    def __len__(self) -> int:
        """The steps of one whole epoch, the same on every rank."""
        if self._pass is None:
            self._find_rank()
        return int(self._info().steps)

    @property
    def steps_left(self) -> int:
        """The steps that remain of the state's epoch: all of them, unless it has begun or was resumed part way."""
        steps, info, position = len(self), self._info(), self.state_dict()["position"]
        if position == 0:
            return steps
        whole, rest = divmod(info.records - position, info.batch_size * info.world_size)
        return int(whole + (rest > 0 and str(self._arguments[2].get("last_batch")).lower() != "drop"))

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
        epoch = _whole(epoch, "an epoch", 62)
        if self._was_copied_mid_epoch:  # the original would begin that epoch again, which a loaded state does not
            self._call("set_epoch", self._info().next_epoch + 1)
            self._was_copied_mid_epoch = False
        self._call("set_epoch", epoch)
        self._put_at = Loader.state_dict(self)

    @property
    def _is_endless_mix(self) -> bool:
        source, _, options = self._arguments
        return is_mix(source) and options.get("epochs", 1) is None

    def _begin_epoch(self, epoch: int) -> None:
        """set_epoch, for a framework that takes `len` steps an epoch. In an endless mix the last of them reaches into
        the next epoch, whose first rows must not come again."""
        if self._is_endless_mix and 0 < epoch <= self.state_dict()["epoch"]:
            self.load_state_dict(self.state_dict())
        else:
            self.set_epoch(epoch)

    def state_dict(self) -> dict[str, Any]:
        """Where the loader is, by the batches handed over. Small, JSON-serialisable and the same on every rank."""
        with self._own_lock():
            if not self._handle:
                raise UsageError("the loader is closed")
            text = ctypes.create_string_buffer(_native.library.tfrd_state_size(self._handle))
            _native.call("save_state", self._handle, text, len(text))
        return dict(json.loads(text.value))

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        """Makes the next `for` go on from `state`, at this loader's own batch_size and world_size."""
        try:
            text = json.dumps({**state}, default=operator.index)
        except (TypeError, ValueError):
            raise UsageError(f"this is not a saved loader state: {state!r:.200}") from None
        self._call("load_state", text.encode())
        self._put_at = Loader.state_dict(self)
        self._was_copied_mid_epoch = False
        self._warn(stacklevel=3)

    def close(self) -> None:
        """Lets go of the daemon. Batches that are still held stay correct."""
        if self._handle:
            with self._own_lock():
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

    def __repr__(self) -> str:
        kind = "tfrd.Loader" if type(self) is Loader else f"{type(self).__module__}.{type(self).__qualname__}"
        if not hasattr(self, "_unpacker"):
            return f"<{kind}, not open>"
        outputs = [f"{name}: {_describe(output)}" for name, output in self.schema.items()]
        if len(outputs) > _OUTPUTS_SHOWN:
            outputs[_OUTPUTS_SHOWN:] = [f"and {len(outputs) - _OUTPUTS_SHOWN} more"]
        place = "closed"
        if self._handle:
            if self._pass is None and os.getpid() == self._pid:
                with contextlib.suppress(UsageError):
                    self._find_rank()
            place = "at epoch {epoch}, position {position:,}".format_map(self.state_dict())
        info = self._info()
        return (
            f"<{kind} of {brief(self._arguments[0])}: {info.records:,} records in {info.steps:,} steps of "
            f"{info.batch_size}, rank {info.rank} of {info.world_size}, {place}; {', '.join(outputs)}>"
        )

    def __getstate__(self) -> tuple[Any, ...]:
        """A copy, in this process or another, is a new loader at the same place."""
        state = self.state_dict()
        return *self._arguments, state, self._was_copied_mid_epoch or self.epoch != state["epoch"]

    def __setstate__(self, pickled: tuple[Any, ...]) -> None:
        source, features, options, state, *was_mid_epoch = pickled  # version 0.1 pickled four
        try:
            Loader.__init__(self, source, features, **options)
        except NotFoundError:  # another machine may have the shards under its own working directory
            Loader.__init__(self, source, features, **{**options, "folder": None})
        self.load_state_dict(state)
        self._was_copied_mid_epoch = any(was_mid_epoch)
