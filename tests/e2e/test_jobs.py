"""Where a job meets a loader: launchers' variables, replicas, the end of a resumed run, and what interrupts a `for`."""

import io
import json
import os
import pickle
import subprocess
import sys
import types
import warnings
from pathlib import Path

import pytest
from support import records
from support.daemon import cli
from support.reading import ids, take

import tfrd
from tfrd import _progress

WINDOWS = {"batch_size": 100, "shuffle_buffer": "8MiB"}


def under(monkeypatch, variables, source, **options):
    with monkeypatch.context() as patch:
        for name, value in variables.items():
            patch.setenv(name, str(value))
        return ids(tfrd.Loader(source, ["id"], rank="auto", **options))


@pytest.mark.parametrize(
    "names",
    [
        ("RANK", "WORLD_SIZE", "LOCAL_WORLD_SIZE"),
        ("OMPI_COMM_WORLD_RANK", "OMPI_COMM_WORLD_SIZE", "OMPI_COMM_WORLD_LOCAL_SIZE"),
        ("PMI_RANK", "PMI_SIZE", "MPI_LOCALNRANKS"),
        ("SLURM_PROCID", "SLURM_NTASKS", "SLURM_NTASKS_PER_NODE"),
    ],
)
def test_ranks_on_machines_of_unlike_size_read_each_record_once(daemon, large, monkeypatch, names):
    seen = []
    for rank, neighbours in enumerate([3, 3, 3, 2, 2, 1]):
        seen += under(monkeypatch, dict(zip(names, (rank, 6, neighbours), strict=True)), large, **WINDOWS)
    assert sorted(seen) == list(range(12000))


JOB = {"SLURM_JOB_ID": 7, "SLURM_NTASKS": 8, "SLURM_NNODES": 2}


@pytest.mark.parametrize(
    ("variables", "options", "share"),
    [
        (JOB | {"SLURM_PROCID": 0}, {}, 1),  # sbatch
        (JOB, {}, 1),  # salloc
        (JOB | {"SLURM_PROCID": 0, "SLURM_STEP_ID": 4294967290}, {}, 1),  # salloc's interactive step
        (JOB | {"SLURM_PROCID": 1, "SLURM_STEP_ID": 0, "SLURM_STEP_NUM_TASKS": 4}, {}, 4),
        (JOB | {"SLURM_PROCID": 1, "SLURM_STEP_ID": 0}, {}, 8),
        ({"WORLD_SIZE": 2, "NODE_RANK": 0, "LOCAL_RANK": 1}, {}, 1),  # Lightning, before its process group
        ({"RANK": 3, "WORLD_SIZE": 4}, {"world_size": 1}, 1),
        ({"RANK": 3}, {"world_size": 1}, 1),
        ({"RANK": 3, "WORLD_SIZE": 4}, {"replicas": 2}, 2),
    ],
)
def test_only_ranks_that_run_share_the_data(daemon, numbered, monkeypatch, variables, options, share):
    assert len(under(monkeypatch, variables, numbered, **options)) == 1000 // share


def test_what_cannot_be_known_is_an_error(daemon, numbered, monkeypatch):
    with pytest.raises(tfrd.UsageError, match="SLURM_STEP_NUM_TASKS is not"):
        under(monkeypatch, JOB | {"SLURM_PROCID": 3}, numbered)
    with pytest.raises(tfrd.UsageError, match="replicas is 2, which does not divide world_size, 1"):
        under(monkeypatch, {}, numbered, replicas=2)
    with pytest.raises(tfrd.UsageError, match="replicas is 4, which does not divide world_size, 6"):
        tfrd.Loader(numbered, world_size=6, replicas=4)
    with pytest.raises(tfrd.UsageError, match="rank must be below"):
        tfrd.Loader(numbered, rank=4, world_size=4, replicas=2)


def test_nodes_of_one_is_heard(daemon, large, monkeypatch):
    variables = {"RANK": 1, "WORLD_SIZE": 2, "GROUP_WORLD_SIZE": 2}
    one_node = ids(tfrd.Loader(large, ["id"], rank=1, world_size=2, **WINDOWS))
    assert under(monkeypatch, variables, large, nodes=1, **WINDOWS) == one_node
    assert under(monkeypatch, variables, large, **WINDOWS) != one_node


@pytest.mark.parametrize(("ranks", "replicas", "nodes"), [(4, 2, 1), (8, 2, 2), (8, 4, 4), (6, 3, 3), (2, 2, 2)])
def test_replicas_get_the_same_batches_and_their_groups_each_record_once(daemon, large, ranks, replicas, nodes):
    options = {"world_size": ranks, "replicas": replicas, "nodes": nodes, **WINDOWS}
    seen = [ids(tfrd.Loader(large, ["id"], rank=rank, **options)) for rank in range(ranks)]
    assert all(seen[rank] == seen[rank - rank % replicas] for rank in range(ranks))
    assert sorted(i for share in seen[::replicas] for i in share) == list(range(12000))


