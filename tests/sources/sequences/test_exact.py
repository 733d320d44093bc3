"""Each target counts once: `shift`, `cover`, Hugging Face's fields and padded rows."""

import jax
import numpy as np
import pytest
from helpers import assert_same, by_rows
from hypothesis import given
from hypothesis import strategies as st

import eqloader as eql

LENGTHS = st.lists(st.integers(0, 20), min_size=1, max_size=8).filter(any)


def numbered(lengths):
    """Documents whose tokens count on from 1, so that each names its place."""
    return np.split(np.arange(1, sum(lengths) + 1, dtype="i4"), np.cumsum(lengths)[:-1])


@given(LENGTHS, st.integers(1, 9), st.integers(0, 8), st.booleans())
def test_every_next_token_is_a_target_once(lengths, length, overlap, packs):
    documents = numbered(lengths)
    options = {"shift": "tokens"}
    if packs:
        view = eql.pack_sequences(documents, length, too_long="split", **options)
    else:
        stride = max(length - overlap, 1)
        view = eql.windows(
            documents, length, stride, across=True, cover=True, **options
        )
    rows = view[:]
    targets = rows["targets"][rows["weights"]]
    assert sorted(targets) == [token for own in documents for token in own[1:]]
    assert (targets == rows["tokens"][rows["weights"]] + 1).all()


def test_own_weights_and_labels_move_with_the_targets():
    documents = [
        {
            "input_ids": [5, 6, 7, 8],
            "labels": [5, -100, 7, 8],
            "weights": [1, 1, 0.5, 2],
        },
        {"input_ids": [3, 4], "labels": [3, 4], "weights": [1.0, 3]},
    ]
    row = eql.pack_sequences(documents, 7, shift="input_ids", fill={"input_ids": 9})[0]
    assert row["input_ids"].tolist() == [5, 6, 7, 8, 3, 4, 9]
    assert row["labels"].tolist() == [5, -100, 7, 8, 3, 4, -100]
    assert row["targets"].tolist() == [6, 7, 8, 9, 4, 9, 9]
    assert row["weights"].tolist() == [0, 0.5, 2, 0, 3, 0, 0]


@pytest.mark.parametrize("stored", [False, True])
def test_a_tokeniser_s_padding_is_not_packed(stored, tmp_path):
    ids = np.uint16([[1, 2, 3], [4, 0, 0], [0, 5, 6], [0, 0, 0]])
    data = {"input_ids": ids, "attention_mask": (ids > 0).astype("i1"), "labels": ids}
    data = eql.write_store(tmp_path / "s", data) if stored else data
    row = eql.pack_sequences(data, 7)[0]
    assert row["labels"].tolist() == [1, 2, 3, 5, 6, 4, -100]
    assert row["positions"].tolist() == [0, 1, 2, 0, 1, 0, 0]
    assert eql.windows(data, 6, across=True)[0]["input_ids"].tolist() == [*range(1, 7)]


@pytest.mark.parametrize(
    "extra, options, message",
    [
        ({"attention_mask": [1, 0, 1]}, {}, "zeros between its ones"),
        ({}, {"shift": "text"}, r"`shift` names 'text', but rows pack \['tokens'\]"),
        ({}, {"fill": {"label": 1}}, "`fill` names 'label'"),
        ({}, {"fill": {"tokens": 0.5}}, "does not fit"),
        ({"weights": 1.0}, {"shift": "tokens"}, "adds a field 'weights'"),
    ],
)
def test_mistakes(extra, options, message):
    with pytest.raises((KeyError, ValueError), match=message):
        eql.pack_sequences([{"tokens": [1, 2, 3], **extra}], 4, **options)


@pytest.mark.parametrize("kind", [eql.Dataloader, eql.ArrayDataloader])
def test_rows_that_pad_a_batch_count_for_nothing(kind, key):
    documents = [{"input_ids": own, "labels": own} for own in numbered([8, 7, 6])]
    rows = eql.pack_sequences(documents, 8, shift="labels")
    loader = kind(rows, 2 * jax.device_count(), sharding=by_rows())
    data = jax.tree.map(
        lambda *own: np.concatenate(own), *(b.data for b in loader(key))
    )
    assert (data["segment_ids"] > 0).sum() == (data["labels"] != -100).sum() == 21
    assert data["weights"].sum() == 18


@given(
    st.lists(st.tuples(st.integers(1, 7), st.integers(1, 7)), min_size=2, max_size=3),
    st.tuples(st.integers(1, 5), st.integers(1, 5)),
    st.integers(0, 4),
    st.sampled_from([-1, "edge"]),
)
def test_patches_stitch_with_no_holes(shapes, size, overlap, pad):
    scans = [np.arange(2 * h * w).reshape(h, w, 2) for h, w in shapes]
    stride = [max(side - overlap, 1) for side in size]
    data = [{"scan": scan} for scan in scans]
    view = eql.windows(data, size, stride, across=False, cover=True, pad=pad)
    seen = [np.zeros(np.maximum(shape, size), int) for shape in shapes]
    patches = view[:]
    for index, (patch, fresh) in enumerate(
        zip(patches["scan"], patches["fresh"], strict=True)
    ):
        own, (y, x) = int(view.rows(index)), view.corners(index)
        box = np.s_[y : y + size[0], x : x + size[1]]
        margins = [(0, size[0]), (0, size[1]), (0, 0)]
        how = {"mode": "edge"} if pad == "edge" else {"constant_values": pad}
        assert_same(patch, np.pad(scans[own], margins, **how)[box])
        seen[own][box] += fresh
    for (height, width), counts in zip(shapes, seen, strict=True):
        assert (counts[:height, :width] == 1).all() and counts.sum() == height * width


