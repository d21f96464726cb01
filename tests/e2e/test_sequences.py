"""pack, @segments and @positions."""

import collections
import contextlib
import hashlib
import random
import re
from pathlib import Path

import numpy as np
import pytest
from support import records
from support.daemon import cli, free_port
from support.reading import column, take

import tfrd

pytestmark = pytest.mark.usefixtures("daemon")
PAD = -1


def document(number, length):
    """Each token says which document it is of, and where in it."""
    return np.arange(length, dtype=np.int64) + (number << 20)


@pytest.fixture(scope="module")
def corpus(tmp_path_factory):
    """4,000 documents of log-normal length, some of them empty, in about 45 blocks; and their lengths."""
    draw = random.Random(0)
    lengths = np.array([int(draw.lognormvariate(5.4, 1)) for _ in range(4000)])
    lengths[::97] = 0
    folder = tmp_path_factory.mktemp("corpus")
    with tfrd.Writer(folder / "train", shards=1) as writer:
        for i, length in enumerate(lengths):
            writer.write({"tokens": document(i, length).tobytes(), "kind": i % 3, "name": f"n{i}"})
    return str(folder), lengths


def features(length, steps=""):
    packed = {"x": f"tokens | raw(int64){steps} | pack({length}, {PAD})", "segments": "@segments(x)"}
    return packed | {"positions": "@positions(x)", "index": "@index", "valid": "@valid"}


def tokens_of(batch):
    """Checks the segments, positions and pieces of every row against its tokens, and returns those."""
    x, segments, positions = batch["x"], batch["segments"], batch["positions"]
    is_token = x != PAD
    assert segments.dtype == positions.dtype == np.int32 and (is_token[:, :-1] >= is_token[:, 1:]).all()
    assert (is_token.any(1) == batch["valid"]).all()
    starts = is_token.copy()
    starts[:, 1:] &= x[:, 1:] != x[:, :-1] + 1
    columns = np.arange(x.shape[1])
    assert (segments == starts.cumsum(1) * is_token).all()
    assert (positions == (columns - np.maximum.accumulate(starts * columns, 1)) * is_token).all()
    assert (batch["index"].lengths == starts.sum(1)).all() and (batch["index"].values == x[starts] >> 20).all()
    return x[is_token]


