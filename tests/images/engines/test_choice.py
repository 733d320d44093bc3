"""Choosing an engine where there is no GPU, or no DALI."""

from types import SimpleNamespace

import pytest
from helpers import decoded, run_python

import eqloader as eql
from eqloader import images
from eqloader.images._engines import (
    choice,
    dali_pipelines,
    device_names,
)

no_gpu = pytest.mark.skipif(
    dali_pipelines.can_use(device_names.GPU), reason="there is a GPU"
)


@no_gpu
def test_asking_for_a_gpu_that_is_not_there():
    with pytest.raises(RuntimeError, match="cuda12"):
        decoded([b""], images.Resize(4), engine="gpu")
    loader = eql.Dataloader([b""], 1, decode=images.Decode(images.Resize(4)))
    assert loader.stream(epochs=0).stats().engine == "cpu"


@no_gpu
def test_auto_warns_once_when_jax_has_a_gpu_that_dali_cannot_use():
    devices = [SimpleNamespace(platform="gpu")]
    with pytest.warns(UserWarning, match="decoded on the CPU") as warned:
        assert [choice.choose("auto", devices) for _ in range(2)] == ["cpu"] * 2
    assert len(warned) == 1


@pytest.mark.slow
def test_without_dali():
    code = """
        import sys; sys.modules["nvidia.dali"] = None  # as if it were not installed
        import numpy as np, pytest, eqloader as eql
        from eqloader import images

        def load(*operations, **options):
            decode = images.Decode(images.Resize(4), *operations, **options)
            return eql.Dataloader(np.ones((2, 8, 8), "u1"), 2, decode=decode)()

        batches = load()
        assert (next(batches).data == 1).all() and batches.stats().engine == "pillow"
        with pytest.raises(ImportError, match="custom operation.*`dali` extra"):
            load(lambda image: image)
        with pytest.raises(ImportError, match="`dali` extra"):
            load(engine="cpu")
    """
    run_python(code, JAX_PLATFORMS="cpu")
