"""split, where, indices and get."""

import contextlib
import hashlib
import json
import operator
import os
import pickle
import random
import re
import subprocess
import warnings
from pathlib import Path

import numpy as np
import pytest
from support import records
from support.daemon import cli, free_port
from support.reading import column, ids, take

import tfrd

pytestmark = pytest.mark.usefixtures("daemon")
LANGUAGES = ["en", "de", "é", ""]


@pytest.fixture(scope="module")
def table(tmp_path_factory):
    """9,000 records in about 40 blocks, and the same as columns. `rare` is absent from most."""
    draw = random.Random(0)
    rows = [
        {"id": i, "label": draw.randrange(10), "score": draw.randrange(20) / 10, "lang": draw.choice(LANGUAGES)}
        | {"tokens": list(range(draw.randrange(12))), "data": bytes(1024)}
        | ({"rare": i} if i % 1000 == 7 else {})
        for i in range(9000)
    ]
    return records.write_shards(tmp_path_factory.mktemp("table"), rows, 3), rows


def write_splits(folder, names):
    for number, name in enumerate(names):
        records.write(folder / name, [{"id": 100 * number + i} for i in range(10)])
    return folder


def refusal(source, features=("id",), error=tfrd.UsageError, **options):
    with pytest.raises(error) as caught:
        tfrd.Loader(source, features, **options)
    return str(caught.value)


def random_choice(draw, rows):
    """Some options, and the ids that they choose."""
    chosen, options = list(range(len(rows))), {}
    if draw.random() < 0.6:
        a, b, c = sorted(draw.sample(range(1, 100), 3))
        options["split"] = f"train[{c}%:]+train[{a}%:{b}%]"
        chosen = chosen[a * 90 : b * 90] + chosen[c * 90 :]
    if draw.random() < 0.6:
        labels, longest = draw.sample(range(10), draw.randint(1, 9)), draw.randrange(12)
        options["where"] = [f"label in {labels}", f"tokens | length <= {longest}"]
        chosen = [i for i in chosen if rows[i]["label"] in labels and len(rows[i]["tokens"]) <= longest]
    if draw.random() < 0.4:
        options["indices"] = draw.choices(range(len(rows)), k=draw.choice([30, 5000])) + chosen[:1]
        chosen = sorted(filter(set(chosen).__contains__, options["indices"]))
    return options, chosen


