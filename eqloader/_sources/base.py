"""The interface that loaders read through, and the checks that its forms share."""

import abc
import copy
import operator
from collections.abc import Iterator, Sequence
from types import TracebackType
from typing import SupportsIndex, cast

import jax
import numpy as np
from jaxtyping import Int, PyTree
from numpy.typing import ArrayLike

from .._core.batch import Padded
from .._core.fields import UNKNOWN_TYPE, Fields, FieldType, describe
from .._core.pool import SERIAL, Pool
from .._core.skip import Skipped
from . import columns
from .cuts import Cuts
from .fingerprints import Fingerprint
from .reading import Reading

Indices = Int[np.ndarray, " rows"]  # the sample that each row of a result holds
Lengths = Int[np.ndarray, " samples"]

_WHOLE_SAMPLES_AT_ONCE = 64  # where only some of their fields are kept


class Source(abc.ABC):
    """A dataset with a length, whose samples can be read in any order.

    `source[i]` is a sample, `source["label"]` is a whole field, and a slice or a
    vector of indices gives several samples, as `take` does. Iteration gives the
    samples in order.

    ```python
    source = eql.as_source({"x": np.arange(4) * 10, "label": np.arange(4) % 2})
    assert source[1] == {"x": 10, "label": 1}
    assert source["label"].tolist() == [0, 1, 0, 1]
    assert source[2:]["x"].tolist() == [20, 30]
    ```

    Attributes:
        classes: The name of each class number, or `None`.
        names: The file name of each sample, or `None`.
    """

    # The names with an underscore that this class declares are its hooks. The rest of
    # the package may use them, and they stay out of users' sight.

    classes: Sequence[str] | None = None
    names: Sequence[str] | None = None

    # Whether reading is plain array indexing: cheap, and with no user code to see it.
    # Such a source must state the type of each numeric field in `_types`.
    _vectorised: bool = False

    # Whether other people's code makes the samples. A loader then asks for `_samples`,
    # which may be `Skipped`, and worker processes have something to do.
    _by_sample: bool = False

    # Whether any samples are at a URL. A loader then calls `_fetch` ahead of reading.
    _is_remote: bool = False

    # Whether `names` are files that a pattern has chosen and put in order.
    _matched: bool = False

    @abc.abstractmethod
    def __len__(self) -> int:
        """The number of samples."""

    @abc.abstractmethod
    def _columns(self, indices: Indices, pool: Pool) -> PyTree[np.ndarray]:
        """The samples at `indices`, which are in range, as a pytree of columns."""

    def _samples(self, indices: Indices, pool: Pool) -> Sequence[PyTree]:
        """The samples at `indices`, which are in range, in memory of their own."""
        return columns.separate(self._columns(indices, pool))

    def _cut(self, indices: Indices, cuts: Cuts, pool: Pool) -> PyTree[np.ndarray]:
        """`_columns` with only parts of some fields. It may read no more than those."""
        distinct, rows = np.unique(indices, return_inverse=True)
        return cuts.applied(self._columns(distinct, pool), rows.tolist())

    def _fetch(self, indices: Indices, cuts: Cuts | None, pool: Pool) -> float:
        """Bring what `_columns` or `_cut` will read from a URL into the local cache.

        The result is the share of the cache that this takes.
        """
        return 0.0

    def _lengths(self, name: str, axis: int) -> Lengths | None:
        """A field's length in every sample, if that is known without reading.

        The field has such an axis, or `axis` is 0.
        """
        return None

    def _partitions(self) -> list[list[int]]:
        """The lengths of the datasets that this one was joined from, at each depth."""
        return [[len(self)]]

    def _fingerprint(self) -> Fingerprint:
        """What processes can compare, to see that they have the same samples."""
        return Fingerprint()

    def _meanings(self) -> dict[str, object]:
        """A store's metadata on what its numbers mean, such as its categories."""
        return {}

    def _types(self) -> PyTree[FieldType]:
        """The type of each field, as far as it is known without reading."""
        return UNKNOWN_TYPE

    def _adapted(self, reading: Reading) -> "Source":
        """The same data, in the form that suits `reading`. No sample is read."""
        return self

    def _field(self, name: str) -> PyTree:
        """One field of every sample."""
        return self.select(name)[:][name]

    def __getitem__(self, item: int | str | slice | ArrayLike) -> PyTree:
        """Read one sample, one field, or several samples.

        Args:
            item: An index, which counts from the end if it is negative; a field's
                name; or a slice or a vector of indices.

        Returns:
            The sample, the field of every sample, or what `take` returns.

        Raises:
            IndexError: If an index is out of range.
            KeyError: If there is no such field.
        """
        if isinstance(item, str):
            return self._field(item)
        if isinstance(item, slice):
            return self.take(np.arange(*item.indices(len(self))))
        if np.ndim(item) > 0:
            return self.take(item)
        index = operator.index(cast(SupportsIndex, item))
        (sample,) = self._samples(checked_indices([index], len(self)), SERIAL)
        if isinstance(sample, Skipped):
            raise sample.error(index)
        return sample

    def __iter__(self) -> Iterator[PyTree]:
        """The samples, in order."""
        # Python's fallback would take an IndexError in user code for the end.
        return (self[index] for index in range(len(self)))

    def take(self, indices: ArrayLike) -> PyTree[np.ndarray]:
        """Read several samples, as one array for each field.

        Args:
            indices: A vector of integers. They may repeat, and negative ones count
                from the end.

        Returns:
            A sample's pytree, whose arrays have a row for each index. Ragged, `bytes`
                and `str` fields come as vectors of objects. All of it is a copy.

        Raises:
            TypeError: If `indices` is not a vector of integers.
            IndexError: If an index is out of range.
        """
        indices = checked_indices(indices, len(self))
        if len(indices) == 0 and len(self) > 0:
            # It takes a sample to learn the fields, with their dtypes and shapes.
            return jax.tree.map(lambda column: column[:0], self.take([0]))
        return jax.tree.map(columns.owned, self._columns(indices, SERIAL))

    def lengths(self, field: str | int | None = None) -> Lengths:
        """Find a field's length in every sample, as for filtering or for `Buckets`.

        A store, Arrow's lists and Megatron's files know it without reading. Other
        datasets are read once, at each call.

        ```python
        documents = eql.as_source({"tokens": [[5, 6, 7], [], [8]]})
        assert documents.lengths("tokens").tolist() == [3, 0, 1]
        ```

        Args:
            field: Its name or position, with dots in a nested one's. Leave it out if
                the samples are bare arrays.

        Returns:
            The size of each sample's first axis. For text and files, it is in bytes.

        Raises:
            KeyError: If there is no such field.
            ValueError: If the field has no length.
        """
        name = "" if field is None else str(field)
        known = self._lengths(name, 0)
        if known is not None:
            return np.array(known, np.int64)
        return read_shapes(self._adapted(Reading("batch")), [name], 1)[name][:, 0]

    def select(self, *fields: str | int) -> "Source":
        """Make a view with only some of the fields.

        Args:
            *fields: Keys if a sample is a dict, and positions if it is a tuple.

        Returns:
            A source whose samples are dicts or tuples of those fields.

        Raises:
            KeyError: If there is no such field, or the samples are bare values.
            ValueError: If no field is named.
        """
        return Selection(self, fields)


