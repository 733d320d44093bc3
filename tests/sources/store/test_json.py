"""Fields of JSON values."""

import numpy as np
import pytest
from helpers import ROOT, encode, photo
from hypothesis import given
from hypothesis import strategies as st

import eqloader as eql
from eqloader import formats

PINNED = ROOT / "tests" / "data" / "store-v1-json"
VALUES = ["naïve", None, [{"role": "user", "content": "猫"}], [], ["a", 1, 0.5, True]]

JSON = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats(allow_nan=False) | st.text(),
    lambda inner: st.lists(inner) | st.dictionaries(st.text(), inner),
    max_leaves=8,
)


@pytest.mark.parametrize("pinned", [True, False])
def test_text_becomes_json_when_it_must(path, pinned):
    if pinned:
        store = eql.open_store(PINNED)
    else:
        store = eql.write_store(path, ({"value": value} for value in VALUES))
    store.verify()
    assert [sample["value"] for sample in store] == VALUES


@pytest.mark.slow
@given(st.lists(JSON, max_size=4))
def test_any_value_comes_back(tmp_path_factory, values):
    samples = [{"value": [None, value]} for value in [0, *values]]
    store = eql.write_store(tmp_path_factory.mktemp("json") / "s", iter(samples))
    assert repr(list(store)) == repr(samples)


def test_preprocess_gets_the_values_as_they_are(key):
    seen = []

    def preprocess(sample, rng):
        seen.append(sample["value"])
        return np.int32(0)

    eql.Dataloader(PINNED, 5, shuffle=False, preprocess=preprocess, threads=1).batch(
        key, 0
    )
    assert seen == VALUES


def test_objects_stay_whole_in_views_and_copies(tmp_path):
    image = encode(photo(8, 8))
    (tmp_path / "d").mkdir()
    (tmp_path / "d/0.jpg").write_bytes(image)
    (tmp_path / "d/1.jpg").write_bytes(image)
    (tmp_path / "d/metadata.jsonl").write_text(
        '{"file_name": "0.jpg", "about": {"a": [1]}}\n'
        '{"file_name": "1.jpg", "about": {"b": 2}}\n'
    )
    values = [{"a": [1]}, {"b": 2}]
    store = formats.pack(tmp_path / "d", tmp_path / "s")
    twice = eql.concatenate([store, eql.subset(store, [1, 0])])
    copy = eql.write_store(tmp_path / "copy", twice)
    assert list(copy["about"]) == values + values[::-1]
    assert list(formats.pack(store.path, tmp_path / "again")["about"]) == values


@pytest.mark.parametrize(
    "value, message",
    [([None, b"x"], "holds a bytes"), ([{1: "a"}], "keys \\[1\\]")],
)
def test_what_json_would_change_is_refused(path, value, message):
    with pytest.raises(ValueError, match=f"field 'value' of sample 0.*{message}"):
        eql.write_store(path, iter([{"value": value}]))
