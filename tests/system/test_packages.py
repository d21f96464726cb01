"""Installed from the .deb, from a git URL and in place."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
EPOCH = "import sys, tfrd; print(tfrd.__file__, sum(batch.size for batch in tfrd.Loader(sys.argv[1])))"
SOURCE = ROOT / "client/python/tfrd"
UNOPTIMISED = "--config-settings=setup-args=-Doptimization=0"  # compiles in a third of the time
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
    assert (root / "usr/share/bash-completion/completions/tfrd").exists()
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


def check_package(run, venv, numbered):
    """Returns where the package was imported from."""
    path, count = run(f"{venv}/bin/python", "-c", EPOCH, numbered).split()
    assert count == "1000" and "1000 good" in run(f"{venv}/bin/tfrd", "verify", numbered)
    run(f"{venv}/bin/python", "-c", "import tfrd\nwith tfrd.Writer('out.tfrecord') as w: w.write({'a': 1})")
    assert run(f"{venv}/bin/tfrd", "head", "out.tfrecord") == '{"a": 1}\n'
    return Path(path)


def test_pip_builds_a_git_url_with_debians_packages(run, numbered, tmp_path):
    git = [
        "git",
        f"--git-dir={tmp_path}/clone/.git",
        f"--work-tree={ROOT}",
        "-c",
        "user.name=test",
        "-c",
        "user.email=",
    ]
    run("git", "init", "-q", "clone")
    run(*git, "add", "-A")
    run(*git, "commit", "-qm", "The working tree")
    run(sys.executable, "-m", "venv", "--system-site-packages", "--without-pip", "venv")
    install = ["-m", "pip", "install", "--no-index", "--no-build-isolation", UNOPTIMISED]
    run("venv/bin/python", *install, f"git+file://{tmp_path}/clone")
    package = check_package(run, "venv", numbered).parent
    assert package.is_relative_to(tmp_path / "venv")
    assert (tmp_path / "venv/share/man/man1/tfrd.1").exists()
    assert (tmp_path / "venv/share/bash-completion/completions/tfrd").exists()
    assert {path.name for path in package.glob("*.py")} == {path.name for path in SOURCE.glob("*.py")}


def test_pip_installs_in_place_with_conda_forge_alone(run, numbered, tmp_path, conda):
    """Nothing of this machine's is on PATH but the shell's own tools, so neither its compiler nor its pkg-config."""
    (tmp_path / "tools").mkdir()
    for tool in ("sh", "bash", "env", "uname", "dirname", "basename", "rm"):
        (tmp_path / "tools" / tool).symlink_to(shutil.which(tool))

    def in_conda(*command):
        return run(*command, PATH=f"{conda}/bin:{tmp_path}/tools")

    in_conda("python", "-m", "venv", "--system-site-packages", "--without-pip", "venv")
    install = ["-m", "pip", "install", "--no-index", "--no-build-isolation", UNOPTIMISED]
    in_conda("venv/bin/python", *install, f"-Cbuild-dir={tmp_path}/build", "-e", ROOT)
    assert check_package(in_conda, "venv", numbered) == SOURCE / "__init__.py"
    libraries = run("ldd", tmp_path / "build/daemon/tfrd")
    assert f"{conda}/lib/libuv.so" in libraries and f"{conda}/lib/libjpeg.so" in libraries
