"""transform, collate_fn, workers and pin_memory."""

import io
import multiprocessing
import os
import pickle
import random
import sys
import traceback

import numpy as np
import pytest
import torch
from page import run_section
from PIL import Image
from support import records
from support.reading import ids, take

import tfrd
import tfrd.torch

pytestmark = [pytest.mark.usefixtures("daemon"), pytest.mark.filterwarnings("ignore:This DataLoader will create")]


def drawing(record):
    draws = [random.random(), np.random.random(), torch.rand((), dtype=torch.float64).item()]
    return {"id": record["id"], "draws": torch.tensor(draws, dtype=torch.float64)}


def draws_by_id(batches):
    return {
        i: tuple(draws) for batch in batches for i, draws in zip(ids([batch]), batch["draws"].tolist(), strict=True)
    }


def test_a_record_is_a_dict_of_tensors_and_bytes(numbered):
    features = {"id": "id", "list": "list | ragged", "record": "@record", "hot": "label | one_hot(10)"}
    loader = tfrd.torch.Loader(numbered, features, batch_size=4, shuffle=False, collate_fn=list)
    record = loader.peek()[3]
    assert list(record) == list(loader.schema) == list(features) and type(record["record"]) is bytes
    assert (record["id"].shape, record["list"].tolist(), record["hot"].shape) == ((), [3, 3, 3], (10,))
    as_stored = tfrd.torch.Loader(numbered, transform=lambda record: (" ".join(sorted(record)), record["id"]))
    keys, numbers = as_stored.peek()
    assert set(keys) == {"id label list"} and numbers.shape == (32,)


def test_draws_depend_on_the_seed_the_epoch_and_the_record_alone(numbered):
    def open_loader(**options):
        return tfrd.torch.Loader(numbered, ["id"], transform=drawing, **{"batch_size": 100, **options})

    loader = open_loader()
    first, second = draws_by_id(loader), draws_by_id(loader)
    other_seed = draws_by_id(open_loader(seed=1))
    assert len({draw for epoch in (first, second, other_seed) for draws in epoch.values() for draw in draws}) == 9000
    ranks = [open_loader(rank=rank, world_size=2, batch_size=77, workers=2 * rank) for rank in range(2)]
    assert draws_by_id(ranks[0]) | draws_by_id(ranks[1]) == first
    resumed = open_loader(seed=5)
    resumed.load_state_dict(open_loader().state_dict() | {"epoch": 1})
    assert draws_by_id(resumed) == second


@pytest.mark.parametrize("workers", [0, 1])
def test_the_trainers_generators_are_left_alone(numbered, workers):
    def trainers_draws(batches):
        random.seed(1), np.random.seed(1), torch.manual_seed(1)
        return [drawing({"id": 0})["draws"].tolist() for _ in batches]

    loader = tfrd.torch.Loader(numbered, ["id"], batch_size=250, transform=drawing, workers=workers)
    assert trainers_draws(loader) == trainers_draws(range(4))


def test_the_place_is_the_plain_loaders_whatever_the_workers_have_read(numbered):
    """Seeded runs of `for`, `break`, peek, set_epoch and load_state_dict."""

    def story(loader, seed):
        chance, told, saved = random.Random(seed), [], loader.state_dict()
        for _ in range(4):
            for batch in loader:
                told.append((ids([batch]), loader.state_dict(), loader.epoch, loader.steps_left))
                action = chance.randrange(14)
                if action == 0:
                    loader.set_epoch(chance.randrange(3))
                elif action == 1:
                    saved = loader.state_dict()
                elif action == 2:
                    loader.load_state_dict(saved)
                elif action == 3:
                    told.append(ids([loader.peek()]))
                elif action in (4, 5):
                    break
            told.append((loader.state_dict(), loader.epoch, ids([loader.peek()])))
        return told

    for seed in range(6):
        options = {"batch_size": 300, "epochs": 1 + seed % 2}
        expected = story(tfrd.Loader(numbered, ["id"], **options), seed)
        workers = 2 if seed < 4 else 0
        assert story(tfrd.torch.Loader(numbered, ["id"], transform=dict, workers=workers, **options), seed) == expected
    assert not multiprocessing.active_children()


