"""Remote fetching beside tf.data service, and packing beside a Python loop."""

import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
from support.daemon import cli, free_port

from bench.measure import best_of_tensorflow, header, round_figure, row, run_trainers, start_daemon
from bench.workloads import DATA, files

SERVICE = """
import tensorflow as tf
service = tf.data.experimental.service
dispatcher = service.DispatchServer()
worker = service.WorkerServer(service.WorkerConfig(dispatcher.target.split("://")[1]))
print(dispatcher.target, flush=True)
input()
"""

LOOP = """
import sys, time, numpy as np, tensorflow as tf
def number(value):
    return tf.train.Feature(int64_list=tf.train.Int64List(value=[value]))
start = time.perf_counter()
with open(sys.argv[1]) as table, tf.io.TFRecordWriter(sys.argv[2]) as writer:
    next(table)
    for label, line in enumerate(table):
        pixels = np.array([float(cell) for cell in line.split(",")[2:]], np.float32).tobytes()
        image = tf.train.Feature(bytes_list=tf.train.BytesList(value=[pixels]))
        row = {"image": image, "label": number(label), "height": number(64), "width": number(64)}
        writer.write(tf.train.Example(features=tf.train.Features(feature=row)).SerializeToString())
print(time.perf_counter() - start)
"""


def remote():
    header("workload", "tfrd, encrypted", "tf.data service", "ratio")
    for name in ("mnist", "fields"):
        with tempfile.TemporaryDirectory() as folder:
            listen = f"127.0.0.1:{free_port()}"
            os.environ["XDG_RUNTIME_DIR"] = folder
            cli("keygen", f"{folder}/key")
            dataset = f"[dataset data]\nsource = {Path(files(name)[0]).parent}\nallow = @remote\n"
            Path(folder, "conf").write_text(f"[server]\nlisten = {listen}\nkey_file = key\n{dataset}")
            with start_daemon("--config", f"{folder}/conf") as daemon:
                link = {"address": f"tls://{listen}", "key_file": f"{folder}/key"}
                ours = run_trainers("tfrd", name, 1, daemon, 4, paths=["data"], **link).rate
                cli("stop")
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.DEVNULL, "text": True}
        with subprocess.Popen([sys.executable, "-c", SERVICE], **pipes) as service:
            peer = best_of_tensorflow(name, seconds=4, service=service.stdout.readline().strip()).rate
            service.kill()
        row(name, round_figure(ours), round_figure(peer), f"{ours / peer:.1f}x")


def pack():
    header("numbers written as", "tfrd pack", "Python loop", "ratio")
    values = np.random.default_rng(0).normal(size=(2000, 4098))
    with tempfile.TemporaryDirectory(dir=DATA) as folder:
        for form in ("%.6f", "%.18e"):
            np.savetxt(
                f"{folder}/in.csv", values, form, ",", header=",".join(f"c{i}" for i in range(4098)), comments=""
            )
            fields = ["--field=image=2..:float32:raw", "--field=label=@index", "--const=height=64", "--const=width=64"]
            start = time.perf_counter()
            cli("pack", f"{folder}/in.csv", "-o", f"{folder}/ours", "--force", *fields)
            ours = time.perf_counter() - start
            command = [sys.executable, "-c", LOOP, f"{folder}/in.csv", f"{folder}/loop"]
            loop = float(subprocess.check_output(command, stderr=subprocess.DEVNULL))
            row(f"`{form}`", f"{ours:.2f} s", f"{loop:.2f} s", f"{loop / ours:.1f}x")
