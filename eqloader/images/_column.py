"""One image field of one batch, between the reader and an engine."""

from collections import Counter
from collections.abc import Callable
from typing import Any

import numpy as np
from jaxtyping import Bool

from .._pixels import depth, files, jpeg
from .._sources.pictures import Picture, white_of_dtype
from ._faults import NoImageError
from ._header_table import HeaderReader
from ._recipe import Plan
from ._region import Region, decoded_region

_MAX_CHANNELS = 4
_GREY = 128  # stands in for a skipped image, alike on every topology


class ImageColumn:
    """The images of one field, with the size and the plan of each.

    Args:
        values: The column as it was read.
        indices: The dataset index of each row.
        header_reader: That of this field.
        report: Hears of each broken image's row. It raises, unless the row is skipped.

    Attributes:
        values: Each image, as a buffer of encoded bytes or as RGB pixels.
        encoded: Whether any of them is encoded.
        headers: What is known of each without decoding it.
        broken: The rows that have proved to hold no image.
        plan: The recipe's draws. It is set once all of a sample's sizes are known.
    """

    plan: Plan

    def __init__(
        self,
        values: np.ndarray,
        indices: np.ndarray,
        header_reader: HeaderReader,
        report: Callable[[int, Exception], None],
    ) -> None:
        self._report = report
        self.broken: set[int] = set()
        self.values: list[Any] = list(values)
        self._is_file = np.ones(len(values), bool)
        self._by_pillow = np.zeros(len(values), bool)
        if not set(map(type, self.values)) <= {bytes, memoryview}:
            self.values = [self._checked(*pair) for pair in enumerate(self.values)]
            self._is_file[:] = [not isinstance(v, np.ndarray) for v in self.values]
        self.encoded = bool(self._is_file.any())
        self.headers = header_reader.read(self.values, indices, self._fail)

    def _checked(self, row: int, value: Any) -> Any:
        try:
            return _file_or_pixels(value)
        except NoImageError as error:
            self._fail(row, error)
        return np.full((1, 1, 3), _GREY, np.uint8)

    def _fail(self, row: int, error: Exception) -> None:
        self._report(row, error)
        self.broken.add(row)

    def is_ordinary_jpeg(self, row: int) -> bool:
        start = self.values[row][: len(files.JPEG_START)]
        return self.headers[row].ordinary and start == files.JPEG_START

    def decoders(self, is_real: Bool[np.ndarray, " rows"]) -> Counter[str]:
        """How many of the real rows' files each decoder took, once all are decoded."""
        total = int(np.count_nonzero(is_real & self._is_file))
        pillow = int(np.count_nonzero(is_real & self._by_pillow))
        return Counter(dali=total - pillow, pillow=pillow)

    def region(self, row: int, partly: bool = False, reduction: int = 1) -> Region:
        """The planned region of an image, decoded by Pillow.

        With `partly`, an ordinary JPEG is decoded only down to the region's bottom, and
        `reduction` times smaller. That would hide damage in a file that DALI has failed
        at.
        """
        top, left = self.plan.start[row].tolist()
        height, width = self.plan.shape[row].tolist()
        value = self.values[row]
        if isinstance(value, np.ndarray):
            return Region(value[top : top + height, left : left + width])
        if row not in self.broken:
            self._by_pillow[row] = True
            header = self.headers[row]
            if not (partly and self.is_ordinary_jpeg(row)):
                reduction = 1
            elif header.orientation == files.UPRIGHT:
                value, rows = jpeg.top_rows(value, top + height)
                header = header._replace(stored=(rows, header.stored[1]))
            try:
                return decoded_region(
                    value, header, (top, left), (height, width), reduction
                )
            except Exception as error:  # Pillow's plugins raise all kinds
                self._fail(row, error)
        return Region(np.full((height, width, 3), _GREY, np.uint8))


def _file_or_pixels(value: Any) -> Any:
    encoded = files.as_encoded(value)
    if encoded is None:
        return _pixels(value)
    return encoded


def _pixels(value: Any) -> np.ndarray:
    """An image that is decoded already, as contiguous RGB.

    Raises:
        NoImageError: With a clause that says why it is none.
    """
    if not isinstance(value, np.ndarray):
        raise NoImageError(
            f"an image must be encoded bytes or pixels, but is a {type(value).__name__}"
            ". For a column of paths, use `eql.files`",
            is_array=False,
        )
    if not is_image_shape(value.shape):
        raise NoImageError(
            f"pixels must be in HW or HWC order, but have the shape {value.shape}"
        )
    pixels = np.asarray(value)
    white = white_of_dtype(pixels.dtype)
    if isinstance(value, Picture):
        white = value.white or white
        if value.palette is not None:
            pixels = value.palette[pixels]
    if white is None:
        raise NoImageError(f"its {pixels.dtype.name} levels {depth.NO_WHITE}")
    if pixels.dtype != np.uint8:
        pixels = depth.to_8_bits(pixels, white)
    pixels = np.atleast_3d(pixels)
    if pixels.shape[2] < 3:  # grey, perhaps with alpha
        pixels = pixels[..., :1].repeat(3, axis=2)
    return np.ascontiguousarray(pixels[..., :3])


def is_image_shape(shape: tuple[int, ...]) -> bool:
    is_hw = len(shape) == 2
    is_hwc = len(shape) == 3 and shape[2] <= _MAX_CHANNELS
    return (is_hw or is_hwc) and 0 not in shape
