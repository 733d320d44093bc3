"""One of a store's arrays as it is read, wherever it lies."""

import abc
import hashlib
import math
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from ..._core.pool import Pool
from ..base import Indices
from ..gather import gather
from ..remote.file import PIECE_BYTES
from . import page_checksums
from .arrays import EMPTY_DATA, ArrayEntry, checked_dtype, open_array
from .page_checksums import Bytes


class StoredArray(abc.ABC):
    """An array. Spans count its elements, as if it were flat."""

    def __init__(self, entry: ArrayEntry) -> None:
        self.entry = entry
        self.dtype = checked_dtype(entry)
        self.shape = tuple(entry["shape"])
        self.size = math.prod(self.shape)

    @abc.abstractmethod
    def rows(self, indices: Indices, pool: Pool) -> np.ndarray:
        """A copy of `array[indices]`."""

    @abc.abstractmethod
    def located(
        self, starts: Indices, stops: Indices, pool: Pool
    ) -> tuple[np.ndarray, Indices]:
        """A flat array that holds the spans, and where each starts in that."""

    def fetch(self, starts: Indices, stops: Indices, pool: Pool) -> float:
        """Bring spans into the cache, if there is one. Return their share of it."""
        return 0.0

    @abc.abstractmethod
    def _pieces(self) -> Iterator[Bytes]:
        """The bytes of its file, in whole pages up to the last, and from no cache."""

    @abc.abstractmethod
    def _page_checksums(self) -> Iterator[Bytes]:
        """The same for its file of checksums. That need not exist."""

    def is_intact(self) -> bool:
        """Read every byte, and compare it with the checksums."""
        data_hash = hashlib.sha256()
        expected = hashlib.sha256()
        encoder = page_checksums.Encoder()
        for piece in self._pieces():
            data_hash.update(piece)
            expected.update(encoder.add(piece))
        expected.update(encoder.finish())

        found = hashlib.sha256()
        has_checksums = False
        for piece in self._page_checksums():
            found.update(piece)
            has_checksums = True
        if has_checksums and found.digest() != expected.digest():
            return False
        return data_hash.hexdigest() == self.entry["sha256"]


class MappedArray(StoredArray):
    """An array on a local disk.

    Raises:
        ValueError: With the rest of a sentence that starts with the field's name.
    """

    def __init__(self, folder: Path, entry: ArrayEntry) -> None:
        super().__init__(entry)
        self.array = open_array(folder, entry)
        self._folder = folder

    def rows(self, indices: Indices, pool: Pool) -> np.ndarray:
        return gather(self.array, indices, pool)

    def located(
        self, starts: Indices, stops: Indices, pool: Pool
    ) -> tuple[np.ndarray, Indices]:
        return self.array.reshape(-1), starts

    def _pieces(self) -> Iterator[Bytes]:
        contents = memoryview(EMPTY_DATA)
        if self.size > 0:
            contents = self.array.reshape(-1).view(np.uint8).data
        for start in range(0, len(contents), PIECE_BYTES):
            yield contents[start : start + PIECE_BYTES]

    def _page_checksums(self) -> Iterator[Bytes]:
        try:
            with open(self._folder / page_checksums.FILE, "rb") as file:
                yield file.read(PIECE_BYTES)  # an empty file counts too
                yield from iter(lambda: file.read(PIECE_BYTES), b"")
        except FileNotFoundError:
            return