@given(LENGTHS, st.integers(1, 9), st.integers(0, 8))
def test_series_are_covered(lengths, length, overlap):
    groups = np.repeat(np.arange(len(lengths)) + 2, lengths)
    steps = np.arange(1, len(groups) + 1)
    view = eql.windows(
        steps, length, max(length - overlap, 1), groups=groups, cover=True
    )
    found = view[:]
    assert found["tokens"][found["fresh"]].tolist() == steps.tolist()
    assert (found["tokens"] == 0).sum() == sum(
        length - n for n in lengths if 0 < n < length
    )


def test_a_last_window_ends_at_the_edge():
    view = eql.windows(np.arange(7), 4, 2, cover=True)
    assert view["tokens"].tolist() == [[0, 1, 2, 3], [2, 3, 4, 5], [3, 4, 5, 6]]
    assert view["fresh"].sum(axis=1).tolist() == [4, 2, 1]
    assert sum(batch.data["fresh"].sum() for batch in eql.Dataloader(view, 2)()) == 7


@pytest.mark.parametrize("rule", [eql.Pad(3, 9), eql.Buckets([3], 9)])
def test_a_bare_rule_pads_every_ragged_field(rule):
    names = ["input_ids", "labels", "attention_mask"]
    samples = [{**dict.fromkeys(names, [1] * n), "vector": [0.0] * 5} for n in (1, 3)]
    data = eql.Dataloader(samples, 2, ragged=rule).batch(None, 0).data
    assert [data[name].values[0, -1] for name in names] == [9, -100, 0]
    assert data["vector"].shape == (2, 5)


@pytest.mark.parametrize("loader", [eql.Dataloader, eql.ArrayDataloader])
@pytest.mark.parametrize(
    "other, value, expected",
    [("input_ids", {}, -100), ("input_ids", {"value": 0}, 0), ("tokens", {}, 0)],
)
def test_a_named_rule_keeps_a_tokeniser_s_labels(loader, other, value, expected):
    samples = [dict.fromkeys([other, "labels"], [1] * n) for n in (1, 3)]
    ragged = {other: eql.Pad(3), "labels": eql.Pad(3, **value)}
    data = next(iter(loader(samples, 2, ragged=ragged)())).data
    assert data["labels"].values[0].tolist() == [1, expected, expected]
    assert data[other].values[0].tolist() == [1, 0, 0]


def test_a_tokeniser_s_fields_may_be_nested():
    samples = [{"t": {"input_ids": [1] * n, "labels": [1] * n}} for n in (1, 2)]
    data = eql.Dataloader(samples, 2, ragged={"t": eql.Pad(2, 9)}).batch(None, 0).data
    assert [own.values[0, 1] for own in data["t"].values()] == [9, -100]


@pytest.mark.parametrize(
    "side, expected",
    [("right", [[4, 5, 5], [0, 0, 0]]), ("left", [[4, 4, 5], [0, 0, 0]])],
)
@pytest.mark.parametrize("axis", [0, 1])
def test_padding_with_the_edge(side, expected, axis):
    samples = [np.expand_dims(np.float32(own), 1 - axis) for own in ([4, 5], [])]
    rule = eql.Pad(3, "edge", side=side, axis=axis)
    values, _ = eql.Dataloader(samples, 2, ragged=rule).batch(None, 0).data
    assert values.reshape(2, 3).tolist() == expected


def test_buckets_follow_a_mixture(key):
    lengths = np.random.default_rng(0).integers(1, 17, 340)
    sampler = eql.Mixture([300, 40], [0.5, 0.5], epoch_length=200)
    ragged = eql.Buckets([4, 16], batch_sizes=[16, 4])
    loader = eql.Dataloader(numbered(lengths), 16, ragged=ragged, sampler=sampler)
    batches = list(loader.stream(key, epochs=6))
    for batch in batches:
        real = np.asarray(batch.indices)[batch.valid]
        assert ((lengths[real] <= 4) == (len(batch.indices) == 16)).all()
        assert_same(batch.data.lengths[: len(real)], lengths[real].astype("i4"))
    drawn = np.concatenate([batch.indices for batch in batches])
    counts = np.bincount(drawn[drawn >= 0])
    assert counts[:300].sum() == counts[300:].sum() == 600
    assert np.ptp(counts[:300]) <= 2 and np.ptp(counts[300:]) <= 2
    assert_same(next(loader.stream(key, start=47)), batches[47])


def test_the_order_of_mixed_buckets_stays():
    """Users' runs would not repeat if it changed."""
    sampler = eql.Mixture([6, 3], [1, 1], epoch_length=6)
    documents = numbered([1, 4, 2, 3, 1, 4, 2, 2, 3])
    loader = eql.Dataloader(documents, 3, ragged=eql.Buckets([2, 4]), sampler=sampler)
    found = [batch.indices.tolist() for batch in loader.stream(jax.random.key(7), 2)]
    assert found == [[6, 0, 7], [5, 8, 3], [1, 8, 1], [6, 7, 2]]
