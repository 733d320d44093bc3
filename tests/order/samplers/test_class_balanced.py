import numpy as np
from scipy import stats

import eqloader as eql


def test_golden_draws(draws):
    sampler = eql.ClassBalanced([0] * 8 + [1, 2])
    assert draws(sampler, 10).tolist() == [8, 9, 8, 4, 0, 4, 8, 8, 0, 9]


def test_classes_are_equally_likely(draws):
    labels = np.repeat(["a", "b", "c"], [900, 90, 10])
    drawn = draws(eql.ClassBalanced(labels), 1000, epochs=9)
    _, counts = np.unique(labels[drawn], return_counts=True)
    assert stats.chisquare(counts).pvalue > 1e-3
