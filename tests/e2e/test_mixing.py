"""Mixes: shares, cycles, ranks, resumes, and what is refused."""

import collections
import hashlib
import itertools
import json
import os
import pickle
import random
import re
import shutil
import subprocess
import warnings
from pathlib import Path

import numpy as np
import pytest
from support import records
from support.daemon import cli, free_port
from support.reading import take

import tfrd

pytestmark = pytest.mark.usefixtures("daemon")
ROW = ["@part", "@index", "@valid"]


@pytest.fixture(scope="module")
def corpora(tmp_path_factory, large):
    """Name -> (source, rows). The first two outgrow their share of the smallest buffer, and one is compressed."""
    folder = tmp_path_factory.mktemp("corpora")
    found = {"large": (large, 12000)}
    for name, count, size in [("heavy", 700, 24000), ("small", 301, 8), ("few", 7, 8), ("one", 1, 8)]:
        rows = ({"id": i, "label": len(name), "data": name.encode()[:1] * size} for i in range(count))
        found[name] = records.write(folder / name, rows, "gzip" if name == "small" else None), count
    return found


def parts(corpora, weights):
    return [tfrd.Part(corpora[name][0], weight, name=name) for name, weight in weights.items()]


def rows_of(batches):
    """(part, index) of each valid row."""
    return [
        row
        for batch in batches
        for row in zip(*(batch[key][batch["@valid"]].tolist() for key in ("@part", "@index")), strict=True)
    ]


