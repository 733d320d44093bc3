"""JAX's settings, which belong to a thread."""

import contextlib
from collections.abc import Iterator
from typing import Any

import jax
from jaxtyping import ArrayLike

Device = Any  # `jax.Device`, which pyright does not accept as a type


class Settings:
    """The JAX settings of the calling thread, to be applied in others or later."""

    def __init__(self) -> None:
        self._x64 = jax.enable_x64.value
        self._device = jax.default_device.value

    def applied(self) -> contextlib.AbstractContextManager[None]:
        """Entering JAX's contexts takes longer than a small step, so it is avoided."""
        values: Any = jax.config
        are_in_force = (
            jax.enable_x64.value == self._x64
            and jax.default_device.value == self._device
            and jax.sharding.get_abstract_mesh().empty
            and not values.jax_transfer_guard_host_to_device
            and not values.jax_transfer_guard_device_to_device
            and not values.jax_transfer_guard_device_to_host
        )
        return contextlib.nullcontext() if are_in_force else self.pinned()

    @contextlib.contextmanager
    def pinned(self) -> Iterator[None]:
        """For a thread, in which they hold whatever is set for the process later."""
        with (
            jax.enable_x64(self._x64),
            jax.default_device(self._device),
            jax.set_mesh(None),  # the loader's `sharding` alone says where data goes
            jax.transfer_guard("allow"),  # moving data is what a loader is for
        ):
            yield


def put_on(array: ArrayLike, device: Device) -> jax.Array:
    """`jax.device_put`, without its cost for an array that is in place already."""
    if isinstance(array, jax.Array) and array.committed and array.devices() == {device}:
        return array
    return jax.device_put(array, device)


def default_device() -> Device:
    """The device that JAX puts a new array on, here and now."""
    device = jax.default_device.value
    if device is None or isinstance(device, str):
        return jax.local_devices(backend=device)[0]
    return device
