"""Byte ranges on the local disk, which the processes of a host share.

A file's bytes are cut into cells, and each cell has a folder. In it, each range that
was fetched is a file whose name has its place and its CRC-32. Such an extent appears by
a rename and never changes, so readers need no lock, and a kill leaves nothing in part.
"""

import bisect
import contextlib
import os
import re
import threading
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import numpy as np

from ..._core.checks import local_path, whole_number
from ..._core.maps import mapped

CELL_BYTES = 1 << 23
DEFAULT_SIZE = 1 << 33

_OWN_FOLDER = "eqloader-ranges"  # nothing outside it is ever removed
_EXTENT_NAME = re.compile("[0-9a-f]{12}-[0-9a-f]{12}-[0-9a-f]{8}")
# What comes of a folder that is removed as it is used. `mkdir` can raise either.
_CLEARED = (FileNotFoundError, FileExistsError)
_LEAST_SIZE = 1 << 14
_DISK_BLOCK = 4096
_AFTER_EVICTION = 0.9  # the share of the size that is still in use
_MAX_LISTINGS = 1 << 13
_MAX_CHECKED = 1 << 18


class Extent(NamedTuple):
    """A file of the cache, with the bytes from `start` to `stop` of a remote one."""

    start: int
    stop: int
    crc: int
    path: str


class Piece(NamedTuple):
    """Some bytes of a remote file, and the extent that has them, if any does."""

    start: int
    stop: int
    extent: Extent | None


