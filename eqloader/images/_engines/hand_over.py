"""Turning DALI's outputs into JAX arrays. It is tested on GPUs that have no DALI.

A GPU's output never travels as a DLPack capsule. When a capsule is freed, DALI
synchronises the whole GPU from a thread of its own, and that breaks any CUDA graph that
XLA is capturing just then. So JAX takes a view of DALI's memory, and copies it.
"""

import contextlib
from collections import deque
from functools import partial
from types import SimpleNamespace
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import DTypeLike

from ..._core.settings import Device, put_on
from .device_names import DeviceNames

TensorList = Any  # a batch in DALI, on either device

# A view does not keep its memory alive, so each output waits here until a signal says
# that it has been copied. A copy can outlast its loader, so no loader owns this queue.
_being_copied: deque[tuple[Any, object]] = deque()  # `jax.Array` hides `is_ready`


def copied(
    output: TensorList, names: DeviceNames, device: Device, dtype: DTypeLike | None
) -> jax.Array:
    """A copy of an output on `device`, which JAX owns. This does not wait for it.

    The output must be finished, as those of a pipeline's `run` are.
    """
    _release_what_is_copied()
    _check_one_shape(output)
    tensor = output.as_tensor()
    interface = {names.array_interface: getattr(tensor, names.array_interface)}
    view = put_on(jnp.asarray(SimpleNamespace(**interface)), device)
    array, signal = _copy(view, dtype or view.dtype)
    _being_copied.append((signal, (output, tensor)))
    return array


@partial(jax.jit, static_argnums=1)
def _copy(view: jax.Array, dtype: DTypeLike) -> tuple[jax.Array, jax.Array]:
    """The copy, and one number that is ready when it is.

    The copy cannot be its own signal, since the user may donate or delete it.
    """
    array = jnp.array(view, dtype, copy=True)
    return array, array.reshape(-1)[0]


def _release_what_is_copied() -> None:
    with contextlib.suppress(IndexError):  # another thread took the last one
        for _ in range(len(_being_copied)):
            signal, memory = _being_copied.popleft()
            if not (signal.is_deleted() or signal.is_ready()):
                _being_copied.append((signal, memory))


def from_host(output: TensorList, device: Device, dtype: DTypeLike | None) -> jax.Array:
    """An output in the host's memory, on `device`. A CPU adopts it with no copy."""
    _check_one_shape(output)
    if not output.is_dense_tensor():
        array = jax.device_put(output.as_array(), device)
    elif device.platform == "cpu":
        array = put_on(jax.dlpack.from_dlpack(output.as_tensor()), device)
    else:
        array = jax.device_put(np.from_dlpack(output.as_tensor()), device)
    if dtype is None or array.dtype == dtype:
        return array
    return array.astype(dtype)


def _check_one_shape(output: TensorList) -> None:
    if not output.is_dense_tensor() and len(set(output.shape())) > 1:
        raise ValueError("A custom operation must give every image the same shape.")
