"""What CSV, JSON Lines and Parquet share: fields, spellings and numbering."""

import csv
import gc
import io
import json

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from formats.test_csv import advice_in
from helpers import assert_same
from hypothesis import given
from hypothesis import strategies as st
from pyarrow import parquet

import eqloader as eql
from eqloader import formats
from eqloader.formats._tables import delimited, json_table, text

SAVE = {
    "csv": lambda frame, path: frame.to_csv(path, index=False),
    "jsonl": lambda frame, path: frame.to_json(path, orient="records", lines=True),
    "parquet": lambda frame, path: frame.to_parquet(path),
}
TRAIN = pd.DataFrame({"city": list("cab"), "x": [0.5, 2, 3], "label": list("zxy")})
TEST = pd.DataFrame({"x": [4, 5], "label": list("zy"), "city": list("cb")})
OPTIONS = {"categorical": ["city"], "features": ["city", "x"]}


@pytest.fixture
def small_blocks(monkeypatch):
    """A file is cut wherever it can be."""
    monkeypatch.setattr(text, "_PIECE_BYTES", 16)
    monkeypatch.setattr(delimited, "_BLOCK_LINES", 1)
    monkeypatch.setattr(json_table, "_FIRST_CHARACTERS", 1)
    monkeypatch.setattr(json_table, "_CHARACTERS_AT_ONCE", 1)


@pytest.mark.parametrize("kind", SAVE)
@pytest.mark.parametrize(
    "train, test, source, split",
    [
        ("train", "test", "", "test"),
        ("my-train", "my-val", "my-val.{}", None),
        ("train/part-0", "test/part-0", "test", None),
        ("train/all", "test/all", "test/all.{}", None),
        ("train-00000-of-00001-ab12", "test-00000-of-00001-cd34", "test-*.{}", None),
    ],
)
def test_a_table_is_numbered_as_training_is(kind, train, test, source, split, tmp_path):
    for name, frame in ((train, TRAIN), (test, TEST)):
        (tmp_path / name).parent.mkdir(exist_ok=True)
        SAVE[kind](frame, tmp_path / f"{name}.{kind}")
    options = {"categorical": ["city"]} if kind == "csv" else OPTIONS
    found = eql.as_source(tmp_path / source.format(kind), split=split, **options)
    wanted = {"features": np.array([[2.0, 4], [1, 5]]), "label": np.int32([2, 1])}
    assert_same(found[:], wanted)
    assert found.classes == ["x", "y", "z"]


@pytest.mark.parametrize("kind", SAVE)
def test_other_data_fixes_everything(kind, tmp_path):
    first, second = tmp_path / f"a.{kind}", tmp_path / f"b.{kind}"
    SAVE[kind](TRAIN, first)
    SAVE[kind](TEST.assign(city=["c", "new"], label=["new", "x"], more=1), second)
    train = eql.as_source(first, **OPTIONS)
    with pytest.raises(
        ValueError, match=r"'label' holds 'new'.*'city' holds 'new'"
    ) as error:
        eql.as_source(second, classes=train)
    test = eql.as_source(second, classes=train, **advice_in(error.value))
    assert_same(test["features"], np.array([[2.0, 4], [3, 5]]))
    assert test["label"].tolist() == [3, 0] and test["more"].tolist() == [1, 1]
    SAVE[kind](TEST.drop(columns="x"), second)
    with pytest.raises(ValueError, match=r"lacks the columns \['x'\]"):
        eql.as_source(second, classes=train)


def test_units_of_time_and_a_test_set_with_no_labels(write):
    write("train.csv", "when,x,sold\n2024-01-01 10:00:00.5,1,a\n2024-01-02 00:00,2,b")
    test = eql.as_source(write("test.csv", "x,when\n3,1970-01-02"), label_column="sold")
    assert_same(test[:], {"features": np.int32([[3]]), "when": np.int64([86_400_000])})
    with pytest.raises(ValueError, match="does not fit the unit 'ms'"):
        eql.as_source(
            write("val.csv", "x,when\n3,1970-01-02 00:00:00.000001"),
            label_column="sold",
        )


def test_uci_s_names_and_a_training_split_that_is_broken(write):
    write("adult.data", "39, Cuba, low\n50, Holland, high\n38, Peru, low\n")
    test = write("adult.test", "|1x3 Cross validator\n25, Peru, low\n26, Cuba, low\n")
    options = {"label_column": 2, "categorical": ["1"]}
    assert_same(eql.as_source(test, **options)[0]["features"], np.int32([25, 2]))
    write("adult.data", "39, Cuba, low\n50\n")
    with pytest.raises(ValueError, match=r"could not be read.*`classes=`.*line 2"):
        eql.as_source(test, **options)