@pytest.mark.threaded
@pytest.mark.parametrize("seed", range(24))
@pytest.mark.filterwarnings("ignore:left out .* of the indices")
def test_each_chosen_record_comes_once_over_ranks_and_resumes(table, seed):
    source, rows = table
    draw = random.Random(seed)
    options, chosen = random_choice(draw, rows)
    options |= {"seed": seed, "shuffle": draw.random() < 0.9, "shuffle_buffer": draw.choice(["1KiB", "1GiB"])}
    seen, state = [], None
    while not state or state["epoch"] == 0:
        nodes = draw.randint(1, 2)
        job = {"world_size": nodes * draw.randint(1, 2), "nodes": nodes, "batch_size": draw.randint(1, 300)}
        with contextlib.ExitStack() as stack:
            loaders = [
                stack.enter_context(tfrd.Loader(source, ["id", "@index", "@valid"], rank=rank, **job, **options))
                for rank in range(job["world_size"])
            ]
            assert {(loader.records, len(loader)) for loader in loaders} == {(len(chosen), len(loaders[0]))}
            for loader in loaders if state else []:
                loader.load_state_dict(state)
            steps = min(loaders[0].steps_left, len(loaders[0]) // 2 + 1)
            for batch in (batch for loader in loaders for batch in take(loader, steps)):
                assert (batch["id"] == batch["@index"]).all()
                seen += batch["id"][batch["@valid"]].tolist()
            state = loaders[0].state_dict()
    assert sorted(seen) == chosen


@pytest.mark.filterwarnings("ignore:left out .* of the indices")
def test_the_order_and_the_state_of_a_choice_are_fixed(table):
    options = {"split": "[5%:]", "where": "label < 7", "indices": [*range(9000), 4000, 4000], "shuffle_buffer": "1KiB"}
    with tfrd.Loader(table[0], ["id"], seed=3, **options) as loader:
        assert loader.state_dict()["fingerprint"] == "2e7008d5934d25d0"
        assert hashlib.sha256(np.array(ids(loader), np.int64)).hexdigest()[:16] == "852ddb75d7515e4f"


COMPARISONS = {"==": operator.eq, "!=": operator.ne, "<": operator.lt, "<=": operator.le, ">": operator.gt}
COMPARISONS |= {">=": operator.ge, "in": lambda a, b: a in b, "not in": lambda a, b: a not in b}


@pytest.mark.parametrize(("key", "constant"), [("label", 4), ("label", 4.5), ("score", 0.7), ("lang", "é")])
def test_every_comparison_agrees_with_python(table, key, constant):
    source, rows = table
    for sign, holds in COMPARISONS.items():
        right = [constant, rows[0][key]] if "in" in sign else constant
        wanted = [row["id"] for row in rows if holds(row[key], right)]
        where = f"{key} {sign} {json.dumps(right)}"
        if wanted:
            assert column(source, "id", where=where, batch_size=4096) == wanted, where
        else:
            assert "holds for none of 9000" in refusal(source, where=where)


def test_large_integers_are_exact_and_nan_equals_nothing(tmp_path):
    values = [(2**62, 1.0), (2**62 + 1, float("nan")), (-1, 2.0)]
    source = records.write(
        tmp_path / "a", [{"n": n, "x": x, "u": n.to_bytes(8, "little", signed=True)} for n, x in values]
    )
    assert column(source, "@index", where=f"n == {2**62 + 1}") == [1]
    assert column(source, "@index", where=f"u | raw(uint64) in [{2**64 - 1}]") == [2]
    assert column(source, "@index", where="x >= -inf") == [0, 2]
    assert column(source, "@index", where="x != 1") == [1, 2]


@pytest.mark.parametrize(
    ("options", "said"),
    [
        ({"where": "label==3"}, "space on each side\n  label==3\n       ^"),
        ({"where": "label = 3"}, "expected one of =="),
        ({"where": "lable == 3"}, "where: "),
        ({"where": "lang == en"}, "double quotes"),
        ({"where": "lang == 3"}, "gives a string"),
        ({"where": 'label == "3"'}, "gives a number"),
        ({"where": "label in 3"}, "square brackets"),
        ({"where": "label > 3 and label < 5"}, "give a list"),
        ({"where": "tokens | ragged == 3"}, "several values"),
        ({"where": "tokens | random_slice(2) | length == 2"}, "random step"),
        ({"where": "@part == 0"}, "its own where"),
        ({"where": 3}, "must be a string"),
        ({"split": "test"}, "the splits are train"),
        ({"split": "[:9001]"}, "9000 records"),
        ({"split": "[:60%]+[50%:]"}, "overlap in 900"),
        ({"split": "[5:5]"}, "no record is chosen"),
        ({"split": "train[:5"}, 'expected "]"'),
        ({"indices": [9000]}, "9000 is out of range"),
        ({"indices": [-1]}, "-1 is negative"),
        ({"indices": []}, "indices is empty"),
        ({"indices": [0.5]}, "whole numbers"),
        ({"indices": [True, False]}, "flatnonzero"),
        ({"indices": [1], "split": "[5:]"}, "does not renumber"),
    ],
)
def test_a_bad_choice_fails_the_open_with_a_remedy(table, options, said):
    assert said in refusal(table[0], **options)


def test_a_condition_that_is_plainly_a_mistake_warns(table):
    with pytest.warns(tfrd.DataWarning, match=r"^where: length .* raw\(uint8\)"):
        tfrd.Loader(table[0], ["id"], where="lang | length <= 1").close()


def test_indices_outside_the_slices_warn(table):
    with pytest.warns(tfrd.DataWarning, match="left out 4 of the indices .* the first is 3;"):
        assert column(table[0], "id", split="[20:30]+[5:10]", indices=[30, 3, 5, 10, 10, 29, 9]) == [5, 9, 29]


def test_a_record_with_no_value_fails_the_open_or_is_counted(table):
    source, _ = table
    said = refusal(source, where="rare > 2000", error=tfrd.DataError)
    assert re.search(r"train-00000-of-00003: record 0 at byte 0: where: ", said) and 'on_error="skip"' in said
    with pytest.warns(tfrd.DataWarning, match="left out 8991 records"):
        loader = tfrd.Loader(source, ["id"], where="rare > 7000", on_error="skip", shuffle=False)
    assert (ids(loader), loader.skipped) == ([7007, 8007], 8991)
    assert column(source, "rare", where=["rare > 0", "id in [7, 1007]"]) == [7, 1007]


def test_a_feature_need_only_fit_the_chosen_records(table):
    source, rows = table
    short = column(source, "tokens | pad(3)", where="tokens | length <= 3")
    assert len(short) == sum(len(row["tokens"]) <= 3 for row in rows)
    assert "pad(3)" in refusal(source, {"x": "tokens | pad(3)"}, tfrd.DataError, where="tokens | length <= 4")
    long = next(row["id"] for row in rows if len(row["tokens"]) > 3)
    loader = tfrd.Loader(source, {"x": "tokens | pad(3)"}, where="tokens | length <= 3")
    with loader, pytest.raises(tfrd.DataError, match=f"00000-of-00003: record {long}: "):
        loader.get([long])


@pytest.mark.parametrize(
    "names",
    [
        ["train-00000-of-00001", "val-00000-of-00001", "validation-00000-of-00001"],
        ["set_train.tfrecord", "set_val.tfrecord", "pretrain.tfrecord"],
        ["test_set-train0", "test_set-val0", "test_set-test0"],
        ["train/a", "val/a", "test/train"],
        ["train/a", "val/a", "test.tfrecord"],
        ["split=train/part-0", "split=val/part-0", "split=test/part-0"],
    ],
)
def test_a_name_picks_its_shards(tmp_path, names):
    folder = write_splits(tmp_path / "train" / "data", names)
    assert column(folder, "id", split="train") == list(range(10))
    with tfrd.Loader(folder, ["id", "@index"], split="val[8:]+train[:2]", shuffle=False) as loader:
        batch = loader.peek()
    assert (batch["id"].tolist(), batch["@index"].tolist()) == ([108, 109, 0, 1], [8, 9, 10, 11])
    assert len(column(folder, "id", split="all")) == 30
    assert "val" in refusal(folder, split="dev").split("the splits are")[1]


def test_dataset_info_names_the_splits_and_its_counts_are_checked(tmp_path):
    write_splits(tmp_path, ["train_set-b.tfrecord-00000-of-00001", "train_set-a.tfrecord-00000-of-00001"])
    splits = [{"name": name, "shardLengths": [count]} for name, count in (("b", "10"), ("a", "12"), ("c", "1"))]
    (tmp_path / "dataset_info.json").write_text(json.dumps({"name": "train_set", "splits": splits}))
    assert column(tmp_path, "id", split="b[:20%]") == [0, 1]
    with pytest.warns(tfrd.DataWarning, match="12"):
        assert column(tmp_path, "id", split="all")[::10] == [0, 100]
    assert "the splits are b, a, c" in refusal(tmp_path, split="train")
    assert "none of its shards" in refusal(tmp_path, split="c", error=tfrd.NotFoundError)


def test_a_folder_of_several_splits_does_not_pass_in_silence(tmp_path):
    loose = write_splits(tmp_path / "loose", ["train.tfrecord", "test.tfrecord"])
    with pytest.warns(tfrd.DataWarning, match="several splits.*split="):
        assert tfrd.Loader(loose).records == 20
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        assert tfrd.Loader(loose / "*").records == tfrd.Loader(loose, split="all").records == 20
    sets = write_splits(tmp_path / "sets", ["train-00000-of-00001", "train_extra-00000-of-00001"])
    assert "split=" in refusal(sets) and "sets/*" in refusal(sets)
    with pytest.warns(tfrd.DataWarning, match="leaves out .*train_extra"):
        assert tfrd.Loader(sets, split="train").records == 10


@pytest.mark.filterwarnings("ignore::tfrd.DataWarning")
def test_damaged_records_keep_their_numbers(tmp_path):
    frames = [bytearray(frame) for frame in records.frames(records.example({"id": i}) for i in range(10))]
    frames[3][-1] ^= 1
    (tmp_path / "a").write_bytes(b"".join(frames))
    options = {"on_error": "skip", "shuffle": False}
    assert column(tmp_path / "a", "id", split="[:50%]", **options) == [0, 1, 2, 4]
    loader = tfrd.Loader(tmp_path / "a", ["id", "@valid"], indices=[3, 4, 9], **options)
    assert ids(loader) == loader._chosen().tolist() == [4, 9]
    assert loader.get([4, 3])["@valid"].tolist() == [True, False] and loader.get([3]).size == 1


def test_a_state_needs_the_same_records_however_they_are_written(table):
    source, _ = table
    loader = tfrd.Loader(source, ["id"], split="[:4500]")
    take(loader, 3)
    for options in ({"split": "[4500:]"}, {"where": "label < 5"}, {}):
        with pytest.raises(tfrd.UsageError, match="choice"):
            tfrd.Loader(source, ["id"], **options).load_state_dict(loader.state_dict())
    same = tfrd.Loader(source, ["id"], where="id < 4500")
    same.load_state_dict(loader.state_dict())
    assert ids(same) == ids(tfrd.Loader(source, ["id"], indices=range(4500)))[96:]
    assert ids(pickle.loads(pickle.dumps(tfrd.Loader(source, ["id"], indices=iter([5]))))) == [5]


def test_where_is_kept_across_daemons_and_a_spoilt_cache_is_not_believed(daemon, table):
    def bytes_written():
        """A byte is written for each record that is read."""
        return int(re.search(r"wchar: (\d+)", Path(f"/proc/{daemon.process.pid}/io").read_text())[1])

    def choose():
        daemon.kill()
        daemon.start()
        before = bytes_written()
        with tfrd.Loader(table[0], ["id"], where="label == 3") as loader:
            return loader._chosen().tolist(), bytes_written() - before

    wanted = [row["id"] for row in table[1] if row["label"] == 3]
    assert choose()[0] == wanted
    chosen, size = choose()
    assert chosen == wanted and size < 3000
    for path in daemon.folder.glob("cache/tfrd/measures/*/*"):
        path.write_bytes(bytes(byte ^ 1 for byte in path.read_bytes()))
    chosen, size = choose()
    assert chosen == wanted and size > 9000


def test_blocks_with_nothing_chosen_are_not_read(daemon, table):
    assert column(table[0], "id", indices=[10, 8000]) == [10, 8000]
    assert daemon.status()["work"]["blocks_loaded"] <= 4


@pytest.mark.filterwarnings("ignore:left out .* of the indices")
def test_a_killed_daemon_changes_nothing(daemon, tmp_path):
    folder = write_splits(tmp_path, ["train-0", "val-0"])
    options = {"split": "val[2:]+train", "where": "id != 5", "indices": range(1, 20), "batch_size": 2, "prefetch": 1}
    wanted = ids(tfrd.Loader(folder, ["id"], **options))
    loader, seen = tfrd.Loader(folder, ["id"], **options), []
    for step, batch in enumerate(loader):
        seen += batch["id"].tolist()
        if step in (1, 4):
            records.write(folder / f"val-{step}", [{"id": -1}])
            daemon.kill()
            daemon.start()
            assert loader.get([12, 0])["id"].tolist() == [2, 100]
    assert seen == wanted


def test_get_gives_any_records_in_the_order_asked_and_moves_nothing(table):
    source, rows = table
    features = {"id": "id", "lang": "lang", "tokens": "tokens | ragged", "padded": "tokens | pad(longest)"}
    loader = tfrd.Loader(source, features, where="label == 0", batch_size=4)
    first = loader.peek()["id"].tolist()
    for wanted in ([8999], [5, 3, 5, 0], random.Random(1).choices(range(9000), k=3000)):
        batch = loader.get(np.array(wanted, np.int32))
        assert batch["id"].tolist() == wanted and batch.size == len(batch["padded"]) == len(wanted)
        assert batch["tokens"].tolist() == [rows[i]["tokens"] for i in wanted]
        assert batch["lang"].tolist() == [rows[i]["lang"].encode() for i in wanted]
    for wrong, said in (([9000], "out of range"), ([-1], "out of range"), ([], "at least one")):
        with pytest.raises(tfrd.UsageError, match=said):
            loader.get(wrong)
    assert next(iter(loader))["id"].tolist() == first


def test_get_needs_little_memory_for_many_compressed_blocks(serve, tmp_path):
    rows = ({"id": i, "data": bytes(40_000)} for i in range(2400))
    source = records.write_shards(tmp_path, rows, 2, "gzip")
    serve("--memory", "96MiB")
    loader = tfrd.Loader(source, ["id"], shuffle=False, split="[:1]")
    assert loader.get(range(2399, 0, -50))["id"].tolist() == list(range(2399, 0, -50))


def test_each_repeat_draws_anew_and_get_draws_as_its_epoch(tmp_path):
    source = records.write(tmp_path / "a", [{"x": range(1000)}] * 3)
    features = {"x": "x | random_slice(1)"}
    loader = tfrd.Loader(source, features, indices=[2] * 20, shuffle=False, seed=5)
    plain = tfrd.Loader(source, features, shuffle=False, seed=5)
    for epoch in range(2):
        (batch,) = loader
        assert len(set(batch["x"].ravel())) > 15
        assert batch["x"][0] == next(iter(plain))["x"][2]
        assert (loader.get([2] * 20, epoch=epoch)["x"] == batch["x"]).all()


@pytest.mark.filterwarnings("ignore:left out .* of the indices")
def test_a_remote_loader_chooses_and_gets_alike(serve, own_daemon, table, tmp_path):
    options = {"split": "train[10%:]", "where": 'lang == "de"', "indices": range(0, 9000, 2)}
    wanted = ids(tfrd.Loader(table[0], ["id"], **options))
    cli("keygen", tmp_path / "key")
    port = free_port()
    (tmp_path / "conf").write_text(
        f"[server]\nlisten = 127.0.0.1:{port}\nkey_file = key\n[dataset table]\nsource = {table[0]}\nallow = @remote\n"
    )
    serve("--config", tmp_path / "conf")
    loader = tfrd.Loader("table", ["id"], address=f"tls://127.0.0.1:{port}", key_file=tmp_path / "key", **options)
    assert ids(loader) == wanted and loader.get([7, 1])["id"].tolist() == [7, 1]
    assert loader._chosen().tolist() == sorted(wanted)


def test_the_commands_choose(table, tmp_path):
    source, rows = table
    flags = ["--split", "train[50%:]", "--where", "label == 3", "--where", "score < 1"]
    wanted = [row["id"] for row in rows[4500:] if row["label"] == 3 and row["score"] < 1]
    assert [json.loads(line)["id"] for line in cli("head", source, *flags).stdout.splitlines()] == wanted[:10]
    assert json.loads(cli("inspect", source, *flags, "--json").stdout)["records"] == len(wanted)
    report = cli("inspect", source, *flags).stdout
    assert eval(report[report.index("tfrd.Loader(") :]).records == len(wanted)
    cli("pack", source, *flags, "-o", tmp_path / "out.tfrecord")
    assert column(tmp_path / "out.tfrecord", "id") == wanted
    assert "holds for none" in cli("bench", source, "--where", "label == 11", status=2).stderr
    assert "the splits are train" in cli("head", source, "--split", "dev", status=2).stderr


def test_the_manual_runs(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    for name in ("train", "test"):
        rows = [{"x": 0.5, "label": i % 4, "patient": f"p{i // 5}", "tokens": range(i % 12)} for i in range(400)]
        records.write(f"data/{name}-00000-of-00001", rows)
    page, variables = (Path(__file__).parents[2] / "docs/choosing.md").read_text(), {}
    for language, code in re.findall(r"```(\w+)\n(.*?)```", page, re.DOTALL):
        if language == "sh":
            subprocess.run(["sh", "-ec", code], check=True, stdout=subprocess.DEVNULL)
        else:
            exec(code, variables)
    *folds, repeats, got = capsys.readouterr().out.splitlines()
    sizes = np.array([line.split() for line in folds], int)
    assert (sizes[:, 1] + sizes[:, 2] == 400).all() and sizes[:, 2].sum() == 400
    assert not set(ids(variables["train"], "patient")) & set(ids(variables["val"], "patient"))
    assert (repeats, got) == ("[2 7 7 7]", "[41  3]") and os.listdir("small")
