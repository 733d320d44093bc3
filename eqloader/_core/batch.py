"""What the data loaders yield."""

import dataclasses
from typing import Any, NamedTuple, NoReturn

import jax
import jax.numpy as jnp
import numpy as np
from jax.sharding import Mesh, NamedSharding, PartitionSpec
from jaxtyping import Array, ArrayLike, Bool, Int32, Shaped


class Padded(NamedTuple):
    """A field of varying length, padded to a fixed one.

    Attributes:
        values: The items, and the padding value after them.
        padding: True for each item that is not real.
    """

    values: Shaped[Any, "..."]
    padding: Bool[Any, "*batch length"]

    @property
    def lengths(self) -> Int32[Any, "*batch"]:
        """The number of real items."""
        return (~self.padding).sum(axis=-1, dtype=np.int32)


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True, eq=False)
class Batch:
    """One step's samples. It is a pytree: pass it to a jitted function whole.

    Padded rows hold real samples, so leave them out of losses and metrics with `mean`,
    `sum` and `count`.

    Attributes:
        data: The structure of one sample, with a leading batch axis on every leaf.
        indices: The dataset index of each row, and `-1` on padding.
        step: The step, counted from the start of the run.
    """

    data: Any
    indices: Int32[Any, " batch"]
    step: Int32[Any, ""]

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
        """The sum of per-row values over the real rows, in at least 32 bits."""
        values, rows = jnp.asarray(values), self.indices.shape
        if values.shape[: len(rows)] != rows:
            raise ValueError(
                f"Expected one value for each row, so a shape that starts with {rows}, "
                f"but got {values.shape}. Do not reduce over the batch first."
            )
        if values.dtype.itemsize < 4:
            inexact = jnp.issubdtype(values.dtype, jnp.inexact)
            values = values.astype(jnp.float32 if inexact else jnp.int32)
        valid, placed = self.valid, jax.typeof(values).sharding
        split = placed.spec[: len(rows)]
        if any(split) and split != jax.typeof(valid).sharding.spec[:]:
            # Explicit axes must agree, and this field is split unlike the first.
            placed = getattr(values, "sharding", placed)
            valid = jax.sharding.reshard(
                valid, placed.update(spec=PartitionSpec(*split))
            )
        valid = jnp.expand_dims(valid, range(len(rows), values.ndim))
        return jnp.where(valid, values, 0).sum(axis=range(len(rows)))

    def mean(self, values: Shaped[ArrayLike, "batch *rest"]) -> Shaped[Array, "*rest"]:
        """The mean of per-row values over the real rows, or 0 if there are none."""
        total = self.sum(values)
        dtype = jnp.result_type(total, float)
        return total.astype(dtype) / jnp.maximum(self.count, 1).astype(dtype)

    def per_device(self) -> "Batch":
        """This process's rows as `(local_devices, rows_per_device, ...)`, for `pmap`.

        The rows stay on their devices. Every field must be split over all the devices
        by rows alone. `step` is repeated for each device.
        """
        shards = self.indices.addressable_shards
        rows = {shard.device: shard.index[0] for shard in shards}
        devices = sorted(rows, key=lambda device: device.id)
        sharding = NamedSharding(Mesh(np.array(devices), "x"), PartitionSpec("x"))
        share = len(self.indices) // len(self.indices.sharding.device_set)

        def stack(leaf: Array) -> Array:
            local = {shard.device: shard for shard in leaf.addressable_shards}
            shape = (share, *leaf.shape[1:]) if leaf.ndim else ()
            if local.keys() != rows.keys() or any(
                shard.data.shape != shape or (shape and shard.index[0] != rows[device])
                for device, shard in local.items()
            ):
                raise ValueError(
                    "`per_device` needs every field split by rows over all devices, "
                    f"but one has {leaf.sharding}. Give the loader a one-axis mesh and "
                    "`NamedSharding(mesh, P(axis))`."
                )
            pieces = [local[device].data[None] for device in devices]
            return jax.make_array_from_single_device_arrays(
                (len(devices), *shape), sharding, pieces
            )

        with jax.set_mesh(None):
            return jax.tree.map(stack, self)

    def __iter__(self) -> NoReturn:
        raise TypeError(
            "A Batch cannot be unpacked. Its samples are in `batch.data`, as in "
            "`x, y = batch.data`."
        )

    def __getitem__(self, name: Any) -> NoReturn:
        raise TypeError(f"A Batch cannot be indexed. Use `batch.data[{name!r}]`.")


@jax.tree_util.register_pytree_node_class
class Pieces(list):
    """A decoded field on its way into a batch: an array for each group of rows."""

    def tree_flatten(self) -> tuple[list[Array], None]:
        return list(self), None

    @classmethod
    def tree_unflatten(cls, _: None, arrays: Any) -> "Pieces":
        return cls(arrays)
