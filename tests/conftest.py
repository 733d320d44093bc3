import os
from pathlib import Path

import hypothesis
import jax
import pytest

# These take effect on a GPU, when JAX first uses it. The tests' processes share it.
os.environ["XLA_PYTHON_CLIENT_PREALLOCATE"] = "false"
os.environ["XLA_FLAGS"] = (
    os.environ.get("XLA_FLAGS", "") + " --xla_gpu_enable_command_buffer="
).strip()
jax.config.update("jax_num_cpu_devices", 4)

hypothesis.settings.register_profile(
    "quick", derandomize=True, deadline=None, max_examples=25, database=None
)
hypothesis.settings.load_profile("quick")

SHARED = Path(os.environ.get("EQLOADER_SHARED", Path(__file__).parents[2] / "shared"))


def pytest_runtest_setup(item):
    if item.get_closest_marker("gpu") and jax.default_backend() != "gpu":
        pytest.skip("JAX has no GPU")


@pytest.fixture(scope="session")
def imagenet_sample():
    folder = SHARED / "imagenet-sample"
    if not folder.is_dir():
        pytest.skip("the ImageNet sample is not beside the checkout")
    return folder


@pytest.fixture
def key():
    return jax.random.key(0)
