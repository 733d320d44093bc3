"""Where each field of a batch belongs."""

import dataclasses
import math
from collections.abc import Callable
from functools import lru_cache

import jax
import numpy as np
from jax.sharding import AxisType, NamedSharding, PartitionSpec, Sharding
from jaxtyping import PyTree

from .._core.batch import Batch, Pieces
from .._core.fields import Fields, Structure
from .._core.settings import Device


@dataclasses.dataclass(init=False, unsafe_hash=True)
class Placement:
    """A loader's `sharding=` argument, checked against its batch size. Never changed.

    It is not an `eqx.Module`, whose methods are too slow to look up at every step.

    Attributes:
        leaves: The shardings. With none, batches go to the default device.
        structure: The pytree that holds them, which is a prefix of the data's.
        batch_size: The number of rows in the global batch.
    """

    leaves: tuple[Sharding, ...]
    structure: Structure
    batch_size: int

    def __init__(self, sharding: PyTree[Sharding] | None, batch_size: int) -> None:
        if sharding is None and jax.process_count() > 1:
            raise ValueError(
                "With several processes a loader needs `sharding=`, or each would load "
                "the same batch. Pass `NamedSharding(mesh, P('data'))`, with a mesh of "
                "this process's own devices if it is to work alone."
            )
        if sharding is None:
            leaves, self.structure = jax.tree.flatten(None)
        else:  # a `None` among the shardings is a mistake, so it must not vanish
            leaves, self.structure = jax.tree.flatten(sharding, lambda x: x is None)
        _check_shardings(leaves)
        _check_divides(batch_size, math.lcm(*map(_ways, leaves)))
        self.leaves = tuple(leaves)
        self.batch_size = batch_size

    @property
    def rows(self) -> Sharding | None:
        """The sharding of `indices`: the first field's, along its rows only."""
        if not self.leaves:
            return None
        return first_axes(self.leaves[0], 1)

    @property
    def row_spec(self) -> PartitionSpec:
        """The mesh axes that split the rows."""
        rows = self.rows
        if not isinstance(rows, NamedSharding):
            return PartitionSpec()
        return rows.spec

    @property
    def replicated(self) -> Sharding | None:
        """The sharding of `step`: whole on every device."""
        if not self.leaves:
            return None
        return first_axes(self.leaves[0], 0)

    @property
    def is_local(self) -> bool:
        """Whether this process holds every device."""
        return all(leaf.is_fully_addressable for leaf in self.leaves)

    @property
    def devices(self) -> list[Device]:
        return sorted(self.leaves[0].device_set, key=lambda device: device.id)

    def whole(self, tree: PyTree) -> PyTree:
        """The arrays, where each process has all of each. It may be a collective."""

        def whole(leaf: object) -> object:
            if not isinstance(leaf, jax.Array) or leaf.is_fully_addressable:
                return leaf
            return jax.jit(_identity, out_shardings=self.replicated)(leaf)

        return tree if self.is_local else jax.tree.map(whole, tree)

    def by_rows(self) -> "Placement":
        """The placement that splits every field like `indices`."""
        return Placement(self.rows, self.batch_size)

    def shardings(self, batch: Batch) -> tuple[Sharding, ...]:
        """The sharding of each leaf of `batch`, where `Pieces` count as one."""
        leaves, structure = jax.tree.flatten(batch.data, is_leaf=is_pieces)
        ranks = tuple(map(_rank, leaves))
        return _shardings(self.leaves, self.structure, structure, ranks)

    def constrain(self, batch: Batch) -> Batch:
        """Inside `jit`, give `batch` its shardings."""
        if not self.leaves or not isinstance(self.leaves[0], NamedSharding):
            return batch
        leaves, structure = jax.tree.flatten(batch)
        return structure.unflatten(map(_constrain, leaves, self.shardings(batch)))

    def map_rows(
        self, function: Callable[..., PyTree], *specs: PartitionSpec
    ) -> Callable[..., PyTree]:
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


def _identity(array: jax.Array) -> jax.Array:
    return array


def is_pieces(leaf: object) -> bool:
    return isinstance(leaf, Pieces)


def _rank(leaf: np.ndarray | Pieces) -> int:
    if isinstance(leaf, Pieces):
        return leaf[0].ndim
    return leaf.ndim


def _check_shardings(leaves: list[Sharding]) -> None:
    places = set()
    for leaf in leaves:
        if isinstance(leaf, NamedSharding):
            places.add(leaf.mesh)
        elif isinstance(leaf, Sharding) and len(leaf.device_set) == 1:
            places.add(frozenset(leaf.device_set))
        else:
            raise TypeError(
                "`sharding` must be a `NamedSharding(mesh, spec)`, a single "
                f"device's sharding, or a pytree of those, but holds {leaf!r}."
            )
    if len(places) > 1:
        raise ValueError("Every field's sharding must use the same mesh or device.")


def _check_divides(batch_size: int, ways: int) -> None:
    if batch_size % ways == 0:
        return
    below = batch_size - batch_size % ways
    nearest = f"{below} or {below + ways}" if below else ways
    raise ValueError(
        f"`batch_size={batch_size}` does not divide over the {ways} devices that split "
        f"its rows. It is the global batch size, as a bucket's is: use {nearest}."
    )


def _ways(sharding: Sharding) -> int:
    """The number of parts that `sharding` cuts the rows into."""
    devices = len(sharding.device_set)
    return devices // first_axes(sharding, 1).shard_shape((devices,))[0]


def first_axes(sharding: Sharding, count: int) -> Sharding:
    """`sharding` with only its first `count` axes split."""
    if not isinstance(sharding, NamedSharding):
        return sharding
    return sharding.update(spec=PartitionSpec(*sharding.spec[:count]))


@lru_cache(maxsize=256)
def _shardings(
    given: tuple[Sharding, ...],
    prefix: Structure,
    structure: Structure,
    ranks: tuple[int, ...],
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


def _constrain(leaf: jax.Array, sharding: Sharding) -> jax.Array:
    """Explicit axes are part of an array's type, and Auto axes are a constraint."""
    assert isinstance(sharding, NamedSharding)
    if AxisType.Explicit in sharding.mesh.axis_types:
        leaf = jax.sharding.reshard(leaf, _only(AxisType.Explicit, sharding))
    if AxisType.Auto in sharding.mesh.axis_types:
        leaf = jax.lax.with_sharding_constraint(leaf, _only(AxisType.Auto, sharding))
    return leaf


def _only(kind: AxisType, sharding: NamedSharding) -> NamedSharding:
    """`sharding` without the mesh axes of other kinds."""
    mesh = sharding.mesh
    kind_of = dict(zip(mesh.axis_names, mesh.axis_types, strict=True))
    spec = []
    for names in sharding.spec:
        if isinstance(names, str):
            names = (names,)
        kept = tuple(name for name in names or () if kind_of[name] == kind)
        spec.append(kept or None)
    return sharding.update(spec=PartitionSpec(*spec))
