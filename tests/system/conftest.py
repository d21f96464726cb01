import subprocess
from pathlib import Path

import pytest


@pytest.fixture(scope="session")
def deb():
    return subprocess.check_output([Path(__file__).parents[2] / "dev", "deb"], text=True).strip()
