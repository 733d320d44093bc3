"""Parquet files."""

import decimal

import numpy as np
import pyarrow as pa
import pytest
from downloads import parquet_file
from helpers import assert_same, encode, photo
from pyarrow import parquet

import eqloader as eql
from eqloader import formats

X = np.arange(3 * 4, dtype=np.uint8).reshape(3, 2, 2)
Y = np.int32([2, 0, 1])
JPEGS = [encode(photo(30, 40, n)) for n in range(3)]


def test_parquet(pack, tmp_path):
    table = pa.table(
        {
            "image": [
                {"bytes": data, "path": f"{n}.jpg"} for n, data in enumerate(JPEGS)
            ],
            "Kind": ["c", "a", "b"],
            "x": pa.array(X.tolist(), pa.list_(pa.list_(pa.uint8()))),
            "tokens": pa.array([[], [1], [2, 3]], pa.list_(pa.int16())),
            "gaps": [1, None, 2],
        }
    )
    (tmp_path / "p").mkdir()
    parquet.write_table(table[:2], tmp_path / "p/0.parquet")
    parquet.write_table(table[2:], tmp_path / "p/1.parquet")
    store = pack("p", label_column="kind", fields=["image", "x", "tokens"])
    assert_same(store.select("label", "x")[:], {"label": Y, "x": X})
    assert_same(store["tokens"][2], np.int16([2, 3]))
    assert (list(store["image"]), store.names[1], store.classes) == (
        JPEGS,
        "1.jpg",
        ["a", "b", "c"],
    )
    with pytest.raises(ValueError, match="'gaps' has a missing value"):
        pack("p")


def test_parquet_from_hugging_face(tmp_path):
    import datasets

    features = datasets.Features(
        image=datasets.Image(), label=datasets.ClassLabel(names=["z", "y", "x"])
    )
    datasets.Dataset.from_dict({"image": JPEGS, "label": Y}, features).to_parquet(
        tmp_path / "d.parquet"
    )
    store = eql.write_store(tmp_path / "s", formats.read(tmp_path / "d.parquet"))
    assert (store.classes, store[0]) == (
        ["z", "y", "x"],
        {"image": JPEGS[0], "label": 2},
    )


@pytest.mark.parametrize(
    "contents",
    [
        b"",
        b"plain",
        b"P6 x",
        b"BM" + bytes(60),
        b"\xff\xd8\xff",
        b"P5 99999 99999 255 ",
    ],
)
def test_bytes_that_are_no_image_are_stored_as_they_are(pack, tmp_path, contents):
    parquet.write_table(pa.table({"blob": [contents]}), tmp_path / "t.parquet")
    assert pack("t.parquet")[0] == {"blob": contents}


def names_in(store):
    return [store.classes[label] for label in store["label"]]


def test_classes_are_numbered_anew_by_name(pack, write):
    write("d/0.parquet", parquet_file({"label": [0, 0, 1]}, ["cat", "dog"]))
    write("d/1.parquet", parquet_file({"label": [2, 0]}, ["dog", "eel", "cat"]))
    expected = ["cat", "cat", "dog", "cat", "dog"]
    assert names_in(pack("d")) == names_in(pack("d", classes="dog,cat")) == expected
    with pytest.raises(ValueError, match=r"0\.parquet, row 2: the class 'dog' is not"):
        pack("d", classes="cat,eel")


def test_sounds_are_no_images(pack, write):
    write("t.parquet", parquet_file({"audio": [{"bytes": b"fLaC", "path": "a.flac"}]}))
    store = pack("t.parquet")
    assert (store[0], list(store.names)) == ({"audio": b"fLaC"}, ["a.flac"])


def test_what_no_array_holds_is_kept_as_json(pack, write):
    columns = {
        "messages": [[{"role": "user", "content": "hi"}], []],
        "tags": [["a", "b"], None],
        "title": ["a", None],
        "uneven": [[[1, 2], [3]], [[4]]],
        "gaps": [[1, None], [2]],
        "maybe": [{"a": 1}, None],
    }
    write("t.parquet", parquet_file(columns))
    store = pack("t.parquet")
    assert {name: list(store[name]) for name in columns} == columns


