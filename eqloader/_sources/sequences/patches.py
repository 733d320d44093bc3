"""Windows within each sample, on one axis or on several."""

import numpy as np
from jaxtyping import PyTree

from ..._core.fields import FieldType
from ..._core.pool import Pool
from .. import columns
from ..base import Indices
from ..cuts import Cuts
from ..foreign import Data
from .grid import Corners, Grid
from .origins import Windows, report_too_short
from .survey import surveyed


class Patches(Windows):
    """Each has a box of its sample's sequences, and the other fields whole."""

    def __init__(
        self, data: Data, size: tuple[int, ...], strides: tuple[int, ...]
    ) -> None:
        self._survey, sides = surveyed(data, len(size))
        self._size = size
        self._grid = Grid(sides, size, strides)
        source = self._survey.source
        self._vectorised = source._vectorised
        self.classes = source.classes
        self.too_short = self._grid.too_short
        fix = "Use smaller windows. They are cut on the first axes of a sample."
        shown = " by ".join(map(str, size))
        report_too_short(self.too_short, len(source), "samples", shown, fix)

    def __len__(self) -> int:
        return len(self._grid)

    def _origins(self, indices: Indices) -> tuple[Indices, Corners]:
        return self._grid.locate(indices)

    def _columns(self, indices: Indices, pool: Pool) -> PyTree[np.ndarray]:
        source, cut, types = self._survey
        samples, corners = self._grid.locate(indices)
        tree = source._cut(samples, Cuts(cut, corners, corners + self._size), pool)
        values = types.structure.flatten_up_to(tree)
        for at, name in enumerate(types.names):
            if name in cut and values[at].dtype == object:
                values[at] = columns.stack(list(values[at]))
        return types.with_values(values).tree()

    def _types(self) -> PyTree[FieldType]:
        _, cut, types = self._survey
        kinds = []
        for name, kind in types.items():
            if name in cut:
                kind = FieldType(kind.dtype, (*self._size, *kind.shape))
            kinds.append(kind)
        return types.with_values(kinds).tree()
