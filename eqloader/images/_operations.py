"""The operations that follow the crop. They draw parameters, and engines apply them."""

from collections.abc import Callable, Sequence
from typing import Any, Literal

import equinox as eqx
import jax.numpy as jnp
import numpy as np
from jax.typing import DTypeLike

from .._core.checks import interval, mean_and_std, number, one_of, whole_number
from ._draws import Draws

Parameters = dict[str, np.ndarray]  # each has one row for each sample


class RandomFlip(eqx.Module):
    """Mirrors the image.

    Args:
        p: The probability of a flip.
        axis: `"horizontal"` swaps left and right, and `"vertical"` top and bottom.
    """

    p: float
    axis: str

    def __init__(
        self, p: float = 0.5, *, axis: Literal["horizontal", "vertical"] = "horizontal"
    ) -> None:
        self.p = number("p", p, 0, 1)
        self.axis = one_of("axis", axis, "horizontal", "vertical")

    def _draw(self, draws: Draws, size: tuple[int, int]) -> Parameters:
        return {"flip": (draws.uniform(1)[:, 0] < self.p).astype(np.int32)}


class ColorJitter(eqx.Module):
    """Changes brightness, contrast, saturation and hue, in a random order.

    As in torchvision, each argument is a `(min, max)` range, or a number `x` for the
    range from `1 - x` to `1 + x`. The hue's is from `-x` to `x`, in turns; DALI turns
    it in YIQ space, which is close to HSV's and keeps the brightness.
    """

    brightness: tuple[float, float]
    contrast: tuple[float, float]
    saturation: tuple[float, float]
    hue: tuple[float, float]

    def __init__(
        self,
        brightness: float | tuple[float, float] = 0,
        contrast: float | tuple[float, float] = 0,
        saturation: float | tuple[float, float] = 0,
        hue: float | tuple[float, float] = 0,
    ) -> None:
        self.brightness = interval("brightness", brightness, 0, centre=1)
        self.contrast = interval("contrast", contrast, 0, centre=1)
        self.saturation = interval("saturation", saturation, 0, centre=1)
        self.hue = interval("hue", hue, -0.5, 0.5, centre=0)

    @property
    def _changes(self) -> list[str]:
        neutral = {"brightness": 1, "contrast": 1, "saturation": 1, "hue": 0}
        return [name for name, x in neutral.items() if getattr(self, name) != (x, x)]

    def _draw(self, draws: Draws, size: tuple[int, int]) -> Parameters:
        if not (changes := self._changes):
            return {}
        amounts = np.hstack([draws.uniform(1, *getattr(self, c)) for c in changes])
        order = draws.uniform(len(changes)).argsort(axis=1, kind="stable")
        amounts = np.take_along_axis(amounts, order, axis=1)
        return {"choice": order.astype(np.int32), "amount": amounts.astype(np.float32)}


class RandomErasing(eqx.Module):
    """Fills a random rectangle, as torchvision's does. It may follow `Normalize`.

    Args:
        p: The probability of erasing.
        scale: The range of the rectangle's share of the image's area.
        ratio: The range of its height over its width.
        value: What to fill it with: one number, or one for each channel.
    """

    p: float
    scale: tuple[float, float]
    ratio: tuple[float, float]
    value: tuple[float, ...]

    def __init__(
        self,
        p: float = 0.5,
        scale: tuple[float, float] = (0.02, 0.33),
        ratio: tuple[float, float] = (0.3, 3.3),
        value: float | Sequence[float] = 0,
    ) -> None:
        self.p = number("p", p, 0, 1)
        self.scale = interval("scale", scale, 0, 1)
        self.ratio = interval("ratio", ratio, 1e-6)
        self.value = tuple(
            number("value", x, -np.inf) for x in np.ravel(value).tolist()
        )

    def _draw(self, draws: Draws, size: tuple[int, int]) -> Parameters:
        sizes = np.tile(size, (len(draws), 1))
        ratio = (1 / self.ratio[1], 1 / self.ratio[0])
        corners, sides, found = draws.rectangles(sizes, self.scale, ratio, margin=1)
        erased = found & (draws.uniform(1) < self.p)
        return {
            "anchor": (corners * erased).astype(np.float32),
            "shape": (sides * erased).astype(np.float32),
        }


class Normalize(eqx.Module):
    """Gives `(pixel / 255 - mean) / std`, like `ToTensor` and then `Normalize`.

    Args:
        mean: One number, or one for each channel, on the scale from 0 to 1.
        std: Likewise.
        dtype: float32, float16 or bfloat16.
    """

    mean: tuple[float, ...]
    std: tuple[float, ...]
    dtype: str

    def __init__(
        self,
        mean: float | Sequence[float],
        std: float | Sequence[float],
        dtype: DTypeLike = "float32",
    ) -> None:
        self.mean, self.std = mean_and_std(mean, std)
        if max(self.mean) > 1:
            raise ValueError(
                f"`mean` is on the scale from 0 to 1: divide {mean} by 255."
            )
        name = jnp.dtype(dtype).name
        self.dtype = one_of("dtype", name, "float32", "float16", "bfloat16")


class Grayscale(eqx.Module):
    """Keeps one channel, the luma of ITU-R 601. Images have shape `(h, w, 1)` after."""


class ChannelsFirst(eqx.Module):
    """Turns HWC into the CHW that Equinox's convolutions take. It comes last."""


class Custom(eqx.Module):
    """Your own function of DALI nodes.

    ```python
    from nvidia.dali import fn

    blur = images.Custom(lambda x, u: fn.gaussian_blur(x, sigma=0.1 + u[0]), random=1)
    ```

    It gets an HWC image on the engine's device, and must return images of one shape.
    Label maps and boxes do not follow any pixels that it moves. A bare function in
    `Decode`'s list is taken as `Custom(function)`.

    Args:
        function: `function(image)`, or with `random`, `function(image, uniforms)`.
        random: How many float32 numbers from 0 up to 1 to draw from each sample's key.
            Use these, since DALI's random operators would not repeat after a resume.
    """

    function: Callable[..., Any]
    random: int

    def __init__(self, function: Callable[..., Any], *, random: int = 0) -> None:
        self.function = function
        self.random = whole_number("random", random, low=0)

    def _draw(self, draws: Draws, size: tuple[int, int]) -> Parameters:
        return (
            {"uniforms": draws.uniform(self.random).astype("f4")} if self.random else {}
        )
