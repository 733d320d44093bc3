"""Per-sample random numbers on the host.

DALI's own generators cannot be seeded per sample, so parameters are drawn here, from
each sample's key, and fed in.
"""

from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, Float, Int, UInt32, UInt64

Seeds = UInt32[np.ndarray, "batch 2"]

MIN_RATIO = 1e-6  # of a rectangle's sides. Ratios are drawn by their logarithms.
_TRIES = 10  # to find a rectangle that fits, as in torchvision
_FRACTION_BITS = 24  # so that a fraction stays below 1 as float32

# The constants of SplitMix64.
_STEP = np.uint64(0x9E3779B97F4A7C15)
_FIRST_FACTOR = np.uint64(0xBF58476D1CE4E5B9)
_SECOND_FACTOR = np.uint64(0x94D049BB133111EB)


class Rectangles(NamedTuple):
    """A rectangle for each sample, in whole pixels. Every pair is `(y, x)`."""

    corners: Float[np.ndarray, "batch 2"]
    sides: Float[np.ndarray, "batch 2"]
    found: Bool[np.ndarray, "batch 1"]  # where False, the others mean nothing


class Draws:
    """A SplitMix64 generator for each sample of a batch.

    Args:
        seeds: The two words of each sample's key.
        *stream: Numbers that tell this use of the seeds from every other.
    """

    def __init__(self, seeds: Seeds, *stream: int) -> None:
        self._seeds = seeds
        self._stream = stream
        self._state: np.ndarray | None = None  # many operations never draw

    def __len__(self) -> int:
        return len(self._seeds)

    def branch(self, number: int) -> "Draws":
        """Other generators, for one of the operations inside this one."""
        return Draws(self._seeds, *self._stream, number)

    def uniform(
        self, count: int, low: float = 0, high: float = 1
    ) -> Float[np.ndarray, "batch count"]:
        """Each sample's next `count` numbers, from `low` up to `high`."""
        if self._state is None:
            self._state = _first_state(self._seeds, self._stream)
        states = self._state + _STEP * np.arange(1, count + 1, dtype=np.uint64)
        self._state = states[:, -1:]
        fractions = (_mix(states) >> (64 - _FRACTION_BITS)) / 2**_FRACTION_BITS
        return low + (high - low) * fractions

    def rectangles(
        self,
        sizes: Int[np.ndarray, "batch 2"],
        scale: tuple[float, float],
        ratio: tuple[float, float],
        margin: int = 0,
    ) -> Rectangles:
        """For each image, the first of ten random rectangles that fits in it.

        Args:
            sizes: The height and the width of each image.
            scale: The range of a rectangle's share of the image's area.
            ratio: The range of its width over its height.
            margin: How much shorter than the image's each side must be.
        """
        areas = sizes.prod(axis=1, keepdims=True) * self.uniform(_TRIES, *scale)
        ratios = np.exp(self.uniform(_TRIES, *np.log(ratio)))
        heights = np.rint(np.sqrt(areas / ratios))
        widths = np.rint(np.sqrt(areas * ratios))
        fits = (heights > 0) & (heights <= sizes[:, :1] - margin)
        fits &= (widths > 0) & (widths <= sizes[:, 1:] - margin)

        rows = np.arange(len(sizes))
        first = fits.argmax(axis=1)
        sides = np.stack([heights[rows, first], widths[rows, first]], axis=1)
        corners = np.floor(self.uniform(2) * (sizes - sides + 1))
        return Rectangles(corners, sides, fits[rows, first][:, None])


def _first_state(
    seeds: Seeds, stream: tuple[int, ...]
) -> UInt64[np.ndarray, "batch 1"]:
    words = seeds.astype(np.uint64)
    state = (words[:, :1] << 32) | words[:, 1:]
    for part in stream:
        state = _mix(state + np.uint64(part + 1))
    return state


def _mix(state: UInt64[np.ndarray, "*shape"]) -> UInt64[np.ndarray, "*shape"]:
    """SplitMix64's output function."""
    state = (state ^ (state >> 30)) * _FIRST_FACTOR
    state = (state ^ (state >> 27)) * _SECOND_FACTOR
    return state ^ (state >> 31)
