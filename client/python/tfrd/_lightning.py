"""Keeps Lightning's count of an epoch's steps in line with the loaders that it resumes.

Lightning restores the number of steps that it had taken, and ends the epoch when that reaches `len(loader)`. At another
batch size or world size this is too early or too late. So when the resumed epoch begins, the count is set to what
leaves exactly the loader's remaining steps. Validation, schedulers and the progress bar all follow that count.
"""

import copy
from collections.abc import Callable, Iterator, Mapping
from typing import Any

from . import _job
from ._loader import Loader

_UNFINISHED = "before_unfinished_step"  # a field that only such a state has


class StepWatch:
    """One loader's state from before the step that Lightning is taking.

    Lightning saves inside a step on an exception, and on the signal with which Slurm announces a requeue. That step's
    batch must come again. A step lasts from the fetch of its batch until Lightning counts it as processed."""

    def __init__(self) -> None:
        self._before: dict[str, Any] | None = None
        self._steps_before: int | None = None  # that Lightning had processed; None until the first fetch

    @property
    def has_loaded_unfinished_step(self) -> bool:
        return self._before is not None and self._steps_before is None

    def watch(self, batches: Iterator[Any], steps: Any, state_now: Callable[[], dict[str, Any]]) -> Iterator[Any]:
        """`steps` is Lightning's running count."""
        self._note_fetch(steps.processed, state_now)
        for batch in batches:
            yield batch
            del batch
            self._note_fetch(steps.processed, state_now)

    def _note_fetch(self, steps: int, state_now: Callable[[], dict[str, Any]]) -> None:
        if steps != self._steps_before:  # a step may fetch several batches
            self._before, self._steps_before = state_now(), steps

    def note_move(self, loaded: Mapping[str, Any] | None = None) -> None:
        """The loader was given an epoch or a state."""
        self._before = dict(loaded) if loaded and _UNFINISHED in loaded else None
        self._steps_before = None

    def state_to_save(self) -> dict[str, Any] | None:
        """None, unless Lightning is saving inside a step."""
        if self._before is None or not _job.is_lightning_saving():
            return None
        trainer = _job.lightning_trainer()
        if not trainer or self._steps_before not in (None, steps_of(trainer).processed):
            return None
        return {**copy.deepcopy(self._before), _UNFINISHED: True}


def steps_of(trainer: Any) -> Any:
    return trainer.fit_loop.epoch_loop.batch_progress.total


def begin_epoch(loader: Loader, epoch: int) -> None:
    """What `loader.sampler.set_epoch` does."""
    trainer = _job.lightning_trainer()
    if trainer and trainer.overfit_batches:
        loader.set_epoch(0)
    elif trainer and trainer.training and trainer.fit_loop.restarting:
        _resume(trainer.fit_loop, loader, epoch)
        _count_epoch_as_begun(trainer.fit_loop)
    elif trainer and trainer.training and loader._is_endless_mix:
        _load_state_from_between_epochs(trainer.fit_loop, loader)
        loader._begin_epoch(epoch)
    else:
        loader.set_epoch(epoch)


def _load_state_from_between_epochs(fit: Any, loader: Loader) -> None:
    """Lightning passes over it, but an endless mix is some rows into the next epoch."""
    if fit.is_resuming and fit._combined_loader_states_to_load:
        stateful = [other for other in fit._combined_loader.flattened if hasattr(other, "load_state_dict")]
        loader.load_state_dict(fit._combined_loader_states_to_load[stateful.index(loader)])


def _has_unfinished_step(fit: Any) -> bool:
    """Lightning's own count shows one only once its batch is on the device."""
    steps = fit.epoch_loop.batch_progress.current
    watches = (getattr(loader, "_step_watch", None) for loader in fit._combined_loader.flattened)
    return steps.ready > steps.processed or any(watch and watch.has_loaded_unfinished_step for watch in watches)


def _forget_unfinished_step(fit: Any) -> None:
    """The saved states are from before it, so it is taken again."""
    progress = fit.epoch_loop.batch_progress
    progress.total.reset_on_restart()
    progress.current.reset_on_restart()
    progress.is_last_batch = False


def _resume(fit: Any, loader: Loader, epoch: int) -> None:
    # Lightning passes over the saved states if `estimated_stepping_batches` made it set up its loaders early.
    fit._load_combined_loader_states()
    if _has_unfinished_step(fit):
        _forget_unfinished_step(fit)
    if fit.epoch_loop.batch_progress.is_last_batch:
        if not loader._is_endless_mix or loader.epoch < epoch:  # else it is some rows into the next epoch, and stays
            loader.set_epoch(epoch)
        if loader is [other for other in fit._combined_loader.flattened if isinstance(other, Loader)][-1]:
            _resume_after_an_epoch(fit)  # last, since the other loaders go by what it changes
        return
    # A loader that cycles beside a longer one is past Lightning's epoch, and must stay there.
    if loader.epoch < epoch and loader.state_dict()["position"] == 0:
        loader.set_epoch(epoch)
    if len(loader) == fit.max_batches:
        _set_steps_taken(fit, len(loader) - loader.steps_left)


def _resume_after_an_epoch(fit: Any) -> None:
    steps = fit.epoch_loop
    if steps.restarted_on_train_batch_end:  # Lightning sees by the count that it is to begin the next epoch
        _set_steps_taken(fit, fit.max_batches)
    elif fit.restarted_mid_epoch:  # only the epoch's closing hooks are left, and perhaps its validation
        _set_steps_taken(fit, fit.max_batches)
        fit._data_fetcher.done = True
    else:  # the next epoch begins, and would otherwise end after one step
        steps.batch_progress.reset_on_run()


def _count_epoch_as_begun(fit: Any) -> None:
    """After a checkpoint from an epoch's end, Lightning begins the next without counting it. Every later checkpoint
    would then look like one from between two epochs, whose loaders' states it passes over."""
    if fit.restarted_mid_epoch or fit.restarted_on_epoch_end:
        for epochs in (fit.epoch_progress.total, fit.epoch_progress.current):
            epochs.ready = epochs.started = epochs.processed + 1
            epochs.completed = epochs.processed


def _set_steps_taken(fit: Any, count: int) -> None:
    """In a checkpoint from the end of a step, Lightning has yet to count that step as completed."""
    current = fit.epoch_loop.batch_progress.current
    current.ready = current.started = current.processed = count
    current.completed = count - fit.epoch_loop.restarted_on_train_batch_end
