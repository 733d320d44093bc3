import zlib
from collections import Counter

import jax
import numpy as np
import pytest
from helpers import assert_same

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


# One part for each kind of shuffle that a length can ask for.
MANY_KINDS = [1, 2, 31, 32, 33, 1023, 1024, 2**20 - 1, 2**20, 2**30]


@pytest.mark.parametrize("epoch, digest", [(0, 2688019334), (2**31 - 1, 1878941447)])
def test_the_order_of_release_0_1(epoch, digest, key):
    sampler = eql.Mixture(MANY_KINDS, np.arange(10) % 4 + 1.5)
    positions = np.linspace(0, sampler.epoch_length - 1, 5000).astype("i4")
    drawn = jax.jit(sampler)(key, np.int32(epoch), positions)
    assert zlib.crc32(np.asarray(drawn, "<i4").tobytes()) == digest


def test_the_program_does_not_grow_with_the_parts(key):
    def size(parts, changes):
        lengths = [20, 2000] * (parts // 2)
        changed = {100 * n + 1: np.ones(parts) for n in range(changes)}
        sampler = eql.Mixture(lengths, np.arange(parts) + 100, changes=changed)
        return len(jax.make_jaxpr(sampler)(key, np.int32(0), np.arange(8)).eqns)

    assert size(1000, 50) == size(2, 2)


def test_a_thousand_parts(draws):
    lengths = np.arange(1000) % 50 + 1
    drawn = draws(eql.Mixture(lengths, lengths), lengths.sum())
    assert sorted(drawn) == list(range(lengths.sum()))


LENGTHS = [70, 5, 40]
CHANGES = {17: [0, 1, 1], 50: [1, 1, 8], 51: [3, 1, 0], 333: [1, 2, 2]}


def test_golden_changes(draws):
    sampler = eql.Mixture([7, 3], [1, 1], changes={4: [4, 1]})
    assert draws(sampler, 10).tolist() == [7, 1, 8, 6, 3, 9, 5, 0, 4, 2]


@pytest.mark.slow
def test_a_change_leaves_earlier_draws_and_each_part_goes_on(draws):
    def run(changes):
        sampler = eql.Mixture(LENGTHS, [5, 3, 2], epoch_length=50, changes=changes)
        return draws(sampler, sum(LENGTHS), epochs=12)

    def part_of(drawn):
        return np.searchsorted(np.cumsum(LENGTHS), drawn, side="right")

    changed = run(dict(reversed(CHANGES.items())))
    assert_same(changed[:17], run(None)[:17])
    assert_same(changed[:333], run({n: CHANGES[n] for n in (17, 50, 51)})[:333])
    assert 0 not in part_of(changed[17:50]) and 2 not in part_of(changed[51:333])
    assert np.bincount(part_of(changed[350:])).tolist() == [50, 100, 100]
    for part in range(3):
        alone = eql.Mixture(LENGTHS, np.arange(3) == part, epoch_length=600)
        own = changed[part_of(changed) == part]
        assert_same(own, draws(alone, sum(LENGTHS))[: len(own)])


@pytest.mark.slow
def test_a_change_past_2_to_the_32_draws(key):
    lengths = [2**30, 1001]
    first = 2**9 * sum(lengths) + 4000
    sampler = eql.Mixture(lengths, [1, 1], changes={first: [1, 9]})
    drawn = np.asarray(sampler(key, np.int32(2**9), np.arange(8000, dtype="i4")))
    small = drawn[drawn >= 2**30]
    assert abs(len(small) - (2000 + 3600)) <= 2
    whole_passes = np.lib.stride_tricks.sliding_window_view(small, 3003)[:1001]
    assert any(len(set(Counter(run).values())) == 1 for run in whole_passes)


@pytest.mark.parametrize(
    "changes, message",
    [
        ({0: [1, 1]}, "at least 1"),
        ({1.5: [1, 1]}, "whole number"),
        ({9: [1]}, r"1 proportions in `changes\[9\]`"),
        ({9: [1, -1]}, r"changes\[9\]\[1\]"),
        ([(9, [1, 1])], "maps a draw's number"),
    ],
)
def test_bad_changes(changes, message):
    with pytest.raises((TypeError, ValueError), match=message):
        eql.Mixture([5, 5], [1, 1], changes=changes)


@pytest.mark.parametrize("Loader", [eql.Dataloader, eql.ArrayDataloader])
def test_lengths_in_another_order_than_the_parts(Loader):
    both = eql.concatenate([np.zeros(90), np.zeros(0), np.ones(10)])
    with pytest.raises(ValueError, match=r"are 10, 90, but .* have 90, 10"):
        Loader(both, 20, sampler=eql.Mixture([10, 90], [1, 1]))
    finer = eql.Mixture([10, 80, 10], [1, 1, 1])
    assert len(Loader(both, 20, sampler=finer)) == 5


def test_lengths_in_another_order_are_refused_at_any_depth():
    pair = eql.concatenate([np.arange(3), np.arange(5)])
    nested = eql.concatenate([pair, np.arange(9)])
    for data, lengths in [(nested, [9, 5, 3]), (nested, [9, 8]), ({"x": pair}, [5, 3])]:
        sampler = eql.Mixture(lengths, [1] * len(lengths))
        with pytest.raises(ValueError, match="in the order of the parts"):
            eql.Dataloader(data, 4, sampler=sampler)
