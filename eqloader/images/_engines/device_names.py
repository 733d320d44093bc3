"""The names that tell a GPU from the CPU.

The GPU engine takes all of them from `GPU`. So with `GPU` replaced by `CPU`, the tests
run the rest of its code on a machine that has no GPU.
"""

from typing import Any, NamedTuple


class DeviceNames(NamedTuple):
    """What JAX and DALI call one kind of device."""

    platform: str  # JAX's
    decoder: str  # DALI's `device=` for its decoder
    operators: str  # and for every other operator

    @property
    def is_cuda(self) -> bool:
        return self.operators == "gpu"

    def device_id(self, device: Any) -> int | None:
        """DALI's `device_id` for a pipeline that serves a JAX device."""
        return device.local_hardware_id if self.is_cuda else None


CPU = DeviceNames(platform="cpu", decoder="cpu", operators="cpu")
GPU = DeviceNames(platform="gpu", decoder="mixed", operators="gpu")
