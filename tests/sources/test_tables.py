"""Tables and lazy arrays are columns, with their names and dtypes."""

import datetime
from pathlib import Path

import datasets
import h5py
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
import tensorstore
import xarray as xr
import zarr
from helpers import Logged, assert_same

import eqloader as eql

# Square, so that a transposed table would pass for one. No float holds these integers.
TABLE = {
    "a": np.int32([2**24 + 1, 2, 3]),
    "b": np.float16([0.5, 1, 2]),
    "c": np.array([True, False, True]),
}
X = np.arange(7 * 7, dtype=np.int16).reshape(7, 7)
DICT = {"x": X, "y": np.arange(7, dtype=np.uint8)}
LISTS = [[1, 2], [3], [], [4, 5, 6]]


def chunked(table):
    return pa.concat_tables([table.slice(0, 1), table.slice(1, 0), table.slice(1)])


@pytest.mark.parametrize(
    "make",
    [pa.table, pa.record_batch, pl.DataFrame, lambda d: chunked(pa.table(d))],
)
def test_a_frame(make, key, tmp_path):
    right = eql.Dataloader(TABLE, 2).batch(key, 0)
    assert_same(eql.Dataloader(make(TABLE), 2).batch(key, 0), right)
    assert_same(eql.write_store(tmp_path / "s", make(TABLE))[:], TABLE)
    assert_same(eql.as_source({"a": make(TABLE)["a"]})[:], {"a": TABLE["a"]})


def test_arrow_s_nested_types(assert_loads, key):
    ragged = [np.int16(row) for row in LISTS] * 2
    cube = np.arange(8 * 6, dtype=np.float32).reshape(8, 2, 3)
    table = pa.table(
        {
            "ragged": pa.array(LISTS * 2, pa.large_list(pa.int16())),
            "cube": pa.array(cube.tolist(), pa.list_(pa.list_(pa.float32(), 3))),
            "tensor": pa.FixedShapeTensorArray.from_numpy_ndarray(cube),
            "point": pa.array([{"x": n} for n in range(8)]),
        }
    )
    same = {
        "ragged": ragged,
        "cube": cube,
        "tensor": cube,
        "point": {"x": np.arange(8)},
    }
    for rule in (eql.Pad(3), eql.Pad(2, truncate=True)):
        assert_loads(chunked(table), same, key, ragged={"ragged": rule})


def hugging_face(columns):
    return datasets.Dataset.from_dict(columns)


@pytest.mark.parametrize("make", [pa.table, pl.DataFrame, hugging_face])
def test_nulls_and_uneven_lists_reach_preprocess_and_no_batch(make):
    rows = {
        "score": [1.5, None],
        "turns": [[[1], [2]], [[1, 2], [3]]],
        "gaps": [[1], [None]],
    }
    source = eql.as_source(make(rows), lists="array")
    seen = []
    note = lambda sample, rng: seen.append(sample) or 0  # noqa: E731
    eql.Dataloader(source, 2, preprocess=note, threads=1).batch(None, 0)
    assert seen[1] == {"score": None, "turns": [[1, 2], [3]], "gaps": [None]}
    assert_same(seen[0]["turns"], np.array([[1], [2]]))
    faults = {"score": "missing", "turns": "different lengths", "gaps": "missing"}
    for name, fault in faults.items():
        with pytest.raises(ValueError, match=f"sample 1, field '{name}' .*{fault}"):
            eql.Dataloader(source.select(name), 2).batch(None, 0)


@pytest.mark.parametrize(
    "make", [dict, pd.DataFrame, pa.table, pl.DataFrame, hugging_face]
)
def test_lists(make):
    def lengths(source):
        loader = eql.Dataloader(
            source,
            3,
            preprocess=lambda s, rng: len(s["ids"] + [9]),
        )
        return loader.batch(None, 0).data.tolist()

    data = make({"ids": [[1, 2], [3], [4, 5, 6]], "n": [0, 1, 2]})
    assert lengths(data) == [3, 2, 4]
    assert lengths(eql.as_source(data, lists="array")) == [2, 1, 3]
    chosen = eql.as_source(data, lists="list")
    assert lengths(chosen.select("ids")) == [3, 2, 4]
    view = eql.concatenate([eql.subset(data, [2, 1, 0])])
    assert lengths(eql.as_source(view, lists="list")) == [4, 2, 3]
    padded = eql.Dataloader(chosen, 3, ragged=eql.Pad(3)).batch(None, 0).data["ids"]
    assert padded.values[1].tolist() == [3, 0, 0]


@pytest.mark.parametrize("make", [pd.DataFrame, pa.table])
def test_categories_are_codes_in_a_batch_and_text_to_python(make):
    def table(values, categories):
        frame = pd.DataFrame({"c": pd.Categorical(values, categories)})
        return make(frame)

    data = table(["b", "a", "b"], ["z", "b", "a"])
    assert eql.Dataloader(data, 3).batch(None, 0).data["c"].tolist() == [1, 2, 1]
    assert eql.as_source(data)[1] == {"c": "a"}
    gap = table(["a", None], ["a"])
    numbers = table([30, 10], [10, 30])
    assert eql.Dataloader(numbers, 2).batch(None, 0).data["c"].tolist() == [30, 10]
    with pytest.raises(ValueError, match="sample 1, field 'c' has a missing"):
        eql.Dataloader(gap, 2).batch(None, 0)
    assert eql.Dataloader(eql.subset(gap, [0]), 1).batch(None, 0).count == 1
    both = eql.concatenate([data, table(["a", "q"], ["q", "a"])])
    assert eql.Dataloader(both, 5).batch(None, 0).data["c"].tolist() == [1, 2, 1, 2, 3]
    assert [sample["c"] for sample in both] == list("babaq")


