import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

import eqloader as eql
from eqloader._order.samplers.protocol import read_shares
from eqloader._order.samplers.weighted import alias_table


def test_golden_draws(draws):
    assert draws(eql.Weighted(range(10)), 10).tolist() == [5, 7, 3, 4, 5, 4, 8, 8, 5, 6]


@given(
    st.lists(
        st.sampled_from([0, 1, 1e-9, 1e300]) | st.floats(0, 10), min_size=1, max_size=40
    ).filter(any)
)
def test_the_alias_table_holds_the_weights(weights):
    shares = read_shares("weights", weights)
    thresholds, aliases = alias_table(shares)
    own = thresholds / 2**32
    held = (own + np.bincount(aliases, 1 - own, len(own))) / len(own)
    assert np.abs(held - shares).max() < 1e-8
    assert not held[shares == 0].any()


def test_frequencies(draws):
    weights = np.array([0, 1, 5, 0, 0.1, 20, 3])
    sampler = eql.Weighted(weights, epoch_length=100_000)
    counts = np.bincount(draws(sampler, 7, epochs=2))
    assert not counts[weights == 0].any()
    expected = 200_000 * weights[weights > 0] / weights.sum()
    assert stats.chisquare(counts[weights > 0], expected).pvalue > 1e-3


@pytest.mark.slow
def test_more_samples_than_float32_can_count(draws):
    length = 2**24 + 2**22
    weights = np.tile(np.uint8([0, 1, 1, 2]), length // 4)
    drawn = draws(eql.Weighted(weights, epoch_length=400_000), length)
    assert (drawn % 4).all()
    late = drawn[drawn > 2**24]
    assert abs(len(late) / len(drawn) - 0.2) < 0.003
    expected = len(late) * np.array([1, 1, 2]) / 4
    assert stats.chisquare(np.bincount(late % 4)[1:], expected).pvalue > 1e-3


@pytest.mark.parametrize("weights", [[1, -1], [1, np.nan], [np.inf], [0, 0], [], [[1]]])
def test_bad_weights(weights):
    with pytest.raises(ValueError, match="`weights"):
        eql.Weighted(weights)