class Selection(Source):
    """How `select` works by default: read whole samples, and keep some fields."""

    def __init__(self, source: Source, fields: Sequence[str | int]) -> None:
        self._source = source
        self._fields = fields
        self.classes = source.classes
        self._by_sample = source._by_sample
        self._is_remote = source._is_remote
        self.names = source.names
        if (first := first_sample(source)) is not None:
            pick(first, fields)  # refuse a wrong name at once

    def __len__(self) -> int:
        return len(self._source)

    def _columns(self, indices: Indices, pool: Pool) -> PyTree[np.ndarray]:
        return collate(self._samples(indices, pool), indices)

    def _samples(self, indices: Indices, pool: Pool) -> Sequence[PyTree]:
        kept = []
        for first in range(0, len(indices), _WHOLE_SAMPLES_AT_ONCE):
            piece = indices[first : first + _WHOLE_SAMPLES_AT_ONCE]
            kept += map(self._pick, self._source._samples(piece, pool))
        return kept

    def _fetch(self, indices: Indices, cuts: Cuts | None, pool: Pool) -> float:
        return self._source._fetch(indices, None, pool)

    def _pick(self, sample: PyTree) -> PyTree:
        if isinstance(sample, Skipped):
            return sample
        return pick(sample, self._fields)

    def _fingerprint(self) -> Fingerprint:
        return self._source._fingerprint()

    def _adapted(self, reading: Reading) -> Source:
        view = copy.copy(self)  # `__init__` would read a sample again
        view._source = self._source._adapted(reading)
        return view


