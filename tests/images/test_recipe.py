"""Which lists of operations are accepted, and what their draws depend on."""

import numpy as np
import pytest
from helpers import assert_same, decoded, difference
from image_files import JPEGS, SCENE_PNG, WHOLE_SCENE

import eqloader as eql
from eqloader import images, transforms


@pytest.mark.parametrize(
    "operations, message",
    [
        ([], "must fix the size"),
        ([images.RandomFlip()], "must fix the size"),
        ([images.Resize(9), images.CenterCrop(8)], "resize=256"),
        ([WHOLE_SCENE, images.ChannelsFirst(), images.RandomFlip()], "cannot follow"),
        ([WHOLE_SCENE, images.Normalize(0, 1), images.ColorJitter(1)], "cannot follow"),
        (
            [WHOLE_SCENE, images.Grayscale(), images.Normalize((0, 0, 0), 1)],
            "1 channels",
        ),
        ([WHOLE_SCENE, transforms.RandomFlip()], "transform="),
        ([WHOLE_SCENE, images.RandomFlip], "instances"),
    ],
)
def test_bad_lists_of_operations(operations, message):
    with pytest.raises((TypeError, ValueError), match=message):
        images.Decode(*operations)


def test_a_random_operation_needs_a_key():
    with pytest.raises(ValueError, match="`RandomFlip` is random"):
        decoded([SCENE_PNG], WHOLE_SCENE, images.RandomFlip())


def test_the_engines_share_their_draws(key):
    operations = [
        images.RandomResizedCrop((24, 32)),
        images.RandomFlip(),
        images.RandomFlip(axis="vertical"),
        images.Grayscale(),
        images.Normalize(0.5, 0.5),
        images.ChannelsFirst(),
    ]
    dali, pillow = (
        decoded(JPEGS, *operations, key=key, engine=e) for e in ("cpu", "pillow")
    )
    assert dali.shape == (10, 1, 24, 32) and difference(dali, pillow).mean() < 0.01


def test_pixels_depend_only_on_the_key_and_the_position(key):
    decode = images.Decode(
        images.RandomResizedCrop(24),
        images.RandomFlip(),
        images.ColorJitter(0.4, 0.4, 0.4, 0.1),
        images.RandAugment(interpolation="bilinear"),
        images.Normalize(0.5, 0.5),
        images.RandomErasing(),
        engine="cpu",
    )

    def pixels(batch_size, threads, start=0):
        loader = eql.Dataloader(
            JPEGS[:1] * 10, batch_size, decode=decode, threads=threads
        )
        return np.concatenate(
            [np.asarray(b.data)[b.valid] for b in loader.stream(key, 2, start)]
        )

    expected = pixels(10, 1)
    assert_same(pixels(3, 4, start=1), expected[3:])
    assert len(np.unique(expected, axis=0)) == 20
