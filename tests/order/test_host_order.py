"""The order that NumPy computes for the data loaders is the one that JAX computes."""

import jax
import jax.random as jr
import numpy as np
import pytest
from helpers import assert_same, compilations
from hypothesis import given
from hypothesis import strategies as st

import eqloader as eql
from eqloader._order import threefry
from eqloader._order.choice import ShuffledOrder
from eqloader._order.idx_dataloader import slots
from eqloader._order.keys import host_key

words = st.sampled_from([0, 2**31, 2**32 - 1]) | st.integers(0, 2**32 - 1)
fold_each = jax.jit(jax.vmap(jr.fold_in, (None, 0)))


@pytest.mark.parametrize("count", [1, 16, 17])
@given(data=st.data())
def test_fold_in(count, data):
    key, numbers = (
        np.array(data.draw(st.lists(words, min_size=n, max_size=n)), np.uint32)
        for n in (2, count)
    )
    assert_same(threefry.fold_in(key, numbers), fold_each(key, numbers))


@pytest.mark.parametrize(
    "length, batch_size",
    [(1, 3), (32, 5), (33, 33), (1024, 100), (2**20 + 1, 7), (2**31 - 1, 64)],
)
def test_slots(length, batch_size):
    order = eql.IdxDataloader(length, batch_size)
    on_host = ShuffledOrder(order, shuffle=True, seeded=True)
    in_jax = jax.jit(jax.vmap(lambda key, step: slots(order, key, step), (None, 0)))
    for key in map(jr.key, range(3)):
        for first in (0, len(order) - 1, 2**31 - 32):
            steps = np.array(range(first, first + 32), np.int32)
            assert_same(on_host.slots(host_key(key), steps), in_jax(key, steps))


def test_a_key_of_four_words():
    key = jr.key(5, impl="rbg")
    expected, _ = eql.IdxDataloader(100, 10).batch(key, 13)
    assert_same(eql.Dataloader(np.arange(100), 10).batch(key, 13).indices, expected)


def test_a_new_length_compiles_nothing(key):
    def first(length):
        rows = np.zeros((length, 3), np.float32)
        next(eql.Dataloader(rows, 8)(key))
        next(eql.Dataloader(rows, 8, ragged=eql.Buckets([2, 4]))(key))

    first(20)
    with compilations() as compiled:
        first(100)
    assert not compiled
