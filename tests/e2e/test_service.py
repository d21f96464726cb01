"""The configuration, access control, and remote fetching."""

import contextlib
import os
import shutil
import signal
import socket
import ssl
import subprocess
import threading
from pathlib import Path

import pytest
from support import records, wire
from support.daemon import cli, free_port, wait_for
from support.reading import column, ids

import tfrd

pytestmark = pytest.mark.threaded
ME, NOBODY = os.getuid(), 65534
needs_root = pytest.mark.skipif(ME != 0, reason="needs root")


def test_the_shipped_configuration_is_good_also_with_its_examples_switched_on(tmp_path):
    shipped = Path(__file__).parents[2] / "conf/tfrd.conf"
    cli("serve", "--config", shipped, "--check")
    cli("keygen", tmp_path / "key")
    lines = [
        line[1:] if line[1:2] not in ("", " ") and line[0] == "#" else line for line in shipped.read_text().splitlines()
    ]
    (tmp_path / "conf").write_text("\r\n  ".join(lines).replace("/etc/tfrd/key", "key"), "utf-16")
    assert "is good" in cli("serve", "--config", tmp_path / "conf", "--check").stdout


@pytest.mark.parametrize(
    ("text", "line", "words"),
    [
        ("memory = 1GiB", 1, "before any section"),
        ("[server]\n\nmemroy = 1GiB", 3, "did you mean memory"),
        ("[server]\nmemory = 1000", 2, "with a unit"),
        ("[server]\nthreads = 1\nthreads = 2", 3, "twice"),
        ("[server]\nthreads", 2, "NAME = VALUE"),
        ("[server]\nlisten = 127.0.0.1:1", 2, "key_file"),
        ("[server]\nlisten = 127.0.0.1:1\nkey_file = conf", 3, "not a key"),
        ("# note\n[datasets x]", 2, "no section"),
        ("[dataset x]\nallow = root\n[server]", 1, "needs a source"),
        ("[dataset x]\nsource = a\nfeature.y = b | pad(", 3, "expected"),
    ],
)
def test_a_mistake_names_its_line(tmp_path, text, line, words):
    (tmp_path / "conf").write_text(text)
    complaint = cli("serve", "--config", tmp_path / "conf", "--check", status=1).stderr
    assert f"conf:{line}: " in complaint and words in complaint


@pytest.fixture
def service(serve, numbered, tmp_path):
    shutil.copytree(numbered, tmp_path / "root" / "data")
    records.write(tmp_path / "root-secret" / "shard", [{"id": -1}])
    (tmp_path / "conf").write_text(
        f"[server]\nuser_clients = 6\n[root shared]\npath = root\nallow = {ME}\n"
        f"[dataset named]\nsource = {numbered}  # a comment\nallow = @{os.getgid()}, @4242\nfeature.x = id | add(1)\n"
        "[dataset secret]\nsource = root-secret\nallow = @remote\n"
    )
    return serve("--config", tmp_path / "conf")


def test_a_dataset_is_scanned_at_start_and_has_its_features(service):
    wait_for(lambda: "dataset named is ready: 1000 records" in service.log(), "the scan")
    assert ids(tfrd.Loader("named", shuffle=False), "x") == list(range(1, 1001))
    assert column("named", "label")[-1] == 9


def test_nothing_outside_a_root_is_served_or_revealed(service, tmp_path):
    root = tmp_path / "root"
    (root / "link").symlink_to(tmp_path / "root-secret")
    (root / "dangling").symlink_to(tmp_path / "absent")
    assert len(column(root / "data/../data/*", "id")) == 1000
    with pytest.raises(tfrd.NotFoundError):
        tfrd.Loader(root / "absent")
    refusals = set()
    for source in (
        *(
            "secret",
            "absent",
            "/",
            f"{tmp_path}/root-secret",
            f"{tmp_path}/absent",
            f"{tmp_path}/*/shard",
            f"{tmp_path}/*/absent",
        ),
        *(
            f"{root}/{path}"
            for path in ("../root-secret/shard", "link/shard", "link/absent", "link/*", "dangling", "l*/sh*", "l*/no*")
        ),
    ):
        with pytest.raises(tfrd.AccessError) as caught:
            tfrd.Loader(source)
        refusals.add(str(caught.value).replace(f'"{source}"', ""))
    assert len(refusals) == 1


