"""`fallback_argsort`."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from helpers import assert_same

import eqloader as eql


@pytest.mark.parametrize("axis", [None, 0, -1])
@pytest.mark.parametrize(
    "dtype", ["uint32", "int8", "bool", "float32", "bfloat16", "float64", "int64"]
)
def test_fallback_argsort(dtype, axis):
    values = np.random.default_rng(0).integers(-3, 4, (6, 50)).astype(dtype)
    if "float" in dtype:
        values[0, :6] = [np.nan, 0.0, -0.0, np.inf, 1e-40, -np.nan]
    with jax.enable_x64(dtype.endswith("64")):
        x = jnp.asarray(values)
        assert_same(
            eql.fallback_argsort(x, axis), jnp.argsort(x, axis=axis, stable=True)
        )
        assert_same(jax.vmap(eql.fallback_argsort)(x), jnp.argsort(x, stable=True))


def test_fallback_argsort_calls_numpy_on_the_cpu_only():
    traced = jax.jit(eql.fallback_argsort).trace(jnp.arange(9))
    assert "callback" in traced.lower(lowering_platforms=("cpu",)).as_text()
    assert "callback" not in traced.lower(lowering_platforms=("cuda",)).as_text()
