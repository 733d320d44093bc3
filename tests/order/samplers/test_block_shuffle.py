"""`eql.BlockShuffle`."""

import zlib

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import eqloader as eql


def epoch_of(sampler, key, batch_size=8, epoch=0):
    loader = eql.IdxDataloader(sampler.epoch_length, batch_size, sampler=sampler)
    indices, padding = loader(key, epoch)
    return np.where(padding, -1, indices)


@pytest.mark.parametrize(
    "length, block, window, lanes",
    [
        (1, 256, 64, 1),
        (5, 2, 1, 8),
        (64, 4, 4, 2),
        (1003, 10, 7, 4),
        (1003, 2000, 2, 1),
    ],
)
def test_each_epoch_is_a_permutation(length, block, window, lanes, key):
    sampler = eql.BlockShuffle(
        length, block=block, window=window, lanes=lanes, batch_size=8
    )
    for epoch in range(3):
        indices = epoch_of(sampler, key, epoch=epoch)
        assert sorted(indices[indices >= 0]) == list(range(length))


def test_a_window_mixes_a_few_blocks_from_all_over(key):
    sampler = eql.BlockShuffle(16 * 1000 + 5, block=16, window=8)
    first = epoch_of(sampler, key).ravel()
    windows = first[: 125 * 128].reshape(-1, 128) // 16
    assert {len(np.unique(window)) for window in windows} <= {8, 9, 10}
    assert np.median(np.ptp(windows, axis=1)) > 700
    assert (np.diff(windows) == 0).mean() < 0.15
    assert (first != epoch_of(sampler, key, epoch=1).ravel()).mean() > 0.99


def test_the_short_block_may_come_anywhere(key):
    sampler = eql.BlockShuffle(103, block=10, window=1)
    places = [epoch_of(sampler, key, epoch=n).argmax() for n in range(40)]
    assert min(places) < 20 and max(places) > 80


def test_lanes_share_only_the_blocks_at_their_ends(key):
    sampler = eql.BlockShuffle(10_007, block=20, window=8, lanes=4, batch_size=8)
    by_lane = np.split(epoch_of(sampler, key), 4, axis=1)
    touched = sum(len(np.unique(lane[lane >= 0] // 20)) for lane in by_lane)
    assert touched <= 501 + 3


def test_the_last_positions_of_the_longest_dataset_inside_jit(key):
    length = 2**31 - 1
    sampler = eql.BlockShuffle(length, lanes=2, batch_size=6)
    positions = jnp.arange(length - 20_000, length, dtype=jnp.int32)
    indices = np.asarray(jax.jit(sampler)(key, jnp.int32(3), positions))
    assert len(np.unique(indices)) == 20_000 and indices.min() >= 0


def test_golden_order(key):
    small = epoch_of(eql.BlockShuffle(14, block=3, window=2), key, 14)
    assert small.tolist() == [[0, 9, 12, 1, 2, 13, 11, 5, 10, 3, 4, 6, 7, 8]]
    large = eql.BlockShuffle(100_003, lanes=4, batch_size=8)
    assert (
        zlib.crc32(epoch_of(large, key, epoch=2).astype("<i4").tobytes()) == 1471693511
    )


@pytest.mark.parametrize(
    "options, message",
    [
        ({"block": 0}, "`block` must be at least 1"),
        ({"window": 0.5}, "`window` must be a whole number"),
        ({"lanes": 2}, "need the loader's `batch_size`"),
        ({"lanes": 3, "batch_size": 8}, "must divide it"),
        ({"lanes": 2, "batch_size": 4}, "made for batches of 4"),
        ({"length": 99}, "made for 99 samples"),
    ],
)
def test_mistakes(options, message):
    with pytest.raises((TypeError, ValueError), match=message):
        eql.IdxDataloader(100, 8, sampler=eql.BlockShuffle(**{"length": 100} | options))
