"""Samples that hold Pillow images."""

import numpy as np
import pytest
from helpers import assert_same, decoded, photo

import eqloader as eql
from eqloader import images


@pytest.mark.parametrize("mode", ["CMYK", "YCbCr", "P"])
def test_pillow_images_keep_their_colours(mode):
    picture = photo(6, 6).convert(mode)
    (result,) = decoded([picture], images.CenterCrop(6))
    assert_same(result, np.asarray(picture.convert("RGB")))


def test_a_pillow_label_map_keeps_its_indices():
    picture = photo(6, 6).convert("P")
    assert_same(next(eql.Dataloader([picture], 1)()).data[0], np.asarray(picture))
    data = decoded(
        [(picture, picture)], images.CenterCrop(6), fields={0: "image", 1: "labels"}
    )
    assert_same(data[1][0], np.asarray(picture))
