"""Choosing what decodes the images."""

import functools
import importlib.util
import warnings
from collections.abc import Sequence
from typing import Any

from ._pillow_engine import INSTALL_DALI


def choose(wanted: str, devices: Sequence[Any]) -> str:
    """`"gpu"`, `"cpu"` or `"pillow"`, for batches that go to `devices`."""
    if wanted == "pillow":
        return wanted
    jax_on_gpu = all(device.platform == "gpu" for device in devices)
    if wanted == "gpu" and not jax_on_gpu:
        raise RuntimeError(
            f"`engine='gpu'` needs the batches to go to a GPU, but they go to "
            f"{devices[0]}. Install the `cuda12` or `cuda13` extra, or use 'auto'."
        )
    if not _has_dali():
        if wanted != "auto":
            raise ImportError(f"`engine={wanted!r}` needs DALI. {INSTALL_DALI}")
        if jax_on_gpu:
            _warn_once(f"DALI is not installed. {INSTALL_DALI}")
        return "pillow"
    if wanted == "cpu" or not jax_on_gpu:
        return "cpu"

    from ._dali_engine import sees_a_gpu

    if sees_a_gpu():
        return "gpu"
    reason = "DALI finds no CUDA device. Check that its CUDA version suits the driver."
    if wanted == "gpu":
        raise RuntimeError(reason)
    _warn_once(reason)
    return "cpu"


def _has_dali() -> bool:
    try:
        return importlib.util.find_spec("nvidia.dali") is not None
    except ModuleNotFoundError:
        return False


@functools.cache
def _warn_once(reason: str) -> None:
    warnings.warn(
        f"JAX has a GPU, but images are decoded on the CPU. {reason}", stacklevel=5
    )
