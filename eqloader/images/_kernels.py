"""The loops over one image's pixels, on which every operation's NumPy form rests.

OpenCV's are up to ten times as fast as NumPy's and Pillow's. It is optional, since it
is large and its several distributions overwrite one another. Each kernel takes HWC
bytes, and never writes to them.
"""

import functools
from typing import Any

import numpy as np
from jaxtyping import Float, Shaped
from PIL import Image, ImageOps

from ._ops.base import WHITE, Pixels

Table = Shaped[np.ndarray, "channels 256"]  # the new value of each level


def to_bytes(values: np.ndarray) -> np.ndarray:
    return np.rint(values).clip(0, WHITE).astype(np.uint8)


class Kernels:
    """Those of NumPy and Pillow."""

    def mirrored(self, pixels: Pixels) -> Pixels:
        """Swap left and right."""
        flipped = np.empty_like(pixels)
        for channel in range(pixels.shape[2]):  # NumPy is slow on a short last axis
            flipped[..., channel] = pixels[:, ::-1, channel]
        return flipped

    def luma(self, pixels: Pixels) -> Pixels:
        """That of ITU-R 601, as one channel."""
        return np.asarray(Image.fromarray(pixels).convert("L"))[..., None]

    def mean(self, grey: Pixels) -> float:
        return float(grey.mean(dtype=np.float32))

    def histograms(self, pixels: Pixels) -> Shaped[np.ndarray, "3 256"]:
        return np.reshape(Image.fromarray(pixels).histogram(), (3, -1))

    def mixed(self, pixels: Pixels, matrix: Float[np.ndarray, "3 4"]) -> Pixels:
        """Multiply each `(red, green, blue, 1)` by a matrix."""
        numbers = tuple(matrix.ravel().tolist())
        return np.asarray(Image.fromarray(pixels).convert("RGB", numbers))

    def look_up(self, pixels: Pixels, table: Table, out: Pixels) -> Pixels:
        """Write each level's new value to `out`, which may lie in memory as CHW."""
        for channel, values in enumerate(table):
            values.take(pixels[..., channel], out=out[..., channel], mode="wrap")
        return out

    def blurred(self, pixels: Pixels, weights: Float[np.ndarray, " taps"]) -> Pixels:
        """Convolve along both axes with symmetric weights. The edges are reflected."""
        reach = len(weights) // 2
        margins = [(reach, reach), (reach, reach), (0, 0)]
        values = np.pad(pixels, margins, mode="reflect").astype(np.float32)
        for axis in (0, 1):
            windows = np.lib.stride_tricks.sliding_window_view(
                values, len(weights), axis
            )
            values = np.einsum("...k,k", windows, weights)
        return to_bytes(values)

    def sharpened(self, pixels: Pixels, weights: Float[np.ndarray, "3 3"]) -> Pixels:
        """Convolve with eight equal weights around a ninth. The edges are repeated."""
        around = np.pad(pixels, [(1, 1), (1, 1), (0, 0)], mode="edge").astype(np.uint16)
        by_rows = around[:-2] + around[1:-1] + around[2:]
        of_nine = by_rows[:, :-2] + by_rows[:, 1:-1] + by_rows[:, 2:]
        outer = weights[0, 0]
        return to_bytes(outer * of_nine + (weights[1, 1] - outer) * pixels)

    def warped(
        self, pixels: Pixels, matrix: Float[np.ndarray, "2 3"], method: str, fill: int
    ) -> Pixels:
        """Give each pixel the colour at `matrix @ (x, y, 1)`, or else `fill`."""
        # With a border, the edge is blended with the fill, as in DALI and torchvision.
        colour = (fill, fill, fill)
        image = Image.fromarray(pixels)
        warped = ImageOps.expand(image, 1, colour).transform(
            image.size,
            Image.Transform.AFFINE,
            (matrix + np.array([0, 0, 1])).ravel().tolist(),
            Image.Resampling[method.upper()],
            fillcolor=colour,
        )
        return np.asarray(warped)


class _OpenCv(Kernels):
    """The same in OpenCV, which drops an axis of one channel from its results."""

    def __init__(self, cv2: Any) -> None:
        self._cv2 = cv2

    def mirrored(self, pixels: Pixels) -> Pixels:
        return self._cv2.flip(pixels, 1).reshape(pixels.shape)

    def luma(self, pixels: Pixels) -> Pixels:
        return self._cv2.cvtColor(pixels, self._cv2.COLOR_RGB2GRAY)[..., None]

    def mean(self, grey: Pixels) -> float:
        return self._cv2.mean(grey)[0]

    def histograms(self, pixels: Pixels) -> Shaped[np.ndarray, "3 256"]:
        count = functools.partial(self._cv2.calcHist, [pixels])
        counts = [count([own], None, [WHITE + 1], (0, WHITE + 1)) for own in range(3)]
        return np.array(counts, np.int64).reshape(3, -1)

    def mixed(self, pixels: Pixels, matrix: Float[np.ndarray, "3 4"]) -> Pixels:
        return self._cv2.transform(pixels, matrix)

    def look_up(self, pixels: Pixels, table: Table, out: Pixels) -> Pixels:
        bits = f"i{table.itemsize}"  # it has no bfloat16, and only copies the values
        table, target = table.view(bits), out.view(bits)
        if len(table) > 1 and out.strides[1] > out.strides[2]:
            self._cv2.LUT(pixels, np.ascontiguousarray(table.T)[None], target)
        else:
            for channel, plane in enumerate(self._cv2.split(pixels)):
                self._cv2.LUT(plane, table[channel], target[..., channel])
        return out

    def blurred(self, pixels: Pixels, weights: Float[np.ndarray, " taps"]) -> Pixels:
        return self._cv2.sepFilter2D(pixels, -1, weights, weights).reshape(pixels.shape)

    def sharpened(self, pixels: Pixels, weights: Float[np.ndarray, "3 3"]) -> Pixels:
        edges = self._cv2.BORDER_REPLICATE
        return self._cv2.filter2D(pixels, -1, weights, borderType=edges)

    def warped(
        self, pixels: Pixels, matrix: Float[np.ndarray, "2 3"], method: str, fill: int
    ) -> Pixels:
        cv2 = self._cv2
        # OpenCV counts from the centre of the first pixel, and we from its corner.
        centred = matrix.astype(np.float64)
        centred[:, 2] += (centred[:, 0] + centred[:, 1] - 1) / 2
        flags = cv2.INTER_NEAREST if method == "nearest" else cv2.INTER_LINEAR
        return cv2.warpAffine(
            pixels,
            centred,
            pixels.shape[1::-1],
            flags=flags | cv2.WARP_INVERSE_MAP,
            borderValue=(fill, fill, fill),
        )


@functools.cache
def kernels() -> Kernels:
    """The fastest that are installed."""
    try:
        import cv2
    except ImportError:
        return Kernels()
    return _OpenCv(cv2)
