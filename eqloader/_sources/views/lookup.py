"""Tracing a view's samples back to the datasets under it."""

from collections.abc import Callable, Sequence
from typing import overload

import numpy as np
from jaxtyping import Int
from numpy.typing import ArrayLike

PADDING = -1  # what `batch.indices` holds for a row of padding


def batch_indices(indices: ArrayLike, length: int) -> Int[np.ndarray, "..."]:
    """Check indices as `batch.indices` holds them: each in range, or `PADDING`."""
    indices = np.asarray(indices, np.int64)
    if ((indices < PADDING) | (indices >= length)).any():
        raise IndexError(f"These are not all indices into {length:,} samples, or -1.")
    return indices


class LazyNames(Sequence[str]):
    """A view's `names`, each of which is looked up when it is asked for."""

    def __init__(self, length: int, name_at: Callable[[int], str]) -> None:
        self._indices = range(length)
        self._name_at = name_at

    def __len__(self) -> int:
        return len(self._indices)

    @overload
    def __getitem__(self, item: int) -> str: ...

    @overload
    def __getitem__(self, item: slice) -> list[str]: ...

    def __getitem__(self, item: int | slice) -> str | list[str]:
        if isinstance(item, slice):
            return [self._name_at(index) for index in self._indices[item]]
        return self._name_at(self._indices[item])