def collate(samples: Sequence[PyTree], indices: Indices) -> PyTree[np.ndarray]:
    """`columns.collate`, where a skipped sample is an error."""
    for sample, index in zip(samples, indices, strict=True):
        if isinstance(sample, Skipped):
            raise sample.error(index)
    return columns.collate(samples, indices)


def first_sample(source: Source) -> PyTree | None:
    """The first sample that is not skipped, if there is one."""
    for index in range(len(source)):
        (sample,) = source._samples(np.array([index]), SERIAL)
        if not isinstance(sample, Skipped):
            return sample
    return None


def read_shapes(
    source: Source, names: Sequence[str], axes: int
) -> dict[str, Int[np.ndarray, "samples axes"]]:
    """Read every sample, to find the first sides of some fields."""
    shapes = {name: np.zeros((len(source), axes), np.int64) for name in names}
    for first in range(0, len(source), _WHOLE_SAMPLES_AT_ONCE):
        indices = np.arange(first, min(first + _WHOLE_SAMPLES_AT_ONCE, len(source)))
        fields = Fields.of(source._columns(indices, SERIAL))
        _check_known(names, fields.names)
        for name in names:
            for index, value in zip(indices.tolist(), fields[name], strict=True):
                shapes[name][index] = _first_sides(value, axes, index, name)
    return shapes


def _first_sides(value: object, axes: int, index: int, name: str) -> tuple[int, ...]:
    if isinstance(value, str):
        value = value.encode("utf-8", "surrogatepass")
    if isinstance(value, bytes | memoryview):
        return (len(value),)
    shape = value.shape if isinstance(value, np.ndarray) else ()
    if len(shape) < axes and shape != (0,):
        raise ValueError(
            f"In sample {index}, {describe(name)} has the shape {shape}, and so no "
            f"length on axis {axes - 1}. Leave it out with `select`."
        )
    return shape[:axes]


class blame:
    """A context that says what was going on when user code failed.

    Not a `contextmanager`, which would turn our error back into the `StopIteration`.
    """

    def __init__(self, activity: str) -> None:
        self._activity = activity

    def __enter__(self) -> None:
        pass

    def __exit__(
        self,
        kind: type[BaseException] | None,
        error: BaseException | None,
        traceback: TracebackType | None,
    ) -> None:
        if isinstance(error, StopIteration):
            raise RuntimeError(
                f"StopIteration was raised while {self._activity}."
            ) from error
        if isinstance(error, Exception):
            error.add_note(f"Raised while {self._activity}.")


def pick(sample: PyTree, fields: Sequence[str | int]) -> PyTree:
    """The given keys of a dict, or positions of a tuple."""
    if isinstance(sample, dict):
        _check_known(fields, list(sample))
        return {field: sample[field] for field in fields}
    if isinstance(sample, tuple):
        _check_known(fields, list(range(len(sample))))
        return tuple(sample[cast(int, field)] for field in fields)
    raise KeyError("The samples are bare values, so they have no fields to select.")


def _check_known(fields: Sequence[str | int], known: Sequence[str | int]) -> None:
    if not fields:
        raise ValueError(f"Name at least one of the fields {known}.")
    for field in fields:
        if field == "" and field not in known:
            raise KeyError(f"The samples have the fields {known}. Name one.")
        if field not in known:
            raise KeyError(f"There is no field {field!r}. The fields are {known}.")


def common_length(tree: PyTree) -> int:
    """The length that all the columns in `tree` share."""
    lengths = {}
    for name, column in Fields.of(tree).items():
        if isinstance(column, Padded):
            column = column.values
        if not hasattr(column, "__len__") or getattr(column, "ndim", None) == 0:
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


def checked_indices(indices: ArrayLike, length: int) -> Indices:
    """Check a user's vector of indices, and count its negative ones from the end."""
    vector = np.asarray(indices)
    is_whole = vector.dtype.kind in "iu" or vector.size == 0  # NumPy's `[]` is float
    if vector.ndim != 1 or not is_whole:
        message = (
            f"Expected a vector of integer indices, but got {vector.dtype} with shape "
            f"{vector.shape}."
        )
        if vector.dtype == bool:
            message += " Use `np.flatnonzero(flags)`."
        raise TypeError(message)
    if vector.size > 0:
        for extreme in (int(vector.min()), int(vector.max())):
            if not -length <= extreme < length:
                raise IndexError(
                    f"Index {extreme} is out of range for {length:,} samples."
                )
    vector = vector.astype(np.int64)
    return np.where(vector < 0, vector + length, vector)
