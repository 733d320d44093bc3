"""The names that tell a GPU from the CPU.

The GPU engine takes all of them from `GPU`. So with `GPU` replaced by `CPU`, the tests
run the rest of its code on a machine that has no GPU.
"""

from typing import NamedTuple

from ..._core.settings import Device


class DeviceNames(NamedTuple):
    """What JAX and DALI call one kind of device."""

    platform: str  # JAX's
    decoder: str  # DALI's `device=` for its decoder
    operators: str  # and for every other operator
    array_interface: str  # the attribute in which a tensor shows its memory

    @property
    def is_cuda(self) -> bool:
        return self.operators == "gpu"

    def device_id(self, device: Device) -> int | None:
        """DALI's `device_id` for a pipeline that serves a JAX device."""
        if self.is_cuda:
            return device.local_hardware_id
        return None


CPU = DeviceNames(
    platform="cpu",
    decoder="cpu",
    operators="cpu",
    array_interface="__array_interface__",
)
GPU = DeviceNames(
    platform="gpu",
    decoder="mixed",
    operators="gpu",
    array_interface="__cuda_array_interface__",
)
