"""OpenCV's kernels, NumPy's and the GPU's graph give the same pictures."""

import sys

import jax
import numpy as np
import pytest
from helpers import decoded, difference, photo

from eqloader import images
from eqloader.images._kernels import Kernels, kernels

RECIPES = {
    "jitter": [images.RandomFlip(), images.ColorJitter(0.4, 0.4, 0.4, 0.1)],
    "policy": [images.TrivialAugment(interpolation="bilinear", fill=99)],
    "blur": [images.GaussianBlur(sigma=(0.1, 4))],
    "grey": [images.Grayscale(), images.RandomFlip(), images.GaussianBlur()],
    "solarize": [images.RandomFlip(axis="vertical"), images.Solarize(99.5)],
}
ENDINGS = [
    [images.Normalize(0.5, 0.25, dtype), *rest]
    for dtype in ("float32", "float16", "bfloat16")
    for rest in ([], [images.RandomErasing(1), images.ChannelsFirst()])
]


@pytest.fixture
def without_opencv(monkeypatch):
    pytest.importorskip("cv2")

    def run(*arguments, **options):
        with monkeypatch.context() as patch:
            patch.setitem(sys.modules, "cv2", None)
            kernels.cache_clear()
            assert type(kernels()) is Kernels
            return decoded(*arguments, **options)

    yield run
    kernels.cache_clear()


@pytest.mark.parametrize("size", [(1, 1), (1, 5), (4, 1), (40, 56)])
@pytest.mark.parametrize("name", RECIPES)
def test_each_edit_is_within_a_few_levels(name, size, without_opencv, key):
    pictures = np.stack([photo(*size, seed) for seed in range(64)])
    pictures.setflags(write=False)
    operations = [images.CenterCrop(size), *RECIPES[name]]
    fast = decoded(pictures, *operations, key=key)
    assert type(kernels()) is not Kernels
    assert difference(without_opencv(pictures, *operations, key=key), fast).max() <= 4
    if size == (40, 56):
        graph = decoded(pictures, *operations, lambda image: image, key=key)
        assert np.quantile(difference(graph, fast), 0.99, axis=(1, 2, 3)).max() <= 4


@pytest.mark.parametrize("size", [(1, 1), (4, 1), (9, 12)])
@pytest.mark.parametrize("start", [[], [images.Grayscale()]])
@pytest.mark.parametrize("ending", ENDINGS)
def test_normalising_is_exact(ending, start, size, without_opencv, key):
    pictures = np.stack([photo(*size, seed) for seed in range(4)])
    start = [images.CenterCrop(size), *start]
    for run in (decoded, without_opencv):
        expected = (run(pictures, *start) / 255 - 0.5) / 0.25
        expected = expected.astype(jax.numpy.dtype(ending[0].dtype))
        found = run(pictures, *start, *ending, key=key)
        if len(ending) > 1:
            found = np.moveaxis(found, 1, -1)
            assert (found == 0).any() == (size == (9, 12))  # what was erased
            expected[found == 0] = 0
        assert found.dtype == expected.dtype and (found == expected).all()
