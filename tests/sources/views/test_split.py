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


def members(parts):
    return [part.rows(np.arange(len(part))) for part in parts]


@given(st.lists(st.integers(0, 9), min_size=3).filter(lambda g: len(set(g)) > 2))
def test_a_group_is_never_divided(groups):
    groups = np.array(groups)
    sizes = [len(groups) - 2, 1, 1]
    parts = members(eql.split(groups, sizes, key=np.uint32([0, 1]), groups=groups))
    assert sorted(np.concatenate(parts)) == list(range(len(groups)))
    assert all(map(len, parts))
    assert sum(len(set(groups[part])) for part in parts) == len(set(groups))


def test_groups_with_classes_meet_the_sizes_and_the_mix(key):
    rng = np.random.default_rng(0)
    patients = np.repeat(np.arange(200), rng.geometric(0.1, 200))
    risk = rng.beta(0.2, 2, 200)[patients]
    data = {"patient": patients.astype(str), "ill": rng.random(len(risk)) < risk}
    splits = set()
    for key in jax.random.split(key, 5):  # noqa: B020
        _, test = eql.split(data, [0.8, 0.2], key=key, groups="patient", stratify="ill")
        assert len(test) / len(risk) == pytest.approx(0.2, abs=0.01)
        assert test["ill"].mean() == pytest.approx(data["ill"].mean(), abs=0.015)
        splits.add(frozenset(test["patient"]))
    assert len(splits) == 5


def test_golden_groups(key):
    groups = np.arange(24) // 2
    parts = eql.split(groups, [0.5, 0.25, 0.25], key=key, groups=groups)
    assert [part[::2].tolist() for part in parts] == [
        [1, 6, 7, 8, 9, 10],
        [2, 4, 5],
        [0, 3, 11],
    ]
    parts = eql.split(groups, [0.5, 0.5], key=key, groups=groups, stratify=groups < 4)
    assert [part[::2].tolist() for part in parts] == [
        [0, 3, 6, 7, 10, 11],
        [1, 2, 4, 5, 8, 9],
    ]


def test_groups_that_cannot_be_split(key):
    with pytest.raises(ValueError, match="only 1 groups"):
        eql.split(np.arange(4), [2, 2], key=key, groups=[7] * 4)
    with pytest.raises(ValueError, match="no group for sample 1"):
        eql.split(np.arange(2), [1, 1], key=key, groups=["a", None])
