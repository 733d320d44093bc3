"""Transforms work, and draw the same, whatever JAX's settings are."""

import equinox as eqx
import jax
import jax.random as jr
import numpy as np
import pytest
from helpers import assert_same, photo

import eqloader as eql
from eqloader import transforms as T

PIXELS = np.asarray(photo(24, 32))


@pytest.mark.slow
def test_x64_changes_no_draw(over_keys):
    def results():
        flips = over_keys(T.RandomFlip(), np.uint8([[0, 1]]), 32)
        data = {"image": np.arange(8, dtype="f4"), "label": np.arange(8, dtype="i4")}
        batch = eql.Batch(data, np.arange(8, dtype="i4"), np.int32(0))
        mixed = jax.jit(T.Mixup(1.0, 8))(batch, key=jr.key(0))
        return flips, mixed.data["label"] > 0

    expected = results()
    with jax.enable_x64(True):
        assert_same(results(), expected)


@pytest.fixture(params=[False, True], ids=["x32", "x64"])
def strict_settings(request):
    with (
        jax.enable_x64(request.param),
        jax.numpy_dtype_promotion("strict"),
        jax.numpy_rank_promotion("raise"),
    ):
        yield


def test_transforms_need_no_promotion(strict_settings, geometric, key):
    chain = [make() for make in geometric.values()]
    chain += [
        T.ColorJitter(0.1, 0.1, 0.1),
        T.Cutout(4),
        T.Normalize(0.5, 0.5),
        T.ChannelsFirst(),
    ]
    assert jax.eval_shape(eqx.nn.Sequential(chain), PIXELS, key=key).dtype == "float32"


@pytest.mark.parametrize("mixer", [T.Mixup(1, 2), T.CutMix(1, 2, layout="HWC")])
def test_mixers_need_no_promotion(mixer, strict_settings, key):
    batch = eql.Batch((PIXELS[None], np.int32([0])), np.int32([0]), np.int32(0))
    assert jax.eval_shape(mixer, batch, key=key).data[0].dtype == "uint8"
