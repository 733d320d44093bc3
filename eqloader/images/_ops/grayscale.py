"""`Grayscale`."""

import numpy as np
from PIL import Image

from .._draws import Draws
from .base import UNMOVED, AbstractNumpyEdit, Matrices, Parameters, Pixels, Size, Traits
from .dali_tools import DaliTools, FedParameters, Step, one_step


class Grayscale(AbstractNumpyEdit):
    """Keeps one channel, the luma of ITU-R 601. Images have shape `(h, w, 1)` after.

    It must come after any change of colour, and before `Normalize`.
    """

    @property
    def _traits(self) -> Traits:
        return Traits(is_random=False, needs_bytes=True, needs_rgb=True, new_channels=1)

    def _draw(self, draws: Draws, size: Size) -> Parameters:
        return {}

    def _in_dali(self, dali: DaliTools, drawn: FedParameters) -> list[Step]:
        return one_step(dali.to_grey)

    def _in_numpy(self, pixels: Pixels, drawn: Parameters, row: int) -> Pixels:
        grey = Image.fromarray(pixels).convert("L")
        return np.atleast_3d(np.asarray(grey))

    def _move_coordinates(self, drawn: Parameters, size: Size) -> Matrices:
        return UNMOVED