@pytest.mark.threaded
@pytest.mark.parametrize("seed", range(14))
def test_an_epoch_has_every_token_once_over_ranks_and_resumes(corpus, seed):
    source, lengths = corpus
    draw = random.Random(seed)
    length, packing = [16, 100, 512, 2048, 8191, 32768, 131072][seed // 2], ["split", "whole"][seed % 2]
    chosen, options = range(4000), {"packing": packing, "seed": seed, "shuffle_buffer": draw.choice(["1KiB", "1GiB"])}
    if length == 16 or draw.random() < 0.5:
        chosen = [i for i in range(2000, 4000) if i % 3]
        options |= {"split": "train[50%:]", "where": "kind != 0"}
    if draw.random() < 0.3:
        options["indices"] = chosen = draw.choices(chosen, k=1500)
    most = length if packing == "whole" else 1 << 20
    wanted = np.sort(np.concatenate([document(i, min(lengths[i], most)) for i in chosen]))
    seen, state = [], None
    while not state or state["epoch"] == 0:
        nodes = draw.randint(1, 2)
        job = {
            "world_size": nodes * draw.randint(1, 2),
            "nodes": nodes,
            "batch_size": draw.randint(1, 1 + 65536 // length),
        }
        with contextlib.ExitStack() as stack:
            loaders = [
                stack.enter_context(
                    tfrd.Loader(source, features(length, f" | truncate({most})"), rank=r, **job, **options)
                )
                for r in range(job["world_size"])
            ]
            assert len({(loader.records, len(loader)) for loader in loaders}) == 1
            for loader in loaders if state else []:
                loader.load_state_dict(state)
            steps = min(loaders[0].steps_left, len(loaders[0]) // 2 + 1)
            seen += [tokens_of(batch) for loader in loaders for batch in take(loader, steps)]
            state = loaders[0].state_dict()
    np.testing.assert_array_equal(np.sort(np.concatenate(seen)), wanted)


@pytest.mark.parametrize(
    ("packing", "most", "digest"), [("split", 0.005, "b25c56d3fc69e780"), ("whole", 0.02, "1121305f843e6349")]
)
def test_padding_is_small_and_the_rows_are_fixed(corpus, packing, most, digest):
    loader = tfrd.Loader(corpus[0], features(2048, " | truncate(2048)"), packing=packing, shuffle_buffer="1KiB")
    rows = np.concatenate([batch["x"] for batch in loader])
    assert len(rows) == loader.records and (rows == PAD).mean() <= most
    assert hashlib.sha256(rows.tobytes() + loader.state_dict()["fingerprint"].encode()).hexdigest()[:16] == digest


def test_records_are_cut_where_a_row_ends(tmp_path):
    rows = [
        {"t": t, "mask": [v % 2 for v in t], "words": ["a"] * len(t)} for t in ([1, 2], [], [3, 4, 5, 6, 7, 8], [9])
    ]
    source = records.write(tmp_path / "a", rows)
    outputs = {"p": "@positions(x) | cast(int64)", "x": "t | append(99) | cast(int16) | pack(5)", "s": '@segments("m")'}
    outputs |= {"m": "mask | append(0) | pack(n=5, v=7)", "w": "words | ragged", "f": "t | pad(6) | truncate(2)"}
    batch = tfrd.Loader(source, outputs | {"v": "@valid"}, shuffle=False, batch_size=4, last_batch="pad").peek()
    assert list(batch) == [*outputs, "v"] and batch["x"].dtype == np.int16 and batch["p"].dtype == np.int64
    assert batch["x"].tolist() == [[1, 2, 99, 99, 3], [4, 5, 6, 7, 8], [99, 9, 99, 0, 0], [0] * 5]
    assert batch["m"][2:].tolist() == [[0, 1, 0, 7, 7], [7] * 5]
    assert batch["s"].tolist() == [[1, 1, 1, 2, 3], [1] * 5, [1, 2, 2, 0, 0], [0] * 5]
    assert batch["p"].tolist() == [[0, 1, 2, 0, 0], [0, 1, 2, 3, 4], [0, 0, 1, 0, 0], [0] * 5]
    assert batch["w"].tolist() == [[[b"a"] * 2, [], [b"a"] * 6], [[b"a"] * 6], [[b"a"] * 6, [b"a"]], []]
    assert batch["f"].tolist() == [[[1, 2], [0, 0], [3, 4]], [[3, 4]], [[3, 4], [9, 0]], []]
    assert batch["v"].tolist() == [True, True, True, False]


@pytest.mark.parametrize(
    "expression",
    [
        "t",
        "t | prepend(7) | prepend(8) | add(-1) | append(9) | append(10) | cast(float64)",
        "t | default(5) | append(9)",
        "t | truncate(150) | prepend(7)",
        "t | hash(3) | append(1) | one_hot(3)",
        "stack(t, t) | append(9)",
        "bytes | raw(uint8) | cast(int16) | prepend(-1)",
        "three | normalize([1, 2, 3], [4]) | append(0)",
        "@index | prepend(-1) | append(-2)",
    ],
)
def test_pieces_join_to_what_the_steps_give_of_whole_records(tmp_path, expression):
    draw = random.Random(0)
    lists = [[draw.getrandbits(draw.choice([3, 14, 40])) - 2 for _ in range(n)] for n in (0, 1, 700, 2, 0, 64, 333) * 3]
    stored = [{"t": t, "bytes": draw.randbytes(len(t)), "three": [4, 6, 9]} for t in lists]
    source = records.write(tmp_path / "a", stored)
    wanted = [item for whole in column(source, f"{expression} | ragged") for item in whole]
    for length in (1, 2, 7, 200):
        rows = column(source, f"{expression} | pack({length})", batch_size=500)
        assert [item for row in rows for item in row][: len(wanted)] == wanted


def test_whole_records_fill_each_output_to_its_own_length(tmp_path):
    draw = random.Random(0)
    sizes = [(draw.randint(1, 30), draw.randint(0, 9)) for _ in range(500)]
    source = records.write(tmp_path / "a", [{"a": [i] * a, "b": [i] * 2 * b} for i, (a, b) in enumerate(sizes)])
    outputs = {"a": "a | pack(64)", "b": "b | ragged | reshape(-1, 2) | pack(16)", "i": "@index"}
    seen = collections.Counter()
    for batch in tfrd.Loader(source, outputs | {"sa": "@segments(a)", "sb": "@segments(b)"}, packing="whole"):
        assert batch["b"].shape[1:] == (16, 2)
        for row, indices in enumerate(batch["i"].tolist()):
            seen.update(indices)
            for segment, i in enumerate(indices, 1):
                assert batch["a"][row][batch["sa"][row] == segment].tolist() == [i] * sizes[i][0]
                assert batch["b"][row][batch["sb"][row] == segment].tolist() == [[i, i]] * sizes[i][1]
    assert seen == collections.Counter(range(500))


def test_the_pieces_of_one_record_share_its_draws(tmp_path):
    source = records.write(tmp_path / "a", [{"t": range(1000)}])
    loader = tfrd.Loader(source, {"x": "t | random_slice(40) | pack(8)"}, shuffle=False)
    epochs = [next(iter(loader))["x"].ravel() for _ in range(3)]
    assert all((np.diff(tokens) == 1).all() for tokens in epochs) and len({tokens[0] for tokens in epochs}) > 1


@pytest.mark.parametrize(
    ("outputs", "options", "said"),
    [
        ({"x": "t | pack(4)"}, {"packing": "whole"}, "record 1 at byte .* 5 values.*\n.*truncate\\(4\\)"),
        ({"x": "t | pack(8)", "y": "t | append(1) | pack(8)"}, {}, 'record 0 .* has 2 values and feature "y" has 3'),
        ({"x": "t | pack(8)", "y": "t | pack(4)"}, {}, "rows of 8 and .* of 4"),
        ({"x": "t | pack(8) | cast(int32)"}, {}, "must be the last step"),
        ({"x": "t | pack(0)"}, {}, "whole number from 1"),
        ({"x": "t | cast(uint8) | pack(8, -1)"}, {}, "cannot hold"),
        ({"x": "words | pack(8)"}, {}, "needs numbers"),
        ({"x": "steps[] | ragged | random_slice(1) | reshape(-1) | pack(8)"}, {}, "random step"),
        ({"x": "t | pack(8)", "s": "@segments(t)"}, {}, 'no output that packs is named "t"'),
        ({"x": "t | ragged", "s": "@positions(x)"}, {}, "no output that packs"),
        ({"x": "t | pack(8)", "s": "@segments(x) | add(1)"}, {}, "only one cast"),
        ({"x": "t | pack(800)", "s": "@positions(x) | cast(int8)"}, {}, "wider type"),
        ({"x": "t | pack(8)", "y": "t | pad(longest)"}, {}, "use ragged"),
        ({"x": "t | truncate(0) | pack(8)"}, {}, "no values to pack"),
        ({"x": "t | ragged"}, {"packing": "whole"}, "no feature packs"),
        ({"x": "t | pack(8)"}, {"packing": "best"}, '"split" or "whole"'),
    ],
)
def test_what_cannot_be_packed_fails_the_open(tmp_path, outputs, options, said):
    rows = [records.example({"t": range(n), "words": ["a"] * n}, {"steps": [[1], [1, 2]]}) for n in (2, 5)]
    with pytest.raises(tfrd.Error, match=said):
        tfrd.Loader(records.write(tmp_path / "a", rows), outputs, **options)


def test_skipping_leaves_records_out_or_turns_them_into_padding(tmp_path):
    rows = [{"t": [1] * 9, "y": 0}, {"t": [2], "y": 0}, {"t": [300], "y": 0}, {"t": [4], "y": 300}, {"t": [5], "y": 1}]
    outputs = {"x": "t | cast(uint8) | pack(4)", "s": "@segments(x)", "y": "y | cast(uint8)"}
    with pytest.warns(tfrd.DataWarning, match="left out 2 records"):
        loader = tfrd.Loader(records.write(tmp_path / "a", rows), outputs, packing="whole", on_error="skip")
    with pytest.warns(tfrd.DataWarning, match="record 3"):
        (batch,) = loader
    assert [batch[name].tolist() for name in outputs] == [[[2, 5, 0, 0]], [[1, 2, 0, 0]], [[0, 1]]]
    assert loader.skipped == 3
    with pytest.raises(tfrd.UsageError, match="packs"):
        loader.get([1])


@pytest.mark.parametrize("packing", ["split", "whole"])
def test_each_part_of_a_packed_mix_gives_every_token_once_across_a_resume(corpus, packing):
    source, lengths = corpus
    parts = [tfrd.Part(source, 1 + kind, where=f"kind == {kind}") for kind in range(3)]
    outputs = features(1024, " | truncate(1024)") | {"part": "@part"}
    rows = [tfrd.Loader(source, outputs, packing=packing, where=f"kind == {kind}").records for kind in range(3)]
    options = {"packing": packing, "epochs": None, "shuffle_buffer": "1KiB"}
    first = tfrd.Loader(parts, outputs, batch_size=7, **options)
    batches = take(first, 40)
    later = tfrd.Loader(parts, outputs, batch_size=100, **options)
    later.load_state_dict(first.state_dict())
    batches += take(later, 6 * max(rows) // 100)
    assert all(len(tokens_of(batch)) for batch in batches)
    x, part = (np.concatenate([batch[name] for batch in batches]) for name in ("x", "part"))
    for kind in range(3):
        cycle = x[part == kind][: rows[kind]]
        wanted = np.concatenate([document(i, min(lengths[i], 1024)) for i in range(kind, 4000, 3)])
        np.testing.assert_array_equal(np.sort(cycle[cycle != PAD]), wanted)


def test_a_new_daemon_reads_no_record_to_plan_the_same_rows(daemon, corpus):
    def bytes_written():
        """A length is written for each record that is read."""
        return int(re.search(r"wchar: (\d+)", Path(f"/proc/{daemon.process.pid}/io").read_text())[1])

    wanted = [batch["x"].copy() for batch in tfrd.Loader(corpus[0], features(512), batch_size=256)]
    for step, batch in enumerate(tfrd.Loader(corpus[0], features(512), batch_size=256, prefetch=1)):
        np.testing.assert_array_equal(batch["x"], wanted[step])
        if step == 1:
            daemon.kill()
            daemon.start()
    before = bytes_written()
    other = tfrd.Loader(corpus[0], features(1024))
    assert bytes_written() - before < 8000
    with pytest.raises(tfrd.UsageError, match="choice"):
        other.load_state_dict(tfrd.Loader(corpus[0], features(1024, " | append(0)")).state_dict())
    assert bytes_written() - before > 16000


def test_remote_rows_equal_local_ones(serve, own_daemon, corpus, tmp_path):
    outputs, options = features(4096, " | truncate(4096)"), {"packing": "whole", "split": "[:500]", "batch_size": 5}
    wanted = [tokens_of(batch).tolist() for batch in tfrd.Loader(corpus[0], outputs, **options)]
    cli("keygen", tmp_path / "key")
    port = free_port()
    (tmp_path / "conf").write_text(
        f"[server]\nlisten = 127.0.0.1:{port}\nkey_file = key\n[dataset text]\nsource = {corpus[0]}\nallow = @remote\n"
    )
    serve("--config", tmp_path / "conf")
    loader = tfrd.Loader("text", outputs, address=f"tls://127.0.0.1:{port}", key_file=tmp_path / "key", **options)
    assert [tokens_of(batch).tolist() for batch in loader] == wanted


def test_the_manual_runs(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    records.write("corpus/a", [{"tokens": [2] * 500}] * 40)
    records.write("translations/a", [{"source": [2] * 100, "target": [3] * 60}] * 4)
    page, variables = (Path(__file__).parents[2] / "docs/sequences.md").read_text(), {}
    for code in re.findall(r"```python\n(.*?)```", page, re.DOTALL)[:2]:
        exec(code, variables)
    assert capsys.readouterr().out.splitlines() == ["(8, 2048)", "[2 2]"]
