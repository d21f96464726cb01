"""Runs the real tfrd program, the one first on PATH."""

import contextlib
import json
import os
import shutil
import signal
import socket
import subprocess
import tempfile
import time
from pathlib import Path


def wait_for(condition, what, seconds=60):
    """Polls until `condition()` is true, and returns it. The limit only ends a test that has already failed."""
    deadline = time.monotonic() + seconds
    while not (result := condition()):
        assert time.monotonic() < deadline, f"gave up waiting for {what}"
        time.sleep(0.005)
    return result


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


def cli(*arguments, status=0, **options):
    """Runs one tfrd command to its end, and checks its exit status."""
    options.setdefault("text", True)
    result = subprocess.run(["tfrd", *map(str, arguments)], capture_output=True, check=False, **options)
    assert result.returncode == status, result.stderr
    return result


class Daemon:
    """`tfrd serve` on a socket and an index cache of its own. Leaving the block checks that it ends cleanly."""

    def __init__(self, *arguments, env=None, prefix=()):
        self.prefix = prefix
        self.folder = Path(tempfile.mkdtemp(prefix="tfrd-test-"))  # short, as a socket's path must be
        self.address = str(self.folder / "socket")
        self.arguments = [str(argument) for argument in arguments]
        self.env = {**os.environ, "XDG_CACHE_HOME": str(self.folder / "cache"), **(env or {})}
        self.starts = 0
        self.start()

    def start(self):
        self.starts += 1
        with open(self.folder / "log", "a") as log:
            command = [*self.prefix, "tfrd", "serve", "--socket", self.address, *self.arguments]
            self.process = subprocess.Popen(command, env=self.env, stdin=subprocess.DEVNULL, stderr=log)
        wait_for(self._is_listening, "the daemon to listen")

    def _is_listening(self):
        assert self.process.poll() is None, self.log()
        return self.log().count("listening at") == self.starts

    def kill(self):
        self.process.kill()
        self.process.wait()

    @contextlib.contextmanager
    def stopped(self):
        self.process.send_signal(signal.SIGSTOP)
        try:
            os.waitpid(self.process.pid, os.WUNTRACED)
            yield
        finally:
            self.process.send_signal(signal.SIGCONT)

    def log(self):
        return (self.folder / "log").read_text(errors="replace")

    def status(self):
        return json.loads(cli("status", "--json", "--socket", self.address).stdout)

    def descriptors(self):
        return len(os.listdir(f"/proc/{self.process.pid}/fd"))

    def __enter__(self):
        return self

    def __exit__(self, *exception):
        self.process.terminate()
        try:
            status = self.process.wait(60)
        finally:
            self.kill()
            log = self.log()
            shutil.rmtree(self.folder)
        assert status in (0, -signal.SIGKILL), f"the daemon ended with status {status}\n{log}"
        assert "Sanitizer" not in log and "runtime error" not in log, log