def test_columns_keep_their_types_and_shapes(pack, write):
    columns = {
        "tensor": pa.FixedShapeTensorArray.from_numpy_ndarray(X),
        "fixed": pa.array([[1, 2]] * 3, pa.list_(pa.float32(), 2)),
        "when": pa.array([2**60, -1, 0], pa.timestamp("us")),
        "day": pa.array([1, 2, 3], pa.date32()),
        "price": pa.array([decimal.Decimal("0.10")] * 3),
        "kind": pa.array(["b", "a", "b"]).dictionary_encode(),
        "gaps": [1, None, 2],
        "parts": [{"n": 1, "box": [1.5]}] * 3,
    }
    write("t.parquet", parquet_file(columns))
    with pytest.raises(ValueError, match=r"row 1: column 'gaps'.*missing='nan'"):
        pack("t.parquet")
    store = pack("t.parquet", missing="nan", categorical=["kind"])
    assert_same(
        store[:],
        {
            "tensor": X,
            "fixed": np.float32([[1, 2]] * 3),
            "when": np.int64([2**60, -1, 0]),
            "day": np.int64([1, 2, 3]),
            "price": np.full(3, 0.1),
            "kind": np.int32([1, 0, 1]),
            "gaps": np.array([1, np.nan, 2]),
            "parts": {"n": np.int64([1] * 3), "box": np.full((3, 1), 1.5)},
        },
    )
    assert store.metadata["time_units"] == {"when": "us", "day": "D"}


def test_partitions_are_columns(pack, tmp_path):
    table = pa.table(
        {"x": [1, 2, 3], "label": ["a b", "c/d", "a b"], "year": [9, 9, 10]}
    )
    parquet.write_to_dataset(table, tmp_path / "d", partition_cols=["label", "year"])
    store = pack("d")
    columns = store["x"].tolist(), names_in(store), store["year"].tolist()
    rows = sorted(zip(*columns, strict=True))
    assert rows == [(1, "a b", 9), (2, "c/d", 9), (3, "a b", 10)]


@pytest.mark.parametrize(
    "files, message",
    [
        ({"1.parquet": parquet_file({"x": [1], "y": [2]})}, "no single column 'y'"),
        ({"1.parquet": parquet_file({"x": ["a"]})}, "'x' is not of the type"),
        ({"1.parquet": b"PAR1"}, r"1\.parquet is truncated or damaged"),
        ({"_delta_log/0.json": "{}"}, "Delta"),
        ({"fr/0.parquet": parquet_file({"x": [1]})}, "may not belong together"),
    ],
)
def test_files_that_make_no_table(pack, unpacked, files, message):
    with pytest.raises(ValueError, match=message):
        pack(unpacked({"0.parquet": parquet_file({"x": [1]}), **files}))


def test_spark_s_far_dates(pack, tmp_path):
    days = np.array(["9999-12-31", "1500-01-01"], "datetime64[us]")
    path = tmp_path / "t.parquet"
    parquet.write_table(
        pa.table({"day": days}), path, use_deprecated_int96_timestamps=True
    )
    assert_same(pack("t.parquet")["day"], days.view(np.int64))


def test_labels_that_mark_rows_to_ignore_are_kept(pack, write):
    write("t.parquet", parquet_file({"label": [-100, 1, 255]}))
    assert pack("t.parquet", classes="a,b")["label"].tolist() == [-100, 1, 255]


def test_lists_of_classes_are_not_renamed(pack, tmp_path):
    import datasets

    features = datasets.Features(label=[datasets.ClassLabel(names=["O", "B"])])
    datasets.Dataset.from_dict({"label": [[0, 1]]}, features).to_parquet(
        tmp_path / "t.parquet"
    )
    with pytest.raises(ValueError, match="classes of their own"):
        pack("t.parquet", classes="B,O")
