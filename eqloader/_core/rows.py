"""Arithmetic along the rows of a batch, wherever they lie."""

import math

import equinox as eqx
import jax
import jax.numpy as jnp
from jax.core import Tracer
from jax.sharding import PartitionSpec
from jaxtyping import Array, ArrayLike, Bool, Shaped

from .messages import warn


def is_one_array(batch_shape: tuple[int, ...], node: object) -> bool:
    """Whether a node is a value for each row, and no pytree of such values."""
    if not isinstance(node, list | tuple):
        return False
    if (len(node),) != batch_shape[:1] or not _holds_only_numbers(node):
        return False
    shapes = {getattr(item, "shape", ()) for item in node}
    each_has_rows = all(shape[: len(batch_shape)] == batch_shape for shape in shapes)
    if not each_has_rows:
        return True
    if isinstance(node, tuple) or len(shapes) > 1:
        return False
    warn(
        f"This list of {len(node)} arrays is read as one array, with an item for each "
        "row. To reduce each array on its own, put them in a tuple or a dict. To keep "
        "this reading, use `jnp.stack`."
    )
    return True


def _holds_only_numbers(node: object) -> bool:
    if isinstance(node, list | tuple):
        return all(map(_holds_only_numbers, node))
    return eqx.is_array_like(node)


def sum_of_valid(valid: Bool[Array, "*batch"], values: ArrayLike) -> Array:
    """`valid` has more than one axis if batches are stacked."""
    values = jnp.asarray(values)
    if values.shape[: valid.ndim] != valid.shape:
        raise ValueError(
            "Expected one value for each row, so a shape that starts with "
            f"{valid.shape}, but got {values.shape}. Do not reduce over the batch "
            "first."
        )
    values = _at_least_32_bits(values)
    flags = _split_like(valid, values)
    flags = jnp.expand_dims(flags, range(valid.ndim, values.ndim))
    return jnp.where(flags, values, 0).sum(axis=range(valid.ndim))


def _at_least_32_bits(values: Array) -> Array:
    if values.dtype.itemsize >= 4:
        return values
    if jnp.issubdtype(values.dtype, jnp.inexact):
        return values.astype(jnp.float32)
    return values.astype(jnp.int32)


def _split_like(valid: Bool[Array, " batch"], values: Array) -> Bool[Array, " batch"]:
    """Split `valid` over the devices as the rows of `values` are.

    Arrays that meet must agree on their Explicit mesh axes, and `values` may come from
    a field that is split unlike `indices`.
    """
    type_sharding = jax.typeof(values).sharding
    wanted = type_sharding.spec[: valid.ndim]
    if not any(wanted) or wanted == jax.typeof(valid).sharding.spec[:]:
        return valid
    # A tracer has no `sharding` of its own, so its type's abstract one serves.
    sharding = getattr(values, "sharding", type_sharding)
    return jax.sharding.reshard(valid, sharding.update(spec=PartitionSpec(*wanted)))


def deal(count: int, leaf: Shaped[Array, "rows ..."]) -> Shaped[Array, "count _ ..."]:
    """Row `i` goes to `[i % count, i // count]`."""
    rows = _rows_on_a_device(leaf)
    if rows % count:
        raise ValueError(
            f"{count} microbatches do not divide the {rows} rows that a device has. "
            "Pick a number that does, or change the batch size."
        )
    return leaf.reshape(len(leaf) // count, count, *leaf.shape[1:]).swapaxes(0, 1)


def _rows_on_a_device(leaf: Array) -> int:
    if isinstance(leaf, jax.Array) and not isinstance(leaf, Tracer):
        return leaf.sharding.shard_shape(leaf.shape)[0]
    sharding = jax.typeof(leaf).sharding  # it knows only of Explicit mesh axes
    axes = jax.tree.leaves(sharding.spec[:1])
    return len(leaf) // math.prod(sharding.mesh.shape[axis] for axis in axes)
