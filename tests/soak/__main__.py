import argparse
import tempfile
from pathlib import Path

from soak.soak import Soak

parser = argparse.ArgumentParser(prog="./dev soak [tsan|asan]")
parser.add_argument("--seconds", type=float, default=1200)
parser.add_argument("--seed", type=int, default=0)
parser.add_argument("--loaders", type=int, default=36)
parser.add_argument("--threads", type=int, default=4)
parser.add_argument("--memory", type=int, default=256, help="the daemon's limit, in MiB")
parser.add_argument("--pause", type=float, default=0.05, help="the seconds of a slow trainer's longest step")
settings = vars(parser.parse_args())
seconds = settings.pop("seconds")
with tempfile.TemporaryDirectory(prefix="tfrd-soak-") as folder:
    print(Soak(Path(folder), **settings).run(seconds))
