"""Whole jobs under Transformers' Trainer and under Accelerate."""

import collections
import shutil

import accelerate
import numpy as np
import pytest
import torch
import transformers
from forked import run_ranks
from page import run_section
from support import records

import tfrd.accelerate
import tfrd.torch
import tfrd.transformers

pytestmark = pytest.mark.usefixtures("daemon")
FEATURES = {"id": "id", "labels": "label"}
EVERY = list(range(203))


@pytest.fixture
def source(tmp_path):
    return records.write(tmp_path / "data", [{"id": i, "label": i % 3} for i in EVERY])


class Model(torch.nn.Linear):
    """Its logits tell which record they are of."""

    def __init__(self):
        super().__init__(1, 1)
        self.trained = []

    def forward(self, id, labels):
        if self.training:
            self.trained += id.tolist()
        return {"loss": (super().forward(id[:, None].float()) * 0).sum() + id.float().mean(), "logits": id[:, None]}


def settings(**more):
    quiet = {"use_cpu": True, "report_to": [], "disable_tqdm": True, "logging_strategy": "no", "optim": "sgd"}
    return transformers.TrainingArguments("out", **quiet, **more)


class Stop(transformers.TrainerCallback):
    def __init__(self, step):
        self.step = step

    def on_step_end(self, args, state, control, **others):
        if state.global_step == self.step:
            control.should_save = control.should_training_stop = True


def train(source, batch_size, stop=None, resume=None, arguments=None, **options):
    evaluations = []

    def compute_metrics(result):
        evaluations.append(result.predictions[:, 0].tolist())
        assert (result.label_ids == result.predictions[:, 0] % 3).all()
        return {}

    held_out = tfrd.torch.Loader(source, FEATURES, batch_size=25, shuffle=False)
    trainer = tfrd.transformers.Trainer(
        Model(),
        settings(**{"num_train_epochs": 2, "eval_strategy": "epoch", "save_strategy": "no", **(arguments or {})}),
        train_dataset=tfrd.torch.Loader(source, FEATURES, batch_size=batch_size, **options),
        eval_dataset=held_out,
        compute_metrics=compute_metrics,
        callbacks=[Stop(stop)],
    )
    trainer.train(resume_from_checkpoint=resume)
    assert trainer.evaluate()["eval_loss"] == pytest.approx(np.mean(EVERY))
    assert trainer.predict(held_out).predictions[:, 0].tolist() == EVERY
    assert evaluations == [EVERY] * len(evaluations)
    return trainer.model.trained, trainer.state, trainer.lr_scheduler.get_last_lr()[0]


def counted(*jobs):
    return collections.Counter(i for job in jobs for trained, *_ in job for i in trained)


def test_trainer_resumes_mid_epoch_on_more_ranks_and_on_fewer(source):
    first = run_ranks(2, train, source, 5, 7)
    second = run_ranks(3, train, source, 8, 15, "out/checkpoint-7")
    third = run_ranks(1, train, source, 6, None, "out/checkpoint-15", {"gradient_accumulation_steps": 4})
    assert sum(counted(first).values()) == 70 and sum(counted(second).values()) == 133 + 2 * 24
    assert second[0][1].epoch == pytest.approx(1 + 48 / 203)
    assert counted(first, second, third) == dict.fromkeys(EVERY, 2)
    _, state, learning_rate = third[0]
    assert (state.global_step, state.epoch, learning_rate) == (15 + 7, 2, 0)


def with_a_draw(record):
    return {**record, "id": record["id"] + 0 * torch.randint(9, ())}


def test_trainer_resumes_a_run_of_max_steps_whose_workers_had_read_ahead(source):
    def job(*arguments):
        return train(source, *arguments, {"max_steps": 30, "eval_strategy": "no"}, transform=with_a_draw, workers=2)

    first, second = run_ranks(1, job, 10, 5, None), run_ranks(1, job, 51, None, "out/checkpoint-5")
    assert sorted(first[0][0] + second[0][0][:153]) == EVERY and second[0][1].global_step == 30


