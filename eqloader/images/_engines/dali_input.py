"""A column as DALI reads it: with Pillow's help for the files that need it."""

from collections.abc import Callable
from typing import Any

import jax
import numpy as np

from ..._core.pool import Pool
from ..._pixels import files
from .._column import ImageColumn
from .._recipe import Plan
from .base import Views

Run = Callable[[list[Any], Plan], Views]


class DaliInput:
    """The images and the plan of one column. Unusual files are decoded on the pool."""

    def __init__(self, column: ImageColumn, pool: Pool) -> None:
        self._column = column
        self._workers = pool
        self._images = list(column.values)
        self._plan = column.plan._replace(start=column.plan.start.copy())
        if column.encoded:
            unusual = np.flatnonzero(~column.headers.ordinary)
            pool.map(self._decode_with_pillow, unusual.tolist())

    def _decode_with_pillow(self, row: int) -> None:
        """Replace a file by a bitmap of its planned region."""
        self._images[row] = files.to_bitmap(self._column.region(row).pixels)
        self._plan.start[row] = 0

    def through(self, run: Run, rows: range) -> Views:
        """`run(images, plan)` for `rows`. Pillow takes the files that DALI fails."""
        try:
            return self._attempt(run, rows)
        except RuntimeError:
            if not self._column.encoded:
                raise
        # DALI does not say which image failed. Only those that fail alone go to Pillow,
        # so that no image's pixels depend on its neighbours.
        for row in rows:
            alone = range(row, row + 1)
            try:
                self._attempt(run, alone)
            except RuntimeError:
                self._decode_with_pillow(row)
                self._attempt(run, alone)  # a second failure is not the image's fault
        return self._attempt(run, rows)

    def _attempt(self, run: Run, rows: range) -> Views:
        self._workers.raise_if_stopped()
        part = slice(rows.start, rows.stop)
        return run(self._images[part], jax.tree.map(lambda x: x[part], self._plan))
