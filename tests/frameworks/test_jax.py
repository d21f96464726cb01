"""JAX, and MPICH's launcher."""

import json
import subprocess
import sys
from pathlib import Path

import jax
import pytest
from page import run_section
from support.daemon import free_port

import tfrd

pytestmark = pytest.mark.usefixtures("daemon")


def test_a_batch_and_a_ragged_are_trees_that_compile_once(numbered):
    traces = []

    @jax.jit
    def total(batch):
        traces.append(repr(batch))
        return batch["id"].sum() + batch["list"].values.sum(), batch

    features = {"list": "list | ragged", "id": "id"}
    for batch in tfrd.Loader(numbered, features, batch_size=200, shuffle=False):
        result, same = total(batch)
        assert result == batch["id"].sum() + batch["list"].values.sum()
        assert jax.tree.structure(same) == jax.tree.structure(batch) and same["list"].tolist() == batch["list"].tolist()
    assert len(traces) == 1
    strings = jax.tree.map(lambda array: array.copy(), tfrd.Loader(numbered, ["@record"]).peek())["@record"]
    assert type(strings[0]) is bytes


def test_tfrd_does_not_import_jax():
    subprocess.run([sys.executable, "-c", "import sys, tfrd; assert 'jax' not in sys.modules"], check=True)


def test_jax_processes_resume_on_more_and_on_fewer(numbered):
    def run(count, batch_size, stop):
        command = [sys.executable, Path(__file__).with_name("jax_job.py"), numbered, str(batch_size), str(stop)]
        command.append(f"127.0.0.1:{free_port()}")
        ranks = [subprocess.Popen([*command, str(rank), str(count)], stdout=subprocess.PIPE) for rank in range(count)]
        results = [json.loads(rank.communicate()[0].splitlines()[-1]) for rank in ranks]
        (state,) = {json.dumps(state) for _, state in results}
        Path("saved").write_text(state)
        return [i for seen, _ in results for i in seen]

    assert sorted(run(2, 30, 5) + run(3, 20, 4) + run(1, 100, 0)) == list(range(1000))


MPI_JOB = """
import os, sys, tfrd
loader = tfrd.Loader(sys.argv[1], ["id"], rank="auto", shuffle_buffer="8MiB")
with open(f"{os.environ['PMI_RANK']}-of-{os.environ['MPI_LOCALNRANKS']}.seen", "w") as file:
    print(*(i for batch in loader for i in batch["id"].tolist()), file=file)
"""


def test_mpiexec_on_machines_of_unlike_size(large):
    """The launcher `fork` starts every machine's ranks here."""
    launch = [Path(sys.executable).with_name("mpiexec"), "-launcher", "fork", "-iface", "lo"]
    subprocess.run(
        [*launch, "-hosts", "127.0.0.1:4,127.0.0.2:2", "-n", "6", sys.executable, "-c", MPI_JOB, large], check=True
    )
    assert (len(list(Path().glob("*-of-4.seen"))), len(list(Path().glob("*-of-2.seen")))) == (4, 2)
    assert sorted(int(i) for file in Path().glob("*.seen") for i in file.read_text().split()) == list(range(12000))


def test_the_pages_example(digits):
    assert run_section("JAX", digits)["batch"].size == 32
