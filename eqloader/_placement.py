"""Which rows this process owns, and how they become global arrays."""

import itertools
import math
from collections.abc import Callable
from functools import lru_cache
from typing import Any, NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax.sharding import AxisType, NamedSharding, PartitionSpec, Sharding

from . import _fields
from ._batch import Batch
from .images._decoder import default_device


class Group(NamedTuple):
    """Consecutive rows of the global batch that always stay together."""

    rows: range
    device: Any  # one local device that needs them; `None` is the default device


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
                    "`sharding` must be a `NamedSharding(mesh, spec)`, a single device's "
                    f"sharding, or a pytree of those, but holds {leaf!r}."
                )
        if len({getattr(s, "mesh", frozenset(s.device_set)) for s in leaves}) > 1:
            raise ValueError("Every field's sharding must use the same mesh or device.")
        ways = math.lcm(*(_ways(leaf) for leaf in leaves))
        if batch_size % ways:
            below = batch_size - batch_size % ways
            nearest = f"{below} or {below + ways}" if below else ways
            raise ValueError(
                f"`batch_size={batch_size}` does not divide over the {ways} devices that "
                f"split its rows. It is the global batch size: use {nearest}."
            )

    @property
    def rows(self) -> Sharding | None:
        """The sharding of `indices`: the first field's, along its rows only."""
        return _first_axes(self.leaves[0], 1) if self.leaves else None

    @property
    def replicated(self) -> Sharding | None:
        return _first_axes(self.leaves[0], 0) if self.leaves else None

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
            jax.tree.map(lambda x, s=sharding: _fit(s, x), part, is_leaf=_is_pieces)
            for sharding, part in zip(self.leaves, parts, strict=True)
        )
        return Batch(data, self.rows, self.replicated)  # pyright: ignore[reportArgumentType]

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


class Transfer:
    """Moves this process's rows of a batch to their devices.

    A field arrives as a NumPy column of the local rows, or as a list with one JAX array
    for each of `groups`.
    """

    def __init__(self, placement: Placement) -> None:
        self._placement = placement
        self.groups = _groups(placement)
        if not self.groups:
            raise ValueError("This process has no device in `sharding`.")
        self.rows = np.concatenate([np.array(group.rows) for group in self.groups])

    def __call__(self, batch: Batch) -> Batch:
        leaves, structure = jax.tree.flatten(batch, is_leaf=_is_pieces)
        if not self._placement.leaves:
            leaves = [leaf[0] if _is_pieces(leaf) else leaf for leaf in leaves]
            devices = [
                default_device() if isinstance(x, jax.Array) else None for x in leaves
            ]
            return structure.unflatten(jax.device_put(leaves, devices))
        shardings = jax.tree.leaves(self._placement.shardings(batch))
        return structure.unflatten(map(self._global, leaves, shardings))

    def several(self, block: Batch) -> list[Batch]:
        """Move small batches, stacked on a leading axis, in one call.

        A transfer costs more than gathering a small batch does, whatever its size.
        """
        leaves, structure = jax.tree.flatten(block)
        shardings = None
        if self._placement.leaves:
            first = jax.tree.map(lambda leaf: leaf[0], block)
            shardings = tuple(jax.tree.leaves(self._placement.shardings(first)))
        unstacked = _unstacker(shardings)(*leaves)
        return [structure.unflatten(batch) for batch in zip(*unstacked, strict=True)]

    def _global(self, leaf: Any, sharding: Sharding) -> jax.Array:
        if _is_pieces(leaf):
            return self._assemble(leaf, sharding)
        if sharding.is_fully_addressable:
            return jax.device_put(leaf, sharding)
        if leaf.ndim == 0:
            return self._placement.replicate(np.asarray(leaf))

        def shard(index: Any) -> np.ndarray:
            rows = range(self._placement.batch_size)[index[0]]
            first = np.searchsorted(self.rows, rows.start)
            return leaf[(slice(first, first + len(rows)), *index[1:])]

        shape = (self._placement.batch_size, *leaf.shape[1:])
        return jax.make_array_from_callback(shape, sharding, shard)

    def _assemble(self, pieces: list[jax.Array], sharding: Sharding) -> jax.Array:
        shape = (self._placement.batch_size, *pieces[0].shape[1:])
        shards = []
        for device, index in sharding.addressable_devices_indices_map(shape).items():
            assert index is not None
            rows = range(shape[0])[index[0]]
            parts = [
                jax.device_put(piece, device)
                for piece, group in zip(pieces, self.groups, strict=True)
                if group.rows.start in rows
            ]
            shard = jnp.concatenate(parts) if len(parts) > 1 else parts[0]
            whole = sharding.shard_shape(shape) == shard.shape
            shards.append(shard if whole else shard[(slice(None), *index[1:])])
        return jax.make_array_from_single_device_arrays(shape, sharding, shards)


