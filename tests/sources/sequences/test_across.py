"""`eql.windows(..., across=True)`."""

import numpy as np
import pytest
from helpers import assert_same, by_rows
from hypothesis import given
from hypothesis import strategies as st

import eqloader as eql


def numbered(lengths):
    return np.split(np.arange(sum(lengths), dtype="i4"), np.cumsum(lengths)[:-1])


@given(st.lists(st.integers(0, 9), min_size=1), st.integers(1, 12), st.integers(1, 12))
def test_windows_are_those_of_the_joined_documents(lengths, length, stride):
    lengths = [*lengths, length]
    view = eql.windows(numbered(lengths), length, stride, across=True)
    found = view[:]
    assert_same(
        found["tokens"],
        eql.windows(np.arange(sum(lengths), dtype="i4"), length, stride)[:],
    )
    owners = np.repeat(np.arange(len(lengths)), lengths)[found["tokens"]]
    for row, own in enumerate(owners):
        _, firsts, segments = np.unique(own, return_index=True, return_inverse=True)
        assert found["segment_ids"][row].tolist() == (segments + 1).tolist()
        assert (
            found["positions"][row].tolist()
            == (np.arange(length) - firsts[segments]).tolist()
        )
        start = numbered(lengths)[view.rows(row)][view.corners(row)[0]]
        assert start == found["tokens"][row, 0]


def test_every_sequence_and_no_other_field(held):
    samples = [
        {"ids": ids, "weights": ids.astype("f4") / 2, "label": 1, "text": "a"}
        for ids in numbered([0, 3, 1, 0, 6])
    ]
    expected = {
        "ids": np.int32([3, 4, 5, 6]),
        "weights": np.float32([1.5, 2, 2.5, 3]),
        "segment_ids": np.int32([1, 2, 2, 2]),
        "positions": np.int32([0, 0, 1, 2]),
    }
    assert_same(eql.windows(held(samples), 4, 3, across=True)[1], expected)


def test_shards_on_disk(on_disk):
    shards = [on_disk(shard) for shard in numbered([7, 1, 2, 9])]
    found = eql.windows(shards, 5, across=True)["tokens"]
    assert_same(found, np.arange(15, dtype="i4").reshape(3, 5))


def test_golden_order_on_devices_and_resumed(key):
    view = eql.windows(numbered([3, 9, 1, 8]), 3, 2, across=True)
    batches = list(eql.Dataloader(view, 4).stream(key, 30))
    assert batches[0].data["tokens"].tolist() == [
        [10, 11, 12],
        [4, 5, 6],
        [18, 19, 20],
        [2, 3, 4],
    ]
    for Loader in (eql.Dataloader, eql.ArrayDataloader):
        resumed = Loader(view, 4, sharding=by_rows()).stream(key, 30, start=2)
        assert_same(list(resumed), batches[2:])


def test_a_window_that_is_longer_than_everything():
    with pytest.raises(ValueError, match="longer than the 4 items"):
        eql.windows(numbered([3, 1]), 5, across=True)
