"""Cutting a window of whole pixels out of a sample, or hiding one."""

from collections.abc import Sequence

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int32, PRNGKeyArray, PyTree

from .._core.checks import height_and_width, number, whole_number
from .._pixels.roles import FrozenRoles, Roles, freeze_roles
from ._sample import (
    Changer,
    Grid,
    Size,
    fill_like,
    required_key,
    scale_and_shift,
    uniform,
)


class RandomCrop(eqx.Module):
    """Pads, and then cuts out a random window. `RandomCrop(32, 4)` is the CIFAR recipe.

    ```python
    crop = transforms.RandomCrop(32, padding=4)
    image = np.ones((32, 32, 3), "uint8")
    assert crop(image, key=jax.random.key(0)).shape == (32, 32, 3)
    ```

    Args:
        size: The output's side, or `(height, width)`.
        padding: The number of pixels to add on every side first.
        fill: What to pad images with.
        label_fill: What to pad label maps with, such as an "ignore" class.
        fields: The role of each field, as `eqloader.transforms` describes.

    Raises:
        TypeError: If an argument has the wrong type.
        ValueError: If an argument is out of range, or a role is unknown.
    """

    size: tuple[int, int] = eqx.field(static=True)
    padding: int = eqx.field(static=True)
    fill: float = eqx.field(static=True)
    label_fill: int | None = eqx.field(static=True)
    fields: FrozenRoles = eqx.field(static=True)

    def __init__(
        self,
        size: Size,
        padding: int = 0,
        *,
        fill: float = 0,
        label_fill: int | None = None,
        fields: Roles | None = None,
    ) -> None:
        self.size = height_and_width("size", size)
        self.padding = whole_number("padding", padding, low=0)
        self.fill = fill
        self.label_fill = label_fill
        self.fields = freeze_roles(fields)

    def __call__(self, sample: PyTree, *, key: PRNGKeyArray | None = None) -> PyTree:
        """Crop one sample.

        Args:
            sample: One sample, whose images are HW or HWC.
            key: Places the window. It is required.

        Returns:
            The sample, with every field that has a role cropped to `size`.

        Raises:
            TypeError: If `sample` is a `Batch`.
            ValueError: If there is no key, the window is larger than the padded image,
                a dtype cannot hold its fill, or the sample does not suit `fields`.
        """
        parts = Changer(sample, self.fields)
        spare = [
            side + 2 * self.padding - wanted
            for side, wanted in zip(parts.size, self.size, strict=True)
        ]
        if min(spare) < 0:
            raise ValueError(
                f"A crop of {self.size} does not fit an image of {parts.size} with "
                f"`padding={self.padding}`. Images are HW or HWC here."
            )
        choices = jnp.array(spare, "float32") + 1
        draws = uniform(required_key(self, key), (2,))
        corner = (draws * choices).astype("int32")
        both_ends = (self.padding, self.padding)
        return _pad_and_cut(self, parts, [both_ends, both_ends], corner)


class CenterCrop(eqx.Module):
    """Cuts out the middle, with torchvision's rounding. A smaller sample is padded.

    ```python
    crop = transforms.CenterCrop((1, 4), fill=9)
    assert crop(np.array([[1, 2], [3, 4], [5, 6]])).tolist() == [[9, 3, 4, 9]]
    ```

    Args:
        size: The output's side, or `(height, width)`.
        fill: What to pad images with.
        label_fill: What to pad label maps with, such as an "ignore" class.
        fields: The role of each field, as `eqloader.transforms` describes.

    Raises:
        TypeError: If an argument has the wrong type.
        ValueError: If an argument is out of range, or a role is unknown.
    """

    size: tuple[int, int] = eqx.field(static=True)
    fill: float = eqx.field(static=True)
    label_fill: int | None = eqx.field(static=True)
    fields: FrozenRoles = eqx.field(static=True)

    def __init__(
        self,
        size: Size,
        *,
        fill: float = 0,
        label_fill: int | None = None,
        fields: Roles | None = None,
    ) -> None:
        self.size = height_and_width("size", size)
        self.fill = fill
        self.label_fill = label_fill
        self.fields = freeze_roles(fields)

    def __call__(self, sample: PyTree, *, key: PRNGKeyArray | None = None) -> PyTree:
        """Crop one sample.

        Args:
            sample: One sample, whose images are HW or HWC.
            key: Not used. It is accepted so that transforms can be chained.

        Returns:
            The sample, with every field that has a role cropped to `size`.

        Raises:
            TypeError: If `sample` is a `Batch`.
            ValueError: If a dtype cannot hold its fill, or the sample does not suit
                `fields`.
        """
        parts = Changer(sample, self.fields)
        padding = []
        corner = []
        for side, wanted in zip(parts.size, self.size, strict=True):
            missing = max(wanted - side, 0)
            before = missing // 2
            padding.append((before, missing - before))
            spare = max(side - wanted, 0)
            corner.append(round(spare / 2))
        return _pad_and_cut(self, parts, padding, jnp.array(corner, "int32"))