@pytest.mark.filterwarnings("ignore:Consolidated metadata")
def test_zarr_and_xarray(assert_loads, tmp_path, key):
    dataset = xr.Dataset({"x": (("n", "f"), X), "y": ("n", DICT["y"])})
    dataset.to_zarr(tmp_path / "d.zarr")
    group = zarr.open(tmp_path / "d.zarr", mode="r")
    lazy = xr.open_zarr(tmp_path / "d.zarr", chunks=None)
    for source in (dataset, lazy, group, tmp_path / "d.zarr"):
        assert_loads(source, DICT, key)
    for source in (lazy["x"], group["x"], tmp_path / "d.zarr/x"):
        assert_loads(source, X, key)
    assert_same(eql.write_store(tmp_path / "s", group)[:], DICT)

    crossed = dataset.assign(x=dataset["x"].T)
    crossed.to_zarr(tmp_path / "crossed.zarr")
    for source in (crossed, tmp_path / "crossed.zarr"):
        with pytest.raises(ValueError, match="transpose"):
            eql.as_source(source)
    dataset.to_zarr(tmp_path / "packed.zarr", encoding={"x": {"add_offset": 1}})
    unpacked = eql.as_source(zarr.open(tmp_path / "packed.zarr"))["x"]
    assert_same(unpacked, xr.open_zarr(tmp_path / "packed.zarr")["x"].values)
    gaps = xr.Dataset({"x": (("n", "f"), [[1.0, np.nan]])}, coords={"f": [7, 8]})
    encoding = {"x": {"dtype": "int16", "_FillValue": -9}}
    gaps.to_zarr(tmp_path / "gaps.zarr", encoding=encoding)
    sample = eql.as_source(tmp_path / "gaps.zarr")[0]
    assert_same(sample, {"x": np.float32([1, np.nan])})


def test_tensorstore(assert_loads, key):
    assert_loads(tensorstore.array(X), X, key)
    assert_loads(tensorstore.array(X)[2:, 1:], X[2:, 1:], key)


def test_records_on_disk_are_fields(assert_loads, tmp_path, key):
    records = np.array(
        list(zip(X, DICT["y"], strict=True)), [("x", "i2", 7), ("y", "u1")]
    )
    with h5py.File(tmp_path / "data.h5", "w") as file:
        file["records"] = records
        assert_loads(file["records"], DICT, key)


def test_a_table_that_we_do_not_know_is_refused():
    class ByPosition(Logged):
        columns = ("a", "b")

        def __getitem__(self, item):
            return np.zeros(self.length)

    class ByName(ByPosition):
        def __getitem__(self, item):
            return {"a": np.zeros(3), "b": np.zeros(3)}[item]

    class AsArray(ByPosition):
        shape = (3, 2)
        __array__ = None

    class OfSamples(ByPosition):
        def __getitem__(self, index):
            return np.zeros(2), index

    for kind in (ByPosition, ByName, AsArray):
        with pytest.raises(TypeError, match="has named columns"):
            eql.as_source(kind(3))
    assert eql.as_source(OfSamples(3))[2][1] == 2


def test_polars_categories_and_objects():
    frame = pl.DataFrame({"c": ["dog", "cat"]})
    ordered = frame.cast(pl.Enum(["cat", "dog"]))
    assert eql.Dataloader(ordered, 2).batch(None, 0).data["c"].tolist() == [1, 0]
    with pytest.raises(ValueError, match="Enum"):
        eql.Dataloader(frame.cast(pl.Categorical), 2)
    objects = pl.DataFrame({"a": pl.Series([np.ones(2)] * 2, dtype=pl.Object)})
    assert_same(eql.as_source(objects)[:], {"a": np.ones((2, 2))})


def test_python_s_objects_stay_as_they_are():
    sample = {"path": Path("a"), "day": datetime.date(2020, 1, 1)}
    got = eql.as_source({name: [value] * 2 for name, value in sample.items()})[1]
    assert got == sample and type(got["day"]) is datetime.date


def test_lists_in_a_dataset_that_stands_for_a_column():
    table = hugging_face({"ids": [[1, 2], [3, 4]], "score": [1.0, None]})

    def kinds(data, pick):
        seen = []
        note = lambda sample, rng: seen.append(type(pick(sample))) or 0  # noqa: E731
        eql.Dataloader(data, 2, preprocess=note, prefetch=0).batch(None, 0)
        return set(seen)

    inner = eql.as_source(table, lists="list")
    assert kinds({"t": inner}, lambda s: s["t"]["ids"]) == {list}
    both = eql.as_source({"t": table}, lists="array")
    assert kinds(both, lambda s: s["t"]["score"]) == {np.float64, type(None)}
    column = {"ids": table["ids"]}
    assert kinds(column, lambda s: s["ids"]) == {list}
    assert kinds(eql.as_source(column, lists="array"), lambda s: s["ids"]) == {
        np.ndarray
    }
    frame = table.data.table.to_pandas(types_mapper=pd.ArrowDtype)
    assert kinds(eql.as_source(frame, lists="list"), lambda s: s["ids"]) == {list}
