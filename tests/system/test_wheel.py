"""The wheel, in a Debian root that has only Python and NumPy."""

import os
import re
import shutil
import subprocess
import sys
import zipfile
from pathlib import Path

import pytest
from batches import digests

ROOT = Path(__file__).parents[2]
# What manylinux lets a wheel take from the system.
SYSTEM_LIBRARIES = r"ld-linux.*|lib(c|m|dl|rt|pthread|resolv|gcc_s|z|expat)\.so\..*|linux-vdso.*"
pytestmark = pytest.mark.timeout(900)


@pytest.fixture(scope="module")
def wheel():
    return Path(subprocess.check_output([ROOT / "dev", "wheel"], text=True).strip())


@pytest.fixture(scope="module")
def root(wheel, mixed, tmp_path_factory):
    if os.geteuid() != 0:
        pytest.skip("chroot needs root")
    root = tmp_path_factory.mktemp("minimal") / "root"
    subprocess.run(["cp", "-a", Path(os.environ["TFRD_DEV_CACHE"]) / "minimal-root", root], check=True)
    for library in (*root.glob("usr/lib/*/blas/*.so.3"), *root.glob("usr/lib/*/lapack/*.so.3")):
        (library.parents[1] / library.name).symlink_to(f"{library.parent.name}/{library.name}")  # as dpkg would
    for pattern in ("libssl.so*", "libcrypto.so*", "libzstd.so*", "lib*krb5*.so*"):  # Python's optional modules' own
        for library in root.glob(f"usr/lib/*/{pattern}"):
            library.unlink()
    install = ["install", "--quiet", "--no-index", "--no-deps", "--ignore-installed", "--break-system-packages"]
    subprocess.run([sys.executable, "-m", "pip", *install, f"--root={root}", wheel], check=True)
    for folder in ("proc", "run/user"):
        (root / folder).mkdir(parents=True, exist_ok=True)
    shutil.copytree(mixed, root / "data")
    shutil.copy(Path(__file__).with_name("batches.py"), root)
    return root


def run_in(root, *command, **variables):
    """In a namespace of processes, so that the daemon ends with the command."""
    environment = {"PATH": "/usr/local/bin:/usr/sbin:/usr/bin:/bin", "HOME": "/tmp", "XDG_RUNTIME_DIR": "/run/user"}
    enter = ["unshare", "--mount", "--pid", "--fork", "--kill-child", f"--root={root}", "--mount-proc"]
    return subprocess.check_output([*enter, *command], env=environment | variables, text=True)


def test_it_suits_any_python_and_has_the_licence_of_each_library(wheel):
    assert re.fullmatch(r"tfrd-[\d.]+-py3-none-manylinux_2_28_\w+\.whl", wheel.name)
    with zipfile.ZipFile(wheel) as archive:
        names = [name for name in archive.namelist() if not name.endswith("/")]
        (table,) = (name for name in names if name.endswith("licenses/LIBRARIES.tsv"))
        owners = dict(line.split()[:2] for line in archive.read(table).decode().splitlines())
    assert set(owners) == {Path(name).name for name in names if name.startswith("tfrd.libs/")}
    assert {"libjpeg-turbo", "openssl", "libuv"} <= set(owners.values())
    for package in owners.values():
        assert any(f"licenses/{package}/" in name for name in names), package


def test_it_takes_no_library_from_the_system(root):
    (program,) = root.glob("usr/local/lib/*/*/tfrd/tfrd")
    (loader,) = root.glob("lib/*/ld-linux*")
    listing = run_in(root, f"/{loader.relative_to(root)}", "--list", f"/{program.relative_to(root)}")
    outside = [Path(line.split()[0]).name for line in listing.splitlines() if "/tfrd.libs/" not in line]
    assert outside and [name for name in outside if not re.fullmatch(SYSTEM_LIBRARIES, name)] == []


def test_it_gives_the_batches_of_the_usual_build(root, mixed, daemon):
    assert run_in(root, "python3", "/batches.py", "/data") == digests(mixed)
    (root / "table.csv").write_text("a,b\n1,é\n", encoding="utf-16")
    assert "wrote 1 records" in run_in(root, "tfrd", "pack", "/table.csv", "-o", "/tmp/table")


def test_it_reads_a_bucket_with_the_certificates_of_another_distribution(root, mixed, daemon, tmp_path):
    trusted, key = root / "etc/pki/tls/certs/ca-bundle.crt", tmp_path / "key"  # where Red Hat has them
    trusted.parent.mkdir(parents=True)
    request = "openssl req -x509 -newkey rsa:2048 -nodes -subj /CN=test -addext subjectAltName=IP:127.0.0.1"
    subprocess.run([*request.split(), "-out", trusted, "-keyout", key], check=True, capture_output=True)
    assert not (root / "etc/ssl/certs/ca-certificates.crt").exists()
    isolated = ["bash", "-c", f'. {ROOT}/scripts/common.sh && without_network "$@"', "bash"]
    reader = [sys.executable, Path(__file__).with_name("from_store.py"), root, mixed, trusted, key]
    environment = os.environ | {"PYTHONPATH": f"{ROOT}/tests:{os.environ['PYTHONPATH']}"}
    assert subprocess.check_output([*isolated, *reader], env=environment, text=True) == digests(mixed)
