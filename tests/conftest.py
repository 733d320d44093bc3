import contextlib
import os
import threading
from pathlib import Path

import hypothesis
import jax
import pytest

# On a GPU, the tests' processes share its memory.
os.environ["XLA_PYTHON_CLIENT_PREALLOCATE"] = "false"
jax.config.update("jax_num_cpu_devices", 4)

hypothesis.settings.register_profile(
    "quick", derandomize=True, deadline=None, max_examples=25, database=None
)
hypothesis.settings.load_profile("quick")

SHARED = Path(os.environ.get("EQLOADER_SHARED", Path(__file__).parents[2] / "shared"))

# Compiling takes most of the tests' time, so runs and processes share the results.
# To do without, set JAX_ENABLE_COMPILATION_CACHE=false.
CACHE = Path(__file__).parents[1] / ".jax_cache"
CACHE_SETTINGS = {
    "jax_compilation_cache_dir": str(CACHE),
    "jax_persistent_cache_min_compile_time_secs": 0,
    "jax_persistent_cache_min_entry_size_bytes": -1,  # no minimum
}
# JAX does not write entries atomically. If it meets half of one, it warns and compiles.
CACHE_WARNINGS = [
    "ignore:Error reading persistent compilation cache",
    "ignore:Error writing persistent compilation cache",
]


def pytest_configure(config):
    """Turn the cache on, here and in every process that a test starts."""
    for name, value in CACHE_SETTINGS.items():
        jax.config.update(name, value)
        os.environ[name.upper()] = str(value)
    for rule in CACHE_WARNINGS:
        config.addinivalue_line("filterwarnings", rule)
    rules = [os.environ.get("PYTHONWARNINGS"), *CACHE_WARNINGS]
    os.environ["PYTHONWARNINGS"] = ",".join(filter(None, rules))
    remove_empty_entries()


def remove_empty_entries():
    """A process that is killed can leave one, and JAX never replaces an entry."""
    for entry in CACHE.glob("*-cache"):
        with contextlib.suppress(FileNotFoundError):  # another worker removed it
            if entry.stat().st_size == 0:
                entry.unlink()


def pytest_runtest_setup(item):
    for thread in threading.enumerate():
        thread.is_from_earlier_test = True  # for `helpers.our_threads`
    if item.get_closest_marker("gpu") and jax.default_backend() != "gpu":
        pytest.skip("JAX has no GPU")


@pytest.fixture(scope="session", autouse=True)
def own_cache(tmp_path_factory):
    """Nothing is left in the user's."""
    os.environ["XDG_CACHE_HOME"] = str(tmp_path_factory.mktemp("cache"))


@pytest.fixture(scope="session")
def imagenet_sample():
    folder = SHARED / "imagenet-sample"
    if not folder.is_dir():
        pytest.skip("the ImageNet sample is not beside the checkout")
    return folder


@pytest.fixture
def key():
    return jax.random.key(0)


@pytest.fixture(scope="session")
def penguins():
    path = SHARED / "tables" / "penguins.csv"
    if not path.is_file():
        pytest.skip("the table of penguins is not beside the checkout")
    return path