def test_features_do_not_wrap_or_round(write):
    small = write("t.csv", "rooms,area,label\n1,200,0\n")
    assert eql.as_source(small)["features"].dtype == np.int32
    assert eql.as_source(small, shape=[2])["image"].dtype == np.uint8
    clicks = write("t.csv", "user,price,size,label\n20000001,1.5,3.2e15,1\n")
    with pytest.raises(ValueError, match="'user' holds a whole number") as error:
        eql.as_source(clicks)
    assert advice_in(error.value) == {"features": ["price", "size"]}
    loader = eql.Dataloader(eql.as_source(clicks, **advice_in(error.value)), 1)
    assert loader.batch(None, 0).data["user"].tolist() == [20_000_001]


@pytest.mark.parametrize(
    "header, name", [("", "index"), ("ID", "ID"), ("Unnamed: 0", "Unnamed: 0")]
)
def test_identifiers_are_fields(write, header, name):
    found = eql.as_source(write("t.csv", f"{header},x,,label\n1990,2,7,0\n1875,3,8,1"))
    assert found.metadata["columns"] == ["x"]
    assert found[name].tolist() == [1990, 1875]
    assert found["column_2_unnamed"].tolist() == [7, 8]


def test_pandas_headers_index_and_ordered_categories(tmp_path):
    frame = pd.DataFrame([[0.5, 2, 1], [1.5, 3, 0]])
    for index in (True, False):
        frame.to_csv(tmp_path / "t.csv", index=index)
        assert eql.as_source(tmp_path / "t.csv", label_column=2 + index)[
            "label"
        ].tolist() == [1, 0]
    frame.astype(int).to_csv(tmp_path / "t.csv", index=False)
    for header in (True, False):
        assert (
            len(eql.as_source(tmp_path / "t.csv", label_column=2, header=header))
            == 3 - header
        )
    sizes = pd.Categorical(["L", "S"], ["S", "M", "L"], ordered=True)
    pd.DataFrame({"size": sizes, "label": sizes}, ["a", "b"]).to_parquet(
        tmp_path / "t.parquet"
    )
    found = eql.as_source(tmp_path / "t.parquet")
    assert found[0] == {"size": 2, "label": 2, "__index_level_0__": "a"}
    assert found.classes == found.metadata["categories"]["size"] == ["S", "M", "L"]


@pytest.mark.parametrize(
    "names",
    [["AA", "Aa", "aa"], ["max", "mean", "sum"], ["01", "002", "10"], ["EU", "NA"]],
)
def test_labels_keep_their_spelling(write, names):
    rows = "".join(f"{n},{name}\n" for n, name in enumerate(2 * names))
    assert eql.as_source(write("t.csv", f"x,label\n{rows}")).classes == names


@pytest.mark.parametrize("gap, categories", [("", ["EU", "NA"]), ("NA", ["EU"])])
def test_na_is_a_category_unless_the_numbers_use_it(write, gap, categories):
    path = write("t.csv", f"region,x,label\nNA,1,0\nEU,{gap},1\n")
    found = eql.as_source(path, categorical=["region"], missing="nan")
    assert found.metadata["categories"] == {"region": categories}


@pytest.mark.parametrize(
    "cells, options, values",
    [
        (["1,234.5", "2,000"], {}, [1234.5, 2000]),
        (["1,234,567", "2"], {}, [1234567, 2]),
        (["1.234,5", "\u22122"], {}, [1234.5, -2]),
        (["1\xa0234,5", "2"], {}, [1234.5, 2]),
        (["1,234", "2"], {"thousands": ","}, [1234, 2]),
        (["1'234.5", "2"], {"thousands": "'"}, [1234.5, 2]),
        (["1.234", "2", "0,5"], {"thousands": "."}, [1234, 2, 0.5]),
        (["9007199254740993", "2"], {}, [2**53 + 1, 2]),
        (["1", "2", "TRUE", "-inf"], {}, [1, 2, 1, -np.inf]),
    ],
)
@pytest.mark.parametrize("is_cut", [False, True])
def test_spellings_of_numbers(write, cells, options, values, is_cut, request):
    if is_cut:
        request.getfixturevalue("small_blocks")
    path = write(
        "t.csv", "label;x\n" + "".join(f"{'0' * 9};{cell}\n" for cell in cells)
    )
    assert eql.as_source(path, **options)["features"].ravel().tolist() == values


