"""Datasets made of other datasets, with no copy of the data."""

import copy
import itertools
import math
from collections.abc import Callable, Sequence
from fractions import Fraction
from typing import Any

import jax
import jax.random as jr
import numpy as np
from jaxtyping import PRNGKeyArray, PyTree

from .._core.checks import has_fractions, whole_number
from .._core.fields import (
    Fields,
    FieldType,
    describe,
    name_of,
)
from .._core.pool import SERIAL, Pool
from .._order import keys
from .._order.idx_dataloader import IdxDataloader
from . import columns
from .adapters import as_source
from .base import Columns, Source, row_numbers


class Subset(Source):
    """Some of another source's rows. `subset` and `split` return these."""

    def __init__(self, source: Source, rows: np.ndarray | range) -> None:
        self._source, self._rows = source, rows
        self._vectorised, self.classes = source._vectorised, source.classes
        if (names := source.names) is not None:
            self.names = _Lookup(len(rows), self._name)
            self._all_names = names

    def __len__(self) -> int:
        return len(self._rows)

    def rows(self, indices: Any) -> np.ndarray:
        """The underlying dataset's row for each of `batch.indices`. `-1` stays `-1`."""
        indices = _batch_indices(indices, len(self))
        if isinstance(self._rows, range):
            rows = self._rows.start + self._rows.step * indices
        else:
            rows = self._rows[indices]
        return np.where(indices < 0, -1, rows)

    def select(self, *fields: str | int) -> "Subset":
        return Subset(self._source.select(*fields), self._rows)

    def _name(self, index: int) -> str:
        return self._all_names[int(self._rows[index])]

    def _columns(self, indices: np.ndarray, pool: Pool) -> Any:
        return self._source._columns(self.rows(indices), pool)

    def _samples(self, indices: np.ndarray, pool: Pool) -> list[Any]:
        return self._source._samples(self.rows(indices), pool)

    def _lengths(self, name: str) -> np.ndarray | None:
        lengths = self._source._lengths(name)
        return None if lengths is None else lengths[self.rows(np.arange(len(self)))]

    def _types(self) -> PyTree[FieldType]:
        return self._source._types()

    def _assume_thread_safe(self) -> Source:
        return Subset(self._source._assume_thread_safe(), self._rows)


class Concatenation(Source):
    """Several sources, end to end. `concatenate` returns one."""

    def __init__(self, parts: Sequence[Source]) -> None:
        self._parts = parts
        self._starts = np.cumsum([0, *map(len, parts)])
        self._vectorised = all(part._vectorised for part in parts)
        self._dtypes = _common_dtypes(parts)
        if len({tuple(part.classes or ()) for part in parts}) == 1:
            self.classes = parts[0].classes
        if all(part.names is not None for part in parts):
            self.names = _Lookup(len(self), self._name)

    def __len__(self) -> int:
        return int(self._starts[-1])

    def parts(self, indices: Any) -> np.ndarray:
        """The number of the part that holds each of `batch.indices`, or `-1`."""
        indices = _batch_indices(indices, len(self))
        return np.searchsorted(self._starts, indices, side="right") - 1

    def rows(self, indices: Any) -> np.ndarray:
        """The row within its part for each of `batch.indices`. `-1` stays `-1`."""
        parts = self.parts(indices)
        return np.where(parts < 0, -1, np.asarray(indices) - self._starts[parts])

    def select(self, *fields: str | int) -> "Concatenation":
        return Concatenation([part.select(*fields) for part in self._parts])

    def _name(self, index: int) -> str:
        return (self._parts[int(self.parts(index))].names or ())[int(self.rows(index))]

    def _requests(self, indices: np.ndarray) -> tuple[list[Any], np.ndarray]:
        """Each part with its rows, and the order that undoes this grouping."""
        parts, rows = self.parts(indices), self.rows(indices)
        requests = [(self._parts[n], rows[parts == n]) for n in np.unique(parts)]
        return requests, np.argsort(np.argsort(parts, kind="stable"))

    def _columns(self, indices: np.ndarray, pool: Pool) -> Any:
        requests, order = self._requests(indices)
        trees = [part._columns(rows, pool) for part, rows in requests]

        def join(path: Any, *pieces: np.ndarray) -> np.ndarray:
            dtype = self._dtypes.get(name_of(path))
            return columns.join(
                pieces if dtype is None else [_widen(x, dtype) for x in pieces]
            )[order]

        return jax.tree.map_with_path(join, *trees)

    def _samples(self, indices: np.ndarray, pool: Pool) -> list[Any]:
        requests, order = self._requests(indices)
        samples = [s for part, rows in requests for s in part._samples(rows, pool)]
        return [samples[place] for place in order]

    def _lengths(self, name: str) -> np.ndarray | None:
        known = [n for part in self._parts if (n := part._lengths(name)) is not None]
        return np.concatenate(known) if len(known) == len(self._parts) else None

    def _types(self) -> PyTree[FieldType]:
        first = next(filter(len, self._parts), self._parts[0])

        def widen(path: Any, kind: FieldType) -> FieldType:
            dtype = self._dtypes.get(name_of(path), kind.dtype)
            return FieldType(dtype, kind.shape)

        return jax.tree.map_with_path(widen, first._types())

    def _assume_thread_safe(self) -> Source:
        view = copy.copy(self)
        view._parts = [part._assume_thread_safe() for part in self._parts]
        return view


