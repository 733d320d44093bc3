import jax
import numpy as np
import pytest
from helpers import assert_same, difference, photo
from scipy import ndimage

from eqloader import transforms as T

PICTURE = photo(24, 32)
PIXELS = np.asarray(PICTURE)


def test_affine_matches_scipy(key):
    affine = T.RandomAffine((20, 20), scale=(1.2, 1.2), shear=(10, 10), fill=9)
    angle = np.radians(20)
    image = PIXELS[..., 0].astype("f4")
    rotation = np.array(
        [[np.cos(angle), -np.sin(angle)], [np.sin(angle), np.cos(angle)]]
    )
    forward = 1.2 * rotation @ [[1, -np.tan(np.radians(10))], [0, 1]]
    inverse = np.linalg.inv(forward)[::-1, ::-1]
    centre = np.array([11.5, 15.5])
    expected = ndimage.affine_transform(
        image, inverse, centre - inverse @ centre, order=1, mode="grid-constant", cval=9
    )
    assert difference(jax.jit(affine)(image, key=key), expected).max() < 0.01


@pytest.mark.slow
def test_a_quarter_turn_matches_pillow(key):
    clockwise = T.RandomAffine((90, 90), interpolation="nearest")(PIXELS, key=key)
    assert_same(clockwise, np.asarray(PICTURE.rotate(-90)))
