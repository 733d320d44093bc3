"""Changing an image's colours, its dtype, or the place of its channels."""

from collections.abc import Sequence
from functools import partial

import equinox as eqx
import jax.numpy as jnp
import numpy as np
from jax.typing import DTypeLike
from jaxtyping import Array, Float, PRNGKeyArray, PyTree

from .._core.checks import interval, mean_and_std
from .._pixels.resampling import as_float, to_dtype
from .._pixels.roles import FrozenRoles, Roles, freeze_roles
from ._sample import Changer, between, required_key, uniform, white_of

_LUMA = (0.299, 0.587, 0.114)  # the shares of red, green and blue in grey
_UNCHANGED = (1, 1)  # the range of a factor that does nothing


class ColorJitter(eqx.Module):
    """Changes brightness, contrast and saturation, in that order, and keeps the dtype.

    As in torchvision, each is changed by a random factor, and a factor of 1 changes
    nothing. Values are clipped to black and white, so it comes before `Normalize`.
    White is 1 in a float image, and the dtype's largest value in an integer one.

    ```python
    double = transforms.ColorJitter(brightness=(2, 2))
    assert double(np.uint8([[10, 200]]), key=jax.random.key(0)).tolist() == [[20, 255]]
    ```

    Args:
        brightness: The `(min, max)` range of the factor, or a number `x` for the range
            from `1 - x` (at least 0) to `1 + x`. A factor of 0 gives black.
        contrast: Likewise. A factor of 0 gives the image's mean grey.
        saturation: Likewise. A factor of 0 gives each pixel's own grey.
        fields: The role of each field, as `eqloader.transforms` describes.

    Raises:
        TypeError: If an argument has the wrong type.
        ValueError: If an argument is out of range, or a role is unknown.
    """

    brightness: tuple[float, float] = eqx.field(static=True)
    contrast: tuple[float, float] = eqx.field(static=True)
    saturation: tuple[float, float] = eqx.field(static=True)
    fields: FrozenRoles = eqx.field(static=True)

    def __init__(
        self,
        brightness: float | tuple[float, float] = 0,
        contrast: float | tuple[float, float] = 0,
        saturation: float | tuple[float, float] = 0,
        *,
        fields: Roles | None = None,
    ) -> None:
        self.brightness = interval("brightness", brightness, low=0, centre=1)
        self.contrast = interval("contrast", contrast, low=0, centre=1)
        self.saturation = interval("saturation", saturation, low=0, centre=1)
        self.fields = freeze_roles(fields)

    def __call__(self, sample: PyTree, *, key: PRNGKeyArray | None = None) -> PyTree:
        """Change the colours of one sample's images.

        Args:
            sample: One sample, whose images are HW or HWC.
            key: Picks the three factors. It is required.

        Returns:
            The sample, with all its images changed by the same factors.

        Raises:
            TypeError: If `sample` is a `Batch`, or an image has integers of more than
                16 bits, which have no agreed white.
            ValueError: If there is no key, contrast or saturation meets an image with
                neither 1 nor 3 channels, or the sample does not suit `fields`.
        """
        draws = uniform(required_key(self, key), (3,))
        return Changer(sample, self.fields).map_images(partial(self._jitter, draws))

    def _jitter(self, draws: Float[Array, "3"], image: Array) -> Array:
        values = jnp.atleast_3d(as_float(image))
        draws = draws.astype(values.dtype)
        # Each change scales the distance from a base: what a factor of 0 would give.
        changes = [
            (self.brightness, jnp.zeros_like),
            (self.contrast, _mean_grey),
            (self.saturation, _grey),
        ]
        for (limits, base_of), draw in zip(changes, draws, strict=True):
            if limits == _UNCHANGED:
                continue
            base = base_of(values)
            factor = between(limits, draw)
            values = base + factor * (values - base)
            values = values.clip(0, white_of(image))
        return to_dtype(values.reshape(image.shape), image.dtype)


def _grey(values: Float[Array, "h w channels"]) -> Float[Array, "h w 1"]:
    channels = values.shape[2]
    if channels == 1:
        return values
    if channels != len(_LUMA):
        raise ValueError(
            f"Expected 1 or 3 channels last, but got shape {values.shape}."
        )
    # On the CPU, a sum along so short an axis is several times slower.
    red, green, blue = (values[..., n : n + 1] * _LUMA[n] for n in range(channels))
    return red + green + blue


def _mean_grey(values: Float[Array, "h w channels"]) -> Float[Array, ""]:
    return _grey(values).mean()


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


class ChannelsFirst(eqx.Module):
    """Turns HWC images into the CHW that Equinox's convolutions take, and HW into 1HW.

    It comes last. Label maps stay as they are.

    ```python
    assert transforms.ChannelsFirst()(np.ones((24, 32, 3))).shape == (3, 24, 32)
    ```

    Args:
        fields: The role of each field, as `eqloader.transforms` describes.

    Raises:
        TypeError: If `fields` is not a mapping, or is empty.
        ValueError: If a role is unknown.
    """

    fields: FrozenRoles = eqx.field(static=True)

    def __init__(self, *, fields: Roles | None = None) -> None:
        self.fields = freeze_roles(fields)

    def __call__(self, sample: PyTree, *, key: PRNGKeyArray | None = None) -> PyTree:
        """Put the channels of one sample's images first.

        Args:
            sample: One sample, whose images are HW or HWC.
            key: Not used. It is accepted so that transforms can be chained.

        Returns:
            The sample, with CHW images.

        Raises:
            TypeError: If `sample` is a `Batch`.
            ValueError: If the sample does not suit `fields`.
        """
        return Changer(sample, self.fields).map_images(_channels_first)


class ChannelsLast(eqx.Module):
    """Turns CHW images into the HWC that the other transforms take.

    It comes first. HW images and label maps stay as they are.

    ```python
    assert transforms.ChannelsLast()(np.ones((3, 24, 32))).shape == (24, 32, 3)
    ```

    Args:
        fields: The role of each field, as `eqloader.transforms` describes.

    Raises:
        TypeError: If `fields` is not a mapping, or is empty.
        ValueError: If a role is unknown.
    """

    fields: FrozenRoles = eqx.field(static=True)

    def __init__(self, *, fields: Roles | None = None) -> None:
        self.fields = freeze_roles(fields)

    def __call__(self, sample: PyTree, *, key: PRNGKeyArray | None = None) -> PyTree:
        """Put the channels of one sample's images last.

        Args:
            sample: One sample, whose images are HW or CHW.
            key: Not used. It is accepted so that transforms can be chained.

        Returns:
            The sample, with HW or HWC images.

        Raises:
            TypeError: If `sample` is a `Batch`.
            ValueError: If the sample does not suit `fields`.
        """
        return Changer(sample, self.fields).map_images(_channels_last)


def _channels_first(image: Array) -> Array:
    return jnp.moveaxis(jnp.atleast_3d(image), 2, 0)


def _channels_last(image: Array) -> Array:
    if image.ndim == 2:
        return image
    return jnp.moveaxis(image, 0, 2)
