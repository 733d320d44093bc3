"""`GaussianBlur`."""

import math

import numpy as np

from ..._core.checks import interval
from .._draws import Draws
from .._kernels import kernels
from .base import (
    UNMOVED,
    AbstractNumpyEdit,
    DaliTools,
    FedParameters,
    Matrices,
    Parameters,
    Pixels,
    Size,
    Step,
    Traits,
    one_step,
)

_SIGMAS = (1e-3, 100)  # the smallest and the largest
_REACH = 3  # sigmas on each side, as DALI's kernel has


class GaussianBlur(AbstractNumpyEdit):
    """Blurs with a random width, as torchvision's does with a kernel of 6 sigmas.

    The image is reflected at its edges. It must come before `Normalize`.

    ```python
    blur = images.RandomApply(images.GaussianBlur(sigma=(0.1, 2.0)), p=0.5)
    ```

    Args:
        sigma: The range of the standard deviation, in pixels, or one number.

    Raises:
        ValueError: If `sigma` is not `(min, max)` from 0.001 to 100.
    """

    sigma: tuple[float, float]

    def __init__(self, *, sigma: float | tuple[float, float] = (0.1, 2.0)) -> None:
        if not isinstance(sigma, tuple | list):
            sigma = (sigma, sigma)
        self.sigma = interval("sigma", sigma, *_SIGMAS)

    @property
    def _traits(self) -> Traits:
        smallest, largest = self.sigma
        return Traits(is_random=smallest < largest, needs_bytes=True)

    def _draw(self, draws: Draws, size: Size) -> Parameters:
        return {"sigma": draws.uniform(1, *self.sigma)[:, 0].astype(np.float32)}

    def _in_dali(self, dali: DaliTools, drawn: FedParameters) -> list[Step]:
        return one_step(
            lambda image: dali.fn.gaussian_blur(image, sigma=drawn["sigma"])
        )

    def _in_numpy(self, pixels: Pixels, drawn: Parameters, row: int) -> Pixels:
        sigma = drawn["sigma"][row]
        reach = math.ceil(_REACH * sigma)
        distances = np.arange(-reach, reach + 1, dtype=np.float32)
        kernel = np.exp(-0.5 * (distances / sigma) ** 2)
        return kernels().blurred(pixels, kernel / kernel.sum())

    def _move_coordinates(self, drawn: Parameters, size: Size) -> Matrices:
        return UNMOVED