@pytest.mark.parametrize("reconnects", [False, True])
def test_a_link_swapped_in_later_is_not_followed(service, tmp_path, reconnects):
    path = tmp_path / "root/data/train-00000-of-00004"
    loader = tfrd.Loader(path)
    path.unlink()
    path.symlink_to(tmp_path / "root-secret/shard")
    if reconnects:
        service.kill()
        service.start()
    with pytest.raises(tfrd.AccessError if reconnects else tfrd.DataError):
        list(loader)


def test_a_reload_disturbs_no_trainer_and_a_bad_file_changes_nothing(service, tmp_path):
    batches = iter(tfrd.Loader("named", ["id"], prefetch=1))
    seen, conf = ids([next(batches)]), tmp_path / "conf"
    conf.write_text("[server]\nmemory = lots\n")
    service.process.send_signal(signal.SIGHUP)
    wait_for(lambda: "keeping the old configuration" in service.log(), "the refusal")
    assert len(column("named", "id")) == 1000
    conf.write_text(f"[server]\nmemory = 1GiB\n[dataset secret]\nsource = root-secret\nallow = {ME}\n")
    service.process.send_signal(signal.SIGHUP)
    wait_for(lambda: "reloaded" in service.log(), "the reload")
    assert column("secret", "id") == [-1] and service.status()["memory"]["limit"] == 2**30
    with pytest.raises(tfrd.AccessError):
        tfrd.Loader("named")
    assert sorted(seen + ids(batches)) == list(range(1000))


def test_one_user_cannot_take_every_connection_or_all_the_memory(service):
    with pytest.raises(tfrd.LimitError, match="user_memory"):
        limit = service.status()["memory"]["limit"]
        tfrd.Loader("named", {"x": "label | one_hot(1000000)"}, batch_size=int(0.6 * limit / 3 / 4e6) + 1)
    with pytest.raises(tfrd.LimitError, match="user_clients"):
        _ = [tfrd.Loader("named") for _ in range(7)]


def as_nobody(daemon, message, groups=()):
    """What the daemon answers to a process of another user, which needs nothing of ours but the socket."""
    daemon.folder.chmod(0o755)
    reader, writer = os.pipe()
    if (child := os.fork()) == 0:
        try:
            os.setgroups(groups)
            os.setgid(NOBODY)
            os.setuid(NOBODY)
            with wire.connect(daemon.address) as client:
                with contextlib.suppress(BrokenPipeError):
                    client.sendall(wire.HELLO + message)
                answer = b""
                while not any(word in answer for word in (b"error", b"opened", b"json")):
                    answer += client.recv(1 << 15) or b"error"
                os.write(writer, answer)
        finally:
            os._exit(0)
    os.close(writer)
    os.waitpid(child, 0)
    with open(reader, "rb") as answer:
        return answer.read()


@needs_root
def test_other_users_get_only_what_names_them(service, serve):
    opening = wire.frame("open", folder="/", source=["named"])
    with tfrd.Loader("named"):
        assert b"serves to you" in as_nobody(service, opening)
        assert b"opened" in as_nobody(service, opening, groups=[4242])
        assert b'"datasets":[],"trainers":[]' in as_nobody(service, wire.frame("status"))
        assert b"may stop it" in as_nobody(service, wire.frame("stop"))
        assert b"own daemon" in as_nobody(service, wire.frame("open", folder="/", source=["x"], remote="127.0.0.1:1"))
    own = serve()
    assert as_nobody(own, opening) == b""  # the socket's mode keeps them out
    os.chmod(own.address, 0o666)
    assert b"only the user who started it" in as_nobody(own, opening)


