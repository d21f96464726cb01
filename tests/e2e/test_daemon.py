"""The daemon as a process: starting by itself, status, stopping, and clients that misbehave."""

import json
import os
import socket
import struct
import subprocess
import sys
import threading
from pathlib import Path

import pytest
from support import wire
from support.daemon import cli, wait_for
from support.reading import column, ids, take
from support.wire import HELLO, frame

import tfrd

pytestmark = pytest.mark.threaded


def own_pid():
    return json.loads(cli("status", "--json").stdout)["pid"]


def test_racing_starters_agree_on_one_daemon_that_holds_nothing_of_theirs(own_daemon, numbered, tmp_path):
    program = (
        "import os, sys, tfrd; os.sched_setaffinity(0, [min(os.sched_getaffinity(0))]);"
        "os.set_inheritable(os.open('marker', os.O_CREAT), True);"
        "loader = tfrd.Loader(sys.argv[1]); print(len(list(loader)), flush=True); sys.stdin.read()"
    )
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "cwd": tmp_path}
    starters = [subprocess.Popen([sys.executable, "-c", program, numbered], **pipes) for _ in range(6)]
    assert [starter.stdout.readline() for starter in starters] == [b"32\n"] * 6
    status = json.loads(cli("status", "--json").stdout)
    assert len(status["trainers"]) == 6
    assert all(starter.communicate()[0] == b"" for starter in starters)  # so the daemon holds no pipe
    process = Path(f"/proc/{status['pid']}")
    assert os.readlink(process / "cwd") == "/" and "marker" not in str([*map(os.path.realpath, process.glob("fd/*"))])
    assert os.sched_getaffinity(status["pid"]) >= os.sched_getaffinity(0)
    assert own_daemon.stat().st_mode & 0o777 == 0o700


def test_a_loader_starts_another_daemon_when_its_own_is_killed_or_stopped(own_daemon, numbered):
    batches = iter(tfrd.Loader(numbered, ["id"], prefetch=1))
    seen = ids([next(batches)])
    os.kill(own_pid(), 9)
    seen += ids(next(batches) for _ in range(10))
    cli("stop")
    assert sorted(seen + ids(batches)) == list(range(1000))


def test_the_own_daemon_exits_when_idle(own_daemon, numbered, monkeypatch):
    monkeypatch.setenv("TFRD_IDLE_EXIT", "1")
    column(numbered, "id")
    wait_for(lambda: not list(own_daemon.glob("*.sock")), "the daemon to exit")
    assert "no daemon is running" in cli("status", "--socket", own_daemon / "gone", status=1).stderr


def test_a_daemon_that_cannot_start_says_why(own_daemon, numbered, monkeypatch):
    monkeypatch.setenv("TFRD_MEMORY", "lots")
    with pytest.raises(tfrd.UnavailableError, match="memory must be a size"):
        tfrd.Loader(numbered, address="tls://127.0.0.1:1", key_file=__file__)


def test_a_client_gives_up_on_a_daemon_that_keeps_dying(tmp_path, numbered):
    def die_after_hello():
        for _ in range(8):
            with listener.accept()[0] as client:
                wire.read_until(client, b"options")
                client.sendall(HELLO)

    with socket.socket(socket.AF_UNIX) as listener:
        listener.bind(str(tmp_path / "s"))
        listener.listen()
        (thread := threading.Thread(target=die_after_hello)).start()
        with pytest.raises(tfrd.UnavailableError, match="died 8 times"):
            tfrd.Loader(numbered, address=tmp_path / "s")
        thread.join()


def test_a_second_daemon_leaves_the_socket_to_the_first(daemon):
    assert "another daemon" in cli("serve", "--socket", daemon.address, status=1).stderr
    assert daemon.status()["pid"] == daemon.process.pid
    cli("stop")
    assert daemon.process.wait() == 0 and not os.path.exists(daemon.address)


def test_a_socket_path_may_be_longer_than_an_address_allows(numbered, tmp_path):
    address = tmp_path / ("long" * 40) / "socket"
    with subprocess.Popen(["tfrd", "serve", "--socket", address], stderr=subprocess.DEVNULL) as daemon:
        try:
            assert len(column(numbered, "id", address=address)) == 1000
        finally:
            daemon.terminate()


