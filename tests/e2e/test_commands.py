"""inspect, head, verify, index and bench."""

import io
import json
import os
import subprocess
import sys
from pathlib import Path

import pytest
from PIL import Image
from support import records
from support.daemon import cli
from support.reading import call_in

COMMANDS = ["inspect", "head", "verify", "index", "pack", "preview", "bench", "serve", "status", "stop", "keygen"]


@pytest.mark.parametrize("command", COMMANDS)
def test_every_command_has_help_and_refuses_misuse(command):
    assert cli(command, "--help").stdout.startswith(f"usage: tfrd {command}")
    assert "--no-such-option" in cli(command, "--no-such-option", status=2).stderr
    assert command in cli("--help").stdout


@pytest.fixture
def varied(tmp_path):
    def image(side, format):
        file = io.BytesIO()
        Image.new("RGB", (side, 9)).save(file, format)
        return file.getvalue()

    rows = (
        records.example(
            {
                "photo": image(8 + i, "JPEG"),
                "mask": image(4, "PNG"),
                'it\'s "odd" | \\': "héllo",
                "tensor": b"\x08\x04\x12\x04\x12\x02\x08\x02\x22\x02ab",
                "blob": bytes([i, 0, 255]),
                "tokens": list(range(i)),
                "score": 0.1 if i else None,
            },
            {"tokens": [[1, 2]] * i},
        )
        for i in range(3)
    )
    return records.write(tmp_path / "a b", rows, "gzip")


def test_inspect_recognises_content_and_its_call_runs(daemon, varied):
    output = cli("inspect", varied).stdout
    for words in ("JPEG 9 x 8..10 x 3", "PNG 9 x 4 x 3", "text", "serialised tensors of uint8 [2]", "gzip"):
        assert words in output
    (batch,) = call_in(output)
    assert len(batch) == 8 and batch["photo"].shape == (3, 224, 224, 3) and batch["tensor"].tolist() == [[97, 98]] * 3
    report = json.loads(cli("inspect", varied, "--json").stdout)
    assert report["records"] == 3 and report["loader"] in output
    assert {key["key"]: key.get("content") for key in report["keys"]}["photo"] == "jpeg"


@pytest.mark.filterwarnings("ignore::tfrd.DataWarning")
def test_the_call_also_runs_for_damaged_files_and_other_records(daemon, tmp_path):
    path = Path(records.write(tmp_path / "a", [b"\xffone", b"\xfftwo"]))
    path.write_bytes(path.read_bytes()[:-1])
    assert [batch["record"].tolist() for batch in call_in(cli("inspect", path).stdout)] == [[b"\xffone"]]


def test_head_prints_json_lines_without_reading_on(varied, tmp_path):
    first, second = map(json.loads, cli("head", varied, "-n", 2).stdout.splitlines())
    assert (first["score"], second["score"], second["tokens[]"]) == (None, 0.1, [[1, 2]])
    assert first["blob"] == {"bytes": 3, "base64": "AAD/"} and first['it\'s "odd" | \\'] == "héllo"
    path = Path(records.write(tmp_path / "cut", [{"a": 1}, {"a": 2}]))
    path.write_bytes(path.read_bytes()[:-1])
    assert cli("head", path, "-n", 1).stdout == '{"a": 1}\n'
    assert "record 1" in cli("head", path, status=1).stderr
    assert not os.listdir(os.environ["XDG_CACHE_HOME"])


def test_verify_reads_on_past_a_file_that_is_no_shard(numbered, tmp_path):
    assert cli("verify", numbered).stdout == "1000 good and 0 damaged records in 4 shards\n"
    (tmp_path / "page").write_text("<html></html>")
    output = cli("verify", tmp_path / "page", numbered, status=1).stdout
    assert "HTML" in output and "1000 good" in output


def test_index_spares_the_daemon_its_scan(serve, numbered):
    assert "4 needed a scan" in cli("index", numbered).stdout
    daemon = serve(env={"XDG_CACHE_HOME": os.environ["XDG_CACHE_HOME"]})
    output = cli("bench", numbered, "-f", "x=id | cast(int32)", "--seconds", 0.05).stdout
    assert "records/s" in output and "limited by" in output and "CPU seconds" in output
    assert daemon.status()["work"]["shards_scanned"] == 0


def test_bench_and_preview_take_indices_and_a_ranks_share(daemon, digits, tmp_path):
    def sheet(*options):
        cli("preview", digits, "-f", "image | raw(uint8) | reshape(28, 28)", "-o", tmp_path / "sheet.png", *options)
        return (tmp_path / "sheet.png").read_bytes()

    second_rank = sheet("--shuffle", "false", "-b", 50, "--rank", 3, "--world-size", 4, "--replicas", 2)
    assert second_rank == sheet("--indices", ",".join(map(str, range(50, 100))), "-b", 50) != sheet("-b", 50)
    assert "an epoch of 3 records" in cli("bench", digits, "--indices", "7,7,2", "--seconds", 0.01).stdout
    for wrong in ("", "1,", "1;2", "9" * 30):
        assert "--indices takes" in cli("bench", digits, "--indices", wrong, status=2).stderr


def test_head_and_pack_choose_with_an_index_from_elsewhere(numbered, tmp_path):
    cli("index", numbered, "--index", tmp_path / "index")
    for command in (["head"], ["pack", "-o", tmp_path / "out", "--force"]):
        assert "no index is stored" in cli(*command, numbered, "--split", "[:2]", "--index", tmp_path / "none").stderr
        assert cli(*command, numbered, "--split", "[:2]", "--index", tmp_path / "index").stderr == ""


def test_the_numpy_example_learns(daemon, digits):
    example = Path(__file__).parents[2] / "client/examples/softmax_numpy.py"
    output = subprocess.check_output([sys.executable, example, digits], text=True)
    assert output.endswith("accuracy 1.000\n")
