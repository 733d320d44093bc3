"""Windows within each sample, on one axis or on several."""

import numpy as np
from jaxtyping import PyTree

from ..._core.fields import UNKNOWN_TYPE, Fields, FieldType
from ..._core.pool import Pool
from .. import columns
from ..base import Indices
from ..cuts import Cuts
from ..fingerprints import Fingerprint, fingerprint
from ..foreign import Data
from .choice import FieldNames
from .grid import Corners, Grid
from .origins import Windows, report_too_short
from .survey import surveyed


class Patches(Windows):
    """Each has a box of its sample's sequences, and the other fields whole."""

    def __init__(
        self,
        data: Data,
        sequences: FieldNames | None,
        size: tuple[int, ...],
        strides: tuple[int, ...],
    ) -> None:
        self._survey, sides = surveyed(data, sequences, smallest=size)
        self._size = size
        self._grid = Grid(sides, size, strides)
        source = self._survey.source
        self._vectorised = source._vectorised
        self._is_remote = source._is_remote
        self.classes = source.classes
        self.too_short = self._grid.too_short
        fix = f"Use smaller ones. They are cut on the first axes of {self._survey.cut}."
        shown = " by ".join(map(str, size))
        report_too_short(self.too_short, len(source), "samples", shown, fix)

    def __len__(self) -> int:
        return len(self._grid)

    def _origins(self, indices: Indices) -> tuple[Indices, Corners]:
        return self._grid.locate(indices)

    def _columns(self, indices: Indices, pool: Pool) -> PyTree[np.ndarray]:
        source, cut, types = self._survey
        tree = source._cut(*self._boxes(indices), pool)
        values = types.structure.flatten_up_to(tree)
        for at, name in enumerate(types.names):
            if name in cut and values[at].dtype == object:
                values[at] = columns.stack(list(values[at]))
        return types.with_values(values).tree()

    def _fetch(self, indices: Indices, cuts: Cuts | None, pool: Pool) -> float:
        return self._survey.source._fetch(*self._boxes(indices), pool)

    def _boxes(self, indices: Indices) -> tuple[Indices, Cuts]:
        samples, corners = self._grid.locate(indices)
        return samples, Cuts(self._survey.cut, corners, corners + self._size)

    def _fingerprint(self) -> Fingerprint:
        facts = [self._size, *self._grid.facts()]
        return fingerprint("patches", facts, [self._survey.source._fingerprint()])

    def _types(self) -> PyTree[FieldType]:
        source, cut, types = self._survey
        stated = dict(Fields.of(source._types()).items())
        kinds = []
        for name, kind in types.items():
            if name in cut:
                kinds.append(FieldType(kind.dtype, (*self._size, *kind.shape)))
            else:
                kinds.append(stated.get(name, UNKNOWN_TYPE))
        return types.with_values(kinds).tree()
