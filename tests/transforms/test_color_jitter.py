import numpy as np
import pytest
from helpers import difference, photo
from PIL import ImageEnhance

from eqloader import transforms as T

PICTURE = photo(24, 32)
PIXELS = np.asarray(PICTURE)


@pytest.mark.parametrize(
    "name, enhancer",
    [
        ("brightness", ImageEnhance.Brightness),
        ("contrast", ImageEnhance.Contrast),
        ("saturation", ImageEnhance.Color),
    ],
)
def test_color_jitter_matches_pillow(name, enhancer, key):
    jitter = T.ColorJitter(**{name: (1.6, 1.6)})
    expected = enhancer(PICTURE).enhance(1.6)
    assert difference(jitter(PIXELS, key=key), expected).max() <= 2
    assert difference(255 * jitter(PIXELS / 255, key=key), expected).max() <= 2
