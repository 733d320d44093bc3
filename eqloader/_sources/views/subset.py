"""A view of some of a dataset's samples."""

from collections.abc import Sequence

import numpy as np
from jaxtyping import Int, PyTree
from numpy.typing import ArrayLike

from ..._core.fields import FieldType
from ..._core.pool import Pool
from ..adapters import as_source
from ..base import Indices, Lengths, Source, checked_indices
from ..cuts import Cuts
from ..fingerprints import Fingerprint, fingerprint
from ..foreign import Data
from ..reading import Reading
from .lookup import PADDING, LazyNames, batch_indices


class Subset(Source):
    """Some of another source's samples. `subset` and `split` return these.

    It is read like any `Source`, and keeps the dataset's `classes` and `names`.
    """

    def __init__(self, source: Source, rows: Indices | range) -> None:
        self._source = source
        self._chosen = rows  # the index in `source` of each of our samples
        self._vectorised = source._vectorised
        self._by_sample = source._by_sample
        self._is_remote = source._is_remote
        self.classes = source.classes
        if source.names is not None:
            self._source_names = source.names
            self.names = LazyNames(len(rows), self._name_at)

    def __len__(self) -> int:
        """The number of samples in the view."""
        return len(self._chosen)

    def rows(self, indices: ArrayLike) -> Int[np.ndarray, "..."]:
        """Find samples of this view in the underlying dataset.

        Args:
            indices: Indices into this view, such as `batch.indices`.

        Returns:
            The dataset's index for each. `-1`, which marks padding, stays `-1`.

        Raises:
            IndexError: If an index is out of range, and is not `-1`.
        """
        indices = batch_indices(indices, len(self))
        if isinstance(self._chosen, range):
            in_source = self._chosen.start + self._chosen.step * indices
        else:
            in_source = self._chosen[indices]
        return np.where(indices == PADDING, PADDING, in_source)

    def select(self, *fields: str | int) -> "Subset":
        """Make a view of the same samples, with only some of the fields.

        Args:
            *fields: Keys if a sample is a dict, and positions if it is a tuple.

        Returns:
            A subset with the same `rows`.

        Raises:
            KeyError: If there is no such field, or the samples are bare values.
            ValueError: If no field is named.
        """
        return Subset(self._source.select(*fields), self._chosen)

    def _name_at(self, index: int) -> str:
        return self._source_names[int(self._chosen[index])]

    def _columns(self, indices: Indices, pool: Pool) -> PyTree[np.ndarray]:
        return self._source._columns(self.rows(indices), pool)

    def _samples(self, indices: Indices, pool: Pool) -> Sequence[PyTree]:
        return self._source._samples(self.rows(indices), pool)

    def _cut(self, indices: Indices, cuts: Cuts, pool: Pool) -> PyTree[np.ndarray]:
        return self._source._cut(self.rows(indices), cuts, pool)

    def _fetch(self, indices: Indices, cuts: Cuts | None, pool: Pool) -> float:
        return self._source._fetch(self.rows(indices), cuts, pool)

    def _lengths(self, name: str, axis: int) -> Lengths | None:
        lengths = self._source._lengths(name, axis)
        if lengths is None:
            return None
        return lengths[self.rows(np.arange(len(self)))]

    def _fingerprint(self) -> Fingerprint:
        parts = [self._source._fingerprint()]
        if isinstance(self._chosen, range):
            return fingerprint("slice", [self._chosen], parts)
        return fingerprint("subset", [np.asarray(self._chosen, np.int64)], parts)

    def _meanings(self) -> dict[str, object]:
        return self._source._meanings()

    def _types(self) -> PyTree[FieldType]:
        return self._source._types()

    def _adapted(self, reading: Reading) -> Source:
        view = Subset(self._source._adapted(reading), self._chosen)
        view.classes = self.classes
        view.names = self.names
        return view


def as_stretch(source: Source) -> tuple[Source, range]:
    """The dataset of which `source` is consecutive samples, and their indices there."""
    if isinstance(source, Subset) and isinstance(source._chosen, range):
        whole, rows = as_stretch(source._source)
        chosen = source._chosen
        if chosen.step == 1:
            return whole, rows[chosen.start : chosen.stop]
    return source, range(len(source))


def subset(data: Data, indices: slice | ArrayLike) -> Subset:
    """Make a view of some samples. `batch.indices` counts within the view.

    ```python
    view = eql.subset(np.arange(10) * 10, [7, 2, -1])
    assert view[:].tolist() == [70, 20, 90]
    assert view.rows([1, -1]).tolist() == [2, -1]
    ```

    Args:
        data: Anything that a loader takes.
        indices: A slice, or a vector of indices. They may repeat, and negative ones
            count from the end.

    Returns:
        Those samples in that order, with no copy of the data.

    Raises:
        TypeError: If `indices` is neither a slice nor a vector of integers.
        IndexError: If an index is out of range.
    """
    source = as_source(data)
    if isinstance(indices, slice):
        return Subset(source, range(len(source))[indices])
    return Subset(source, checked_indices(indices, len(source)))
