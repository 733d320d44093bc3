"""JSON Lines."""

import json

import numpy as np
import pytest
from downloads import jsonl
from helpers import assert_same

CHAT = [{"role": "user", "content": "hi"}, {"role": "assistant", "content": "é"}]
OBJECTS = [
    {"label": "b", "tokens": [1, 2], "x": 1, "chat": CHAT, "about": {"a": 1}, "n": 1},
    {"label": "a", "tokens": [], "x": 0.5, "chat": [], "about": {"b": [2]}},
]
FILES = {
    "t.jsonl": jsonl(*OBJECTS),
    "windows.jsonl": "\ufeff" + jsonl(*OBJECTS).replace("\n", "\r\n\r\n"),
    "wide.ndjson": jsonl(*OBJECTS).encode("utf-16"),
    "array.json": json.dumps(OBJECTS, indent=2),
}


@pytest.mark.parametrize("name", FILES)
def test_each_key_gets_the_kind_that_holds_its_values(pack, write, name):
    write(name, FILES[name])
    store = pack(name)
    assert store.classes == ["a", "b"]
    numbers = {"label": np.int32([1, 0]), "x": np.array([1, 0.5])}
    assert_same(store.select("label", "x")[:], numbers)
    assert_same(list(store["tokens"]), [np.int64([1, 2]), np.int64([])])
    assert list(store["chat"]) == [CHAT, []]
    assert list(store["about"]) == [{"a": 1}, {"b": [2]}]
    assert list(store["n"]) == [1, None]


def test_options(pack, write):
    write("t.jsonl", jsonl({"kind": "b", "n": 1, "m": 2}, {"kind": "a", "n": None}))
    store = pack("t.jsonl", fields=["kind", "n"], categorical=["kind"], missing="nan")
    assert_same(store[:], {"kind": np.int32([1, 0]), "n": np.array([1, np.nan])})
    assert store.metadata == {"categories": {"kind": ["a", "b"]}}
    assert pack("t.jsonl", label_column="kind", fields=["m"])[0] == {"label": 1, "m": 2}


def test_large_whole_numbers_are_not_rounded(pack, write):
    write("t.jsonl", jsonl({"a": 2**60 + 1, "b": 2**70}, {"a": 0.5, "b": 1}))
    assert pack("t.jsonl")[0] == {"a": 2**60 + 1, "b": 2**70}


@pytest.mark.parametrize(
    "text, message",
    [
        ('{"a": 1}\n{"a": ', "line 2: it is not JSON"),
        ('{"a": 1}\n\n[1]', "line 3: it is a list"),
        ('{"label": "a"}\n{}', "line 2: the label is missing"),
        ("\n", "no values"),
    ],
)
def test_bad_lines(pack, write, text, message):
    write("t.jsonl", text)
    with pytest.raises(ValueError, match=message):
        pack("t.jsonl")


@pytest.mark.parametrize("indent", [None, 2])
def test_one_object_is_no_table(pack, write, indent):
    write("t.json", json.dumps({"a": [1, 2], "label": [0, 1]}, indent=indent))
    with pytest.raises(ValueError, match="holds one object"):
        pack("t.json")
