"""Today's tfrd beside each release: the release's own results are the reference."""

import io
import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from PIL import Image
from support import records
from support.daemon import Daemon, free_port

HERE = Path(__file__).parent
ROOT = HERE.parents[1]
VERSIONS = [line.split()[0] for line in (HERE / "releases").read_text().splitlines() if not line.startswith("#")]

IMAGE_RECIPES = [
    "resize(40, 56)",
    "resize(40, 56, bilinear)",
    "resize(200, 170)",
    "resize(33, 33, nearest) | bgr",
    "resize(48) | center_crop(40, 40) | scale(1/255) | normalize([0.4, 0.5, 0.6], [0.2, 0.3, 0.4]) | chw",
    "center_crop(100, 100)",
    "random_crop(32, 32, 4) | random_flip",
    "random_resized_crop(48, 48) | random_flip(0.3)",
    "random_resized_crop(24, 40, bilinear, seed=7) | cast(float16)",
    "resize(64) | random_crop(48, 48) | random_flip(seed=2)",
]
STEPS = [
    "list | ragged",
    "list | truncate(2) | pad(2, -1) | cast(int32)",
    "list | pad(longest, 9) | add(1)",
    "list | length",
    "label | one_hot(10)",
    "id | scale(1/3, -0.5)",
    "@index",
    "@valid",
    "@record",
]


class Build:
    """A built source tree."""

    def __init__(self, root):
        self.root = root
        self.folder = root / "build/release"
        self.env = {"PATH": f"{self.folder}/bin:{os.environ['PATH']}", "PYTHONPATH": f"{self.folder}/python"}

    def serve(self, *arguments):
        return Daemon(*arguments, env=self.env)

    def run(self, *command, env=None, **options):
        environment = {**os.environ, **self.env, **(env or {})}
        result = subprocess.run(list(map(str, command)), env=environment, capture_output=True, text=True, **options)
        assert result.returncode == 0, result.stderr
        return result.stdout

    def train(self, daemon, jobs, **env):
        env["TFRD_ADDRESS"] = daemon.address
        return json.loads(self.run(sys.executable, HERE / "trainer.py", input=json.dumps(jobs), env=env))


TODAY = Build(ROOT)


@pytest.fixture(scope="module", params=VERSIONS)
def release(request):
    return Build(ROOT / "build/releases" / request.param)


