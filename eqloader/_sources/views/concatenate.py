"""A view of several datasets, end to end."""

import copy
from collections import defaultdict
from collections.abc import Sequence

import jax
import numpy as np
from jax.tree_util import KeyPath
from jaxtyping import Int, PyTree
from numpy.typing import ArrayLike

from ..._core.fields import UNKNOWN_TYPE, Fields, FieldType, describe, name_of
from ..._core.messages import option, warn
from ..._core.pool import SERIAL, Pool
from ..._core.skip import Skipped
from .. import columns
from ..adapters import as_source
from ..base import Indices, Lengths, Source, first_sample
from ..cuts import Cuts
from ..fingerprints import Fingerprint, fingerprint
from ..foreign import Data
from ..parts import Parts
from ..reading import Reading
from .lookup import PADDING, LazyNames, batch_indices


class Concatenation(Source):
    """Several sources, end to end. `concatenate` returns one.

    It is read like any `Source`. It has `classes` if all its parts have the same ones,
    and `names` if they all have names.
    """

    def __init__(self, parts: Sequence[Source]) -> None:
        self._parts = parts
        self._whole = Parts([len(part) for part in parts])
        self._vectorised = all(part._vectorised for part in parts)
        self._by_sample = any(part._by_sample for part in parts)
        self._is_remote = any(part._is_remote for part in parts)
        self._wider_dtypes = _wider_dtypes(parts)
        self._widens_samples = False
        if len({tuple(part.classes or ()) for part in parts}) == 1:
            self.classes = parts[0].classes
        if all(part.names is not None for part in parts):
            self.names = LazyNames(len(self), self._name_at)

    def __len__(self) -> int:
        """The number of samples in all the parts."""
        return len(self._whole)

    def parts(self, indices: ArrayLike) -> Int[np.ndarray, "..."]:
        """Find the part that holds each sample.

        Args:
            indices: Indices into this view, such as `batch.indices`.

        Returns:
            The number of each one's part, from 0. `-1`, which marks padding, stays
                `-1`.

        Raises:
            IndexError: If an index is out of range, and is not `-1`.
        """
        return self._whole.numbers(batch_indices(indices, len(self)))

    def rows(self, indices: ArrayLike) -> Int[np.ndarray, "..."]:
        """Find each sample within its part.

        Args:
            indices: Indices into this view, such as `batch.indices`.

        Returns:
            Each one's index in its own part. `-1`, which marks padding, stays `-1`.

        Raises:
            IndexError: If an index is out of range, and is not `-1`.
        """
        part_numbers = self.parts(indices)
        in_part = np.asarray(indices) - self._whole.starts[part_numbers]
        return np.where(part_numbers == PADDING, PADDING, in_part)

    def select(self, *fields: str | int) -> "Concatenation":
        """Make a view of the same samples, with only some of the fields.

        Args:
            *fields: Keys if a sample is a dict, and positions if it is a tuple.

        Returns:
            A concatenation with the same `parts` and `rows`.

        Raises:
            KeyError: If there is no such field, or the samples are bare values.
            ValueError: If no field is named.
        """
        return Concatenation([part.select(*fields) for part in self._parts])

    def _name_at(self, index: int) -> str:
        part = self._parts[int(self.parts(index))]
        assert part.names is not None
        return part.names[int(self.rows(index))]

    def _columns(self, indices: Indices, pool: Pool) -> PyTree[np.ndarray]:
        requests, order = self._whole.group(indices)
        trees = [self._parts[n]._columns(wanted, pool) for n, wanted, _ in requests]
        return self._joined(trees, order)

    def _cut(self, indices: Indices, cuts: Cuts, pool: Pool) -> PyTree[np.ndarray]:
        requests, order = self._whole.group(indices)
        trees = [
            self._parts[number]._cut(wanted, cuts.at(places), pool)
            for number, wanted, places in requests
        ]
        return self._joined(trees, order)

    def _fetch(self, indices: Indices, cuts: Cuts | None, pool: Pool) -> float:
        def fetch(number: int, wanted: Indices, own_cuts: Cuts | None) -> float:
            return self._parts[number]._fetch(wanted, own_cuts, pool)

        return self._whole.fetch(fetch, indices, cuts, pool)

    def _joined(self, trees: Sequence[PyTree], order: Indices) -> PyTree[np.ndarray]:
        def join(path: KeyPath, *pieces: np.ndarray) -> np.ndarray:
            dtype = self._wider_dtypes.get(name_of(path))
            if dtype is not None:
                pieces = tuple(_widen(piece, dtype) for piece in pieces)
            return columns.join(pieces)[order]

        return jax.tree.map_with_path(join, *trees)

    def _samples(self, indices: Indices, pool: Pool) -> list[PyTree]:
        requests, order = self._whole.group(indices)
        samples = []
        for number, wanted, _ in requests:
            samples += self._parts[number]._samples(wanted, pool)
        if self._widens_samples:
            samples = [self._widened(sample) for sample in samples]
        return [samples[row] for row in order]

    def _widened(self, sample: PyTree) -> PyTree:
        if isinstance(sample, Skipped):
            return sample
        fields = Fields.of(sample)
        values = []
        for name, value in fields.items():
            if name in self._wider_dtypes:
                value = _widen(columns.to_array(value), self._wider_dtypes[name])
            values.append(value)
        return fields.with_values(values).tree()

    def _lengths(self, name: str, axis: int) -> Lengths | None:
        pieces = []
        for part in self._parts:
            lengths = part._lengths(name, axis)
            if lengths is None:
                return None
            pieces.append(lengths)
        return np.concatenate(pieces)

    def _partitions(self) -> list[list[int]]:
        innermost = []
        for part in self._parts:
            innermost += part._partitions()[-1]
        return [np.diff(self._whole.starts).tolist(), innermost]

    def _fingerprint(self) -> Fingerprint:
        parts = [part._fingerprint() for part in self._parts]
        return fingerprint("concatenation", [], parts)

    def _meanings(self) -> dict[str, object]:
        found = _meanings_by_key(self._parts)
        return {key: own[0] for key, own in found.items() if _are_equal(own)}

    def _types(self) -> PyTree[FieldType]:
        trees = [part._types() for part in self._parts if len(part) > 0]
        if len({jax.tree.structure(tree) for tree in trees}) != 1:
            return UNKNOWN_TYPE  # some part cannot even name its fields

        def join(path: KeyPath, *types: FieldType) -> FieldType:
            return _joint_type(types, self._wider_dtypes.get(name_of(path)))

        return jax.tree.map_with_path(join, *trees)

    def _adapted(self, reading: Reading) -> Source:
        view = copy.copy(self)  # `__init__` would read a sample of each part again
        view._parts = [part._adapted(reading) for part in self._parts]
        view._by_sample = any(part._by_sample for part in view._parts)
        view._widens_samples = reading.goal == "batch" and bool(self._wider_dtypes)
        return view


