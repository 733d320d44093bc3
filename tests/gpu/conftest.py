import jax
import pytest

from eqloader.images._engines import device_names


@pytest.fixture(autouse=True)
def device_names_of_this_machine(monkeypatch):
    """With no GPU, the GPU engine runs on the CPUs under the CPU's device names."""
    if jax.default_backend() != "gpu":
        monkeypatch.setattr(device_names, "GPU", device_names.CPU)


@pytest.fixture
def around_run(monkeypatch):
    """Puts a context, made from the pipeline, around each real run of a pipeline."""
    from nvidia.dali import Pipeline

    run = Pipeline.run

    def install(context):
        def watched(pipeline, **inputs):
            if "images0" not in inputs:  # an engine's check of its hand-over
                return run(pipeline, **inputs)
            with context(pipeline):
                return run(pipeline, **inputs)

        monkeypatch.setattr(Pipeline, "run", watched)

    return install
