"""One file, wherever it is kept, and reading any part of it."""

import contextlib
import dataclasses
import io
import os
import shutil
import tempfile
import threading
import weakref
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from pathlib import Path
from typing import IO, cast

from xopen import xopen

from ..._core.files import ReadAt
from ..._core.messages import printable
from ..._sources.file_kinds import open_file, suffix_of, walk
from ..._store.remote.array import RemoteFile
from ..._store.remote.server import CHANGED

MAX_FILE_BYTES = 1 << 31  # for a file that is read into memory whole

COMPRESSIONS = (".gz", ".bz2", ".xz", ".zst")
_PIECE_BYTES = 1 << 20
_COMPARED_BYTES = 512


@dataclasses.dataclass(eq=False, slots=True)
class File:
    """A file in a folder or in an archive.

    Attributes:
        name: Its path within the container, with `/` between the parts.
        container: The path of the folder or the archive, as the user gave it.
        size: Its length in bytes, or 0 where that has not been looked up.
        open: Opens it to read bytes. It may be called from any thread.
        location: Where it is on the disk, unless it is in an archive.
        is_seekable: Whether reading it out of order is quick.
        origin: Its own path, where `name` has gained a folder in a larger tree.
        is_copy: Whether it is read from a temporary file of this process alone.
        remote: Its cached ranges, if it is at a URL.
        suffix: In lower case, and under any compression: `.csv` for `a.CSV.gz`.
    """

    name: str
    container: str
    size: int
    open: Callable[[], IO[bytes]]
    location: str | None = None
    is_seekable: bool = True
    origin: str | None = None
    is_copy: bool = False
    remote: RemoteFile | None = None
    suffix: str = dataclasses.field(init=False)

    def __post_init__(self) -> None:
        suffix = suffix_of(self.name)
        if suffix in COMPRESSIONS:
            suffix = suffix_of(self.name[: -len(suffix)])
        self.suffix = ".tar" if suffix == ".tgz" else suffix

    @property
    def full_name(self) -> str:
        return self.origin or str(Path(self.container, self.name))

    @property
    def where(self) -> str:
        """How a message refers to it."""
        return printable(self.full_name)

    @property
    def base(self) -> str:
        """Its name without folders."""
        return self.name.rpartition("/")[2]

    @property
    def path(self) -> Path | None:
        return None if self.location is None else Path(self.location)

    @property
    def stays_in_place(self) -> bool:
        """Whether any process can read it at random, where it lies."""
        return self.is_seekable and not self.is_copy

    def byte_count(self) -> int:
        return self.size if self.path is None else self.path.stat().st_size

    def version(self) -> str | None:
        """What changes with its contents, unless it is in an archive."""
        if self.path is None:
            return self.remote and self.remote.key
        status = self.path.stat()
        return f"{status.st_size} {status.st_mtime_ns}"

    def check_is(self, version: str | None) -> None:
        """Raise unless it still has a version. At a URL, each request checks that."""
        if self.version() != version:
            raise ValueError(f"{self.where} {CHANGED}")

    def read(self) -> bytes:
        """All its bytes, as they are."""
        check_size(self.byte_count(), self.where)
        with self.open() as stream:
            return stream.read()

    @contextlib.contextmanager
    def decompressed(self) -> Iterator[IO[bytes]]:
        """Its bytes from the start. A checksum is compared when the end is read."""
        with self.open() as stored:
            # With no name to go by, `xopen` goes by the first bytes.
            nameless = checked(stored, self.where)
            opened = cast(IO[bytes], xopen(nameless, "rb", threads=0))
            with checked(opened, self.where) as stream:
                yield stream

    def is_compressed(self) -> bool:
        with self.open() as stored, self.decompressed() as stream:
            return stored.read(_COMPARED_BYTES) != stream.read(_COMPARED_BYTES)

    @contextlib.contextmanager
    def on_disk(self) -> Iterator[Path]:
        """A path for it, which may be a temporary copy. A map of that outlives it."""
        if self.path is not None:
            yield self.path
            return
        with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as folder:
            path = Path(folder, "copy")
            with self.open() as stream, open(path, "wb") as copy:
                shutil.copyfileobj(stream, copy)
            yield path


