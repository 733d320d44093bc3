"""A new operation is one class, with no change to the recipe or the engines."""

import numpy as np
import pytest
from helpers import assert_same, bounds, decoded

from eqloader import images
from eqloader.images._ops.base import UNMOVED, AbstractNumpyEdit, Step, Traits

SIDE = 16
SWAP_X_AND_Y = np.array([[0, 1, 0], [1, 0, 0], [0, 0, 1]])


class AbstractTranspose(AbstractNumpyEdit):
    """Transposes half of the square images, and is silent on their coordinates."""

    @property
    def _traits(self):
        return Traits(is_random=True, needs_bytes=True, branches=True)

    def _draw(self, draws, size):
        return {"swap": (draws.uniform(1)[:, 0] < 0.5).astype(np.int32)}

    def _in_dali(self, dali, drawn):
        def swap(image):
            return dali.fn.transpose(image, perm=(1, 0, 2), transpose_layout=False)

        return [Step([lambda image: image, swap], drawn["swap"])]

    def _in_numpy(self, pixels, drawn, row):
        return pixels.swapaxes(0, 1) if drawn["swap"][row] else pixels


class RandomTranspose(AbstractTranspose):
    def _move_coordinates(self, drawn, size):
        return np.array([UNMOVED, SWAP_X_AND_Y])[drawn["swap"]]


def marked_sample():
    """A white rectangle of class 1, whose top left pixel is red and of class 2."""
    labels = np.zeros((SIDE + 4, SIDE + 8), np.uint8)
    labels[3:6, 7:15] = 1
    labels[3, 7] = 2
    colours = np.uint8([[0, 0, 0], [255, 255, 255], [255, 0, 0]])
    return {
        "image": colours[labels],
        "labels": labels,
        "boxes": np.float32([bounds(labels > 0)]),
        "keypoints": np.float32([[7.5, 3.5]]),
    }


def test_annotations_follow_a_new_geometric_operation(engine, key):
    sample = marked_sample()
    operations = [
        images.CenterCrop(SIDE),
        images.RandomFlip(),
        images.RandomFlip(axis="vertical"),
        RandomTranspose(),
        images.RandomFlip(),
    ]
    fields = {name: name for name in sample}
    data = decoded([sample] * 64, *operations, key=key, engine=engine, fields=fields)

    assert len(np.unique(data["image"], axis=0)) == 8  # every symmetry of a square
    for row, pixels in enumerate(data["image"]):
        is_marked = pixels[..., 0] == 255
        is_red = is_marked & (pixels[..., 1] == 0)
        assert_same(data["labels"][row], is_marked.astype("u1") + is_red)
        assert data["boxes"][row].tolist() == [bounds(is_marked).tolist()]
        assert data["keypoints"][row].tolist() == [(bounds(is_red)[:2] + 0.5).tolist()]


def test_an_operation_must_state_its_effect_on_coordinates():
    with pytest.raises(TypeError, match=r"abstract.*_move_coordinates"):
        AbstractTranspose()


def test_a_new_operation_says_what_it_may_follow():
    with pytest.raises(ValueError, match="`RandomTranspose` cannot follow `Normalize`"):
        images.Decode(images.Resize(SIDE), images.Normalize(0, 1), RandomTranspose())


def test_a_new_operation_says_that_it_is_random():
    with pytest.raises(ValueError, match="`RandomTranspose` is random"):
        decoded([marked_sample()], images.Resize(SIDE), RandomTranspose())
