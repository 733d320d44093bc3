"""Parquet files."""

import numpy as np
import pyarrow as pa
import pytest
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
