"""Choosing what decodes the images."""

import functools
import importlib.util
from collections.abc import Sequence

from ..._core.messages import warn
from ..._core.settings import Device
from . import device_names
from .base import INSTALL_DALI, Engine, Setup
from .host import HostEngine

_ON_THE_CPU = "JAX has a GPU, but images are decoded on the CPU."


def make_engine(wanted: str, setup: Setup) -> Engine:
    """The engine that `Decode(engine=wanted)` stands for, on the setup's devices."""
    name = choose(wanted, [group.device for group in setup.groups])
    if name == "pillow":
        return HostEngine(setup)
    if name == "cpu":
        from .dali_cpu import CpuEngine

        return CpuEngine(setup)

    from .dali_gpu import GpuEngine

    return GpuEngine(setup)


def choose(wanted: str, devices: Sequence[Device]) -> str:
    """`"gpu"`, `"cpu"` or `"pillow"`, for batches that go to `devices`."""
    if wanted == "pillow":
        return wanted
    gpu = device_names.GPU
    jax_on_gpu = all(device.platform == gpu.platform for device in devices)
    if wanted == "gpu" and not jax_on_gpu:
        raise RuntimeError(
            f"`engine='gpu'` needs the batches to go to a GPU, but they go to "
            f"{devices[0]}. Install the `cuda12` or `cuda13` extra, or use 'auto'."
        )
    if not _has_dali():
        if wanted != "auto":
            raise ImportError(f"`engine={wanted!r}` needs DALI. {INSTALL_DALI}")
        if jax_on_gpu:
            _warn_once(f"{_ON_THE_CPU} DALI is not installed. {INSTALL_DALI}")
        return "pillow"
    if wanted == "cpu" or not jax_on_gpu:
        return "cpu"

    from .dali_pipelines import can_use

    if not can_use(gpu):
        reason = (
            "DALI finds no CUDA device. Check that its CUDA version suits the driver."
        )
        if wanted == "gpu":
            raise RuntimeError(reason)
        _warn_once(f"{_ON_THE_CPU} {reason}")
        return "cpu"
    return "gpu"


def _has_dali() -> bool:
    try:
        return importlib.util.find_spec("nvidia.dali") is not None
    except ModuleNotFoundError:
        return False


@functools.cache
def _warn_once(message: str) -> None:
    warn(message)
