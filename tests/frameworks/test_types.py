"""bfloat16 in NumPy, PyTorch and TensorFlow, and the steps that have a twin in those or in xxhash."""

import sys

import ml_dtypes
import numpy as np
import pytest
import tensorflow as tf
import torch
import xxhash
from support import records
from support.reading import array

import tfrd
import tfrd.tensorflow
import tfrd.torch

pytestmark = pytest.mark.usefixtures("daemon")
RANDOM = np.random.default_rng(2)
BITS = RANDOM.integers(1 << 32, size=(8, 2000), dtype=np.uint32)
BITS[:4] = BITS[:4] & 0xFFFF0000 | 0x8000  # halfway between two bfloat16
FLOATS = np.nan_to_num(BITS.view(np.float32), nan=np.inf, posinf=np.inf)
INTEGERS = RANDOM.integers(-(2**63), 2**63, (8, 50)) >> RANDOM.integers(64, size=(8, 50))
FEATURES = {"x": "x | raw(float32) | cast(bfloat16)", "n": "n | cast(bfloat16)", "r": "n | ragged | cast(bfloat16)"}


@pytest.fixture
def source(tmp_path):
    rows = zip(FLOATS, INTEGERS, strict=True)
    return records.write(tmp_path / "data", [{"x": x.tobytes(), "n": n.tolist()} for x, n in rows])


def test_numpy_gets_the_bfloat16_of_ml_dtypes(source):
    found = array(source, FEATURES["x"])
    assert found.dtype == ml_dtypes.bfloat16 and found.tobytes() == FLOATS.astype(ml_dtypes.bfloat16).tobytes()
    assert (array(source, FEATURES["x"] + " | cast(float32)") == found.astype(np.float32)).all()
    assert array(source, "n | cast(bfloat16) | pad(51, nan)")[0, 50].view(np.uint16) == 0x7FC0


@pytest.mark.parametrize("has_ml_dtypes", [True, False])
def test_torch_gets_its_own_bfloat16(source, monkeypatch, has_ml_dtypes):
    if not has_ml_dtypes:
        monkeypatch.setitem(sys.modules, "ml_dtypes", None)
    for batch in tfrd.torch.Loader(source, FEATURES, batch_size=8, shuffle=False, epochs=2):
        assert batch["x"].dtype == torch.bfloat16 and torch.equal(batch["x"], torch.from_numpy(FLOATS).bfloat16())
        assert torch.equal(batch["n"], torch.from_numpy(INTEGERS).bfloat16())
        assert torch.equal(batch["r"].values, batch["n"].flatten())


def test_tensorflow_gets_its_own_bfloat16(source):
    (batch,) = tfrd.tensorflow.dataset(source, FEATURES, batch_size=8, shuffle=False)
    assert batch["x"].dtype == batch["r"].dtype == tf.bfloat16
    assert batch["x"].numpy().tobytes() == FLOATS.astype(ml_dtypes.bfloat16).tobytes()


def test_hash_is_that_of_the_xxhash_package(source):
    assert array(source, "x | hash(1000003)").tolist() == [xxhash.xxh3_64_intdigest(x) % 1000003 for x in FLOATS]
    wanted = [[xxhash.xxh3_64_intdigest(n.tobytes()) % 97 for n in row] for row in INTEGERS]
    assert array(source, "n | hash(97)").tolist() == wanted