def _is_pieces(leaf: Any) -> bool:
    return isinstance(leaf, list)


def _groups(placement: Placement) -> list[Group]:
    everything = range(placement.batch_size)
    spans = [Group(everything, None)] if not placement.leaves else []
    for leaf in placement.leaves:
        indices = _first_axes(leaf, 1).addressable_devices_indices_map(
            (len(everything),)
        )
        for device in sorted(indices, key=lambda device: device.id):
            spans.append(Group(everything[(indices[device] or ())[0]], device))
    edges = sorted({edge for rows, _ in spans for edge in (rows.start, rows.stop)})
    groups = []
    for start, stop in itertools.pairwise(edges):
        if needing := [span for span in spans if start in span.rows]:
            narrowest = min(needing, key=lambda span: len(span.rows))
            groups.append(Group(range(start, stop), narrowest.device))
    return groups


def _ways(sharding: Sharding) -> int:
    """The number of parts that `sharding` cuts the rows into."""
    devices = len(sharding.device_set)
    return devices // _first_axes(sharding, 1).shard_shape((devices,))[0]


def _first_axes(sharding: Sharding, count: int) -> Sharding:
    if not isinstance(sharding, NamedSharding):
        return sharding
    return sharding.update(spec=PartitionSpec(*sharding.spec[:count]))


def _fit(sharding: Sharding, leaf: Any) -> Sharding:
    """Let `P('data', None, None)`, written for the images, serve the labels too."""
    ndim = (leaf[0] if _is_pieces(leaf) else leaf).ndim
    if not isinstance(sharding, NamedSharding) or len(sharding.spec) <= ndim:
        return sharding
    if any(sharding.spec[ndim:]):
        raise ValueError(
            f"{sharding.spec} splits an axis that a field with {ndim} axes lacks. Give "
            "each field its own sharding, in a dict or a tuple."
        )
    return _first_axes(sharding, ndim)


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


@lru_cache(maxsize=64)
def _unstacker(shardings: tuple[Sharding, ...] | None) -> Callable[..., Any]:
    def unstack(*leaves: jax.Array) -> tuple[Any, ...]:
        return tuple(jnp.unstack(leaf) for leaf in leaves)

    if shardings is None:
        return jax.jit(unstack)
    stacked = tuple(
        s.update(spec=PartitionSpec(None, *s.spec))
        if isinstance(s, NamedSharding)
        else s
        for s in shardings
    )
    return jax.jit(unstack, in_shardings=stacked, out_shardings=shardings)


def exact(function: Callable[..., Batch], placement: Placement, *args: Any) -> Batch:
    """Call a jitted function, and return its batch with exactly the shardings asked.

    `jit` may answer with an equivalent sharding that is spelt otherwise, and a step
    that has seen one spelling compiles again for the other.
    """
    batch = function(*args)
    if not placement.leaves or isinstance(batch.indices, jax.core.Tracer):  # pyright: ignore[reportAttributeAccessIssue]
        return batch
    return jax.tree.map(
        lambda leaf, s: leaf if leaf.sharding == s else jax.device_put(leaf, s),
        batch,
        placement.shardings(batch),
    )
