"""Which fields are the sequences: evident, named, or an error."""

import numpy as np
import pandas as pd
import polars as pl
import pytest
import xarray
import zarr
from helpers import assert_same

import eqloader as eql


def ones(**shapes):
    return {name: np.ones(shape) for name, shape in shapes.items()}


@pytest.mark.parametrize(
    "samples, size",
    [
        ([ones(y=8, tags=1), ones(y=8, tags=2)], 2),
        ([ones(y=40, embedding=64)] * 2, 8),
        ([ones(y=(41, 3), actions=(40, 2))] * 2, 8),
        ([ones(y=(32, 32), channels_first=(2, 32, 32))] * 2, (16, 16)),
        ([ones(y=(8, 8), boxes=(1, 4)), ones(y=(8, 8), boxes=(2, 4))], (4, 4)),
        ([ones(y=30, turned=(3, 3)), ones(y=40, turned=(3, 4))], 2),
    ],
)
def test_doubt_is_an_error_that_fields_settles(samples, size):
    with pytest.raises(ValueError, match=r"could be the sequence.*`sequences=\["):
        eql.windows(samples, size, across=False)
    first = eql.windows(samples, size, across=False, sequences=["y"])[0]
    (other,) = samples[0].keys() - {"y"}
    assert first["y"].shape[: np.size(size)] == tuple(np.atleast_1d(size))
    assert_same(first[other], samples[0][other])


def test_packing_drops_no_array_that_could_be_the_sequence(held):
    samples = [{"ids": [1, 2, 3, 4], "tags": [7] * n} for n in (1, 2, 1)]
    with pytest.raises(ValueError, match="could be the sequence"):
        eql.pack_sequences(held(samples), 4)


def test_named_sequences_are_the_only_ones_packed(held):
    samples = [{"ids": [1, 2, 3, 4], "tags": [7] * n} for n in (1, 2, 1)]
    rows = eql.pack_sequences(held(samples), 4, sequences=["ids"])
    assert sorted(rows[0]) == ["ids", "positions", "segment_ids"]
    assert rows["ids"].tolist() == [[1, 2, 3, 4]] * 3


@pytest.mark.parametrize(
    "options, message",
    [
        ({"across": True, "sequences": "y"}, "a list of names"),
        ({"across": True, "sequences": ["z"]}, "'z' is not among"),
        ({"sequences": ["y"]}, "needs `across`"),
    ],
)
def test_wrong_fields(options, message):
    with pytest.raises((TypeError, KeyError, ValueError), match=message):
        eql.windows([ones(y=4)], 2, **options)


def test_a_small_array_comes_whole_in_a_batch(held):
    samples = [{"y": np.ones(n), "static": np.arange(3) + n} for n in (20, 30)]
    view = eql.windows(held(samples), 10, across=False)
    static = eql.Dataloader(view, 3).batch(None, 0).data["static"]
    assert static.tolist() == [[20, 21, 22], [20, 21, 22], [30, 31, 32]]


def test_times_are_cut_with_their_values():
    samples = [{"x": np.arange(n), "t": np.arange(n).astype("M8[D]")} for n in (5, 7)]
    window = eql.windows(samples, 3, across=False)[2]
    assert window["t"].astype(int).tolist() == window["x"].tolist() == [3, 4, 5]


@pytest.mark.parametrize("frame", [pd.DataFrame, pl.DataFrame])
def test_frames_are_matched_by_name(frame):
    first = frame({"id": [2**24 + 1] * 2, "y": [0.5] * 2, "name": ["a"] * 2})
    second = frame({"name": ["b"] * 3, "y": [1.5] * 3, "id": [2**24 + 3] * 3})
    view = eql.windows([first, second], 2, across=False)
    assert view["id"].tolist() == [[2**24 + 1] * 2, [2**24 + 3] * 2]
    assert view["y"].tolist() == [[0.5] * 2, [1.5] * 2]
    assert list(view[1]["name"]) == ["b", "b"]
    with pytest.raises(ValueError, match="Sample 1 has the fields"):
        eql.windows([first, frame({"y": [1.5] * 3})], 2, across=False)


def test_groups_in_a_list_are_checked_as_single_ones_are(tmp_path):
    group = zarr.open_group(tmp_path / "packed")
    group.create_array("t", data=np.arange(4)).attrs["scale_factor"] = 0.01
    assert eql.windows([group], 2, across=False)[1]["t"].tolist() == [0.02, 0.03]
    square = np.ones((4, 4))
    turned = xarray.Dataset({"a": (("y", "x"), square), "b": (("x", "y"), square)})
    with pytest.raises(ValueError, match="transpose"):
        eql.windows([turned], (2, 2), across=False)


def test_parts_of_other_widths_that_start_with_an_empty_sample(tmp_path):
    narrow = eql.write_store(tmp_path / "a", [np.uint16([]), np.uint16([1, 2])])
    wide = eql.write_store(tmp_path / "b", [np.int32([70_000]), np.int32([3, 4, 5])])
    view = eql.windows(eql.concatenate([narrow, wide]), 2, across=True)
    assert_same(view["tokens"], np.int32([[1, 2], [70_000, 3], [4, 5]]))
