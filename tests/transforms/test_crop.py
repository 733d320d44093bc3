import numpy as np
from helpers import assert_same, photo

from eqloader import transforms as T

PICTURE = photo(24, 32)
PIXELS = np.asarray(PICTURE)


def test_a_random_crop_reaches_every_window(over_keys):
    image = np.arange(1, 17, dtype="u1").reshape(4, 4)
    padded = np.pad(image, 1, constant_values=99)
    windows = {padded[y : y + 4, x : x + 4].tobytes() for y, x in np.ndindex(3, 3)}
    crops = over_keys(T.RandomCrop(4, 1, fill=99), image, 100)
    assert {crop.tobytes() for crop in crops} == windows


def test_a_centre_crop_matches_pillow():
    expected = np.asarray(PICTURE.crop((6, -1, 27, 26)))
    assert_same(T.CenterCrop((27, 21))(PIXELS), expected)
