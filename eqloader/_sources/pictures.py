"""Pillow's images as arrays, with what their numbers mean."""

from typing import Any, SupportsIndex

import numpy as np
from jaxtyping import UInt8
from PIL import Image

WHITE_OF_16_BITS = 65535

_MODES_TO_CONVERT = ("CMYK", "YCbCr", "LAB", "HSV", "PA")
_PALETTE_SHAPE = (256, 3)
_BITS_TAG = 258


class Picture(np.ndarray):
    """Numbers that are classes or values in a map, and need more to be an image.

    Attributes:
        palette: The colour of each number, if there is a palette.
        white: The brightest level, if the dtype does not tell it.
    """

    palette: UInt8[np.ndarray, "256 3"] | None
    white: int | None

    def __array_finalize__(self, source: np.ndarray | None) -> None:
        self.palette = getattr(source, "palette", None)
        self.white = getattr(source, "white", None)

    def __reduce_ex__(self, protocol: SupportsIndex) -> tuple[Any, ...]:
        return _picture, (np.asarray(self), self.palette, self.white)


def _picture(
    numbers: np.ndarray, palette: np.ndarray | None, white: int | None
) -> Picture:
    picture = numbers.view(Picture)
    picture.palette = palette
    picture.white = white
    return picture


def palette_of(digits: str) -> UInt8[np.ndarray, "256 3"]:
    """The colours that a field's meaning holds as hex digits."""
    return np.frombuffer(bytes.fromhex(digits), np.uint8).reshape(_PALETTE_SHAPE)


def with_palette(indices: np.ndarray, digits: str) -> Picture:
    return _picture(indices, palette_of(digits), None)


def from_pillow(image: Image.Image) -> np.ndarray:
    """A copy of the pixels."""
    if image.mode in _MODES_TO_CONVERT:
        image = image.convert("RGB")
    numbers = np.asarray(image)
    if image.mode == "P":
        palette = np.resize(np.array(image.getpalette(), np.uint8), _PALETTE_SHAPE)
        return _picture(numbers, palette, None)
    white = white_of(image)
    if white is None or white == white_of_dtype(numbers.dtype):
        return numbers
    return _picture(numbers, None, white)


def white_of(image: Image.Image) -> int | None:
    """The brightest level of an image as it was opened, if there is an agreed one."""
    if image.mode.startswith("I;16"):
        if image.format == "TIFF":
            return 2 ** tiff_bits(image) - 1
        return WHITE_OF_16_BITS
    if image.mode == "I" and image.format in ("PNG", "PPM"):  # those have 16 bits
        return WHITE_OF_16_BITS
    if image.mode in ("I", "F"):
        return None
    if image.mode == "1":
        return 1
    return 255


def white_of_dtype(dtype: np.dtype) -> int | None:
    if dtype.kind == "b":
        return 1
    if dtype.kind == "u" and dtype.itemsize <= 2:
        return int(np.iinfo(dtype).max)
    return None


def tiff_bits(image: Any) -> int:
    """The bits of one channel, as the file declares them."""
    return max(image.tag_v2.get(_BITS_TAG, (1,)))
