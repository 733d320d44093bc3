"""Windows through all the documents of a dataset, as if they lay end to end."""

import numpy as np
from jaxtyping import PyTree

from ..._core.fields import FieldType
from ..._core.pool import Pool
from ..base import Indices
from ..cuts import Cuts
from ..fingerprints import Fingerprint, fingerprint
from ..foreign import Data
from .choice import FieldNames
from .grid import Corners
from .origins import Windows
from .segments import RowMaker, Segments, counted_within
from .survey import surveyed


class WindowsAcross(Windows):
    """Window `i` starts at item `i * stride`. It keeps 8 bytes for each document."""

    def __init__(
        self, data: Data, sequences: FieldNames | None, length: int, stride: int
    ) -> None:
        survey, (lengths,) = surveyed(data, sequences, smallest=[1])
        self._source = survey.source
        self._maker = RowMaker(survey, length, max_segments=None)
        self._offsets = np.zeros(len(lengths) + 1, np.int64)
        np.cumsum(lengths, out=self._offsets[1:])
        self._length = length
        self._stride = stride
        self._vectorised = survey.source._vectorised
        self._is_remote = survey.source._is_remote
        if length > self._offsets[-1]:
            raise ValueError(
                f"A window of {length} is longer than the {self._offsets[-1]:,} items "
                "of all the samples together. Use a shorter one."
            )

    def __len__(self) -> int:
        return (int(self._offsets[-1]) - self._length) // self._stride + 1

    def _origins(self, indices: Indices) -> tuple[Indices, Corners]:
        starts = indices * self._stride
        documents = self._documents_at(starts)
        return documents, (starts - self._offsets[documents])[:, None]

    def _columns(self, indices: Indices, pool: Pool) -> PyTree[np.ndarray]:
        return self._maker.rows(self._segments(indices), pool)

    def _fetch(self, indices: Indices, cuts: Cuts | None, pool: Pool) -> float:
        return self._maker.fetch(self._segments(indices), pool)

    def _segments(self, indices: Indices) -> Segments:
        starts = indices.astype(np.int64) * self._stride
        stops = starts + self._length
        firsts = self._documents_at(starts)
        counts = self._documents_at(stops - 1) - firsts + 1
        rows = np.repeat(np.arange(len(indices)), counts)
        documents = firsts[rows] + counted_within(counts)

        document_starts = self._offsets[documents]
        piece_starts = np.maximum(starts[rows], document_starts)
        lengths = np.minimum(stops[rows], self._offsets[documents + 1]) - piece_starts
        every = (rows, documents, piece_starts - document_starts, lengths)
        return Segments(*(numbers[lengths > 0] for numbers in every))

    def _documents_at(self, items: Indices) -> Indices:
        return np.searchsorted(self._offsets, items, side="right") - 1

    def _fingerprint(self) -> Fingerprint:
        facts = [self._offsets, self._length, self._stride]
        return fingerprint("windows across", facts, [self._source._fingerprint()])

    def _types(self) -> PyTree[FieldType]:
        return self._maker.types()
