"""A stream over anything that can be read at an offset."""

import io
import os
from collections.abc import Callable
from typing import IO

ReadAt = Callable[[int, int], bytes]  # takes an offset and a number of bytes


def window(read_at: ReadAt, start: int, size: int) -> IO[bytes]:
    """A seekable stream of `size` bytes from `start`. It holds no file open."""
    return io.BufferedReader(_Window(read_at, start, size))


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
