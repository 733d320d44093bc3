"""Pickles in shared memory. It has no name, so it cannot outlive its processes."""

import contextlib
import io
import mmap
import os
import pickle
import tempfile
import weakref
from collections.abc import Callable
from typing import Any

import numpy as np

_ALIGNMENT = 64
_WORTH_SHARING = 1 << 14  # bytes; a smaller array is copied out with the pickle

# Where each large array lies in a segment, and last the pickle that refers to them.
Spans = list[tuple[int, int]]


class Segment:
    """A file in memory, which a worker writes to and its parent maps."""

    def __init__(self) -> None:
        if hasattr(os, "memfd_create"):
            self.descriptor = os.memfd_create("eqloader")
        else:
            with tempfile.TemporaryFile() as file:
                self.descriptor = os.dup(file.fileno())
        weakref.finalize(self, os.close, self.descriptor).atexit = False
        self._map: mmap.mmap | None = None

    def load(self, spans: Spans, release: Callable[["Segment"], None]) -> Any:
        """What `dump` wrote. Its arrays are views. The last to go calls `release`."""
        _, end = spans[-1]
        if self._map is None or len(self._map) < end:
            self._map = mmap.mmap(self.descriptor, 0)
        lease = np.frombuffer(self._map, np.uint8)  # every view of it keeps it alive
        weakref.finalize(lease, release, self).atexit = False
        return _load(lease, spans)


def dump(
    write: Callable[[io.BytesIO, Callable[[pickle.PickleBuffer], bool]], None],
    descriptor: int,
) -> Spans:
    """Fill a segment. `write(file, buffer_callback)` does the pickling.

    It uses plain writes, since under a map a lack of memory would be a SIGBUS.
    """
    spans: Spans = []

    def append(contents: memoryview) -> None:
        start = 0
        if spans:
            _, last_end = spans[-1]
            start = last_end + -last_end % _ALIGNMENT
        done = 0
        while done < len(contents):
            done += os.pwrite(descriptor, contents[done:], start + done)
        spans.append((start, start + done))

    def stays_in_pickle(buffer: pickle.PickleBuffer) -> bool:
        contents = buffer.raw()
        if len(contents) < _WORTH_SHARING:
            return True
        append(contents)
        return False

    file = io.BytesIO()
    write(file, stays_in_pickle)
    append(file.getbuffer())
    return spans


def load_privately(descriptor: int, spans: Spans) -> Any:
    """What `dump` wrote. Its arrays are shared until this process changes them."""
    with contextlib.closing(io.FileIO(descriptor)):
        memory = mmap.mmap(descriptor, 0, access=mmap.ACCESS_COPY)
    return _load(np.frombuffer(memory, np.uint8), spans)


def _load(memory: np.ndarray, spans: Spans) -> Any:
    *buffers, pickled = [memory[start:end] for start, end in spans]
    return pickle.loads(pickled.data, buffers=buffers)
