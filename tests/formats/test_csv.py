"""Tables of numbers."""

import tracemalloc

import numpy as np
import pytest
from helpers import assert_same

X = np.arange(3 * 4, dtype=np.uint8).reshape(3, 2, 2)
Y = np.int32([2, 0, 1])
CLEAN = "label,a,b\n1,0.5,2\n0,1.250,-3\n"
TABLES = {
    "clean": CLEAN,
    "BOM and CRLF": "\ufeff" + CLEAN.replace("\n", "\r\n"),
    "CR": CLEAN.replace("\n", "\r"),
    "UTF-16 tabs": CLEAN.replace(",", "\t").encode("utf-16"),
    "decimal commas": CLEAN.replace(",", ";").replace(".", ","),
    "quoted decimal commas": 'label,a,b\n1,"0,5",2\n0,"1,250",-3\n',
    "blank rows": "\n" + CLEAN.replace("\n", "\n,,\n\n"),
    "title": "My data, version 2\nby me,,\n\n" + CLEAN,
    "case and spaces": CLEAN.replace("label", "LABEL").replace(",", " , "),
    "declared": "sep=;\n" + CLEAN.replace(",", ";"),
    "row numbers": ",a,b,label\n0,0.5,2,1.0\n1,1.25,-3,0.0\n",
}


@pytest.mark.parametrize("name", TABLES)
def test_csv_as_people_save_it(pack, write, name):
    write("t.csv", TABLES[name])
    store = pack("t.csv")
    assert_same(
        store[:],
        {"features": np.array([[0.5, 2], [1.25, -3]]), "label": np.int32([1, 0])},
    )
    assert store.metadata["columns"] == ["a", "b"]


def test_csv_options(pack, write):
    write("t.csv", "2,0,1,2,3\n0,4,5,6,7\n1,8,9,10,11")
    assert_same(
        pack("t.csv", label_column=0, shape=(2, 2))[:], {"image": X, "label": Y}
    )
    assert pack("t.csv", label_column="none")["features"].shape == (3, 5)
    write("t.csv", "id;x;kind\nk;1.234;dog\nl;300;cat")
    store = pack("t.csv", label_column="kind", fields=["X"], decimal=",")
    assert_same(
        store[:], {"features": np.int32([[1234], [300]]), "label": np.int32([1, 0])}
    )
    assert store.classes == ["cat", "dog"]
    write("t.csv", "x,label\n1,3\n2,0.5")
    assert pack("t.csv")["label"].tolist() == [3, 0.5]


@pytest.mark.parametrize(
    "text, message",
    [
        ("label;a\n1;2\n0;1,234", "line 3.*decimals or thousands"),
        ("label;a\n1;1.234", "line 2.*decimals or thousands"),
        ("label;a\n1;0,5\n0;1.5", "line 3.*decimal mark"),
        ("label,a\n1,0,5", "line 2.*3 values"),
        ("label,a,b\n1,,5", "line 2.*'a' is empty"),
        ("label,a\n1,nan", "line 2.*not a number"),
        ("label,a\n1,1_0", "line 2.*not a number"),
        ("label,a\n1,9007199254740993", "line 2.*too large"),
        ("label,a\n1,2\n\nTotal,2", "line 4.*'Total'"),
        ("label,a\ncat,2\nCat,2", "line 3.*look like one"),
        ("label,a\ncat,2\ncat.,2", "line 3.*look like one"),
        ("label,a\ncat,2\nTotal,2", "line 3.*like a total"),
        ("label,a\ncat,2\n,2", "line 3.*missing"),
        ('label,a\n1,"2\n3,4', "line 2.*quotation"),
        ("x,y\n1,2", "line 1.*`label_column=`"),
        ("label,a\n", "no rows"),
        ("label,a\ncafé,1".encode("cp1252"), "line 2.*UTF-8"),
    ],
)
def test_csv_that_cannot_be_read_safely(pack, write, text, message):
    write("t.csv", text)
    with pytest.raises(ValueError, match=message):
        pack("t.csv")


def test_csv_memory_does_not_grow(pack, write):
    def peak(rows):
        write("t.csv", "label,a,b\n" + "1,2,3\n" * rows)
        tracemalloc.start()
        pack("t.csv")
        _, peak = tracemalloc.get_traced_memory()
        tracemalloc.stop()
        return peak

    assert peak(10_000) < peak(1000) + 300_000


def test_tables_from_numpy_and_numeric_headers(pack, write, tmp_path):
    np.savetxt(tmp_path / "t.txt", np.column_stack([Y, X.reshape(3, -1)]))
    assert_same(
        pack("t.txt", label_column=0, shape=(2, 2))[:], {"image": X, "label": Y}
    )
    write("t.csv", "species,400,410\ncat,1,2\ncat,3,4")
    with pytest.raises(ValueError, match="label_column='species'"):
        pack("t.csv", label_column=0)
    assert len(pack("t.csv", label_column="species")) == 2
