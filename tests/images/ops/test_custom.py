"""`Custom`, and bare functions."""

import numpy as np
from helpers import decoded
from image_files import SCENE, SCENE_PNG, WHOLE_SCENE
from nvidia.dali import fn
from scipy import stats

from eqloader import images


def test_custom_operations(key):
    offset = images.Custom(lambda image, u: image + u[1], random=2)
    results = decoded(
        [SCENE_PNG] * 50, WHOLE_SCENE, lambda image: fn.flip(image), offset, key=key
    )
    added = results - np.flip(SCENE, 1)
    assert np.ptp(added, axis=(1, 2, 3)).max() < 1e-4
    assert stats.kstest(added[:, 0, 0, 0], "uniform").pvalue > 1e-3