class _Lookup(Sequence):
    """A sequence whose items are found when they are asked for."""

    def __init__(self, length: int, find: Callable[[int], str]) -> None:
        self._range, self._find = range(length), find

    def __len__(self) -> int:
        return len(self._range)

    def __getitem__(self, item: Any) -> Any:
        if isinstance(item, slice):
            return [self._find(index) for index in self._range[item]]
        return self._find(self._range[item])


def _common_dtypes(parts: Sequence[Source]) -> dict[str, np.dtype]:
    """The dtype to widen to, for each field whose parts differ only in width."""
    found: dict[str, set[np.dtype]] = {}
    for part in filter(len, parts):
        first = part._samples(np.array([0]), SERIAL)[0]
        for name, value in Fields.of(first).items():
            if isinstance(value, int | float | np.number):
                value = np.asarray(value)
            if (
                isinstance(value, np.ndarray)
                and value.size
                and value.dtype.kind in "iuf"
            ):
                found.setdefault(name, set()).add(value.dtype)
    mixed = {name: dtypes for name, dtypes in found.items() if len(dtypes) > 1}
    for name, dtypes in mixed.items():
        if (
            len({dtype.kind in "iu" for dtype in (*dtypes, np.result_type(*dtypes))})
            > 1
        ):
            raise ValueError(
                f"The parts have {sorted(map(str, dtypes))} for "
                f"{describe(name)}. Convert them to one dtype first."
            )
    return {name: np.result_type(*dtypes) for name, dtypes in mixed.items()}


def _widen(column: np.ndarray, dtype: np.dtype) -> np.ndarray:
    if column.dtype == object:
        return columns.objects([_widen(item, dtype) for item in column])
    return column.astype(dtype) if np.can_cast(column.dtype, dtype) else column


def _batch_indices(indices: Any, length: int) -> np.ndarray:
    indices = np.asarray(indices, np.int64)
    if ((indices < -1) | (indices >= length)).any():
        raise IndexError(f"These are not all indices into {length:,} samples, or -1.")
    return indices


def subset(data: Any, indices: Any) -> Subset:
    """A view of some rows. `batch.indices` counts within the view.

    Args:
        data: Anything that a loader takes.
        indices: A slice, or a vector of row numbers.
    """
    source = as_source(data)
    if isinstance(indices, slice):
        return Subset(source, range(len(source))[indices])
    return Subset(source, row_numbers(indices, len(source)))


def concatenate(parts: Sequence[Any]) -> Concatenation:
    """A view of several datasets with the same fields, end to end."""
    if not isinstance(parts, list | tuple) or not parts:
        raise TypeError("`concatenate` takes a list of one or more datasets.")
    sources = [as_source(part) for part in parts]
    firsts = {
        number: Fields.of(source._samples(np.array([0]), SERIAL)[0])
        for number, source in enumerate(sources)
        if len(source)
    }
    if len({first.structure for first in firsts.values()}) > 1:
        found = {number: first.names for number, first in firsts.items()}
        raise ValueError(
            f"The parts need the same structure, but their fields are {found}. Make "
            "them agree with `select`."
        )
    if len({tuple(s.classes) for s in sources if s.classes is not None}) > 1:
        raise ValueError(
            "The parts have different `classes`, so one label would mean two things. "
            "Pack them with the same `--classes`."
        )
    return Concatenation(sources)


