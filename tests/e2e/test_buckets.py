"""bucket_by: little padding, a random order, and every record once."""

import collections
import hashlib
import itertools
import random

import numpy as np
import pytest
from support.reading import ids, take

import tfrd

pytestmark = pytest.mark.usefixtures("daemon")
COUNT = 20011
LENGTHS = np.clip(np.random.default_rng(0).lognormal(5, 0.9, COUNT), 1, 4000).astype(int)
BY_LENGTH = {"bucket_by": "text | raw(uint8) | length"}
ROW = ["id", "@part", "@valid"]


@pytest.fixture(scope="module")
def documents(tmp_path_factory):
    """25 MB, which is three windows at the smallest buffer."""
    folder = tmp_path_factory.mktemp("documents")
    with tfrd.Writer(folder / "part", shards=1) as writer:
        for number, length in enumerate(LENGTHS.tolist()):
            writer.write({"id": number, "text": b"x" * length, "seconds": length / 1000, "ballast": bytes(1000)})
    return folder


def padding(batches):
    lengths = [LENGTHS[batch["id"]] for batch in batches]
    return 1 - sum(each.sum() for each in lengths) / sum(each.max() * len(each) for each in lengths)


def job(source, ranks, state=None, **options):
    loaders = [tfrd.Loader(source, ROW, rank=rank, world_size=ranks, **BY_LENGTH, **options) for rank in range(ranks)]
    for loader in loaders if state else []:
        loader.load_state_dict(state)
    return loaders


def valid_ids(batches):
    return [i for batch in batches for i in batch["id"][batch["@valid"]].tolist()]


@pytest.mark.parametrize("size", ["text | raw(uint8) | length", "seconds"])
def test_batches_of_32_have_little_padding_and_differ_from_epoch_to_epoch(documents, size):
    with tfrd.Loader(documents, {"id": "id", "x": "text | raw(uint8) | pad(longest)"}, bucket_by=size) as loader:
        first, second = list(loader), list(loader)
    assert sorted(ids(first)) == sorted(ids(second)) == list(range(COUNT)) and len(first) == len(loader)
    assert sum((batch["x"] == 0).sum() for batch in first) < 0.07 * sum(batch["x"].size for batch in first)
    widths = [batch["x"].shape[1] for batch in first]
    assert abs(np.corrcoef(widths, range(len(widths)))[0, 1]) < 0.15
    same = {frozenset(ids([batch])) for batch in first} & {frozenset(ids([batch])) for batch in second}
    assert len(same) < 0.05 * len(first)


def test_what_drop_loses_is_random(documents):
    with tfrd.Loader(documents, ["id"], batch_size=3000, last_batch="drop", **BY_LENGTH) as loader:
        lost = [set(range(COUNT)) - set(ids(loader)) for _ in range(2)]
    assert len(lost[0]) == COUNT % 3000 and len(lost[0] & lost[1]) < 0.2 * len(lost[0])
    assert abs(np.median(LENGTHS[list(lost[0])]) / np.median(LENGTHS) - 1) < 0.1


def test_unshuffled_steps_go_from_small_to_large(documents):
    with tfrd.Loader(documents, ["id"], shuffle=False, split="[:640]", **BY_LENGTH) as loader:
        assert LENGTHS[ids(loader)].tolist() == sorted(LENGTHS[:640])


def test_all_ranks_of_a_step_have_like_sizes(documents):
    steps = list(zip(*job(documents, 4, nodes=2, shuffle_buffer="13MiB"), strict=True))
    assert sorted(valid_ids(itertools.chain(*steps))) == list(range(COUNT))
    assert padding(itertools.chain(*steps)) < 0.1
    longest = np.array([[LENGTHS[batch["id"]].max() for batch in step] for step in steps])
    assert np.median(longest.max(1) / longest.min(1)) < 1.1


