"""tfrd.torch.Dataset."""

import collections
import copy
import io
import json
import pickle

import numpy as np
import pytest
import torch
import transformers
from forked import run_ranks
from page import run_section
from PIL import Image
from support import records
from support.reading import ids
from torch.utils.data import DataLoader, Subset, WeightedRandomSampler

import tfrd
import tfrd.torch

pytestmark = pytest.mark.usefixtures("daemon")


def numbers(dataset):
    return ids(DataLoader(dataset, batch_size=300))


def test_an_item_is_a_record_as_a_transform_takes_it(numbered):
    dataset = tfrd.torch.Dataset(numbered, {"id": "id", "list": "list | ragged", "record": "@record"})
    assert len(dataset) == 1000 and list(dataset[7]) == ["id", "list", "record"]
    assert (dataset[7]["id"].shape, dataset[7]["list"].tolist(), type(dataset[7]["record"])) == ((), [7] * 3, bytes)
    assert [dataset[item]["id"] for item in (-1, np.int32(3), torch.tensor(4))] == [999, 3, 4]
    assert [item["id"] for item in dataset.__getitems__([5, 900, 5])] == [5, 900, 5]
    with pytest.raises(IndexError, match="item 1000 is outside the 1000"):
        dataset[1000]


@pytest.mark.parametrize("choice", [{"where": "list | length <= 1"}, {"indices": [3, 1]}])
def test_a_feature_need_only_fit_the_chosen_records(tmp_path, choice):
    source = records.write(tmp_path / "a", [{"list": [i] * (2 - i % 2)} for i in range(4)])
    dataset = tfrd.torch.Dataset(source, {"x": "list | pad(1)"}, **choice)
    assert sorted(item["x"].item() for item in copy.deepcopy(dataset)) == [1, 3]


def test_a_subclass_has_its_own_items_under_a_data_loader(numbered):
    class Doubled(tfrd.torch.Dataset):
        def __getitem__(self, item):
            return 2 * super().__getitem__(item)["id"]

    assert next(iter(DataLoader(Doubled(numbered, ["id"]), batch_size=3))).tolist() == [0, 2, 4]


@pytest.mark.parametrize(
    "use",
    [
        dict,
        len,
        list,
        repr,
        copy.copy,
        lambda record: {**record},
        lambda record: (lambda **values: values)(**record),
        lambda record: {"more": 1} | record,
        lambda record: record == {"id": 5, "label": 0},
        lambda record: (record.pop("id"), record.get("label"), "id" in record),
        lambda record: pickle.loads(pickle.dumps(record)),
        lambda record: json.dumps(record, default=int),
    ],
)
def test_a_record_of_a_whole_batch_acts_as_a_plain_dict(numbered, use):
    dataset = tfrd.torch.Dataset(numbered, ["id", "label"])
    assert type(dataset[5]) is dict and use(dataset.__getitems__([9, 5])[1]) == use(dataset[5])


def test_records_that_are_changed_reordered_or_joined_collate_as_such(numbered):
    dataset = tfrd.torch.Dataset(numbered, ["id"])
    first, second, changed = (dataset.__getitems__(items) for items in ([1, 2], [3, 4], [5, 6]))
    changed[1]["id"] = torch.tensor(-6)
    for rows, expected in (
        (first[::-1], [2, 1]),
        (second[:1], [3]),
        ([second[0], first[1]], [3, 2]),
        (changed, [5, -6]),
    ):
        batch = torch.utils.data.default_collate(rows)
        assert type(batch) is dict and batch["id"].tolist() == expected


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({"split": "[10:20]"}, range(10, 20)),
        ({"where": "label == 3"}, range(300, 400)),
        ({"indices": [900, 2, 2, 41]}, [900, 2, 2, 41]),
        ({"indices": torch.tensor([900, 2, 350, 41, 2]), "where": "label != 3", "split": "[:50%]"}, [2, 41, 2]),
    ],
)
@pytest.mark.filterwarnings("ignore:left out 1 of the indices")
def test_item_i_is_the_ith_chosen_record(numbered, options, expected):
    assert numbers(tfrd.torch.Dataset(numbered, ["id"], **options)) == list(expected)


def test_it_survives_fork_pickling_and_a_killed_daemon_and_refuses_other_data(daemon, tmp_path):
    source = records.write(tmp_path / "a", [{"id": i} for i in range(100)])
    dataset = tfrd.torch.Dataset(source, where="id >= 10")
    shuffled = DataLoader(dataset, batch_size=7, shuffle=True, num_workers=2)
    assert sorted(ids(shuffled)) == numbers(pickle.loads(pickle.dumps(dataset))) == list(range(10, 100))
    daemon.kill()
    daemon.start()
    assert numbers(Subset(dataset, [3, 1])) == [13, 11]
    records.write(source, [{"id": -i} for i in range(100)])
    with pytest.raises(tfrd.DataError, match="has changed"):
        pickle.loads(pickle.dumps(dataset))[0]