def test_large_outputs_and_a_random_collate_fn_are_the_same_in_workers(large):
    def mix_up(rows):
        return torch.stack([row["x"].add_(1) for row in rows]).sum(1) * torch.rand(()), [row["record"] for row in rows]

    features = {"x": "data | raw(int32)", "record": "@record", "list": "data | raw(uint8) | ragged"}
    here, there = (
        take(tfrd.torch.Loader(large, features, batch_size=64, collate_fn=mix_up, workers=n), 9) for n in (0, 2)
    )
    assert all(torch.equal(a[0], b[0]) and a[1] == b[1] for a, b in zip(here, there, strict=True))


@pytest.mark.parametrize("workers", [0, 2])
@pytest.mark.parametrize(("raised", "caught"), [(KeyError("x"), KeyError), (StopIteration(), RuntimeError)])
def test_an_exception_comes_in_its_turn_with_its_traceback_and_record(numbered, workers, raised, caught):
    def choosy(record):
        if record["id"] == 137:
            raise raised
        return record

    loader, seen = (
        tfrd.torch.Loader(numbered, ["id"], batch_size=10, shuffle=False, transform=choosy, workers=workers),
        [],
    )
    with pytest.raises(caught, match=r"(?s)@index 137.*\n.*in choosy\n +raise raised"):
        for batch in loader:
            seen += ids([batch])
    assert seen == list(range(130)) and loader.state_dict()["position"] == 130


def test_damage_is_raised_after_the_batches_before_it(tmp_path):
    good = io.BytesIO()
    Image.new("L", (1, 1)).save(good, "PNG")
    rows = [{"id": i, "image": good.getvalue()[: 40 if i == 75 else None]} for i in range(100)]
    source, features = records.write(tmp_path / "a", rows), {"id": "id", "x": "image | image | resize(2, 2)"}
    options = {"batch_size": 10, "shuffle": False, "transform": dict, "workers": 2}
    loader, seen = tfrd.torch.Loader(source, features, **options), []
    with pytest.raises(tfrd.DataError):
        for batch in loader:
            seen += ids([batch])
    assert seen == list(range(70)) and loader.state_dict()["position"] == 70


@pytest.mark.parametrize(
    ("transform", "message"),
    [
        (lambda record: os.kill(os.getpid(), 9), "worker"),
        (lambda record: sys.exit(0), "exited unexpectedly"),
        (lambda record: lambda: 0, "sending a batch"),
    ],
    ids=["killed", "exits", "cannot be pickled"],
)
def test_a_worker_that_cannot_deliver_is_an_error(numbered, transform, message):
    loader = tfrd.torch.Loader(numbered, ["id"], transform=transform, collate_fn=list, workers=1)
    with pytest.raises(Exception) as caught:
        list(loader)
    assert message in "".join(traceback.format_exception(caught.value)) and loader.state_dict()["position"] == 0


@pytest.mark.filterwarnings("ignore::tfrd.DataWarning")
@pytest.mark.parametrize(("batch_size", "workers"), [(1, 0), (4, 0), (1, 1)])
def test_a_filler_row_is_a_copy_of_a_good_record(tmp_path, batch_size, workers):
    source = records.write(tmp_path / "a", [{"id": 999 if i in (0, 5) else i} for i in range(7)])

    def doubling(record):
        assert record["id"] != 0
        return record["id"].mul_(2), record["ok"]

    features, options = {"id": "id | cast(int8)", "ok": "@valid"}, {"on_error": "skip", "last_batch": "pad"}
    loader = tfrd.torch.Loader(
        source, features, batch_size=batch_size, shuffle=False, transform=doubling, workers=workers, **options
    )
    numbers, valid = map(torch.cat, zip(*loader, strict=True))
    assert numbers[valid].tolist() == [2, 4, 6, 8, 12] and set(numbers[~valid].tolist()) <= {2, 8}


