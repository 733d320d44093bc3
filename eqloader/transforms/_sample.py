"""A sample seen through its fields' roles."""

from collections.abc import Callable
from typing import Any

import jax.numpy as jnp
from jaxtyping import Array, Float, PRNGKeyArray

from .._core.batch import Batch
from .._core.checks import fill_value
from .._core.fields import (
    Fields,
    describe,
)
from .._core.roles import FrozenRoles, roles_of
from .._pixels import geometry


class Sample:
    """Applies one change to all the fields that it concerns."""

    def __init__(self, sample: Any, fields: FrozenRoles) -> None:
        if isinstance(sample, Batch):
            raise TypeError(
                "A transform takes one sample, and not a Batch. Give it to the loader "
                "as `transform=`, or `jax.vmap` it over `batch.data`."
            )
        found = Fields.of(sample)
        self._names, self._values, self._structure = (
            found.names,
            found.values,
            found.structure,
        )
        self._roles = roles_of(self._names, fields)
        self._grids = {}
        for at, role in enumerate(self._roles):
            if role in ("image", "labels"):
                self._values[at] = grid = jnp.asarray(self._values[at])
                self._grids[self._names[at]] = grid.shape[:2]
                if grid.ndim not in (2, 3):
                    raise ValueError(
                        f"Expected one HW or HWC image, but "
                        f"{describe(self._names[at])} has shape {grid.shape}. "
                        "For a batch, use `jax.vmap`."
                    )

    @property
    def size(self) -> tuple[int, int]:
        """The height and the width that the images and label maps share."""
        sizes = set(self._grids.values())
        if len(sizes) != 1:
            raise ValueError(
                "Fields that move together need an image or label map, and one height "
                f"and width, but have {self._grids}. `ChannelsFirst` must come last."
            )
        return sizes.pop()

    def map_images(self, change: Callable[[Array], Array]) -> Any:
        return self._structure.unflatten(
            change(value) if role == "image" else value
            for value, role in zip(self._values, self._roles, strict=True)
        )

    def move(
        self,
        resample: Callable[[Array, bool], Array],
        matrix: Float[Array, "2 3"],
        size: tuple[int, int],
    ) -> Any:
        """Apply `resample(grid, is_label_map)` to grids, and `matrix` to points."""

        def one(value: Any, role: str | None) -> Any:
            if role in ("image", "labels"):
                return resample(value, role == "labels")
            return (
                value if role is None else geometry.move(jnp, role, value, matrix, size)
            )

        return self._structure.unflatten(map(one, self._values, self._roles))


def required(key: PRNGKeyArray | None, transform: Any) -> PRNGKeyArray:
    if key is None:
        raise ValueError(f"`{type(transform).__name__}` is random, so it needs a key.")
    return key


def constant(value: float, like: Array, name: str) -> Array:
    """A fill value in the dtype of `like`, which must hold it exactly."""
    return jnp.asarray(fill_value(f"`{name}`", value, like.dtype, "a field"))
