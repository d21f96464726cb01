"""Transforms, Lightning and Trainer over splits, repeated records, mixes and packed rows."""

import collections

import lightning
import pytest
import torch
import transformers
from forked import run_ranks
from support import records

import tfrd.torch
import tfrd.transformers

pytestmark = [pytest.mark.usefixtures("daemon"), pytest.mark.filterwarnings("ignore:::lightning")]
ONE, PACKED = {"x": "tokens | slice(0, 1)"}, {"x": "tokens | pack(8)"}
KINDS = {
    "split": ("a", ONE, {"split": "[20:]", "where": "id | hash(3) != 0"}),
    "indices": ("a", ONE, {"indices": [*range(40), *[7] * 25]}),
    "mix": ({"a": 1, "b": 3}, ONE, {}),
    "endless mix": ({"a": 1, "b": 3}, ONE, {"epochs": None}),
    "packed": ("a", PACKED, {}),
    "packed mix": ({"a": 1, "b": 1}, PACKED, {}),
}


@pytest.fixture(params=KINDS)
def open_loader(request):
    for name, first, count in (("a", 1, 100), ("b", 101, 23)):
        rows = [{"id": i, "tokens": [100 * i + at for at in range(1 + i % 19)]} for i in range(first, first + count)]
        records.write(name, rows)
    source, features, choice = KINDS[request.param]
    return lambda batch_size, **options: tfrd.torch.Loader(source, features, batch_size=batch_size, **choice, **options)


def first_rows(loader, count):
    rows = []
    while len(rows) < count:
        for batch in loader:
            rows += map(tuple, batch["x"].tolist())
            if len(rows) >= count:
                break
    return rows[:count]


def drawing(record):
    return {"x": torch.cat([record["x"], torch.randint(1 << 62, (1,))])}


def test_every_row_has_a_draw_of_its_own_at_any_workers_and_batch_size(open_loader):
    count = 2 * open_loader(1).records
    rows = first_rows(open_loader(5, transform=drawing), count)
    assert [row[:-1] for row in rows] == first_rows(open_loader(5), count)
    assert len({row[-1] for row in rows}) == count
    assert first_rows(open_loader(9, transform=drawing, workers=2), count) == rows


@pytest.mark.parametrize("open_loader", ["packed mix"], indirect=True)
def test_an_exception_names_a_rows_records_and_their_part(open_loader):
    loader = open_loader(4, shuffle=False, transform=lambda record: 1 // (int(record["x"][0]) - 10100))
    with pytest.raises(ZeroDivisionError, match=r"@index \[0, 1\] in @part 1"):
        list(loader)


class Module(lightning.LightningModule):
    def __init__(self, rows):
        super().__init__()
        self.rows, self.weight = rows, torch.nn.Parameter(torch.ones(()))

    def training_step(self, batch):
        self.rows += map(tuple, batch["x"].tolist())
        return self.weight * 0

    def validation_step(self, batch):
        pass

    def configure_optimizers(self):
        return torch.optim.SGD(self.parameters(), 0.1)


def assert_two_epochs(rows, loader):
    """An endless mix has full steps, so its last may reach into a third epoch."""
    assert rows == first_rows(loader, len(rows)) and len(rows) >= 2 * loader.records
    assert len(rows) == 2 * loader.records or loader._arguments[2].get("epochs", 1) is None


def test_lightning_resumes_at_another_batch_size(open_loader):
    rows, quiet = [], {"logger": False, "enable_progress_bar": False, "enable_model_summary": False}
    saver = lightning.pytorch.callbacks.ModelCheckpoint(".", "saved", every_n_train_steps=6)
    lightning.Trainer(max_steps=6, callbacks=[saver], **quiet).fit(Module(rows), open_loader(4, transform=dict))
    trainer = lightning.Trainer(max_epochs=2, enable_checkpointing=False, **quiet)
    trainer.fit(Module(rows), open_loader(11, transform=dict), ckpt_path="saved.ckpt")
    assert_two_epochs(rows, open_loader(1))


@pytest.mark.parametrize("open_loader", ["endless mix"], indirect=True)
@pytest.mark.parametrize("epochs", [1, 2])
@pytest.mark.parametrize("when", [{}, {"every_n_train_steps": 3}, {"save_on_train_epoch_end": False}], ids=str)
def test_steps_that_span_epochs_repeat_no_row_under_lightning(open_loader, when, epochs):
    rows, quiet = [], {"logger": False, "enable_progress_bar": False, "enable_model_summary": False}
    saver = lightning.pytorch.callbacks.ModelCheckpoint(".", "saved", enable_version_counter=False, **when)
    held_out = tfrd.torch.Loader("b", ONE) if "save_on_train_epoch_end" in when else None  # saves after validating
    trainer = lightning.Trainer(max_epochs=epochs, callbacks=[saver], **quiet)
    trainer.fit(Module(rows), open_loader(50, transform=dict), held_out)
    trainer = lightning.Trainer(max_epochs=4, enable_checkpointing=False, **quiet)
    trainer.fit(Module(rows), open_loader(50), held_out, ckpt_path="saved.ckpt")
    assert rows == first_rows(open_loader(1), 4 * 3 * 50)


@pytest.mark.parametrize("open_loader", ["split", "endless mix", "packed mix"], indirect=True)
def test_trainer_resumes_on_other_ranks(open_loader):
    class Model(torch.nn.Linear):
        def forward(self, x):
            self.rows += map(tuple, x.tolist())
            return {"loss": self.weight.sum()}

    def job(batch_size, arguments, resume):
        model = Model(1, 1, bias=False)
        model.rows = []
        quiet = {"use_cpu": True, "report_to": [], "disable_tqdm": True, "logging_strategy": "no", "optim": "sgd"}
        settings = transformers.TrainingArguments("out", save_steps=6, **quiet, **arguments)
        tfrd.transformers.Trainer(model, settings, train_dataset=open_loader(batch_size)).train(resume)
        return model.rows

    before = collections.Counter(row for rows in run_ranks(2, job, 2, {"max_steps": 6}, None) for row in rows)
    (after,) = run_ranks(1, job, 10, {"num_train_epochs": 2}, "out/checkpoint-6")
    start = first_rows(open_loader(1), 24)
    assert before == collections.Counter(start)
    assert_two_epochs(start + after, open_loader(1))