FEATURES = {"id": "id", "x": "data | raw(uint8) | scale(1/255)", "text": "data"}


def start_remote(serve, tmp_path, large, listen, **options):
    cli("keygen", tmp_path / "key")
    (tmp_path / "conf").write_text(
        f"[server]\nlisten = {listen}\nkey_file = key\n[dataset large]\nsource = {large}\nallow = @remote, {ME}\n"
        f"[dataset local]\nsource = {large}\nallow = {ME}\n"
    )
    return serve("--config", tmp_path / "conf", **options), {"address": f"tls://{listen}", "key_file": tmp_path / "key"}


@pytest.fixture
def remote(serve, own_daemon, large, tmp_path):
    return start_remote(serve, tmp_path, large, f"127.0.0.1:{free_port()}")


def assert_same_batches(options, interrupt):
    """Byte for byte, with `interrupt(step)` called on the way."""
    shared = {"batch_size": 70, "shuffle_buffer": "8MiB", "prefetch": 4}
    pairs = zip(
        tfrd.Loader("large", FEATURES, **shared), tfrd.Loader("large", FEATURES, **shared, **options), strict=True
    )
    for step, (near, far) in enumerate(pairs):
        assert all(near[key].tobytes() == far[key].tobytes() for key in ("id", "x"))
        assert near["text"].tolist() == far["text"].tolist()
        interrupt(step)
    assert step == 171


def test_remote_batches_equal_local_ones_across_a_restart(remote):
    daemon, options = remote

    def interrupt(step):
        if step in (20, 100):
            daemon.kill()
            daemon.start()

    assert_same_batches(options, interrupt)


@needs_root
def test_between_two_network_namespaces_across_a_cut_link(serve, own_daemon, large, tmp_path):
    near, far = (f"tfrd-{os.getpid()}-{end}" for end in "ab")

    def ip(*arguments):
        subprocess.run(["ip", *arguments], check=True, capture_output=True)

    with contextlib.ExitStack() as stack:
        try:
            for name in (near, far):
                ip("netns", "add", name)
                stack.callback(ip, "netns", "delete", name)
            ip("-n", near, "link", "add", "name", "link", "type", "veth", "peer", "name", "wire", "netns", far)
        except subprocess.CalledProcessError as error:
            pytest.skip(f"no network namespaces here: {error.stderr}")
        for name, device, number in ((near, "link", 1), (far, "wire", 2)):
            ip("-n", name, "address", "add", f"192.0.2.{number}/24", "dev", device)
            ip("-n", name, "link", "set", "dev", device, "up")
        daemon, options = start_remote(serve, tmp_path, large, "192.0.2.2:7433", prefix=["ip", "netns", "exec", far])
        program = tmp_path / "in-namespace"
        program.write_text(f'#!/bin/sh\nexec ip netns exec {near} {shutil.which("tfrd")} "$@"\n')
        program.chmod(0o755)
        stack.enter_context(pytest.MonkeyPatch.context()).setenv("TFRD_PROGRAM", str(program))

        def mend():
            wait_for(lambda: any("cannot be reached" in log.read_text() for log in own_daemon.glob("*.log")), "a retry")
            ip("-n", near, "link", "set", "dev", "link", "up")

        def interrupt(step):
            if step == 30:  # the link goes down, and is mended only once the relay has lost its connection
                ip("-n", near, "link", "set", "dev", "link", "down")
                cli("stop", "--socket", *own_daemon.glob("*.sock"))
                stack.callback((mender := threading.Thread(target=mend)).join)
                mender.start()
            if step == 80:  # and here it comes back under a connection that lives on
                for state in ("down", "up"):
                    ip("-n", far, "link", "set", "dev", "wire", state)
            if step == 120:
                daemon.kill()
                daemon.start()

        assert_same_batches(options, interrupt)


