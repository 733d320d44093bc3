"""The seeds are fixed, so a pass is a pass for good."""

import math

import jax
import jax.numpy as jnp
import jax.random as jr
import numpy as np
import pytest
from scipy import stats

import eqloader as eql

SIGNIFICANCE = 1e-4


def orders(length, count, method="bijection", over="seeds"):
    loader = eql.IdxDataloader(length, length, method=method)
    draw = {
        "seeds": lambda i: loader(jr.key(i))[0][0],
        "epochs": lambda i: loader(jr.key(0), i)[0][0],
    }[over]
    return np.asarray(jax.vmap(draw)(jnp.arange(count))).astype(np.int64)


def assert_uniform(cells, size):
    counts = np.bincount(cells.ravel(), minlength=size)
    assert len(counts) == size
    assert stats.chisquare(counts).pvalue > SIGNIFICANCE


@pytest.mark.parametrize("method", ["bijection", "sort"])
@pytest.mark.parametrize("length", [2, 3, 4, 5])
@pytest.mark.slow
def test_all_orders_are_equally_likely(length, method):
    _, cells = np.unique(orders(length, 60_000, method), axis=0, return_inverse=True)
    assert_uniform(cells, math.factorial(length))


@pytest.mark.parametrize("length", [6, 33, 49, 64, 81, 256, 1025])
@pytest.mark.slow
def test_odd_and_even_permutations(length):
    drawn = orders(length, 2000)
    inversions = sum((drawn[:, :i] > drawn[:, i, None]).sum(1) for i in range(length))
    assert_uniform(inversions % 2, 2)


@pytest.mark.slow
@pytest.mark.parametrize("length", [7, 33, 65, 130])
def test_position_against_value(length):
    cells = np.arange(length) * length + orders(length, 30_000)
    counts = np.bincount(cells.ravel(), minlength=length**2)
    statistic = stats.chisquare(counts).statistic * (length - 1) / length
    assert stats.chi2.sf(statistic, (length - 1) ** 2) > SIGNIFICANCE


@pytest.mark.parametrize(
    "length, count", [(33, 50_000), (1025, 4000), (60_000, 100), (2**20 + 1, 8)]
)
@pytest.mark.slow
def test_gaps_between_neighbours(length, count):
    drawn = orders(length, count)
    width = 1 << length.bit_length() // 2  # neighbours in the bijection's grid, too
    for lag in (1, 2, width):
        gaps = (drawn[:, lag:] - drawn[:, :-lag]) % length
        assert_uniform(gaps - 1, length - 1)
        expected = gaps.size / (length - 1)
        assert abs((gaps == lag).sum() - expected) < 5 * expected**0.5


@pytest.mark.parametrize("length", [60_000, 1_281_000])
def test_class_sorted_labels_mix(length, key):
    indices, _ = eql.IdxDataloader(length, 100)(key)
    labels = np.asarray(indices) // (length // 10)
    table = np.stack([(labels == label).sum(1) for label in range(10)], 1)
    assert SIGNIFICANCE < stats.chi2_contingency(table).pvalue < 1 - SIGNIFICANCE


@pytest.mark.parametrize("over", ["seeds", "epochs"])
@pytest.mark.parametrize("length", [5, 40, 50_000])
@pytest.mark.slow
def test_consecutive_orders_are_independent(length, over):
    drawn = orders(length, 2 * (1_000_000 // length), over=over) * 5 // length
    first = drawn[0::2]
    second = drawn[1::2]
    if length < 100:  # positions within so short an order depend on each other
        first = first[:, 0]
        second = second[:, 0]
    assert_uniform(first * 5 + second, 25)


def test_the_next_epoch_is_not_the_next_seed(key):
    loader = eql.IdxDataloader(1000, 1000)
    others = [jr.key(1), jr.fold_in(key, 1), *jr.split(key)]
    assert all((loader(key, 1)[0] == loader(k)[0]).sum() < 10 for k in others)


@pytest.mark.slow
def test_tied_sort_keys_leave_no_bias(key):
    length = 10_000_000
    order = np.asarray(eql.IdxDataloader(length, length, method="sort")(key)[0][0])
    assert (np.bincount(order) == 1).all()
    # About 11,600 keys tie. Left in order, they would add six deviations.
    ascending = (np.diff(order) > 0).sum()
    assert abs(ascending - length / 2) < 3.5 * math.sqrt(length / 12)
