"""Tables of numbers."""

import ast
import bz2
import gzip
import lzma
import re
import tracemalloc

import numpy as np
import pandas
import pytest
from downloads import zipped
from helpers import assert_same
from hypothesis import given
from hypothesis import strategies as st

import eqloader as eql
from eqloader import formats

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
    "labels with points": "a,b,label\n0.5,2,1.0\n1.25,-3,0.0\n",
    "delimiters at the ends": CLEAN.replace("\n", ",\n"),
    "aligned": "label    a   b\n    1  0.5   2\n    0  1.25 \u22123\n",
    "spaces before quotes": 'label, "a", b\n1, "0.5" , +2\n0, 1.25, "-3"\n\x1a',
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
        ("label;a\n1;0,5\n0;1.5", "line 2.*decimal mark"),
        ("label,a\n1,0,5", "line 2.*3 values"),
        ("label,a,b\n1,,5", "line 2.*'a' has a missing value"),
        ("label,a\n1,nan", "line 2.*missing value"),
        ("label,a\n1,1_0\n1,2\n1,3", "line 2.*not a number"),
        ("label,a\n1,9007199254740993\n1,0.5", "line 2.*too large"),
        ("label,a\n1,2\n\nTotal,2", "line 4.*'Total'"),
        ("label,a\n1,1e999", "line 2.*too large"),
        ("label,a\n1,2024-02-28\n1,2024-02-30", "line 3.*no time"),
        ("label,a\n1,2024-02-28 10:00Z\n1,2024-02-28 10:00", "unlike the others"),
        ('label,a\n1,"2"3', "line 2.*quoting='none'"),
        ("label,a\ncat,2\nTotal,2", "line 3.*the total of"),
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


@pytest.mark.slow
def test_csv_memory_does_not_grow(pack, write):
    def peak(rows):
        write("t.csv", "label,a,b\n" + "1,2,3\n" * rows)
        tracemalloc.start()
        pack("t.csv")
        _, peak = tracemalloc.get_traced_memory()
        tracemalloc.stop()
        return peak

    peak(100)  # for the imports
    assert peak(100_000) < peak(25_000) + 300_000


def test_tables_from_numpy_and_numeric_headers(pack, write, tmp_path):
    np.savetxt(tmp_path / "t.txt", np.column_stack([Y, X.reshape(3, -1)]))
    assert_same(
        pack("t.txt", label_column=0, shape=(2, 2))[:], {"image": X, "label": Y}
    )
    write("t.csv", "species,400,410\ncat,1,2\ncat,3,4")
    with pytest.raises(ValueError, match="header=True"):
        pack("t.csv", label_column=0)
    assert len(pack("t.csv", label_column="species")) == 2


@pytest.mark.parametrize(
    "name, squeeze",
    [
        ("t.csv.gz", gzip.compress),
        ("t.csv.bz2", bz2.compress),
        ("t.CSV.xz", lzma.compress),
        ("t.zip", lambda data: zipped({"t.csv": data})),
    ],
)
def test_compressed_tables(pack, write, name, squeeze):
    write(name, squeeze(CLEAN.encode()))
    assert pack(name)["features"].tolist() == [[0.5, 2], [1.25, -3]]


def test_truths_and_an_empty_last_cell(pack, write):
    write("t.csv", "label,alone,port\n0,False,S\n1,TRUE,\n")
    assert_same(pack("t.csv", fields=["alone"])["features"], np.int32([[0], [1]]))


def test_another_encoding(pack, write):
    write("t.csv", "label,a\ncafé,1".encode("cp1252"))
    assert pack("t.csv", encoding="cp1252").classes == ["café"]


def test_categories_keep_another_store_s_codes(pack, write, tmp_path):
    train = write("train.csv", "label,port,age\nx,S,1\ny,C,\nx,Q,3\nx,,4")
    options = {"categorical": ["port"], "missing": "nan"}
    store = formats.pack(train, tmp_path / "train", **options)
    assert store.metadata["categories"] == {"port": ["C", "Q", "S"]}
    expected = np.array([[2, 1], [0, np.nan], [1, 3], [np.nan, 4]])
    assert_same(store["features"], expected)

    write("test.csv", "label,port,age\ny,S,1")
    test = pack("test.csv", classes=store.path)
    assert (test["features"].tolist(), test["label"].tolist()) == ([[2, 1]], [1])
    write("test.csv", "label,port,age\ny,X,1")
    with pytest.raises(ValueError, match=r"line 2.*'X', which is not among.*unknown="):
        pack("test.csv", classes=store.path)


