"""What the transforms share: a sample's fields, its draws, and checks of both.

A *grid* is a field made of pixels: an image, or a map of labels or of values.
"""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
import jax.random as jr
import numpy as np
from jax.core import Tracer
from jaxtyping import Array, Float, PRNGKeyArray, PyTree

from .._core.batch import Batch, Padded
from .._core.checks import fill_value
from .._core.fields import Fields, describe
from .._pixels import geometry
from .._pixels.geometry import following, owners
from .._pixels.roles import (
    BY_NAME,
    IMAGE_ROLES,
    MAP_ROLES,
    MAX_CHANNELS,
    FrozenRoles,
    Role,
    has_size,
    left_behind,
    values_of,
)
from .._sources.meanings import Meaning

_GRID_ROLES = (*IMAGE_ROLES, *MAP_ROLES, "instances")
Size = int | tuple[int, int]


class Grid(NamedTuple):
    """What a geometric change needs to know of a grid."""

    role: Role
    meaning: Meaning

    def interpolation(self, of_images: str) -> str:
        """An average of two labels would be no label."""
        return of_images if self.role in IMAGE_ROLES else "nearest"

    def fill(self, values: Array, fill: float, label_fill: int | None) -> Array:
        """The value of the pixels that come from outside."""
        if self.role in IMAGE_ROLES:
            return fill_like(values, "fill", fill)
        if self.role != "labels":
            return jnp.zeros((), values.dtype)
        if label_fill is None:
            label_fill = self.meaning.label_fill
        return fill_like(values, "label_fill", geometry.required_fill(label_fill))


class Changer:
    """Applies one change to all the fields that it concerns.

    A grid may be a stack, of frames or of masks. Each of its items gets the change.
    """

    def __init__(self, sample: PyTree, roles: FrozenRoles) -> None:
        if isinstance(sample, Batch):
            raise TypeError(
                "A transform takes one sample, and not a Batch. Give it to the loader "
                "as `transform=`, or `jax.vmap` it over `batch.data`."
            )
        self._fields = Fields.of(sample)
        self._given = roles
        self._roles = dict(zip(self._fields.names, roles.of(self._fields), strict=True))
        shapes = {
            name: np.shape(values_of(value))
            for name, value in self._fields.items()
            if self._roles[name] in _GRID_ROLES
        }
        frames = {own[1:3] for n, own in shapes.items() if self._roles[n] == "frames"}
        self._stacks = {
            name
            for name, shape in shapes.items()
            if self._roles[name] in ("frames", "instances")
            or (self._roles[name] in MAP_ROLES and shape[1:3] in frames)
        }
        self._shapes = {n: own[n in self._stacks :] for n, own in shapes.items()}
        for name, shape in self._shapes.items():
            if len(shape) not in (2, 3):
                raise ValueError(
                    f"Expected one HW or HWC image, but {describe(name)} has shape "
                    f"{shapes[name]}. For a batch, use `jax.vmap`. For a stack of "
                    "frames, give it the role 'frames' in `fields=`."
                )

    @property
    def size(self) -> tuple[int, int]:
        """The height and the width that the grids share."""
        sizes = {name: shape[:2] for name, shape in self._shapes.items()}
        if len(set(sizes.values())) != 1:
            raise ValueError(
                "Fields that move together need an image or label map, and one height "
                f"and width, but have {sizes}. `ChannelsFirst` must come last. "
                f"{BY_NAME}"
            )
        for name, shape in self._shapes.items():
            if self._roles[name] in IMAGE_ROLES and self._is_ambiguous(shape):
                raise ValueError(
                    f"Images are HW or HWC here, but {describe(name)} has the shape "
                    f"{shape}. If it is CHW, start with `ChannelsLast`, and end with "
                    "`ChannelsFirst`. Otherwise give it a role in `fields=`: 'frames' "
                    "for a stack of them, or 'image' if it has so many channels."
                )
        height, width = sizes.popitem()[1]
        return height, width

    def _is_ambiguous(self, shape: tuple[int, ...]) -> bool:
        if len(shape) == 2 or min(shape[1:]) <= MAX_CHANNELS:
            return False
        return shape[0] in (1, 3) or (
            shape[2] >= min(shape[:2]) and not self._given.stated
        )

    def map_images(self, change: Callable[[Array], Array]) -> PyTree:
        """The sample, with `change` applied to each image."""
        values = []
        for name, value in self._fields.items():
            if self._roles[name] in IMAGE_ROLES:
                value = self._changed(name, change)
            values.append(value)
        return self._fields.with_values(values).tree()

    def _changed(self, name: str, change: Callable[[Array], Array]) -> Array | Padded:
        value = self._fields[name]
        if name not in self._stacks:
            return change(jnp.asarray(value))
        changed = jax.vmap(change)(jnp.asarray(values_of(value)))
        return Padded(changed, value.padding) if isinstance(value, Padded) else changed

    def move(
        self,
        resample: Callable[[Grid, Array], Array],
        matrix: Float[Array, "2 3"],
        size: tuple[int, int],
        reorder: Callable[[PyTree, Meaning], PyTree] = lambda keypoints, _: keypoints,
    ) -> PyTree:
        """The sample after a geometric change.

        Args:
            resample: Makes the change to a grid's values.
            matrix: The same change, as a map from `(x, y, 1)` to the new `(x, y)`.
            size: The height and the width afterwards.
            reorder: Changes the order of the moved keypoints.
        """
        values = []
        old_size = self.size
        for name, value in self._fields.items():
            role = self._roles[name]
            meaning = self._given.meaning(name)
            if role in _GRID_ROLES:
                value = self._changed(name, partial(resample, Grid(role, meaning)))
            elif role == "boxes":
                value = _moved_boxes(name, value, matrix, size)
            elif role == "keypoints":
                value = reorder(geometry.move(jnp, role, value, matrix, size), meaning)
            elif not (role or self._given.stated) and has_size(value, old_size):
                raise left_behind(name)
            values.append(value)
        roles = list(self._roles.values())
        for at, boxes_at in owners(self._fields, roles).items():
            values[at] = following(values[at], values[boxes_at])
        return self._fields.with_values(values).tree()


def _moved_boxes(
    name: str, boxes: Array | Padded, matrix: Float[Array, "2 3"], size: tuple[int, int]
) -> Array | Padded:
    """An inverted box is an error. Where it is traced, it becomes NaN instead."""
    is_inverted = geometry.are_inverted(jnp, boxes)
    if not isinstance(is_inverted, Tracer) and is_inverted.any():
        raise ValueError(f"A box of {describe(name)} {geometry.NOT_CORNERS}.")
    moved = geometry.move(jnp, "boxes", boxes, matrix, size)
    values = jnp.where(is_inverted[..., None], jnp.nan, values_of(moved))
    return Padded(values, moved.padding) if isinstance(moved, Padded) else values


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
