"""What the data loaders yield."""

import dataclasses
import math
from collections.abc import Iterable
from functools import partial
from typing import Any, NamedTuple, NoReturn

import jax
import jax.numpy as jnp
import numpy as np
from jax.core import Tracer
from jax.sharding import Mesh, NamedSharding, PartitionSpec
from jaxtyping import Array, ArrayLike, Bool, Int32, PyTree, Shaped

from .checks import whole_number

# An array of JAX's or of NumPy's. A batch holds NumPy's until it reaches the device.
AnyArray = Any


def _sum_where(weights: Shaped[Array, "batch ..."], values: ArrayLike) -> Array:
    """The sum over all the axes of `weights`."""
    values = jnp.asarray(values)
    _check_rows("values", values, weights.shape)
    values = _at_least_32_bits(values)
    spread = _spread(weights, values)
    counted = jnp.where(spread, values, 0)
    if weights.dtype != bool:
        counted *= spread
    return counted.sum(axis=range(weights.ndim))


def _check_rows(name: str, values: Array, shape: tuple[int, ...]) -> None:
    if values.shape[: len(shape)] != shape:
        raise ValueError(
            f"Expected `{name}` for each row, so a shape that starts with {shape}, but "
            f"got {values.shape}. Do not reduce over the batch first. A list is a "
            "pytree: to make one array of it, use `jnp.stack`."
        )


def _spread(flags: Bool[Array, "batch ..."], values: Array) -> Array:
    """`flags`, ready to be broadcast against `values`."""
    return jnp.expand_dims(_split_like(flags, values), range(flags.ndim, values.ndim))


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
    `sum` and `count`. In packed rows and windows, their `segment_ids`, `fresh` and
    `weights` are 0.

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

    def sum(
        self,
        values: PyTree[Shaped[ArrayLike, "batch ..."]],
        *,
        where: Shaped[ArrayLike, "batch ..."] | None = None,
    ) -> PyTree[Array]:
        """The sum of per-row values over the real rows.

        Args:
            values: An array with the rows on its first axis, or a pytree of those.
                What it holds on padded rows does not matter, even if that is NaN.
            where: True on the items that count, such as tokens or pixels. Each array's
                shape must start with its shape, and all those axes are summed over.
                Integers count where they are not 0, and floats are weights.

        Returns:
            Each array's sum, with the axes that are left, in at least 32 bits.

        Raises:
            ValueError: If an array does not have one value for each row or item.
        """
        return jax.tree.map(partial(_sum_where, self._weights(where)), values)

    def mean(
        self,
        values: PyTree[Shaped[ArrayLike, "batch ..."]],
        *,
        where: Shaped[ArrayLike, "batch ..."] | None = None,
    ) -> PyTree[Array]:
        """The mean of per-row values over the real rows.

        Args:
            values: As for `sum`.
            where: As for `sum`. The mean is then over the items, whatever their rows.

        Returns:
            Each array's mean, with the axes that are left, as floats of at least 32
            bits. It is 0 if nothing counts.

        Raises:
            ValueError: If an array does not have one value for each row or item.
        """
        weights = self._weights(where)
        count = weights.sum(dtype=jnp.uint32 if weights.dtype == bool else None)
        count = jnp.where(count == 0, 1, count)

        def mean(own: ArrayLike) -> Array:
            total = _sum_where(weights, own)
            dtype = jnp.result_type(total, float)
            return total.astype(dtype) / count.astype(dtype)

        return jax.tree.map(mean, values)

    def _weights(self, where: ArrayLike | None) -> Shaped[Array, "batch ..."]:
        """Flags or floats, which are 0 on padded rows."""
        valid = jnp.asarray(self.valid)  # it has more axes if batches are stacked
        if where is None:
            return valid
        weights = jnp.asarray(where)
        _check_rows("where", weights, valid.shape)
        if jnp.issubdtype(weights.dtype, jnp.inexact):
            return jnp.where(_spread(valid, weights), _at_least_32_bits(weights), 0)
        return _spread(valid, weights) & weights.astype(bool)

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
        # With `collate_size`, the data has an item for each run of rows.
        runs = {jnp.shape(leaf)[:1] for leaf in jax.tree.leaves(self.data)} or {
            self.indices.shape
        }
        if len(runs) > 1 or not min(runs) or len(self.indices) % min(runs)[0]:
            raise ValueError(
                f"The data's first axes have the sizes {sorted(runs)}, and the batch "
                f"has {len(self.indices)} rows. Give the loader a `collate_size`."
            )
        by_run = self.indices.reshape(*min(runs), -1)
        data, by_run = jax.tree.map(partial(deal, count), (self.data, by_run))
        indices = by_run.reshape(count, -1)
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
        by_rows = self.indices.sharding
        count = len(by_rows.device_set)
        devices = sorted(by_rows.addressable_devices, key=lambda device: device.id)
        sharding = NamedSharding(Mesh(np.array(devices), "x"), PartitionSpec("x"))

        def stack(leaf: Array) -> Array:
            shard_shape = leaf.sharding.shard_shape(leaf.shape)
            if leaf.ndim and not (
                leaf.sharding.is_equivalent_to(by_rows, leaf.ndim)
                and count * shard_shape[0] == len(leaf)
            ):
                raise ValueError(
                    "`per_device` needs every field split by rows over all devices, "
                    f"but one has {leaf.sharding}. Give the loader a one-axis mesh and "
                    "`NamedSharding(mesh, P(axis))`."
                )
            shard_on = {shard.device: shard.data for shard in leaf.addressable_shards}
            arrays = [shard_on[device][None] for device in devices]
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


@jax.tree_util.register_pytree_node_class
class Pieces(list):
    """A decoded field on its way into a batch: an array for each group of rows."""

    def tree_flatten(self) -> tuple[list[Array], None]:
        return list(self), None

    @classmethod
    def tree_unflatten(cls, _: None, arrays: Iterable[Array]) -> "Pieces":
        return cls(arrays)
