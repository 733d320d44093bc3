import numpy as np
import pytest
from helpers import difference, photo
from PIL import Image

from eqloader import transforms as T

PICTURE = photo(24, 32)
PIXELS = np.asarray(PICTURE)


@pytest.mark.parametrize("method", ["nearest", "bilinear", "bicubic"])
@pytest.mark.parametrize("size", [(16, 96), (64, 32)])  # no centre falls on an edge
@pytest.mark.slow
def test_resize_matches_pillow(method, size):
    expected = PICTURE.resize(size[::-1], Image.Resampling[method.upper()])
    resized = T.Resize(size, interpolation=method)(PIXELS)
    assert difference(resized, expected).mean() < 0.3


def test_random_resized_crop_matches_pillow_at_its_box(over_keys):
    sample = {"image": PIXELS, "corners": np.float32([[0, 0], [32, 24]])}
    crop = T.RandomResizedCrop(
        16, (0.2, 0.5), fields={"image": "image", "corners": "keypoints"}
    )
    result = over_keys(crop, sample, 30)
    for image, (origin, far) in zip(result["image"], result["corners"], strict=True):
        scale = (far - origin) / [32, 24]
        box = np.rint([*-origin / scale, *(16 - origin) / scale])
        assert 0.18 < np.prod(box[2:] - box[:2]) / (24 * 32) < 0.54
        assert difference(image, PICTURE.resize((16, 16), 2, tuple(box))).max() <= 1
