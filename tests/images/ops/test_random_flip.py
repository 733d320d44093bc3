"""`RandomFlip`."""

import numpy as np
import pytest
from helpers import decoded
from image_files import SCENE, SCENE_PNG, WHOLE_SCENE

from eqloader import images


@pytest.mark.parametrize("axis", ["horizontal", "vertical"])
def test_flip(engine, axis, key):
    results = decoded(
        [SCENE_PNG] * 100,
        WHOLE_SCENE,
        images.RandomFlip(0.25, axis=axis),
        key=key,
        engine=engine,
    )
    flipped = (results == np.flip(SCENE, int(axis == "horizontal"))).all((1, 2, 3))
    assert 12 < flipped.sum() < 38 and (results[~flipped] == SCENE).all()
