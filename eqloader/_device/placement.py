"""Where each field of a batch belongs."""

import dataclasses
import math
from collections.abc import Callable
from functools import lru_cache
from typing import Any

import jax
import numpy as np
from jax.sharding import AxisType, NamedSharding, PartitionSpec, Sharding

from .._core.batch import Batch, Pieces
from .._core.fields import (
    Fields,
)


@dataclasses.dataclass(init=False, unsafe_hash=True)
class Placement:
    """A loader's `sharding=` argument, checked against its batch size. Never changed.

    It is not an `eqx.Module`, whose methods are too slow to look up at every step.
    """

    leaves: tuple[Sharding, ...]
    structure: Any
    batch_size: int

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

    def shardings(self, batch: Batch) -> tuple[Sharding, ...]:
        """The sharding of each leaf of `batch`, where `Pieces` count as one."""
        leaves, structure = jax.tree.flatten(batch.data, is_leaf=is_pieces)
        ranks = tuple((x[0] if is_pieces(x) else x).ndim for x in leaves)
        return _shardings(self.leaves, self.structure, structure, ranks)

    def constrain(self, batch: Batch) -> Batch:
        """Inside `jit`, give `batch` its shardings."""
        if not self.leaves or not isinstance(self.leaves[0], NamedSharding):
            return batch
        leaves, structure = jax.tree.flatten(batch)
        return structure.unflatten(map(_constrain, leaves, self.shardings(batch)))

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


@lru_cache(maxsize=256)
def _shardings(
    given: tuple[Sharding, ...], prefix: Any, structure: Any, ranks: tuple[int, ...]
) -> tuple[Sharding, ...]:
    """One for each leaf of the data, then for `indices` and for `step`."""
    data = structure.unflatten(ranks)
    try:
        parts = prefix.flatten_up_to(data)
    except (ValueError, TypeError):
        raise ValueError(
            f"`sharding` has the fields {Fields.of(prefix.unflatten(given)).names}, "
            f"but the batch has {Fields.of(data).names}. Give one sharding for all, "
            "or one for each, in the same structure."
        ) from None
    fitted = [
        _fit(sharding, rank)
        for sharding, part in zip(given, parts, strict=True)
        for rank in jax.tree.leaves(part)
    ]
    return *fitted, first_axes(given[0], 1), first_axes(given[0], 0)


def _fit(sharding: Sharding, ndim: int) -> Sharding:
    """Let `P('data', None, None)`, written for the images, serve the labels too."""
    if not isinstance(sharding, NamedSharding) or len(sharding.spec) <= ndim:
        return sharding
    if any(sharding.spec[ndim:]):
        raise ValueError(
            f"{sharding.spec} splits an axis that a field with {ndim} axes lacks. Give "
            "each field its own sharding, in a dict or a tuple."
        )
    return first_axes(sharding, ndim)


def _constrain(leaf: jax.Array, sharding: Any) -> jax.Array:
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
