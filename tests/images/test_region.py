"""Decoding large JPEGs at a fraction of their size."""

import io

import jax
import numpy as np
import pytest
from helpers import decoded, difference, encode
from PIL import Image, ImageOps
from skimage import data

from eqloader import images
from eqloader.images._recipe import Recipe
from eqloader.images._region import reductions

# Its sides leave a pixel that overhangs at every scale.
PHOTO = Image.fromarray(data.coffee()[:393, :593])
KEY = jax.random.key(0)


def with_orientation(orientation, image=PHOTO, **options):
    exif = Image.Exif()
    exif[0x0112] = orientation
    return encode(image, exif=exif, quality=92, **options)


FILES = [
    *map(with_orientation, range(1, 9)),
    with_orientation(1, progressive=True),
    with_orientation(1, subsampling=0),
    with_orientation(6, PHOTO.convert("L")),
]
WHOLE = [
    np.asarray(ImageOps.exif_transpose(Image.open(io.BytesIO(file))).convert("RGB"))
    for file in FILES
]


@pytest.mark.parametrize("engine", ["cpu", "pillow"])
@pytest.mark.parametrize(
    "crop",
    [
        images.Resize(24),
        images.CenterCrop(40, resize=48),
        images.CenterCrop(60, resize=96, interpolation="bicubic"),
        images.RandomResizedCrop(32),
        images.Letterbox(64),
    ],
    ids=lambda crop: type(crop).__name__,
)
def test_it_is_within_a_level_of_the_full_decode(engine, crop):
    reduced = decoded(FILES, crop, key=KEY, engine=engine)
    full = decoded(WHOLE, crop, key=KEY, engine=engine)
    assert 0 < difference(reduced, full).mean(axis=(1, 2, 3)).max() < 1


def test_a_sample_does_not_depend_on_its_neighbours():
    files = [FILES[0], encode(PHOTO.resize((60, 40))), encode(PHOTO, "PNG")]
    together = decoded(files, images.Resize(24))
    for file, pixels in zip(files, together, strict=True):
        assert np.array_equal(decoded([file], images.Resize(24))[0], pixels)


def test_every_view_keeps_twice_its_size_on_both_axes():
    sizes = np.array(
        [(39, 999), (40, 40), (79, 80), (80, 80), (160, 160), (9999, 9999)]
    )
    views = images.Views([images.Resize(4)], [images.Resize(10)])
    assert reductions(Recipe([views]).plan(sizes, None)).tolist() == [1, 2, 2, 4, 8, 8]
