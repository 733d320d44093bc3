import jax.numpy as jnp
import numpy as np
from helpers import assert_same, photo

from eqloader import transforms as T

PIXELS = np.asarray(photo(24, 32))


def test_white_becomes_1():
    assert_same(T.ToFloat()(np.uint16([[0, 65535]])), np.float32([[0, 1]]))


def test_integers_and_floats_normalize_alike():
    normalize = T.Normalize((0.1, 0.2, 0.3), 0.5)
    expected = np.float32((PIXELS / 255 - [0.1, 0.2, 0.3]) / 0.5)
    assert_same(normalize(PIXELS), expected, atol=1e-5)
    assert_same(normalize(T.ToFloat()(PIXELS)), expected, atol=1e-5)


def test_normalize_gives_the_dtype_that_is_asked_for():
    assert T.Normalize(0, 1, "bfloat16")(PIXELS).dtype == jnp.bfloat16