def joined_unchanged(source: Source) -> Sequence[Source]:
    """The parts of `source`, if it is a concatenation that widens none of them."""
    if isinstance(source, Concatenation) and not source._wider_dtypes:
        return source._parts
    return []


def concatenate(parts: Sequence[Data]) -> Concatenation:
    """Make a view of several datasets with the same fields, end to end.

    Where the parts hold a field as integers of different widths, or as floats of
    different widths, batches have a dtype that holds them all.

    ```python
    whole = eql.concatenate([np.arange(3), np.arange(10, 12)])
    assert whole[:].tolist() == [0, 1, 2, 10, 11]
    assert (whole.parts(4), whole.rows(4)) == (1, 1)
    ```

    Args:
        parts: A list of anything that a loader takes.

    Returns:
        The samples of each part in turn, with no copy of the data.

    Raises:
        TypeError: If `parts` is not a list or a tuple, or is empty.
        ValueError: If the parts differ in their fields or their `classes`, or if no
            integer dtype or no float dtype suits a field in all of them.
    """
    if not isinstance(parts, list | tuple) or not parts:
        raise TypeError("`concatenate` takes a list of one or more datasets.")
    sources = [as_source(part) for part in parts]
    _check_same_fields(sources)
    _check_same_classes(sources)
    _warn_of_other_meanings(sources)
    return Concatenation(sources)


