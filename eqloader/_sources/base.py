"""The contract that every source keeps, and what users can do with any source."""

import abc
import dataclasses
import operator
from collections.abc import Callable, Iterable, Iterator, Sequence
from types import TracebackType
from typing import Any, Literal, NamedTuple, SupportsIndex, cast

import jax
import numpy as np
from jaxtyping import Int, PyTree
from numpy.typing import ArrayLike

from .._core.batch import Padded
from .._core.fields import UNKNOWN_TYPE, Fields, FieldType, describe, is_within
from .._core.messages import few
from .._core.pool import SERIAL, Pool
from .._core.skip import Skipped
from . import columns
from .cuts import Cuts
from .fingerprints import Fingerprint
from .meanings import NOTHING, Meanings, changed, tidied
from .snapshots import Collated

Indices = Int[np.ndarray, " rows"]  # the sample that each row of a result holds
Lengths = Int[np.ndarray, " samples"]
Lists = Literal["array", "list"]
Reader = Literal["user", "preprocess", "batch", "store"]

WHOLE_AT_ONCE = 64  # samples that are read together, where little of each is kept


class RowGroups(NamedTuple):
    """Stretches of samples that can only be read whole, as in Parquet.

    Attributes:
        edges: The first index of each, and then the number of samples.
        window: How many of them to mix. It does not depend on the machine.
        share: How much of them all is kept in memory.
    """

    edges: tuple[int, ...]
    window: int
    share: float


@dataclasses.dataclass(frozen=True)
class Info:
    """All that is known of a source without reading a sample.

    Attributes:
        types: That of each field in a batch, as far as it is known.
        meanings: What the fields' numbers mean.
        names: The file name of each sample.
        is_plain: Whether reading is plain array indexing: cheap, and with no user code
            to see it. Such a source states the type of each field of numbers.
        is_python: Whether other people's code makes the samples. They may then be
            `Skipped`, and worker processes have something to do.
        sees_batches: Whether that code gets many samples at once, and may take them
            for a batch. It is then never given those of several steps. Without
            `is_python`, such code may yet be added.
        is_remote: Whether any samples are at a URL or in row groups, so that fetching
            ahead pays.
        row_groups: Those of its files. A view may number their samples otherwise.
        fingerprint: Gives that of the files that it is read from.
        is_edited: Whether a user has changed any of this since the source was made.
    """

    types: PyTree[FieldType] = UNKNOWN_TYPE
    meanings: Meanings = dataclasses.field(default_factory=dict)
    names: Sequence[str] | None = None
    is_plain: bool = False
    is_python: bool = False
    sees_batches: bool = False
    is_remote: bool = False
    row_groups: RowGroups | None = None
    fingerprint: Callable[[], Fingerprint] | None = None
    is_edited: bool = False

    def __post_init__(self) -> None:
        object.__setattr__(self, "meanings", tidied(self.meanings))

    def but(self, **changes: Any) -> "Info":
        return dataclasses.replace(self, **changes)


class Request(NamedTuple):
    """What is wanted of a source. Views pass on all that they do not change.

    Attributes:
        indices: The samples, which are in range. There is at least one.
        reader: Where they go.
        cuts: Boxes of some fields, in place of their whole arrays.
        run: So many consecutive samples from each index on, on a new axis.
        lists: The user's choice for columns of lists.
        thread_safe: Whether users' code may be called from many threads.
        images: The fields that a `Decode` takes, and would rather have as files.
        clips: Those that are sounds or videos to decode. A file may come as `Unread`.
        field: The name of the field that the source is, if it is nested in a table.
    """

    indices: Indices
    reader: Reader = "user"
    cuts: Cuts | None = None
    run: int | None = None
    lists: Lists | None = None
    thread_safe: bool = False
    images: Sequence[str] = ()
    clips: Sequence[str] = ()
    field: str = ""

    def at(self, indices: Indices, rows: Indices | slice = slice(None)) -> "Request":
        """The request for some of its rows, which have other indices in a parent."""
        cuts = self.cuts and self.cuts.at(rows)
        return Request(indices, self.reader, cuts, *self[3:])

    def within(self, name: str) -> "Request":
        """The request for the source that is the field `name`."""
        field = f"{self.field}.{name}" if self.field else name
        cuts = self.cuts and self.cuts.within(name)
        return Request(self.indices, self.reader, cuts, *self[3:-1], field)

    def whole(self) -> "Request":
        """The request for all the whole samples that this one touches."""
        indices = self.indices
        if self.run is not None:
            indices = np.add.outer(
                indices.astype(np.int64), np.arange(self.run)
            ).ravel()
        return self._replace(indices=indices, cuts=None, run=None)

    @property
    def wants_lists(self) -> bool:
        if self.reader == "preprocess":
            return self.lists != "array"
        return self.reader == "user" and self.lists == "list"

    @property
    def is_image(self) -> bool:
        return any(is_within(self.field, name) for name in self.images)

    @property
    def is_clip(self) -> bool:
        return self.field in self.clips


