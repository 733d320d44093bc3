"""Parts of a file as files of their own, and a temporary file to copy such parts to."""

import io
import os
import shutil
import tempfile
import threading
import weakref
from collections.abc import Callable
from functools import partial
from typing import IO

from .file import File

ReadAt = Callable[[int, int], bytes]  # takes an offset and a number of bytes


def window(read_at: ReadAt, start: int, size: int) -> IO[bytes]:
    """A seekable stream of `size` bytes from `start`. It holds no file open."""
    return io.BufferedReader(_Window(read_at, start, size))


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


class _Window(io.RawIOBase):
    def __init__(self, read_at: ReadAt, start: int, size: int) -> None:
        self._read_at = read_at
        self._start = start
        self._size = size
        self._position = 0

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = os.SEEK_SET) -> int:
        origins = {os.SEEK_SET: 0, os.SEEK_CUR: self._position, os.SEEK_END: self._size}
        if origins[whence] + offset < 0:
            raise OSError("an offset lies before the start of the file")
        self._position = origins[whence] + offset
        return self._position

    def readall(self) -> bytes:
        return self._next(self._size)

    def readinto(self, buffer) -> int:
        data = self._next(len(buffer))
        buffer[: len(data)] = data
        return len(data)

    def _next(self, count: int) -> bytes:
        count = min(count, self._size - self._position)
        if count <= 0:
            return b""
        data = self._read_at(self._start + self._position, count)
        self._position += len(data)
        return data


def random_access(file: File, spool: Spool) -> tuple[ReadAt, int]:
    """A quick way to read any part of `file`, and its size. It may take a copy."""
    if file.is_seekable:
        return partial(read_at, file), file.byte_count()
    with file.open() as stream:
        start, size = spool.add(stream)
    return lambda offset, count: spool.read_at(start + offset, count), size
