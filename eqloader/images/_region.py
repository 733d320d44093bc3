"""The decoded pixels that an image's views need, at full size or reduced."""

from typing import NamedTuple

import numpy as np
from jaxtyping import Int, UInt8

from .._pixels import files
from .._pixels.headers import Header
from ._ops.base import Size, Window
from ._recipe import Plan

Rgb = UInt8[np.ndarray, "height width 3"]

_LARGEST_REDUCTION = 8  # a JPEG can be decoded at 1/2, 1/4 and 1/8 of its size
_LEAST_OVERSAMPLING = 2  # decoded pixels to an output pixel, along each axis
# The orientations that reverse the upright image's rows, and its columns.
_REVERSING = ({3, 4, 7, 8}, {2, 3, 6, 7})


class Region(NamedTuple):
    """The planned region of an upright image.

    Attributes:
        pixels: Each covers a square of the image.
        reduction: The side of that square.
        margin: How far above the region they begin, and how far to its left.
    """

    pixels: Rgb
    reduction: int = 1
    margin: tuple[int, int] = (0, 0)

    def under(self, window: Window, row: int) -> tuple[Rgb, list[float], list[float]]:
        """The pixels that a window sees, and the corners of its box within those."""
        parts = [part[row].tolist() for part in window[:4]]
        cuts = []
        lows = []
        highs = []
        for margin, start, length, low, high in zip(self.margin, *parts, strict=True):
            first, before = divmod(margin + start, self.reduction)
            count = -(-(before + length) // self.reduction)
            cuts.append(slice(first, first + count))
            lows.append((before + low) / self.reduction)
            highs.append((before + high) / self.reduction)
        return self.pixels[*cuts], lows, highs


def reductions(plan: Plan) -> Int[np.ndarray, " batch"]:
    """How many times smaller each image may be decoded: 1, 2, 4 or 8."""
    windows = [view.window for view in plan.views]
    steps = [(window.high - window.low) / window.scaled for window in windows]
    most = np.min(steps, axis=(0, 2)) / _LEAST_OVERSAMPLING
    return 2 ** np.log2(most.clip(1, _LARGEST_REDUCTION)).astype(int)


def decoded_region(
    file: files.Encoded, header: Header, start: Size, shape: Size, reduction: int
) -> Region:
    """Decode a file with Pillow. Only a JPEG takes a `reduction`."""
    at_least = min(header.size) // reduction if reduction > 1 else None
    image = files.load(file, header.orientation, at_least)
    if (image.height, image.width) == header.size:  # as when it has had to be mended
        reduction = 1

    firsts = []
    ends = []
    margin = []
    for axis, reversing in enumerate(_REVERSING):
        place = start[axis]
        if header.orientation in reversing:  # the pixel that overhangs comes first
            place += -header.size[axis] % reduction
        firsts.append(place // reduction)
        ends.append(-(-(place + shape[axis]) // reduction))
        margin.append(place % reduction)
    image = image.crop((firsts[1], firsts[0], ends[1], ends[0]))
    return Region(np.asarray(files.to_rgb(image)), reduction, (margin[0], margin[1]))
