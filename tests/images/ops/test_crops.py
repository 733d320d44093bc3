"""`CenterCrop`, `Resize` and `RandomResizedCrop`."""

import math

import numpy as np
import pytest
from helpers import assert_same, decoded, difference, encode
from image_files import SCENE, SCENE_PNG
from PIL import Image, ImageOps
from scipy import stats

import eqloader as eql
from eqloader import images
from eqloader.images._draws import Draws


def pillow_center_crop(image, size, short):
    width, height = (short * side // min(image.size) for side in image.size)
    left, top = round((width - size) / 2), round((height - size) / 2)
    image = image.resize((width, height), Image.Resampling.BILINEAR)
    return image.crop((left, top, left + size, top + size))


def test_center_crop_has_torchvision_s_geometry(imagenet_sample, engine):
    source = eql.as_source(imagenet_sample / "images")
    crops = decoded(source, images.CenterCrop(224, resize=256), engine=engine)["image"]
    errors = []
    for name, crop in zip(source.names, crops, strict=True):
        with Image.open(imagenet_sample / "images" / name) as file:
            image = ImageOps.exif_transpose(file).convert("RGB")
        errors.append(difference(crop, pillow_center_crop(image, 224, 256)).mean())
    assert np.mean(errors) <= 1 and max(errors) <= 2


def test_center_crop_pads_a_small_image(engine):
    (result,) = decoded([SCENE_PNG], images.CenterCrop((53, 60)), engine=engine)
    assert_same(result, np.asarray(SCENE.crop((2, -2, 62, 51))))
    (result,) = decoded([SCENE_PNG], images.CenterCrop(28, resize=24), engine=engine)
    assert difference(result, pillow_center_crop(SCENE, 28, 24)).max() <= 2


@pytest.mark.parametrize("method", ["bilinear", "bicubic"])
def test_resize_is_antialiased_as_pillow_s(engine, method):
    noise = Image.fromarray(
        np.random.default_rng(0).integers(0, 256, (150, 200, 3), "u1")
    )
    ours = decoded(
        [encode(noise, "PNG"), SCENE_PNG],
        images.Resize((60, 70), interpolation=method),
        engine=engine,
    )
    for image, result in zip((noise, SCENE), ours, strict=True):
        assert (
            difference(
                result, image.resize((70, 60), Image.Resampling[method.upper()])
            ).mean()
            < 1
        )


def test_random_resized_crop_has_torchvision_s_distribution(seeds):
    def one(rng):  # the published procedure, sample by sample
        for _ in range(10):
            area = 300 * 400 * rng.uniform(0.08, 1)
            ratio = math.exp(rng.uniform(math.log(3 / 4), math.log(4 / 3)))
            height, width = (
                round(math.sqrt(area / ratio)),
                round(math.sqrt(area * ratio)),
            )
            if height <= 300 and width <= 400:
                return (
                    rng.integers(301 - height),
                    rng.integers(401 - width),
                    height,
                    width,
                )
        return 0, 0, 300, 400

    rng, crop = np.random.default_rng(0), images.RandomResizedCrop(8)
    window = crop._window(np.tile([300, 400], (5000, 1)), Draws(seeds(5000)))
    ours, theirs = np.hstack(window[:2]), np.array([one(rng) for _ in range(5000)])
    assert (stats.ks_2samp(ours, theirs).pvalue > 1e-3).all()


def test_random_resized_crop_falls_back_on_the_centre(seeds):
    crop = images.RandomResizedCrop(8)
    narrow = crop._window(np.array([[10, 4000], [4000, 10]]), Draws(seeds(2)))
    assert np.hstack(narrow[:2]).tolist() == [[0, 1993, 10, 13], [1993, 0, 13, 10]]
