"""The order for a key never changes, and no setting of JAX's moves it."""

import jax
import jax.numpy as jnp
import jax.random as jr
import numpy as np
import pytest

import eqloader as eql

METHODS = ["bijection", "sort"]

# The first batch of epoch 0 and the second of epoch 3, for key 0. These never change.
GOLDEN = [
    ("bijection", 10, [5, 2, 9, 1, 0], [3, 9, 0, 8, 1]),
    ("bijection", 33, [27, 15, 22, 19, 20], [20, 3, 26, 13, 5]),
    ("bijection", 1_000, [973, 464, 185, 186, 281], [810, 390, 516, 35, 537]),
    (
        "bijection",
        60_000,
        [32527, 24486, 6707, 22979, 36869],
        [34499, 36767, 14528, 1349, 27095],
    ),
    (
        "bijection",
        1_281_167,
        [748754, 313983, 250958, 471637, 1079202],
        [470976, 1040840, 383536, 231947, 175421],
    ),
    (
        "bijection",
        2**31 - 1,
        [1803373334, 1007838387, 1849784055, 886210766, 1002746459],
        [937371922, 1697541404, 303628083, 717552317, 1024080848],
    ),
    ("sort", 10, [2, 6, 5, 8, 9], [1, 2, 6, 0, 3]),
    ("sort", 1_000, [765, 753, 246, 439, 335], [441, 773, 143, 118, 891]),
    (
        "sort",
        1_281_167,
        [726754, 167008, 400009, 357579, 1070557],
        [254921, 213331, 1022729, 156113, 626359],
    ),
]


@pytest.mark.parametrize("method, length, first, later", GOLDEN)
def test_golden_order(method, length, first, later, key):
    loader = eql.IdxDataloader(length, 5, method=method)
    assert loader.batch(key, 0)[0].tolist() == first
    assert loader.batch(key, 3 * len(loader) + 1)[0].tolist() == later


@pytest.mark.parametrize("method", METHODS)
def test_order_ignores_settings_and_batch_size(method, key):
    def order(key, batch_size=10):
        indices, padding = eql.IdxDataloader(100, batch_size, method=method)(key, 2)
        assert (indices.dtype, padding.dtype) == (jnp.int32, jnp.bool_)
        return indices.ravel()[:100].tolist()

    expected = order(key)
    assert order(key, 7) == order(jr.PRNGKey(0)) == expected
    with jax.enable_x64(True):
        assert order(key) == expected
    for partitionable in (False, True):
        with jax.threefry_partitionable(partitionable):
            assert order(key) == expected


def test_golden_order_for_a_key_of_four_words():
    key = jr.wrap_key_data(np.uint32([1, 2, 3, 4]), impl="rbg")
    indices, _ = eql.IdxDataloader(1000, 5).batch(key, 0)
    assert indices.tolist() == [619, 126, 678, 469, 329]


def test_other_key_implementations_use_all_their_bits():
    loader = eql.IdxDataloader(100, 100)
    keys = [jr.wrap_key_data(np.eye(5, 4, dtype="u4")[i], impl="rbg") for i in range(5)]
    assert len({tuple(loader(key)[0][0].tolist()) for key in keys}) == 5
