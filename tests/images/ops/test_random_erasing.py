"""`RandomErasing`."""

import numpy as np
from helpers import decoded
from image_files import WHOLE_SCENE

from eqloader import images


def test_random_erasing(key):
    erase = images.RandomErasing(0.5, (0.1, 0.2), (2, 3), value=(1, 2, 3))
    results = decoded(
        [np.full((48, 64, 3), 255, "u1")] * 60, WHOLE_SCENE, erase, key=key
    )
    holes = [hole for hole in (results == [1, 2, 3]).all(3) if hole.any()]
    assert 18 < len(holes) < 42
    for hole in holes:
        height, width = hole.any(1).sum(), hole.any(0).sum()
        assert hole.sum() == height * width
        assert 0.09 < hole.mean() < 0.22 and 1.8 < height / width < 3.3
