"""Geometric transforms keep every dtype, and label maps keep their values."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from helpers import difference

from eqloader import transforms as T

DTYPES = [
    "bool",
    "uint8",
    "int8",
    "uint16",
    "int16",
    "uint32",
    "int32",
    "float16",
    "bfloat16",
    "float32",
]
NAMES = ["flip", "crop", "centre", "resize", "resized crop", "affine"]


def extremes(dtype):
    if dtype == "bool":
        return 0, 1
    if "float" in dtype:
        return -1000, 1000
    return np.iinfo(dtype).min, np.iinfo(dtype).max


@pytest.mark.slow
@pytest.mark.parametrize("name", NAMES)
def test_the_table_of_dtypes(name, geometric, key):
    """Each dtype, at its extremes, gives the float32 result rounded and clamped."""
    pattern = np.kron(np.indices((4, 4)).sum(0) % 2, np.ones((6, 8), int))
    sample = {d: np.array(extremes(d)).astype(d)[pattern] for d in DTYPES}
    sample["ones"] = np.ones(pattern.shape, "f4")
    sample["pattern"] = pattern.astype("f4")[..., None]
    transform = geometric[name](fields=dict.fromkeys(sample, "image"))
    result = jax.device_get(jax.jit(transform)(sample, key=key))
    inside = result["ones"].astype(float)
    share = result["pattern"][..., 0].astype(float)
    for dtype in DTYPES:
        low, high = extremes(dtype)
        expected = low * inside + (high - low) * share
        if "float" in dtype:
            slack = 2000 * max(float(jnp.finfo(dtype).eps), 1e-5)
        else:
            expected = expected.clip(low, high)
            slack = 0.5 + (high - low) * 4e-6
        assert result[dtype].dtype == dtype
        assert difference(result[dtype], expected).max() <= slack, dtype


@pytest.mark.parametrize("name", NAMES)
def test_label_maps_stay_exact(name, geometric, over_keys):
    values = np.int32([2**24 + 1, -(2**31), 2**31 - 1])
    sample = {"x": np.resize(values, (24, 32)), "other": np.arange(3)}
    fill = {"label_fill": -7} if name in ("crop", "centre", "affine") else {}
    result = over_keys(geometric[name](fields={"x": "labels"}, **fill), sample, 4)
    assert set(np.unique(result["x"])) == {*values, *fill.values()}
    assert (result["other"] == np.arange(3)).all()


def test_large_integers_survive_interpolation(key):
    image = np.full((8, 8), 2**24 + 1, np.int32)
    assert (jax.jit(T.Resize(13))(image) == 2**24 + 1).all()
    affine = jax.jit(T.RandomAffine(30, fill=2**24 + 1))
    assert (affine(image, key=key) == 2**24 + 1).all()
