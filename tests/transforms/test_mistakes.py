import numpy as np
import pytest
from helpers import photo

from eqloader import transforms as T

PIXELS = np.asarray(photo(24, 32))


@pytest.mark.parametrize(
    "transform, sample, message",
    [
        (T.RandomFlip(), {"x": PIXELS}, "fields="),
        (T.RandomFlip(fields={"y": "image"}), {"x": PIXELS}, "names 'y'"),
        (T.RandomFlip(), PIXELS[None], "jax.vmap"),
        (T.RandomCrop(25), PIXELS, "does not fit"),
        (T.RandomAffine(fill=-1), PIXELS, "does not fit a field of uint8"),
        (
            T.RandomFlip(fields={0: "image", 1: "labels"}),
            (PIXELS, PIXELS[1:]),
            "one height",
        ),
        (T.Normalize((0, 0, 0), 1), PIXELS.T, "must come last"),
        (T.ToFloat(), PIXELS.astype("i4"), "no agreed white"),
        (T.Mixup(1, 2), PIXELS, "train step"),
    ],
)
def test_mistakes_point_to_the_fix(transform, sample, message, key):
    with pytest.raises((TypeError, ValueError), match=message):
        transform(sample, key=key)
