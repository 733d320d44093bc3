"""A column as DALI reads it: with Pillow's help for the files that need it."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from ..._core.pool import Pool
from ..._pixels import files
from .._column import ImageColumn
from .._recipe import Plan
from .._region import Rgb
from .blame import bad_images
from .hand_over import TensorList

Outputs = Sequence[TensorList]
Run = Callable[[list[Any], Plan], Outputs]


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
        self._replace(row, self._column.region(row).pixels)

    def _replace(self, row: int, region: Rgb) -> None:
        """Replace a file by a bitmap of its planned region."""
        self._images[row] = files.to_bitmap(region)
        self._plan.start[row] = 0

    def through(self, run: Run, rows: range) -> Outputs:
        """`run(images, plan)` for `rows`. Pillow takes the files that DALI fails."""
        part = slice(rows.start, rows.stop)

        def attempt(part: slice, images: list[Any]) -> Outputs:
            self._workers.raise_if_stopped()
            return run(images, self._plan.of_rows(part))

        def alone(row: int, file: files.Encoded) -> Outputs:
            return attempt(slice(row, row + 1), [file])

        try:
            return attempt(part, self._images[part])
        except RuntimeError as error:
            if not self._column.encoded:
                raise
            failure = error
        suspects = [row for row in rows if self._column.headers[row].ordinary]
        for row, region in bad_images(self._column, suspects, alone, failure).items():
            self._replace(row, region)
        return attempt(part, self._images[part])
