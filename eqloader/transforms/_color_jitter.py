"""Changing brightness, contrast and saturation at random."""

from functools import partial

import equinox as eqx
import jax.numpy as jnp
from jaxtyping import Array, Float, PRNGKeyArray, PyTree

from .._core.checks import interval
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
