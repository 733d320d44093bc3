"""A tar file, read once from start to end, or listed as a container."""

import dataclasses
import os
import posixpath
import tarfile
from collections.abc import Callable, Iterator
from functools import partial
from typing import IO, Any, NoReturn, cast

from ..._core.files import ReadAt, window
from ..._core.messages import printable
from .file import (
    DamagedFileError,
    File,
    Spool,
    Tree,
    check_size,
    checked,
    clean_name,
    random_access,
)

_END_BYTES = 2 * tarfile.BLOCKSIZE  # the zeros that mark the end
_LARGEST_RECORD = 1 << 20  # writers pad the whole file to a multiple of their record
_LARGEST_HEADER = 1 << 20  # `tarfile` reads an extended header whole
_PIECE_BYTES = 1 << 16
# Members that are read piece by piece, so that no limit applies to their size.
_STREAMED = (".csv", ".tsv", ".jsonl", ".parquet", ".npy", ".npz", ".tar", ".zip")

TarEntry = tuple[tarfile.TarInfo, Callable[[], IO[bytes]]]


def members(file: File, seeks: bool = False) -> Iterator[TarEntry]:
    """Each member, with an opener that works until the next is asked for.

    With `seeks`, the tar is plain, and what is not opened is not read.
    """
    with file.open() if seeks else file.decompressed() as stream:
        yield from _scan(_Position(stream, seeks), file.where)


def tar_tree(file: File, spool: Spool) -> Tree:
    """The members. Unless the tar is plain and on a disk, they go to `spool`."""
    listed = []
    is_plain = file.is_seekable and not file.is_compressed()
    if is_plain:
        read_at, _ = random_access(file, spool)
        for member, _ in members(file, seeks=True):
            listed.append(_entry(file, member, read_at, member.offset_data))
    else:
        for member, opener in members(file):
            entry = _entry(file, member, spool.read_at, spool.size)
            if member.isreg():
                if entry.file.suffix not in _STREAMED:
                    check_size(member.size, entry.file.where)
                spool.add(opener())
            listed.append(entry)

    by_name = {entry.file.name: entry for entry in listed if not entry.is_folder}
    files = [_follow(entry, by_name) for entry in listed if not entry.is_folder]
    if file.is_copy or not is_plain:
        files = [dataclasses.replace(own, is_copy=True) for own in files]
    folders = [entry.file.name for entry in listed if entry.is_folder]
    return Tree(file.where, files, folders, is_tar=True)


@dataclasses.dataclass(frozen=True, slots=True)
class _Entry:
    file: File
    is_folder: bool
    target: str | None  # the name that it is a link to


def _entry(tar: File, member: tarfile.TarInfo, read_at: ReadAt, start: int) -> _Entry:
    name = clean_name(member.name)
    opener = partial(window, read_at, start, member.size)
    if not member.isreg() or member.issparse():
        opener = partial(_refuse, f"{tar.where}/{printable(name)}")
    target = None
    if member.islnk():
        target = clean_name(member.linkname)
    elif member.issym():
        folder = posixpath.dirname(name)
        target = posixpath.normpath(posixpath.join(folder, member.linkname))
    return _Entry(
        File(name, tar.full_name, member.size, opener), member.isdir(), target
    )


def _follow(entry: _Entry, by_name: dict[str, _Entry]) -> File:
    """The entry's file. A link to another member gets that member's contents."""
    if entry.target not in by_name:
        return entry.file
    return dataclasses.replace(by_name[entry.target].file, name=entry.file.name)


def _refuse(where: str) -> NoReturn:
    raise ValueError(
        f"{where} is a sparse file, or a link that leads to no file in the archive. "
        "Unpack the archive first."
    )


class _Position:
    """A stream as `tarfile` needs it. Unless it can seek, it only goes forward."""

    def __init__(self, stream: IO[bytes], can_seek: bool) -> None:
        self._stream = stream
        self._can_seek = can_seek
        self._position = 0
        self.last_read = b""
        self.limit: int | None = None  # the most that one read may ask for

    def tell(self) -> int:
        return self._position

    def seekable(self) -> bool:
        return True

    def read(self, count: int) -> bytes:
        if self.limit is not None and not 0 <= count <= self.limit:
            raise tarfile.ReadError(f"a header claims {count:,} bytes")
        self.last_read = self._stream.read(count)
        self._position += len(self.last_read)
        return self.last_read

    def seek(self, position: int, whence: int = os.SEEK_SET) -> None:
        if position < self._position:
            raise tarfile.ReadError("a header claims a negative size")
        if self._can_seek:
            self._position = self._stream.seek(position)
        while self._position < position:
            if not self.read(min(_PIECE_BYTES, position - self._position)):
                raise tarfile.ReadError("unexpected end of data")


def _scan(stream: _Position, where: str) -> Iterator[TarEntry]:
    try:
        stream.limit = _LARGEST_HEADER
        archive = tarfile.TarFile(fileobj=cast(IO[bytes], stream))
        member = archive.next()
        while member is not None:
            cast(Any, archive).members.clear()  # it would keep every header
            stream.limit = None
            yield member, partial(_open_member, archive, member, where)
            stream.limit = _LARGEST_HEADER
            member = archive.next()
        _check_end(stream, archive.offset)
    except (tarfile.TarError, OverflowError, RecursionError) as error:
        raise DamagedFileError(where, error) from None


def _open_member(
    archive: tarfile.TarFile, member: tarfile.TarInfo, where: str
) -> IO[bytes]:
    stream = archive.extractfile(member)
    assert stream is not None
    return checked(stream, where)


def _check_end(stream: _Position, end: int) -> None:
    """`tarfile` takes zeros, and a cut or garbled header, for the end. Make sure."""
    if stream.last_read != bytes(tarfile.BLOCKSIZE):
        raise tarfile.ReadError(f"there is no header or end marker at byte {end:,}")
    while piece := stream.read(_PIECE_BYTES):
        if piece.strip(b"\0"):
            raise tarfile.ReadError(
                f"data follows its end marker at byte {end:,}. If several tars were "
                "joined, give them as separate files"
            )
        if stream.tell() - end > _END_BYTES + _LARGEST_RECORD:
            break
    size = stream.tell()
    lowest_bit = size & -size  # the largest power of two that could be the record
    record = max(tarfile.RECORDSIZE, min(lowest_bit, _LARGEST_RECORD))
    if size - end >= _END_BYTES + record:
        raise tarfile.ReadError(f"it is all zeros from byte {end:,}")
