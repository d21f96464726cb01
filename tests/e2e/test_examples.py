"""Runs the examples of the pages that have no test file of their own topic, from the pages themselves."""

import gzip
import re
import struct
import subprocess
from pathlib import Path

import numpy as np
import pytest
from PIL import Image
from support import records
from support.daemon import cli, free_port

import tfrd

ROOT = Path(__file__).parents[2]


@pytest.fixture(autouse=True)
def _in_a_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def examples(page, language):
    """The blocks of that language. Those with none show output."""
    blocks = re.findall(r"^```(\w*)\n(.*?)^```", (ROOT / page).read_text(), re.DOTALL | re.MULTILINE)
    return [code for own, code in blocks if own == language]


def shell(code, status=0):
    result = subprocess.run(["bash", "-ec", code], capture_output=True, text=True, check=False)
    assert result.returncode == status, result.stderr
    return result.stdout


def write_digits(key):
    records.write_shards("data", [{key: bytes([i]) * 784, "label": i % 10} for i in range(100)])


def write_photos(*folders):
    for folder in folders:
        Path(folder).mkdir(parents=True)
        for i in range(3):
            Image.new("RGB", (30 + i, 40), "red").save(f"{folder}/{i}.jpg")


def test_the_readme(own_daemon):
    write_digits("image_raw")
    steps = []
    exec(examples("README.md", "python")[0], {"step": lambda *arrays: steps.append([array.shape for array in arrays])})
    assert steps == [[(100, 28, 28), (100,)]] * 10


def test_the_loader(daemon, capsys):
    write_digits("image")
    variables = {}
    for code in examples("docs/loader.md", "python"):
        exec(code, variables)
    assert capsys.readouterr().out.splitlines() == [f"{e} ({n}, 784) ({n},)" for e in (0, 1) for n in (64, 36)]
    assert variables["state"]["epoch"] == variables["loader"].epoch == 2


def test_images(daemon):
    write_photos("photos/a")
    cli("pack", "photos", "-o", "data/train")
    (code,) = examples("docs/images.md", "sh")
    assert "3 records" in shell(code) and Image.open("sheet.png").height >= 224


def test_the_error_of_an_expression(daemon):
    records.write("data", [{"image_raw": bytes(3136)}])
    with pytest.raises(tfrd.UsageError) as raised:
        tfrd.Loader("data", {"image": "image_raw | raw(uint8) | reshape(28, 28)"})
    assert [f"{raised.value}\n"] == examples("docs/features.md", "")


def test_damage(daemon):
    write_digits("image")
    shard = Path("data/train-00003-of-00004")
    shard.write_bytes(shard.read_bytes()[:-100])
    (code,) = examples("docs/damage.md", "sh")
    verify, pack = code.splitlines()
    assert "99 good and 1 damaged" in shell(verify, status=1)
    shell(pack)
    assert tfrd.Loader("clean").records == 99

    with pytest.raises(tfrd.DataError) as raised:
        tfrd.Loader("data/")
    (shown,) = examples("docs/damage.md", "")
    assert re.sub(r"\d+", "N", f"{raised.value}\n").endswith(re.sub(r"\d+", "N", shown))


def test_indexing(daemon):
    write_digits("image")
    shell(*examples("docs/indexing.md", "sh"))
    variables = {"tfrd": tfrd}
    exec(*examples("docs/indexing.md", "python"), variables)
    assert variables["loader"].records == 100 and daemon.status()["work"]["shards_scanned"] == 0


def write_inputs_of_pack():
    for name in ("table.csv", "input.csv", "exported/part-0.csv", "exported/part-1.csv"):
        Path(name).parent.mkdir(exist_ok=True)
        Path(name).write_text("a,b,c,d\n1,2,0.5,1.5\n")
    Path("sales.csv").write_text("price,time,paid\n$2.50,1700000001.5,yes\ntotal: $2.50\n")
    Path("data_batch_1.bin").write_bytes(bytes(3073))
    Path("images-idx3-ubyte.gz").write_bytes(gzip.compress(struct.pack(">4I", 0x803, 2, 28, 28) + bytes(2 * 784)))
    np.save("labels.npy", np.arange(2))
    records.write("big.tfrecord", [{"id": i} for i in range(64)])


def test_each_command_that_writes_shards(daemon):
    write_inputs_of_pack()
    write_photos("photos/train/cat", "photos/train/dog", "photos/val/dog")
    for code in examples("docs/packing.md", "sh"):
        for line in code.splitlines():
            source = re.search(r"-o (\S+)", line)[1] + "-*"
            shell(f"rm -f {source}; {line}")
            assert tfrd.Loader(source).records > 0
    assert tfrd.Loader("out/val-*", ["label"]).peek()["label"].tolist() == [1, 1, 1]


def test_the_writer(daemon):
    arrays = np.arange(12, dtype=np.uint8).reshape(3, 2, 2)
    serialised = records.example({"label": 5, "image": bytes(4)})
    variables = {"tfrd": tfrd, "array": arrays[0], "arrays": arrays, "labels": np.arange(3), "serialised": serialised}
    exec(examples("docs/packing.md", "python")[0], variables)
    batch = tfrd.Loader("out/", {"label": "label", "image": "image | raw(uint8)"}, shuffle=False).peek()
    assert batch["label"].tolist() == [3, 0, 1, 2, 5] and batch["image"][3].tolist() == [8, 9, 10, 11]


def test_the_status_and_the_stop(daemon):
    assert "memory" in shell(examples("docs/operations.md", "sh")[0])
    assert daemon.process.wait() == 0


def test_remote_fetching(serve, own_daemon, tmp_path):
    """With this folder and loopback in place of the page's machines."""
    write_digits("image")
    cli("keygen", "key")
    address = f"127.0.0.1:{free_port()}"
    (configuration,) = examples("docs/operations.md", "ini")
    for theirs, ours in {"0.0.0.0:7433": address, "/etc/tfrd": tmp_path, "/data/mnist": tmp_path / "data"}.items():
        assert theirs in configuration
        configuration = configuration.replace(theirs, str(ours))
    Path("conf").write_text(configuration)
    serve("--config", "conf")
    (code,) = examples("docs/operations.md", "python")
    assert "storage:7433" in code
    assert eval(code.replace("storage:7433", address), {"tfrd": tfrd, "features": ["label"]}).records == 100


def test_a_service_for_buckets(tmp_path):
    (configuration,) = examples("docs/buckets.md", "ini")
    Path("credentials").write_text("AWS_EC2_METADATA_DISABLED=true\n")
    Path("conf").write_text(configuration.replace("/etc/tfrd", str(tmp_path)).replace("@research", "@0"))
    cli("serve", "--config", "conf", "--check")
