"""`ColorJitter`."""

import colorsys

import numpy as np
import pytest
from helpers import (
    decoded,
    difference,
)
from image_files import (
    ENHANCERS,
    SCENE,
    SCENE_PNG,
    WHOLE_SCENE,
)

from eqloader import images


@pytest.mark.parametrize("name", ["brightness", "contrast", "saturation"])
@pytest.mark.parametrize("factor", [0.3, 1.7])
def test_color_jitter_matches_pillow(name, factor, key):
    (result,) = decoded(
        [SCENE_PNG],
        WHOLE_SCENE,
        images.ColorJitter(**{name: (factor, factor)}),
        key=key,
    )
    assert difference(result, ENHANCERS[name](SCENE).enhance(factor)).max() <= 2


def test_hue_turns_the_way_hsv_does(key):
    wheel = [colorsys.hsv_to_rgb(hue / 12, 0.4, 180) for hue in range(12)]
    jitter = images.ColorJitter(hue=(0.1, 0.1))
    result = decoded([np.uint8([wheel])], images.CenterCrop((1, 12)), jitter, key=key)
    turns = [
        (colorsys.rgb_to_hsv(*rgb / 255)[0] - n / 12) % 1
        for n, rgb in enumerate(result[0, 0])
    ]
    assert (
        abs(np.mean(turns) - 0.1) < 0.01 and difference(turns, [0.1] * 12).max() < 0.06
    )
