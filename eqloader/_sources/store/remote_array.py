"""One of a store's arrays at a URL, whose pages are checked as they are fetched."""

import contextlib
import hashlib
import math
from collections.abc import Iterator, Sequence
from functools import partial

import numpy as np

from ..._core.fields import FieldType
from ..._core.pool import Pool
from ..base import Indices, Lengths
from ..column_tree import Column
from ..cuts import Cuts
from ..gather import copied
from ..remote.cache import Cache
from ..remote.file import PAGE_BYTES, Check, RemoteFile, Span
from ..remote.server import BadReply, Server
from . import manifest, page_checksums
from .arrays import DATA, EMPTY_DATA, ArrayEntry, size_in_bytes
from .manifest import Part
from .page_checksums import Bytes
from .stored import StoredArray

_WRONG = "the bytes do not match their checksum. Run `eqloader verify` on the store"


class RemoteArray(StoredArray):
    """The array with the path `name` in the folder of `part`, on a server."""

    def __init__(
        self, server: Server, cache: Cache, part: Part, name: str, entry: ArrayEntry
    ) -> None:
        super().__init__(entry)
        folder = f"{part['data']}/{name}"
        self._label = server.label
        self._nbytes = max(size_in_bytes(entry), len(EMPTY_DATA))
        file = partial(RemoteFile, server, cache, version=entry["sha256"])
        self._data = file(f"{folder}/{DATA}", self._nbytes, checker=self._checks)
        self._checksums = file(
            f"{folder}/{page_checksums.FILE}",
            page_checksums.file_size(self._nbytes),
            checker=_seal_checks,
        )
        self._has_checksums = part.get("page_checksums") and self._nbytes > PAGE_BYTES

    def rows(self, indices: Indices, pool: Pool) -> np.ndarray:
        values, _ = self.located(*self.spans_of(indices), pool)
        return values.reshape(len(indices), *self.shape[1:])

    def spans_of(self, indices: Indices) -> tuple[Indices, Indices]:
        row_size = math.prod(self.shape[1:])
        starts = indices.astype(np.int64) * row_size
        return starts, starts + row_size

    def located(
        self, starts: Indices, stops: Indices, pool: Pool
    ) -> tuple[np.ndarray, Indices]:
        width = self.dtype.itemsize
        with self._explaining():
            contents = self._data.read(starts * width, stops * width, pool)
        sizes = stops - starts
        return contents.view(self.dtype), np.cumsum(sizes) - sizes

    def fetch(self, starts: Indices, stops: Indices, pool: Pool) -> float:
        width = self.dtype.itemsize
        return self._data.fetch(starts * width, stops * width, pool)

    def _pieces(self) -> Iterator[Bytes]:
        with self._explaining():
            yield from self._data.uncached()

    def _page_checksums(self) -> Iterator[Bytes]:
        if self._has_checksums:
            with self._explaining():
                yield from self._checksums.uncached()

    def _checks(self, spans: Sequence[Span], run: Pool) -> list[Check]:
        if not self._has_checksums:
            return [self._check_whole] * len(spans)
        pages = [np.arange(*span, PAGE_BYTES) // PAGE_BYTES for span in spans]
        starts = page_checksums.places_of(np.concatenate(pages))
        stops = starts + page_checksums.CRC.itemsize
        crcs = self._checksums.read(starts, stops, run).view(page_checksums.CRC)
        by_span = np.split(crcs, np.cumsum([len(own) for own in pages])[:-1])
        return [partial(_check_pages, expected) for expected in by_span]

    def _check_whole(self, contents: bytes) -> None:
        """The manifest's checksum can judge a reply only if that is the whole array."""
        is_whole = len(contents) == self._nbytes
        if is_whole and hashlib.sha256(contents).hexdigest() != self.entry["sha256"]:
            raise BadReply(_WRONG)

    @contextlib.contextmanager
    def _explaining(self) -> Iterator[None]:
        try:
            yield
        except FileNotFoundError as error:
            raise manifest.DamagedStoreError(
                f"The store at {self._label} has been overwritten since it was opened, "
                f"or is damaged. Open it again. {error}"
            ) from None


def _check_pages(expected: np.ndarray, contents: bytes) -> None:
    if not np.array_equal(page_checksums.crcs_of(contents), expected):
        raise BadReply(_WRONG)


def _seal_checks(spans: Sequence[Span], run: Pool) -> list[Check]:
    return [partial(_check_seals, start) for start, _ in spans]


def _check_seals(offset: int, contents: bytes) -> None:
    if not page_checksums.are_sealed(contents, offset):
        raise BadReply(_WRONG)


class RemoteRows(Column):
    """A field of one shape, at a URL."""

    _is_remote = True

    def __init__(self, array: RemoteArray) -> None:
        self._array = array

    def __len__(self) -> int:
        return self._array.shape[0]

    def _read(self, indices: Indices, pool: Pool) -> np.ndarray:
        return self._array.rows(indices, pool)

    def _cut(self, indices: Indices, cuts: Cuts, pool: Pool) -> np.ndarray:
        starts, stops = self._spans(indices, cuts)
        values, places = self._array.located(starts, stops, pool)
        parts = zip(np.split(values, places[1:]), cuts.lengths().tolist(), strict=True)
        arrays = [part.reshape(n, *self._array.shape[2:]) for part, n in parts]
        return copied(cuts.from_first_row().out_of(arrays))

    def _fetch(self, indices: Indices, cuts: Cuts | None, pool: Pool) -> float:
        return self._array.fetch(*self._spans(indices, cuts), pool)

    def _spans(self, indices: Indices, cuts: Cuts | None) -> tuple[Indices, Indices]:
        starts, stops = self._array.spans_of(indices)
        if cuts is None:
            return starts, stops
        return cuts.spans(starts, math.prod(self._array.shape[2:]))

    def _lengths(self, axis: int) -> Lengths | None:
        if len(self._array.shape) <= axis + 1:
            return None
        return np.broadcast_to(self._array.shape[axis + 1], len(self))

    def _type(self) -> FieldType:
        return FieldType(self._array.dtype, self._array.shape[1:])
