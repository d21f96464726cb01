"""Runs as root inside the booted container, and writes what it finds to /out/result."""

import json
import os
import subprocess
import traceback
from pathlib import Path

TRAINER = """
import json, sys, tfrd
try:
    seen = []
    for step, batch in enumerate(tfrd.Loader("numbers", prefetch=1, address=sys.argv[1] or None)):
        seen += batch["id"].tolist()
        if step == 5:
            print("midway", flush=True)
            input()
    print(json.dumps(sorted(seen) == list(range(1000))))
except tfrd.Error as error:
    print("refused", json.dumps(type(error).__name__), sep="\\n")
"""


def systemctl(*arguments):
    return subprocess.run(["systemctl", *arguments], capture_output=True, text=True, check=False).stdout.strip()


def trainer(user, address="", groups=()):
    command = ["/usr/bin/python3", "-c", TRAINER, address]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    process = subprocess.Popen(command, user=user, group=user, extra_groups=groups, **pipes)
    process.stdout.readline()
    return process


def main(result):
    subprocess.run(["systemd-sysusers", "tfrd.conf"], check=True)
    systemctl("start", "tfrd.socket")
    result["before"] = systemctl("is-active", "tfrd.service")
    trainers = [trainer(1001), trainer(1002, groups=[2000])]
    first = systemctl("show", "--value", "-p", "MainPID", "tfrd.service")
    result["is_root"] = os.stat(f"/proc/{first}").st_uid == 0
    status = subprocess.run(["tfrd", "status", "--json"], user=1001, capture_output=True, check=True)
    result["visible"] = [trainer["user"] for trainer in json.loads(status.stdout)["trainers"]]
    result["stop"] = subprocess.run(["tfrd", "stop"], user=1001, check=False).returncode
    result["reload"] = subprocess.run(["systemctl", "reload", "tfrd.service"], check=False).returncode
    systemctl("restart", "tfrd.service")
    result["restarted"] = systemctl("show", "--value", "-p", "MainPID", "tfrd.service") not in (first, "0")
    result["served"] = [json.loads(process.communicate("\n")[0]) for process in trainers]
    result["refused"] = [json.loads(trainer(1003, path).stdout.readline()) for path in ("/run/tfrd/tfrd.sock", "")]
    result["indexes"] = len(os.listdir("/var/cache/tfrd"))


found = {}
try:
    main(found)
except Exception:
    found["error"] = traceback.format_exc() + systemctl("status", "tfrd.service")
Path("/out/result").write_text(json.dumps(found))
