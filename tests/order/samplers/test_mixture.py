import numpy as np
import pytest

import eqloader as eql


def test_golden_draws(draws):
    sampler = eql.Mixture([7, 3], [1, 1])
    assert draws(sampler, 10).tolist() == [7, 1, 8, 6, 9, 3, 7, 5, 9, 0]


def test_each_part_is_run_through_before_it_repeats(draws):
    sampler = eql.Mixture([70, 5, 9, 7], [5, 0, 3, 2], epoch_length=50)
    drawn = draws(sampler, 91, epochs=12)
    for first, length, share in [(0, 70, 0.5), (75, 9, 0.3), (84, 7, 0.2)]:
        mine = (drawn >= first) & (drawn < first + length)
        assert mine.mean() == share
        assert np.abs(mine.reshape(-1, 10).sum(1) - 10 * share).max() <= 1
        passes = drawn[mine][: mine.sum() // length * length].reshape(-1, length)
        assert (np.sort(passes) == np.arange(first, first + length)).all()
        assert len(np.unique(passes, axis=0)) > 0.9 * len(passes)


def test_far_into_a_long_run(key):
    sampler = eql.Mixture([2**30, 1000], [0.5, 0.5])
    loader = eql.IdxDataloader(2**30 + 1000, 4000, sampler=sampler)
    indices = np.asarray(loader.batch(key, 2**31 - 1)[0])
    assert len(np.unique(indices[indices < 2**30])) == 2000
    assert set(np.bincount(indices[indices >= 2**30] - 2**30)) <= {1, 2, 3}


def test_a_part_that_rounds_to_no_draw():
    with pytest.raises(ValueError, match="never be drawn"):
        eql.Mixture([5, 5], [1, 1e-3])