def test_a_wrong_key_and_an_unlisted_dataset_are_refused(remote, large, tmp_path):
    _, options = remote
    cli("keygen", tmp_path / "other")
    with pytest.raises(tfrd.AccessError, match="refused the key"):
        tfrd.Loader("large", **options | {"key_file": tmp_path / "other"})
    for source in ("local", "absent", large):
        with pytest.raises(tfrd.AccessError, match="serves to you"):
            tfrd.Loader(source, **options)
    with pytest.raises(tfrd.AccessError, match="needs a path in full"):
        tfrd.Loader("data/train-*", **options)
    with pytest.raises(tfrd.UsageError, match="needs a key"):
        tfrd.Loader("large", address=options["address"])
    with pytest.raises(tfrd.UsageError, match="did you mean id"):
        tfrd.Loader("large", ["idd"], **options)
    assert (tmp_path / "other").stat().st_mode & 0o777 == 0o600
    assert "exists" in cli("keygen", tmp_path / "other", status=1).stderr


def test_a_key_is_read_as_any_editor_saves_it(remote, tmp_path):
    _, options = remote
    for encoding in ("utf-8-sig", "utf-16"):
        (tmp_path / "saved").write_text(Path(options["key_file"]).read_text() + "\r\n", encoding=encoding)
        assert tfrd.Loader("large", **options | {"key_file": tmp_path / "saved"}).records


def test_a_server_with_a_certificate_and_no_key_is_refused(own_daemon, tmp_path):
    pem = tmp_path / "server.pem"
    command = ["openssl", "req", "-x509", "-newkey", "ed25519", "-nodes", "-subj", "/CN=x", "-keyout", pem, "-out", pem]
    subprocess.run(command, check=True, capture_output=True)
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(pem)
    cli("keygen", tmp_path / "key")

    def impostor():
        with listener.accept()[0] as client, contextlib.suppress(OSError):
            context.wrap_socket(client, server_side=True).close()

    with socket.create_server(("127.0.0.1", 0)) as listener:
        (thread := threading.Thread(target=impostor)).start()
        with pytest.raises(tfrd.AccessError, match="does not hold it"):
            tfrd.Loader("x", address=f"tls://127.0.0.1:{listener.getsockname()[1]}", key_file=tmp_path / "key")
        thread.join()


def test_strangers_are_dropped_and_keep_nobody_out(remote):
    _, options = remote
    address = ("127.0.0.1", int(options["address"].rpartition(":")[2]))
    with contextlib.ExitStack() as stack:
        silent = [stack.enter_context(socket.create_connection(address)) for _ in range(200)]
        silent[-2].sendall(wire.HELLO + wire.frame("status"))
        assert len(column("large", "id", **options)) == 12000
        assert all(b"json" not in wire.read_until(stranger, None) for stranger in silent)


def test_socket_activation_and_notification(tmp_path, numbered):
    with socket.socket(socket.AF_UNIX) as listener, socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as manager:
        listener.bind(str(tmp_path / "s"))
        listener.listen()
        manager.bind(f"\0{tmp_path}")
        variables = {
            "LISTEN_FDS": "1",
            "NOTIFY_SOCKET": f"@{tmp_path}",
            "WATCHDOG_USEC": "30000",
            "JOURNAL_STREAM": "1:1",
        }
        start = "LISTEN_PID=$$ exec tfrd serve --socket=unused 3<&0"
        with subprocess.Popen(
            ["sh", "-c", start], stdin=listener, env=os.environ | variables, stderr=subprocess.PIPE
        ) as daemon:
            try:
                assert [manager.recv(64) for _ in range(2)] == [b"READY=1", b"WATCHDOG=1"]
                assert len(column(numbered, "id", address=tmp_path / "s")) == 1000
            finally:
                daemon.terminate()
            assert daemon.stderr.read().startswith(b"<6>listening") and (tmp_path / "s").exists()
