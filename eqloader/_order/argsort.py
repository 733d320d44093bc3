"""An argsort that is fast on the CPU too."""

from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Int, UInt32


def fallback_argsort(x: ArrayLike, axis: int | None = None) -> Int[Array, "..."]:
    """`jnp.argsort(x, axis=axis, stable=True)`, sorted by NumPy on the CPU.

    XLA's CPU sort is many times slower than NumPy's. The choice is made when the
    computation is lowered, so on an accelerator there is no host callback.

    ```python
    assert eql.fallback_argsort(jnp.array([30, 10, 20, 10])).tolist() == [1, 3, 2, 0]
    ```

    Args:
        x: The array to sort.
        axis: The axis to sort along. `None` flattens `x` first.

    Returns:
        The places along `axis` that put `x` in ascending order. Equal values keep
        their order.

    Raises:
        ValueError: If `x` has no such axis.
    """
    return _argsort(jnp.asarray(x), axis)


@partial(jax.jit, static_argnums=1)
def _argsort(x: Array, axis: int | None) -> Array:
    if axis is None:
        x = x.reshape(-1)
        axis = 0
    through_xla = partial(jnp.argsort, axis=axis, stable=True)
    result_dtype = jax.eval_shape(through_xla, x).dtype
    if x.size == 0 or jnp.iscomplexobj(x):  # NumPy orders complex NaNs otherwise
        return through_xla(x)

    def through_numpy(x: Array) -> Array:
        return _call_numpy(x, axis).astype(result_dtype)

    return jax.lax.platform_dependent(x, cpu=through_numpy, default=through_xla)


def _call_numpy(x: Array, axis: int) -> UInt32[Array, "..."]:
    """Sort in a host callback."""
    if jnp.issubdtype(x.dtype, jnp.floating):
        # XLA's comparison decides what ties with zero, subnormals included.
        x = jnp.where(x == 0, 0, x)
        if x.dtype.itemsize < 4:
            x = x.astype(jnp.float32)
    result = jax.ShapeDtypeStruct(x.shape, jnp.uint32)
    axis_from_end = axis % x.ndim - x.ndim  # `vmap` adds its axes in front

    # A callback's thread may not share the caller's x64 setting, so a 64-bit value
    # crosses over as two words.
    wide_dtype = None
    if x.dtype.itemsize == 8:
        wide_dtype = x.dtype
        x = jax.lax.bitcast_convert_type(x, jnp.uint32)

    callback = partial(_numpy_argsort, axis=axis_from_end, wide_dtype=wide_dtype)
    return jax.pure_callback(callback, result, x, vmap_method="expand_dims")


def _numpy_argsort(x: Array, axis: int, wide_dtype: np.dtype | None) -> np.ndarray:
    values = np.ascontiguousarray(x)
    if wide_dtype is not None:
        values = values.view(wide_dtype)[..., 0]
    if values.dtype != np.uint32:
        return np.argsort(values, axis=axis, kind="stable").astype(np.uint32)
    # With its place in the low half each value is unique, so NumPy's vectorised but
    # unstable sort gives the stable order, several times sooner.
    packed = np.moveaxis(values, axis, -1).astype(np.uint64)
    packed <<= 32
    packed |= np.arange(packed.shape[-1], dtype=np.uint32)
    packed.sort()
    return np.moveaxis(packed.astype(np.uint32), -1, axis)