def pictures():
    rng = np.random.default_rng(1)
    for i in range(24):
        coarse = Image.fromarray(rng.integers(0, 256, (12, 12, 3), np.uint8))
        picture = coarse.resize(tuple(rng.integers(50, 260, 2).tolist()), Image.BICUBIC)
        encoded = io.BytesIO()
        if i % 2:
            picture.convert(["RGB", "L", "P", "RGBA"][i // 2 % 4]).save(encoded, "PNG")
        else:
            mode = ["RGB", "RGB", "L", "CMYK"][i // 2 % 4]
            picture.convert(mode).save(encoded, "JPEG", subsampling=i % 3, progressive=i % 5 == 0)
        yield {"picture": encoded.getvalue()}


@pytest.fixture(scope="module")
def jobs(tmp_path_factory, numbered, large):
    folder = tmp_path_factory.mktemp("sources")
    images = records.write(folder / "images", pictures())
    rows = ({"id": i, "data": bytes([i % 251]) * 40_000} for i in range(4000))
    compressed = records.write_shards(folder / "gzip", rows, 3, "gzip")
    recipes = [f"picture | image | {steps}" for steps in IMAGE_RECIPES]
    recipes += [f"picture | {decode} | resize(30, 30)" for decode in ("image(1)", "image(4)", "image(3, fast)")]
    windows = {"shuffle_buffer": "8MiB", "batch_size": 250, "epochs": 2}
    ranks = {"rank": 5, "world_size": 6, "nodes": 3}
    jobs = {
        "as stored": (numbered, None, {"batch_size": 64, "seed": 3, "epochs": 2}),
        "unshuffled": (numbered, ["id"], {"batch_size": 96, "shuffle": False, "last_batch": "drop"}),
        "steps": (numbered, {step: step for step in STEPS}, {"batch_size": 48, "last_batch": "pad", **ranks}),
        "windows": (large, ["id"], windows),
        "lanes": (large, ["id"], {**windows, **ranks, "seed": 2**63 + 1}),
        "a buffer in records": (large, ["id"], {**windows, "shuffle_buffer": "3000 records"}),
        "gzip": (compressed, ["id"], {**windows, "epochs": 1}),
        "pixels": (images, {recipe: recipe for recipe in recipes}, {"batch_size": 6, "epochs": 2}),
        "uncached pixels": (images, {recipe: recipe for recipe in recipes}, {"batch_size": 6, "cache": False}),
    }
    return {name: dict(zip(("source", "features", "options"), job, strict=True)) for name, job in jobs.items()}


@pytest.fixture(scope="module")
def old_daemon(release):
    with release.serve() as daemon:
        yield daemon


@pytest.fixture(scope="module")
def new_daemon():
    with TODAY.serve() as daemon:
        yield daemon


@pytest.fixture(scope="module")
def reference(release, old_daemon, jobs):
    results = release.train(old_daemon, jobs)
    assert all(len(result["steps"]) > 3 for result in results.values())
    return results


def assert_same(found, expected):
    """Output by output, so that a failure names the first that differs."""
    for name, job in expected.items():
        for number, (step, expected_step) in enumerate(zip(found[name]["steps"], job["steps"], strict=True)):
            for output, digest in expected_step["outputs"].items():
                assert step["outputs"][output] == digest, f"{name}: step {number}: {output}"
    assert found == expected


def test_order_pixels_and_states_are_the_releases(reference, new_daemon, jobs):
    assert_same(TODAY.train(new_daemon, jobs), reference)


def test_the_released_package_works_with_todays_daemon(release, reference, new_daemon, jobs):
    assert_same(release.train(new_daemon, jobs), reference)


def test_todays_package_works_with_the_released_daemon(reference, old_daemon, jobs):
    assert_same(TODAY.train(old_daemon, jobs), reference)


def test_the_released_package_works_with_todays_library(release, reference, new_daemon, jobs, tmp_path):
    shutil.copytree(release.root / "client/python/tfrd", tmp_path / "tfrd")
    (tmp_path / "tfrd/libtfrd.so").symlink_to(TODAY.folder / "client/libtfrd.so")
    assert_same(release.train(new_daemon, jobs, PYTHONPATH=str(tmp_path)), reference)


def test_a_released_state_resumes_at_another_size(release, reference, old_daemon, new_daemon, jobs):
    resumed = {}
    for name, job in jobs.items():
        options = {**job["options"], "batch_size": 7, "rank": 1, "world_size": 2, "nodes": 1, "seed": 99, "epochs": 1}
        resumed[name] = {**job, "options": options, "state": reference[name]["steps"][1]["state"], "steps": 40}
    assert_same(TODAY.train(new_daemon, resumed), release.train(old_daemon, resumed))


@pytest.mark.parametrize("options", [[], ["--shards", "3"], ["--compress", "gzip"]])
def test_released_shards_read_whole_and_pack_the_same(release, old_daemon, new_daemon, tmp_path, options):
    table = tmp_path / "table.csv"
    table.write_text("n,x,word\n" + "".join(f'{i},{i / 8},"w, {i}"\n' for i in range(500)))
    shards = {}
    for name, build in (("old", release), ("new", TODAY)):
        build.run("tfrd", "pack", table, "-o", tmp_path / name / "t", *options)
        shards[name] = {path.name: path.read_bytes() for path in (tmp_path / name).glob("t*")}
    assert shards["old"] and shards["new"] == shards["old"]
    job = {"all": {"source": str(tmp_path / "old")}}
    found = TODAY.train(new_daemon, job)
    assert found["all"]["records"] == 500
    assert_same(found, release.train(old_daemon, job))


def test_the_released_sample_configuration_holds_with_every_setting_on(release, tmp_path):
    release.run("tfrd", "keygen", tmp_path / "key")
    text = (release.root / "conf/tfrd.conf").read_text().replace("/etc/tfrd/key", "key").replace("/data", str(tmp_path))
    text = text.replace("alice, @ml", "0").replace("@ml", "0")
    lines = [line[1:] if line[:1] == "#" and line[1:2] != " " else line for line in text.splitlines()]
    (tmp_path / "conf").write_text("\n".join(lines))
    for build in (release, TODAY):
        build.run("tfrd", "serve", "--config", tmp_path / "conf", "--check")


@pytest.mark.parametrize("newer", ["server", "relay"])
def test_a_released_key_and_configuration_serve_across_releases(release, old_daemon, numbered, tmp_path, newer):
    port = free_port()
    release.run("tfrd", "keygen", tmp_path / "key")
    (tmp_path / "conf").write_text(
        f"[server]\nlisten = 127.0.0.1:{port}\nkey_file = key\n"
        f"[dataset named]\nsource = {numbered}\nallow = @remote\nfeature.x = list | ragged\n"
    )
    expected = release.train(old_daemon, {"job": {"source": numbered, "features": {"x": "list | ragged"}}})
    options = {"address": f"tls://127.0.0.1:{port}", "key_file": str(tmp_path / "key")}
    server, relay = (TODAY, release) if newer == "server" else (release, TODAY)
    env = {"XDG_RUNTIME_DIR": str(tmp_path)}
    with server.serve("--config", tmp_path / "conf") as daemon:
        try:
            assert_same(relay.train(daemon, {"job": {"source": "named", "options": options}}, **env), expected)
        finally:
            for socket in tmp_path.glob("tfrd/*.sock"):
                relay.run("tfrd", "stop", "--socket", socket)


@pytest.mark.parametrize("program", ["client/examples/sum.c", "tests/e2e/c_client.c", HERE / "public_structs.c"])
def test_a_c_program_built_for_the_release_runs_with_todays_library(
    release, old_daemon, new_daemon, numbered, tmp_path, program
):
    library = ["-L", release.folder / "client", "-ltfrd", "-pthread"]
    release.run("cc", release.root / program, "-I", release.root / "client", "-o", tmp_path / "program", *library)
    arguments = [numbered, "id"] if str(program).endswith("sum.c") else [numbered]

    def output(build, daemon):
        env = {"LD_LIBRARY_PATH": str(build.folder / "client"), "TFRD_ADDRESS": daemon.address}
        return sorted(build.run(tmp_path / "program", *arguments, env=env).splitlines())

    expected = output(release, old_daemon)
    assert expected and output(TODAY, new_daemon) == expected
