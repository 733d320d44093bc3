"""Reading any part of a file, from a temporary copy where it cannot seek."""

import shutil
import tempfile
import threading
import weakref
from functools import partial
from typing import IO

from ..._core.streams import ReadAt
from .file import File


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
