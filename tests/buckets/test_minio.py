"""A real S3 server, which checks signatures, regions and If-Match."""

import json
import re
import subprocess
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
from support import records
from support.daemon import cli, wait_for
from support.epochs import FEATURES, SMALL_WINDOWS, epoch, scans, steps
from support.reading import call_in, column

import tfrd

pytestmark = pytest.mark.usefixtures("daemon", "minio")


@pytest.fixture(scope="module", autouse=True)
def _uploaded(minio_server, large, zipped, numbered):
    for name, folder in {"large": large, "zipped": zipped, "numbered": numbered}.items():
        minio_server.rclone("copy", folder, f"s3:data/{name}")


@pytest.mark.parametrize("name", ["large", "zipped"])
def test_batches_and_states_equal_those_of_a_local_copy(request, serve, name):
    local = epoch(request.getfixturevalue(name))
    with pytest.warns(tfrd.DataWarning, match="tfrd index SOURCE --beside"):
        assert epoch(f"s3://data/{name}/train-*") == local
    cli("index", f"s3://data/{name}", "--beside")
    other_node = serve()
    with tfrd.Loader(f"s3://data/{name}/", FEATURES, **SMALL_WINDOWS) as loader:
        loader.load_state_dict(local[6][2])
        assert list(steps(loader)) == local[7:]
    assert scans(other_node) == 0


def test_an_epoch_goes_on_across_a_restart_of_the_server_and_of_the_daemon(daemon, minio, large):
    local = epoch(large)
    with tfrd.Loader("s3://data/large", FEATURES, **SMALL_WINDOWS, prefetch=1, cache=False) as loader:
        taken = steps(loader)
        seen = [next(taken)]
        daemon.kill()
        daemon.start()
        seen += [next(taken) for _ in range(5)]
        minio.kill()

        def restart():
            try:
                wait_for(lambda: daemon.status()["work"]["retries"], "a retry")
            finally:
                minio.start()

        with ThreadPoolExecutor() as pool:
            restarted = pool.submit(restart)
            seen += taken
            restarted.result()
    assert seen == local


def test_key_names_stay_text(minio, tmp_path):
    names = ["a b+c", "100%25 & <x>=?#", "données'\"", "wild[1]*"]
    for number, name in enumerate(names):
        records.write(tmp_path / "odd" / name / f"{name}.tfrecord", [{"id": number}])
    minio.rclone("copy", tmp_path / "odd", "s3:data/odd")
    for number, name in enumerate(names):
        assert (
            column(f"s3://data/odd/{name}/{name}.tfrecord", "id") == column(f"s3://data/odd/{name}", "id") == [number]
        )
    assert sorted(column("s3://data/odd/**", "id")) == [0, 1, 2, 3]
    cli("index", f"s3://data/odd/{names[1]}", "--beside")


def test_a_wrong_region_mends_itself(monkeypatch):
    monkeypatch.setenv("AWS_REGION", "us-east-1")
    assert column("s3://data/numbered/train@4", "id") == list(range(1000))


def test_mistakes_name_the_url_and_the_remedy(monkeypatch):
    with pytest.raises(tfrd.NotFoundError, match=r"s3://absent/x.*no bucket s3://absent\n  check its name"):
        tfrd.Loader("s3://absent/x")
    with pytest.raises(tfrd.NotFoundError, match=r"no object matches s3://data/numbered/test-\*"):
        tfrd.Loader("s3://data/numbered/test-*")
    monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", "wrong")
    with pytest.raises(
        tfrd.AccessError, match=r"s3://data/numbered.*SignatureDoesNotMatch.*AWS_ACCESS_KEY_ID.*\n  see"
    ):
        tfrd.Loader("s3://data/numbered/")
    monkeypatch.delenv("AWS_ACCESS_KEY_ID")
    with pytest.raises(tfrd.AccessError, match=r"no credentials were found\n  set AWS_ACCESS_KEY_ID"):
        tfrd.Loader("s3://data/numbered/train-00000-of-00004")


