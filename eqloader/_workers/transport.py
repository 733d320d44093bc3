"""What passes between a worker and its parent: arrays in shared memory, and errors."""

import contextlib
import io
import mmap
import os
import pickle
import tempfile
import traceback
import weakref
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from .pickling import round_trip

_ALIGNMENT = 64
_WORTH_SHARING = 1 << 14  # bytes; a smaller array is copied out with the pickle

# Where each large array lies in a segment, and last the pickle that refers to them.
Extents = list[tuple[int, int]]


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

    def load(self, spans: Extents, release: Callable[["Segment"], None]) -> Any:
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
) -> Extents:
    """Fill a segment. `write(file, buffer_callback)` does the pickling.

    It uses plain writes, since under a map a lack of memory would be a SIGBUS.
    """
    spans: Extents = []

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


def load_privately(descriptor: int, spans: Extents) -> Any:
    """What `dump` wrote. Its arrays are shared until this process changes them."""
    with contextlib.closing(io.FileIO(descriptor)):
        memory = mmap.mmap(descriptor, 0, access=mmap.ACCESS_COPY)
    return _load(np.frombuffer(memory, np.uint8), spans)


def _load(memory: np.ndarray, spans: Extents) -> Any:
    *buffers, pickled = [memory[start:end] for start, end in spans]
    return pickle.loads(pickled.data, buffers=buffers)


class WorkerTraceback(Exception):
    """The cause of an error that was raised in a worker. Its text is the traceback."""


class Failure(NamedTuple):
    """An error in a form that can be pickled."""

    error: Any  # it is unpickled as the error
    traceback: str

    @classmethod
    def of(cls, error: BaseException) -> "Failure":
        lines = traceback.format_exception(error)
        text = f"in process {os.getpid()}:\n{''.join(lines)}".rstrip()
        for form in (error, _Rebuilt(error)):
            if _arrives_as(form, error):
                return cls(form, text)
        stand_in = RuntimeError(f"{type(error).__name__}: {error}")
        for note in getattr(error, "__notes__", ()):
            stand_in.add_note(note)
        return cls(stand_in, text)

    def restored(self) -> BaseException:
        self.error.__cause__ = WorkerTraceback(self.traceback)
        return self.error


class _Rebuilt:
    """For an error whose `__init__` does not take its `args`, or that holds a lock."""

    def __init__(self, error: BaseException) -> None:
        self._kind = type(error)
        self._args = tuple(map(_portable, error.args))
        self._attributes = {name: _portable(v) for name, v in vars(error).items()}

    def __reduce__(self) -> tuple[Any, ...]:
        return _rebuild, (self._kind, self._args, self._attributes)


def _rebuild(
    kind: type[BaseException], args: tuple[object, ...], attributes: dict[str, object]
) -> BaseException:
    error = kind.__new__(kind)
    error.args = args
    vars(error).update(attributes)
    return error


def _portable(value: object) -> object:
    try:
        round_trip(value)
    except Exception:  # a `__reduce__` can raise anything
        return repr(value)
    return value


def _arrives_as(form: object, error: BaseException) -> bool:
    try:
        arrived = round_trip(form)
        has_notes = vars(arrived).get("__notes__") == vars(error).get("__notes__")
        return type(arrived) is type(error) and has_notes and str(arrived) == str(error)
    except Exception:
        return False
