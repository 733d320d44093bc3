"""A CRC-32 for each page of an array, with which a part of it can be checked.

They are in a file beside the array's data. That is read in parts too, so each of its
own pages ends with a CRC-32 of the rest, which starts from the page's number.
"""

import zlib

from ..pages import CRC, PAGE_BYTES, Bytes, Pages, crcs_of, page_count

FILE = "pages.crc32"

_PER_PAGE = PAGE_BYTES // CRC.itemsize - 1
_FULL_BYTES = _PER_PAGE * CRC.itemsize


class Encoder:
    """Turns an array's bytes, as they come, into those of its file of checksums."""

    def __init__(self) -> None:
        self._waiting = b""
        self._pages = 0

    def add(self, contents: Bytes) -> bytes:
        """Take whole pages, or the array's end."""
        crcs = self._waiting + crcs_of(contents).tobytes()
        full = len(crcs) - len(crcs) % _FULL_BYTES
        self._waiting = crcs[full:]
        starts = range(0, full, _FULL_BYTES)
        return b"".join(self._sealed(crcs[at : at + _FULL_BYTES]) for at in starts)

    def finish(self) -> bytes:
        return self._sealed(self._waiting) if self._waiting else b""

    def _sealed(self, crcs: bytes) -> bytes:
        self._pages += 1
        return crcs + _seal(crcs, self._pages - 1)


def are_sealed(contents: bytes, offset: int) -> bool:
    """Whether some pages of the file of checksums, from `offset` on, are intact."""
    for at in range(0, len(contents), PAGE_BYTES):
        page = contents[at : at + PAGE_BYTES]
        crcs = page[: -CRC.itemsize]
        if crcs + _seal(crcs, (offset + at) // PAGE_BYTES) != page:
            return False
    return True


def places_of(pages: Pages) -> Pages:
    """Where the CRCs of these pages are, if the file of checksums is read as CRCs."""
    return pages + pages // _PER_PAGE


def file_size(array_bytes: int) -> int:
    """The size of the file of checksums. An array of one page has none."""
    pages = page_count(array_bytes)
    if pages <= 1:
        return 0
    return (pages + -(-pages // _PER_PAGE)) * CRC.itemsize


def _seal(crcs: bytes, number: int) -> bytes:
    return zlib.crc32(crcs, number).to_bytes(CRC.itemsize, "little")
