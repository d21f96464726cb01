"""Fixtures for every test: no test sees the user's own daemon or cache."""

import contextlib
import os
import shutil
import subprocess

import pytest

from support import records
from support.daemon import Daemon


@pytest.fixture(autouse=True)
def _private_environment(tmp_path_factory, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path_factory.mktemp("cache")))
    monkeypatch.setenv("XDG_CONFIG_HOME", str(tmp_path_factory.getbasetemp() / "no-config"))
    for name in list(os.environ):
        if name in ("TFRD_ADDRESS", "RANK", "WORLD_SIZE") or name.startswith(("SLURM_", "OMPI_", "PMI_")):
            monkeypatch.delenv(name)


@pytest.fixture
def serve(monkeypatch):
    """serve(*arguments, **options) starts a daemon, which loaders opened after it use."""
    with contextlib.ExitStack() as stack:

        def start(*arguments, **options):
            started = stack.enter_context(Daemon(*arguments, **options))
            monkeypatch.setenv("TFRD_ADDRESS", started.address)
            return started

        yield start


@pytest.fixture
def daemon(serve):
    return serve()


@pytest.fixture
def own_daemon(tmp_path_factory, monkeypatch):
    """Lets loaders start the user's own daemon, in a runtime folder that no other test shares."""
    folder = tmp_path_factory.mktemp("runtime")
    monkeypatch.setenv("XDG_RUNTIME_DIR", str(folder))
    monkeypatch.setenv("TFRD_PROGRAM", shutil.which("tfrd"))
    yield folder / "tfrd"
    for socket in folder.glob("tfrd/*.sock"):
        subprocess.run(["tfrd", "stop", "--socket", socket], capture_output=True, check=False)
    for log in folder.glob("tfrd/*.log"):
        assert "Sanitizer" not in log.read_text(), log.read_text()


@pytest.fixture(scope="session")
def numbered(tmp_path_factory):
    """1,000 small records in 4 shards, with `id` in order and `label` sorted."""
    rows = ({"id": i, "label": i // 100, "list": [i] * (i % 4)} for i in range(1000))
    return records.write_shards(tmp_path_factory.mktemp("numbered"), rows)


@pytest.fixture(scope="session")
def large(tmp_path_factory):
    """12,000 records of 4 KiB, sorted by label: six windows at the smallest buffer."""
    rows = ({"id": i, "label": i // 1200, "data": i.to_bytes(4, "little") * 1024} for i in range(12000))
    return records.write_shards(tmp_path_factory.mktemp("large"), rows, 6)


@pytest.fixture(scope="session")
def digits(tmp_path_factory):
    """What the examples read: 500 images of 28 x 28 that are easy to tell apart, sorted by label."""
    rows = [{"image": bytes(255 * (p % 10 == i // 50) for p in range(784)), "label": i // 50} for i in range(500)]
    return records.write(tmp_path_factory.mktemp("digits") / "shard", rows)