@pytest.mark.parametrize("first_epoch", [0, 3, 4])
def test_a_resumed_for_ends_where_the_first_would_have(daemon, numbered, first_epoch):
    def open_loader():
        return tfrd.Loader(numbered, ["id"], batch_size=400, epochs=3)

    whole = open_loader()
    whole.set_epoch(first_epoch)
    states, places = [whole.state_dict()], []
    for batch in whole:
        places.append((batch.epoch, batch.position))
        states.append(whole.state_dict())
    assert len(places) == 9 and ["end_epoch" in state for state in states] == [False] * 3 + [True] * 6 + [False]
    for step, state in enumerate(states[:-1]):
        resumed = open_loader()
        resumed.load_state_dict(state)
        resumed.set_epoch(state["epoch"])
        assert resumed.steps_left == 3 - step % 3
        assert [(batch.epoch, batch.position) for batch in pickle.loads(pickle.dumps(resumed))] == places[step:]
        assert [(batch.epoch, batch.position) for batch in resumed] == places[step:]
        assert [batch.epoch - first_epoch for batch in resumed][::3] == [3, 4, 5]


@pytest.mark.parametrize("saved_epochs", [1, 5])
@pytest.mark.parametrize("left", [2, 7])
def test_a_program_that_counts_the_epochs_left_by_itself_gets_that_many(daemon, numbered, saved_epochs, left):
    before = tfrd.Loader(numbered, ["id"], batch_size=500, epochs=saved_epochs)
    batches = (batch for _ in range(5) for batch in before)
    next(batch for batch in batches if batch.epoch == 3)
    after = tfrd.Loader(numbered, ["id"], batch_size=500, epochs=left)
    after.load_state_dict(before.state_dict())
    assert [batch.epoch for batch in after][::2] == list(range(3, 3 + left))


def test_a_copy_made_after_a_look_at_the_first_batch_begins_its_epoch_whole(daemon, numbered):
    loader = tfrd.Loader(numbered, ["id"])
    take(loader, 1)
    going_on, beginning = (pickle.loads(pickle.dumps(loader)) for _ in range(2))
    beginning.set_epoch(0)
    assert (len(ids(going_on)), len(ids(beginning))) == (968, 1000)


def test_a_warning_raised_as_an_error_leaves_its_batch_to_the_resumed_run(daemon, tmp_path):
    source = records.write(tmp_path / "a", [{"id": 999 if i == 25 else i} for i in range(40)])
    before, after = (
        tfrd.Loader(source, {"id": "id | cast(int8)"}, on_error="skip", shuffle=False, batch_size=10) for _ in range(2)
    )
    seen = []
    with warnings.catch_warnings(), pytest.raises(tfrd.DataWarning):
        warnings.simplefilter("error")
        for batch in before:
            seen += ids([batch])
    assert len(seen) <= 20 and before.skipped == 0
    after.load_state_dict(before.state_dict())
    with pytest.warns(tfrd.DataWarning):
        assert seen + ids(after) == [0 if i == 25 else i for i in range(40)]


def test_ctrl_c_between_the_library_and_the_program_loses_no_batch(daemon, numbered, monkeypatch):
    loader = tfrd.Loader(numbered, ["id"], batch_size=10)
    unpack = loader._unpacker.unpack

    def interrupted(*fields):
        batch = unpack(*fields)
        if batch.position == 30:
            raise KeyboardInterrupt
        return batch

    monkeypatch.setattr(loader._unpacker, "unpack", interrupted)
    with pytest.raises(KeyboardInterrupt):
        list(loader)
    assert loader.state_dict()["position"] == 30


def test_a_set_of_files_or_keys_is_read_in_natural_order(daemon, tmp_path):
    keys = [f"key{i}" for i in range(12)]
    paths = [records.write(tmp_path / f"part-{i}", [dict.fromkeys(keys, i)]) for i in range(12)]
    (batch,) = tfrd.Loader(frozenset(map(Path, paths)), set(keys), shuffle=False)
    assert list(batch) == keys and batch["key0"].tolist() == list(range(12))


def test_a_repr_tells_the_data_and_the_place_and_never_fails(daemon, numbered, monkeypatch):
    loader = tfrd.Loader(numbered, {"id": "id", "list": "list | ragged", "record": "@record"}, rank="auto")
    take(loader, 2)
    monkeypatch.setenv("RANK", "1")
    assert repr(loader).endswith(
        ": 1,000 records in 32 steps of 32, rank 0 of 1, at epoch 0, position 64; "
        "id: int64[32], list: int64[32, ?], record: bytes[32]>"
    )
    monkeypatch.setenv("WORLD_SIZE", "2")
    assert "16 steps of 32, rank 1 of 2" in repr(loader)
    loader.close()
    assert repr(loader).startswith(f"<tfrd.Loader of {numbered!r}") and "closed" in repr(loader)


