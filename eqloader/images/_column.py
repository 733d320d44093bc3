"""One image field of one batch, between the reader and an engine."""

from collections.abc import Callable
from typing import Any

import numpy as np
from PIL import Image

from .._pixels import files
from .._sources.columns import Paletted
from ._header_table import HeaderReader
from ._recipe import Recipe

_MAX_CHANNELS = 4
_GREY = (128, 128, 128)  # stands in for a skipped image, alike on every topology


class ImageColumn:
    """The images of one field, with the size and the plan of each.

    Args:
        values: The column as it was read.
        indices: The dataset index of each row.
        seeds: Each row's seed, or `None` without a key.
        recipe: The operations.
        header_reader: That of this field.
        report: Hears of each broken image's row. It raises, unless the row is skipped.

    Attributes:
        values: Each image, as a buffer of encoded bytes or as RGB pixels.
        encoded: Whether any of them is encoded.
        headers: What is known of each without decoding it.
        plan: The recipe's draws for them.
    """

    def __init__(
        self,
        values: np.ndarray,
        indices: np.ndarray,
        seeds: np.ndarray | None,
        recipe: Recipe,
        header_reader: HeaderReader,
        report: Callable[[int, Exception], None],
    ) -> None:
        self._report = report
        self._broken: set[int] = set()
        self.values: list[Any] = list(values)
        self.encoded = True
        if not set(map(type, self.values)) <= {bytes, memoryview}:
            self.values = [_file_or_pixels(value) for value in self.values]
            self.encoded = not all(isinstance(v, np.ndarray) for v in self.values)
        self.headers = header_reader.read(self.values, indices, self._fail)
        self.plan = recipe.plan(self.headers.sizes, seeds)

    def _fail(self, row: int, error: Exception) -> None:
        self._report(row, error)
        self._broken.add(row)

    def region(self, row: int) -> Image.Image:
        """The planned region of an image, decoded by Pillow."""
        top, left = self.plan.start[row].tolist()
        height, width = self.plan.shape[row].tolist()
        value = self.values[row]
        if isinstance(value, np.ndarray):
            return Image.fromarray(value[top : top + height, left : left + width])
        if row not in self._broken:
            try:
                image = files.load(value, self.headers[row].orientation)
                return files.to_rgb(image.crop((left, top, left + width, top + height)))
            except Exception as error:  # Pillow's plugins raise all kinds
                self._fail(row, error)
        return Image.new("RGB", (width, height), _GREY)


def _file_or_pixels(value: Any) -> Any:
    encoded = files.as_encoded(value)
    if encoded is None:
        return _pixels(value)
    return encoded


def _pixels(value: Any) -> np.ndarray:
    """An image that is decoded already, as contiguous RGB."""
    check_pixels(getattr(value, "dtype", type(value).__name__), np.shape(value))
    if isinstance(value, Paletted) and value.palette is not None:
        value = value.palette[np.asarray(value)]
    pixels = np.atleast_3d(value)
    if pixels.shape[2] < 3:  # grey, perhaps with alpha
        pixels = pixels[..., :1].repeat(3, axis=2)
    return np.ascontiguousarray(pixels[..., :3])


def check_pixels(dtype: np.dtype | str, shape: tuple[int, ...]) -> None:
    is_hw = len(shape) == 2
    is_hwc = len(shape) == 3 and shape[2] <= _MAX_CHANNELS
    if str(dtype) != "uint8" or not (is_hw or is_hwc) or 0 in shape:
        raise TypeError(
            "An image must be encoded bytes, or uint8 pixels in HW or HWC order, but "
            f"is {dtype} with shape {shape}. Read files into bytes in `preprocess`, "
            "and use `eqloader.transforms` for other dtypes."
        )