def endless(source, count, **options):
    with tfrd.Loader(source, ROW, epochs=None, **{"batch_size": 100, **options}) as loader:
        return rows_of(take(loader, count // options.get("batch_size", 100) + 1))[:count]


def worst_share(numbers, weights):
    """How far any part's count is ever off its share."""
    counts = np.cumsum(np.array(numbers)[:, None] == np.arange(len(weights)), axis=0)
    return np.abs(counts - np.arange(1, len(numbers) + 1)[:, None] * np.array(weights) / sum(weights)).max()


def test_weights_hold_at_every_row_and_each_part_is_shuffled_afresh(corpora):
    weights = {"large": 5, "heavy": 2, "small": 2, "few": 0.7, "one": 0.3}
    rows = endless(parts(corpora, weights), 50000, shuffle_buffer="8MiB")
    assert worst_share([part for part, _ in rows], list(weights.values())) < 3
    for number, name in enumerate(weights):
        size, indices = corpora[name][1], [index for part, index in rows if part == number]
        cycles = [tuple(indices[at : at + size]) for at in range(0, len(indices) - size + 1, size)]
        assert len(cycles) > 1 and all(sorted(cycle) == list(range(size)) for cycle in cycles)
        assert size == 1 or len(set(cycles)) > 0.8 * len(cycles)


def test_a_dict_of_weights_is_heeded(corpora):
    source = {corpora["small"][0]: 0.9, corpora["heavy"][0]: 0.1}
    with tfrd.Loader(source, ["label", "id", "@index"], batch_size=1001) as loader:
        (batch,) = loader
        assert (loader.records, len(loader)) == (1001, 1)
    assert batch["id"].tolist() == batch["@index"].tolist()
    assert "mix" not in tfrd.Loader(dict.fromkeys(source)).state_dict()
    assert collections.Counter(endless(source, 1000)[i][0] for i in range(1000)) == {0: 900, 1: 100}


def test_the_sequence_is_one_whatever_the_batches_the_paths_or_the_parts_numbers(corpora, tmp_path):
    source = {corpora["small"][0]: 3, corpora["few"][0]: 1, corpora["heavy"][0]: 2}
    expected = endless(source, 3000)
    assert endless(source, 3000, batch_size=7, epoch_size=5) == expected != endless(source, 3000, seed=1)
    with tfrd.Loader(source, ROW, epoch_size=1000, epochs=3, batch_size=64, last_batch="pad") as loader:
        assert rows_of(loader) == expected
    moved = {shutil.copy(path, tmp_path): weight for path, weight in reversed(source.items())}
    assert [(2 - part, index) for part, index in endless(moved, 3000)] == expected


def test_a_batch_that_many_jobs_fill_is_the_same_sequence(corpora):
    source = parts(corpora, {"large": 5, "few": 1, "one": 1})
    expected = endless(source, 70000, batch_size=1000)
    with tfrd.Loader(source, ROW, batch_size=100000, epoch_size=70000, last_batch="pad") as loader:
        (batch,) = loader
    assert rows_of([batch]) == expected and (batch["@index"][70000:] == batch["@index"][:30000]).all()


def test_rows_that_are_passed_over_count_as_served(corpora):
    source = parts(corpora, {"small": 1, "heavy": 1})
    expected = endless(source, 800)
    with tfrd.Loader(source, ROW, epoch_size=100, batch_size=30, last_batch="drop") as loader:
        assert rows_of(loader) == expected[:90] and rows_of(take(loader, 1)) == expected[100:130]
        assert rows_of(loader) == expected[200:290]
        loader.set_epoch(7)
        assert rows_of(loader) == expected[700:790]
        with pytest.raises(tfrd.UsageError, match="2\\^62 rows"):
            loader.set_epoch(2**61)
            next(iter(loader))


def test_without_an_end_every_batch_is_full(corpora):
    source = parts(corpora, {"small": 1, "few": 1})
    with tfrd.Loader(source, ROW, epochs=None, epoch_size=25, batch_size=30, last_batch="drop") as loader:
        batches = take(loader, 12)
    assert [(batch.epoch, batch.position, batch.size) for batch in batches] == [
        (*divmod(30 * step, 25), 30) for step in range(12)
    ]


def test_unshuffled_parts_come_in_file_order(corpora):
    rows = endless(parts(corpora, {"large": 3, "few": 1}), 20000, shuffle=False)
    for number, size in enumerate([12000, 7]):
        indices = [index for part, index in rows if part == number]
        assert indices == [i % size for i in range(len(indices))]


@pytest.mark.threaded
@pytest.mark.parametrize("seed", range(8))
def test_every_bound_holds_through_resumes_at_any_size_and_under_other_weights(corpora, seed):
    draw, state = random.Random(seed), None
    counts = {name: np.zeros(size, int) for name, (_, size) in corpora.items()}
    weights = {}
    for _ in range(4):
        has_changed = not weights or draw.random() < 0.6
        if has_changed:
            names = draw.sample(sorted(corpora), draw.randint(2, 5))
            weights = {name: draw.choice([0, 1, 2.5, 7]) for name in names[1:]} | {names[0]: draw.uniform(1, 9)}
        for name in counts.keys() - weights.keys():
            counts[name][:] = 0
        nodes = draw.randint(1, 4)
        ranks, size = nodes * draw.randint(1, 2), draw.randint(1, 90)
        options = {"batch_size": size, "world_size": ranks, "nodes": nodes, "seed": seed, "shuffle_buffer": "9MiB"}
        options |= {"epochs": draw.choice([None, 1000]), "last_batch": draw.choice(["keep", "pad"])}
        loaders = [tfrd.Loader(parts(corpora, weights), ROW, rank=rank, **options) for rank in range(ranks)]
        for loader in loaders if state else []:
            with warnings.catch_warnings(record=True) as caught:
                warnings.simplefilter("always")
                loader.load_state_dict(json.loads(json.dumps(state, sort_keys=True)))
            assert len(caught) == has_changed
        since = collections.Counter()
        for step in itertools.islice(zip(*loaders, strict=True), draw.randint(1, 60)):
            for part, index in rows_of(step):
                counts[list(weights)[part]][index] += 1
                since[list(weights)[part]] += 1
            for name, weight in weights.items():
                off = abs(since[name] - since.total() * weight / sum(weights.values()))
                assert off < len(weights) * nodes * (1 if has_changed else 2) and np.ptp(counts[name]) <= 1
                assert weight or not since[name]
        state = loaders[0].state_dict()
        assert all(loader.state_dict() == state for loader in loaders)
        for loader in loaders:
            loader.close()


def test_a_resume_at_another_size_goes_on_with_the_same_sequence(corpora):
    source, options = parts(corpora, {"large": 2, "heavy": 1, "few": 1}), {"nodes": 2, "epochs": None}

    def steps(ranks, size, count, state=None, **more):
        loaders = [
            tfrd.Loader(source, ROW, rank=rank, world_size=ranks, batch_size=size, **options, **more)
            for rank in range(ranks)
        ]
        for loader in loaders if state else []:
            loader.load_state_dict(state)
        taken = itertools.islice(zip(*loaders, strict=True), count)
        return [sorted(rows_of(step)) for step in taken], loaders[0].state_dict()

    whole, _ = steps(2, 60, 100, shuffle_buffer="8MiB", seed=3)
    first, state = steps(4, 30, 37, shuffle_buffer="8MiB", seed=3)
    assert first + steps(6, 20, 63, state)[0] == whole


def test_each_node_reads_its_own_blocks(corpora):
    options = {"world_size": 2, "nodes": 2, "shuffle_buffer": "8MiB"}
    source = parts(corpora, {"large": 1, "few": 1})
    for rank in (0, 1):
        indices = sorted(index for part, index in endless(source, 12000, rank=rank, **options)[:11900] if part == 0)
        assert len(indices) > 5900 and (np.diff(indices) > 1).sum() < 200  # a block has 64 records


def test_a_killed_daemon_changes_nothing_and_a_state_needs_none(corpora, daemon):
    before, after = parts(corpora, {"large": 1, "small": 1}), parts(corpora, {"large": 1, "small": 3, "few": 1})
    with tfrd.Loader(before, ROW, epochs=None, shuffle_buffer="8MiB") as loader:
        take(loader, 9)
        state = loader.state_dict()

    def run(kills):
        with tfrd.Loader(after, ROW, epochs=None, prefetch=2) as loader:
            with pytest.warns(tfrd.DataWarning, match='other parts; added: "few".*count from row 288'):
                loader.load_state_dict(state)
            for step, batch in enumerate(itertools.islice(loader, 40)):
                if step in kills:
                    daemon.kill()
                yield rows_of([batch]), loader.state_dict()
                if step in kills:
                    daemon.start()

    assert list(run({0, 17})) == list(run(set()))


def test_a_copy_goes_on_in_the_same_place(corpora):
    source = [tfrd.Part(iter([corpora["small"][0]]), 1, indices=iter([1, 2, 2])), tfrd.Part(corpora["few"][0], 1)]
    with tfrd.Loader(source, ROW, epoch_size=100, batch_size=50) as loader:
        list(loader)
        assert rows_of(pickle.loads(pickle.dumps(loader))) == rows_of(loader)


def test_states_of_other_data_are_refused_and_change_nothing(corpora):
    with tfrd.Loader(parts(corpora, {"small": 1, "few": 1}), ROW, seed=5) as loader:
        state = loader.state_dict()
    swapped = [tfrd.Part(corpora["heavy"][0], 1, name="small"), tfrd.Part(corpora["few"][0], 1, name="few")]
    with tfrd.Loader(swapped, ROW) as loader, tfrd.Loader(corpora["few"][0]) as plain:
        for wrong, message in [
            (state, 'part "small" was saved on other data.*\n.*new name'),
            (plain.state_dict(), "saved by a loader of one source"),
            (state | {"mix": {"parts": []}}, "not a saved loader state"),
            (state | {"mix": 3}, "not a saved loader state"),
        ]:
            with pytest.raises(tfrd.UsageError, match=message):
                loader.load_state_dict(wrong)
        with pytest.raises(tfrd.UsageError, match="saved by a mix"):
            plain.load_state_dict(state)
        assert rows_of(take(loader, 1)) == endless(swapped, 32)


def test_a_record_that_comes_again_gets_other_draws(tmp_path):
    source = [tfrd.Part(records.write(tmp_path / "a", [{"x": list(range(5000))}]), 1, indices=[0, 0])]

    def starts(**options):
        with tfrd.Loader(source, {"x": "x | random_slice(1)"}, **options) as loader:
            return np.concatenate([batch["x"][:, 0] for batch in loader]).tolist()

    assert len(set(starts(epoch_size=100))) > 90 and starts(epoch_size=100) == starts(epoch_size=10, epochs=10)


def test_parts_with_their_own_features_and_keys(tmp_path):
    old = records.write(tmp_path / "old", [{"words": [i] * (i % 3), "kind": i} for i in range(50)])
    new = records.write(tmp_path / "new", [{"tokens": [-i] * (i % 5), "y": [i, 0]} for i in range(30)])
    bare = records.write(tmp_path / "bare", [{"words": [7, 7]}] * 4)
    features = {"x": "words | ragged", "y": "kind | default(-1)", "part": "@part", "i": "@index"}
    own = {"i": "@index", "part": "@part", "x": "tokens | ragged", "y": "y | length"}
    source = [tfrd.Part(old, 2), tfrd.Part(new, 1, features=own), tfrd.Part(bare, 1)]
    with tfrd.Loader(source, features, batch_size=200, epoch_size=200) as loader:
        (batch,) = loader
    for x, y, part, i in zip(*(batch[key].tolist() for key in features), strict=True):
        assert (x, y) == [([i] * (i % 3), i), ([-i] * (i % 5), 2), ([7, 7], -1)][part]


def test_the_loaders_split_and_where_hold_for_every_part(numbered):
    source = [tfrd.Part(numbered, 1, where="label < 2"), tfrd.Part(numbered, 1, split="[900:]")]
    with tfrd.Loader(source, ROW, split="[50:]", where="list | length == 0", epochs=2) as loader:
        assert set(rows_of(loader)) == {(0, i) for i in range(52, 200, 4)} | {(1, i) for i in range(900, 1000, 4)}


@pytest.mark.parametrize("packing", ["split", "whole"])
def test_packed_parts_give_every_token_once_a_cycle(tmp_path, packing):
    def corpus(name, key, first, count):
        rows = [{key: list(range(first + 100 * i, first + 100 * i + 1 + i % 23))} for i in range(count)]
        return records.write(tmp_path / name, rows), sorted(token for row in rows for token in row[key])

    a, b, c = corpus("a", "tokens", 1, 90), corpus("b", "tokens", 10**6, 40), corpus("c", "text", 2 * 10**6, 7)
    features = {"x": "tokens | pack(32)", "seg": "@segments(x)", "part": "@part"}
    own = dict(reversed(features.items())) | {"x": "text | pack(32)"}
    source = [tfrd.Part(a[0], 3), tfrd.Part(b[0], 2), tfrd.Part(c[0], 1, features=own)]
    options = {"packing": packing, "epochs": None}
    with tfrd.Loader(source, features, batch_size=7, **options) as loader:
        batches, state = take(loader, 10), loader.state_dict()
    with tfrd.Loader(source, features, batch_size=50, **options) as loader:
        loader.load_state_dict(state)
        batches += take(loader, 4)
    x, segments, part = (np.concatenate([batch[key] for batch in batches]) for key in features)
    assert worst_share(part, [3, 2, 1]) < 2
    for number, (_, tokens) in enumerate([a, b, c]):
        served = x[part == number][segments[part == number] > 0].tolist()
        assert sorted(served[: len(tokens)]) == sorted(served[len(tokens) : 2 * len(tokens)]) == tokens
    for unlike in ("text | pack(16)", "text | pad(32)"):
        with pytest.raises(tfrd.UsageError, match="part 1"):
            tfrd.Loader([source[0], tfrd.Part(c[0], 1, features={"x": unlike})], {"x": "tokens | pack(32)"})


def test_get_needs_a_part(corpora):
    with tfrd.Loader(parts(corpora, {"small": 1, "few": 0}), ["id", "label", "@part"]) as loader:
        batch = loader.get([6, 2], part=1)
        assert [batch[key].tolist() for key in batch] == [[6, 2], [3, 3], [1, 1]]
        with pytest.raises(tfrd.UsageError, match="part"):
            loader.get([0])


def test_get_draws_as_the_records_nth_coming(tmp_path):
    source = [tfrd.Part(records.write(tmp_path / name, [{"x": list(range(5000))}] * 3), 1, name) for name in "ab"]
    features = {"x": "x | random_slice(1)", "i": "@index", "p": "@part"}
    with tfrd.Loader(source, features, epoch_size=30, seed=4) as loader:
        (batch,) = loader
        draws = batch["x"][(batch["i"] == 2) & (batch["p"] == 1)].ravel().tolist()
        assert [loader.get([2], n, part=1)["x"].item() for n in range(5)] == draws and len(set(draws)) == 5


def test_bad_mixes_fail_the_open_with_a_remedy(corpora, numbered, tmp_path):
    few, small, part = corpora["few"][0], corpora["small"][0], tfrd.Part
    padded = {"x": "list | pad(longest)"}
    for source, features, options, message in [
        ({few: 1, small: -1}, ROW, {}, "part 1 .*weight must be .* not -1"),
        ({few: float("nan")}, ROW, {}, "weight must be"),
        ({few: "much"}, ROW, {}, "weight must be"),
        ({few: 0, small: 0}, ROW, {}, "every part .* weight of 0"),
        ([part(few, 1), small], ROW, {}, "write tfrd.Part"),
        ([part(few, 1), part(few, 2)], ROW, {}, "parts 0 and 1 have the same data.*\n.*name="),
        ([part(few, 1, name="a"), part(small, 2, name="a")], ROW, {}, 'parts 0 and 1 are both called "a"'),
        ([part(few, 1, name="\udcff")], ROW, {}, "UTF-8"),
        ([part(few, 1), part(small, 1, name="b", where="id > 999")], ROW, {}, 'part 1 \\("b"\\)'),
        ([part(few, 1), part(numbered, 1)], ["data"], {}, "part 1.*data"),
        ([part(few, 1), part(small, 1, features={"id": "id | cast(int16)"})], ["id"], {}, '"id" is int16 .* int64'),
        ([part(few, 1), part(small, 1, features=["label"])], ["id"], {}, 'part 1 has no output "id"'),
        ([part(numbered, 1), part(numbered, 1, "b", features={"x": "list | pad(longest, 9)"})], padded, {}, "pad"),
        ({few: 1}, ROW, {"indices": [0]}, "indices.*\n.*Part"),
        ({few: 1}, ROW, {"epoch_size": 0}, "epoch_size must be"),
        (few, ROW, {"epoch_size": 5}, "epoch_size .* mix"),
    ]:
        with pytest.raises(tfrd.UsageError, match=message):
            tfrd.Loader(source, features, **options)
    with pytest.raises(tfrd.NotFoundError, match="part 1"):
        tfrd.Loader({few: 1, tmp_path / "none": 1})


def test_damage_names_the_right_part_and_record(tmp_path):
    good = records.write(tmp_path / "good", [{"x": b"abcd"}] * 9)
    bad = records.write(tmp_path / "bad", [{"x": b"abcd"}] * 5 + [{"x": b"efgh"}])
    with pytest.raises(tfrd.DataError) as raised:
        list(tfrd.Loader({good: 1, bad: 1}, {"x": 'x | lookup(["abcd"])'}))
    assert (raised.value.path, raised.value.record) == (str(bad), 5)


def test_200_compressed_parts_fit_a_small_daemon(serve, tmp_path):
    daemon = serve("--memory", "64MiB")
    source = {}
    for number in range(200):
        with tfrd.Writer(tmp_path / str(number) / "part", compress="gzip") as writer:
            for i in range(4):
                writer.write({"id": 4 * number + i, "data": bytes(10000)})
        source[tmp_path / str(number)] = 1
    with tfrd.Loader(source, ["id", "@part"], epochs=2) as loader:
        batches = list(loader)
        assert len(json.dumps(loader.state_dict())) < 200 * 200
    assert all((batch["id"] // 4 == batch["@part"]).all() for batch in batches)
    assert len({i for batch in batches for i in batch["id"].tolist()}) == 800 and not daemon.log().count("warning")


def test_parts_of_one_dataset_share_its_blocks(serve, tmp_path):
    serve("--memory", "48MiB")
    source = records.write(tmp_path / "a", [{"label": i % 100, "data": bytes(4000)} for i in range(2000)], "gzip")
    with tfrd.Loader([tfrd.Part(source, 1, where=f"label == {label}") for label in range(100)], ROW) as loader:
        assert len(set(rows_of(loader))) > 1900


def test_a_state_that_could_never_be_served_is_refused_as_it_is_loaded(serve, tmp_path):
    (tmp_path / "conf").write_text("[server]\nmemory = 200MiB\nspill = 0B\n")
    serve("--config", tmp_path / "conf")
    with tfrd.Writer(tmp_path / "a", compress="gzip", shards=1) as writer:
        for _ in range(60):
            writer.write({"data": bytes(2**20)})
    source = [shutil.copy(next(tmp_path.glob("a*z")), tmp_path / f"copy{i}") for i in range(5)]
    for each in (source, {tuple(source): 1}):
        with tfrd.Loader(each, ROW, shuffle=False) as loader:
            with pytest.raises(tfrd.LimitError):
                loader.load_state_dict(loader.state_dict() | {"shuffle": True, "shuffle_buffer": "1000TiB"})
            assert rows_of(take(loader, 1))[:2] == [(0, 0), (0, 1)]


def test_a_remote_mix_equals_a_local_one(serve, own_daemon, corpora, tmp_path):
    cli("keygen", tmp_path / "key")
    listen = f"127.0.0.1:{free_port()}"
    sections = "".join(f"[dataset {name}]\nsource = {corpora[name][0]}\nallow = @remote\n" for name in ("large", "few"))
    (tmp_path / "conf").write_text(f"[server]\nlisten = {listen}\nkey_file = key\n{sections}")
    expected = endless({corpora["large"][0]: 2, corpora["few"][0]: 1}, 640)
    serve("--config", tmp_path / "conf")
    remote = {"address": f"tls://{listen}", "key_file": tmp_path / "key", "epochs": None}
    with tfrd.Loader({"large": 2, "few": 1}, ROW, **remote) as loader:
        first, state = rows_of(take(loader, 10)), loader.state_dict()
    with tfrd.Loader({"large": 2, "few": 1}, ROW, **remote) as loader:
        loader.load_state_dict(state)
        assert first + rows_of(take(loader, 10)) == expected
    with pytest.raises(tfrd.Error, match="part 1"):
        tfrd.Loader({"large": 2, corpora["small"][0]: 1}, ROW, **remote)


def test_bench_takes_weights(corpora):
    few, small = corpora["few"][0], corpora["small"][0]
    assert "records/s" in cli("bench", few, small, "--weights", "3,1", "-f", "@part", "--seconds", "0.05").stdout
    assert "2 sources" in cli("bench", few, small, "--weights", "3", status=2).stderr


def test_the_order_of_a_mix_never_changes(corpora):
    """Saved states rely on it."""
    source = [tfrd.Part(corpora[name][0], weight) for name, weight in [("large", 6), ("heavy", 3), ("few", 1)]]
    rows = endless(source, 30000, seed=7, shuffle_buffer="8MiB", world_size=2, nodes=2, rank=1)
    assert hashlib.sha256(repr(rows).encode()).hexdigest()[:16] == "bf3fb48a7ee78fb8"


def test_the_manuals_examples(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    for name, count in [("web", 900), ("code", 300), ("wiki", 40), ("books", 100)]:
        Path(name).mkdir()
        records.write(Path(name, "shard"), [{"tokens": [i, len(name)]} for i in range(count)])
    Path("scans").mkdir()
    records.write(Path("scans/shard"), [{"label": int(i % 50 == 0)} for i in range(1000)])
    manual = (Path(__file__).parents[2] / "docs/mixing.md").read_text()
    variables = {}
    with pytest.warns(tfrd.DataWarning, match='added: "books"'):
        for code in re.findall(r"```python\n(.*?)```", manual, re.DOTALL):
            exec(code, variables)
    assert capsys.readouterr().out.splitlines() == re.findall(r"^ *print\(.*# (.*)", manual, re.MULTILINE)

    (code,) = re.findall(r"```c\n(.*?)```", manual, re.DOTALL)
    Path("mix.c").write_text(f"#include <stdio.h>\n#include <stdlib.h>\n#include <tfrd.h>\n{code}")
    library, include = Path(os.environ["TFRD_BUILD"]) / "client", Path(__file__).parents[2] / "client"
    subprocess.run(["cc", "-c", "mix.c", f"-I{include}"], check=True)
    if library.parent.name == "release":  # a sanitised library needs a sanitised program
        subprocess.run(["cc", "mix.o", f"-L{library}", f"-Wl,-rpath,{library}", "-ltfrd"], check=True)
        assert json.loads(subprocess.run(["./a.out"], capture_output=True, check=True).stdout)["records"] == 1200
