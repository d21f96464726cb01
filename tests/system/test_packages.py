"""Installed from the .deb, the wheel and a git URL, away from the checkout."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
EPOCH = "import sys, tfrd; print(tfrd.__file__, sum(batch.size for batch in tfrd.Loader(sys.argv[1])))"
pytestmark = pytest.mark.timeout(600)


@pytest.fixture
def run(tmp_path, own_daemon):
    """Runs a command that can see nothing of the build."""
    kept = {name: value for name, value in os.environ.items() if name.startswith("XDG_") or name == "HOME"}

    def run(*command, **variables):
        environment = {"PATH": "/usr/bin:/bin", **kept, **{name: str(value) for name, value in variables.items()}}
        return subprocess.check_output(command, cwd=tmp_path, env=environment, text=True)

    return run


def test_the_deb_serves_python_and_c(run, deb, numbered, tmp_path):
    root = tmp_path / "root"
    (root / "var/lib/dpkg").mkdir(parents=True)
    dpkg = ["dpkg", f"--root={root}", "--force-depends,not-root,script-chrootless,bad-path", f"--log={tmp_path}/log"]
    run(*dpkg, "--install", deb)
    assert "tfrd:" in (root / "etc/passwd").read_text()
    assert (root / "etc/systemd/system/sockets.target.wants/tfrd.socket").is_symlink()
    assert (root / "usr/share/man/man1/tfrd.1.gz").exists()
    run(root / "usr/bin/tfrd", "serve", "--config", root / "etc/tfrd/tfrd.conf", "--check")
    packages = root / "usr/lib/python3/dist-packages"
    assert run(sys.executable, "-c", EPOCH, numbered, PYTHONPATH=packages) == f"{packages}/tfrd/__init__.py 1000\n"

    (folder,) = (pc.parent.parent for pc in root.rglob("tfrd.pc"))
    variables = {"PKG_CONFIG_PATH": folder / "pkgconfig", "PKG_CONFIG_SYSROOT_DIR": root}
    shared, static = (
        run("pkg-config", "--cflags", "--libs", *extra, "tfrd", **variables).split() for extra in ([], ["--static"])
    )
    example = ROOT / "client/examples/sum.c"
    run("cc", example, "-o", "shared", *shared)
    run("c++", "-xc++", example, "-o", "static", *(flag.replace("-ltfrd", "-l:libtfrd.a") for flag in static))
    for program, libraries in (("./shared", folder), ("./static", "")):
        assert run(program, numbered, "id", LD_LIBRARY_PATH=libraries) == "1000 values add up to 499500\n"
    for listing in (
        run("nm", "-D", "--defined-only", folder / "libtfrd.so"),
        run("nm", "-g", "--defined-only", folder / "libtfrd.a"),
    ):
        names = [line.split()[2] for line in listing.splitlines() if len(line.split()) == 3]
        assert "tfrd_next" in names and all(name.startswith("tfrd_") for name in names)

    run(*dpkg, "--purge", "tfrd")
    assert not list(root.rglob("*tfrd*"))


@pytest.mark.parametrize("origin", ["wheel", "git"])
def test_pip_installs_a_package_that_serves_an_epoch(run, numbered, tmp_path, origin):
    if origin == "wheel":
        requirement = subprocess.check_output([ROOT / "dev", "wheel"], text=True).strip()
    else:
        git = [
            "git",
            f"--git-dir={tmp_path}/clone/.git",
            f"--work-tree={ROOT}",
            "-c",
            "user.name=test",
            "-c",
            "user.email=",
        ]
        for command in (
            ["git", "init", "-q", "clone"],
            [*git, "add", "-A"],
            [*git, "commit", "-qm", "The working tree"],
        ):
            run(*command)
        requirement = f"git+file://{tmp_path}/clone"
    run(sys.executable, "-m", "venv", "--system-site-packages", "--without-pip", "venv")
    run("venv/bin/python", "-m", "pip", "install", "--no-index", "--no-build-isolation", requirement)
    path, count = run("venv/bin/python", "-c", EPOCH, numbered).split()
    assert path.startswith(str(tmp_path / "venv")) and count == "1000"
    assert "1000 good" in run("venv/bin/tfrd", "verify", numbered)
    run("venv/bin/python", "-c", "import tfrd\nwith tfrd.Writer('out.tfrecord') as w: w.write({'a': 1})")
    assert run("venv/bin/tfrd", "head", "out.tfrecord") == '{"a": 1}\n'