def test_a_pickled_loader_keeps_its_transform(numbered):
    loader = tfrd.torch.Loader(numbered, ["id"], batch_size=400, transform=drawing, workers=1)
    batches = iter(loader)
    next(batches)
    copy = pickle.loads(pickle.dumps(loader))
    assert draws_by_id(copy) == draws_by_id(batches)


def test_pinned_batches_hold_the_same_values(numbered):
    """Without an accelerator PyTorch warns, and pins nothing."""
    features = {"id": "id", "list": "list | ragged", "record": "@record"}
    plain = tfrd.torch.Loader(numbered, features, batch_size=300)
    pinned = tfrd.torch.Loader(numbered, features, batch_size=300, pin_memory=True)
    for a, b in zip(plain, pinned, strict=True):
        assert torch.equal(a["id"], b["id"]) and a["list"].tolist() == b["list"].tolist() and a["record"] == b["record"]
        assert b["id"].is_pinned() == b["list"].is_pinned() == torch.accelerator.is_available()


def test_pytorchs_pinning_and_to_reach_every_tensor_of_a_ragged(monkeypatch):
    inner = tfrd.Ragged(torch.tensor([0, 1, 3]), torch.tensor([7, 8, 9]))
    ragged, pinned = tfrd.Ragged(torch.tensor([0, 2]), inner), []
    monkeypatch.setattr(torch.Tensor, "pin_memory", lambda tensor, *_: pinned.append(tensor) or tensor)
    assert torch.utils.data._utils.pin_memory.pin_memory({"x": ragged})["x"].tolist() == [[[7], [8, 9]]]
    assert len(pinned) == 3
    moved = ragged.to("meta", torch.float16, non_blocking=True)
    assert {tensor.device.type for tensor in (moved.offsets, moved.values.offsets, moved.values.values)} == {"meta"}
    assert (moved.offsets.dtype, moved.values.values.dtype) == (torch.int64, torch.float16)


@pytest.mark.parametrize("options", [{"transform": 3}, {"workers": -1}, {"num_workers": 2}, {"collate_fn": "x"}])
def test_a_wrong_argument_is_named(numbered, options):
    with pytest.raises(tfrd.UsageError, match=next(iter(options))):
        tfrd.torch.Loader(numbered, **options)


def test_the_pages_example(digits):
    variables = run_section("PyTorch", digits)
    assert variables["x"].shape == (500 % 64, 784) and variables["state"]["epoch"] == 1


@pytest.mark.parametrize("collate_fn", [None, list])
def test_large_batches_that_are_held_stay_correct_while_others_memory_is_used_again(large, collate_fn):
    features, held = {"id": "id", "x": "data | raw(int32)"}, []
    options = {"split": "[:30%]", "batch_size": 40, "transform": dict, "collate_fn": collate_fn, "workers": 2}
    for step, batch in enumerate(tfrd.torch.Loader(large, features, **options)):
        if step % 7 == 0:
            held.append(batch[3] if collate_fn else {name: value[3] for name, value in batch.items()})
    assert len(held) == 13 and all((row["x"] == row["id"]).all() for row in held)


@pytest.mark.parametrize("workers", [0, 1])
def test_large_results_are_collated_as_pytorch_would(numbered, workers):
    def pictures(record):
        picture = (torch.arange(3 * 64 * 64).view(64, 64, 3) + record["id"]).permute(2, 0, 1)
        odd = picture.float() if record["id"] == 5 else picture.double()
        return {"views": [picture, (picture, picture.bfloat16() / 3)], "odd": odd, "id": record["id"], "name": "a"}

    def first_batch(**options):
        return next(iter(tfrd.torch.Loader(numbered, ["id"], batch_size=9, shuffle=False, **options)))

    found = first_batch(transform=pictures, workers=workers)
    expected = first_batch(transform=pictures, collate_fn=torch.utils.data.default_collate)
    assert found.pop("name") == expected.pop("name")
    torch.testing.assert_close(found, expected, rtol=0, atol=0)
    with pytest.raises(RuntimeError, match=r"(?s)equal size.*collating the records"):
        first_batch(transform=lambda record: torch.ones(1 if record["id"] == 5 else 2, 1 << 14), workers=workers)