@pytest.mark.threaded
@pytest.mark.parametrize("seed", range(8))
def test_each_row_comes_once_through_resumes_at_any_size(documents, seed):
    draw, state, seen = random.Random(seed), None, collections.Counter()
    is_mix = seed % 2
    halves = [tfrd.Part(documents, 1, split="[:9000]"), tfrd.Part(documents, 1, split="[9000:18000]")]
    options = {"seed": seed, "shuffle_buffer": draw.choice(["8MiB", "1GiB"])}
    options |= {} if is_mix else {"where": "id < 18000"}
    while not state or state["epoch"] == 0:
        nodes = draw.randint(1, 3)
        sizes = {"nodes": nodes, "batch_size": draw.randint(20, 150), "last_batch": draw.choice(["keep", "pad"])}
        loaders = job(halves if is_mix else documents, nodes * draw.randint(1, 2), state, **sizes, **options)
        for step in itertools.islice(zip(*loaders, strict=True), draw.randint(1, 40)):
            seen.update(valid_ids(step))
        state = loaders[0].state_dict()
        assert all(loader.state_dict() == state for loader in loaders)

    # A mix's epoch ends within a few rows of its parts' ends.
    wrong = sum(abs(seen[i] - 1) for i in range(18000))
    assert seen.total() == 18000 and wrong <= (16 if is_mix else 0)


def test_a_resume_at_the_same_size_and_a_killed_daemon_change_nothing(documents, daemon):
    for source, epochs in [(documents, 2), ([tfrd.Part(documents, 1)], None)]:
        options = {"batch_size": 500, "shuffle_buffer": "8MiB", "epochs": epochs, "prefetch": 2}
        expected = ids(take(job(source, 1, **options)[0], 80))
        (loader,) = job(source, 1, **options)
        first = ids(take(loader, 45))
        batches = iter(job(source, 1, loader.state_dict(), **options)[0])
        second = ids([next(batches)])
        daemon.kill()
        daemon.start()
        assert first + second + ids(itertools.islice(batches, 34)) == expected


def test_a_mix_of_unlike_parts_has_little_padding_and_its_shares_by_the_epochs_end(documents):
    source = [tfrd.Part(documents, 3, where="seconds < 0.2"), tfrd.Part(documents, 1, where="seconds >= 0.2")]
    batches = take(job(source, 1, epochs=None, epoch_size=16000)[0], 1000)
    assert padding(batches) < 0.1 and abs(sum(ids(batches[:500], "@part")) - 4000) <= 1


def test_new_weights_begin_after_the_rows_that_are_sorted_already(documents):
    def halves(*weights):
        return [tfrd.Part(documents, weights[0], split="[:9000]"), tfrd.Part(documents, weights[1], split="[9000:]")]

    options = {"epoch_size": 3200, "epochs": 2}
    (loader,) = job(halves(1, 1), 1, **options)
    first, state = take(loader, 30), loader.state_dict()
    with pytest.warns(tfrd.DataWarning, match="other weights.*count from row 3200$"):
        (loader,) = job(halves(3, 1), 1, state, **options)
    second = take(loader, 30)
    batches = first + second + list(job(halves(3, 1), 1, loader.state_dict(), **options)[0])
    assert len(set(ids(batches))) == 6400
    assert [sum(ids(epoch, "@part")) for epoch in (batches[:100], batches[100:])] == [1600, 800]

    with pytest.warns(tfrd.DataWarning, match="removed.*the 2240 rows .* count as served"):
        (loader,) = job(halves(1, 1)[:1], 1, state, **options)
    assert not set(ids(first)) & set(ids(loader))


def test_negative_sizes_are_sorted_too(documents):
    options = {"split": "[:100]", "bucket_by": "id | scale(-1, 49)", "shuffle": False, "batch_size": 10}
    assert ids(tfrd.Loader(documents, ["id"], **options)) == list(range(99, -1, -1))


def test_bad_sizes_and_states_are_refused(documents):
    for size, message in [("text", "bucket_by"), ("nothing | length", "nothing"), ("text | raw(uint8)", "as length")]:
        with pytest.raises(tfrd.UsageError, match=message):
            tfrd.Loader(documents, ["id"], bucket_by=size)
    with pytest.raises(tfrd.UsageError, match="bucket_by"):
        tfrd.Loader(documents, {"x": "text | raw(uint8) | pack(64)"}, **BY_LENGTH)
    (loader,) = job(documents, 1)
    take(loader, 1)
    state = loader.state_dict()
    with pytest.raises(tfrd.UsageError, match="other data"):
        tfrd.Loader(documents, ROW).load_state_dict(state)
    with pytest.raises(tfrd.UsageError, match="buckets do not fit"):
        take(job(documents, 1, state | {"bucket_pool": 0})[0], 1)


def test_the_order_of_buckets_never_changes(documents):
    """Saved states rely on it."""
    loader = job(documents, 2, nodes=2, seed=7, shuffle_buffer="8MiB", epochs=2)[1]
    assert hashlib.sha256(repr(ids(loader)).encode()).hexdigest()[:16] == "cdea89b9ed732ac2"