@pytest.mark.parametrize(
    "cells, options",
    [
        (["01/04/2024", "25/03/2024"], {}),
        (["4/1/2024", "3/25/2024"], {}),
        (["1.4.2024", "25.3.2024"], {}),
        (["2024/04/01", "2024/03/25"], {}),
        (["1 Apr 2024", "25 Mar 2024"], {}),
        (["Apr 1, 2024", "March 25, 2024"], {}),
        (["4/1/2024 12:00 AM", "3/25/2024 0:00"], {}),
        (["2024-04-01 02:00 +02", "2024-03-25T00:00:00,0 UTC"], {}),
        (["20240401", "20240325"], {"dates": "%Y%m%d"}),
        (["01/04/24", "25/03/24"], {"dates": "%d/%m/%y"}),
    ],
)
def test_spellings_of_dates(write, cells, options, small_blocks):
    path = write("t.csv", "label;when\n" + "".join(f"0;{cell}\n" for cell in cells))
    found = eql.as_source(path, **options)
    times = found["when"].view(f"M8[{found.metadata['time_units']['when']}]")
    assert (times == np.array(["2024-04-01", "2024-03-25"], "M8[D]")).all()


@pytest.mark.parametrize(
    "cell, message",
    [("01/04/2024", "'%d/%m/%Y'` or `dates='%m/%d/%Y'"), ("25/03/99", "no century")],
)
def test_dates_that_are_not_proved(write, cell, message):
    with pytest.raises(ValueError, match=f"line 2.*{message}"):
        eql.as_source(write("t.csv", f"label,when\n0,{cell}\n"))


def test_quoting(write):
    sentences = ['"Heroes" is good', '"all"', "plain"]
    path = write("t.tsv", "text\tlabel\n" + "".join(f"{own}\t0\n" for own in sentences))
    assert list(eql.as_source(path, text=["text"])["text"]) == sentences
    path = write("t.csv", path.read_text().replace("\t", ","))
    assert list(eql.as_source(path, text=["text"], quoting="none")["text"]) == sentences


CELLS = st.text(st.sampled_from('a1 ,;\t"\n\r\xe9'), max_size=6)


@given(
    st.lists(st.tuples(CELLS, CELLS), min_size=1),
    st.sampled_from(",;\t"),
    st.booleans(),
)
def test_quoted_text_is_never_changed(tmp_path_factory, rows, delimiter, is_cut):
    file = io.StringIO(newline="")
    writer = csv.writer(file, delimiter=delimiter, quoting=csv.QUOTE_NONNUMERIC)
    writer.writerows([("a", "b", "label"), *((*row, 1) for row in rows)])
    path = tmp_path_factory.mktemp("quoted") / "t.csv"
    path.write_bytes(f"sep={delimiter}\n{file.getvalue()}".encode())
    with pytest.MonkeyPatch.context() as patch:
        if is_cut:
            patch.setattr(text, "_PIECE_BYTES", 8)
            patch.setattr(delimited, "_BLOCK_LINES", 1)
        samples = formats.read(path, text=["a", "b"], quoting="standard")
        assert [(sample["a"], sample["b"]) for sample in samples] == rows


def test_a_late_fault_names_its_line(write):
    rows = ['1,"two\nlines",0\n\n', *(f"{n}.5,x,0\n" for n in range(40_000))]
    for last, message in (
        (",x,0", "missing value"),
        ("1,x", "2 values"),
        ("a,x,0", "number"),
    ):
        path = write("t.csv", "".join(["a,b,label\n", *rows, last]))
        with pytest.raises(ValueError, match=f"line 40005.*{message}"):
            eql.as_source(path, text=["b"])


SCALARS = st.sampled_from(
    [None, True, 1, 2**53 + 1, 2**70, 0.5, "a", "2024-01-01", "\ud800"]
)
VALUES = st.recursive(
    SCALARS,
    lambda own: st.lists(own, max_size=2) | st.dictionaries(st.just("k"), own),
    max_leaves=3,
)


