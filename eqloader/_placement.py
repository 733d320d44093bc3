"""Where each field of a batch belongs."""

import math
from collections.abc import Callable
from typing import Any

import equinox as eqx
import jax
import numpy as np
from jax.core import Tracer
from jax.sharding import AxisType, NamedSharding, PartitionSpec, Sharding

from . import _fields
from ._batch import Batch, Pieces


class Placement(eqx.Module):
    """A loader's `sharding=` argument, checked against its batch size. Hashable."""

    leaves: tuple[Sharding, ...] = eqx.field(static=True)
    structure: Any = eqx.field(static=True)
    batch_size: int = eqx.field(static=True)

    def __init__(self, sharding: Any, batch_size: int) -> None:
        if sharding is None and jax.process_count() > 1:
            raise ValueError(
                "With several processes a loader needs `sharding=`, or each would load "
                "the same batch. Pass `NamedSharding(mesh, P('data'))`, with a mesh of "
                "this process's own devices if it is to work alone."
            )
        is_leaf = None if sharding is None else lambda leaf: leaf is None
        leaves, self.structure = jax.tree.flatten(sharding, is_leaf=is_leaf)
        self.leaves, self.batch_size = tuple(leaves), batch_size
        for leaf in leaves:
            if not isinstance(leaf, Sharding) or (
                len(leaf.device_set) > 1 and not isinstance(leaf, NamedSharding)
            ):
                raise TypeError(
                    "`sharding` must be a `NamedSharding(mesh, spec)`, a single "
                    f"device's sharding, or a pytree of those, but holds {leaf!r}."
                )
        if len({getattr(s, "mesh", frozenset(s.device_set)) for s in leaves}) > 1:
            raise ValueError("Every field's sharding must use the same mesh or device.")
        ways = math.lcm(*(_ways(leaf) for leaf in leaves))
        if batch_size % ways:
            below = batch_size - batch_size % ways
            nearest = f"{below} or {below + ways}" if below else ways
            raise ValueError(
                f"`batch_size={batch_size}` does not divide over the {ways} devices "
                f"that split its rows. It is the global batch size: use {nearest}."
            )

    @property
    def rows(self) -> Sharding | None:
        """The sharding of `indices`: the first field's, along its rows only."""
        return first_axes(self.leaves[0], 1) if self.leaves else None

    @property
    def replicated(self) -> Sharding | None:
        return first_axes(self.leaves[0], 0) if self.leaves else None

    @property
    def is_local(self) -> bool:
        """Whether this process holds every device."""
        return all(leaf.is_fully_addressable for leaf in self.leaves)

    def by_rows(self) -> "Placement":
        """The placement that splits every field like `indices`."""
        return Placement(self.rows, self.batch_size)

    def shardings(self, batch: Batch) -> Batch:
        """The sharding of each leaf of `batch`."""
        given = self.structure.unflatten(self.leaves)
        try:
            parts = self.structure.flatten_up_to(batch.data)
        except (ValueError, TypeError):
            raise ValueError(
                f"`sharding` has the fields {_fields.flatten(given)[0]}, but the batch "
                f"has {_fields.flatten(batch.data)[0]}. Give one sharding for all, or "
                "one for each, in the same structure."
            ) from None
        data = self.structure.unflatten(
            jax.tree.map(lambda x, s=sharding: _fit(s, x), part, is_leaf=is_pieces)
            for sharding, part in zip(self.leaves, parts, strict=True)
        )
        return Batch(data, self.rows, self.replicated)

    def constrain(self, batch: Batch) -> Batch:
        """Inside `jit`, give `batch` its shardings."""
        if not self.leaves or not isinstance(self.leaves[0], NamedSharding):
            return batch
        return jax.tree.map(_constrain, batch, self.shardings(batch))

    def map_rows(self, function: Callable[..., Any], *specs: PartitionSpec) -> Any:
        """Run `function` on each device's own rows, whatever the mesh's axis types."""
        rows = self.rows
        if not isinstance(rows, NamedSharding):
            return function
        return jax.shard_map(
            function,
            mesh=rows.mesh,
            in_specs=specs,
            out_specs=rows.spec,
            check_vma=False,
        )

    def replicate(self, array: np.ndarray) -> jax.Array:
        """Put a whole array on every device, with no traffic between processes."""
        if self.replicated is None:
            return jax.device_put(array)
        return jax.make_array_from_callback(
            array.shape, self.replicated, array.__getitem__
        )


def is_pieces(leaf: Any) -> bool:
    return isinstance(leaf, Pieces)


def _ways(sharding: Sharding) -> int:
    """The number of parts that `sharding` cuts the rows into."""
    devices = len(sharding.device_set)
    return devices // first_axes(sharding, 1).shard_shape((devices,))[0]


def first_axes(sharding: Sharding, count: int) -> Sharding:
    if not isinstance(sharding, NamedSharding):
        return sharding
    return sharding.update(spec=PartitionSpec(*sharding.spec[:count]))


def _fit(sharding: Sharding, leaf: Any) -> Sharding:
    """Let `P('data', None, None)`, written for the images, serve the labels too."""
    ndim = (leaf[0] if is_pieces(leaf) else leaf).ndim
    if not isinstance(sharding, NamedSharding) or len(sharding.spec) <= ndim:
        return sharding
    if any(sharding.spec[ndim:]):
        raise ValueError(
            f"{sharding.spec} splits an axis that a field with {ndim} axes lacks. Give "
            "each field its own sharding, in a dict or a tuple."
        )
    return first_axes(sharding, ndim)


def _constrain(leaf: jax.Array, sharding: NamedSharding) -> jax.Array:
    """Explicit axes are part of an array's type, and Auto axes are a constraint."""
    mesh = sharding.mesh
    types = dict(zip(mesh.axis_names, mesh.axis_types, strict=True))

    def only(kind: AxisType) -> NamedSharding:
        axes = [(a,) if isinstance(a, str) else a or () for a in sharding.spec]
        kept = [tuple(a for a in names if types[a] == kind) or None for names in axes]
        return sharding.update(spec=PartitionSpec(*kept))

    if AxisType.Explicit in mesh.axis_types:
        leaf = jax.sharding.reshard(leaf, only(AxisType.Explicit))
    if AxisType.Auto in mesh.axis_types:
        leaf = jax.lax.with_sharding_constraint(leaf, only(AxisType.Auto))
    return leaf


def exact(batch: Batch, placement: Placement) -> Batch:
    """A batch from a jitted function, with exactly the shardings that were asked for.

    `jit` may answer with an equivalent sharding that is spelt otherwise, and a step
    that has seen one spelling compiles again for the other.
    """
    if not placement.leaves or isinstance(batch.indices, Tracer):
        return batch
    return jax.tree.map(
        lambda leaf, s: leaf if leaf.sharding == s else jax.device_put(leaf, s),
        batch,
        placement.shardings(batch),
    )
