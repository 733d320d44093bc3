"""`Letterbox`, `RandomCrop` and the padding of `CenterCrop`."""

import jax
import numpy as np
import pytest
from helpers import assert_same, bounds, decoded, difference, encode, photo
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image, ImageOps

from eqloader import images

ENGINES = pytest.mark.parametrize("engine", ["cpu", "pillow"])
FIELDS = {"image": "image", "map": "labels", "boxes": "boxes"}


def scene(height, width):
    return {
        "image": encode(photo(height, width), "PNG"),
        "map": np.full((height, width), 5, np.uint8),
        "boxes": np.array([[0.0, 0, width, height]]),
    }


@ENGINES
@pytest.mark.parametrize("shape", [(30, 120), (100, 50), (8, 10)])
def test_letterbox_is_pillow_s_pad(engine, shape):
    letterbox = images.Letterbox((40, 48), fill=114, label_fill=255)
    data = decoded(
        [scene(*shape)], letterbox, fields=FIELDS, engine=engine, size_field="size"
    )
    right = ImageOps.pad(photo(*shape), (48, 40), Image.Resampling.BILINEAR, (114,) * 3)
    assert difference(data["image"][0], right).max() <= 1
    assert set(np.unique(data["map"])) == {5, 255}
    assert data["boxes"][0, 0] == pytest.approx(bounds(data["map"][0] == 5), abs=1e-4)
    assert_same(data["size"], np.int32([shape]))


@given(st.integers(1, 5000), st.integers(1, 5000))
def test_boxes_go_back_to_the_original(height, width):
    letterbox = images.Letterbox((384, 640))
    recipe = images.Decode(letterbox)._options.recipe
    sizes = np.array([[height, width]])
    (matrices,) = recipe.matrices(recipe.plan(sizes, None))
    corners = np.array([[0.25 * width, 0.5 * height, 1], [width, height, 1]])
    moved = (corners @ matrices[0].T)[:, :2].reshape(1, 1, 4)
    restored = jax.jit(letterbox.to_original)(moved, sizes)
    assert restored.ravel() == pytest.approx(corners[:, :2].ravel(), rel=1e-4)


@ENGINES
def test_a_native_crop_is_a_slice_at_every_place(engine, key):
    y, x = np.indices((5, 2), np.uint8)
    pixels = np.dstack([y, x, np.ones_like(y)])
    crop = images.RandomCrop((3, 4), fill=9)
    crops = decoded([encode(pixels, "PNG")] * 100, crop, key=key, engine=engine)
    around = np.pad(pixels, [(0, 0), (2, 2), (0, 0)], constant_values=9)
    possible = {
        around[t : t + 3, n : n + 4].tobytes() for t in range(3) for n in range(3)
    }
    assert {one.tobytes() for one in crops} == possible


@ENGINES
def test_a_scaled_crop_moves_every_role(engine, key):
    blob = np.zeros((60, 80), np.uint8)
    blob[20:40, 30:50] = 250
    sample = {"image": blob, "map": blob, "boxes": np.array([[30.0, 20, 50, 40]])}
    crop = images.RandomCrop(170, scale=(0.5, 2), label_fill=255)
    data = decoded([sample] * 16, crop, fields=FIELDS, key=key, engine=engine)
    widths = data["boxes"][:, 0, 2] - data["boxes"][:, 0, 0]
    assert 10 <= widths.min() < 18 and 32 < widths.max() <= 40
    for image, labels, (box,) in zip(
        data["image"], data["map"], data["boxes"], strict=True
    ):
        assert bounds(image[..., 0] > 125) == pytest.approx(box, abs=1)
        assert bounds(labels == 250) == pytest.approx(box, abs=1)
        assert (labels == 255).any()


def test_center_crop_pads_with_its_fills():
    crop = images.CenterCrop(6, fill=7, label_fill=255)
    data = decoded([scene(4, 6)], crop, fields=FIELDS)
    assert data["map"][0, :, 0].tolist() == [255, 5, 5, 5, 5, 255]
    assert (data["image"][0, [0, -1]] == 7).all()
    with pytest.raises(ValueError, match=r"`label_fill` is -1.*'map' of uint8"):
        decoded([scene(4, 6)], images.CenterCrop(6, label_fill=-1), fields=FIELDS)


def test_sizes_need_a_dict():
    with pytest.raises(ValueError, match="must be dicts"):
        decoded([encode(photo(4, 4))], images.Letterbox(4), size_field="size")
