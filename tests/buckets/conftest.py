import contextlib
import gzip
import random
import subprocess
from pathlib import Path

import pytest
from support import network, records
from support.minio import Minio
from support.store import Store

network.require_only_loopback()


def pytest_collection_modifyitems(items):
    for item in items:
        item.add_marker(pytest.mark.filterwarnings("ignore:.*had no stored index"))


@pytest.fixture(autouse=True)
def _closed_environment(tmp_path_factory, monkeypatch):
    for name in network.inherited_names():
        monkeypatch.delenv(name)
    for name, value in network.closed_environment().items():
        monkeypatch.setenv(name, value)
    monkeypatch.setenv("HOME", str(tmp_path_factory.mktemp("home")))


@pytest.fixture
def start_store():
    with contextlib.ExitStack() as stack:
        yield lambda *arguments: stack.enter_context(Store(*arguments))


@pytest.fixture
def store(start_store, numbered, monkeypatch):
    """Stands for S3 and GCS, and has `numbered` as data/numbered/."""
    store = start_store()
    store.upload(numbered, "data/numbered")
    monkeypatch.setenv("AWS_ENDPOINT_URL", store.url)
    monkeypatch.setenv("STORAGE_EMULATOR_HOST", store.host)
    return store


@pytest.fixture(scope="session")
def minio_server(tmp_path_factory):
    with Minio(tmp_path_factory.mktemp("minio"), "eu-west-3") as server:
        yield server


@pytest.fixture
def minio(minio_server, monkeypatch):
    for name, value in minio_server.variables.items():
        monkeypatch.setenv(name, value)
    return minio_server


@pytest.fixture(scope="session")
def certificate(tmp_path_factory):
    """The files of a certificate for 127.0.0.1, and of its RSA key."""
    folder = tmp_path_factory.mktemp("certificate")
    command = "openssl req -x509 -newkey rsa:2048 -nodes -subj /CN=test -addext subjectAltName=IP:127.0.0.1"
    subprocess.run(
        [*command.split(), "-out", "public", "-keyout", "private"], cwd=folder, check=True, capture_output=True
    )
    return str(folder / "public"), str(folder / "private")


@pytest.fixture(scope="session")
def zipped(tmp_path_factory):
    """2,000 records of 10 KB that gzip halves, in two shards of three blocks each."""
    chance, folder = random.Random(1), tmp_path_factory.mktemp("zipped")
    rows = ({"id": i, "data": chance.randbytes(5000).hex().encode()} for i in range(2000))
    for path in Path(records.write_shards(folder, rows, 2)).iterdir():
        path.write_bytes(gzip.compress(path.read_bytes(), 1))
    return str(folder)
