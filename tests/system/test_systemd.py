"""The shipped units, under a real systemd."""

import json
import os
import shutil
import subprocess
from pathlib import Path

import pytest

HERE = Path(__file__).parent
pytestmark = pytest.mark.timeout(600)


@pytest.fixture
def tree(deb, tmp_path):
    subprocess.run(["dpkg-deb", "-x", deb, tmp_path / "tree"], check=True)
    return tmp_path / "tree"


def test_the_service_is_hardened(tree):
    unit = tree / "usr/lib/systemd/system/tfrd.service"
    subprocess.run(
        ["systemd-analyze", "security", "--offline=true", "--threshold=25", unit], check=True, stdout=subprocess.DEVNULL
    )


@pytest.mark.skipif(os.getuid() != 0, reason="needs root")
def test_the_units_start_on_demand_serve_two_users_refuse_a_third_and_survive_a_restart(tree, numbered, tmp_path):
    root = tmp_path / "root"
    files = {
        "etc/os-release": Path("/etc/os-release").read_text(),
        "etc/passwd": "root:x:0:0::/:/bin/sh\nfirst:x:1001:1001::/:/bin/sh\n",
        "etc/group": "root:x:0:\nml:x:2000:\n",
        "etc/systemd/system/test.service": "[Unit]\nDefaultDependencies=no\nSuccessAction=exit-force\n"
        "FailureAction=exit-force\n[Service]\nType=oneshot\nExecStart=/usr/bin/python3 /test.py\n",
        "etc/systemd/system/tfrd.service.d/early.conf": "[Unit]\nDefaultDependencies=no\n",
        "etc/systemd/system/tfrd.socket.d/early.conf": "[Unit]\nDefaultDependencies=no\n",
        "test.py": (HERE / "in_container.py").read_text(),
        "out/.keep": "",
    }
    for name, text in files.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_text(text)
    shutil.copytree("/etc/alternatives", root / "etc/alternatives", symlinks=True)
    shutil.copytree(numbered, root / "home/data").chmod(0o755)
    with open(tree / "etc/tfrd/tfrd.conf", "a") as conf:
        conf.write("[dataset numbers]\nsource = /home/data\nallow = first, @ml\nfeature.id = id\n")

    boot = subprocess.run(
        [HERE / "boot", root, tree], stdin=subprocess.DEVNULL, capture_output=True, text=True, check=False
    )
    if boot.returncode == 77:
        pytest.skip(f"systemd cannot boot here: {boot.stderr}")
    assert (root / "out/result").exists(), boot.stdout + boot.stderr
    assert json.loads((root / "out/result").read_text()) == {
        "before": "inactive",
        "is_root": False,
        "visible": [1001],
        "stop": 1,
        "reload": 0,
        "restarted": True,
        "served": [True, True],
        "refused": ["AccessError", "NotFoundError"],  # the second went on to its own daemon
        "indexes": 4,
    }
