"""Runs the loaders, and brings about the faults."""

import collections
import contextlib
import itertools
import os
import random
import signal
import subprocess
import sys
import threading
import time
import traceback
import zlib
from pathlib import Path

import numpy as np
from support.daemon import Daemon, cli, free_port, wait_for
from support.link import Link

import tfrd
from soak import jobs

STEPS = 60  # of each job that are known; a trainer then goes back to one of them
GET_EVERY = 10  # steps
PATIENCE = 600  # seconds, after which a trainer that gets no batch is a finding


def checksum(value, total=0):
    if isinstance(value, tfrd.Ragged):
        return checksum(value.values, checksum(value.offsets, total))
    return zlib.crc32(np.ascontiguousarray(value).data, zlib.crc32(str(value.shape).encode(), total))


def describe(batch):
    return batch.epoch, batch.position, {name: checksum(value) for name, value in batch.items()}


def read_quietly(job, address):
    """Each of the job's first batches, with the state from which it comes and, for some, what a get gives."""
    with job.open(address=address) as loader:
        state = loader.state_dict()
        steps = []
        for batch in itertools.islice(loader, STEPS):
            gets = len(steps) % GET_EVERY == 0 and not job.packs
            steps.append((state, describe(batch), describe(job.get(loader, batch)) if gets else None))
            state = loader.state_dict()
        return steps


class Trainer(threading.Thread):
    """Reads one job again and again, from a state of its choice, and now and then opens it anew."""

    def __init__(self, job, expected, where, pause, seed, is_over):
        super().__init__(daemon=True)
        self.job, self.expected, self.where, self.pause, self.is_over = job, expected, where, pause, is_over
        self.rng = random.Random(seed)
        self.batches = self.gets = 0
        self.failure = None

    def read_from(self, loader, first):
        loader.load_state_dict(self.expected[first][0])
        held = collections.deque(maxlen=self.rng.choice([1, 1, 12]))
        for (_, expected, got), batch in zip(self.expected[first:], loader, strict=False):
            held.append((batch, expected))
            self.batches += 1
            if self.is_over.wait(self.pause * self.rng.random()):
                break
            assert describe(held[0][0]) == held[0][1], "a batch differs from the quiet daemon's"
            if got:
                assert describe(self.job.get(loader, batch)) == got, "a get differs from the quiet daemon's"
                self.gets += 1
        assert all(describe(batch) == expected for batch, expected in held), "a batch that was held has changed"

    def run(self):
        try:
            while not self.is_over.is_set():
                with self.job.open(timeout=PATIENCE, **self.where) as loader:
                    for _ in range(self.rng.randrange(1, 6)):
                        self.read_from(loader, self.rng.choice([0, self.rng.randrange(STEPS)]))
        except BaseException:
            self.failure = f"{self.job!s:.2000} at {self.where}\n{traceback.format_exc()}"


def real_memory(pid):
    """The bytes of a process that are its own or shared, and not the page cache's."""
    with contextlib.suppress(OSError):
        lines = Path(f"/proc/{pid}/status").read_text().splitlines()
        return 1024 * sum(int(line.split()[1]) for line in lines if line.startswith(("RssAnon", "RssShmem")))
    return 0


