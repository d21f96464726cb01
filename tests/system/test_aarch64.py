"""The daemon built for aarch64, under qemu."""

import os
import platform
import subprocess
from pathlib import Path

import pytest
from batches import digests


@pytest.mark.timeout(900)
@pytest.mark.skipif(platform.machine() != "x86_64", reason="it is compared with x86-64")
def test_its_batches_equal_those_of_x86_to_the_bit(serve, mixed):
    programs = subprocess.check_output([Path(__file__).parents[2] / "scripts/aarch64"], text=True).strip()
    emulated = serve(env={"PATH": f"{programs}:{os.environ['PATH']}"})
    assert "qemu-aarch64" in os.readlink(f"/proc/{emulated.process.pid}/exe")
    expected = digests(mixed, address=serve().address)
    assert digests(mixed, address=emulated.address).splitlines() == expected.splitlines() and " 200 " in expected
