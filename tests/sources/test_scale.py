"""Work, descriptors and messages do not grow with what need not count."""

import os
import pickle
import sys

import datasets
import h5py
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

import eqloader as eql

TABLES = {
    "Arrow": pa.table,
    "Polars": pl.DataFrame,
    "pandas": lambda own: pa.table(own).to_pandas(types_mapper=pd.ArrowDtype),
    "Hugging Face": lambda own: datasets.Dataset.from_dict(own).shuffle(0),
}


def calls_in(function):
    events = []
    sys.setprofile(lambda _, event, __: events.append(event))
    try:
        function()
    finally:
        sys.setprofile(None)
    return events.count("call") + events.count("c_call")


@pytest.mark.parametrize("kind", TABLES)
def test_no_python_runs_for_each_row_of_a_table(kind, tmp_path):
    count = 30_000
    tokens = [[n] * (1 + n % 3) for n in range(count)]
    texts = list(map(str, range(count)))
    table = TABLES[kind]({"tokens": tokens, "text": texts, "file": [b"x"] * count})
    assert calls_in(lambda: eql.write_store(tmp_path / "store", table)) < count
    for sample in eql.subset(tmp_path / "store", slice(0, None, 997)):
        assert sample["tokens"].tolist() == tokens[int(sample["text"])]
    rows = eql.pack_sequences(eql.as_source(table).select("tokens"), 1024)
    assert calls_in(lambda: rows[:]) < count
    assert rows[:]["tokens"].sum() == sum(map(sum, tokens))


@pytest.mark.skipif(sys.platform != "linux", reason="it looks in /proc")
def test_many_hdf5_files_hold_few_descriptors(tmp_path):
    count = 400
    for number in range(count):
        with h5py.File(tmp_path / f"part-{number:03}.h5", "w") as file:
            file["x"] = [number]
            file["x"].attrs["scale_factor"] = 2.0
    before = len(os.listdir("/proc/self/fd"))
    source = eql.as_source(tmp_path / "*.h5")
    assert source["x"].tolist() == list(range(0, 2 * count, 2))
    assert len(os.listdir("/proc/self/fd")) - before < 300
    assert pickle.loads(pickle.dumps(source))[7] == {"x": 14}
    (tmp_path / "part-000.h5").write_bytes((tmp_path / "part-001.h5").read_bytes())
    with pytest.raises(ValueError, match="has changed"):
        source[0]


def test_a_loader_warns_of_only_a_few_skipped_samples():
    def even(number):
        if number % 2:
            raise eql.Skip("odd")
        return number

    with pytest.warns(UserWarning) as warnings:
        batches = eql.Dataloader(np.arange(100), 10, preprocess=even)()
        assert sum(int(batch.padding.sum()) for batch in batches) == 50
    assert len(warnings) == 10 and "stats().skipped" in str(warnings[-1].message)
    assert len(batches.stats().skipped) == 50


@pytest.mark.parametrize(
    "fail",
    [
        lambda many: eql.as_source({"a": [1]}).select(list(map(str, many))),
        lambda many: eql.split(np.arange(3), many, key=np.uint32([0, 1])),
        lambda many: eql.Buckets(many[::-1]),
    ],
)
def test_a_message_lists_only_a_few_items(fail):
    with pytest.raises((KeyError, ValueError)) as error:
        fail(list(range(1, 5000)))
    assert len(str(error.value)) < 200


@pytest.mark.parametrize("last", ["é", "\udc80"])
def test_a_long_column_of_text_is_the_same_text(last, tmp_path):
    texts = [*map(str, range(70_000)), last]
    store = eql.write_store(tmp_path / "store", {"text": texts})
    assert store[::-1]["text"].tolist() == texts[::-1]