def test_status_shows_each_trainer_in_every_format(daemon, numbered):
    with tfrd.Loader(numbered, batch_size=10, rank=1, world_size=2) as loader:
        take(loader, 5)
        (trainer,) = wait_for(lambda: [t for t in daemon.status()["trainers"] if t["position"] == 100], "the report")
        assert (trainer["pid"], trainer["rank"], trainer["records"]) == (os.getpid(), 1, 50)
        assert trainer["records_per_second"] > 0 and 0 < trainer["waiting_share"] <= 1
        assert numbered in cli("status").stdout
        assert (
            f'tfrd_trainer_position{{id="{trainer["id"]}",source="{numbered}"}} 100\n'
            in cli("status", "--prometheus").stdout
        )


MISBEHAVIOUR = {
    "junk": (b"\x05\0\0\0hello", b"malformed"),
    "a huge frame": (b"\xff\xff\xff\x7f", b"max_message_size"),
    "a huge array": (struct.pack("<I", 5) + b"\xdd\x7f\xff\xff\xff", b"malformed"),
    "deep nesting": (struct.pack("<I", 5001) + b"\x91" * 5000 + b"\x00", b"malformed"),
    "no hello": (frame("status"), b"must be hello"),
    "another version": (frame("hello", version=99), b"upgrade"),
    "start before open": (HELLO + frame("start", run=1), b"out of turn"),
    "open with no source": (HELLO + frame("open", folder="/"), b"needs a list"),
    "a wrong option": (HELLO + frame("open", folder="/", source=["x"], options={"batch_size": "0"}), b"batch_size"),
}


@pytest.mark.parametrize("kind", MISBEHAVIOUR)
def test_a_malformed_message_ends_only_its_own_session(daemon, numbered, kind):
    sent, answer = MISBEHAVIOUR[kind]
    with tfrd.Loader(numbered, ["id"]) as loader, wire.connect(daemon.address) as client:
        client.sendall(sent)
        assert answer in wire.read_until(client, None)
        assert len(ids(loader)) == 1000


@pytest.mark.parametrize(
    ("message", "answer"),
    [
        (frame("release", slab=1, slots=[0]), b"does not hold"),
        (frame("release", slab=1, slots=[2**40]), b"does not hold"),
        (frame("start", run=1, position=1000), b"do not fit"),
        (frame("start", run=1, lanes=7), b"do not fit"),
        (frame("start", run=1, options={"batch_size": "9999"}), b"batch_size of the open"),
    ],
    ids=range(5),
)
def test_an_open_session_cannot_steer_outside_its_slots_or_its_data(daemon, numbered, message, answer):
    with wire.connect(daemon.address) as client:
        client.sendall(HELLO + frame("open", folder="/", source=[numbered]))
        wire.read_until(client, b"outputs")
        client.sendall(message)
        assert answer in wire.read_until(client, answer)


def test_slots_cannot_be_resized_and_sent_descriptors_are_not_kept(daemon, numbered):
    idle = daemon.descriptors()
    with wire.connect(daemon.address) as client, open(os.devnull) as null:
        socket.send_fds(client, [HELLO + frame("open", folder="/", source=[numbered])], [null.fileno()] * 100)
        wire.read_until(client, b"outputs")
        client.sendall(frame("start", run=1))
        while not (passed := socket.recv_fds(client, 4096, 1)[1]):
            pass
        with pytest.raises(PermissionError):
            os.ftruncate(passed[0], 0)
        os.close(passed[0])
    wait_for(lambda: daemon.descriptors() == idle, "the descriptors to be closed")


def test_a_client_that_asks_and_never_reads_is_cut_off(daemon):
    with wire.connect(daemon.address) as client, pytest.raises(ConnectionError):
        client.sendall(HELLO)
        for _ in range(1000):
            client.sendall(frame("status") * 1000)
    assert daemon.status()["trainers"] == []


def test_clients_that_leave_during_the_open_leak_nothing(daemon, large):
    for _ in range(30):
        with wire.connect(daemon.address) as client:
            client.sendall(HELLO + frame("open", folder="/", source=[large]))
    assert len(column(large, "id")) == 12000
    wait_for(lambda: daemon.status()["memory"]["used"] == 0, "the memory to be returned")