@pytest.mark.parametrize(
    "times, unit",
    [
        (["1969-12-31", "2024-02-29"], "D"),
        (["2024-02-29", "2024-02-29 10:11:12"], "s"),
        (["2024-02-29T10:11:12.5", "1901-01-01T00:00"], "ms"),
        (["2024-02-29T10:11:12.123456789", "1969-12-31T23:59:59.5"], "ns"),
    ],
)
def test_times_lose_nothing(pack, write, times, unit):
    write("t.csv", "label,when,a\n" + "".join(f"0,{time},1\n" for time in times))
    store = pack("t.csv")
    assert store.metadata == {"columns": ["a"], "time_units": {"when": unit}}
    assert_same(store["when"], np.array(times, f"datetime64[{unit}]").view(np.int64))


def test_one_error_settles_every_column(pack, write):
    rows = [f"{n % 2},person {n},{'mf'[n % 2]},{n or ''}" for n in range(200)]
    write("t.csv", "\n".join(["survived,name,sex,age", *rows]))
    with pytest.raises(ValueError, match=r"'name'.*'sex'.*'age'") as error:
        pack("t.csv")
    store = pack("t.csv", **advice_in(error.value))
    assert store.metadata["columns"] == ["survived", "sex", "age"]


REVIEWS = ["Good, and cheap", 'It said "no"\n\nand broke', "", "NA", "12", "é; ü | 猫"]


@pytest.mark.parametrize(
    "saving", [{}, {"sep": ";"}, {"sep": "\t"}, {"encoding": "utf-16"}]
)
def test_text_columns_stay_text(pack, tmp_path, saving):
    frame = pandas.DataFrame({"Review": REVIEWS * 400, "age": 30, "label": 1})
    frame.to_csv(tmp_path / "t.csv", index=False, **saving)
    store = pack("t.csv", text=["review"])
    assert store["Review"][:] == REVIEWS * 400
    assert store.metadata["columns"] == ["age"] and (store["features"] == 30).all()


def test_an_error_advises_text_for_sentences(pack, write):
    write("t.csv", "label,review,city\n1,It was very good,New York\n0,,Oslo\n")
    with pytest.raises(ValueError, match="review") as error:
        pack("t.csv")
    assert advice_in(error.value) == {"categorical": ["city"], "text": ["review"]}
    assert pack("t.csv", **advice_in(error.value))[1]["review"] == ""


def test_quotation_marks_in_a_tsv_swallow_no_rows(pack, write):
    write("t.tsv", 'label\tline\n1\t"It began\n0\tand went on\n1\tand ended"\n')
    with pytest.raises(ValueError, match="line 2: a quotation mark opens a cell"):
        pack("t.tsv", text=["line"])


def test_a_table_of_only_text(pack, write):
    write("t.csv", "line\nto be or not\nthat is the question\n")
    store = pack("t.csv", text=["line"], label_column="none")
    assert list(store) == [{"line": "to be or not"}, {"line": "that is the question"}]


@pytest.mark.parametrize(
    "options, message",
    [
        ({"text": ["label"]}, "is the label"),
        ({"text": ["a"], "categorical": ["a"]}, "is categorical"),
        ({"text": ["features"]}, "name is taken"),
        ({"text": ["b"]}, "no single column"),
    ],
)
def test_text_that_cannot_be_a_field(pack, write, options, message):
    write("t.csv", "label,a,features\n1,2,3\n")
    with pytest.raises(ValueError, match=message):
        pack("t.csv", **options)


def advice_in(error):
    """The arguments that an error says to pass."""
    arguments = re.search("pass `(.*?)`", str(error))[1]
    call = ast.parse(f"f({arguments})", mode="eval").body
    return {word.arg: ast.literal_eval(word.value) for word in call.keywords}


@pytest.mark.parametrize("options", [{}, {"label_column": "species"}])
def test_penguins_take_one_retry(pack, penguins, options):
    with pytest.raises(ValueError, match="island") as error:
        pack(penguins, **options)
    store = pack(penguins, **options | advice_in(error.value))
    table = pandas.read_csv(penguins)[store.metadata["columns"]]
    for name in store.metadata["categories"]:
        table[name] = table[name].astype("category").cat.codes.replace(-1, np.nan)
    assert_same(store["features"], table.to_numpy(np.float64))


NUMBERS = st.one_of(
    st.integers(-(2**40), 2**40), st.integers(0, 255), st.floats(-1e9, 1e9)
)


@given(st.lists(st.tuples(NUMBERS, NUMBERS), min_size=1), st.sampled_from(['"', ""]))
def test_every_number_survives(tmp_path_factory, rows, quote):
    """Quotation marks take a table off the quick road, which must not show."""
    path = tmp_path_factory.mktemp("numbers") / "t.csv"
    lines = [f"{quote}{a!r}{quote},{b!r}" for a, b in rows]
    path.write_text("\n".join(["a,b", *lines]))
    samples = formats.read(path, features=[])
    assert [(sample["a"].item(), sample["b"].item()) for sample in samples] == rows


