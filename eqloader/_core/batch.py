"""What the data loaders yield."""

import dataclasses
from collections.abc import Iterable
from typing import Any, NamedTuple, NoReturn

import jax
import jax.numpy as jnp
import numpy as np
from jax.sharding import Mesh, NamedSharding, PartitionSpec
from jaxtyping import Array, ArrayLike, Bool, Int32, PyTree, Shaped

from .settings import Device

# An array of JAX's or of NumPy's. A batch holds NumPy's until it reaches the device.
AnyArray = Any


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
        values: The items, and the padding value after them.
        padding: True for each item that is not real.
    """

    values: Shaped[AnyArray, "..."]
    padding: Bool[AnyArray, "*batch length"]

    @property
    def lengths(self) -> Int32[AnyArray, "*batch"]:
        """The number of real items in each sample."""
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

    def sum(self, values: Shaped[ArrayLike, "batch *rest"]) -> Shaped[Array, "*rest"]:
        """The sum of per-row values over the real rows.

        Args:
            values: An array with the rows on its first axis. What it holds on padded
                rows does not matter, even if that is NaN.

        Returns:
            The sum, with the shape of one row's value, in at least 32 bits.

        Raises:
            ValueError: If `values` does not have one value for each row.
        """
        values = jnp.asarray(values)
        batch_shape = self.indices.shape  # it has more axes if batches are stacked
        batch_rank = len(batch_shape)
        if values.shape[:batch_rank] != batch_shape:
            raise ValueError(
                "Expected one value for each row, so a shape that starts with "
                f"{batch_shape}, but got {values.shape}. Do not reduce over the batch "
                "first."
            )
        values = _at_least_32_bits(values)
        valid = _split_like(self.valid, values)
        valid = jnp.expand_dims(valid, range(batch_rank, values.ndim))
        return jnp.where(valid, values, 0).sum(axis=range(batch_rank))

    def mean(self, values: Shaped[ArrayLike, "batch *rest"]) -> Shaped[Array, "*rest"]:
        """The mean of per-row values over the real rows.

        Args:
            values: An array with the rows on its first axis. What it holds on padded
                rows does not matter, even if that is NaN.

        Returns:
            The mean, with the shape of one row's value, as floats of at least 32 bits.
            It is 0 if no row is real.

        Raises:
            ValueError: If `values` does not have one value for each row.
        """
        total = self.sum(values)
        dtype = jnp.result_type(total, float)
        return total.astype(dtype) / jnp.maximum(self.count, 1).astype(dtype)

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