def _first_samples(parts: Sequence[Source]) -> dict[int, Fields]:
    """The first sample of each part that has one, by the part's number."""
    firsts = {}
    for number, part in enumerate(parts):
        if (first := _first_sample(part)) is not None:
            firsts[number] = first
    return firsts


def _first_sample(part: Source) -> Fields | None:
    if len(part) == 0 or not part._vectorised:
        sample = first_sample(part)
        return None if sample is None else Fields.of(sample)
    # In a sample, a JSON value could pass for more fields. In a column it cannot.
    fields = Fields.of(part._columns(np.array([0]), SERIAL))
    values = []
    for column in fields.values:
        if isinstance(column, columns.JsonColumn):
            values.append(None)
        else:
            values.append(jax.tree.map(lambda leaf: leaf[0], column))
    return fields.with_values(values)


def _check_same_fields(parts: Sequence[Source]) -> None:
    firsts = _first_samples(parts)
    if len({first.structure for first in firsts.values()}) > 1:
        names = {number: first.names for number, first in firsts.items()}
        raise ValueError(
            f"The parts need the same structure, but their fields are {names}. Make "
            "them agree with `select`."
        )


def _check_same_classes(parts: Sequence[Source]) -> None:
    if len({tuple(part.classes) for part in parts if part.classes is not None}) > 1:
        raise ValueError(
            "The parts have different `classes`, so one label would mean two things. "
            f"Pack them with the same {option('classes')}."
        )


def _meanings_by_key(parts: Sequence[Source]) -> dict[str, list[object]]:
    found = defaultdict(list)
    for part in parts:
        for key, meaning in part._meanings().items():
            found[key].append(meaning)
    return found


def _are_equal(values: Sequence[object]) -> bool:
    return all(value == values[0] for value in values)


def _warn_of_other_meanings(parts: Sequence[Source]) -> None:
    for key, found in _meanings_by_key(parts).items():
        if not _are_equal(found):
            warn(
                f"The parts differ in `metadata[{key!r}]`, so one number may mean two "
                f"things. Pack them together, or with the same {option('classes')}."
            )


def _wider_dtypes(parts: Sequence[Source]) -> dict[str, np.dtype]:
    """The dtype to widen to, for each field whose parts differ only in width."""
    found: dict[str, set[np.dtype]] = defaultdict(set)
    for first in _first_samples(parts).values():
        for name, value in first.items():
            if isinstance(value, int | float | np.number | np.ndarray):
                array = np.asarray(value)
                if array.size > 0 and array.dtype.kind in "iuf":
                    found[name].add(array.dtype)
    for part in parts:  # their first samples may be empty
        for name, kind in Fields.of(part._types()).items():
            if None in kind.shape and kind.dtype.kind in "iuf":
                found[name].add(kind.dtype)
    return {
        name: _widest(name, dtypes) for name, dtypes in found.items() if len(dtypes) > 1
    }


def _widest(name: str, dtypes: set[np.dtype]) -> np.dtype:
    widest = np.result_type(*dtypes)
    has_integers = any(dtype.kind in "iu" for dtype in dtypes)
    if has_integers and widest.kind == "f":
        raise ValueError(
            f"The parts have {sorted(map(str, dtypes))} for {describe(name)}. Convert "
            "them to one dtype first."
        )
    return widest


def _widen(column: np.ndarray, dtype: np.dtype) -> np.ndarray:
    if column.dtype == object:
        return columns.objects([_widen(value, dtype) for value in column])
    if np.can_cast(column.dtype, dtype):
        return column.astype(dtype)
    return column


def _joint_type(types: Sequence[FieldType], wider: np.dtype | None) -> FieldType:
    """The type of a field, given its type in each part."""
    if any(kind.dtype == object for kind in types):
        return UNKNOWN_TYPE
    # A part that has only empty lists does not know the dtype or the other axes.
    informed = [kind for kind in types if kind.shape != (0,)] or types
    if len({len(kind.shape) for kind in informed}) > 1:
        return UNKNOWN_TYPE
    shape = list(informed[0].shape)
    for kind in types:
        for axis, side in enumerate(kind.shape[: len(shape)]):
            if side != shape[axis]:
                shape[axis] = None
    if wider is None:
        return FieldType(informed[0].dtype, tuple(shape))
    return FieldType(wider, tuple(shape))
