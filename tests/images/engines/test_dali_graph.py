"""What can be said of the GPU's graph with no GPU."""

import numpy as np
import pytest
from helpers import EVERYTHING

from eqloader import images
from eqloader.images._engines import dali_graph, dali_pipelines, device_names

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


@pytest.mark.parametrize(
    "options, message",
    [({"roi": False}, "'region_decoding'"), ({"region_decoding": "no"}, "True or")],
)
def test_bad_decoder_options(options, message):
    with pytest.raises(ValueError, match=message):
        images.Decode(images.Resize(4), decoder_options=options)
