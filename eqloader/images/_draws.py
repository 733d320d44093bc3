"""Per-sample random numbers on the host.

DALI's own generators cannot be seeded per sample, so parameters are drawn here, from
each sample's key, and fed in.
"""

import numpy as np
from jaxtyping import Float, UInt32

_STEP = np.uint64(0x9E3779B97F4A7C15)


class Draws:
    """A SplitMix64 generator for each sample of a batch."""

    def __init__(self, seeds: UInt32[np.ndarray, "batch 2"], *stream: int) -> None:
        wide = seeds.astype(np.uint64)
        self._state = (wide[:, :1] << 32) | wide[:, 1:]
        for part in stream:
            self._state = _mix(self._state + np.uint64(part + 1))

    def __len__(self) -> int:
        return len(self._state)

    def uniform(
        self, count: int, low: float = 0, high: float = 1
    ) -> Float[np.ndarray, "batch count"]:
        """Each sample's next `count` numbers, from `low` up to `high`."""
        states = self._state + _STEP * np.arange(1, count + 1, dtype=np.uint64)
        self._state = states[:, -1:]
        # 24 bits, so that the numbers stay below 1 as float32.
        return low + (high - low) * ((_mix(states) >> 40) / 2**24)

    def rectangles(
        self,
        sizes: np.ndarray,
        scale: tuple[float, float],
        ratio: tuple[float, float],
        margin: int = 0,
    ) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The corner and sides of the first of ten rectangles to fit, and if any did.

        `scale` is a share of the area, and `ratio` is the width over the height.
        """
        areas = sizes.prod(axis=1, keepdims=True) * self.uniform(10, *scale)
        ratios = np.exp(self.uniform(10, *np.log(ratio)))
        heights = np.rint(np.sqrt(areas / ratios))
        widths = np.rint(np.sqrt(areas * ratios))
        fits = (heights > 0) & (heights <= sizes[:, :1] - margin)
        fits &= (widths > 0) & (widths <= sizes[:, 1:] - margin)
        first = np.arange(len(sizes)), fits.argmax(axis=1)
        sides = np.stack([heights[first], widths[first]], axis=1)
        corners = np.floor(self.uniform(2) * (sizes - sides + 1))
        return corners, sides, fits[first][:, None]


def _mix(x: np.ndarray) -> np.ndarray:
    x = (x ^ (x >> 30)) * np.uint64(0xBF58476D1CE4E5B9)
    x = (x ^ (x >> 27)) * np.uint64(0x94D049BB133111EB)
    return x ^ (x >> 31)
