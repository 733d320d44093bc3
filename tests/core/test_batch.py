import re

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from helpers import assert_same, by_rows

import eqloader as eql


def make(indices):
    return eql.Batch((jnp.zeros(len(indices)), 1), jnp.array(indices), jnp.int32(0))


def test_negative_indices_are_padding():
    batch = make([4, -1, 0])
    assert batch.padding.tolist() == [False, True, False]
    assert batch.valid.tolist() == [True, False, True]
    assert batch.count == 2


def test_metrics_leave_padding_out():
    batch = make([4, -1, 0])
    values = jnp.array([[1.0, 10.0], [jnp.nan, jnp.inf], [2.0, 20.0]])
    assert batch.sum(values).tolist() == [3, 30]
    assert jax.jit(eql.Batch.mean)(batch, values).tolist() == [1.5, 15]
    assert jax.grad(batch.mean)(values[:, 0]).tolist() == [0.5, 0, 0.5]


def test_the_mean_of_no_rows_is_0():
    assert make([-1, -1]).mean(jnp.ones(2)) == 0


@pytest.mark.parametrize("dtype", ["bool", "uint8", "bfloat16", "float16"])
def test_narrow_values_do_not_saturate(dtype):
    batch = make([0] * 2049)
    assert batch.sum(jnp.ones(2049, dtype)).item() == 2049
    assert_same(batch.mean(jnp.ones(2049, dtype)), np.float32(1))


def test_unpacking_and_indexing_point_to_the_data():
    with pytest.raises(TypeError, match=r"batch\.data"):
        _, _ = make([0])
    with pytest.raises(TypeError, match=r"batch\.data\['x'\]"):
        make([0])["x"]


def test_values_that_are_reduced_already():
    with pytest.raises(ValueError, match="for each row"):
        make([0, 1]).mean(jnp.float32(1))


def test_sum_and_mean_over_a_pytree():
    batch = eql.Dataloader(np.array([2.0, 4.0, 6.0]), 2).batch(None, 1)
    tree = {
        "pair": (batch.data, batch.data > 0),
        "rows": np.array([5, 7]),
        "none": None,
    }
    right = {"pair": (6.0, 1), "rows": 5, "none": None}
    assert batch.sum(tree) == batch.mean(tree) == right
    assert batch.sum([batch.data, batch.data, batch.data]) == [6, 6, 6]
    with pytest.raises(ValueError, match="for each row"):
        batch.mean({"loss": batch.data.mean()})


@pytest.mark.parametrize("explicit", [True, False])
def test_microbatches_stay_on_their_devices(explicit):
    sharding = by_rows()
    if not explicit:
        mesh = jax.sharding.Mesh(np.array(jax.devices()), "data")
        sharding = jax.NamedSharding(mesh, jax.P("data"))
    size = 4 * jax.device_count()
    data = np.arange(3.0 * size - 9).reshape(-1, 3)
    batch = eql.Dataloader(data, size, sharding=sharding).batch(None, 0)
    deal = jax.jit(lambda batch: batch.microbatches(2))
    program = deal.lower(batch).compile().as_text()
    assert not re.search("all-to-all|all-gather|collective-permute", program)
    for micro in (batch.microbatches(2), deal(batch)):
        assert micro.step.tolist() == [0, 0]
        assert_same(np.asarray(micro.data)[1], np.asarray(batch.data)[1::2])
        pairs = zip(*(b.data.addressable_shards for b in (micro, batch)), strict=True)
        for dealt, whole in pairs:
            assert dealt.device == whole.device
            assert set(np.ravel(dealt.data)) == set(np.ravel(whole.data))

    def add(total, micro):
        return total + micro.sum(micro.data).sum(), None

    total = jax.jit(lambda b: jax.lax.scan(add, 0.0, b.microbatches(4))[0])(batch)
    assert total == data.sum()
    with pytest.raises(ValueError, match="do not divide the 4 rows"):
        batch.microbatches(8)


def test_a_list_is_a_pytree():
    batch = eql.Dataloader(np.arange(3.0), 2).batch(None, 1)
    assert batch.sum([batch.data, 2 * batch.data]) == [2, 4]
    with pytest.raises(ValueError, match=r"jnp\.stack"):
        batch.sum([5, 7])


@pytest.mark.parametrize("sharded", [False, True])
def test_where(sharded):
    values = np.arange(36.0).reshape(6, 3, 2)
    flags = values[..., 0] % 4 == 0
    values[~flags] = np.nan
    loader = eql.Dataloader((values, flags), 8, sharding=by_rows() if sharded else None)

    @jax.jit
    def reduced(batch):
        own, where = batch.data
        return batch.sum(own, where=where), batch.mean({"a": own}, where=3 * where)

    batch = loader.batch(None, 0)
    total, mean = reduced(batch)
    assert total.tolist() == values[flags].sum(0).tolist()
    assert mean["a"].tolist() == values[flags].mean(0).tolist()
    assert batch.mean(batch.data[0], where=np.zeros((8, 3, 2), bool)) == 0
    weights = (flags * np.float32([0.5, 1, 2]))[:, :, None] + np.zeros(2, "f4")
    padded = np.pad(weights, [(0, 8 - len(weights)), (0, 0), (0, 0)], constant_values=9)
    expected = np.average(np.nan_to_num(values), weights=weights)
    assert batch.mean(batch.data[0], where=padded) == pytest.approx(expected)
    with pytest.raises(ValueError, match=r"starts with \(8, 3\)"):
        batch.mean(batch.indices, where=batch.data[1])


def test_microbatches_inside_shard_map():
    rows = by_rows()
    batch = eql.Dataloader(np.arange(16), 4 * jax.device_count(), sharding=rows).batch(
        None, 0
    )
    specs = (eql.Batch(rows.spec, rows.spec, jax.P()),)
    first = jax.shard_map(
        lambda b: b.microbatches(2).data[0],
        mesh=rows.mesh,
        in_specs=specs,
        out_specs=rows.spec,
    )
    assert jax.jit(first)(batch).tolist() == batch.data.tolist()[::2]
