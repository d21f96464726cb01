"""Whole jobs under Lightning."""

import collections
import json
import logging
import subprocess
import sys
from pathlib import Path

import lightning
import pytest
import torch
from forked import run_ranks
from lightning.pytorch.utilities import CombinedLoader
from page import run_section
from support import records
from support.reading import ids

import tfrd.torch

pytestmark = [pytest.mark.usefixtures("daemon"), pytest.mark.filterwarnings("ignore:::lightning")]
logging.getLogger("lightning.pytorch").setLevel(logging.ERROR)
QUIET = {"logger": False, "enable_progress_bar": False, "enable_model_summary": False, "enable_checkpointing": False}
EVERY = list(range(61))


@pytest.fixture
def source(tmp_path):
    return records.write(tmp_path / "data", [{"id": i} for i in EVERY])


class Module(lightning.LightningModule):
    """Logs each step to a file, since its ranks may be other processes."""

    def __init__(self, run):
        super().__init__()
        self.run, self.weight = run, torch.nn.Parameter(torch.ones(()))

    def note(self, kind, batch):
        with open(f"{self.run}.log", "a") as log:
            log.write(json.dumps([kind, ids(batch if isinstance(batch, list) else [batch])]) + "\n")

    def on_after_batch_transfer(self, batch, dataloader_idx):
        for callback in self.trainer.callbacks:
            if hasattr(callback, "on_transfer"):
                callback.on_transfer(self.trainer)
        return batch

    def training_step(self, batch):
        self.note(f"train {self.current_epoch}", batch)
        return self.weight * 0

    def validation_step(self, batch, index, dataloader_idx=0):
        if not self.trainer.sanity_checking:
            self.note(f"val {self.current_epoch}", batch)

    def test_step(self, batch):
        self.note("test", batch)

    def predict_step(self, batch):
        return batch

    def configure_optimizers(self):
        if self.run.endswith("estimating"):
            assert self.trainer.estimated_stepping_batches > 0
        return torch.optim.SGD(self.parameters(), 0.1)


def seen(*runs):
    kinds = collections.defaultdict(list)
    for run in runs:
        for kind, numbers in map(json.loads, Path(f"{run}.log").read_text().splitlines()):
            kinds[kind] += numbers
    return kinds


class Stopped(Exception):
    pass


class Save(lightning.Callback):
    """Saves in one hook at one step, and ends the run there as a crash would."""

    def __init__(self, hook, step):
        def save(trainer, *_):
            if trainer.global_step == step and not trainer.sanity_checking:
                trainer.save_checkpoint("saved.ckpt")
                raise Stopped

        setattr(self, hook, save)


def fit(run, loaders, validation=None, save=None, resume=None, **options):
    trainer = lightning.Trainer(accelerator="cpu", callbacks=[Save(*save)] if save else [], **QUIET, **options)
    if save:
        with pytest.raises(Stopped):
            trainer.fit(Module(run), loaders, validation, ckpt_path=resume)
    else:
        trainer.fit(Module(run), loaders, validation, ckpt_path=resume)
    return trainer


@pytest.mark.parametrize("batch_size", [3, 10, 25])
@pytest.mark.parametrize("limit", [{}, {"max_steps": 999}])
@pytest.mark.parametrize(
    ("save", "options"),
    [
        (("on_train_batch_end", 4), {}),
        (("on_train_batch_end", 6), {}),
        (("on_train_batch_end", 7), {}),  # an epoch's last step
        (("on_train_batch_end", 9), {}),
        (("on_validation_end", 3), {"val_check_interval": 0.5}),
        (("on_validation_end", 7), {}),
        (("on_train_epoch_end", 7), {}),
        (("on_train_epoch_start", 7), {}),
    ],
    ids=str,
)
def test_a_resume_from_any_hook_at_any_batch_size_has_whole_epochs(source, save, options, limit, batch_size):
    held_out, settings = tfrd.torch.Loader(source, shuffle=False), {"max_epochs": 3, **limit}
    fit("before", tfrd.torch.Loader(source, batch_size=10), held_out, save, **settings, **options)
    fit("after", tfrd.torch.Loader(source, batch_size=batch_size), held_out, resume="saved.ckpt", **settings)
    both = seen("before", "after")
    trained, validated = ([i for kind in sorted(both) if name in kind for i in both[kind]] for name in ("train", "val"))
    assert [sorted(trained[at : at + len(EVERY)]) for at in range(0, len(trained), len(EVERY))] == [EVERY] * 3
    assert validated in (EVERY * 2, EVERY * 3, EVERY * 4)  # Lightning passes over one that a crash came before


@pytest.mark.parametrize("limit", [{}, {"max_steps": 999}], ids=str)
@pytest.mark.parametrize("second", [("on_train_batch_end", 9), ("on_train_batch_end", 14)], ids=str)
@pytest.mark.parametrize(
    "first",
    [
        ("on_train_batch_end", 7),  # an epoch's last step
        ("on_train_epoch_end", 7),
        ("on_train_batch_start", 3),  # inside a step, where a signal or an exception saves
        ("on_train_batch_start", 6),
        ("on_transfer", 3),  # fetched, and not yet in Lightning's count
        ("on_transfer", 6),
    ],
    ids=str,
)
def test_a_second_resume_has_the_batches_of_an_unbroken_run(source, first, second, limit):
    for save, resume in ((first, None), (second, "saved.ckpt"), (None, "saved.ckpt")):
        fit("broken", tfrd.torch.Loader(source, batch_size=10), save=save, resume=resume, max_epochs=3, **limit)
    whole = tfrd.Loader(source)
    assert seen("broken") == {f"train {epoch}": ids(whole) for epoch in range(3)}


