"""Host memory for batches, used again once nothing refers to it."""

import contextlib
import weakref
from collections import deque

import numpy as np

_SMALLEST = 1 << 21  # `malloc` keeps smaller ones by itself
_SPARE_BUFFERS = 4
_SPARE_BYTES = 1 << 27


class Buffers:
    """A loader's large buffers. Fresh memory would cost a page fault for each page.

    JAX keeps a reference to a buffer that it has adopted or is still copying, so a
    batch that is held never changes. There is no lock, since a buffer may come back
    in any thread and in the middle of anything.
    """

    def __init__(self) -> None:
        self._spare: deque[np.ndarray] = deque(maxlen=_SPARE_BUFFERS)

    def allocate(self, size: int) -> np.ndarray:
        """At least `size` bytes that nothing else refers to."""
        if size < _SMALLEST:
            return np.empty(size, np.uint8)
        memory = self._take(size)
        lease = np.frombuffer(memory.data, np.uint8)  # every view of it keeps it alive
        ending = weakref.finalize(lease, _give_back, weakref.ref(self._spare), memory)
        ending.atexit = False  # at exit it may still be in use
        return lease

    def _take(self, size: int) -> np.ndarray:
        with contextlib.suppress(IndexError):  # another thread took the last one
            for _ in range(len(self._spare)):
                memory = self._spare.popleft()
                if size <= len(memory) < 2 * size:
                    return memory
                self._spare.append(memory)  # it may suit another field
        return np.empty(size, np.uint8)


def _give_back(owner: weakref.ref, memory: np.ndarray) -> None:
    if (spare := owner()) is not None:
        spare.append(memory)
        with contextlib.suppress(IndexError):
            while len(spare) > 1 and sum(map(len, spare.copy())) > _SPARE_BYTES:
                spare.popleft()
