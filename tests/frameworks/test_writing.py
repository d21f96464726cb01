"""Writer.write_columns from pandas and Arrow, read back by TensorFlow."""

import datetime
import decimal
import os
import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import tfrd

DAY = datetime.datetime(1970, 1, 2)
TABLE = pa.table(
    {
        "id": pa.array([2**62 + 1, None, -3]),
        "x": pa.array([0.5, None, 2.5]),
        "flag": [True, False, None],
        "text": ["é", None, ""],
        "kind": pa.array(["a", "b", None]).dictionary_encode(),
        "tokens": pa.array([[1, 2], None, []], pa.list_(pa.int32())),
        "words": [["a", "b"], ["c"], None],
        "user": [{"age": 30, "name": "Ann"}, {"age": None, "name": "Bo"}, None],
        "when": pa.array([DAY, None, DAY], pa.timestamp("s", "Europe/Paris")),
        "nothing": pa.nulls(3),
    }
)
ROWS = [
    {"id": [2**62 + 1], "x": [0.5], "flag": [1], "text": ["é".encode()], "kind": [b"a"], "tokens": [1, 2]}
    | {"words": [b"a", b"b"], "user/age": [30], "user/name": [b"Ann"], "when": [86400]},
    {"flag": [0], "kind": [b"b"], "words": [b"c"], "user/name": [b"Bo"]},
    {"id": [-3], "x": [2.5], "text": [b""], "tokens": [], "when": [86400]},
]


@pytest.fixture
def through_tensorflow(tmp_path):
    import tensorflow as tf

    def values(feature):
        return list(getattr(feature, feature.WhichOneof("kind")).value)

    def write_and_read(table):
        with tfrd.Writer(tmp_path / "out.tfrecord", force=True) as writer:
            writer.write_columns(table)
        stored = tf.data.TFRecordDataset(str(tmp_path / "out.tfrecord")).as_numpy_iterator()
        examples = [tf.train.Example.FromString(record).features.feature for record in stored]
        return [{key: values(feature) for key, feature in example.items()} for example in examples]

    return write_and_read


def test_arrow_keeps_its_nulls_lists_and_structs(through_tensorflow):
    assert through_tensorflow(TABLE) == through_tensorflow(TABLE.to_batches()[0]) == ROWS
    assert through_tensorflow(TABLE.slice(1)) == ROWS[1:]
    assert through_tensorflow(pa.concat_tables([TABLE.slice(2), TABLE.slice(0, 0), TABLE])) == ROWS[2:] + ROWS
    assert through_tensorflow(TABLE.slice(0, 0)) == []
    more = {
        "box": pa.array([[[1, 2], [3, 4]], [[5, 6]]]),
        "fixed": pa.array([[0.5, 1.5], None], pa.list_(pa.float32(), 2)),
        "items": [[{"n": 1}, {"n": 2}], []],
        "price": [decimal.Decimal("2.50"), None],
        "day": [DAY.date(), None],
        "view": pa.array(["a", None], pa.string_view()),
    }
    assert through_tensorflow(pa.table(more)) == [
        {"box": [1, 2, 3, 4], "fixed": [0.5, 1.5], "items/n": [1, 2], "price": [2.5], "day": [1], "view": [b"a"]},
        {"box": [5, 6], "items/n": []},
    ]
    for refused, words in (([[1, None]], "null"), ([[[1], [2, 3]]], "unlike lengths")):
        with pytest.raises(tfrd.UsageError, match=words):
            through_tensorflow(pa.table({"a": refused}))


def test_a_data_frame_gives_the_same_whatever_holds_its_columns(through_tensorflow):
    assert through_tensorflow(TABLE.to_pandas(types_mapper=pd.ArrowDtype)) == ROWS
    nullable = {pa.int64(): pd.Int64Dtype(), pa.bool_(): pd.BooleanDtype()}
    assert through_tensorflow(TABLE.to_pandas(types_mapper=nullable.get).set_axis([5, 5, 0])) == ROWS
    frame = pd.DataFrame({"n": [1.0, None], "s": pd.Series(["a", np.nan], dtype=object), "l": [[1, 2], [3]]})
    assert through_tensorflow(frame) == [{"n": [1.0], "s": [b"a"], "l": [1, 2]}, {"l": [3]}]
    with pytest.warns(tfrd.DataWarning, match="Int64"):
        through_tensorflow(pd.DataFrame({"id": [123456789, None]}))


