"""`Grayscale`."""

import numpy as np

from .._draws import Draws
from . import colour_changes
from .base import UNMOVED, AbstractNumpyEdit, Matrices, Parameters, Pixels, Size, Traits
from .dali_tools import DaliTools, FedParameters, Node, Step, one_step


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
        return colour_changes.luma(pixels)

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
        return np.repeat(colour_changes.luma(pixels), 3, axis=2)

    def _move_coordinates(self, drawn: Parameters, size: Size) -> Matrices:
        return UNMOVED