class Cache:
    """The extents that were wanted least recently make room for new ones.

    Args:
        folder: Where to keep them. By default, the user's folder for caches.
        size: The most bytes on the disk.
    """

    def __init__(self, folder: str | os.PathLike[str] | None, size: int | None) -> None:
        if folder is None:
            folder = os.environ.get("XDG_CACHE_HOME") or "~/.cache"
        if size is None:
            size = DEFAULT_SIZE
        self.size = whole_number("cache_size", size, low=_LEAST_SIZE, high=2**63)
        self._folder = local_path(folder).absolute()
        if self._folder.is_file():
            raise NotADirectoryError(
                f"`cache` must be a folder, but {folder} is a file."
            )
        self._root = self._folder / _OWN_FOLDER
        self._listings: dict[str, list[Extent]] = {}  # sorted, by the cell's folder
        self._checked: set[str] = set()
        self._writing = threading.Lock()

    def __reduce__(self) -> tuple[type, tuple[Path, int]]:
        return Cache, (self._folder, self.size)

    def pieces(self, key: str, start: int, stop: int) -> list[Piece]:
        """Cut a range within one cell of the file `key` into extents and gaps."""
        cell = self._cell(key, start)
        pieces = list(_cut(self._listings.get(cell, []), start, stop))
        if all(piece.extent for piece in pieces):
            return pieces
        return list(_cut(self._list(cell), start, stop))

    def read(self, extent: Extent) -> memoryview | None:
        """A map of an extent, unless it has been evicted or damaged."""
        size = extent.stop - extent.start
        with contextlib.suppress(*_CLEARED):
            if os.path.getsize(extent.path) == size:
                contents = mapped(extent.path, np.dtype(np.uint8), (size,)).data
                if self._is_intact(extent, contents):
                    return contents
            with self._locked():
                os.unlink(extent.path)
        self._forget(extent)
        return None

    def keep(self, extent: Extent) -> bool:
        """Mark an extent as just wanted. The result says whether it is still there."""
        try:
            os.utime(extent.path)
        except FileNotFoundError:
            self._forget(extent)
            return False
        return True

    def put(self, key: str, start: int, contents: bytes) -> None:
        """Add some bytes within one cell, unless they exceed the whole cache."""
        cell = self._cell(key, start)
        crc = _crc_of(contents)
        path = f"{cell}/{start:012x}-{start + len(contents):012x}-{crc:08x}"
        cost = _on_disk(len(contents))
        if cost + _DISK_BLOCK > self.size:
            return
        with contextlib.suppress(*_CLEARED), self._locked() as ledger:
            # The ledger is raised first, so a kill can only leave it too high.
            used = _read_ledger(ledger)
            if used is None or used + cost + _DISK_BLOCK > self.size:
                used = self._evict(
                    int(self.size * _AFTER_EVICTION) - cost - _DISK_BLOCK
                )
            if not os.path.isdir(cell):
                cost += _DISK_BLOCK
            os.pwrite(ledger, (used + cost).to_bytes(8, "little"), 0)
            os.makedirs(cell, exist_ok=True)
            incoming = self._root / "incoming"
            try:
                incoming.write_bytes(contents)
            except OSError as error:
                error.add_note("Lower `cache_size`, or put `cache` on a larger disk.")
                raise
            incoming.replace(path)
        self._note_intact(path)

    def _cell(self, key: str, offset: int) -> str:
        return f"{self._root}/{key}-{offset // CELL_BYTES:x}"

    def _list(self, cell: str) -> list[Extent]:
        try:
            names = sorted(filter(_EXTENT_NAME.fullmatch, os.listdir(cell)))
        except FileNotFoundError:
            return []
        extents = [_extent(cell, name) for name in names]
        if len(self._listings) > _MAX_LISTINGS:
            self._listings.clear()
        self._listings[cell] = extents
        return extents

    def _forget(self, extent: Extent) -> None:
        self._listings.pop(os.path.dirname(extent.path), None)
        self._checked.discard(extent.path)

    def _is_intact(self, extent: Extent, contents: memoryview) -> bool:
        """Extents are not synced, so a power cut may have spoilt another process's."""
        if extent.path not in self._checked:
            if _crc_of(contents) != extent.crc:
                return False
            self._note_intact(extent.path)
        return True

    def _note_intact(self, path: str) -> None:
        if len(self._checked) > _MAX_CHECKED:
            self._checked.clear()
        self._checked.add(path)

    @contextlib.contextmanager
    def _locked(self) -> Iterator[int]:
        """Yield the descriptor of the ledger, which counts the bytes in use."""
        import fcntl  # POSIX only. `filelock` polls, which is too slow for each extent.

        with self._writing:
            self._root.mkdir(0o700, parents=True, exist_ok=True)
            ledger = os.open(self._root / "ledger", os.O_RDWR | os.O_CREAT)
            try:
                fcntl.flock(ledger, fcntl.LOCK_EX)
                yield ledger
            finally:
                os.close(ledger)

    def _evict(self, most: int) -> int:
        """Remove extents until at most so many bytes are in use. Say how many are."""
        cells = [entry.path for entry in list(os.scandir(self._root)) if entry.is_dir()]
        extents = []
        for cell in cells:
            for entry in list(os.scandir(cell)):
                if _EXTENT_NAME.fullmatch(entry.name):
                    status = entry.stat()
                    extents.append((status.st_mtime_ns, entry.path, status.st_size))
        used = _DISK_BLOCK * len(cells) + sum(_on_disk(size) for *_, size in extents)
        for _, path, size in sorted(extents):
            if used <= most:
                break
            os.unlink(path)
            used -= _on_disk(size)
            with contextlib.suppress(OSError):  # the cell has other extents
                os.rmdir(os.path.dirname(path))
                used -= _DISK_BLOCK
        return used


def _cut(extents: list[Extent], start: int, stop: int) -> Iterator[Piece]:
    """`extents` are in the order of their starts."""
    while start < stop:
        later = bisect.bisect_left(extents, (start + 1,))
        if later > 0 and extents[later - 1].stop > start:
            extent = extents[later - 1]
            piece = Piece(start, min(stop, extent.stop), extent)
        elif later < len(extents):
            piece = Piece(start, min(stop, extents[later].start), None)
        else:
            piece = Piece(start, stop, None)
        yield piece
        start = piece.stop


def _extent(cell: str, name: str) -> Extent:
    start, stop, crc = name.split("-")
    return Extent(int(start, 16), int(stop, 16), int(crc, 16), f"{cell}/{name}")


def _crc_of(contents: bytes | memoryview) -> int:
    from zlib_ng.zlib_ng import crc32

    return crc32(contents)


def _read_ledger(ledger: int) -> int | None:
    contents = os.pread(ledger, 8, 0)
    return int.from_bytes(contents, "little") if contents else None


def _on_disk(size: int) -> int:
    return size + -size % _DISK_BLOCK
