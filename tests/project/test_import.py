"""`import eqloader`."""

from helpers import run_python


def test_import_is_light():
    run_python("""
        import sys, eqloader, eqloader.images, eqloader.transforms, jax
        assert not {"nvidia.dali", "torch", "tensorflow"} & set(sys.modules)
        jax.config.update("jax_num_cpu_devices", 3)  # fails once a backend has started
        assert jax.device_count("cpu") == 3
    """)