@given(st.lists(VALUES, min_size=1, max_size=4), st.booleans())
def test_json_is_never_changed(tmp_path_factory, values, is_cut):
    path = tmp_path_factory.mktemp("json") / "t.jsonl"
    path.write_text("".join(json.dumps({"v": value}) + "\n" for value in values))
    with pytest.MonkeyPatch.context() as patch:
        if is_cut:
            patch.setattr(text, "_PIECE_BYTES", 4)
            patch.setattr(json_table, "_FIRST_CHARACTERS", 1)
            patch.setattr(json_table, "_CHARACTERS_AT_ONCE", 1)
        found = [sample["v"] for sample in formats.read(path)]
    found = [x.tolist() if isinstance(x, np.ndarray | np.generic) else x for x in found]
    assert found == values


def test_a_path_is_a_dataset_whose_files_go_with_it(tmp_path):
    table = pa.table(
        {"shop": [1, 1, 1, 2, 2], "sales": [1.5, 2, 3, 4, 5], "note": list("abcde")}
    )
    parquet.write_table(table, tmp_path / "t.parquet")
    pd.DataFrame(table.to_pydict()).to_csv(tmp_path / "t.csv", index=False)
    source = eql.as_source(tmp_path / "t.csv", features=["sales"])
    folder = source.path
    assert source[4]["note"] == "e"
    windows = eql.windows(source.select("shop", "features"), 2, 1, groups="shop")
    del source
    gc.collect()
    assert windows[:]["features"][..., 0].tolist() == [[1.5, 2], [2, 3], [4, 5]]
    assert folder.exists()
    del windows
    gc.collect()
    assert not folder.exists()
    parquet.write_table(table.drop_columns("note"), tmp_path / "t.parquet")
    assert eql.Dataloader(tmp_path / "t.parquet", 5).batch(None, 0).data["shop"][3] == 2


def test_classes_that_are_numerals_are_matched_by_name(write):
    train = eql.as_source(
        write("a.csv", "x,label\n1,3\n1,4\n1,5"), categorical=["label"]
    )
    test = write("b.csv", "x,label\n1,0\n1,5")
    with pytest.raises(ValueError, match="holds '0'"):
        eql.as_source(test, classes=train)
    assert eql.as_source(test, classes=train, unknown="extra")["label"].tolist() == [
        3,
        2,
    ]


@pytest.mark.parametrize(
    "contents, options, length",
    [
        ("name,kind,x\nfoo,a,1\nbar,label,2\nbaz,c,3", {}, 3),
        ("name,kind\nfoo,a\nbar,label\nbaz,c", {"header": True}, 3),
        ("bob,,\nann,2,3\ncat,5,6", {"header": False, "missing": "nan"}, 3),
        ("x,,\n1,2,3\n4,5,6", {"header": True}, 2),
        ("tags,x,y\na|b,1,0\nb|c,2,0\na|c,3,1", {}, 3),
    ],
)
def test_no_sample_is_taken_for_a_header(write, contents, options, length):
    assert (
        len(eql.as_source(write("t.csv", contents), features=[], **options)) == length
    )


def test_what_training_proves_holds_for_the_test_split(write):
    header = "x\tday\tsaid\tlabel\n"
    train = write("train/train.tsv", header + '1.234,5\t25/03/1970\t"Hi" all\t0')
    test = write("test/test.tsv", header + '2.000\t01/02/1970\t"Yo"\t0')
    sample = eql.as_source(test, text=["said"])[0]
    assert (sample["features"][0], sample["day"], sample["said"]) == (2000, 31, '"Yo"')
    with pytest.raises(ValueError, match="decimals or thousands"):
        eql.as_source(test, classes=eql.as_source(train, text=["said"]))


def test_a_test_split_with_no_label_and_an_empty_column(write):
    write("train.csv", "y,a,day\n1,2,2024-01-01\n0,3,2024-01-02")
    test = eql.as_source(write("test.csv", "a,day\n4,"), label_column=0, missing="nan")
    assert sorted(test[0]) == ["day", "features"] and np.isnan(test[0]["day"])
    assert test[0]["features"].tolist() == [4]


def test_a_mistyped_label_column_is_refused_beside_classes(write):
    train = eql.as_source(write("a.csv", "x,y\n1,cat"), label_column="y")
    with pytest.raises(ValueError, match="no single column named 'typo'"):
        eql.as_source(write("b.csv", "x,y\n1,cat"), classes=train, label_column="typo")


def test_numbers_that_fit_the_format_of_dates(write):
    path = write("t.csv", "year,price,label\n1971,1500,0")
    with pytest.raises(ValueError, match=r"\['year', 'price'\] all fit"):
        eql.as_source(path, dates="%Y")
    sample = eql.as_source(path, dates="%Y", features=["price"])[0]
    assert (sample["year"], sample["features"].tolist()) == (365, [1500])
