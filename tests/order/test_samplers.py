import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from helpers import assert_same
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

import eqloader as eql
from eqloader._order import samplers, wide


def draws(sampler, length, key, epochs=1):
    loader = eql.IdxDataloader(length, sampler.epoch_length, sampler=sampler)
    return np.concatenate([loader(key, epoch)[0][0] for epoch in range(epochs)])


def test_golden_class_balance(key):
    sampler = eql.ClassBalanced([0] * 8 + [1, 2])
    assert draws(sampler, 10, key).tolist() == [8, 9, 8, 4, 0, 4, 8, 8, 0, 9]


def test_golden_draws(key):
    assert draws(eql.Weighted(range(10)), 10, key).tolist() == [
        5,
        7,
        3,
        4,
        5,
        4,
        8,
        8,
        5,
        6,
    ]
    assert draws(eql.Mixture([7, 3], [1, 1]), 10, key).tolist() == [
        7,
        1,
        8,
        6,
        9,
        3,
        7,
        5,
        9,
        0,
    ]


@given(
    st.lists(
        st.sampled_from([0, 1, 1e-9, 1e300]) | st.floats(0, 10), min_size=1, max_size=40
    ).filter(any)
)
def test_the_alias_table_holds_the_weights(weights):
    shares = samplers._shares("weights", weights)
    thresholds, aliases = samplers._alias_table(shares)
    own = thresholds / 2**32
    held = (own + np.bincount(aliases, 1 - own, len(own))) / len(own)
    assert np.abs(held - shares).max() < 1e-8 and not held[shares == 0].any()


@given(st.integers(0, 2**64 - 1), st.integers(1, 2**31 - 1), st.integers(0, 2**31 - 1))
def test_wide_arithmetic(bits, limit, factor):
    assert (
        wide.below(jnp.array(divmod(bits, 2**32), "uint32"), limit)
        == bits * limit >> 64
    )
    quotient, remainder = divmod((bits >> 33) * factor, limit)
    found = wide.product_divmod(jnp.uint32(bits >> 33), factor, limit)
    assert [int(x) for x in found] == [quotient % 2**32, remainder]


def test_weighted_frequencies(key):
    weights = np.array([0, 1, 5, 0, 0.1, 20, 3])
    counts = np.bincount(draws(eql.Weighted(weights, epoch_length=100_000), 7, key, 2))
    assert not counts[weights == 0].any()
    expected = 200_000 * weights[weights > 0] / weights.sum()
    assert stats.chisquare(counts[weights > 0], expected).pvalue > 1e-3


def test_weighted_past_2_to_the_24(key):
    length = 2**24 + 2**22
    sampler = eql.Weighted(
        np.tile(np.uint8([0, 1, 1, 2]), length // 4), epoch_length=400_000
    )
    drawn = draws(sampler, length, key)
    late = drawn[drawn > 2**24]
    assert abs(len(late) / len(drawn) - 0.2) < 0.003 and (drawn % 4).all()
    assert (
        stats.chisquare(
            np.bincount(late % 4)[1:], len(late) * np.array([1, 1, 2]) / 4
        ).pvalue
        > 1e-3
    )


def test_class_balanced(key):
    labels = np.repeat(["a", "b", "c"], [900, 90, 10])
    drawn = draws(eql.ClassBalanced(labels), 1000, key, epochs=9)
    assert (
        stats.chisquare(np.unique(labels[drawn], return_counts=True)[1]).pvalue > 1e-3
    )


def test_a_mixture_runs_through_each_part_before_repeating(key):
    drawn = draws(
        eql.Mixture([70, 5, 9, 7], [5, 0, 3, 2], epoch_length=50), 91, key, epochs=12
    )
    for first, length, share in [(0, 70, 0.5), (75, 9, 0.3), (84, 7, 0.2)]:
        mine = (drawn >= first) & (drawn < first + length)
        assert mine.mean() == share
        assert np.abs(mine.reshape(-1, 10).sum(1) - 10 * share).max() <= 1
        passes = drawn[mine][: mine.sum() // length * length].reshape(-1, length)
        assert (np.sort(passes) == np.arange(first, first + length)).all()
        assert len(np.unique(passes, axis=0)) > 0.9 * len(passes)


def test_a_mixture_far_into_a_long_run(key):
    sampler = eql.Mixture([2**30, 1000], [0.5, 0.5])
    loader = eql.IdxDataloader(2**30 + 1000, 4000, sampler=sampler)
    indices = np.asarray(loader.batch(key, 2**31 - 1)[0])
    assert len(np.unique(indices[indices < 2**30])) == 2000
    assert set(np.bincount(indices[indices >= 2**30] - 2**30)) <= {1, 2, 3}


class Backwards(eqx.Module):
    epoch_length: int = eqx.field(static=True)
    overshoot: int = 0

    def __call__(self, key, epoch, positions):
        return self.epoch_length - 1 - positions + self.overshoot * epoch


@pytest.mark.parametrize(
    "sampler", [eql.Weighted([0, 1, 0]), eql.Mixture([1, 2], [2, 1]), Backwards(3)]
)
def test_all_three_loaders_agree(sampler, key):
    def bits(sample, *, key):
        return jax.random.bits(key)

    indices, _ = eqx.filter_jit(lambda f: f(key, 1))(
        eql.IdxDataloader(3, 2, sampler=sampler)
    )
    streamed = list(
        eql.Dataloader(np.arange(3), 2, sampler=sampler, transform=bits).stream(
            key, 2, 2
        )
    )
    resident = eql.ArrayDataloader(np.arange(3), 2, sampler=sampler, transform=bits)
    _, stacked = resident.scan(lambda c, b: (c, b), None, key, 1)
    assert_same(jax.tree.map(lambda *x: np.stack(x), *streamed), stacked)
    assert_same(stacked.indices, indices)
    assert len(np.unique(stacked.data)) == 4  # a sample drawn twice is augmented anew


def test_mistakes(key):
    for weights in ([1, -1], [1, np.nan], [np.inf], [0, 0], [], [[1]]):
        with pytest.raises(ValueError, match="`weights"):
            eql.Weighted(weights)
    sampler = eql.Weighted([1, 2])
    for attempt, message in [
        (lambda: eql.IdxDataloader(3, 1, sampler=sampler), "made for 2 samples"),
        (lambda: eql.IdxDataloader(2, 1, sampler=sampler)(), "needs a key"),
        (
            lambda: eql.Dataloader([1, 2], 1, sampler=sampler, shuffle=False),
            "shuffle=False",
        ),
        (lambda: eql.IdxDataloader(2, 1, sampler=[1, 2]), "Weighted"),
        (lambda: eql.IdxDataloader(2, 1, sampler=Backwards(3)), "drew index 2"),
        (
            lambda: eql.Dataloader([1, 2], 2, sampler=Backwards(2, 5)).batch(key, 1),
            "drew index 6",
        ),
        (lambda: eql.Mixture([5, 5], [1, 1e-3]), "never be drawn"),
    ]:
        with pytest.raises((TypeError, ValueError, IndexError), match=message):
            attempt()
