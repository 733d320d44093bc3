"""What the transforms share: a sample's fields, its draws, and checks of both.

A *grid* is a field made of pixels: an image, or a map of labels or of values.
"""

from collections.abc import Callable

import jax.numpy as jnp
import jax.random as jr
from jaxtyping import Array, Float, PRNGKeyArray, PyTree

from .._core.batch import Batch
from .._core.checks import fill_value
from .._core.fields import (
    BY_NAME,
    MAP_ROLES,
    Fields,
    FrozenRoles,
    Role,
    describe,
    left_behind,
    usual_roles,
)
from .._pixels import geometry
from .._pixels.geometry import following, owners

_GRID_ROLES = ("image", *MAP_ROLES)
_MAX_CHANNELS = 4
Size = int | tuple[int, int]


class Changer:
    """Applies one change to all the fields that it concerns."""

    def __init__(self, sample: PyTree, roles: FrozenRoles) -> None:
        if isinstance(sample, Batch):
            raise TypeError(
                "A transform takes one sample, and not a Batch. Give it to the loader "
                "as `transform=`, or `jax.vmap` it over `batch.data`."
            )
        fields = Fields.of(sample)
        self._roles = usual_roles(fields, roles)
        self._are_stated = roles is not None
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
                f"last. {BY_NAME}"
            )
        for (name, value), role in zip(self._fields.items(), self._roles, strict=True):
            shape = value.shape if role == "image" else ()
            if (
                len(shape) == 3
                and shape[0] in (1, 3)
                and min(shape[1:]) > _MAX_CHANNELS
            ):
                raise ValueError(
                    f"Images are HW or HWC here, but {describe(name)} has the shape "
                    f"{shape}. Start with `ChannelsLast`, and end with `ChannelsFirst`."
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
        reorder: Callable[[PyTree], PyTree] = lambda keypoints: keypoints,
    ) -> PyTree:
        """The sample after a geometric change.

        Args:
            resample: Makes the change to a grid, given its role.
            matrix: The same change, as a map from `(x, y, 1)` to the new `(x, y)`.
            size: The height and the width afterwards.
            reorder: Changes the order of the moved keypoints.
        """
        values = []
        old_size = self.size
        for (name, value), role in zip(self._fields.items(), self._roles, strict=True):
            if role in _GRID_ROLES:
                value = resample(value, role)
            elif role in ("boxes", "keypoints"):
                value = geometry.move(jnp, role, value, matrix, size)
                value = reorder(value) if role == "keypoints" else value
            elif getattr(value, "shape", ())[:2] == old_size and not self._are_stated:
                raise left_behind(name)
            values.append(value)
        for at, boxes_at in owners(self._fields, self._roles).items():
            values[at] = following(values[at], values[boxes_at])
        return self._fields.with_values(values).tree()


def _grid_size(name: str, grid: Array) -> tuple[int, int]:
    if grid.ndim not in (2, 3):
        raise ValueError(
            f"Expected one HW or HWC image, but {describe(name)} has shape "
            f"{grid.shape}. For a batch, use `jax.vmap`."
        )
    height, width = grid.shape[:2]
    return height, width


def required_key(transform: object, key: PRNGKeyArray | None) -> PRNGKeyArray:
    """Return `key`, or explain that the transform needs one."""
    if key is None:
        raise ValueError(f"`{type(transform).__name__}` is random, so it needs a key.")
    return key


def uniform(key: PRNGKeyArray, shape: tuple[int, ...]) -> Float[Array, "..."]:
    """Draws from 0 to 1. They are float32, so that the x64 setting changes none."""
    return jr.uniform(key, shape, jnp.float32)


def between(
    limits: tuple[float, float], draw: Float[Array, "*shape"]
) -> Float[Array, "*shape"]:
    """Stretch a draw from 0 to 1 over the range `(min, max)`."""
    low, high = limits
    return low + (high - low) * draw


def white_of(image: Array) -> float:
    """1 for a float or bool image, and the dtype's largest value for an integer one."""
    if not jnp.issubdtype(image.dtype, jnp.integer):
        return 1.0
    limits = jnp.iinfo(image.dtype)
    if limits.bits > 16:
        raise TypeError(
            f"An image of {image.dtype} has no agreed white. Convert it first, as with "
            "`.astype('uint8')`, or scale it to floats from 0 to 1."
        )
    return float(limits.max)


def fill_like(grid: Array, name: str, value: float) -> Array:
    """The argument `name` in the dtype of `grid`, which must be able to hold it."""
    return jnp.asarray(fill_value(f"`{name}`", value, grid.dtype, "a field"))


def scale_and_shift(
    scale: Float[Array, "2"], shift: Float[Array, "2"]
) -> Float[Array, "2 3"]:
    """The `(x, y)` matrix of a scale and a shift that are given as `(y, x)`."""
    return jnp.column_stack([jnp.diag(scale[::-1]), shift[::-1]])


def interpolation_for(role: Role, interpolation: str) -> str:
    """How to resample a grid. An average of two labels would be no label."""
    if role in MAP_ROLES:
        return "nearest"
    return interpolation


def fill_for(role: Role, grid: Array, fill: float, label_fill: int | None) -> Array:
    """The value of the pixels that come from outside a grid."""
    if role == "labels":
        return fill_like(grid, "label_fill", geometry.required_fill(label_fill))
    if role == "values":
        return jnp.zeros((), grid.dtype)
    return fill_like(grid, "fill", fill)
