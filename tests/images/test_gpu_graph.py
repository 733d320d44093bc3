"""What can be said of the GPU engine with no GPU: its graph, its choice, its advice."""

from types import SimpleNamespace

import numpy as np
import pytest
from helpers import EVERYTHING, decoded, encode, photo
from nvidia.dali import fn

import eqloader as eql
from eqloader import images
from eqloader.images._engines import choice, dali_graph, dali_pipelines, device_names

no_gpu = pytest.mark.skipif(
    dali_pipelines.can_use(device_names.GPU), reason="there is a GPU"
)


@no_gpu
@pytest.mark.parametrize(
    "kind, region_decoding",
    [
        ("from bytes", True),
        ("from bytes", False),
        ("from pixels", True),
        ("from gpu pixels", True),
    ],
)
def test_the_gpu_graph_s_operators_and_arguments(kind, region_decoding):
    """DALI checks operators, devices and arguments before it looks for CUDA."""
    options = images.Decode(*EVERYTHING)._options
    plan = options.recipe.plan(np.array([[40, 40]]), None)

    def serialize(**extra):
        decoder = {**options.gpu_options, **extra}
        graph = dali_graph.Graph(
            options.recipe, kind, device_names.GPU, region_decoding, decoder
        )
        graph.define(plan, batch_size=1, num_threads=1, device_id=0).serialize()

    with pytest.raises(RuntimeError, match=r"(?i)cuda|libnvidia"):
        serialize()
    if kind == "from bytes":
        with pytest.raises(KeyError, match="no_such_option"):
            serialize(no_such_option=1)


@no_gpu
def test_asking_for_a_gpu_that_is_not_there():
    with pytest.raises(RuntimeError, match="cuda12"):
        decoded([b""], images.Resize(4), engine="gpu")
    loader = eql.Dataloader([b""], 1, decode=images.Decode(images.Resize(4)))
    assert loader.stream(epochs=0).stats().engine == "cpu"


def test_running_out_of_memory_names_the_settings():
    with pytest.raises(MemoryError, match="`batch_size`"):
        decoded(
            [encode(photo(8, 8))],
            images.Resize(4),
            lambda x: fn.paste(x, ratio=2e6, fill_value=0),
        )
    advice = str(dali_pipelines.out_of_memory(device_names.GPU))
    assert "XLA_PYTHON_CLIENT_MEM_FRACTION" in advice and "`threads`" in advice


@no_gpu
def test_auto_warns_once_when_jax_has_a_gpu_that_dali_cannot_use():
    devices = [SimpleNamespace(platform="gpu")]
    with pytest.warns(UserWarning, match="decoded on the CPU") as warned:
        assert [choice.choose("auto", devices) for _ in range(2)] == ["cpu"] * 2
    assert len(warned) == 1


@pytest.mark.parametrize(
    "options, message",
    [({"roi": False}, "'region_decoding'"), ({"region_decoding": "no"}, "True or")],
)
def test_bad_decoder_options(options, message):
    with pytest.raises(ValueError, match=message):
        images.Decode(images.Resize(4), decoder_options=options)
