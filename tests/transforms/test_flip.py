import numpy as np

from eqloader import transforms as T


def test_a_flip_mirrors_whole_pixels_with_its_probability(over_keys):
    image = np.arange(1, 17, dtype="u1").reshape(4, 4)
    results = over_keys(T.RandomFlip(0.25, axis="vertical"), image, 400)
    flipped = (results == image[::-1]).all((1, 2))
    assert 70 < flipped.sum() < 130
    assert (results[~flipped] == image).all()