@pytest.mark.parametrize("is_notebook", [False, True])
def test_the_progress_bar_shows_in_a_notebook_and_not_in_a_log(monkeypatch, is_notebook):
    if is_notebook:
        monkeypatch.setitem(sys.modules, "ipykernel", types.ModuleType("ipykernel"))
    monkeypatch.setattr(_progress, "_QUIET_SECONDS", 0)
    monkeypatch.setattr(sys, "stderr", io.StringIO())
    progress = _progress.Progress()
    progress.update(1 << 20, 4 << 20)
    progress.clear()
    shown = sys.stderr.getvalue()
    assert ("25% of 4 MiB" in shown and shown.split("\r")[-2].isspace()) if is_notebook else shown == ""


# ---- Control groups, made up inside a mount namespace of the test's own ----

PRETEND = 'as() { sh -c \'mount --bind "$0" /proc/$$/cgroup && exec "$@"\' "$@"; }\n'


def in_private_mounts(script, *arguments, cwd):
    if subprocess.run(["unshare", "--mount", "true"], capture_output=True, check=False).returncode:
        pytest.skip("cannot make a mount namespace")
    command = ["unshare", "--mount", "sh", "-ec", PRETEND + script, "sh", *map(str, arguments)]
    return subprocess.check_output(command, cwd=cwd, text=True)


TASK = """
import sys, tfrd
loader = tfrd.Loader(sys.argv[1], ["id"], rank=int(sys.argv[2]), world_size=3, batch_size=10, prefetch=1)
print(*(i for batch in loader for i in batch["id"].tolist()))
"""


@pytest.mark.parametrize(
    "groups",
    [
        "0::/system.slice/slurmstepd.scope/job_5/step_{step}/user/task_{task}\n",
        "5:cpu,cpuacct:/slurm/uid_0/job_5/step_{step}/task_{task}\n3:cpuset:/slurm/uid_0/job_5/step_{step}\n"
        "2:memory:/slurm/uid_0/job_5/step_{step}/task_{task}\n",
    ],
    ids=["v2", "v1"],
)
def test_the_tasks_of_a_slurm_step_share_a_daemon_that_outlives_its_starter(own_daemon, numbered, tmp_path, groups):
    for task, step in enumerate([0, 0, 1]):
        (tmp_path / f"groups-{task}").write_text(groups.format(step=step, task=task))
    script = 'for task in 0 1 2; do as groups-$task "$1" -c "$2" "$3" $task; done'
    seen = in_private_mounts(script, sys.executable, TASK, numbered, cwd=tmp_path)
    assert sorted(map(int, seen.split())) == list(range(1000))
    logs = [log.read_text() for log in own_daemon.glob("*.log")]
    assert len(logs) == len(list(own_daemon.glob("*.sock"))) == 2


def test_ranks_go_on_when_the_daemon_is_killed_with_the_task_that_started_it(own_daemon, numbered):
    options = {"world_size": 3, "batch_size": 10, "prefetch": 1}
    passes = [iter(tfrd.Loader(numbered, ["id"], rank=rank, **options)) for rank in range(3)]
    seen = ids(passes[0]) + ids(map(next, passes[1:]))
    (socket,) = own_daemon.glob("*.sock")
    os.kill(json.loads(cli("status", "--json", "--socket", socket).stdout)["pid"], 9)
    assert sorted(seen + ids(passes[1]) + ids(passes[2])) == list(range(1000))


@pytest.mark.skipif(len(os.sched_getaffinity(0)) < 2, reason="a limit of one core would change nothing")
@pytest.mark.parametrize(
    ("groups", "files", "is_limited"),
    [
        ("0::/a/b", {"a/cpu.max": "50000 100000", "a/b/cpu.max": "max 100000"}, True),
        ("4:cpuset:/\n3:cpu,cpuacct:/a/b", {"cpu,cpuacct/a/cpu.cfs_quota_us": 50000}, True),
        ("3:cpuacct,cpu:/docker/unseen", {"cpu/cpu.cfs_quota_us": 100000}, True),
        ("3:cpu,cpuacct:/a", {"cpu,cpuacct/a/cpu.cfs_quota_us": -1}, False),
    ],
)
def test_the_daemon_heeds_a_cpu_limit_of_either_version(own_daemon, tmp_path, groups, files, is_limited):
    (tmp_path / "groups").write_text(groups + "\n")
    for name, text in files.items():
        path = tmp_path / "tree" / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(f"{text}\n")
        path.with_name("cpu.cfs_period_us").write_text("100000\n")
    own_daemon.mkdir()
    socket = own_daemon / "limited.sock"
    script = 'mount --bind tree /sys/fs/cgroup; as groups tfrd serve --background --socket "$1"'
    in_private_mounts(script, socket, cwd=tmp_path)
    assert (json.loads(cli("status", "--json", "--socket", socket).stdout)["threads"] == 1) == is_limited
