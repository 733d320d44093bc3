"""An argsort that is fast on the CPU too."""

from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Int


def fallback_argsort(x: ArrayLike, axis: int | None = None) -> Int[Array, "..."]:
    """`jnp.argsort(x, axis=axis, stable=True)`, sorted by NumPy on the CPU.

    XLA's CPU sort is many times slower than NumPy's. The choice is made when the
    computation is lowered, so on an accelerator there is no host callback.

    Args:
        x: The array to sort.
        axis: The axis to sort along. `None` flattens `x` first.
    """
    return _argsort(jnp.asarray(x), axis)


@partial(jax.jit, static_argnums=1)
def _argsort(x: Array, axis: int | None) -> Array:
    if axis is None:
        x, axis = x.reshape(-1), 0
    through_xla = partial(jnp.argsort, axis=axis, stable=True)
    result = jax.eval_shape(through_xla, x)
    if x.size == 0 or jnp.iscomplexobj(x):  # NumPy orders complex NaNs otherwise
        return through_xla(x)

    def through_numpy(x: Array) -> Array:
        if jnp.issubdtype(x.dtype, jnp.floating):
            # XLA's comparison decides what ties with zero, subnormals included.
            x = jnp.where(x == 0, 0, x)
            x = x.astype(jnp.float32) if x.dtype.itemsize < 4 else x
        # A callback's thread may not share the caller's x64 setting, so only 32-bit
        # values cross over.
        wide = x.dtype if x.dtype.itemsize == 8 else None
        order = jax.pure_callback(
            partial(_numpy_argsort, axis=axis % x.ndim - x.ndim, wide=wide),
            jax.ShapeDtypeStruct(x.shape, jnp.uint32),
            x if wide is None else jax.lax.bitcast_convert_type(x, jnp.uint32),
            vmap_method="expand_dims",
        )
        return order.astype(result.dtype)

    return jax.lax.platform_dependent(x, cpu=through_numpy, default=through_xla)


def _numpy_argsort(x: Array, axis: int, wide: np.dtype | None) -> np.ndarray:
    values = np.ascontiguousarray(x)
    if wide is not None:
        values = values.view(wide)[..., 0]
    if values.dtype != np.uint32:
        return np.argsort(values, axis=axis, kind="stable").astype(np.uint32)
    # With its place in the low half each value is unique, so NumPy's vectorised but
    # unstable sort gives the stable order, several times sooner.
    packed = np.moveaxis(values, axis, -1).astype(np.uint64)
    packed <<= 32
    packed |= np.arange(packed.shape[-1], dtype=np.uint32)
    packed.sort()
    return np.moveaxis(packed.astype(np.uint32), -1, axis)
