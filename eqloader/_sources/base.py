"""The interface that loaders read through, and its two plainest forms."""

import abc
import copy
import operator
import threading
import weakref
from collections.abc import Iterator, Sequence
from functools import partial
from typing import Any

import jax
import numpy as np
from jaxtyping import PyTree

from .._core import threads
from .._core.fields import (
    UNKNOWN_TYPE,
    Fields,
    FieldType,
    describe,
)
from .._core.pool import SERIAL, Pool
from . import columns
from .mapped import gather

# One lock for each dataset, which lives as long as some `Samples` holds that dataset.
_LOCKS: weakref.WeakValueDictionary[int, Any] = weakref.WeakValueDictionary()


class Source(abc.ABC):
    """A dataset with a length, whose rows can be read in any order.

    Attributes:
        classes: The name of each class number, or `None`.
        names: The file name of each sample, or `None`.
    """

    classes: Sequence[str] | None = None
    names: Sequence[str] | None = None

    # Whether reading is plain array indexing: cheap, and with no user code to see it.
    _vectorised: bool = False

    @abc.abstractmethod
    def __len__(self) -> int: ...

    @abc.abstractmethod
    def _columns(self, indices: np.ndarray, pool: Pool) -> Any:
        """The rows at `indices`, which are in range, as a pytree of columns."""

    def _samples(self, indices: np.ndarray, pool: Pool) -> list[Any]:
        """The rows at `indices`, which are in range, one by one."""
        return columns.separate(self._columns(indices, pool))

    def _lengths(self, name: str) -> np.ndarray | None:
        """The length of a field in every sample, if that is known without reading."""
        return None

    def _types(self) -> PyTree[FieldType]:
        """The type of each field, as far as it is known without reading."""
        return UNKNOWN_TYPE

    def _assume_thread_safe(self) -> "Source":
        """The same data, with leave to call users' `__getitem__` from many threads."""
        return self

    def __getitem__(self, item: Any) -> Any:
        """A sample for an integer, a field for a name, and rows as `take` otherwise."""
        if isinstance(item, str):
            return self._field(item)
        if isinstance(item, slice):
            return self.take(np.arange(*item.indices(len(self))))
        if np.ndim(item) > 0:
            return self.take(item)
        return self._samples(row_numbers([operator.index(item)], len(self)), SERIAL)[0]

    def __iter__(self) -> Iterator[Any]:
        # Python's fallback would take an IndexError in user code for the end.
        return (self[index] for index in range(len(self)))

    def take(self, indices: Any) -> Any:
        """Several rows, as one array for each field.

        Ragged, `bytes` and `str` fields come as vectors of objects.
        """
        rows = row_numbers(indices, len(self))
        if rows.size == 0 and len(self):
            return jax.tree.map(lambda column: column[:0], self.take([0]))
        return jax.tree.map(columns.owned, self._columns(rows, SERIAL))

    def select(self, *fields: str | int) -> "Source":
        """A view with only these keys of a dict, or these positions of a tuple."""
        return Selection(self, fields)

    def _field(self, name: str) -> Any:
        return self.select(name)[:][name]


class Column(abc.ABC):
    """One field of a dataset, where that is not a plain array."""

    _vectorised: bool = True

    @abc.abstractmethod
    def __len__(self) -> int: ...

    @abc.abstractmethod
    def _read(self, indices: np.ndarray, pool: Pool) -> Any:
        """The rows at `indices`, which are in range."""

    def _lengths(self) -> np.ndarray | None:
        """The length of every row, if that is known without reading."""
        return None

    def _type(self) -> PyTree[FieldType]:
        """The type of a row, as far as it is known without reading."""
        return UNKNOWN_TYPE

    def _assume_thread_safe(self) -> "Column":
        """The same data, with leave to call users' `__getitem__` from many threads."""
        return self


class Columns(Source):
    """A pytree of equally long columns: arrays, or instances of `Column`."""

    def __init__(self, tree: Any) -> None:
        self._tree = tree
        self._leaves, self._structure = jax.tree.flatten(tree)
        self._length = common_length(tree)
        self._vectorised = all(getattr(x, "_vectorised", True) for x in self._leaves)

    def __len__(self) -> int:
        return self._length

    def _columns(self, indices: np.ndarray, pool: Pool) -> Any:
        return self._structure.unflatten(
            gather(leaf, indices, pool)
            if isinstance(leaf, np.ndarray)
            else leaf._read(indices, pool)
            for leaf in self._leaves
        )

    def _lengths(self, name: str) -> np.ndarray | None:
        column = dict(Fields.of(self._tree).items()).get(name)
        return column._lengths() if isinstance(column, Column) else None

    def _types(self) -> PyTree[FieldType]:
        return jax.tree.map(_type_of, self._tree)

    def _assume_thread_safe(self) -> Source:
        view = Columns(jax.tree.map(_assume_thread_safe, self._tree))
        view.classes = self.classes
        view.names = self.names
        return view

    def select(self, *fields: str | int) -> Source:
        view = Columns(pick(self._tree, fields))
        view.classes, view.names = self.classes, self.names
        return view

    def _field(self, name: str) -> Any:
        field = pick(self._tree, [name])[name]
        usable = all(
            isinstance(x, np.ndarray | Sequence) for x in jax.tree.leaves(field)
        )
        return field if usable else super()._field(name)