def test_a_late_row_settles_the_dtype_and_the_labels(pack, write):
    write("t.csv", "a,label\n" + "1,2\n" * 3000 + "-0.5,2.5\n")
    store = pack("t.csv")
    assert_same(store["features"][-2:], np.array([[1], [-0.5]]))
    assert_same(store["label"][[0, -1]], np.array([2, 2.5]))


NAN = float("nan")


@pytest.mark.parametrize(
    "text, options, features",
    [
        ("n,2020-01-01\n1,5", {}, [[1, 5]]),
        ("True,False\n5,2", {}, [[5, 2]]),
        ("True,False\nFalse,False", {}, [[1, 0], [0, 0]]),
        ("NaN,NaN\n1,2", {}, [[NAN, NAN], [1, 2]]),
        ("cat,,\ndog,1,2\ncat,3,4", {"label_column": 0}, [[NAN, NAN], [1, 2], [3, 4]]),
        ("a,b\n1,2\n,\n\n3,?", {}, [[1, 2], [NAN, NAN], [3, NAN]]),
        ("a\n-inf\n<NA>", {}, [[-np.inf], [NAN]]),
        ("r,n\nd,y\nd,n", {"categorical": ["0", "1"]}, [[1, 0], [0, 1], [0, 0]]),
        ("n,genres\n1,a|b\n2,c|d", {"categorical": ["genres"]}, [[1, 0], [2, 1]]),
        ("a;b\n1,234;0,5", {"fields": ["a"]}, [[1.234]]),
    ],
)
def test_no_row_is_lost_or_made_up(pack, write, text, options, features):
    write("t.csv", text)
    store = pack("t.csv", **{"label_column": "none", "missing": "nan"} | options)
    np.testing.assert_array_equal(store["features"], features)


@pytest.mark.parametrize(
    "text", ["0,1,2\n10,20,1", "0,1\n0.5,2", "rep,n,y\ndem,y,n\ndem,n,y"]
)
def test_a_first_row_that_could_be_either(pack, write, text):
    write("t.csv", text)
    with pytest.raises(ValueError, match=r"line 1.*the header or a sample"):
        pack("t.csv", label_column=0)


def test_codes_follow_their_samples(write, tmp_path):
    def store(name, text):
        samples = formats.read(write(f"{name}.csv", text), categorical=["Kind"])
        return eql.write_store(tmp_path / name, samples)

    first = store("first", "label,Kind\n0,3\n0,4")
    assert first.metadata == {"columns": ["Kind"], "categories": {"Kind": ["3", "4"]}}
    other = formats.read(write("t.csv", "label,kind\n0,4.0"), classes=first.path)
    assert [sample["features"].tolist() for sample in other] == [[1]]
    both = eql.concatenate([first, store("second", "label,Kind\n0,4")])
    assert both["features"].tolist() == [[0], [1], [1]]


def test_shards_of_a_table(pack, unpacked):
    parts = {
        "part-0.csv": "",
        "part-1.csv": "label,a\n0,1",
        "part-2.csv": "label,a\n1,2",
    }
    assert pack(unpacked(parts))["label"].tolist() == [0, 1]
    filed = {f"kind={x}/part-0.csv": "label,a\n0,1" for x in ("cat", "dog")}
    with pytest.raises(ValueError, match="lose what their paths say"):
        pack(unpacked(filed, "filed"))


@pytest.mark.parametrize("text", ["a,b\n1,2\n,\n3,4\n", 'a\n1\n""\n3\n'])
def test_an_empty_row_of_a_test_set_is_not_lost(pack, write, text):
    write("t.csv", text)
    with pytest.raises(ValueError, match=r"line 3.*every cell is empty.*missing"):
        pack("t.csv", label_column="none")
    store = pack("t.csv", label_column="none", missing="nan")
    assert_same(store["features"][:, 0], np.array([1, np.nan, 3]))


def test_empty_rows_at_the_end_are_no_samples(pack, write):
    write("t.csv", "a,b\n1,2\n\n3,4\n,\n,\n")
    assert len(pack("t.csv", label_column="none")) == 2


@pytest.mark.parametrize("name", ["feature", "like", "access"])
def test_an_unknown_option_is_named(write, name):
    write("t.csv", CLEAN)
    with pytest.raises(TypeError, match=f"no option `{name}`. The nearest"):
        eql.as_source("t.csv", **{name: ["a"]})
