"""How the loaders call a sampler, and what they do about a bad one."""

import equinox as eqx
import jax
import numpy as np
import pytest
from helpers import assert_same

import eqloader as eql


class Backwards(eqx.Module):
    epoch_length: int = eqx.field(static=True)
    overshoot: int = 0

    def __call__(self, key, epoch, positions):
        return self.epoch_length - 1 - positions + self.overshoot * epoch


@pytest.mark.slow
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


@pytest.mark.parametrize(
    "sampler",
    [eql.Weighted([1, 2]), eql.ClassBalanced([0, 1]), eql.Mixture([1, 1], [1, 1])],
)
def test_a_sampler_for_another_dataset(sampler):
    with pytest.raises(ValueError, match="made for 2 samples"):
        eql.IdxDataloader(3, 1, sampler=sampler)


def test_a_sampler_needs_a_key():
    loader = eql.IdxDataloader(2, 1, sampler=eql.Weighted([1, 2]))
    with pytest.raises(ValueError, match="needs a key"):
        loader()


def test_a_sampler_cannot_keep_the_order():
    with pytest.raises(ValueError, match="shuffle=False"):
        eql.Dataloader([1, 2], 1, sampler=eql.Weighted([1, 2]), shuffle=False)


def test_bare_weights_are_no_sampler():
    with pytest.raises(TypeError, match="Weighted"):
        eql.IdxDataloader(2, 1, sampler=[1, 2])


def test_an_index_outside_the_dataset_from_the_start():
    with pytest.raises(IndexError, match="drew index 2"):
        eql.IdxDataloader(2, 1, sampler=Backwards(3))


def test_a_later_index_outside_the_dataset_is_an_error_on_the_host(key):
    loader = eql.Dataloader([1, 2], 2, sampler=Backwards(2, overshoot=5))
    with pytest.raises(IndexError, match="drew index 6"):
        loader.batch(key, 1)


def test_a_later_index_outside_the_dataset_is_padding_inside_jit(key):
    sampler = Backwards(2, overshoot=1)
    indices, _ = eql.IdxDataloader(2, 2, sampler=sampler).batch(key, 1)
    assert indices.tolist() == [-1, 1]
    batch = eql.ArrayDataloader(np.arange(2), 2, sampler=sampler).batch(key, 1)
    assert batch.indices.tolist() == [-1, 1]
