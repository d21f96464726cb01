"""Keeps Lightning's count of an epoch's steps in line with the loaders that it resumes.

Lightning restores the number of steps that it had taken, and ends the epoch when that reaches `len(loader)`. At another
batch size or world size this is too early or too late. So when the resumed epoch begins, the count is set to what
leaves exactly the loader's remaining steps. Validation, schedulers and the progress bar all follow that count.
"""

from typing import Any

from . import _job
from ._loader import Loader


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


def is_saving_inside_a_step() -> bool:
    """Lightning does so on an exception, and on the signal with which Slurm announces a requeue."""
    trainer = _job.lightning_trainer()
    return trainer is not None and _job.is_lightning_saving() and _has_unfinished_step(trainer.fit_loop)


def _has_unfinished_step(fit: Any) -> bool:
    steps = fit.epoch_loop.batch_progress.current
    return bool(steps.ready > steps.processed)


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
        loader._begin_epoch(epoch)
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
