"""Transforms that move pixels, and with them label maps, boxes and keypoints.

Images and label maps keep their dtype. Label maps are resampled by nearest neighbour.
"""

import math
from collections.abc import Sequence
from typing import Any, Literal

import equinox as eqx
import jax
import jax.numpy as jnp
import jax.random as jr
from jaxtyping import Array, PRNGKeyArray

from .._core.checks import height_and_width, interval, number, one_of, whole_number
from .._core.roles import FrozenRoles, Roles, freeze_roles
from .._pixels import resampling
from ._sample import Sample, constant, required

Size = int | tuple[int, int]
Interpolation = Literal["nearest", "bilinear", "bicubic"]
_INTERPOLATIONS = ("nearest", "bilinear", "bicubic")


class RandomFlip(eqx.Module):
    """Mirrors the sample. Keypoints keep their order, so left and right swap meaning.

    Args:
        p: The probability of a flip.
        axis: `"horizontal"` swaps left and right, and `"vertical"` top and bottom.
        fields: The role of each field.
    """

    p: float = eqx.field(static=True)
    axis: str = eqx.field(static=True)
    fields: FrozenRoles = eqx.field(static=True)

    def __init__(
        self,
        p: float = 0.5,
        *,
        axis: Literal["horizontal", "vertical"] = "horizontal",
        fields: Roles | None = None,
    ) -> None:
        self.p = number("p", p, 0, 1)
        self.axis = one_of("axis", axis, "horizontal", "vertical")
        self.fields = freeze_roles(fields)

    def __call__(self, sample: Any, *, key: PRNGKeyArray | None = None) -> Any:
        parts, axis = Sample(sample, self.fields), int(self.axis == "horizontal")
        flip = jr.uniform(required(key, self), (), "float32") < self.p
        scale = jnp.ones(2, "float32").at[axis].set(jnp.where(flip, -1.0, 1.0))
        shift = jnp.where(scale < 0, jnp.array(parts.size, "float32"), 0)
        # One gather is five times as fast on the CPU as reversing and then choosing.
        places = jnp.arange(parts.size[axis], dtype="int32")
        places = jnp.where(flip, places[::-1], places)
        return parts.move(
            lambda grid, _: resampling.take(grid, places, axis),
            _matrix(scale, shift),
            parts.size,
        )


class RandomCrop(eqx.Module):
    """Pads, and then cuts out a random window. `RandomCrop(32, 4)` is the CIFAR recipe.

    Args:
        size: The output's side, or `(height, width)`.
        padding: The number of pixels to add on every side first.
        fill: What to pad images with.
        label_fill: What to pad label maps with, such as an "ignore" class.
        fields: The role of each field.
    """

    size: tuple[int, int] = eqx.field(static=True)
    padding: int = eqx.field(static=True)
    fill: float = eqx.field(static=True)
    label_fill: int = eqx.field(static=True)
    fields: FrozenRoles = eqx.field(static=True)

    def __init__(
        self,
        size: Size,
        padding: int = 0,
        *,
        fill: float = 0,
        label_fill: int = 0,
        fields: Roles | None = None,
    ) -> None:
        self.size = height_and_width("size", size)
        self.padding = whole_number("padding", padding, low=0)
        self.fill, self.label_fill, self.fields = fill, label_fill, freeze_roles(fields)

    def __call__(self, sample: Any, *, key: PRNGKeyArray | None = None) -> Any:
        parts = Sample(sample, self.fields)
        room = [
            n + 2 * self.padding - m for n, m in zip(parts.size, self.size, strict=True)
        ]
        if min(room) < 0:
            raise ValueError(
                f"A crop of {self.size} does not fit an image of {parts.size} with "
                f"`padding={self.padding}`. Images are HW or HWC here."
            )
        places = jnp.array(room, "float32") + 1
        corner = (jr.uniform(required(key, self), (2,), "float32") * places).astype(
            "int32"
        )
        return _cut(self, parts, corner, [(self.padding, self.padding)] * 2)


