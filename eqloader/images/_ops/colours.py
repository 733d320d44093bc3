"""The operations that change colours."""

import numpy as np

from ..._core.checks import interval, number
from .._draws import Draws
from .._kernels import kernels
from . import colour_changes
from .base import (
    UNMOVED,
    AbstractNumpyEdit,
    DaliTools,
    FedParameters,
    Matrices,
    Node,
    Parameters,
    Pixels,
    Size,
    Step,
    Traits,
    one_step,
)

# The amount at which each change does nothing.
_NEUTRAL = {"brightness": 1, "contrast": 1, "saturation": 1, "hue": 0}
_ABOVE_WHITE = 256


class ColorJitter(AbstractNumpyEdit):
    """Changes brightness, contrast, saturation and hue, in a random order.

    As in torchvision, each argument is a `(min, max)` range or one number. It must
    come before `Grayscale` and `Normalize`.

    ```python
    jitter = images.ColorJitter(0.4, 0.4, saturation=(0.5, 1.0), hue=0.1)
    ```

    Args:
        brightness: The range of its factor. A number `x` means `1 - x` to `1 + x`.
        contrast: Likewise.
        saturation: Likewise.
        hue: The range of its shift, in turns from -0.5 to 0.5. A number `x` means `-x`
            to `x`. It is turned in YIQ space, which is close to HSV's and keeps the
            brightness.

    Raises:
        ValueError: If a range is not `(min, max)` within its limits.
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
    def _ranges(self) -> dict[str, tuple[float, float]]:
        """The range of each change that does something."""
        ranges = {}
        for name, neutral in _NEUTRAL.items():
            limits = getattr(self, name)
            if limits != (neutral, neutral):
                ranges[name] = limits
        return ranges

    @property
    def _traits(self) -> Traits:
        return Traits(is_random=True, needs_bytes=True, needs_rgb=True, branches=True)

    def _draw(self, draws: Draws, size: Size) -> Parameters:
        ranges = self._ranges.values()
        if not ranges:
            return {}
        amounts = np.hstack([draws.uniform(1, low, high) for low, high in ranges])
        order = draws.uniform(len(ranges)).argsort(axis=1, kind="stable")
        amounts = np.take_along_axis(amounts, order, axis=1)
        return {"choice": order.astype(np.int32), "amount": amounts.astype(np.float32)}

    def _in_dali(self, dali: DaliTools, drawn: FedParameters) -> list[Step]:
        names = list(self._ranges)
        steps = []
        for turn in range(len(names)):
            changes = colour_changes.by_name(names, dali, drawn["amount"][turn])
            steps.append(Step(changes, drawn["choice"][turn]))
        return steps

    def _in_numpy(self, pixels: Pixels, drawn: Parameters, row: int) -> Pixels:
        names = list(self._ranges)
        for turn in range(len(names)):
            name = names[drawn["choice"][row, turn]]
            pixels = colour_changes.in_numpy(name, drawn["amount"][row, turn], pixels)
        return pixels

    def _move_coordinates(self, drawn: Parameters, size: Size) -> Matrices:
        return UNMOVED


class Grayscale(AbstractNumpyEdit):
    """Keeps one channel, the luma of ITU-R 601. Images have shape `(h, w, 1)` after.

    It must come after any change of colour, and before `Normalize`. Inside
    `RandomApply` it keeps three equal channels.
    """

    @property
    def _traits(self) -> Traits:
        return Traits(is_random=False, needs_bytes=True, needs_rgb=True, new_channels=1)

    def _draw(self, draws: Draws, size: Size) -> Parameters:
        return {}

    def _in_dali(self, dali: DaliTools, drawn: FedParameters) -> list[Step]:
        return one_step(dali.to_grey)

    def _in_numpy(self, pixels: Pixels, drawn: Parameters, row: int) -> Pixels:
        return kernels().luma(pixels)

    def _move_coordinates(self, drawn: Parameters, size: Size) -> Matrices:
        return UNMOVED


class GreyInRgb(AbstractNumpyEdit):
    """What `Grayscale` becomes inside `RandomApply`."""

    @property
    def _traits(self) -> Traits:
        return Traits(is_random=False, needs_bytes=True, needs_rgb=True)

    def _draw(self, draws: Draws, size: Size) -> Parameters:
        return {}

    def _in_dali(self, dali: DaliTools, drawn: FedParameters) -> list[Step]:
        def to_grey(image: Node) -> Node:
            grey = dali.to_grey(image)
            return dali.fn.cat(grey, grey, grey, axis=2)

        return one_step(to_grey)

    def _in_numpy(self, pixels: Pixels, drawn: Parameters, row: int) -> Pixels:
        return colour_changes.in_numpy("saturation", np.float32(0), pixels)

    def _move_coordinates(self, drawn: Parameters, size: Size) -> Matrices:
        return UNMOVED


class Solarize(AbstractNumpyEdit):
    """Inverts every level from a threshold up. It must come before `Normalize`.

    ```python
    solarize = images.RandomApply(images.Solarize(128), p=0.2)
    ```

    Args:
        threshold: The lowest level that is inverted, from 0 to 256.

    Raises:
        ValueError: If the threshold is out of range.
    """

    threshold: float

    def __init__(self, threshold: float = 128) -> None:
        self.threshold = number("threshold", threshold, 0, _ABOVE_WHITE)

    @property
    def _traits(self) -> Traits:
        return Traits(is_random=False, needs_bytes=True)

    def _draw(self, draws: Draws, size: Size) -> Parameters:
        return {}

    def _in_dali(self, dali: DaliTools, drawn: FedParameters) -> list[Step]:
        return [Step(colour_changes.by_name(["solarize"], dali, self.threshold), None)]

    def _in_numpy(self, pixels: Pixels, drawn: Parameters, row: int) -> Pixels:
        return colour_changes.in_numpy("solarize", np.float32(self.threshold), pixels)

    def _move_coordinates(self, drawn: Parameters, size: Size) -> Matrices:
        return UNMOVED