def _type_of(column: np.ndarray | Column) -> PyTree[FieldType]:
    if isinstance(column, Column):
        return column._type()
    if column.dtype != object:
        return FieldType(column.dtype, column.shape[1:])
    for item in column:
        if not isinstance(item, np.ndarray) or item.ndim == 0:
            break
        if len(item):  # an empty sample's dtype and shape are often accidents
            return FieldType(item.dtype, (None, *item.shape[1:]))
    return UNKNOWN_TYPE


def _assume_thread_safe(column: np.ndarray | Column) -> np.ndarray | Column:
    if isinstance(column, Column):
        return column._assume_thread_safe()
    return column


class Samples(Source):
    """Any object with `__len__` and `__getitem__`."""

    def __init__(self, dataset: Any, *, thread_safe: bool = False) -> None:
        self._dataset = dataset
        self._length = len(dataset)
        self._thread_safe = thread_safe
        self._lock = _LOCKS.setdefault(id(dataset), threading.RLock())

    def __len__(self) -> int:
        return self._length

    def _columns(self, indices: np.ndarray, pool: Pool) -> Any:
        return columns.collate(self._samples(indices, pool), indices)

    def _samples(self, indices: np.ndarray, pool: Pool) -> list[Any]:
        if self._thread_safe:
            return pool.map(self._read, indices.tolist())
        samples = []
        with threads.user_code():
            for index in indices.tolist():
                pool.raise_if_stopped()
                with self._lock:  # each iterator, of each loader, has its own thread
                    samples.append(self._read(index))
        return samples

    def _assume_thread_safe(self) -> Source:
        view = Samples(self._dataset, thread_safe=True)
        view._length = self._length
        view.classes = self.classes
        return view

    def _read(self, index: int) -> Any:
        with blame(f"reading sample {index}"):
            return columns.plain(self._dataset[index])

    def __reduce__(self) -> tuple[Any, ...]:
        return partial(Samples, thread_safe=self._thread_safe), (self._dataset,)


class Selection(Source):
    """Some of the fields of another source."""

    def __init__(self, source: Source, fields: Sequence[str | int]) -> None:
        self._source, self._fields = source, fields
        self.classes, self.names = source.classes, source.names
        if len(source):
            pick(source[0], fields)

    def __len__(self) -> int:
        return len(self._source)

    def _columns(self, indices: np.ndarray, pool: Pool) -> Any:
        return columns.collate(self._samples(indices, pool), indices)

    def _samples(self, indices: np.ndarray, pool: Pool) -> list[Any]:
        return [pick(s, self._fields) for s in self._source._samples(indices, pool)]

    def _assume_thread_safe(self) -> Source:
        view = copy.copy(self)
        view._source = self._source._assume_thread_safe()
        return view


class blame:
    """A context that says what was going on when user code failed.

    Not a `contextmanager`, which would turn our error back into the `StopIteration`.
    """

    def __init__(self, activity: str) -> None:
        self._activity = activity

    def __enter__(self) -> None:
        pass

    def __exit__(self, kind: Any, error: BaseException | None, traceback: Any) -> None:
        if isinstance(error, StopIteration):
            raise RuntimeError(
                f"StopIteration was raised while {self._activity}."
            ) from error
        if isinstance(error, Exception):
            error.add_note(f"Raised while {self._activity}.")


def pick(sample: Any, fields: Sequence[Any]) -> Any:
    """The given keys of a dict, or positions of a tuple."""
    if not isinstance(sample, dict | tuple):
        raise KeyError("The samples are bare values, so they have no fields to select.")
    known = list(sample) if isinstance(sample, dict) else list(range(len(sample)))
    if not fields:
        raise ValueError(f"Name at least one of the fields {known}.")
    for field in fields:
        if field not in known:
            raise KeyError(f"There is no field {field!r}. The fields are {known}.")
    if isinstance(sample, dict):
        return {field: sample[field] for field in fields}
    return tuple(sample[field] for field in fields)


def common_length(tree: Any) -> int:
    """The length that all the columns in `tree` share."""
    lengths = {}
    for name, column in Fields.of(tree).items():
        column = column[0] if isinstance(column, tuple) else column  # a Padded
        if not hasattr(column, "__len__") or getattr(column, "ndim", 1) == 0:
            raise TypeError(
                f"Expected a column with one row for each sample, but "
                f"{describe(name)} is {column!r}."
            )
        lengths[name] = len(column)
    if not lengths:
        raise ValueError("The data has no fields.")
    if len(set(lengths.values())) > 1:
        raise ValueError(
            f"Every field needs one row for each sample, but their lengths are "
            f"{lengths}. A dict or a tuple holds columns; put samples in a list."
        )
    return next(iter(lengths.values()))


def row_numbers(indices: Any, length: int) -> np.ndarray:
    """Check a vector of indices, and count its negative ones from the end."""
    rows = np.asarray(indices)
    if rows.ndim != 1 or (rows.size and rows.dtype.kind not in "iu"):
        hint = " Use `np.flatnonzero(flags)`." if rows.dtype == bool else ""
        raise TypeError(
            f"Expected a vector of integer indices, but got {rows.dtype} with shape "
            f"{rows.shape}.{hint}"
        )
    for extreme in (int(rows.min()), int(rows.max())) if rows.size else ():
        if not -length <= extreme < length:
            raise IndexError(f"Index {extreme} is out of range for {length:,} samples.")
    rows = rows.astype(np.int64)
    return np.where(rows < 0, rows + length, rows)
