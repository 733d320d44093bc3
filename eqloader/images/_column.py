"""One image field of one batch, between the reader and an engine."""

from collections.abc import Callable
from typing import Any

import numpy as np
from PIL import Image

from .._pixels import files
from .._sources.columns import Paletted
from ._header_table import HeaderReader
from ._recipe import Recipe

_GREY = (128, 128, 128)  # stands in for a skipped image, alike on every topology


class ImageColumn:
    """The images of one field, with the size and the plan of each.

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
        if isinstance(error, MemoryError):
            raise error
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
            except Exception as error:
                self._fail(row, error)
        return Image.new("RGB", (width, height), _GREY)


def _file_or_pixels(value: Any) -> Any:
    encoded = files.as_encoded(value)
    return _pixels(value) if encoded is None else encoded


def _pixels(value: Any) -> np.ndarray:
    """An image that is decoded already, as contiguous RGB."""
    check_pixels(getattr(value, "dtype", type(value).__name__), np.shape(value))
    if isinstance(value, Paletted) and value.palette is not None:
        value = value.palette[np.asarray(value)]
    pixels = np.atleast_3d(value)
    pixels = (
        pixels[..., :3] if pixels.shape[2] > 2 else pixels[..., :1].repeat(3, axis=2)
    )
    return np.ascontiguousarray(pixels)


def check_pixels(dtype: Any, shape: tuple[int, ...]) -> None:
    channels = shape[2] if len(shape) == 3 else 1
    if str(dtype) != "uint8" or len(shape) not in (2, 3) or channels > 4 or 0 in shape:
        raise TypeError(
            "An image must be encoded bytes, or uint8 pixels in HW or HWC order, but "
            f"is {dtype} with shape {shape}. Read files into bytes in `preprocess`, "
            "and use `eqloader.transforms` for other dtypes."
        )