ANY = Request(np.zeros(0, np.int64))  # a pattern, for `at`
FOR_BATCH = ANY._replace(reader="batch")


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
    """

    # The names with an underscore that this class declares are its hooks. The rest of
    # the package may use them, and they stay out of users' sight. A source needs only
    # `_info`, `__len__` and `_read`, and a view only what `View` asks for.

    _info = Info()

    @abc.abstractmethod
    def __len__(self) -> int:
        """The number of samples."""

    @abc.abstractmethod
    def _read(self, request: Request, pool: Pool) -> PyTree:
        """A pytree of columns, for a request of whole samples."""

    def _columns(self, request: Request, pool: Pool) -> PyTree:
        """The same for any request. A source that can read less overrides this."""
        if request.run is not None:
            shape = (len(request.indices), request.run)
            rows = jax.tree.map(columns.as_array, self._read(request.whole(), pool))
            return jax.tree.map(lambda own: own.reshape(shape + own.shape[1:]), rows)
        if request.cuts is None:
            return self._read(request, pool)
        distinct, rows = np.unique(request.indices, return_inverse=True)
        whole = self._read(request.whole().at(distinct), pool)
        return request.cuts.applied(whole, rows.tolist())

    def _samples(self, request: Request, pool: Pool) -> Sequence[PyTree]:
        """Whole samples one by one, in memory of their own."""
        return columns.separate(self._read(request, pool))

    def _fetch(self, request: Request, pool: Pool) -> float:
        """Bring what `_columns` needs of a URL into the cache. Return its share."""
        return 0.0

    def _lengths(self, name: str, axis: int) -> Lengths | None:
        """A field's length in every sample, if that is known without reading."""
        kind = dict(Fields.of(self._info.types).items()).get(name)
        sides = kind.shape[axis:] if isinstance(kind, FieldType) else ()
        if not sides or sides[0] is None:
            return None
        return np.broadcast_to(sides[0], len(self))

    def _partitions(self) -> list[list[int]]:
        """The lengths of the datasets that this one was joined from, at each depth."""
        return [[len(self)]]

    def _fingerprint(self) -> Fingerprint:
        """What processes can compare, to see that they have the same samples."""
        return (self._info.fingerprint or Fingerprint)()

    def _code(self) -> list[object]:
        """The user's datasets and functions that reading calls."""
        return []

    def _field(self, name: str) -> PyTree:
        """One field of every sample."""
        return self.select(name)[:][name]

    @property
    def classes(self) -> Sequence[str] | None:
        """The name of each class number, or `None`."""
        classes = self._info.meanings.get("", NOTHING).classes
        return None if classes is None else list(classes)

    @classes.setter
    def classes(self, classes: Sequence[str] | None) -> None:
        own = None if classes is None else tuple(classes)
        meanings = changed(self._info.meanings, "", classes=own, is_after_code=None)
        if meanings != self._info.meanings:
            self._info = self._info.but(meanings=meanings, is_edited=True)

    @property
    def names(self) -> Sequence[str] | None:
        """The file name of each sample, or `None`."""
        return self._info.names

    @names.setter
    def names(self, names: Sequence[str] | None) -> None:
        self._info = self._info.but(names=names, is_edited=True)

    def __repr__(self) -> str:
        names = [name for name in Fields.of(self._info.types).names if name]
        return f"Source({len(self):,} samples{f' with {few(names)}' if names else ''})"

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
        (sample,) = self._samples(ANY.at(checked_indices([index], len(self))), SERIAL)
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
        if len(self) == 0:
            return jax.tree.map(_no_rows, self._info.types)
        if len(indices) == 0:
            # It takes a sample to learn the fields, with their dtypes and shapes.
            return jax.tree.map(lambda column: column[:0], self.take([0]))
        return jax.tree.map(columns.owned, self._read(Request(indices), SERIAL))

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
        return read_shapes(self, [name], 1)[name][:, 0]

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
        from .view import Selection  # a view is a source too

        return Selection(self).select(*fields)