def check_size(size: int, where: str) -> None:
    if size > MAX_FILE_BYTES:
        raise ValueError(
            f"{where} holds more than the {MAX_FILE_BYTES:,} bytes that are read into "
            "memory at once. Split it, or remove it."
        )


def pieces(stream: IO[bytes], where: str) -> Iterator[bytes]:
    """A stream's bytes, for a reader that keeps them all. It stops at the limit."""
    size = 0
    while piece := stream.read(_PIECE_BYTES):
        size += len(piece)
        check_size(size, where)
        yield piece


class DamagedFileError(ValueError):
    def __init__(self, where: str, reason: object) -> None:
        super().__init__(
            f"{where} is truncated or damaged: {printable(reason)}. Download it again."
        )


def checked(stream: IO[bytes], where: str) -> IO[bytes]:
    """`stream`, where an error in reading names the file."""
    return io.BufferedReader(_Checked(stream, where))


class _Checked(io.RawIOBase):
    def __init__(self, stream: IO[bytes], where: str) -> None:
        self._stream = stream
        self._where = where

    def readable(self) -> bool:
        return True

    def readinto(self, buffer) -> int:
        try:
            data = self._stream.read(len(buffer))
        except (MemoryError, DamagedFileError):
            raise
        except Exception as error:  # each decompressor has errors of its own
            raise DamagedFileError(self._where, error) from None
        buffer[: len(data)] = data
        return len(data)

    def close(self) -> None:
        self._stream.close()
        super().close()


@dataclasses.dataclass(frozen=True)
class Tree:
    """A list of files and folders.

    Attributes:
        where: How a message refers to it.
        files: In the order in which their container keeps them.
        folders: The paths of the folders, as far as the container lists them.
        root: The folder on the disk that it lists, if it is one.
        is_named: Whether the user named these very files, and not what holds them.
        is_tar: Whether the files come from a tar.
        around: All the files of the archive that it is a part of.
    """

    where: str
    files: Sequence[File]
    folders: Sequence[str] = ()
    root: Path | None = None
    is_named: bool = False
    is_tar: bool = False
    around: Sequence[File] = ()


def files_on_disk(root: Path, names: Sequence[str]) -> list[File]:
    container, start = str(root), os.path.join(root.absolute(), "")
    paths = {name: start + name for name in names}
    return [
        File(x, container, 0, partial(open_file, paths[x]), paths[x]) for x in names
    ]


def file_on_disk(root: Path, name: str) -> File:
    return files_on_disk(root, [name])[0]


def folder_tree(root: Path, where: str) -> Tree:
    names, folders = walk(root)
    return Tree(where, files_on_disk(root, names), folders, root)


def clean_name(name: str) -> str:
    """A member's name without `./`, or slashes at its ends."""
    return "/".join(part for part in name.split("/") if part not in ("", "."))


def read_at(file: File, offset: int, count: int) -> bytes:
    with file.open() as stream:
        stream.seek(offset)
        return stream.read(count)


class Spool:
    """A temporary file that is added to, and then read by any threads.

    It has no name, so nothing is left of it however the process ends.
    """

    def __init__(self) -> None:
        self._file = tempfile.TemporaryFile()  # noqa: SIM115  (the finaliser closes it)
        self._lock = threading.Lock()
        self.size = 0
        weakref.finalize(self, self._file.close)

    def write(self, data: bytes) -> int:
        with self._lock:
            self._file.seek(self.size)
            try:
                self.size += self._file.write(data)
            except OSError as error:
                raise OSError(
                    f"Cannot write a temporary file in {tempfile.gettempdir()}: "
                    f"{error.strerror}. Make room, or set TMPDIR to another folder."
                ) from None
        return len(data)

    def add(self, stream: IO[bytes]) -> tuple[int, int]:
        """Copy the rest of `stream`, and return the copy's start and size."""
        start = self.size
        shutil.copyfileobj(stream, self)
        return start, self.size - start

    def read_at(self, offset: int, count: int) -> bytes:
        with self._lock:
            self._file.seek(offset)
            return self._file.read(count)


def random_access(file: File, spool: Spool) -> tuple[ReadAt, int]:
    """A quick way to read any part of `file`, and its size. It may take a copy."""
    if file.is_seekable:
        return partial(read_at, file), file.byte_count()
    with file.open() as stream:
        start, size = spool.add(stream)
    return lambda offset, count: spool.read_at(start + offset, count), size