def test_a_relative_source_outlasts_a_change_of_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    dataset = tfrd.torch.Dataset(records.write("data/a", [{"id": i} for i in range(5)]))
    monkeypatch.chdir("data")
    assert numbers(copy.deepcopy(dataset)) == ids(DataLoader(dataset, num_workers=1)) == list(range(5))


def png(width):
    Image.fromarray(np.arange(1, width + 1, dtype=np.uint8)[None]).save(file := io.BytesIO(), "PNG")
    return file.getvalue()


def test_random_steps_draw_from_torchs_generator(tmp_path):
    source = records.write(tmp_path / "a", [{"image": png(200)}])
    dataset = tfrd.torch.Dataset(source, {"x": "image | image(1) | random_crop(1, 1)"}, transform=lambda r: int(r["x"]))

    def draws(seed):
        torch.manual_seed(seed)
        return [dataset[0] for _ in range(20)], dataset.__getitems__([0] * 20)

    assert draws(1) == draws(1) != draws(2) and all(len(set(some)) > 10 for some in draws(1))


@pytest.mark.filterwarnings("ignore::tfrd.DataWarning")
def test_a_record_that_fails_is_an_error_or_a_copy_of_a_good_one(tmp_path):
    source = records.write(tmp_path / "a", [{"id": i, "image": png(2)[: None if i else 40]} for i in range(3)])
    features = {"id": "id", "x": "image | image(1) | resize(1, 2)", "ok": "@valid"}
    with pytest.raises(tfrd.DataError):
        tfrd.torch.Dataset(source, features)[0]
    skipping = tfrd.torch.Dataset(source, features, on_error="skip")
    assert [(item["id"], item["ok"]) for item in skipping] == [(1, False), (1, True), (2, True)]
    with pytest.raises(ZeroDivisionError, match="@index 2"):
        tfrd.torch.Dataset(source, ["id"], transform=lambda record: 1 // (2 - int(record["id"])))[2]


def test_what_belongs_to_a_loader_is_refused(numbered):
    with pytest.raises(tfrd.UsageError, match='no option "batch_size"'):
        tfrd.torch.Dataset(numbered, batch_size=3)
    with pytest.raises(tfrd.UsageError, match="cannot be a mix"):
        tfrd.torch.Dataset({numbered: 1})
    with pytest.raises(tfrd.UsageError, match="pack"):
        tfrd.torch.Dataset(numbered, {"x": "list | pack(8)"})


def test_a_weighted_sampler_balances_classes(numbered):
    dataset = tfrd.torch.Dataset(numbered, {"id": "id", "rare": "label"}, split="[:11%]")
    weights = [1 / (10 if item["rare"] else 100) for item in dataset]
    sampler = WeightedRandomSampler(weights, 2000, generator=torch.Generator().manual_seed(0))
    seen = ids(DataLoader(dataset, batch_size=50, sampler=sampler, num_workers=2))
    sampler.generator.manual_seed(0)
    assert 900 < sum(i >= 100 for i in seen) < 1100 and seen == list(sampler)


def test_transformers_own_trainer_takes_it_on_two_ranks(numbered):
    def job():
        class Model(torch.nn.Linear):
            def forward(self, id, labels):
                trained.extend(id.tolist() if self.training else [])
                return {"loss": self.weight.sum(), "logits": id}

        trained, dataset = [], tfrd.torch.Dataset(numbered, {"id": "id", "labels": "label"}, split="[:20%]")
        quiet = {"use_cpu": True, "report_to": [], "disable_tqdm": True, "save_strategy": "no"}
        arguments = transformers.TrainingArguments("out", num_train_epochs=2, dataloader_num_workers=1, **quiet)
        arguments.per_device_train_batch_size = 20
        trainer = transformers.Trainer(Model(1, 1), arguments, train_dataset=dataset)
        trainer.train()
        assert trainer.predict(dataset).predictions.tolist() == list(range(200))
        return trained

    assert collections.Counter(i for trained in run_ranks(2, job) for i in trained) == dict.fromkeys(range(200), 2)


def test_the_pages_example(digits):
    assert run_section("A map-style dataset", digits)["batch"]["x"].shape == (450 % 64, 784)
