"""One image field of one batch, between the reader and an engine."""

from collections.abc import Callable
from typing import Any

import numpy as np
from PIL import Image

from .._sources.columns import Paletted
from . import _files
from ._files import Header
from ._recipe import Recipe

_GREY = (128, 128, 128)  # stands in for a skipped image, alike on every topology


class ImageColumn:
    """Knows each image's size and plan, and can hand it over in any engine's form."""

    def __init__(
        self,
        values: np.ndarray,
        recipe: Recipe,
        seeds: np.ndarray | None,
        max_pixels: int,
        exif: bool,
        report: Callable[[int, Exception], None],
    ) -> None:
        self._report, self._broken = report, set()
        self._values: list[Any] = [_files.as_encoded(value) for value in values]
        self.encoded = any(value is not None for value in self._values)
        self.headers: list[Header] = []
        for row, data in enumerate(self._values):
            if data is None:
                self._values[row] = pixels = _pixels(values[row])
                self.headers.append(Header(pixels.shape[:2], 1, False))
                continue
            try:
                self.headers.append(_files.read_header(data, max_pixels, exif))
            except Exception as error:
                self._fail(row, error)
                self.headers.append(Header((1, 1), 1, False))
        sizes = np.array([header.size for header in self.headers], np.int64)
        self.plan = recipe.plan(sizes, seeds)

    def _fail(self, row: int, error: Exception) -> None:
        if isinstance(error, MemoryError):
            raise error
        self._report(row, error)
        self._broken.add(row)

    def region(self, row: int) -> Image.Image:
        """The planned region of an image, decoded by Pillow."""
        top, left = self.plan.start[row].tolist()
        height, width = self.plan.shape[row].tolist()
        value = self._values[row]
        if isinstance(value, np.ndarray):
            return Image.fromarray(value[top : top + height, left : left + width])
        if row not in self._broken:
            try:
                image = _files.load(value, self.headers[row].orientation)
                return _files.to_rgb(
                    image.crop((left, top, left + width, top + height))
                )
            except Exception as error:
                self._fail(row, error)
        return Image.new("RGB", (width, height), _GREY)

    def for_dali(self, row: int, trust: bool = True) -> tuple[np.ndarray, np.ndarray]:
        """What DALI is to read, and the corner of the planned region within it."""
        value, start = self._values[row], self.plan.start[row]
        if not self.encoded:
            return value, start
        if not (trust and self.headers[row].ordinary):
            value, start = _files.to_bitmap(self.region(row)), np.zeros_like(start)
        return np.frombuffer(value, np.uint8), start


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
