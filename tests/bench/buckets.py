"""A shuffled epoch from a real S3 server on loopback, beside `rclone cat` and DALI on the same objects."""

import contextlib
import os
import socket
import statistics
import subprocess
import sys
import threading
import time
from pathlib import Path

from support import network
from support.daemon import Daemon, cli
from support.minio import Minio
from support.store import Store

from bench.measure import cpu_seconds, header, round_figure, row, run_trainers
from bench.workloads import DATA, WORKLOADS, features, files

NAME, URL = "fields", "s3://data/fields"
DELAY = 0.05


def against_peers():
    """Runs this module in a network namespace that has only loopback."""
    script = '. "$0"; need_minio; PATH=$PATH:$CACHE/minio/bin without_network "$1" -m bench.buckets'
    subprocess.run(["bash", "-ec", script, Path(__file__).parents[2] / "scripts/common.sh", sys.executable], check=True)


def pass_replies(server, client):
    pipe_out, pipe_in = os.pipe()
    with contextlib.suppress(OSError):
        while size := os.splice(server.fileno(), pipe_in, 1 << 20):
            while size:
                size -= os.splice(pipe_out, client.fileno(), size)
    os.close(pipe_out)
    os.close(pipe_in)


def pass_requests(client, port):
    with client, socket.create_connection(("127.0.0.1", port)) as server, contextlib.suppress(OSError):
        client.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        replies = threading.Thread(target=pass_replies, args=(server, client), daemon=True)
        replies.start()
        while request := client.recv(1 << 16):
            time.sleep(DELAY)
            server.sendall(request)
        server.shutdown(socket.SHUT_RDWR)
        replies.join()


@contextlib.contextmanager
def delayed(port):
    """Gives the URL of a proxy that holds every request back. It is a process of its own, and shares the cores."""
    with socket.create_server(("127.0.0.1", 0), backlog=512) as listener:
        command = [sys.executable, "-m", "bench.buckets", str(listener.fileno()), str(port)]
        with subprocess.Popen(command, pass_fds=[listener.fileno()]) as proxy:
            try:
                yield f"http://127.0.0.1:{listener.getsockname()[1]}"
            finally:
                proxy.kill()


def serve_delayed(descriptor, port):
    listener = socket.socket(fileno=descriptor)
    while True:
        threading.Thread(target=pass_requests, args=(listener.accept()[0], port), daemon=True).start()


def run_epochs(count=1, **options):
    """The seconds and the fetched bytes of an opened loader's last epoch, on a daemon that has cached nothing."""
    import tfrd

    with Daemon() as daemon:
        options |= {"batch_size": WORKLOADS[NAME].batch_size, "cache": False, "address": daemon.address}
        with tfrd.Loader(URL, features(NAME), **options) as loader:
            for _ in range(count):
                before, start = daemon.status()["work"]["fetched_bytes"], time.perf_counter()
                for batch in loader:
                    batch["x"].ravel()[::1024].max()
                seconds = time.perf_counter() - start
        return seconds, daemon.status()["work"]["fetched_bytes"] - before


def time_rclone(minio):
    start = time.perf_counter()
    minio.rclone("cat", "--discard", "--exclude", ".*", "s3:data/fields")
    return time.perf_counter() - start


def run_round(minio, buffer):
    """The seconds of rclone, of an epoch and of a delayed one, back to back. Then the epoch's bytes and server time."""
    cat = time_rclone(minio)
    before = cpu_seconds(minio.process.pid)
    seconds, fetched = run_epochs(shuffle_buffer=buffer)
    server = cpu_seconds(minio.process.pid) - before
    with delayed(minio.port) as os.environ["AWS_ENDPOINT_URL"]:
        slowed, _ = run_epochs(shuffle_buffer=buffer)
    os.environ["AWS_ENDPOINT_URL"] = minio.url
    return cat, seconds, slowed, fetched, server


def compare_rates(minio, paths, size):
    urls = [f"{URL}/{Path(path).name}" for path in paths]
    dali = run_trainers("DALI", NAME, paths=urls, copies=paths, seconds=2).rate
    print(f"{size / 1e6:.0f} MB. DALI: {round_figure(dali)} records/s\n")
    columns = "MB/s", "rclone cat, MB/s", "of rclone", "times DALI", f"rate with {DELAY * 1000:.0f} ms more"
    header("shuffle_buffer", *columns, "bytes fetched", "server's CPU")
    for buffer in ("1GiB", "256MiB"):
        rounds = [run_round(minio, buffer) for _ in range(3)]
        cat, seconds, slowed, fetched, server = map(statistics.median, zip(*rounds, strict=True))
        rates = f"{size / seconds / 1e6:,.0f}", f"{size / cat / 1e6:,.0f}"
        ratios = f"{cat / seconds:.0%}", f"{WORKLOADS[NAME].records / seconds / dali:.0f}x", f"{seconds / slowed:.0%}"
        row(buffer, *rates, *ratios, f"{fetched / size:.2f}x", f"{server:.1f} s")


def count_bytes(size):
    _, fetched = run_epochs(shuffle_buffer="128MiB", nodes=4, world_size=4, rank=1)
    print(f"\nOne of four nodes fetches {fetched / size:.2f} of the bytes.")
    os.environ["TFRD_DISK_CACHE"] = "2GiB"
    seconds, fetched = run_epochs(2, shuffle_buffer="256MiB")
    del os.environ["TFRD_DISK_CACHE"]
    print(f"With a disk cache, a second epoch fetches {fetched} bytes, and runs at {size / seconds / 1e6:.0f} MB/s.")


def count_requests():
    """Against the tests' own server, which counts them."""
    from support import records

    import tfrd

    with Store() as store, Daemon() as indexer, Daemon() as daemon:
        os.environ["AWS_ENDPOINT_URL"] = store.url
        for i, frame in enumerate(records.frames(records.example({"id": i}) for i in range(10000))):
            store.put(f"data/many/train-{i:05d}-of-10000", frame)
        cli("index", "s3://data/many", "--beside", env=os.environ | {"XDG_CACHE_HOME": str(indexer.folder)})
        store.forget()
        with tfrd.Loader("s3://data/many", address=daemon.address):
            print(f"With their index stored, 10,000 shards open in {len(store.requests)} requests.")


def main():
    for name in network.inherited_names():
        del os.environ[name]
    paths = files(NAME)
    size = sum(map(os.path.getsize, paths))
    with Minio(DATA / "minio") as minio:
        os.environ.update(network.closed_environment() | minio.variables, XDG_CACHE_HOME=str(DATA / "cache"))
        minio.rclone("copy", "--size-only", "--exclude", "*.idx", DATA / NAME, "s3:data/fields")
        cli("index", URL, "--beside")
        compare_rates(minio, paths, size)
        count_bytes(size)
    count_requests()


if __name__ == "__main__":
    network.require_only_loopback()
    if len(sys.argv) > 1:
        serve_delayed(*map(int, sys.argv[1:]))
    main()