def test_a_resume_holds_when_the_module_asks_for_its_steps_or_workers_read_ahead(source):
    def loader(batch_size):
        return tfrd.torch.Loader(source, batch_size=batch_size, transform=dict, workers=2)

    fit("estimating", loader(5), save=("on_train_batch_end", 4), max_epochs=2)
    fit("estimating", loader(8), resume="saved.ckpt", max_epochs=2)
    assert [sorted(seen("estimating")[f"train {epoch}"]) for epoch in range(2)] == [EVERY] * 2


def test_a_run_that_reached_max_steps_goes_on_where_it_stopped(source):
    fit("run", tfrd.torch.Loader(source, batch_size=10), max_steps=3).save_checkpoint("saved.ckpt")
    fit("run", tfrd.torch.Loader(source, batch_size=10), max_steps=7, resume="saved.ckpt")
    assert sorted(i for numbers in seen("run").values() for i in numbers) == EVERY


@pytest.mark.parametrize("mode", ["max_size_cycle", "min_size"])
@pytest.mark.parametrize(
    "save",
    [*(("on_train_batch_end", step) for step in (2, 3, 5, 7, 11)), ("on_transfer", 3), ("on_transfer", 6)],
    ids=str,
)
def test_several_loaders_resume_to_the_batches_of_an_unbroken_run(source, tmp_path, mode, save):
    short = records.write(tmp_path / "short", [{"id": 100 + i} for i in range(23)])

    def loaders():
        return CombinedLoader([tfrd.torch.Loader(path, batch_size=10) for path in (short, source)], mode)

    fit("whole", loaders(), max_epochs=4)
    fit("before", loaders(), save=save, max_epochs=4)
    fit("after", loaders(), resume="saved.ckpt", max_epochs=4)
    assert seen("before", "after") == seen("whole")


def test_validation_test_and_predict_see_each_record_once(source):
    loaders = [tfrd.torch.Loader(source, batch_size=size, shuffle=False) for size in (7, 30)]
    trainer = fit("run", tfrd.torch.Loader(source), loaders, max_epochs=2)
    trainer.test(Module("run"), loaders[0], verbose=False)
    assert seen("run")["val 0"] == seen("run")["val 1"] == EVERY * 2 and seen("run")["test"] == EVERY
    assert ids(trainer.predict(Module("run"), loaders[1])) == EVERY


def test_overfitting_gets_the_same_batches_every_epoch(source):
    fit("run", tfrd.torch.Loader(source, batch_size=5), max_epochs=2, overfit_batches=2)
    assert seen("run")["train 0"] == seen("run")["train 1"]


class SaveAndStop(lightning.Callback):
    def __init__(self, step):
        self.step = step

    def on_train_batch_end(self, trainer, *_):
        if trainer.global_step == self.step:
            trainer.save_checkpoint("saved.ckpt")
            trainer.should_stop = True


def test_forked_ranks_resume_on_more_and_on_fewer(source):
    def job(run, devices, batch_size, stop, resume):
        loader = tfrd.torch.Loader(source, batch_size=batch_size, transform=dict, workers=devices % 2)
        held_out = tfrd.torch.Loader(source, batch_size=4, shuffle=False)
        next(iter(loader))  # as people do in a notebook
        options = {"devices": devices, "strategy": "ddp_fork", "callbacks": [SaveAndStop(stop)], "max_epochs": 2}
        lightning.Trainer(accelerator="cpu", **options, **QUIET).fit(Module(run), loader, held_out, ckpt_path=resume)
        assert len(ids(held_out)) == len(EVERY)

    run_ranks(1, job, "first", 2, 3, 4, None)
    run_ranks(1, job, "second", 3, 5, 9, "saved.ckpt")
    run_ranks(1, job, "third", 2, 2, None, "saved.ckpt")
    runs = seen("first", "second", "third")
    assert sorted(runs["train 0"]) == sorted(runs["train 1"]) == EVERY
    assert sorted(seen("second")["val 0"]) == sorted(seen("third")["val 1"]) == EVERY


def test_one_device_tests_everything_after_lightnings_own_launcher(source):
    subprocess.run([sys.executable, Path(__file__).with_name("lightning_job.py"), source], check=True)
    ranks = [json.loads(Path(f"rank-{rank}").read_text()) for rank in range(2)]
    assert [rank["steps before fit"] for rank in ranks] == [7, 7]
    assert sorted(ranks[0]["train"] + ranks[1]["train"]) == ranks[0]["test"] == EVERY


def test_the_example_runs(digits):
    example = Path(__file__).parents[2] / "client/examples/train_lightning.py"
    assert "finished after 12 steps" in subprocess.check_output([sys.executable, example, digits], text=True)


def test_the_pages_example(digits):
    assert run_section("Lightning", digits)["train"].epoch == 2
