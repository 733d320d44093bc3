from functools import partial

import jax
import jax.random as jr
import pytest

from eqloader import transforms as T


@pytest.fixture(scope="session")
def over_keys():
    """`over_keys(transform, sample, count)` stacks the results for `count` keys."""

    def apply(transform, sample, count):
        for_each_key = jax.vmap(lambda key: transform(sample, key=key))
        keys = jr.split(jr.key(0), count)
        return jax.device_get(jax.jit(for_each_key)(keys))

    return apply


@pytest.fixture(scope="session")
def geometric():
    """Each geometric transform by name, waiting for its keyword arguments."""
    return {
        "flip": T.RandomFlip,
        "crop": partial(T.RandomCrop, (20, 30), 2),
        "centre": partial(T.CenterCrop, (27, 21)),
        "resize": partial(T.Resize, (40, 20), interpolation="bicubic"),
        "resized crop": partial(T.RandomResizedCrop, 28, (0.5, 1)),
        "affine": partial(T.RandomAffine, 25, 0.1, (0.8, 1.3), 10),
    }
