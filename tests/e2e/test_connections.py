"""A trainer's connection under strain: broken links, a suspended job, a crowd, and ends of unlike age."""

import contextlib
import os
import signal
import socket
import subprocess
import sys
import time
from pathlib import Path

import pytest
from support import records, wire
from support.daemon import cli, free_port, wait_for
from support.link import Link
from support.reading import ids

import tfrd

pytestmark = pytest.mark.threaded
RAW = {"id": "id", "x": "data | raw(uint8)"}


@pytest.fixture
def server(serve, own_daemon, large, tmp_path):
    """The port and key of a daemon that serves `large` to remote clients."""
    port = free_port()
    cli("keygen", tmp_path / "key")
    (tmp_path / "conf").write_text(
        f"[server]\nlisten = 127.0.0.1:{port}\nkey_file = key\n[dataset large]\nsource = {large}\nallow = @remote\n"
    )
    serve("--config", tmp_path / "conf")
    return port, tmp_path / "key"


def test_a_link_that_breaks_every_few_batches_delivers_the_epoch(server):
    port, key = server
    with Link(port, cut_after=400_000) as link:
        loader = tfrd.Loader("large", RAW, batch_size=16, world_size=4, address=link.address, key_file=key)
        batches = list(loader)
    assert link.connections > 25
    assert len(set(ids(batches))) == len(ids(batches)) == 3000
    assert all((batch["x"].view("<u4") == batch["id"][:, None]).all() for batch in batches)


def test_a_link_that_never_carries_a_whole_batch_says_so(server):
    port, key = server
    with Link(port, cut_after=100_000) as link, pytest.raises(tfrd.UnavailableError, match="lower batch_size"):
        list(tfrd.Loader("large", RAW, batch_size=100, address=link.address, key_file=key, timeout=2))


def test_a_job_suspended_for_longer_than_its_timeout_goes_on(daemon, numbered):
    program = f"""import tfrd
loader = tfrd.Loader({numbered!r}, timeout=3)
print(flush=True)
input()
print(sum(batch.size for batch in loader))"""
    with subprocess.Popen([sys.executable, "-c", program], stdin=subprocess.PIPE, stdout=subprocess.PIPE) as trainer:
        trainer.stdout.readline()
        with daemon.stopped():
            trainer.stdin.write(b"\n")
            trainer.stdin.flush()
            wait_for(lambda: "poll" in Path(f"/proc/{trainer.pid}/wchan").read_text(), "the trainer to wait")
            trainer.send_signal(signal.SIGSTOP)
            time.sleep(3.1)  # the suspension itself
            trainer.send_signal(signal.SIGCONT)
            os.waitpid(trainer.pid, os.WCONTINUED)
            wait_for(lambda: "poll" in Path(f"/proc/{trainer.pid}/wchan").read_text(), "the trainer to wait again")
        assert trainer.communicate()[0] == b"1000\n"


@pytest.mark.unsanitised
def test_a_crowd_takes_no_descriptor_from_a_trainer(serve, numbered, tmp_path):
    daemon = serve("--threads", 2, prefix=["prlimit", "--nofile=64:64"])
    rows = ({"id": i, "data": bytes(20_000)} for i in range(3000))
    source = records.write_shards(tmp_path, rows, 12, "gzip")
    batches = iter(tfrd.Loader(source, ["id"], shuffle=False, cache=False, shuffle_buffer="1MiB", prefetch=1))
    seen = ids([next(batches)])
    with contextlib.ExitStack() as crowd:
        with pytest.raises(tfrd.LimitError, match="limit on open files"):
            for _ in range(64):
                crowd.enter_context(tfrd.Loader(numbered))
        for _ in range(100):
            crowd.enter_context(wire.connect(daemon.address))
        assert seen + ids(batches) == list(range(3000))


def test_an_unknown_option_is_passed_over_only_if_the_client_says_it_can_do_without(daemon, numbered):
    def answer(**fields):
        with wire.connect(daemon.address) as client:
            client.sendall(wire.HELLO + wire.frame("open", folder="/", source=[numbered], **fields))
            return wire.read_until(client, b"outputs")

    assert b"outputs" in answer(options={"later": "1"}, needs=[])
    assert b'needs "later"' in answer(options={"later": "1"}, needs=["later"])
    assert b"there is no option" in answer(options={"later": "1"})


@contextlib.contextmanager
def scripted_daemon(folder, output, slab):
    """A trainer that prints each batch's position, and our end of its connection once it has been sent `slab`."""
    program = f"import tfrd\nfor batch in tfrd.Loader('x', address='{folder}/s'): print(batch.position, flush=True)"
    with socket.socket(socket.AF_UNIX) as listener, os.fdopen(os.memfd_create("slots"), "wb", 0) as slots:
        listener.bind(f"{folder}/s")
        listener.listen()
        slots.write(slab.ljust(4096, b"\0"))
        pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
        with subprocess.Popen([sys.executable, "-c", program], **pipes) as trainer, listener.accept()[0] as client:
            client.sendall(wire.HELLO + wire.frame("opened", records=99, pins=b"", outputs=[output]))
            wire.read_until(client, b"start")
            socket.send_fds(client, [wire.frame("slots", slab=1, count=8, size=128, claims=1)], [slots.fileno()])
            try:
                yield trainer, client
            finally:
                trainer.kill()


def one_batch(slot, position, after, *extents):
    return wire.frame("batches", run=1, lanes=1, next=[0, after, 1], items=[[slot, 0, position, 1, 0, 128, *extents]])


def test_a_daemon_that_skips_a_batch_is_caught(tmp_path):
    """The client does not know the order, but each batch must lie where the one before it said."""
    with scripted_daemon(tmp_path, ["x", 7, 0, 0, []], b"") as (trainer, client):
        client.sendall(one_batch(0, 0, 7) + one_batch(1, 7, 10) + one_batch(2, 11, 12))
        output, complaint = trainer.communicate()
    assert output.split() == [b"0", b"7"] and b"a batch came out of order" in complaint


@pytest.mark.parametrize("is_revoked", [True, False])
def test_offsets_of_zeros_are_no_fault_in_a_batch_that_was_taken_back(tmp_path, is_revoked):
    slab = bytes(8 * 128) + bytes([2 if is_revoked else 0])
    with scripted_daemon(tmp_path, ["x", 7, 1, 0, []], slab) as (trainer, client):
        client.sendall(one_batch(0, 0, 1, 0, 2, 64, 3))
        if is_revoked:
            assert b"start" in wire.read_until(client, b"start")
        else:
            assert b"offsets are out of order" in trainer.communicate()[1]