def test_a_replaced_object_fails_its_loader_and_is_scanned_again(minio, large, tmp_path):
    minio.rclone("copy", large, "s3:data/changing")
    cli("index", "s3://data/changing", "--beside")
    loader = tfrd.Loader("s3://data/changing", ["id"], shuffle=False, shuffle_buffer="8MiB")
    minio.rclone("copyto", "--ignore-times", f"{large}/train-00004-of-00006", "s3:data/changing/train-00005-of-00006")
    with pytest.raises(tfrd.DataError, match=r"replaced.*\n.*new loader") as caught:
        list(loader)
    assert caught.value.path == "s3://data/changing/train-00005-of-00006"
    assert column("s3://data/changing", "id")[-1] == 9999


def test_the_commands_take_urls(numbered, minio, tmp_path):
    url = "s3://data/numbered/"
    assert cli("head", url, "-n", 300).stdout == cli("head", numbered, "-n", 300).stdout
    assert cli("verify", "s3://data/zipped/train@2").stdout == "2000 good and 0 damaged records in 2 shards\n"
    inspected = cli("inspect", url)
    assert "--beside" in inspected.stderr and call_in(inspected.stdout).records == 1000
    assert "records/s" in cli("bench", url, "--seconds", 0.1).stdout

    cli("pack", url, "-o", tmp_path / "copy" / "train", "--shards", 2)
    assert sorted(column(tmp_path / "copy", "id")) == list(range(1000))
    minio.rclone("rcat", "s3:data/tables/a.csv", input=b"id,x\n1,2\n3,4.5\n")
    cli("pack", "s3://data/tables/a.csv", "-o", tmp_path / "table" / "a")
    assert column(tmp_path / "table", "x") == [2, 4.5]
    minio.rclone("rcat", "s3:data/tables/b.csv", input=b"id,x\n5,6\n")
    cli("pack", "s3://data/tables", "-o", tmp_path / "tables" / "a")
    assert column(tmp_path / "tables", "x") == [2, 4.5, 6]


def test_shards_are_not_written_to_a_url(numbered, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    assert "then upload" in cli("pack", numbered, "-o", "s3://data/out", status=2).stderr
    with pytest.raises(tfrd.UsageError, match="then upload"):
        tfrd.Writer("s3://data/out")
    assert not any(tmp_path.iterdir())


def test_a_tfds_folder(minio, tmp_path):
    for split, numbers in {"train": range(5), "test": range(5, 8)}.items():
        records.write(tmp_path / "tfds" / f"toy-{split}.tfrecord-00000-of-00001", [{"id": i} for i in numbers])
    splits = [{"name": "train", "shardLengths": ["5"]}, {"name": "test", "shardLengths": ["3"]}]
    (tmp_path / "tfds/dataset_info.json").write_text(json.dumps({"name": "toy", "splits": splits}))
    minio.rclone("copy", tmp_path / "tfds", "s3:data/toy/1.0.0")
    assert column("s3://data/toy/1.0.0", "id", split="test+train[:2]") == [5, 6, 7, 0, 1]


def test_the_examples_of_the_manual(minio, numbered, tmp_path, monkeypatch):
    minio.rclone("copy", numbered, "s3:bucket/imagenet")
    minio.rclone("copy", numbered, "s3:public/imagenet")
    minio.rclone("mkdir", "s3:mine")
    monkeypatch.chdir(tmp_path)
    page = (Path(__file__).parents[2] / "docs/buckets.md").read_text()
    examples = re.findall(r"```(sh|python)\n(.*?)```", page, re.DOTALL)
    for language, code in examples:
        if language == "sh":
            subprocess.run(["sh", "-ec", code], check=True, capture_output=True)
        else:
            variables = {"tfrd": tfrd}
            exec(code, variables)
            assert sum(len(batch["label"]) for batch in variables["loader"]) == 1000
    assert len(examples) >= 4