def split(
    data: Any, sizes: Sequence[float], *, key: PRNGKeyArray, stratify: Any = None
) -> list[Subset]:
    """Deal the samples out at random, into disjoint views that cover the dataset.

    The same key gives the same parts on every machine. Each keeps the dataset's order.

    ```python
    data = {"x": np.arange(100), "label": np.arange(100) % 4}
    train, val = eql.split(data, [0.8, 0.2], key=jax.random.key(0), stratify="label")
    ```

    Args:
        data: Anything that a loader takes.
        sizes: Fractions that sum to 1, or counts that sum to the length.
        key: Decides which sample goes where.
        stratify: A field's name or position, or each sample's class. Every part then
            has close to the whole dataset's mix of classes.
    """
    source = as_source(data)
    length, ends = len(source), _ends(sizes, len(source))
    key = keys.derive(keys.checked(key), keys.SPLIT, 0)
    order = np.asarray(IdxDataloader(length, length)(key)[0][0])
    if stratify is not None:
        labels = np.asarray(_strata(source, stratify))
        if labels.shape != (length,):
            raise ValueError(
                f"`stratify` needs one class for each of the {length:,} samples, but "
                f"has shape {labels.shape}."
            )
        if has_fractions(labels):
            raise ValueError(
                "`stratify` holds fractions or NaN, which are not classes. Cut them "
                "into bins first, with `np.digitize`."
            )
        order = _spread(order, labels[order], jr.fold_in(key, 1))
    return [Subset(source, np.sort(part)) for part in np.split(order, ends[:-1])]


def _strata(source: Source, stratify: Any) -> Any:
    if isinstance(stratify, int):
        return source.select(stratify)[:][0]
    return source[stratify] if isinstance(stratify, str) else stratify


def _ends(sizes: Sequence[float], length: int) -> np.ndarray:
    counts = np.asarray(sizes)
    whole = counts.dtype.kind in "iu"
    total = counts.sum()
    vector = counts.ndim == 1 and counts.dtype.kind in "iuf"
    if not vector or not (total == length if whole else math.isclose(total, 1)):
        raise ValueError(
            f"`sizes` must be fractions that sum to 1, or counts that sum to {length}, "
            f"but are {sizes}."
        )
    # As they are written, so that [0.7, 0.2, 0.1] and [0.9, 0.1] end in the same part.
    sums = [*itertools.accumulate(Fraction(str(count)) for count in counts)]
    ends = np.array([round(length * part / sums[-1]) for part in sums])
    if (np.diff(ends, prepend=0) <= 0).any():
        raise ValueError(f"The sizes {sizes} leave a part of {length} samples empty.")
    return ends


def _spread(order: np.ndarray, labels: np.ndarray, key: PRNGKeyArray) -> np.ndarray:
    """Reorder so that each class is evenly spaced, from a random phase of its own."""
    _, classes, counts = np.unique(labels, return_inverse=True, return_counts=True)
    grouped = np.argsort(classes, kind="stable")
    ranks = np.arange(len(order)) - np.repeat(np.cumsum(counts) - counts, counts)
    bits = keys.random_words(key, jax.numpy.arange(len(counts), dtype="uint32"))
    phases = np.asarray(bits)[:, 0] / 2**32
    places = (ranks + np.repeat(phases, counts)) / np.repeat(counts, counts)
    return order[grouped[np.argsort(places, kind="stable")]]


def windows(data: Any, length: int, stride: int | None = None) -> Source:
    """A view of one long array as windows: sample `i` starts at `i * stride`.

    A tail too short for a whole window is left out.

    Args:
        data: An array, a memmap or a store, or a dict or tuple of arrays.
        length: The number of rows in a window.
        stride: The distance between windows. By default `length`, so none overlap.
    """
    source, length = as_source(data), whole_number("length", length)
    stride = length if stride is None else whole_number("stride", stride)
    if length > len(source):
        raise ValueError(f"A window of {length} is longer than the {len(source)} rows.")

    def slide(column: Any) -> np.ndarray:
        if not isinstance(column, np.ndarray) or column.dtype == object:
            raise TypeError(
                "`windows` needs arrays of numbers, in memory or mapped, and not a "
                "view. To hold a part out, slice the array: `windows(tokens[:n], "
                "length)`."
            )
        view = np.lib.stride_tricks.sliding_window_view(column, length, axis=0)
        return np.moveaxis(view[::stride], -1, 1)

    return Columns(jax.tree.map(slide, getattr(source, "_tree", source)))
