"""A source states its fields' types without reading samples."""

import h5py
import jax
import numpy as np
import pytest
from helpers import Logged

import eqloader as eql
from eqloader._core.fields import UNKNOWN_TYPE, FieldType


def kind(dtype, *shape):
    return FieldType(np.dtype(dtype), shape)


def types_of(data):
    return eql.as_source(data)._info.types


BOXES = [np.ones((n, 4), np.float32) for n in (0, 2, 1)]
STORED = {
    "pixels": kind("u1", 2, 3),
    "boxes": kind("f4", None, 4),
    "jpeg": UNKNOWN_TYPE,
    "text": UNKNOWN_TYPE,
}


@pytest.fixture(scope="module")
def store(tmp_path_factory):
    data = {
        "pixels": np.zeros((3, 2, 3), np.uint8),
        "boxes": BOXES,
        "jpeg": [b"a", b"bb", b""],
        "text": ["a", "bb", ""],
    }
    return eql.write_store(tmp_path_factory.mktemp("types") / "store", data)


def test_arrays():
    assert types_of(np.zeros((5, 2), "f2")) == kind("f2", 2)
    nested = {"a": (jax.numpy.zeros(5, "int32"), [0.5] * 5)}
    assert types_of(nested) == {"a": (kind("i4"), kind("f8"))}
    assert types_of(eql.windows(np.zeros((9, 2), "i2"), 3)) == kind("i2", 3, 2)


def test_a_padded_column():
    padded = eql.Padded(np.zeros((5, 3), "i2"), np.zeros((5, 3), bool))
    assert types_of(padded) == eql.Padded(kind("i2", 3), kind(bool, 3))


def test_a_store(store):
    assert store._info.types == STORED
    assert types_of({"x": store["boxes"]}) == {"x": STORED["boxes"]}


@pytest.mark.parametrize(
    "column, expected",
    [
        (BOXES, kind("f4", None, 4)),
        ([[], [1, 2], [3]], kind("i8", None)),
        ([np.zeros(0, "f4"), np.zeros(0, "f8")], kind("f8", None)),
        ([np.float32(1), np.float64(2)], kind("f4")),
        ([b"a", b"bb"], UNKNOWN_TYPE),
    ],
)
def test_a_column_of_objects(column, expected):
    assert types_of({"x": column}) == {"x": expected}


def test_h5py(tmp_path):
    with h5py.File(tmp_path / "data.h5", "w") as file:
        file["fixed"] = np.zeros((2, 5), "f4")
        file["text"] = ["a", "bb"]
        file.create_dataset("vectors", (2,), np.dtype(("i2", (3,))))
        ragged = file.create_dataset("ragged", (2,), h5py.vlen_dtype(np.int32))
        ragged[1] = [1, 2, 3]
    with h5py.File(tmp_path / "data.h5") as file:
        assert types_of(file) == {
            "fixed": kind("f4", 5),
            "text": UNKNOWN_TYPE,
            "vectors": kind("i2", 3),
            "ragged": kind("i4", None),
        }


def test_subsets_and_selections(store):
    view = eql.subset(store, [2, 0])
    assert view._info.types == STORED
    for source in (store, view, eql.concatenate([store, view])):
        selected = source.select("boxes")
        assert selected._info.is_plain
        assert selected._info.types == {"boxes": STORED["boxes"]}


@pytest.mark.parametrize(
    "parts, expected",
    [
        ([np.zeros((2, 3), "u1"), np.zeros((1, 3), "i2")], kind("i2", 3)),
        ([np.zeros((2, 3), "f4"), np.zeros((1, 5), "f4")], kind("f4", None)),
        ([np.zeros((1, 2, 4), "f4"), BOXES], kind("f4", None, 4)),
        ([[[], []], BOXES], kind("f4", None, 4)),
        ([[], np.zeros(2, "i1")], kind("i1")),
        ([np.zeros(2, "i1"), Logged(2)], UNKNOWN_TYPE),
    ],
)
def test_a_concatenation_covers_every_part(parts, expected):
    whole = eql.concatenate([{"x": part} for part in parts])
    assert whole._info.types == {"x": expected}


def test_a_dataset_as_a_column(store):
    source = eql.as_source({"inner": eql.subset(store, [1]), "y": np.zeros(1, "i1")})
    assert source._info.is_plain
    assert source._info.types == {"inner": STORED, "y": kind("i1")}


def test_user_code_is_not_called_to_find_out():
    dataset = Logged(3)
    columns = eql.as_source({"x": dataset, "y": np.zeros(3, "i1")})
    assert not columns._info.is_plain
    assert columns._info.types == {"x": UNKNOWN_TYPE, "y": kind("i1")}
    assert types_of(dataset) == UNKNOWN_TYPE
    assert dataset.read == []


def test_views_of_samples_have_no_known_types():
    samples = [{"x": 1, "y": 2}]
    selection = eql.as_source(samples).select("x")
    mixed = eql.concatenate([{"x": np.arange(2)}, selection])
    for view in (selection, mixed, eql.subset(samples, [0])):
        assert not view._info.is_plain
        assert view._info.types == UNKNOWN_TYPE


def test_an_empty_view_has_its_fields(store):
    nothing = eql.subset(store, [])[:]
    assert (nothing["boxes"].shape, nothing["boxes"].dtype) == ((0,), object)
