"""Runs a real MinIO on loopback, with rclone to fill it. Both are first on PATH."""

import contextlib
import os
import subprocess
import urllib.request

from support.daemon import free_port, wait_for
from support.network import KEY, SECRET, require_only_loopback


class Minio:
    def __init__(self, folder, region="us-east-1"):
        require_only_loopback()
        self.folder, self.region, self.port = folder, region, free_port()
        self.url = f"http://127.0.0.1:{self.port}"
        self.variables = {
            "AWS_ENDPOINT_URL": self.url,
            "AWS_ACCESS_KEY_ID": KEY,
            "AWS_SECRET_ACCESS_KEY": SECRET,
            "AWS_REGION": region,
        }
        (folder / "data").mkdir(parents=True, exist_ok=True)
        self.start()

    def _environment(self, **variables):
        return {"PATH": os.environ["PATH"], "HOME": str(self.folder), **variables}

    def start(self):
        environment = self._environment(
            MINIO_ROOT_USER=KEY,
            MINIO_ROOT_PASSWORD=SECRET,
            MINIO_SITE_REGION=self.region,
            MINIO_UPDATE="off",
            MINIO_BROWSER="off",
            MINIO_CALLHOME_ENABLE="off",
        )
        command = ["minio", "server", "--quiet", "--address", f"127.0.0.1:{self.port}", self.folder / "data"]
        with open(self.folder / "log", "a") as log:
            self.process = subprocess.Popen(command, env=environment, stdout=log, stderr=log)
        wait_for(self._is_ready, "MinIO")

    def _is_ready(self):
        assert self.process.poll() is None, (self.folder / "log").read_text()
        direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
        with contextlib.suppress(OSError), direct.open(f"{self.url}/minio/health/cluster", timeout=2):
            return True
        return False

    def kill(self):
        self.process.kill()
        self.process.wait()

    def rclone(self, *arguments, **options):
        """The server is the remote "s3:"."""
        remote = {"TYPE": "s3", "PROVIDER": "Minio", "REGION": self.region, "ENDPOINT": self.url}
        remote |= {"ACCESS_KEY_ID": KEY, "SECRET_ACCESS_KEY": SECRET}
        environment = self._environment(
            RCLONE_CONFIG=os.devnull, **{f"RCLONE_CONFIG_S3_{k}": v for k, v in remote.items()}
        )
        return subprocess.run(["rclone", "-q", *map(str, arguments)], env=environment, check=True, **options)

    def __enter__(self):
        return self

    def __exit__(self, *exception):
        self.kill()