def test_a_second_sharding_is_refused_on_every_rank(source):
    def job():
        loader = tfrd.torch.Loader(source, FEATURES)
        with pytest.raises(tfrd.UsageError, match=r"tfrd\.transformers\.Trainer"):
            transformers.Trainer(Model(), settings(), train_dataset=loader).train()
        for dispatch in (True, False):
            wrapped = torch.utils.data.DataLoader(loader, batch_size=1)
            with pytest.raises(tfrd.UsageError, match=r"tfrd\.accelerate\.prepare"):
                list(
                    accelerate.data_loader.prepare_data_loader(
                        wrapped, "cpu", put_on_device=True, dispatch_batches=dispatch
                    )
                )
        with pytest.raises(tfrd.UsageError, match="collate_fn"):
            tfrd.transformers.Trainer(Model(), settings(), train_dataset=loader, data_collator=list).train()

    run_ranks(2, job)


def accelerated(source, batch_size, stop=None, resume=False):
    accelerator = accelerate.Accelerator(cpu=True, gradient_accumulation_steps=3)
    model = Model()
    wrapped, optimizer = accelerator.prepare(model, torch.optim.SGD(model.parameters(), 0.1))
    loader = tfrd.accelerate.prepare(accelerator, tfrd.torch.Loader(source, FEATURES, batch_size=batch_size))
    accelerator.register_for_checkpointing(loader)
    if resume:
        accelerator.load_state("saved")
        accelerator.wait_for_everyone()
    for _ in range(loader.epoch, 2):
        for step, batch in enumerate(loader, 1):
            with accelerator.accumulate(wrapped):
                accelerator.backward(wrapped(**batch)["loss"])
                optimizer.step()
            if step == stop:
                accelerator.save_state("saved")
                return (model.trained,)
        assert accelerator.sync_gradients
    return (model.trained,)


def test_accelerate_resumes_mid_epoch_on_more_ranks_and_on_fewer(source):
    first = run_ranks(2, accelerated, source, 5, 6)
    second = run_ranks(3, accelerated, source, 7, 3, True)
    assert counted(first, second).keys() < set(EVERY) and sum(counted(first, second).values()) == 60 + 63
    assert counted(first, second, run_ranks(1, accelerated, source, 9, None, True)) == dict.fromkeys(EVERY, 2)


def test_gather_for_metrics_gives_each_record_once_in_order(source):
    def job():
        accelerator = accelerate.Accelerator(cpu=True)
        for options in (
            {"batch_size": 25},  # the last two steps share their records
            {"batch_size": 16, "last_batch": "pad"},
            {"batch_size": 1},  # a rank has only a filler row
            {"batch_size": 30, "replicas": 2},
            {"batch_size": 30, "replicas": 4, "last_batch": "pad"},
        ):
            loader = tfrd.accelerate.prepare(accelerator, tfrd.torch.Loader(source, FEATURES, shuffle=False, **options))
            next(iter(loader))
            tensors, objects = [], []
            for batch in loader:
                tensors += accelerator.gather_for_metrics(batch)["id"].tolist()
                objects += accelerator.gather_for_metrics([str(i) for i in batch["id"].tolist()])
                assert len(accelerator.gather_for_metrics(batch["id"].sum())) == 4
            assert tensors == list(map(int, objects)) == EVERY, options
        features = {"id": "id", "ids": "id | ragged"}
        loader = tfrd.accelerate.prepare(accelerator, tfrd.torch.Loader(source, features, shuffle=False))
        assert [int(row) for batch in loader for row in accelerator.gather_for_metrics(batch)["ids"]] == EVERY
        ordinary = accelerator.prepare(torch.utils.data.DataLoader(EVERY, batch_size=9))
        assert [i for batch in ordinary for i in accelerator.gather_for_metrics(batch).tolist()] == EVERY

    run_ranks(4, job)


def test_the_pages_examples(digits):
    assert run_ranks(1, lambda: run_section("Hugging Face Trainer", digits)["trainer"].state.global_step) == [16]
    shutil.rmtree("data"), shutil.rmtree("held-out")
    assert run_ranks(1, lambda: torch.cat(run_section("Accelerate", digits)["right"]).float().mean().item())[0] > 0.9
