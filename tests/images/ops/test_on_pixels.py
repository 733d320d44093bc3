"""`GaussianBlur`, `Solarize` and `RandomApply`, and every NumPy form against DALI's."""

import numpy as np
import pytest
from helpers import assert_same, decoded, difference, photo
from PIL import Image, ImageOps
from scipy import ndimage

from eqloader import images

ENGINES = pytest.mark.parametrize("engine", ["cpu", "pillow"])
GRAIN = np.random.default_rng(0).integers(0, 60, (24, 32, 3), np.uint8)
PIXELS = np.asarray(photo(24, 32)) // 4 * 3 + GRAIN
SAME = images.Resize((24, 32))


@ENGINES
@pytest.mark.parametrize("sigma", [0.1, 1.0, 2.5])
def test_the_blur_is_a_gaussian_that_reflects(engine, sigma):
    (blurred,) = decoded(
        [PIXELS], SAME, images.GaussianBlur(sigma=sigma), engine=engine
    )
    right = ndimage.gaussian_filter(
        PIXELS.astype(float), sigma, mode="mirror", axes=(0, 1)
    )
    assert difference(blurred, right).max() < 1


@ENGINES
@pytest.mark.parametrize("threshold", [0, 128, 256])
def test_solarize_is_pillow_s(engine, threshold):
    (solarized,) = decoded([PIXELS], SAME, images.Solarize(threshold), engine=engine)
    right = ImageOps.solarize(Image.fromarray(PIXELS), threshold)
    assert_same(solarized, np.asarray(right))


@ENGINES
def test_all_of_the_operations_apply_or_none(engine, key):
    maybe = images.RandomApply([images.Grayscale(), images.RandomFlip(1)], p=0.25)
    rows = [{"image": PIXELS, "boxes": np.array([[0.0, 0, 2, 2]])}] * 200
    fields = {"image": "image", "boxes": "boxes"}
    data = decoded(rows, SAME, maybe, fields=fields, key=key, engine=engine)
    applied = data["boxes"][:, 0, 0] == 30
    assert 30 < applied.sum() < 70
    assert (data["image"][~applied] == PIXELS).all()
    grey = np.asarray(Image.fromarray(PIXELS).convert("L").convert("RGB"))
    assert np.abs(data["image"][applied] - grey[:, ::-1].astype(int)).max() <= 1


def test_a_custom_operation_at_random(key):
    maybe = images.RandomApply(images.Custom(lambda x, u: x & x - x, random=1), p=0.5)
    kept = decoded([PIXELS] * 32, SAME, maybe, key=key).any(axis=(1, 2, 3))
    assert 8 < kept.sum() < 24
    with pytest.raises(ImportError, match="custom operation"):
        decoded([PIXELS], SAME, maybe, key=key, engine="pillow")


@pytest.mark.parametrize(
    "operation", [SAME, images.Normalize(0, 1), images.ChannelsFirst()]
)
def test_what_a_batch_must_share_cannot_be_random(operation):
    with pytest.raises(ValueError, match="Move it out"):
        images.RandomApply(operation)


TWINS = {
    "jitter": [images.ColorJitter(0.4, 0.4, 0.4, 0.3)],
    "trivial": [images.TrivialAugment(interpolation="bilinear", fill=128)],
    "rand": [images.RandAugment(1, 13, fill=7)],
    "erasing": [images.RandomErasing(value=(1.6, 300, 4))],
    "erasing floats": [images.Normalize(0, 1 / 255), images.RandomErasing(value=-3)],
    "nested": [
        images.RandomApply(
            images.ColorJitter(0.4, 0.4), images.RandomApply(images.GaussianBlur())
        ),
        images.Grayscale(),
        images.Solarize(0),
    ],
}


@pytest.mark.parametrize("name", TWINS)
def test_both_engines_agree_within_a_few_levels(name, key):
    dali, pillow = (
        decoded([PIXELS] * 100, SAME, *TWINS[name], key=key, engine=engine)
        for engine in ("cpu", "pillow")
    )
    assert dali.dtype == pillow.dtype and len(np.unique(dali, axis=0)) > 10
    # Where a warp lands on the edge between two pixels, either may be the nearest.
    assert (difference(dali, pillow) > 4).mean(axis=(1, 2, 3)).max() < 0.02
