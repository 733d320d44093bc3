"""Asking a source for parts of its samples' arrays, and not for the whole of them."""

from collections.abc import Collection, Iterable, Sequence
from typing import NamedTuple

import jax
import numpy as np
from jaxtyping import Int, PyTree

from .._core.fields import Fields, name_within
from . import columns


class Cuts(NamedTuple):
    """A box for each row of a result, on the first axes of some fields.

    Attributes:
        fields: The names of those fields. The others are read whole.
        starts: Each box's first corner.
        stops: The corner just past its end.
    """

    fields: Collection[str]
    starts: Int[np.ndarray, "rows axes"]
    stops: Int[np.ndarray, "rows axes"]

    def within(self, name: str) -> "Cuts | None":
        """The same boxes, for a source that is the field `name` of this one, if cut."""
        inner = [name_within(field, name) for field in self.fields]
        fields = [field for field in inner if field is not None]
        return self._replace(fields=fields) if fields else None

    def at(self, rows: np.ndarray | slice) -> "Cuts":
        """The boxes of some of the rows."""
        return Cuts(self.fields, self.starts[rows], self.stops[rows])

    def lengths(self) -> Int[np.ndarray, " rows"]:
        """Each box's length on the first axis."""
        return self.stops[:, 0] - self.starts[:, 0]

    def spans(
        self, firsts: np.ndarray, row_sizes: np.ndarray | int
    ) -> tuple[np.ndarray, np.ndarray]:
        """Where the boxes' rows start and stop, in flat arrays from `firsts` on."""
        starts = firsts + self.starts[:, 0].astype(np.int64) * row_sizes
        return starts, starts + self.lengths().astype(np.int64) * row_sizes

    def rows_of(
        self, firsts: np.ndarray, shapes: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """`spans` in arrays of these shapes, and the shapes of those rows."""
        shapes = shapes.copy()
        shapes[:, 0] = self.lengths()
        return *self.spans(firsts, shapes[:, 1:].prod(axis=1)), shapes

    def from_first_row(self) -> "Cuts":
        """The same boxes, of arrays that begin with their first rows."""
        shifts = np.zeros_like(self.starts)
        shifts[:, 0] = self.starts[:, 0]
        return Cuts(self.fields, self.starts - shifts, self.stops - shifts)

    def boxes(self) -> list[tuple[slice, ...]]:
        """Each row's box, as an index."""
        by_axis = zip(self.starts.T.tolist(), self.stops.T.tolist(), strict=True)
        slices = [map(slice, starts, stops) for starts, stops in by_axis]
        return list(zip(*slices, strict=True))

    def common_size(self) -> tuple[int, ...] | None:
        """The size of the boxes, if they all have one."""
        sizes = self.stops - self.starts
        if (sizes != sizes[0]).any():
            return None
        return tuple(sizes[0].tolist())

    def out_of(self, arrays: Iterable[np.ndarray]) -> list[np.ndarray]:
        """Each row's box of its own array, as a view."""
        return [array[box] for array, box in zip(arrays, self.boxes(), strict=True)]

    def applied(self, tree: PyTree[np.ndarray], rows: Sequence[int]) -> PyTree:
        """The columns of the result, whose samples are at these `rows` of `tree`."""
        fields = Fields.of(tree)
        values = []
        for name, column in fields.items():
            if name in self.fields and self._suit_spans(column):
                values.append(self._of_spans(column[np.asarray(rows)]))
            elif name in self.fields:
                values.append(columns.objects(self.out_of(column[n] for n in rows)))
            else:
                values.append(jax.tree.map(lambda part: part[rows], column))
        return fields.with_values(values).tree()

    def _suit_spans(self, column: object) -> bool:
        has_shapes = isinstance(column, columns.Ragged) and column.shapes is not None
        return has_shapes and self.starts.shape[1] == 1

    def _of_spans(self, column: columns.Ragged) -> columns.Ragged:
        """Boxes on one axis are spans of the same buffer."""
        spans = self.rows_of(column.starts, np.asarray(column.shapes))
        return columns.Ragged("ragged", column.values, *spans)
