"""What `Dataloader` and `ArrayDataloader` promise on one device."""

import equinox as eqx
import jax
import jax.numpy as jnp
import jax.random as jr
import numpy as np
import pytest
from helpers import Logged, assert_same
from loading import DATA, both, noise, real

import eqloader as eql


@both
@pytest.mark.parametrize("drop_last", [False, True])
def test_rows_are_those_of_the_index_loader(Loader, drop_last, key):
    loader = Loader(DATA, 8, drop_last)
    indices, _ = eql.IdxDataloader(21, 8, drop_last)(key, 2)
    batches = loader(key, epoch=2)
    assert len(batches) == len(loader) == len(indices)
    wrapped = np.resize(indices[indices >= 0], indices.shape)
    for number, batch in enumerate(batches):
        data = {"x": np.float32(DATA["x"][wrapped[number]]), "y": (wrapped[number],)}
        step = np.int32(2 * len(loader) + number)
        assert_same(batch, eql.Batch(data, indices[number], step))
    assert len(batches) == 0


@both
def test_without_shuffling(Loader, key):
    in_order = [[0, 1, 2], [3, 4, -1]]
    assert [b.indices.tolist() for b in Loader(np.arange(5), 3)()] == in_order
    loader = Loader({"x": np.arange(5)}, 3, shuffle=False, transform=noise)
    assert [b.indices.tolist() for b in loader(key)] == in_order
    assert not set(real(loader(key), "noise")) & set(real(loader(jr.key(1)), "noise"))
    with pytest.raises(TypeError, match="called without a key"):
        next(loader())


@both
def test_a_batch_larger_than_the_dataset(Loader, key):
    (batch,) = Loader(np.array([7]), 4)(key)
    assert (batch.data.tolist(), batch.indices.tolist()) == ([7] * 4, [0, -1, -1, -1])


def test_every_way_to_a_step_gives_one_batch(key):
    streamed = eql.Dataloader(DATA, 8, transform=noise)
    resident = eql.ArrayDataloader(DATA, 8, transform=noise)
    expected = list(streamed.stream(key, epochs=3))
    assert len(expected) == 9
    for start in range(10):
        assert_same(list(streamed.stream(key, 3, start)), expected[start:])
    for loader in (streamed, resident):
        assert_same([loader.batch(key, step) for step in range(9)], expected)
        for start in range(4):
            assert_same(list(loader(key, 1, start)), expected[3 + start : 6])
    assert_same(
        eqx.filter_jit(type(resident).batch)(resident, key, jnp.int32(4)), expected[4]
    )
    for options, steps in [
        ({"epoch": 1}, range(3, 6)),
        ({"epoch": 1, "start": 1}, range(4, 6)),
        ({"start": 2, "steps": 7}, range(2, 9)),
    ]:
        _, stacked = resident.scan(lambda c, batch: (c, batch), None, key, **options)
        wanted = [expected[step] for step in steps]
        assert_same(stacked, jax.tree.map(lambda *xs: np.stack(xs), *wanted))


def test_resuming_far_in_reads_nothing_else(key):
    source = Logged(1000)
    batch = next(eql.Dataloader(source, 4, prefetch=0).stream(key, start=1_000_000))
    assert source.read == batch.data.tolist()
    assert_same(batch.indices, eql.IdxDataloader(1000, 4).batch(key, 1_000_000)[0])


@both
def test_bad_arguments(Loader, key):
    with pytest.raises(ValueError, match="'a': 3, 'b': 4"):
        Loader({"a": np.zeros(3), "b": np.zeros(4)}, 2)
    with pytest.raises(ValueError, match="empty"):
        Loader(np.zeros(0), 2)
    with pytest.raises(TypeError, match="Sequential"):
        Loader(DATA, 2, transform=[noise])
    with pytest.raises(TypeError, match=r"loader\(key\).*loader\(\)"):
        iter(Loader(DATA, 2))
    with pytest.raises(TypeError, match=r"jax\.random\.key\(0\)"):
        Loader(DATA, 2)(0)
    with pytest.raises(ValueError, match="divmod"):
        Loader(DATA, 8)(key, start=4)
    with pytest.raises(ValueError, match="at least 0"):
        Loader(DATA, 8).batch(key, -1)


@both
def test_strict_jax_settings(Loader, key):
    sampler = eql.Mixture([11, 10], [1, 2])
    with jax.numpy_dtype_promotion("strict"), jax.numpy_rank_promotion("raise"):
        for options in ({}, {"sampler": sampler}, {"sampler": eql.Weighted(range(21))}):
            batch = Loader(DATA, 7, transform=noise, **options).batch(key, 1)
            assert batch.mean(batch.data["x"]).shape == (3,)
