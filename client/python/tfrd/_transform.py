"""Runs the user's transform and collate_fn on one batch, in a worker or in the trainer.

The result is a function of the task alone: the global generators are seeded anew for each record and for the collation.
"""

import contextlib
import hashlib
import pickle
import random
import struct
import traceback
from collections.abc import Callable, Iterator
from multiprocessing.reduction import ForkingPickler
from typing import Any, NamedTuple

import numpy as np
import torch
import torch.utils.data

from ._collate import Collator
from ._errors import UsageError
from ._records import records_of
from ._shared import Blocks
from ._tensors import tensors

_SEEDS = struct.Struct("<QQII")


class Task(NamedTuple):
    outputs: dict[str, Any]  # arrays or tensors
    indices: list[Any]  # each row's @index; a list of them for a packed row
    parts: list[int] | None  # each row's @part, in a mix
    valid: list[bool]
    flags: tuple[str, ...]  # the outputs that are made from @valid
    stand_in: dict[str, Any] | None  # the outputs of a batch of one good record, if this one has none
    epoch_key: str  # the seed and the epoch
    first_place: int  # of its first row in the epoch
    may_repeat: bool  # whether a record can come twice in an epoch


class _Text(str):
    """A KeyError shows its argument's repr, which would put a traceback on one line."""

    def __repr__(self) -> str:
        return str(self)


class Failure:
    """An exception of the user's code, on its way to the trainer."""

    def __init__(self, error: BaseException, where: str) -> None:
        self._text = f"{error}\n  {where} raised this:\n{''.join(traceback.format_exception(error))}".rstrip()
        self._error: BaseException | None = error
        self._kind = type(error)

    def __getstate__(self) -> dict[str, Any]:
        try:
            pickle.dumps(self._kind)
        except (AttributeError, pickle.PicklingError):
            return {**vars(self), "_error": None, "_kind": RuntimeError}
        return {**vars(self), "_error": None}

    def exception(self) -> BaseException:
        """Of the same class, if that takes a message and would not be mistaken for the epoch's end."""
        made: BaseException = RuntimeError(self._text)
        if not issubclass(self._kind, StopIteration):
            with contextlib.suppress(Exception):
                alike = self._kind(_Text(self._text))
                made = alike if self._text in str(alike) else made
        return made.with_traceback(self._error and self._error.__traceback__)  # type: ignore[arg-type]


class _Pickled:
    """A result that turns back into itself on arrival. PyTorch pickles on a thread whose failure hangs the trainer."""

    def __init__(self, result: Any) -> None:
        self._data = bytes(ForkingPickler.dumps(result))

    def __reduce__(self) -> tuple[Any, ...]:
        return pickle.loads, (self._data,)


def _seed_generators(key: str) -> None:
    """Each gets bits of its own, because the three would otherwise draw the same numbers."""
    python, pytorch, *numpy = _SEEDS.unpack(hashlib.blake2b(key.encode(), digest_size=_SEEDS.size).digest())
    random.seed(python)
    np.random.seed(numpy)
    torch.default_generator.manual_seed(pytorch)  # torch.manual_seed would seed the GPUs too


@contextlib.contextmanager
def _generators_kept() -> Iterator[None]:
    python, numpy, pytorch = random.getstate(), np.random.get_state(), torch.get_rng_state()
    try:
        yield
    finally:
        random.setstate(python)
        np.random.set_state(numpy)
        torch.set_rng_state(pytorch)


def check_function(name: str, function: Any) -> None:
    if function is not None and not callable(function):
        raise UsageError(f"{name} must be a function, not {function!r}")


class Recipe:
    """The user's functions. To a DataLoader it is a dataset whose keys are tasks."""

    def __init__(self, transform: Callable[[Any], Any] | None, collate_fn: Callable[[Any], Any] | None) -> None:
        check_function("transform", transform)
        check_function("collate_fn", collate_fn)
        self.transform = transform
        self.collate_fn = collate_fn
        self.is_empty = transform is None and collate_fn is None
        self._blocks = Blocks()  # only a worker's copy fills it

    def __getitem__(self, task: Task) -> Any:
        """The collated batch, or a Failure."""
        if self.is_empty:
            return tensors(task.outputs)
        if torch.utils.data.get_worker_info() is None:
            with _generators_kept():
                return self._run(task, None)
        result = self._run(task, self._blocks)
        try:
            return _Pickled(result)
        except Exception as error:
            return Failure(error, "sending a batch from a worker to the trainer")

    def _run(self, task: Task, blocks: Blocks | None) -> Any:
        rows = records_of(task.outputs, task.valid, task.flags, task.stand_in)
        collator = Collator(len(rows), blocks)
        for number, index in enumerate(task.indices if self.transform else ()):
            assert self.transform
            _seed_generators(f"{task.epoch_key} {index} {task.first_place + number if task.may_repeat else ''}")
            try:
                rows[number] = self.transform(rows[number])
                if not self.collate_fn:
                    rows[number] = collator.place(rows[number], number)
            except Exception as error:
                part = f" in @part {task.parts[number]}" if task.parts else ""
                return Failure(error, f"the transform of the record with @index {index}{part}")
        _seed_generators(f"{task.epoch_key} collate {task.first_place}")
        try:
            return (self.collate_fn or collator.collate)(rows)
        except Exception as error:
            return Failure(error, f"collating the records with @index {task.indices!s:.200}")
