"""One image field of one batch, between the reader and an engine."""

from collections import Counter
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from jaxtyping import Bool, Int64, UInt32

from .._pixels import files, jpeg
from .._pixels.files import NO_WHITE, to_8_bits
from .._pixels.headers import Header, read_header
from .._pixels.jpeg import is_torn
from .._sources.pictures import Picture, white_of_dtype
from ._faults import NoImageError
from ._recipe import Plan
from ._region import Region, decoded_region

# A row is (height, width, orientation, decoder). None of these is ever 0, so a row that
# was never written, or that another thread is still writing, can be told by its zeros.
_COLUMNS = 4
_FIRST_SIDEWAYS = 5  # EXIF orientations from this one up swap the height and the width
_PILLOW = 1
_DALI = 2
_MAX_REMEMBERED = 1 << 25  # samples, whose rows then take 256 MiB
_STAND_IN = Header((1, 1), 1, ordinary=False)  # for a broken image
_MAX_CHANNELS = 4
_GREY = 128  # stands in for a skipped image, alike on every topology


class HeaderTable:
    """The headers of one column of images."""

    def __init__(self, table: UInt32[np.ndarray, "batch 4"]) -> None:
        self._table = table

    def __len__(self) -> int:
        return len(self._table)

    def __getitem__(self, row: int) -> Header:
        height, width, orientation, decoder = self._table[row].tolist()
        return Header((height, width), orientation, decoder == _DALI)

    @property
    def sizes(self) -> Int64[np.ndarray, "batch 2"]:
        """The height and the width of each upright image."""
        sizes = self._table[:, :2].astype(np.int64)
        sideways = np.flatnonzero(self._table[:, 2] >= _FIRST_SIDEWAYS)
        sizes[sideways] = sizes[sideways, ::-1]
        return sizes

    @property
    def ordinary(self) -> Bool[np.ndarray, " batch"]:
        return self._table[:, 3] == _DALI


class HeaderReader:
    """Reads the headers of one field, and keeps those that cannot change.

    Args:
        max_pixels: A larger image is broken.
        exif: Whether orientations count.
        length: The dataset's length, if an index always gives the same read-only
            buffer. With `None`, nothing is kept.
        thorough: Whether to search each JPEG for damage, which makes it not ordinary.
    """

    def __init__(
        self, max_pixels: int, exif: bool, length: int | None, thorough: bool = False
    ) -> None:
        self._thorough = thorough
        self._max_pixels = max_pixels
        self._exif = exif
        self._length = length
        self._known: np.ndarray | None = None  # made when the first file comes

    def read(
        self,
        values: Sequence[Any],
        indices: np.ndarray,
        fail: Callable[[int, Exception], None],
    ) -> HeaderTable:
        """The headers of files or pixels. `fail` hears of each broken file's row."""
        if self._known is None:
            table = np.zeros((len(values), _COLUMNS), np.uint32)
        else:
            table = self._known.take(indices, axis=0).astype(np.uint32)
        if table.all():
            return HeaderTable(table)

        unknown = np.flatnonzero(~table.all(axis=1)).tolist()
        numbers = []
        lasting = []
        for row in unknown:
            value = values[row]
            if isinstance(value, np.ndarray):
                header = Header(value.shape[:2], 1, ordinary=False)
            else:
                try:
                    header = read_header(value, self._max_pixels, self._exif)
                except Exception as error:  # Pillow's plugins raise all kinds
                    fail(row, error)
                    header = _STAND_IN
                else:
                    if self._thorough and header.ordinary and is_torn(value):
                        header = header._replace(ordinary=False)
                    if _cannot_change(value):
                        lasting.append(row)
            decoder = _DALI if header.ordinary else _PILLOW
            numbers += *header.stored, header.orientation, decoder
        table[unknown] = np.array(numbers, np.uint32).reshape(-1, _COLUMNS)
        self._remember(indices[lasting], table[lasting])
        return HeaderTable(table)

    def _remember(self, indices: np.ndarray, table: np.ndarray) -> None:
        if self._length is None or self._length > _MAX_REMEMBERED or not len(indices):
            return
        if self._known is None:
            self._known = np.zeros((self._length, _COLUMNS), np.uint16)
        fits = (table <= np.iinfo(np.uint16).max).all(axis=1)
        self._known[indices[fits]] = table[fits]


def _cannot_change(file: Any) -> bool:
    """`np.bytes_` does not count: it is a copy out of an array or a file, which may."""
    return type(file) is bytes or (isinstance(file, memoryview) and file.readonly)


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
            f"pixels must be in HW or HWC order, but have the shape {value.shape}. "
            "For a stack of them, use the role 'frames'"
        )
    pixels = np.asarray(value)
    white = white_of_dtype(pixels.dtype)
    if isinstance(value, Picture):
        white = value.white or white
        if value.palette is not None:
            pixels = value.palette[pixels]
    if white is None:
        raise NoImageError(f"its {pixels.dtype.name} levels {NO_WHITE}")
    if pixels.dtype != np.uint8:
        pixels = to_8_bits(pixels, white)
    pixels = np.atleast_3d(pixels)
    if pixels.shape[2] < 3:  # grey, perhaps with alpha
        pixels = pixels[..., :1].repeat(3, axis=2)
    return np.ascontiguousarray(pixels[..., :3])


def is_image_shape(shape: tuple[int, ...]) -> bool:
    is_hw = len(shape) == 2
    is_hwc = len(shape) == 3 and shape[2] <= _MAX_CHANNELS
    return (is_hw or is_hwc) and 0 not in shape
