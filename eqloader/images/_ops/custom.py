"""`Custom`."""

from collections.abc import Callable

import numpy as np

from ..._core.checks import whole_number
from .._draws import Draws
from .base import UNMOVED, AbstractEdit, Matrices, Parameters, Size, Traits
from .dali_tools import DaliTools, FedParameters, Node, Step, one_step


class Custom(AbstractEdit):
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

    Raises:
        ValueError: If `random` is negative.
    """

    function: Callable[..., Node]
    random: int

    def __init__(self, function: Callable[..., Node], *, random: int = 0) -> None:
        self.function = function
        self.random = whole_number("random", random, low=0)

    @property
    def _traits(self) -> Traits:
        return Traits(is_random=self.random > 0, needs_dali=True)

    def _draw(self, draws: Draws, size: Size) -> Parameters:
        if self.random == 0:
            return {}
        return {"uniforms": draws.uniform(self.random).astype(np.float32)}

    def _in_dali(self, dali: DaliTools, drawn: FedParameters) -> list[Step]:
        if self.random == 0:
            return one_step(self.function)
        return one_step(lambda image: self.function(image, drawn["uniforms"]))

    def _move_coordinates(self, drawn: Parameters, size: Size) -> Matrices:
        return UNMOVED  # the function is opaque, and its docstring warns of that
