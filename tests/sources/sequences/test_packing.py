"""`eql.pack_sequences`."""

import pickle
import tracemalloc
import zlib

import jax
import numpy as np
import pyarrow as pa
import pytest
from helpers import assert_same, by_rows
from hypothesis import given
from hypothesis import strategies as st

import eqloader as eql


def numbered(lengths):
    """Documents whose tokens count from 1."""
    tokens = np.arange(1, sum(lengths) + 1, dtype="i4")
    return np.split(tokens, np.cumsum(lengths)[:-1])


def segments_of(rows):
    """Each segment's document and tokens. It checks the numbering on the way."""
    whole = rows[:]
    found = []
    for row, documents in enumerate(rows.documents(range(len(rows)))):
        ids = whole["segment_ids"][row]
        tokens = whole["tokens"][row]
        sizes = np.bincount(ids)[1:]
        assert sizes.all() and (documents >= 0).sum() == len(sizes)
        padding = [0] * (len(ids) - sizes.sum())
        assert ids.tolist() == [*np.repeat(range(1, len(sizes) + 1), sizes), *padding]
        positions = [place for size in sizes for place in range(size)]
        assert whole["positions"][row].tolist() == positions + padding
        assert tokens[ids == 0].tolist() == padding
        found += [
            (documents[n], tokens[ids == n + 1].tolist()) for n in range(len(sizes))
        ]
    return sorted(found)


def rows_by_plain_best_fit(lengths, row_length, max_segments):
    rows = []
    for length in sorted(lengths, reverse=True):
        fits = [
            r for r in rows if sum(r) + length <= row_length and len(r) < max_segments
        ]
        if fits:
            max(fits, key=sum).append(length)
        else:
            rows.append([length])
    return len(rows)


@pytest.mark.parametrize("too_long", ["split", "truncate"])
@given(
    st.lists(st.integers(0, 30), min_size=1, max_size=60).filter(any),
    st.integers(1, 16),
    st.none() | st.integers(1, 4),
)
def test_every_token_comes_once(too_long, lengths, length, max_segments):
    documents = numbered(lengths)
    most = max_segments and min(max_segments, length)
    rows = eql.pack_sequences(
        documents, length, key=jax.random.key(1), max_segments=most, too_long=too_long
    )
    expected = []
    for number, tokens in enumerate(documents):
        end = len(tokens) if too_long == "split" else min(len(tokens), 1)
        expected += [
            (number, tokens[n : n + length].tolist()) for n in range(0, end, length)
        ]
    assert segments_of(rows) == expected
    assert rows[:]["segment_ids"].max() <= (most or length)
    if most is None:  # with a limit, rows with the same room are not alike
        sizes = [len(tokens) for _, tokens in expected]
        assert len(rows) == rows_by_plain_best_fit(sizes, length, length)


def test_all_fields_of_a_document(held, key):
    samples = [
        {
            "ids": ids,
            "weights": ids.astype("f4") / 2,
            "label": n + 1,
            "pair": np.float32([n, 7]),
            "text": "a",
        }
        for n, ids in enumerate(numbered([0, 3, 1, 5, 2, 4]))
    ]
    data = held(samples)
    assert set(eql.pack_sequences(data, 6)[0]) == {
        "ids",
        "weights",
        "segment_ids",
        "positions",
    }
    rows = eql.pack_sequences(data, 6, key=key, max_segments=3)
    whole = rows[:]
    documents = rows.documents(range(len(rows)))
    assert "text" not in whole and sorted(whole["ids"][whole["ids"] > 0]) == [
        *range(1, 16)
    ]
    assert_same(whole["weights"], whole["ids"].astype("f4") / 2)
    assert_same(whole["label"], documents + 1)
    assert_same(whole["pair"][..., 1], np.float32(7 * (documents >= 0)))


def test_nested_fields_frames_and_plain_lists():
    documents = [
        {
            "x": {"frames": np.ones((n, 2)), "name": "a"},
            "ids": [1] * n,
            "meta": {"id": n},
        }
        for n in (0, 1, 2)
    ]
    row = eql.pack_sequences(documents, 4)[0]
    assert row["ids"].tolist() == [1, 1, 1, 0] and row["ids"].dtype == int
    assert_same(row["x"], {"frames": np.float64([[1, 1]] * 3 + [[0, 0]])})
    assert "meta" not in row


def test_documents_of_one_length(tmp_path):
    data = {"ids": np.arange(12).reshape(4, 3), "pair": np.ones((4, 2))}
    rows = eql.pack_sequences(
        eql.write_store(tmp_path / "s", data), 7, max_segments=2, sequences=["ids"]
    )
    assert rows["ids"].shape == (2, 7) and rows["pair"].shape == (2, 2, 2)


def test_the_key_changes_the_company_and_not_the_length():
    documents = numbered(np.arange(300) % 7 + 1)
    packings = [
        eql.pack_sequences(documents, 16, key=jax.random.key(n)) for n in (0, 1, 0)
    ]
    assert len({len(rows) for rows in packings}) == 1
    company = [{frozenset(row) for row in p.documents(range(len(p)))} for p in packings]
    assert company[0] == company[2] and len(company[0] & company[1]) < 5


