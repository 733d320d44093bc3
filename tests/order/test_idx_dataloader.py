"""`IdxDataloader`."""

import equinox as eqx
import jax
import jax.numpy as jnp
import jax.random as jr
import numpy as np
import pytest
from helpers import assert_same, compilations
from hypothesis import given, settings
from hypothesis import strategies as st

import eqloader as eql
from eqloader._order import idx_dataloader as loader_module

METHODS = ["bijection", "sort"]


@settings(max_examples=12)
@given(
    st.integers(1, 3000), st.integers(1, 70), st.booleans(), st.integers(0, 2**31 - 1)
)
@pytest.mark.slow
def test_every_sample_once(length, batch_size, drop_last, seed):
    drop_last = drop_last and length >= batch_size
    loader = eql.IdxDataloader(length, batch_size, drop_last)
    indices, padding = map(np.asarray, loader(jr.key(seed)))
    kept = length - loader.drop_num
    assert indices.shape == (len(loader), batch_size)
    assert indices.size == kept + loader.pad
    assert max(loader.pad, loader.drop_num) < batch_size
    assert (padding.ravel() == (np.arange(indices.size) >= kept)).all()
    assert (indices[padding] == -1).all()
    assert len(set(indices[~padding]) & set(range(length))) == kept


@pytest.mark.parametrize("length", [1, 2, 32, 33, 64, 65, 1023, 1025, 2**20, 2**20 + 1])
def test_permutation_at_the_construction_s_edges(length, key):
    indices, _ = eql.IdxDataloader(length, length)(key)
    assert (np.sort(indices[0]) == np.arange(length)).all()


@pytest.mark.slow
def test_the_longest_length(key):
    length = 2**31 - 1
    loader = eql.IdxDataloader(length, 1_000_000)
    rows = [loader.batch(key, step)[0] for step in (0, 1000, len(loader) - 1)]
    drawn = np.concatenate(rows)[: -loader.pad]
    assert (rows[-1][-loader.pad :] == -1).all()
    assert drawn.min() >= 0 and length - 10_000 < drawn.max() < length
    assert len(np.unique(drawn)) == len(drawn)

    small = jax.jit(eql.IdxDataloader.batch).lower(
        eql.IdxDataloader(length, 256), key, 0
    )
    assert small.compile().memory_analysis().temp_size_in_bytes < 64 * 256


def test_no_key_keeps_the_order():
    loader = eql.IdxDataloader(np.int64(5), np.uint8(3))
    indices, padding = loader()
    assert indices.tolist() == [[0, 1, 2], [3, 4, -1]]
    assert padding.tolist() == [[False] * 3, [False, False, True]]
    assert (loader.length, loader.batch_size, loader.pad, loader.drop_num) == (
        5,
        3,
        1,
        0,
    )


def test_drop_last_drops_other_samples_each_epoch(key):
    loader = eql.IdxDataloader(11, 4, drop_last=True)
    assert {i for e in range(9) for i in loader(key, e)[0].ravel().tolist()} == {
        *range(11)
    }


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize("x64", [False, True])
@pytest.mark.slow
def test_under_transformations(method, x64):
    def make():
        return eql.IdxDataloader(50, 8, method=method)

    with jax.enable_x64(x64):
        loader, keys = make(), jr.split(jr.key(1), 3)
        expected = loader(keys[1], 2)
        assert_same(jax.jit(lambda f, k, e: f(k, e))(loader, keys[1], 2), expected)
        assert_same(eqx.filter_jit(lambda k: make()(k, 2))(keys[1]), expected)
        mapped = jax.vmap(lambda k: loader(k, 2))(keys)
        assert_same(jax.tree.map(lambda x: x[1], mapped), expected)
        steps = 2 * len(loader) + jnp.arange(len(loader))
        _, rows = jax.lax.scan(lambda k, s: (k, loader.batch(k, s)), keys[1], steps)
        assert_same(rows, expected)


def test_new_keys_and_steps_do_not_recompile():
    loader, keys = eql.IdxDataloader(77, 8), list(jr.split(jr.key(0), 3))
    steps = [5, np.int64(6), jnp.int32(7)]
    with compilations() as first:
        loader(keys[0]), loader.batch(keys[0], 0)
    with compilations() as later:
        for key, step in zip(keys, steps, strict=True):
            loader(key, step), loader.batch(key, step)
    assert first and not later


def test_export_has_no_callback(key):
    loader = eql.IdxDataloader(1000, 16)
    exported = jax.export.export(jax.jit(lambda k, s: loader.batch(k, s)))(key, 0)
    assert "custom_call" not in exported.mlir_module()
    restored = jax.export.deserialize(exported.serialize())
    assert_same(restored.call(key, 70), loader.batch(key, 70))


def test_sort_gives_the_same_order_through_xla(key, monkeypatch):
    loader = eql.IdxDataloader(300_000, 1000, method="sort")  # about ten tied keys
    through_numpy = loader(key)
    monkeypatch.setattr(loader_module, "fallback_argsort", jnp.argsort)
    jax.clear_caches()
    assert "callback" not in jax.jit(lambda k: loader(k)).lower(key).as_text()
    assert_same(loader(key), through_numpy)
    jax.clear_caches()


@pytest.mark.parametrize("bad", [0, -1, 2.5, 4.0, 2**31, "8", True, None])
def test_bad_sizes(bad):
    with pytest.raises((TypeError, ValueError), match="`length` must be"):
        eql.IdxDataloader(bad, 4)
    with pytest.raises((TypeError, ValueError), match="`batch_size` must be"):
        eql.IdxDataloader(4, bad)


def test_bad_calls(key):
    loader = eql.IdxDataloader(10, 4)
    with pytest.raises(TypeError, match=r"jax\.random\.key\(42\)"):
        loader(42)
    with pytest.raises(ValueError, match="one key"):
        loader(jr.split(key))
    for step in (-1, jnp.int32(-1)):
        with pytest.raises(ValueError, match="`step` must be at least 0"):
            loader.batch(key, step)
    with pytest.raises(TypeError, match="whole number"):
        jax.jit(lambda step: loader.batch(key, step))(1.5)
    with pytest.raises(ValueError, match="leaves no batch"):
        eql.IdxDataloader(3, 4, drop_last=True)
    with pytest.raises(ValueError, match="'bijection', 'sort'"):
        eql.IdxDataloader(3, 4, method="fast")
    with pytest.raises(TypeError, match=r"loader\(key\)"):
        iter(loader)
    assert jax.jit(lambda step: loader.batch(key, step))(-1)[1].all()
