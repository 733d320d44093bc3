"""What the data loaders yield."""

import dataclasses
import math
from collections.abc import Iterable
from functools import partial
from typing import Any, NamedTuple, NoReturn

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax.core import Tracer
from jax.sharding import Mesh, NamedSharding, PartitionSpec
from jaxtyping import Array, ArrayLike, Bool, Int32, PyTree, Shaped

from .checks import whole_number
from .messages import warn
from .settings import Device

# An array of JAX's or of NumPy's. A batch holds NumPy's until it reaches the device.
AnyArray = Any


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


class Padded(NamedTuple):
    """A field of varying length, padded to a fixed one.

    ```python
    texts = [{"tokens": np.arange(2)}, {"tokens": np.arange(3)}]
    loader = eql.Dataloader(texts, 2, ragged={"tokens": eql.Pad(4, value=-1)})
    tokens = loader.batch(None, 0).data["tokens"]
    assert tokens.values.tolist() == [[0, 1, -1, -1], [0, 1, 2, -1]]
    assert tokens.lengths.tolist() == [2, 3]
    ```

    Attributes:
        values: The items, and the padding value beside them.
        padding: True for each item that is not real.
    """

    values: Shaped[AnyArray, "..."]
    padding: Bool[AnyArray, "*batch length"]

    @property
    def lengths(self) -> Int32[AnyArray, "*batch"]:
        """The number of real items in each sample.

        It is a count, and not always a prefix: padding may be on the left, and where a
        crop has dropped boxes, the others keep their places.
        """
        return (~self.padding).sum(axis=-1, dtype=np.int32)


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True, eq=False)
class Batch:
    """One step's samples. It is a pytree: pass it to a jitted function whole.

    Padded rows hold real samples, so leave them out of losses and metrics with `mean`,
    `sum` and `count`.

    ```python
    batch = eql.ArrayDataloader(np.arange(6.0), 4).batch(None, step=1)
    assert batch.indices.tolist() == [4, 5, -1, -1]
    assert batch.count == 2
    assert batch.mean(batch.data) == 4.5
    ```

    Attributes:
        data: The structure of one sample, with a leading batch axis on every leaf.
        indices: The dataset index of each row, and `-1` on padding.
        step: The step, counted from the start of the run.
    """

    data: PyTree
    indices: Int32[AnyArray, " batch"]
    step: Int32[AnyArray, ""]

    @property
    def padding(self) -> Bool[Array, " batch"]:
        """True on padded rows."""
        return self.indices < 0

    @property
    def valid(self) -> Bool[Array, " batch"]:
        """True on real rows."""
        return self.indices >= 0

    @property
    def count(self) -> Int32[Array, ""]:
        """The number of real rows."""
        return self.valid.sum(dtype=jnp.int32)

    def sum(self, values: PyTree[Shaped[ArrayLike, "batch ..."]]) -> PyTree[Array]:
        """The sum of per-row values over the real rows.

        Args:
            values: An array with the rows on its first axis, or a pytree of those.
                What it holds on padded rows does not matter, even if that is NaN. A
                list with an item for each row counts as one array.

        Returns:
            Each array's sum, with the shape of one row's value, in at least 32 bits.

        Raises:
            ValueError: If an array does not have one value for each row.
        """
        is_array = partial(is_one_array, self.indices.shape)
        return jax.tree.map(partial(sum_of_valid, self.valid), values, is_leaf=is_array)

    def mean(self, values: PyTree[Shaped[ArrayLike, "batch ..."]]) -> PyTree[Array]:
        """The mean of per-row values over the real rows.

        Args:
            values: As for `sum`.

        Returns:
            Each array's mean, with the shape of one row's value, as floats of at least
            32 bits. It is 0 if no row is real.

        Raises:
            ValueError: If an array does not have one value for each row.
        """
        count = jnp.maximum(self.count, 1)

        def divide(total: Array) -> Array:
            dtype = jnp.result_type(total, float)
            return total.astype(dtype) / count.astype(dtype)

        return jax.tree.map(divide, self.sum(values))

    def microbatches(self, count: int) -> "Batch":
        """Deal the rows into smaller batches, to accumulate gradients with `lax.scan`.

        Microbatch `i` has the rows `i`, `i + count` and so on. So the microbatches are
        the same on any devices, and no row leaves its device.

        ```python
        def add(total, micro):
            return total + micro.sum(micro.data), None

        batch = eql.Dataloader(np.arange(6.0), 8).batch(None, 0)
        total, _ = jax.lax.scan(add, 0.0, batch.microbatches(2))
        assert total / batch.count == batch.mean(batch.data)
        ```

        Args:
            count: The number of microbatches. It must divide the rows on each device.
                Inside `jit` with Auto mesh axes that cannot be checked, and rows would
                then move.

        Returns:
            A batch whose leaves have shape `(count, rows // count, ...)`. `step` is
            repeated for each microbatch.

        Raises:
            ValueError: If `count` does not divide the rows on each device, or the batch
                has a leading axis already.
        """
        count = whole_number("count", count)
        if self.indices.ndim != 1:
            raise ValueError(
                f"`microbatches` takes one batch, but `indices` has the shape "
                f"{self.indices.shape}. Call it inside `scan` or `pmap`."
            )
        data, indices = jax.tree.map(partial(deal, count), (self.data, self.indices))
        return Batch(data, indices, jnp.broadcast_to(self.step, (count,)))

    def per_device(self) -> "Batch":
        """This process's rows, with a leading axis of devices, for `pmap`.

        The rows stay on their devices.

        Returns:
            A batch whose leaves have shape `(local_devices, rows_per_device, ...)`.
            `step` is repeated for each device.

        Raises:
            ValueError: Unless every field is split over all the devices by rows alone.
        """
        shards = self.indices.addressable_shards
        rows_on = {shard.device: shard.index[0] for shard in shards}
        devices = sorted(rows_on, key=lambda device: device.id)
        sharding = NamedSharding(Mesh(np.array(devices), "x"), PartitionSpec("x"))
        rows_per_device = len(self.indices) // len(self.indices.sharding.device_set)

        def stack(leaf: Array) -> Array:
            shard_shape = ()
            if leaf.ndim > 0:
                shard_shape = (rows_per_device, *leaf.shape[1:])
            shard_on = {shard.device: shard for shard in leaf.addressable_shards}
            if not _hold_rows(shard_on, rows_on, shard_shape):
                raise ValueError(
                    "`per_device` needs every field split by rows over all devices, "
                    f"but one has {leaf.sharding}. Give the loader a one-axis mesh and "
                    "`NamedSharding(mesh, P(axis))`."
                )
            arrays = [shard_on[device].data[None] for device in devices]
            shape = (len(devices), *shard_shape)
            return jax.make_array_from_single_device_arrays(shape, sharding, arrays)

        with jax.set_mesh(None):
            return jax.tree.map(stack, self)

    def __iter__(self) -> NoReturn:
        raise TypeError(
            "A Batch cannot be unpacked. Its samples are in `batch.data`, as in "
            "`x, y = batch.data`."
        )

    def __getitem__(self, name: object) -> NoReturn:
        raise TypeError(f"A Batch cannot be indexed. Use `batch.data[{name!r}]`.")


def _hold_rows(
    shard_on: dict[Device, jax.Shard],
    rows_on: dict[Device, slice],
    shard_shape: tuple[int, ...],
) -> bool:
    """Whether each device's shard holds exactly that device's rows, and each whole."""
    if shard_on.keys() != rows_on.keys():
        return False
    is_scalar = shard_shape == ()  # the step, which has no rows
    for device, shard in shard_on.items():
        if shard.data is None or shard.data.shape != shard_shape:
            return False
        if not is_scalar and shard.index[0] != rows_on[device]:
            return False
    return True


@jax.tree_util.register_pytree_node_class
class Pieces(list):
    """A decoded field on its way into a batch: an array for each group of rows."""

    def tree_flatten(self) -> tuple[list[Array], None]:
        return list(self), None

    @classmethod
    def tree_unflatten(cls, _: None, arrays: Iterable[Array]) -> "Pieces":
        return cls(arrays)
