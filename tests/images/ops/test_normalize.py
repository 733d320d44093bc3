"""`Normalize`, alone and fused with `ChannelsFirst`."""

import jax.numpy as jnp
import numpy as np
import pytest
from helpers import decoded, difference
from image_files import SCENE, SCENE_PNG, WHOLE_SCENE

from eqloader import images


@pytest.mark.parametrize("dtype", ["float32", "float16", jnp.bfloat16])
@pytest.mark.parametrize("first", [False, True])
def test_normalize(engine, dtype, first):
    mean, std = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)
    layout = [images.ChannelsFirst()] * first
    (result,) = decoded(
        [SCENE_PNG],
        WHOLE_SCENE,
        images.Normalize(mean, std, dtype),
        *layout,
        engine=engine,
    )
    expected = ((np.asarray(SCENE) / 255 - mean) / std).transpose(
        (2, 0, 1) if first else (0, 1, 2)
    )
    assert (
        result.dtype == dtype
        and difference(result, expected).max() < 8 * jnp.finfo(dtype).eps
    )
