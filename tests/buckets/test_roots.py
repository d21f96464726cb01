"""Roots and datasets that are URLs. A service uses only what its configuration gives it."""

import os
import socket
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
from support import network, wire
from support.daemon import cli, free_port, wait_for
from support.reading import column

import tfrd

has_one_user = Path("/proc/self/uid_map").read_text().split()[2] == "1"
needs_root = pytest.mark.skipif(has_one_user, reason="needs root")


@pytest.fixture
def port():
    return free_port()


@pytest.fixture
def service(serve, store, numbered, tmp_path, port):
    for name in ("data/named", "data/numbered-secret", "data/secret"):
        store.upload(numbered, name)
    variables = network.closed_environment() | {"AWS_ENDPOINT_URL": store.url, "AWS_ACCESS_KEY_ID": "service"}
    (tmp_path / "keys").write_text(
        "".join(f'export {name}="{value}" # as typed\r' for name, value in variables.items())
        + "AWS_SECRET_ACCESS_KEY = hidden\n"
    )
    cli("keygen", tmp_path / "key")
    (tmp_path / "conf").write_text(
        f"[server]\ncredentials_file = keys\nlisten = 127.0.0.1:{port}\nkey_file = key\n"
        f"[root bucket]\npath = s3://data/numbered/\nallow = {os.getuid()}, @remote\n"
        f"[root web]\npath = {store.url}/data/numbered\nallow = {os.getuid()}\n"
        f"[dataset named]\nsource = s3://data/named/train-*\nallow = {os.getuid()}\n"
    )
    service = serve("--config", tmp_path / "conf", env={"AWS_ACCESS_KEY_ID": "inherited", "AWS_SECRET_ACCESS_KEY": "x"})
    wait_for(lambda: "dataset named is ready: 1000 records" in service.log(), "the scan")
    return service


def test_it_takes_no_endpoint_proxy_or_key_from_a_client(service, store, start_store, monkeypatch):
    other = start_store()
    for name, value in {"AWS_ENDPOINT_URL": other.url, "http_proxy": other.url, "AWS_ACCESS_KEY_ID": "client"}.items():
        monkeypatch.setenv(name, value)
    assert column("named", "id") == column("s3://data/numbered/train@4", "id") == list(range(1000))
    assert not other.requests and all("=service/" in headers["Authorization"] for _, _, headers in store.requests)
    assert "hidden" not in service.log()


def test_it_fetches_only_under_its_roots(service, store, start_store):
    assert all("named" in path for _, path, _ in store.requests)
    store.forget()
    shard, web = "train-00000-of-00004", f"{store.url}/data/numbered"
    outside = ["s3://data/secret", "s3://data/numbered-secret", "s3://data/*/train-*", "gs://data/numbered"]
    outside += ["s3://data/numbered/../secret", f"{web}/%2e%2E/secret/{shard}", f"{web}/..%2fsecret/{shard}"]
    outside += [f"{web}/{shard}?versionId=1", f"http://me@{store.host}/data/numbered/{shard}"]
    for source in outside:
        with pytest.raises(tfrd.AccessError, match="not a dataset or path that this daemon serves"):
            tfrd.Loader(source)
    assert not store.requests
    with pytest.raises(tfrd.AccessError, match=r"index: .*not a dataset or path"):
        tfrd.Loader("s3://data/numbered", index="s3://data/secret")
    assert len(column(f"{web}/{shard}", "id")) == 250
    assert all("numbered" in path for _, path, _ in store.requests)

    other = start_store()
    store.hook = lambda request: request.reply(302, headers={"Location": f"{other.url}/data/numbered/{shard}"})
    with pytest.raises(tfrd.AccessError, match="none of this daemon's roots"):
        tfrd.Loader(f"{web}/moved")
    assert not other.requests


def test_a_remote_daemon_reads_a_bucket_for_its_clients(service, own_daemon, store, port, tmp_path):
    assert column("s3://data/numbered", "id", address=f"tls://127.0.0.1:{port}", key_file=tmp_path / "key") == list(
        range(1000)
    )


@pytest.mark.parametrize("is_own", [True, pytest.param(False, marks=needs_root)])
def test_credentials_go_only_to_a_daemon_of_the_same_user(tmp_path, monkeypatch, is_own):
    monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", "hidden")
    with socket.socket(socket.AF_UNIX) as listener, ThreadPoolExecutor() as pool:
        listener.bind(str(tmp_path / "s"))
        os.seteuid(os.getuid() if is_own else 65534)
        listener.listen()
        os.seteuid(os.getuid())

        def refuse():
            with listener.accept()[0] as client:
                client.sendall(wire.frame("hello", version=1, abilities=["next", "urls"]))
                received = wire.read_until(client, b"s3://data/x")
                client.sendall(wire.frame("error", code=2, message="refused", run=0))
                return received + wire.read_until(client, None)

        received = pool.submit(refuse)
        with pytest.raises(tfrd.Error, match="refused"):
            tfrd.Loader("s3://data/x", address=tmp_path / "s")
        assert (b"hidden" in received.result()) == is_own


@pytest.mark.parametrize(("text", "words"), [("hidden", "keys:1: expected NAME=value"), ("\nAWS=hidden", "keys:2: ")])
def test_a_mistake_in_the_credentials_file_is_not_quoted(tmp_path, text, words):
    (tmp_path / "keys").write_text(text)
    (tmp_path / "conf").write_text("[server]\ncredentials_file = keys\n")
    complaint = cli("serve", "--config", tmp_path / "conf", "--check", status=1).stderr
    assert words in complaint and "hidden" not in complaint