def test_a_named_index_is_written_with_the_columns(through_tensorflow):
    frame = pd.DataFrame({"shop": ["a", "b"], "day": [3, 4], "n": [5, 6]})
    rows = through_tensorflow(frame)
    assert through_tensorflow(frame.groupby(["shop", "day"]).sum()) == rows
    assert through_tensorflow(frame.set_index("day")) == through_tensorflow(frame.set_index("day", drop=False)) == rows


def test_an_unnamed_index_is_not_dropped_in_silence(through_tensorflow):
    with pytest.warns(tfrd.DataWarning, match="rename_axis") as seen:
        assert through_tensorflow(pd.DataFrame({"n": [5]}, index=[DAY])) == [{"n": [5]}]
    assert seen[0].filename == __file__


def test_the_dates_and_decimals_that_pandas_makes_of_arrows_are_written_alike(through_tensorflow):
    prices, ids = [decimal.Decimal("2.50"), None], [decimal.Decimal(2**62 + 1), None]
    table = pa.table({"day": [DAY.date(), None], "price": prices, "id": ids})
    rows = [{"day": [1], "price": [2.5], "id": [2**62 + 1]}, {}]
    assert through_tensorflow(table.to_pandas()) == through_tensorflow(table) == rows


def test_the_times_of_one_key_have_one_unit(tmp_path):
    with tfrd.Writer(tmp_path / "out.tfrecord") as writer:
        writer.write_columns({"t": np.array([DAY], "datetime64[s]")})
        writer.write_columns({"t": pa.array([DAY], pa.timestamp("s"))})
        for other in (pd.Series([DAY]).dt.as_unit("ms"), pa.array([DAY], pa.timestamp("ns")), pa.array([DAY.date()])):
            with pytest.raises(tfrd.UsageError, match="one unit"):
                writer.write_columns({"t": other})


def test_decimals_keep_their_digits_or_say_that_they_do_not(through_tensorflow):
    whole = pa.decimal128(38, 0)
    assert through_tensorflow(pa.table({"id": pa.array([2**62 + 1], whole)})) == [{"id": [2**62 + 1]}]
    with pytest.raises(tfrd.UsageError, match="int64"):
        through_tensorflow(pa.table({"id": pa.array([2**63], whole)}))
    with pytest.warns(tfrd.DataWarning) as seen:
        through_tensorflow(pa.table({"price": [decimal.Decimal("19.99")], "total": [decimal.Decimal("1234567.89")]}))
    assert [str(warning.message).split('"')[1] for warning in seen] == ["total"]


def test_the_manual_converts_parquet_that_is_larger_than_the_memory_allowed(tmp_path, daemon):
    limit, groups, rows = 256 << 20, 40, 2048
    values = pa.array(np.random.default_rng(0).integers(0, 1 << 62, rows * 512))
    group = pa.table({"id": np.arange(rows), "x": pa.FixedSizeListArray.from_arrays(values, 512)})
    with pq.ParquetWriter(tmp_path / "clicks.parquet", group.schema, compression="none", use_dictionary=False) as file:
        for _ in range(groups):
            file.write_table(group)
    assert (tmp_path / "clicks.parquet").stat().st_size > limit

    manual = (Path(__file__).parents[2] / "docs/packing.md").read_text()
    (recipe,) = (code for code in re.findall(r"```python\n(.*?)```", manual, re.DOTALL) if "parquet" in code)
    assert len(recipe.splitlines()) == 3

    def run_under_limit(code):
        """The limit counts what is reserved too, so Arrow gets the allocator that reserves least."""
        program = f"import resource; resource.setrlimit(resource.RLIMIT_DATA, ({limit}, {limit}))\n"
        program += f"import pyarrow.parquet, tfrd\n{code}"
        env = os.environ | {"ARROW_DEFAULT_MEMORY_POOL": "system", "OMP_NUM_THREADS": "1"}
        return subprocess.run([sys.executable, "-c", program], cwd=tmp_path, env=env, capture_output=True, text=True)

    assert "MemoryError" in run_under_limit("pyarrow.parquet.ParquetFile('clicks.parquet').read()").stderr
    converted = run_under_limit(recipe)
    assert converted.returncode == 0, converted.stderr
    assert tfrd.Loader(tmp_path / "out", {"id": "id"}).records == groups * rows
