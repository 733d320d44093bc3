"""Byte ranges on the local disk, which the processes of a host share.

A file's bytes are cut into cells, and each cell has a folder. In it, each range that
was fetched is a file: the CRC of each of its pages, and then the pages. Its name has
its place, and a CRC of those CRCs. Such an extent appears by a rename and never
changes, so readers need no lock, and a kill leaves nothing in part.

Extents are not synced, and anyone may cut one short. So they are never mapped, and
whoever reads one checks what came.
"""

import bisect
import contextlib
import itertools
import operator
import os
import re
import threading
import zlib
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import NamedTuple

import numpy as np

from ..._core.checks import local_path, whole_number
from ..._sources.pages import CRC, PAGE_BYTES, Crcs, page_count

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
        self.folder = local_path(folder).absolute()
        if self.folder.is_file():
            raise NotADirectoryError(
                f"`cache` must be a folder, but {folder} is a file."
            )
        self._root = self.folder / _OWN_FOLDER
        self._listings: dict[str, list[Extent]] = {}  # sorted, by the cell's folder
        self._writing = threading.Lock()

    def __reduce__(self) -> tuple[type, tuple[Path, int]]:
        return Cache, (self.folder, self.size)

    def pieces(self, key: str, spans: Iterable[tuple[int, int]]) -> list[Piece]:
        """Cut ranges of the file `key`, each within a cell, into extents and gaps."""
        pieces = []
        listed = set()  # a cell is listed anew for its first gap
        latest = None
        for start, stop in spans:
            if latest is not None and latest.start <= start and stop <= latest.stop:
                pieces.append(Piece(start, stop, latest))
                continue
            cell = self._cell(key, start)
            own = list(_cut(self._listings.get(cell, []), start, stop))
            if cell not in listed and not all(piece.extent for piece in own):
                listed.add(cell)
                own = _cut(self._list(cell), start, stop)
            pieces += own
            latest = pieces[-1].extent
        return pieces

    def read(
        self, places: Mapping[Piece, int], buffer: memoryview, crcs: Crcs
    ) -> list[Piece]:
        """Copy pieces to their places in `buffer`, and return those that are not there.

        `crcs` gets what each page of the buffer must match. The pages are not checked.
        """
        missing = []
        for extent, group in itertools.groupby(places, operator.attrgetter("extent")):
            own = {piece: places[piece] for piece in group}
            if extent is None or not _read_extent(extent, own, buffer, crcs):
                missing += own
        self.discard(missing)
        return missing

    def discard(self, pieces: Iterable[Piece]) -> None:
        """Remove the extents of pieces that have proved damaged."""
        for extent in {piece.extent for piece in pieces if piece.extent}:
            with contextlib.suppress(*_CLEARED), self._locked():
                os.unlink(extent.path)
            self._forget(extent)

    def keep(self, extent: Extent) -> bool:
        """Mark an extent as just wanted. The result says whether it is still there."""
        try:
            os.utime(extent.path)
        except FileNotFoundError:
            self._forget(extent)
            return False
        return True

    def put(self, key: str, start: int, contents: bytes, crcs: Crcs) -> None:
        """Add some pages within one cell, unless they exceed the whole cache."""
        cell = self._cell(key, start)
        crc = zlib.crc32(crcs.data)
        path = f"{cell}/{start:012x}-{start + len(contents):012x}-{crc:08x}"
        cost = _on_disk(crcs.nbytes + len(contents))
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
                with open(incoming, "wb") as file:
                    file.writelines([crcs.data, contents])
            except OSError as error:
                error.add_note("Lower `cache_size`, or put `cache` on a larger disk.")
                raise
            incoming.replace(path)

    def _cell(self, key: str, offset: int) -> str:
        return f"{self._root}/{key}-{offset // CELL_BYTES:x}"

    def _list(self, cell: str) -> list[Extent]:
        try:
            names = sorted(filter(_EXTENT_NAME.fullmatch, os.listdir(cell)))
        except FileNotFoundError:
            return []
        extents = []
        for extent in (_extent(cell, name) for name in names):
            # Readers that fetch at once leave extents that lie within others.
            if not extents or extent.stop > extents[-1].stop:
                extents.append(extent)
        if len(self._listings) > _MAX_LISTINGS:
            self._listings.clear()
        self._listings[cell] = extents
        return extents

    def _forget(self, extent: Extent) -> None:
        self._listings.pop(os.path.dirname(extent.path), None)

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
    """The starts of `extents` rise, as do their stops. The first with a byte serves."""
    while start < stop:
        at = bisect.bisect_right(extents, start, key=operator.attrgetter("stop"))
        if at < len(extents) and extents[at].start <= start:
            piece = Piece(start, min(stop, extents[at].stop), extents[at])
        elif at < len(extents):
            piece = Piece(start, min(stop, extents[at].start), None)
        else:
            piece = Piece(start, stop, None)
        yield piece
        start = piece.stop


def _extent(cell: str, name: str) -> Extent:
    start, stop, crc = name.split("-")
    return Extent(int(start, 16), int(stop, 16), int(crc, 16), f"{cell}/{name}")


def _read_extent(
    extent: Extent, places: Mapping[Piece, int], buffer: memoryview, crcs: Crcs
) -> bool:
    """`Cache.read` for one extent. The result says whether all of it could be read."""
    header = page_count(extent.stop - extent.start) * CRC.itemsize
    try:
        descriptor = os.open(extent.path, os.O_RDONLY)  # `open` takes twice as long
        try:
            listed = os.read(descriptor, header)
            if zlib.crc32(listed) != extent.crc:
                return False
            own_crcs = np.frombuffer(listed, CRC)
            for (start, stop, _), at in places.items():
                offset, size = start - extent.start, stop - start
                into = [buffer[at : at + size]]
                if os.preadv(descriptor, into, header + offset) != size:
                    return False
                first, count = offset // PAGE_BYTES, page_count(size)
                at //= PAGE_BYTES
                crcs[at : at + count] = own_crcs[first : first + count]
        finally:
            os.close(descriptor)
    except OSError:  # it has been evicted, or the disk is failing
        return False
    return True


def _read_ledger(ledger: int) -> int | None:
    contents = os.pread(ledger, 8, 0)
    return int.from_bytes(contents, "little") if contents else None


def _on_disk(size: int) -> int:
    return size + -size % _DISK_BLOCK
