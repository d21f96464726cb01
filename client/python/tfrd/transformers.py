"""tfrd.transformers.Trainer: Transformers' Trainer, with a tfrd.torch.Loader wherever that takes a dataset."""

import functools
import json
import math
import warnings
from pathlib import Path
from typing import Any

import transformers

from ._errors import DataWarning, UsageError
from .accelerate import Prepared, prepare
from .torch import Loader

STATE_NAME = "tfrd_state.json"  # in each checkpoint's folder


class _EpochReport(transformers.TrainerCallback):  # type: ignore[misc]
    """Trainer would count a resumed epoch's fraction from the resume."""

    def __init__(self, loader: Loader) -> None:
        self._loader = loader

    def on_step_end(self, args: Any, state: Any, control: Any, **others: Any) -> None:
        place = self._loader.state_dict()
        state.epoch = place["epoch"] + place["position"] / self._loader.records


class Trainer(transformers.Trainer):  # type: ignore[misc]
    """A loader's batches go to the model as they are, and its batch_size replaces `per_device_*_batch_size`.

    Checkpoints hold the loader's state, and resume without reading anything twice, at any batch and world size.
    For another kind of Trainer, put this base first: `class Mine(tfrd.transformers.Trainer, Seq2SeqTrainer)`.
    """

    _resumed_at_step: int | None = None  # the checkpoint's global step, if the loader goes on from its state

    def _prepare_loader(self, loader: Loader, batch_size_argument: str) -> Prepared:
        is_usual = self.data_collator is transformers.default_data_collator or isinstance(
            self.data_collator, transformers.DataCollatorWithPadding
        )
        if not is_usual and loader.collate_fn is None:
            raise UsageError("a loader makes whole batches, so data_collator would not run\n  make it the collate_fn")
        setattr(self.args, batch_size_argument, loader._info().batch_size)
        prepared = prepare(self.accelerator, loader)
        gather = self.accelerator.gather_for_metrics
        self.gather_function = functools.partial(gather, use_gather_object=self.args.eval_use_gather_object)
        return prepared

    def get_train_dataloader(self) -> Any:
        if not isinstance(self.train_dataset, Loader):
            return super().get_train_dataloader()
        prepared = self._prepare_loader(self.train_dataset, "per_device_train_batch_size")
        self._train_batch_size = self.args.train_batch_size
        return prepared

    def get_eval_dataloader(self, eval_dataset: Any = None) -> Any:
        chosen = self.eval_dataset if eval_dataset is None else eval_dataset
        chosen = self.eval_dataset[chosen] if isinstance(chosen, str) else chosen
        if not isinstance(chosen, Loader):
            return super().get_eval_dataloader(eval_dataset)
        return self._prepare_loader(chosen, "per_device_eval_batch_size")

    def get_test_dataloader(self, test_dataset: Any) -> Any:
        if not isinstance(test_dataset, Loader):
            return super().get_test_dataloader(test_dataset)
        if test_dataset.state_dict()["shuffle"]:
            text = "the loader is shuffled, and so are its predictions\n  shuffle=False gives file order"
            warnings.warn(text, DataWarning, stacklevel=3)
        return self._prepare_loader(test_dataset, "per_device_eval_batch_size")

    def num_examples(self, dataloader: Any) -> int:
        return int(dataloader.records if isinstance(dataloader, Prepared) else super().num_examples(dataloader))

    # ---- Saving and resuming ----

    def _save_rng_state(self, output_dir: str) -> None:
        """Runs while a checkpoint is written, before the file that marks it as whole."""
        super()._save_rng_state(output_dir)
        if isinstance(self.train_dataset, Loader) and self.args.should_save:
            Path(output_dir, STATE_NAME).write_text(json.dumps(self.train_dataset.state_dict()))

    def _inner_training_loop(self, *arguments: Any, resume_from_checkpoint: str | None = None, **options: Any) -> Any:
        loader, self._resumed_at_step = self.train_dataset, None
        if isinstance(loader, Loader) and resume_from_checkpoint and not self.args.ignore_data_skip:
            self._load_loader_state(loader, Path(resume_from_checkpoint))
            self.callback_handler.callbacks.insert(0, _EpochReport(loader))
        try:
            return super()._inner_training_loop(*arguments, resume_from_checkpoint=resume_from_checkpoint, **options)
        finally:
            self.remove_callback(_EpochReport)

    def _load_loader_state(self, loader: Loader, folder: Path) -> None:
        if not hasattr(transformers.Trainer, "_run_epoch"):
            raise UsageError(f"Transformers {transformers.__version__} is too old to resume a loader\n  upgrade it")
        if not (folder / STATE_NAME).exists():
            raise UsageError(
                f"{folder} has no {STATE_NAME}, so where the data had got to is not known\n"
                "  it was saved with save_only_model, or by another Trainer\n"
                "  ignore_data_skip=True begins its epoch again"
            )
        loader.load_state_dict(json.loads((folder / STATE_NAME).read_text()))
        self._resumed_at_step = json.loads((folder / "trainer_state.json").read_text())["global_step"]

    def _updates_in(self, steps: int) -> int:
        return math.ceil(steps / int(self.args.gradient_accumulation_steps))

    def set_initial_training_values(self, args: Any, *others: Any) -> Any:
        """Trainer would take the steps so far for steps of the present size, and so stop too early or too late."""
        epochs, updates_an_epoch, *middle, last_step = super().set_initial_training_values(args, *others)
        if self._resumed_at_step is None:
            return epochs, updates_an_epoch, *middle, last_step
        loader = self.train_dataset
        done = (loader.epoch + 1) * updates_an_epoch - self._updates_in(loader.steps_left)
        if args.max_steps > 0:
            epochs = math.ceil((done + last_step - self._resumed_at_step) / updates_an_epoch)
        else:
            last_step += self._resumed_at_step - done
        return epochs, updates_an_epoch, *middle, last_step

    def _init_training_state(self, *arguments: Any, **options: Any) -> Any:
        """The epoch to begin with, and the batches of it to read and throw away."""
        place = super()._init_training_state(*arguments, **options)
        return place if self._resumed_at_step is None else (self.train_dataset.epoch, 0)

    def _run_epoch(self, **options: Any) -> Any:
        if self._resumed_at_step is not None and options["epoch"] == options["epochs_trained"]:
            steps = self.train_dataset.steps_left
            if steps == 0:  # too few records are left for a step, which last_batch="drop" drops
                return None
            options |= {"steps_in_epoch": steps, "num_update_steps_per_epoch": self._updates_in(steps)}
        return super()._run_epoch(**options)
