"""`crop_boxes`, and a second `Decode` after it."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from helpers import assert_same, difference, photo
from jax.sharding import AxisType, NamedSharding
from jax.sharding import PartitionSpec as P
from PIL import Image

import eqloader as eql
from eqloader import images

PICTURES = np.stack([photo(40, 60, n) for n in range(4)])
BOXES = np.tile(
    np.float32([[5, 4, 45, 30], [-9, 20.5, 12, 99], [3, 3, 3, 9], [np.nan] * 4]),
    (4, 1, 1),
)
PADDING = np.eye(4, dtype=bool)


@pytest.fixture(params=[None, AxisType.Auto, AxisType.Explicit])
def pictures(request):
    """The pictures on one device, or sharded over each kind of axis."""
    if request.param is None:
        return jnp.asarray(PICTURES)
    mesh = jax.make_mesh((jax.device_count(),), ("d",), axis_types=(request.param,))
    return jax.device_put(PICTURES, NamedSharding(mesh, P("d")))


@pytest.mark.slow
def test_crop_boxes_matches_pillow(pictures):
    cut = jax.jit(images.crop_boxes, static_argnames="size")
    crops, flags = cut(pictures, BOXES, PADDING, size=(12, 16))
    assert_same(
        images.crop_boxes(pictures, BOXES, PADDING, size=(12, 16)),
        eql.Padded(crops, flags),
        atol=1,
    )
    assert (np.asarray(flags) == PADDING | [False, False, True, True]).all()
    assert not np.asarray(crops)[np.asarray(flags)].any()
    for box, clipped in enumerate([(5, 4, 45, 30), (0, 20.5, 12, 40)]):
        expected = Image.fromarray(PICTURES[3]).resize(
            (16, 12), Image.Resampling.BILINEAR, clipped
        )
        assert difference(np.asarray(crops)[3, box], expected).max() <= 1


def test_a_second_stage_takes_the_crops(pictures, key):
    crops, _ = images.crop_boxes(pictures, BOXES, PADDING, size=(12, 16))
    stage = images.Decode(
        images.CenterCrop((12, 16)), images.RandomFlip(), images.ChannelsFirst()
    )
    result = stage(crops, key=key)
    assert result.shape == (4, 4, 3, 12, 16) and result.sharding.is_equivalent_to(
        pictures.sharding, 4
    )
    assert_same(result, stage(np.asarray(crops), key=key))
    before, after = np.asarray(crops), np.moveaxis(np.asarray(result), 2, 4)
    same, flipped = (
        (after == x).all((2, 3, 4)) for x in (before, before[:, :, :, ::-1])
    )
    assert (same | flipped).all() and not same.all() and not flipped.all()


def test_crop_boxes_makes_no_copy_for_each_box():
    shapes = (
        jax.ShapeDtypeStruct((1, 512, 512, 3), "uint8"),
        jax.ShapeDtypeStruct((1, 200, 4), "float32"),
    )
    compiled = (
        jax.jit(lambda *a: images.crop_boxes(*a, size=8)).lower(*shapes).compile()
    )
    assert compiled.memory_analysis().temp_size_in_bytes < 200 * 512 * 512 * 3 / 5