class CenterCrop(eqx.Module):
    """Cuts out the middle, with torchvision's rounding. A smaller sample is padded.

    Args:
        size: The output's side, or `(height, width)`.
        fill: What to pad images with.
        label_fill: What to pad label maps with.
        fields: The role of each field.
    """

    size: tuple[int, int] = eqx.field(static=True)
    fill: float = eqx.field(static=True)
    label_fill: int = eqx.field(static=True)
    fields: FrozenRoles = eqx.field(static=True)

    def __init__(
        self,
        size: Size,
        *,
        fill: float = 0,
        label_fill: int = 0,
        fields: Roles | None = None,
    ) -> None:
        self.size = height_and_width("size", size)
        self.fill, self.label_fill, self.fields = fill, label_fill, freeze_roles(fields)

    def __call__(self, sample: Any, *, key: PRNGKeyArray | None = None) -> Any:
        parts = Sample(sample, self.fields)
        spare = [n - m for n, m in zip(parts.size, self.size, strict=True)]
        padding = [(max(-n, 0) // 2, (max(-n, 0) + 1) // 2) for n in spare]
        corner = jnp.array([round(max(n, 0) / 2) for n in spare], "int32")
        return _cut(self, parts, corner, padding)


class Resize(eqx.Module):
    """Stretches the sample to one size, with antialiasing.

    Args:
        size: The output's side, or `(height, width)`. An int means a square.
        interpolation: For images, `"nearest"`, `"bilinear"` or `"bicubic"`.
        fields: The role of each field.
    """

    size: tuple[int, int] = eqx.field(static=True)
    interpolation: str = eqx.field(static=True)
    fields: FrozenRoles = eqx.field(static=True)

    def __init__(
        self,
        size: Size,
        *,
        interpolation: Interpolation = "bilinear",
        fields: Roles | None = None,
    ) -> None:
        self.size = height_and_width("size", size)
        self.interpolation = one_of("interpolation", interpolation, *_INTERPOLATIONS)
        self.fields = freeze_roles(fields)

    def __call__(self, sample: Any, *, key: PRNGKeyArray | None = None) -> Any:
        parts = Sample(sample, self.fields)
        return _stretch(
            self, parts, jnp.zeros(2, "float32"), jnp.array(parts.size, "float32")
        )


class RandomResizedCrop(eqx.Module):
    """Cuts out a random rectangle and resizes it, with torchvision's distribution.

    Args:
        size: The output's side, or `(height, width)`.
        scale: The range of the rectangle's share of the image's area.
        ratio: The range of its width over its height.
        interpolation: For images, `"nearest"`, `"bilinear"` or `"bicubic"`.
        fields: The role of each field.
    """

    size: tuple[int, int] = eqx.field(static=True)
    scale: tuple[float, float] = eqx.field(static=True)
    ratio: tuple[float, float] = eqx.field(static=True)
    interpolation: str = eqx.field(static=True)
    fields: FrozenRoles = eqx.field(static=True)

    def __init__(
        self,
        size: Size,
        scale: tuple[float, float] = (0.08, 1.0),
        ratio: tuple[float, float] = (3 / 4, 4 / 3),
        *,
        interpolation: Interpolation = "bilinear",
        fields: Roles | None = None,
    ) -> None:
        self.size = height_and_width("size", size)
        self.scale = interval("scale", scale, 0, 1)
        self.ratio = interval("ratio", ratio, 1e-6)
        self.interpolation = one_of("interpolation", interpolation, *_INTERPOLATIONS)
        self.fields = freeze_roles(fields)

    def __call__(self, sample: Any, *, key: PRNGKeyArray | None = None) -> Any:
        parts = Sample(sample, self.fields)
        (height, width), whole = parts.size, jnp.array(parts.size, "float32")
        draws = jr.uniform(required(key, self), (3, 10), "float32")
        areas = height * width * _between(self.scale, draws[0])
        ratios = jnp.exp(_between([math.log(r) for r in self.ratio], draws[1]))
        tries = jnp.round(jnp.sqrt(jnp.stack([areas / ratios, areas * ratios], axis=1)))
        fits = ((tries > 0) & (tries <= whole[None])).all(axis=1)
        # If none of ten fits, take the largest central rectangle with an allowed ratio.
        limits = jnp.array([width / self.ratio[0], height * self.ratio[1]], "float32")
        sides = jnp.where(
            fits.any(), tries[fits.argmax()], jnp.round(limits).clip(1, whole)
        )
        room = whole - sides
        corner = jnp.floor(jnp.where(fits.any(), draws[2, :2] * (room + 1), room / 2))
        return _stretch(self, parts, corner, corner + sides)


class RandomAffine(eqx.Module):
    """Shears, scales and rotates about the centre, and translates, in one resampling.

    A box becomes the upright box around its moved corners.

    Args:
        degrees: The range of the clockwise rotation. A number `x` means `(-x, x)`.
        translate: The largest shift in x and in y, as shares of the width and height.
        scale: The range of the scale.
        shear: The range of the shear along x, in degrees, as for `degrees`.
        interpolation: For images, `"nearest"` or `"bilinear"`.
        fill: The value of image pixels that come from outside.
        label_fill: The same for label maps, such as an "ignore" class.
        fields: The role of each field.
    """

    degrees: tuple[float, float] = eqx.field(static=True)
    translate: tuple[float, float] = eqx.field(static=True)
    scale: tuple[float, float] = eqx.field(static=True)
    shear: tuple[float, float] = eqx.field(static=True)
    interpolation: str = eqx.field(static=True)
    fill: float = eqx.field(static=True)
    label_fill: int = eqx.field(static=True)
    fields: FrozenRoles = eqx.field(static=True)

    def __init__(
        self,
        degrees: float | tuple[float, float] = 0,
        translate: float | tuple[float, float] = 0,
        scale: tuple[float, float] = (1, 1),
        shear: float | tuple[float, float] = 0,
        *,
        interpolation: Literal["nearest", "bilinear"] = "bilinear",
        fill: float = 0,
        label_fill: int = 0,
        fields: Roles | None = None,
    ) -> None:
        x, y = translate if isinstance(translate, tuple | list) else (translate,) * 2
        self.translate = number("translate", x, 0, 1), number("translate", y, 0, 1)
        self.degrees = interval("degrees", degrees, centre=0)
        self.scale = interval("scale", scale, 1e-6)
        self.shear = interval("shear", shear, -89, 89, centre=0)
        self.interpolation = one_of(
            "interpolation", interpolation, "nearest", "bilinear"
        )
        self.fill, self.label_fill, self.fields = fill, label_fill, freeze_roles(fields)

    def __call__(self, sample: Any, *, key: PRNGKeyArray | None = None) -> Any:
        parts = Sample(sample, self.fields)
        draws = jr.uniform(required(key, self), (5,), "float32")
        angle = jnp.radians(_between(self.degrees, draws[0]))
        slant = jnp.tan(jnp.radians(_between(self.shear, draws[1])))
        scale, cos, sin = _between(self.scale, draws[2]), jnp.cos(angle), jnp.sin(angle)
        a, b, c, d = cos, -sin - cos * slant, sin, cos - sin * slant  # determinant 1
        centre = jnp.array(parts.size[::-1], "float32") / 2
        target = centre * (
            1 + 2 * jnp.array(self.translate, "float32") * (2 * draws[3:] - 1)
        )

        def mapping(linear: Array, start: Array, end: Array) -> Array:
            return jnp.column_stack([linear, end - (linear * start[None]).sum(axis=1)])

        forward = mapping(jnp.array([[a, b], [c, d]]) * scale, centre, target)
        inverse = mapping(jnp.array([[d, -b], [-c, a]]) / scale, target, centre)

        def resample(grid: Array, is_labels: bool) -> Array:
            method = "nearest" if is_labels else self.interpolation
            return resampling.warp(grid, inverse, _fill(self, grid, is_labels), method)

        return parts.move(resample, forward, parts.size)


def _between(limits: Sequence[float], draw: Array) -> Array:
    return limits[0] + (limits[1] - limits[0]) * draw


def _matrix(scale: Array, shift: Array) -> Array:
    """The `(x, y)` matrix of a scale and a shift that are given as `(y, x)`."""
    return jnp.column_stack([jnp.diag(scale[::-1]), shift[::-1]])


def _fill(transform: Any, grid: Array, is_labels: bool) -> Array:
    name = "label_fill" if is_labels else "fill"
    return constant(getattr(transform, name), grid, name)


def _cut(
    crop: RandomCrop | CenterCrop,
    parts: Sample,
    corner: Array,
    padding: list[tuple[int, int]],
) -> Any:
    def resample(grid: Array, is_labels: bool) -> Array:
        channels = grid.shape[2:]
        widths = [(*sides, 0) for sides in padding] + [(0, 0, 0)] * len(channels)
        padded = jax.lax.pad(grid, _fill(crop, grid, is_labels), widths)
        start = [*corner, *[jnp.int32(0)] * len(channels)]
        return jax.lax.dynamic_slice(padded, start, (*crop.size, *channels))

    shift = jnp.array([before for before, _ in padding], "int32") - corner
    return parts.move(
        resample, _matrix(jnp.ones(2, "float32"), shift.astype("float32")), crop.size
    )


def _stretch(
    crop: Resize | RandomResizedCrop, parts: Sample, low: Array, high: Array
) -> Any:
    def resample(grid: Array, is_labels: bool) -> Array:
        method = "nearest" if is_labels else crop.interpolation
        return resampling.resize_box(grid, low, high, crop.size, method)

    scale = jnp.array(crop.size, "float32") / (high - low)
    return parts.move(resample, _matrix(scale, -low * scale), crop.size)
