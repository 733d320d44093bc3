"""What only `ArrayDataloader` does."""

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from helpers import assert_same, compilations
from loading import noise

import eqloader as eql


def test_scan_trains_a_model_and_compiles_once(key):
    def step(carry, batch):
        model, total = carry

        def loss(model):
            return batch.mean((jax.vmap(model)(batch.data) - batch.data)[:, 0] ** 2)

        value, gradient = eqx.filter_value_and_grad(loss)(model)
        update = jax.tree.map(lambda g: -0.1 * g, gradient)
        return (eqx.apply_updates(model, update), total + batch.count), value

    loader = eql.ArrayDataloader(np.linspace(-1, 1, 50)[:, None], 8)
    carry = (eqx.nn.MLP(1, 1, 8, 1, key=key), jnp.int32(0))
    carry, first = loader.scan(step, carry, key)
    with compilations() as later:
        for epoch in range(1, 10):
            carry, last = loader.scan(step, carry, key, epoch)
    assert not later and carry[1] == 500 and last.mean() < first.mean() / 5


def test_scan_with_numbers_and_mistakes_in_the_carry(key):
    loader = eql.ArrayDataloader(np.arange(10.0), 4)
    assert loader.scan(lambda c, b: (c + b.sum(b.data), None), 0.0, key)[0] == 45
    with pytest.raises(ValueError, match="only arrays can change"):
        loader.scan(lambda c, b: ("b", None), "a", key)
    with pytest.raises(TypeError, match=r"\(carry, output\)"):
        loader.scan(lambda c, b: c, 0, key)


def test_a_long_scan_computes_its_order_as_it_goes(key):
    loader = eql.ArrayDataloader(np.arange(5000), 4096)
    _, firsts = loader.scan(lambda c, b: (c, b.data[0]), None, key, steps=1100)
    assert firsts[1099] == loader.batch(key, 1099).data[0]


@pytest.mark.slow
@pytest.mark.parametrize("shuffle", [True, False])
def test_a_scan_is_the_same_wherever_its_order_is_computed(key, shuffle):
    data = {"x": np.arange(50)}
    loader = eql.ArrayDataloader(data, 8, shuffle=shuffle, transform=noise)

    def run(key):
        return loader.scan(lambda c, batch: (c, batch), None, key, 1, 5, steps=12)[1]

    expected = jax.jit(run)(key)
    assert_same(run(key), expected)
    assert_same(jax.jit(lambda: run(key))(), expected)


def test_a_scan_whose_step_alone_is_traced(key):
    loader = eql.ArrayDataloader(np.arange(10.0), 4)

    def total(weight):
        return loader.scan(lambda c, b: (c + weight * b.sum(b.data), None), 0.0, key)[0]

    assert jax.grad(total)(1.0) == 45


@pytest.mark.slow
def test_a_scan_that_closes_over_its_key_computes_its_own_order(key):
    loader = eql.ArrayDataloader(np.zeros(100_000, np.uint8), 100)

    def last_index():
        return loader.scan(lambda c, batch: (c, batch.indices[0]), None, key)[1][-1]

    text = jax.jit(last_index).lower().as_text()
    assert len(text) < 400_000  # the data takes 200 kB, and the order would take 800

    mesh = jax.sharding.Mesh(jax.devices(), "x")
    add = jax.shard_map(
        lambda x: x + last_index(), mesh=mesh, in_specs=jax.P(), out_specs=jax.P()
    )
    assert add(jnp.int32(1)) == 1 + last_index()


def test_a_scan_runs_where_its_key_is(key):
    loader = eql.ArrayDataloader(np.arange(10), 4)
    device = jax.devices()[-1]
    _, rows = loader.scan(lambda c, b: (c, b.data), None, jax.device_put(key, device))
    assert rows.committed and rows.devices() == {device}


def test_batches_that_are_drawn_together_are_apart(key):
    loader = eql.ArrayDataloader({"x": np.arange(1201)}, 2)
    _, expected = loader.scan(lambda c, batch: (c, batch), None, key, 1, 3, steps=610)
    seen = []
    for batch in loader.stream(key, start=604, stop=1214):
        seen.append(jax.tree.map(np.array, batch))
        jax.tree.map(lambda leaf: leaf.delete(), batch)
    assert_same(jax.tree.map(lambda *xs: np.stack(xs), *seen), expected)


def test_the_data_is_an_argument_and_a_copy(key):
    data = np.zeros((100_000, 4), np.float32)
    loader = eql.ArrayDataloader(data, 8)
    data += 1
    assert loader.batch(key, 0).data.sum() == 0
    lowered = jax.jit(lambda loader: loader.batch(key, 0)).lower(loader).as_text()
    assert "%arg0: tensor<100000x4xf32>" in lowered
    inside = jax.jit(lambda x: eql.ArrayDataloader(x, 8).batch(key, 0))(data)
    assert inside.data.sum() == 32


@pytest.mark.parametrize("kind", [jax.random.key, jax.random.PRNGKey, np.array])
@pytest.mark.slow
def test_resident_data_with_jit_disabled(kind):
    key = np.zeros(2, "u4") if kind is np.array else kind(0)
    loader = eql.ArrayDataloader(np.arange(40), 16)
    expected = list(loader(key))
    with jax.disable_jit():
        assert_same(list(loader(key)), expected)
        assert_same(loader.batch(key, 1), expected[1])
        _, rows = loader.scan(lambda c, batch: (c, batch.data), None, key)
    assert_same(list(rows), [batch.data for batch in expected])


def test_resident_batches_past_the_first_block_of_the_order(key):
    loader = eql.ArrayDataloader({"x": np.arange(1201)}, 2, transform=noise)
    batches = loader(key, epoch=1, start=3)
    _, expected = loader.scan(lambda c, batch: (c, batch), None, key, 1, 3)
    assert_same(jax.tree.map(lambda *xs: np.stack(xs), *batches), expected)
    assert batches.stats().samples == 1195
