"""`TrivialAugment` and `RandAugment`."""

import jax
import numpy as np
import pytest
from helpers import decoded, difference
from image_files import ENHANCERS, SCENE, WHOLE_SCENE
from PIL import Image, ImageOps

import eqloader as eql
from eqloader import images
from eqloader.images._draws import Draws
from eqloader.images._ops.policy import BRANCHES


@pytest.mark.parametrize("policy", [images.TrivialAugment(), images.RandAugment(1, 19)])
def test_every_change_of_a_policy_matches_pillow(policy, key):
    grain = np.random.default_rng(0).integers(0, 20, (48, 64, 3), "u1")
    picture = Image.fromarray(np.asarray(SCENE) // 2 + 40 + grain)
    results = decoded([np.asarray(picture)] * 150, WHOLE_SCENE, policy, key=key)
    keys = eql.Dataloader(
        [0] * 150, 150, shuffle=False, transform=lambda _, key: jax.random.key_data(key)
    )
    drawn = policy._draw(Draws(np.asarray(keys.batch(key, 0).data), 0, 1), (48, 64))
    references = {
        "identity": lambda amount: picture,
        "posterize": lambda amount: ImageOps.posterize(
            picture, int(amount).bit_count()
        ),
        "solarize": lambda amount: ImageOps.solarize(picture, amount),
        "autocontrast": lambda amount: ImageOps.autocontrast(picture),
        "equalize": lambda amount: ImageOps.equalize(picture),
        **{name: enhancer(picture).enhance for name, enhancer in ENHANCERS.items()},
    }
    assert set(drawn["choice"].ravel()) == set(range(len(BRANCHES)))
    for result, (choice,), (amount,), (matrix,) in zip(
        results, *drawn.values(), strict=True
    ):
        name = BRANCHES[choice]
        if name == "warp":
            expected = picture.transform(
                picture.size, Image.Transform.AFFINE, matrix.ravel().tolist()
            )
        else:
            expected = references[name](float(amount))
        assert difference(result, expected).mean() < (
            3 if name == "equalize" else 1.1
        ), name


def test_policy_magnitudes_are_torchvision_s(seeds):
    drawn = images.RandAugment(1, 30)._draw(Draws(seeds(3000)), (331, 331))
    matrices = drawn["matrix"][drawn["choice"] == 0].astype(float)
    assert abs(len(matrices) / 3000 - 5 / 14) < 0.03
    assert set(abs(matrices[:, 0, 1]).round(3)) == {0, 0.3, 0.5}  # shear, and sin(30)
    assert 150 in abs(matrices[:, 0, 2])
    assert set(drawn["amount"].astype(float).round(3).ravel()) == {
        0.1,
        1.9,
        0,
        0b11110000,
    }


def test_policies_refuse_annotations():
    fields = {"photo": "image", "segments": "labels", "boxes": "boxes"}
    with pytest.raises(ValueError, match="RandomAffine"):
        images.Decode(images.Resize(4), images.RandAugment(), fields=fields)