def check_batchable(source: Source) -> None:
    """Raise now if a field's codes in a batch would be an accident."""
    for name, own in sorted(source._info.meanings.items()):
        if own.given == "unordered text":
            raise ValueError(
                f"The codes of {describe(name)} depend on the rows that its frame "
                "holds, so they would differ between splits. Cast it to "
                "`pl.Enum(names)`, or leave it out with `select`."
            )


def collate(samples: Sequence[PyTree], indices: Indices) -> PyTree[np.ndarray]:
    """`columns.collate`, where a skipped sample is an error."""
    if isinstance(samples, Collated):
        return samples.collated()
    for sample, index in zip(samples, indices, strict=True):
        if isinstance(sample, Skipped):
            raise sample.error(index)
    return columns.collate(samples, indices)


def _no_rows(kind: FieldType) -> np.ndarray:
    sides = [side for side in kind.shape if side is not None]
    is_ragged = len(sides) < len(kind.shape)
    return np.empty(0, object) if is_ragged else np.empty((0, *sides), kind.dtype)


def first_sample(source: Source) -> PyTree | None:
    """The first sample that is not skipped, if there is one."""
    for index in range(len(source)):
        (sample,) = source._samples(Request(np.array([index])), SERIAL)
        if not isinstance(sample, Skipped):
            return sample
    return None


def read_shapes(
    source: Source, names: Sequence[str], axes: int
) -> dict[str, Int[np.ndarray, "samples axes"]]:
    """Read every sample, to find the first sides of some fields."""
    shapes = {name: np.zeros((len(source), axes), np.int64) for name in names}
    for first in range(0, len(source), WHOLE_AT_ONCE):
        indices = np.arange(first, min(first + WHOLE_AT_ONCE, len(source)))
        fields = Fields.of(source._read(FOR_BATCH.at(indices), SERIAL))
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

    def __init__(self, activity: str, samples: Iterable[int] | None = None) -> None:
        self._activity = activity
        self._samples = samples

    def __enter__(self) -> None:
        pass

    def __exit__(
        self,
        kind: type[BaseException] | None,
        error: BaseException | None,
        traceback: TracebackType | None,
    ) -> None:
        if not isinstance(error, Exception):
            return
        activity = self._activity
        if self._samples is not None:
            activity += f" the samples {few(self._samples)}"
        if isinstance(error, StopIteration):
            raise RuntimeError(f"StopIteration was raised while {activity}.") from error
        error.add_note(f"Raised while {activity}.")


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
        raise ValueError(f"Name at least one of the fields {few(known)}.")
    for field in fields:
        if field == "" and field not in known:
            raise KeyError(f"The samples have the fields {few(known)}. Name one.")
        if isinstance(field, list | tuple):
            raise KeyError("Give `select` each name by itself, as in `select(*names)`.")
        if field not in known:
            raise KeyError(f"There is no field {field!r}. The fields are {few(known)}.")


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
        examples = {length: name for name, length in reversed(lengths.items())}
        lengths = dict(sorted((name, n) for n, name in examples.items())[:3])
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