class Soak:
    def __init__(self, folder, seed, loaders, threads, memory, pause):
        self.folder, self.threads, self.limit, self.pause = folder, threads, memory << 20, pause
        self.rng = random.Random(seed)
        (folder / "data").mkdir()
        self.data = jobs.write_data(folder / "data", np.random.default_rng(seed))
        self.jobs = jobs.choose_jobs(loaders, self.data, self.rng)
        self.is_over = threading.Event()
        self.trainers, self.sleepers = [], []
        self.faults = collections.Counter()
        self.peak = 0

    # The faults.

    def kill_the_daemon(self):
        self.daemon.kill()
        self.daemon.start()

    def stop_the_daemon(self):
        with self.daemon.stopped():
            time.sleep(0.3 * self.rng.random())

    def reload(self):
        self.daemon.process.send_signal(signal.SIGHUP)

    def cut_the_link(self):
        self.link.cut()

    def end_the_relay(self):
        for socket in self.folder.glob("tfrd/*.sock"):
            subprocess.run(["tfrd", "stop", "--socket", socket], capture_output=True, check=False)

    def leave_a_stopped_trainer(self):
        """It holds its slots and never wakes. The oldest such is killed."""
        program = f"""import os, signal, tfrd
for batch in tfrd.Loader({self.data["gzip"]!r}, {jobs.PAGES[0]}, batch_size=256, shuffle_buffer="32MiB",
                         timeout={PATIENCE}, address={self.daemon.address!r}):
    os.kill(os.getpid(), signal.SIGSTOP)"""
        self.sleepers.append(subprocess.Popen([sys.executable, "-c", program]))
        self.end_sleepers(keep=2)

    FAULTS = (kill_the_daemon, stop_the_daemon, reload, cut_the_link, end_the_relay, leave_a_stopped_trainer)

    def end_sleepers(self, keep):
        while len(self.sleepers) > keep:
            sleeper = self.sleepers.pop(0)
            sleeper.kill()
            assert sleeper.wait() == -signal.SIGKILL, "a trainer in another process failed"

    def watch_memory(self):
        while not self.is_over.wait(0.01):
            self.peak = max(self.peak, real_memory(self.daemon.process.pid))

    def await_every_trainer(self):
        before = [trainer.batches for trainer in self.trainers]

        def all_have_moved():
            failures = [trainer.failure for trainer in self.trainers if trainer.failure]
            assert not failures, failures[0] + self.daemon.log()[-2000:]
            assert self.daemon.process.poll() is None, self.daemon.log()[-8000:]
            return all(trainer.batches > count for trainer, count in zip(self.trainers, before, strict=True))

        wait_for(all_have_moved, "a batch for every trainer", PATIENCE)

    def start_daemon(self, stack):
        port = free_port()
        cli("keygen", self.folder / "key")
        (self.folder / "conf").write_text(
            f"[server]\nlisten = 127.0.0.1:{port}\nkey_file = key\nuser_memory = 100%\n"
            f"[root data]\npath = data\nallow = @remote, {os.getuid()}\n"
        )
        limits = "--memory", f"{self.limit}B", "--threads", self.threads
        self.daemon = stack.enter_context(Daemon("--config", self.folder / "conf", *limits))
        self.link = stack.enter_context(Link(port))

    def start_trainers(self, expected):
        local = {"address": self.daemon.address}
        remote = {"address": self.link.address, "key_file": self.folder / "key"}
        for job, steps in zip(self.jobs, expected, strict=True):
            where = self.rng.choice([local, local, local, remote])
            pause = self.pause * self.rng.choice([0.02, 0.2, 1])
            self.trainers.append(Trainer(job, steps, where, pause, self.rng.random(), self.is_over))
            self.trainers[-1].start()

    def finish(self):
        self.is_over.set()
        self.end_sleepers(keep=0)
        for trainer in self.trainers:
            trainer.join(10)
        self.end_the_relay()

    def run(self, seconds):
        """Brings about every kind of fault at least once, and goes on until the time is up."""
        with Daemon("--memory", "2GiB") as quiet:
            expected = [read_quietly(job, quiet.address) for job in self.jobs]
        os.environ["XDG_RUNTIME_DIR"] = str(self.folder)  # of the relay
        os.environ["TFRD_PROGRAM"] = f"{os.environ['TFRD_BUILD']}/bin/tfrd"
        end = time.monotonic() + seconds
        with contextlib.ExitStack() as stack:
            self.start_daemon(stack)
            stack.callback(self.finish)
            threading.Thread(target=self.watch_memory, daemon=True).start()
            self.start_trainers(expected)
            self.await_every_trainer()
            while not self.faults or time.monotonic() < end:
                for fault in self.rng.sample(self.FAULTS, len(self.FAULTS)):
                    fault(self)
                    self.faults[fault.__name__] += 1
                    self.await_every_trainer()
        assert not any(trainer.failure for trainer in self.trainers), [trainer.failure for trainer in self.trainers]
        for log in self.folder.glob("tfrd/*.log"):
            assert "Sanitizer" not in log.read_text(), log.read_text()
        if os.environ["TFRD_BUILD"].endswith("release"):  # a sanitiser's own memory is not the daemon's to count
            assert self.peak <= 1.1 * self.limit, f"{self.peak >> 20} MiB under a limit of {self.limit >> 20}"
        return (
            f"{sum(trainer.batches for trainer in self.trainers)} batches and "
            f"{sum(trainer.gets for trainer in self.trainers)} gets for {len(self.trainers)} loaders, "
            f"{self.faults.total()} faults, at most {self.peak / self.limit:.2f} times the memory limit"
        )
