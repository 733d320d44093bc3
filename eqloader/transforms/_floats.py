"""Turning images into the floats that a model takes."""

from collections.abc import Sequence

import equinox as eqx
import jax.numpy as jnp
import numpy as np
from jax.typing import DTypeLike
from jaxtyping import Array, PRNGKeyArray, PyTree

from .._core.checks import mean_and_std
from .._pixels.resampling import as_float
from .._pixels.roles import FrozenRoles, Roles, freeze_roles
from ._sample import Changer, white_of


class ToFloat(eqx.Module):
    """Scales 8- and 16-bit images to floats from 0 to 1. Floats are only converted.

    An integer image is divided by its dtype's largest value.

    ```python
    assert transforms.ToFloat()(np.uint8([[0, 255]])).tolist() == [[0, 1]]
    ```

    Args:
        dtype: The float type to give.
        fields: The role of each field, as `eqloader.transforms` describes.

    Raises:
        TypeError: If an argument has the wrong type.
        ValueError: If `dtype` is not a float type, or a role is unknown.
    """

    dtype: str = eqx.field(static=True)
    fields: FrozenRoles = eqx.field(static=True)

    def __init__(
        self, dtype: DTypeLike = "float32", *, fields: Roles | None = None
    ) -> None:
        self.dtype = _float_name(dtype)
        self.fields = freeze_roles(fields)

    def __call__(self, sample: PyTree, *, key: PRNGKeyArray | None = None) -> PyTree:
        """Convert one sample's images.

        Args:
            sample: One sample, whose images are HW or HWC.
            key: Not used. It is accepted so that transforms can be chained.

        Returns:
            The sample, with images of `dtype`.

        Raises:
            TypeError: If `sample` is a `Batch`, or an image has integers of more than
                16 bits, which have no agreed white.
            ValueError: If the sample does not suit `fields`.
        """
        return Changer(sample, self.fields).map_images(self._convert)

    def _convert(self, image: Array) -> Array:
        return (as_float(image) / white_of(image)).astype(self.dtype)


class Normalize(eqx.Module):
    """Gives `(image - mean) / std`, after scaling an integer image as `ToFloat` does.

    ```python
    normalize = transforms.Normalize(mean=0.5, std=0.5)
    assert np.allclose(normalize(np.uint8([[0, 255]])), [[-1, 1]])
    ```

    Args:
        mean: One number, or one for each channel. For integer images it is on the
            scale from 0 to 1.
        std: Likewise.
        dtype: The float type to give. By default a float image's own, or float32.
        fields: The role of each field, as `eqloader.transforms` describes.

    Raises:
        TypeError: If an argument has the wrong type.
        ValueError: If `std` is not positive, `dtype` is not a float type, or a role is
            unknown.
    """

    mean: tuple[float, ...] = eqx.field(static=True)
    std: tuple[float, ...] = eqx.field(static=True)
    dtype: str | None = eqx.field(static=True)
    fields: FrozenRoles = eqx.field(static=True)

    def __init__(
        self,
        mean: float | Sequence[float],
        std: float | Sequence[float],
        dtype: DTypeLike | None = None,
        *,
        fields: Roles | None = None,
    ) -> None:
        self.mean, self.std = mean_and_std(mean, std)
        if dtype is not None:
            dtype = _float_name(dtype)
        self.dtype = dtype
        self.fields = freeze_roles(fields)

    def __call__(self, sample: PyTree, *, key: PRNGKeyArray | None = None) -> PyTree:
        """Normalise one sample's images.

        Args:
            sample: One sample, whose images are HW or HWC.
            key: Not used. It is accepted so that transforms can be chained.

        Returns:
            The sample, with float images of the same shapes.

        Raises:
            TypeError: If `sample` is a `Batch`, or an image has integers of more than
                16 bits, which have no agreed white.
            ValueError: If `mean` or `std` has another number of channels than an image,
                either is above 1 for an integer image, or the sample does not suit
                `fields`.
        """
        return Changer(sample, self.fields).map_images(self._normalize)

    def _normalize(self, image: Array) -> Array:
        values = jnp.atleast_3d(as_float(image))
        white = white_of(image)
        height, width, channels = values.shape
        if len(self.mean) not in (1, channels) or len(self.std) not in (1, channels):
            raise ValueError(
                f"`mean={self.mean}` and `std={self.std}` do not suit an HW or HWC "
                f"image with shape {image.shape}. `ChannelsFirst` must come last."
            )
        if white > 1 and max(*self.mean, *self.std) > 1:
            raise ValueError(
                f"`mean` and `std` are on the scale from 0 to 1: divide them by "
                f"{white:g}."
            )
        # Whole lines of pixels vectorise on the CPU, where a last axis of 3 does not.
        # `np.resize` repeats the channels' statistics along a line.
        lines = values.reshape(height, -1)
        mean = np.resize(self.mean, (1, width * channels)) * white
        std = np.resize(self.std, (1, width * channels)) * white
        centred = lines - mean.astype(lines.dtype)
        scaled = centred * (1 / std).astype(lines.dtype)
        return scaled.reshape(image.shape).astype(self._result_dtype(image))

    def _result_dtype(self, image: Array) -> DTypeLike:
        if self.dtype is not None:
            return self.dtype
        if jnp.issubdtype(image.dtype, jnp.floating):
            return image.dtype
        return "float32"


def _float_name(dtype: DTypeLike) -> str:
    if not jnp.issubdtype(dtype, jnp.floating):
        raise ValueError(f"`dtype` must be a float type, but is {dtype!r}.")
    return jnp.dtype(dtype).name
