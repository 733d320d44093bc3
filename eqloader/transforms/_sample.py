"""A sample seen through its fields' roles.

A *grid* is a field made of pixels: an image, or a map of labels or of values.
"""

from collections.abc import Callable

import jax.numpy as jnp
from jaxtyping import Array, Float, PyTree

from .._core.batch import Batch
from .._core.fields import Fields, describe
from .._core.roles import MAP_ROLES, FrozenRoles, Role, roles_of
from .._pixels import geometry, per_box

_GRID_ROLES = ("image", *MAP_ROLES)


class Sample:
    """Applies one change to all the fields that it concerns."""

    def __init__(self, sample: PyTree, roles: FrozenRoles) -> None:
        if isinstance(sample, Batch):
            raise TypeError(
                "A transform takes one sample, and not a Batch. Give it to the loader "
                "as `transform=`, or `jax.vmap` it over `batch.data`."
            )
        fields = Fields.of(sample)
        self._roles = roles_of(fields.names, roles)
        self._grid_sizes: dict[str, tuple[int, int]] = {}
        values = []
        for (name, value), role in zip(fields.items(), self._roles, strict=True):
            if role in _GRID_ROLES:
                value = jnp.asarray(value)
                self._grid_sizes[name] = _grid_size(name, value)
            values.append(value)
        self._fields = fields.with_values(values)

    @property
    def size(self) -> tuple[int, int]:
        """The height and the width that the grids share."""
        sizes = set(self._grid_sizes.values())
        if len(sizes) != 1:
            raise ValueError(
                "Fields that move together need an image or label map, and one height "
                f"and width, but have {self._grid_sizes}. `ChannelsFirst` must come "
                "last."
            )
        return sizes.pop()

    def map_images(self, change: Callable[[Array], Array]) -> PyTree:
        """The sample, with `change` applied to each image."""
        values = []
        for value, role in zip(self._fields.values, self._roles, strict=True):
            if role == "image":
                value = change(value)
            values.append(value)
        return self._fields.with_values(values).tree()

    def move(
        self,
        resample: Callable[[Array, Role], Array],
        matrix: Float[Array, "2 3"],
        size: tuple[int, int],
    ) -> PyTree:
        """The sample after a geometric change.

        Args:
            resample: Makes the change to a grid, given its role.
            matrix: The same change, as a map from `(x, y, 1)` to the new `(x, y)`.
            size: The height and the width afterwards.
        """
        values = []
        for value, role in zip(self._fields.values, self._roles, strict=True):
            if role in _GRID_ROLES:
                value = resample(value, role)
            elif role in ("boxes", "keypoints"):
                value = geometry.move(jnp, role, value, matrix, size)
            values.append(value)
        for at, boxes_at in per_box.owners(self._fields, self._roles).items():
            values[at] = per_box.following(values[at], values[boxes_at])
        return self._fields.with_values(values).tree()


def _grid_size(name: str, grid: Array) -> tuple[int, int]:
    if grid.ndim not in (2, 3):
        raise ValueError(
            f"Expected one HW or HWC image, but {describe(name)} has shape "
            f"{grid.shape}. For a batch, use `jax.vmap`."
        )
    height, width = grid.shape[:2]
    return height, width
