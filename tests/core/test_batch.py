import jax
import jax.numpy as jnp
import numpy as np
import pytest
from helpers import assert_same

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
    with pytest.raises(ValueError, match="one value for each row"):
        make([0, 1]).mean(jnp.float32(1))
