"""`import eqloader`."""

import importlib.metadata

import pytest
from helpers import run_python


@pytest.mark.slow
def test_import_is_light():
    run_python("""
        import sys, eqloader, eqloader.images, eqloader.transforms, jax
        assert not {"nvidia.dali", "pyarrow", "torch", "tensorflow"} & set(sys.modules)
        jax.config.update("jax_num_cpu_devices", 3)  # fails once a backend has started
        assert jax.device_count("cpu") == 3
    """)


@pytest.mark.slow
def test_the_command_gives_the_version_that_is_installed():
    printed = run_python("from eqloader._cli import main; main()", "--version").stdout
    assert printed == f"eqloader {importlib.metadata.version('eqloader')}\n"
