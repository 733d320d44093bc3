"""More files than a process may have mapped, as a column."""

import functools
from collections.abc import Sequence
from typing import Any

import numpy as np

from ..._core.messages import printable
from ..array_list import ArrayList
from .layouts import Layout

_MAX_OPEN = 4096  # Linux allows a process 65,530 maps


class _MappedFiles(Sequence[np.ndarray]):
    """Maps each file when it is asked for, and keeps the latest ones mapped."""

    def __init__(self, layouts: Sequence[Layout]) -> None:
        self._layouts = layouts
        self._mapped = functools.lru_cache(_MAX_OPEN)(Layout.mapped)

    def __len__(self) -> int:
        return len(self._layouts)

    def __getitem__(self, number: Any) -> Any:
        return self._mapped(self._layouts[number])

    def __reduce__(self) -> tuple[type, tuple[Sequence[Layout]]]:
        return _MappedFiles, (self._layouts,)


def column_of(layouts: Sequence[Layout]) -> ArrayList:
    """A column with each file's array."""
    first = layouts[0]
    if not first.shape:
        raise ValueError(f"{_described(first)}. Save arrays with at least one axis.")
    for other in layouts:
        if other.dtype != first.dtype or len(other.shape) != len(first.shape):
            raise ValueError(
                f"{_described(first)}, but {_described(other)}. The files of a pattern "
                "need one dtype and the same number of axes. Narrow the pattern."
            )
    shapes = [layout.shape for layout in layouts]
    return ArrayList(_MappedFiles(layouts), shapes, first.dtype)


def _described(layout: Layout) -> str:
    return f"{printable(layout.path)} holds {layout.dtype} with shape {layout.shape}"
