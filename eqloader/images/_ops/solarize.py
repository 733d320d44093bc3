"""`Solarize`."""

import numpy as np

from ..._core.checks import number
from .._draws import Draws
from . import colour_changes
from .base import UNMOVED, AbstractNumpyEdit, Matrices, Parameters, Pixels, Size, Traits
from .dali_tools import DaliTools, FedParameters, Step

_ABOVE_WHITE = 256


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
