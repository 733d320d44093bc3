"""`eql.split`."""

import jax
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import eqloader as eql


def test_golden_split(key):
    labels = np.arange(12) % 3
    assert eql.split(np.arange(12), [9, 3], key=key)[1][:].tolist() == [1, 5, 11]
    assert eql.split(np.arange(12), [9, 3], key=key, stratify=labels)[1][
        :
    ].tolist() == [1, 9, 11]


@pytest.mark.parametrize(
    "length, sizes, counts",
    [
        (15, [0.7, 0.2, 0.1], [10, 4, 1]),
        (15, [0.9, 0.1], [14, 1]),
        (35, np.float32([0.7, 0.2, 0.1]), [24, 8, 3]),
        (100, [1 / 3] * 3, [33, 34, 33]),
    ],
)
def test_golden_fractions(length, sizes, counts, key):
    assert [*map(len, eql.split(np.arange(length), sizes, key=key))] == counts


def test_what_stratifies(key):
    data = np.arange(12), np.arange(12) % 3
    _, part = eql.split(data, [9, 3], key=key, stratify=1)
    assert part[:][0].tolist() == [1, 9, 11]
    with pytest.raises(ValueError, match="digitize"):
        eql.split(data, [9, 3], key=key, stratify=np.linspace(0, 1, 12))


@given(st.integers(0, 1000), st.booleans())
def test_split_is_disjoint_complete_and_stratified(seed, stratified):
    labels = np.random.default_rng(seed).choice(3, 101, p=[0.7, 0.25, 0.05])
    data, sizes = {"x": np.arange(101), "label": labels}, [0.6, 0.3, 0.1]
    parts = eql.split(
        data, sizes, key=jax.random.key(seed), stratify="label" if stratified else None
    )
    assert [len(part) for part in parts] == [61, 30, 10]
    assert sorted(np.concatenate([part["x"] for part in parts])) == list(range(101))
    for part, size in zip(parts, sizes, strict=True) if stratified else ():
        counts = np.bincount(part["label"], minlength=3)
        assert np.abs(counts - size * np.bincount(labels, minlength=3)).max() < 2.5


@pytest.mark.parametrize(
    "sizes", [[0.5, 0.4], [5, 4], [0.99, 0.01], [1.5, -0.5], [0.5, 0.4999995]]
)
def test_bad_splits(sizes, key):
    with pytest.raises(ValueError, match="sizes"):
        eql.split(np.arange(10), sizes, key=key)
