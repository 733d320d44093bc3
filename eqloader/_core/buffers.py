"""Host memory for batches, used again once nothing refers to it."""

import contextlib
import contextvars
import math
import weakref
from collections import deque
from collections.abc import Iterator

import numpy as np

_ALIGNMENT = 64  # JAX adopts a CPU buffer with this alignment, and copies any other
_WORTH_ALIGNING = 1 << 14  # bytes
_WORTH_KEEPING = 1 << 18  # bytes. Each run has a new thread, whose heap starts cold.
_SPARE_BUFFERS = 32
_SPARE_BYTES = 1 << 27
_FREED_ONCE = 1 << 24  # bytes, which are never touched

_lender: contextvars.ContextVar["Buffers | None"] = contextvars.ContextVar(
    "eqloader_buffers", default=None
)


def empty(
    shape: tuple[int, ...], dtype: np.dtype, *, reuse: bool = False
) -> np.ndarray:
    """A new array that JAX can take over without a copy.

    With `reuse`, its memory comes from the `Buffers` that are lending in this thread,
    if there are any.
    """
    size = math.prod(shape) * dtype.itemsize
    if size < _WORTH_ALIGNING or dtype.hasobject:
        return np.empty(shape, dtype)
    if reuse and (buffers := _lender.get()):
        memory = buffers.allocate(size + _ALIGNMENT)
    else:
        memory = np.empty(size + _ALIGNMENT, np.uint8)
    first = -memory.ctypes.data % _ALIGNMENT
    return memory[first : first + size].view(dtype).reshape(shape)


class Buffers:
    """A loader's large buffers. Fresh memory would cost a page fault for each page.

    JAX keeps a reference to a buffer that it has adopted or is still copying, so a
    batch that is held never changes. There is no lock, since a buffer may come back
    in any thread and in the middle of anything.
    """

    def __init__(self) -> None:
        self._spare: deque[np.ndarray] = deque(maxlen=_SPARE_BUFFERS)
        # glibc keeps twice as much as the largest block that has been freed. Batches
        # that are never freed would leave it faulting in each sample's temporaries.
        np.empty(_FREED_ONCE, np.uint8)

    @contextlib.contextmanager
    def lending(self) -> Iterator[None]:
        """Serve this thread's calls of `empty(..., reuse=True)`."""
        token = _lender.set(self)
        try:
            yield
        finally:
            _lender.reset(token)

    def allocate(self, size: int) -> np.ndarray:
        """At least `size` bytes that nothing else refers to."""
        if size < _WORTH_KEEPING:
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


def _give_back(owner: weakref.ref[deque[np.ndarray]], memory: np.ndarray) -> None:
    spare = owner()
    if spare is None:
        return
    spare.append(memory)
    with contextlib.suppress(IndexError):  # another thread took the last one
        while len(spare) > 1 and sum(map(len, spare.copy())) > _SPARE_BYTES:
            spare.popleft()
