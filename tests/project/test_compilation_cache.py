"""The tests' compilation cache hides nothing, and breaks nothing."""

import contextlib

import jax
import numpy as np
import pytest
from helpers import compilations, run_python
from jax.experimental.compilation_cache import compilation_cache

pytestmark = pytest.mark.skipif(
    not jax.config.jax_enable_compilation_cache, reason="the cache is turned off"
)


@pytest.fixture
def cache(tmp_path):
    """An empty cache, in place of the shared one."""
    shared = jax.config.jax_compilation_cache_dir
    compilation_cache.set_cache_dir(str(tmp_path))
    compilation_cache.reset_cache()
    yield tmp_path
    compilation_cache.set_cache_dir(shared)
    compilation_cache.reset_cache()


@contextlib.contextmanager
def cache_hits():
    hits = []

    def listen(event, **_):
        if event == "/jax/compilation_cache/cache_hits":
            hits.append(event)

    jax.monitoring.register_event_listener(listen)
    try:
        yield hits
    finally:
        jax.monitoring.unregister_event_listener(listen)


def double_afresh():
    """Run the same program each time, as a function that `jit` has not seen."""
    return jax.jit(lambda x: 2 * x)(np.int32(21))


def test_a_compilation_that_is_found_on_disk_still_counts(cache):
    """Otherwise the tests that forbid a recompilation could not fail."""
    double_afresh()
    with cache_hits() as hits, compilations() as compiled:
        double_afresh()
    assert len(hits) == 1
    assert len(compiled) == 1


def test_half_an_entry_is_passed_over(cache):
    double_afresh()
    (entry,) = cache.glob("*lambda*-cache")
    content = entry.read_bytes()
    entry.write_bytes(content[: len(content) // 2])
    assert double_afresh() == 42


@pytest.mark.slow
def test_a_child_process_shares_the_cache_and_its_silence():
    code = """
        import warnings, jax
        warnings.warn("Error reading persistent compilation cache entry for 'f'")
        print(jax.config.jax_compilation_cache_dir)
    """
    done = run_python(code, JAX_PLATFORMS="cpu")
    assert done.stdout.strip() == jax.config.jax_compilation_cache_dir
    assert done.stderr == ""