def _pad_and_cut(
    crop: RandomCrop | CenterCrop,
    parts: Changer,
    padding: list[tuple[int, int]],
    corner: Int32[Array, "2"],
) -> PyTree:
    """Pad y and x by `(before, after)`, and cut out the window at a `(y, x)` corner."""

    def resample(kind: Grid, grid: Array) -> Array:
        channels = grid.shape[2:]  # empty for an HW grid
        # The third number of `lax.pad` is the padding between pixels.
        widths = [(before, after, 0) for before, after in padding]
        widths += [(0, 0, 0)] * len(channels)
        label_fill = crop.label_fill if np.any(widths) else 0
        fill = kind.fill(grid, crop.fill, label_fill)
        padded = jax.lax.pad(grid, fill, widths)
        start = list(corner) + [jnp.int32(0)] * len(channels)
        return jax.lax.dynamic_slice(padded, start, crop.size + channels)

    shift = jnp.array([before for before, _ in padding], "int32") - corner
    matrix = scale_and_shift(jnp.ones(2, "float32"), shift.astype("float32"))
    return parts.move(resample, matrix, crop.size)


def rectangle(
    size: Sequence[int], centre: Float[Array, "2"], sides: Int32[Array, "2"]
) -> Bool[Array, "height width"]:
    """True inside a rectangle, which may reach over the edge.

    Args:
        size: The image's height and width.
        centre: The rectangle's `(y, x)` centre, as shares of `size`.
        sides: Its height and width, in pixels.
    """

    def covered(axis: int) -> Bool[Array, " pixels"]:
        middle = (centre[axis] * size[axis]).astype("int32")
        first = middle - sides[axis] // 2
        pixels = jnp.arange(size[axis], dtype="int32")
        return (pixels >= first) & (pixels < first + sides[axis])

    along_y = covered(0)
    along_x = covered(1)
    return along_y[:, None] & along_x[None, :]


class Cutout(eqx.Module):
    """Fills a rectangle around a random pixel. It may reach over the edge.

    ```python
    cutout = transforms.Cutout(4)
    image = cutout(np.ones((16, 16), "uint8"), key=jax.random.key(0))
    assert 0 < (image == 0).sum() <= 16
    ```

    Args:
        size: The rectangle's side, or `(height, width)`.
        p: The probability of doing so.
        fill: What to fill it with.
        fields: The role of each field, as `eqloader.transforms` describes.

    Raises:
        TypeError: If an argument has the wrong type.
        ValueError: If an argument is out of range, or a role is unknown.
    """

    size: tuple[int, int] = eqx.field(static=True)
    p: float = eqx.field(static=True)
    fill: float = eqx.field(static=True)
    fields: FrozenRoles = eqx.field(static=True)

    def __init__(
        self,
        size: int | tuple[int, int],
        p: float = 1.0,
        *,
        fill: float = 0,
        fields: Roles | None = None,
    ) -> None:
        self.size = height_and_width("size", size)
        self.p = number("p", p, low=0, high=1)
        self.fill = fill
        self.fields = freeze_roles(fields)

    def __call__(self, sample: PyTree, *, key: PRNGKeyArray | None = None) -> PyTree:
        """Fill a rectangle in one sample's images, or leave them as they are.

        Args:
            sample: One sample, whose images are HW or HWC.
            key: Decides whether to fill, and where. It is required.

        Returns:
            The sample, with the rectangle filled in every image, or in none.

        Raises:
            TypeError: If `sample` is a `Batch`.
            ValueError: If there is no key, an image's dtype cannot hold `fill`, or the
                sample does not suit `fields`.
        """
        draws = uniform(required_key(self, key), (3,))
        centre = draws[:2]
        applies = draws[2] < self.p
        sides = jnp.array(self.size, "int32")

        def cut(image: Array) -> Array:
            hidden = rectangle(image.shape[:2], centre, sides) & applies
            if image.ndim == 3:
                hidden = hidden[..., None]
            return jnp.where(hidden, fill_like(image, "fill", self.fill), image)

        return Changer(sample, self.fields).map_images(cut)