@pytest.mark.parametrize(
    "options, golden",
    [
        ({}, [[7, 4], [9], [2, 0], [2], [9], [3, 8, 1, 9, 6]]),
        ({"max_segments": 2}, [[3, 8], [9], [2, 0], [2], [9], [1, 9], [7, 4], [6]]),
    ],
)
def test_golden_rows(options, golden, key):
    documents = numbered([3, 1, 9, 2, 2, 0, 1, 4, 1, 13])
    rows = eql.pack_sequences(documents, 6, key=key, too_long="split", **options)
    found = rows.documents(range(len(rows)))
    assert [row[row >= 0].tolist() for row in found] == golden


def test_golden_rows_of_many_documents(key):
    lengths = np.arange(300_000) * 7919 % 61 % 23
    documents = pa.ListArray.from_arrays(
        np.cumsum([0, *lengths]), np.ones(lengths.sum(), "u1")
    )
    rows = eql.pack_sequences({"tokens": documents}, 32, key=key)
    found = rows.documents(range(len(rows)))
    assert_same(np.sort(found[found >= 0]), np.flatnonzero(lengths))
    assert zlib.crc32(found.astype("<i4").tobytes()) == 1045652340


@pytest.mark.slow
def test_mixed_on_devices_and_resumed(key, tmp_path):
    store = eql.write_store(tmp_path / "s", numbered(np.arange(60) % 9))
    parts = [
        eql.pack_sequences(part, 8, key=key)
        for part in eql.split(store, [40, 20], key=key)
    ]
    both = eql.concatenate(parts)
    mixture = eql.Mixture([len(part) for part in parts], [1, 1])
    batches = list(eql.Dataloader(both, 4, sampler=mixture).stream(key, stop=70))
    assert_same(batches[0].data, both[np.asarray(batches[0].indices)])
    for Loader in (eql.Dataloader, eql.ArrayDataloader):
        loader = Loader(both, 4, sampler=mixture, sharding=by_rows())
        assert_same(list(loader.stream(key, start=5, stop=70)), batches[5:])
    assert_same(pickle.loads(pickle.dumps(parts[0]))[:], parts[0][:])


def test_the_way_back_from_a_batch(key):
    rows = eql.pack_sequences(numbered([2, 2]), 4, max_segments=3)
    batch = eql.Dataloader(rows, 2).batch(key, 0)
    assert rows.documents(batch.indices).tolist() == [[0, 1, -1], [-1, -1, -1]]
    assert rows.documents(-1).tolist() == [-1, -1, -1]


def test_a_plan_is_small_and_full(key):
    lengths = np.random.default_rng(0).lognormal(3, 1, 10**6).astype(int).clip(1, 256)
    tokens = np.zeros(lengths.sum(), "u1")
    documents = pa.ListArray.from_arrays(np.cumsum([0, *lengths]), tokens)
    tracemalloc.start()
    rows = eql.pack_sequences({"tokens": documents}, 256, key=key)
    kept, _ = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert kept < 5 * len(lengths)
    assert len(tokens) > 0.995 * 256 * len(rows)


@pytest.mark.parametrize(
    "documents, options, message",
    [
        (numbered([1, 5, 6]), {}, "2 of the documents.*sample 2, with 6.*'split'"),
        (numbered([1]), {"too_long": "drop"}, "must be one of"),
        (numbered([1]), {"key": 0}, "jax.random.key"),
        (numbered([1]), {"max_segments": 0}, "at least 1"),
        ([[], []], {}, "Every document is empty"),
        ([], {}, "dataset is empty"),
        (["some", "text"], {}, "Turn text into tokens"),
        ([([1], 0), ([1, 2], 1)], {}, "Name the fields"),
        ({"positions": [[1], [1, 2]]}, {}, "have one already"),
        ({"q": [[1], [1, 2]], "a": [[1], []]}, {}, "sample 1.*must agree"),
        ([np.ones(1, "i4"), np.ones(2, "f4")], {}, "sample 1.*float32"),
        ([np.ones((1, 2)), np.ones((2, 3))], {}, r"sample 1.*\[3\]"),
    ],
)
def test_mistakes(documents, options, message):
    with pytest.raises((TypeError, ValueError), match=message):
        eql.pack_sequences(documents, 4, **options)[:]


def test_a_dataset_whose_lengths_change():
    class Shrinking(list):
        pass

    documents = Shrinking([np.ones(3), np.ones(1)])
    rows = eql.pack_sequences(documents, 4)
    documents[0] = np.ones(2)
    with pytest.raises(ValueError, match=r"sample 0.*same lengths every time"):
        rows[0]


def test_lengths_are_public(held):
    samples = [{"ids": np.ones(n, "i4"), "text": "é" * n, "id": n} for n in (2, 0, 5)]
    source = eql.as_source(held(samples))
    assert_same(source.lengths("ids"), np.array([2, 0, 5]))
    assert source.lengths("text").tolist() == [4, 0, 10]
    with pytest.raises(KeyError, match="no field 'tokens'"):
        source.lengths("tokens")
    with pytest.raises(ValueError, match="no length"):
        source.lengths("id")


def test_the_key_varies_rows_where_no_two_lengths_are_equal():
    lengths = np.unique(np.random.default_rng(0).lognormal(6, 1, 300).astype(int))
    documents = numbered(lengths.clip(max=4096))

    def companions(seed):
        rows = eql.pack_sequences(documents, 4096, key=jax.random.key(seed))
        found = rows.documents(range(len(rows)))
        assert_same(np.sort(found[found >= 0]), np.arange(len(documents)))
        return {frozenset(row[row >= 0].tolist()) for row in found}

    first = companions(0)
    second = companions(1)
    assert len(first) == len(second) == len(eql.pack_sequences(documents, 4096))
    assert len(first & second) < len(first) / 4
