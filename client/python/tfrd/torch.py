"""tfrd.torch.Loader: batches as PyTorch tensors, in place of a DataLoader. tfrd.torch.Dataset: records by number."""

import copy
import functools
import os
from collections.abc import Callable, Iterator, Mapping
from typing import Any

import torch
import torch.utils.data

from . import _job, _lightning, _loader
from ._arguments import Features, Source, is_mix
from ._batch import Batch, Output
from ._dataset import Dataset
from ._errors import UsageError
from ._pipeline import Pipeline, Place
from ._ragged import Ragged
from ._records import INDEX, TRACES, SecondLoader, first_good, outputs_of_valid
from ._shared import Blocks
from ._tensors import for_a_worker, tensors
from ._transform import Failure, Recipe, Task

__all__ = ["Dataset", "Loader"]

_ALONE = {"rank": 0, "world_size": 1, "nodes": 1, "replicas": 1}


class _Sampler:
    """What Lightning, and loops written for a DistributedSampler, call at the start of each epoch."""

    def __init__(self, loader: "Loader") -> None:
        self._loader = loader

    def set_epoch(self, epoch: int) -> None:
        _lightning.begin_epoch(self._loader, epoch)


class Loader(_loader.Loader, torch.utils.data.IterableDataset):  # type: ignore[misc]
    """tfrd.Loader that yields plain dicts of tensors, which share the batch's memory. `rank` defaults to "auto".

    Variable-length data is a Ragged of tensors, and byte strings are lists.

    transform: takes one record as a dict of tensors, and returns anything that collate_fn takes. The global generators
        of random, NumPy and torch are seeded for each record, and the trainer's own are left as they were.
    collate_fn: makes a batch of a list of records. With a transform, it defaults to PyTorch's.
    workers: processes that run those two; with 0 the trainer does. The batches are the same at any number.
    pin_memory: copies each batch into page-locked memory, from which `.to(device, non_blocking=True)` is asynchronous.
    """

    batch_sampler = None  # Lightning reads it

    _recipe = Recipe(None, None)
    _workers = 0
    _pins_memory = False
    _pipeline: Pipeline | None = None  # of the `for` that is running
    _left_at: dict[str, Any] | None = None  # the state in which a `break` left a pipeline
    _stand_in: dict[str, Any] | None = None
    _is_for_torch = True

    def __init__(
        self,
        source: Source,
        features: Features = None,
        *,
        transform: Callable[[dict[str, Any]], Any] | None = None,
        collate_fn: Callable[[list[Any]], Any] | None = None,
        workers: int = 0,
        pin_memory: bool = False,
        **options: Any,
    ) -> None:
        if not isinstance(workers, int) or workers < 0:
            raise UsageError(f"workers must be a whole number from 0, not {workers!r}")
        if "num_workers" in options:
            raise UsageError('there is no option "num_workers"\n  `workers` run a transform, and the daemon needs none')
        self._recipe = Recipe(transform, collate_fn)
        self._workers = 0 if self._recipe.is_empty else workers
        self._pins_memory = bool(pin_memory)
        tracing: dict[str, Any] = {} if self._recipe.is_empty else {"trace": True}
        super().__init__(source, features, **{"rank": "auto", **options, **tracing})

    @property
    def sampler(self) -> _Sampler:
        return _Sampler(self)

    @property
    def collate_fn(self) -> Callable[[list[Any]], Any] | None:
        return self._recipe.collate_fn

    @property
    def schema(self) -> dict[str, Output]:
        """What the daemon gives, before any transform."""
        return {name: output for name, output in super().schema.items() if name not in TRACES}

    def _guard(self) -> Any:
        """Lightning's ddp_fork and Accelerate's notebook_launcher fork their ranks from a process that has loaders."""
        if self._handle and os.getpid() != self._pid and not _job.dataloader_worker():
            pickled, epoch = self.__getstate__(), self.epoch
            self._pipeline = self._left_at = None
            self.close()
            self.__setstate__(pickled)
            self.set_epoch(epoch)
        return super()._guard()

    # ---- Batches ----

    def __iter__(self) -> Iterator[Any]:
        if _job.dataloader_worker():
            raise UsageError(
                "a tfrd loader cannot run in a DataLoader's workers, each of which would repeat all the data\n"
                "  use it in place of the DataLoader: the daemon works in parallel, and `workers` run a transform"
            )
        self._check_callers()
        batches = self._batches(tensors) if self._recipe.is_empty and not self._pins_memory else self._processed()
        trainer = _job.lightning_trainer()
        if trainer and trainer.training:
            return self._step_watch.watch(batches, _lightning.steps_of(trainer), self._handed_state)
        return batches

    @functools.cached_property
    def _step_watch(self) -> _lightning.StepWatch:
        return _lightning.StepWatch()

    def _processed(self) -> Iterator[Any]:
        self._end_pipeline()
        self._left_at = None
        with self._new_pass() as token:
            try:
                while self._pass is token:
                    if not self._pipeline:  # at the start, and after set_epoch or load_state_dict inside the `for`
                        tasks = self._tasks(token)
                        self._pipeline = Pipeline(tasks, self._place(), self._recipe, self._workers, self._pins_memory)
                    if not self._pipeline.has_next():
                        self._pipeline.close()
                        self._pipeline = None
                        return
                    yield self._pipeline.take()
                raise _loader.overtaken()
            finally:
                if self._pass is token and self._handle and os.getpid() == self._pid:
                    self._end_pipeline()

    def _tasks(self, token: object) -> Iterator[tuple[Task, Place]]:
        blocks = Blocks()
        for batch in self._take(token):
            place = self._place()
            task = self._task(batch, place.state["seed"])
            if self._workers:
                outputs = {name: for_a_worker(value, blocks) for name, value in task.outputs.items()}
                task = task._replace(outputs=outputs)
            del batch  # its slot need not wait for the worker
            yield task, place

    @functools.cached_property
    def _is_mix(self) -> bool:
        return is_mix(self._arguments[0])

    def _task(self, batch: Batch, seed: str) -> Task:
        if self._recipe.is_empty:
            return Task(batch, [], None, [], (), None, "", 0, False)
        _, features, options = self._arguments
        info, is_packed = self._info(), isinstance(batch[INDEX], Ragged)
        indices, valid, parts = (batch.pop(name).tolist() for name in TRACES)
        # A mix is one sequence, and a step of it may span two epochs.
        epoch, position = batch.epoch, batch.position
        if self._is_mix:
            epoch, position = 0, epoch * info.records + position
        return Task(
            outputs=dict(batch),
            indices=indices,
            parts=parts if self._is_mix else None,
            valid=valid,
            flags=outputs_of_valid(features, batch),
            stand_in=None if any(valid) else self._first_good_record(),
            epoch_key=f"{seed} {epoch}",
            first_place=position + info.rank * info.batch_size,
            may_repeat=is_packed or options.get("indices") is not None or self._is_mix,
        )

    def _first_good_record(self) -> dict[str, Any]:
        if self._stand_in is None:
            source, features, options = self._arguments
            in_order = {**options, **_ALONE, "shuffle": False, "batch_size": 1, "epochs": 1, "prefetch": 1}
            with SecondLoader(source, features, **in_order) as loader:
                self._stand_in = first_good(loader)
        return self._stand_in

    def peek(self) -> Any:
        """A copy of the next batch, transformed and collated. Nothing moves."""
        if self._pipeline and self._pipeline.has_next():
            return copy.deepcopy(self._pipeline.peek())
        result = self._recipe[self._task(super().peek(), self.state_dict()["seed"])]
        if isinstance(result, Failure):
            raise result.exception()
        return result

    # ---- The place, as the trainer has seen it ----

    def _place(self) -> Place:
        return Place(super().state_dict(), super().epoch)

    def _end_pipeline(self) -> None:
        """Takes the C loader back from where the workers had got to."""
        pipeline, self._pipeline = self._pipeline, None
        if not pipeline:
            return
        pipeline.close()
        if pipeline.has_handed:
            super().set_epoch(pipeline.place.next_epoch)
            self._left_at = pipeline.place.state
        else:
            super().load_state_dict(pipeline.place.state)

    @property
    def epoch(self) -> int:
        return self._pipeline.place.next_epoch if self._pipeline else super().epoch

    def set_epoch(self, epoch: int) -> None:
        self._guard()
        self._end_pipeline()
        super().set_epoch(epoch)
        self._left_at = None
        self._step_watch.note_move()

    def state_dict(self) -> dict[str, Any]:
        return self._step_watch.state_to_save() or self._handed_state()

    def _handed_state(self) -> dict[str, Any]:
        shown = self._pipeline.place.state if self._pipeline else self._left_at
        return copy.deepcopy(shown) if shown else super().state_dict()

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        self._guard()
        self._end_pipeline()
        super().load_state_dict(state)
        self._left_at = None
        self._step_watch.note_move(state)

    def close(self) -> None:
        if self._pipeline and os.getpid() == self._pid:
            self._end_pipeline()
        super().close()

    def __getstate__(self) -> tuple[Any, ...]:
        return *super().__getstate__(), self._recipe, self._workers, self._pins_memory

    def __setstate__(self, pickled: tuple[Any, ...]) -> None:
        if len(pickled) > 5:  # version 0.1 had no transform
            self._recipe, self._workers, self._pins_memory = pickled[5:]
        super().__setstate__(pickled[:5])
