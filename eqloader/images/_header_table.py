"""The headers of many images, as arrays, and remembering them between epochs."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from jaxtyping import Bool, Int64, UInt32

from .._pixels.headers import Header, read_header
from .._pixels.jpeg import is_torn

# A row is (height, width, orientation, decoder). None of these is ever 0, so a row that
# was never written, or that another thread is still writing, can be told by its zeros.
_COLUMNS = 4
_FIRST_SIDEWAYS = 5  # EXIF orientations from this one up swap the height and the width
_PILLOW = 1
_DALI = 2
_MAX_REMEMBERED = 1 << 25  # samples, whose rows then take 256 MiB
_STAND_IN = Header((1, 1), 1, ordinary=False)  # for a broken image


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
