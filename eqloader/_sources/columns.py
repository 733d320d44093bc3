"""Moving between samples and columns.

A column holds one field of several samples. It is an ordinary array where they share a
shape, and otherwise `Ragged`. What users' code has made may be a vector of objects.
"""

import contextlib
import dataclasses
import json
import operator
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from typing import Any, Literal, cast

import jax
import ml_dtypes
import numpy as np
from jaxtyping import PyTree
from PIL import Image

from .._core.batch import Padded
from .._core.buffers import empty
from .._core.fields import Fields, describe, is_field
from .._core.messages import few
from .pages import ranges
from .pictures import Picture, from_pillow

TEXT = (str, bytes, bytearray, memoryview)

_PLAIN = (np.ndarray, np.generic, int, float, *TEXT)
_FIELDS = (*_PLAIN, list)  # nothing inside these is a field of its own
_EXACT_IN_FLOAT64 = 2**53  # every integer below this is a float64 too
_SHORT_SPAN = 96  # items. Shorter spans are copied quicker by index than one by one.
_MANY_TEXTS = 1 << 16  # from so many, decoding them in Arrow repays importing it
_LARGE_BYTES = 1 << 14  # of a file, from which a copy costs more than a view
_JOINED_BYTES = 1 << 18  # for small arrays, joining bytes is several times as fast

_layout = operator.attrgetter("shape", "dtype")

SampleNumbers = Sequence[int] | np.ndarray


def is_numeric(dtype: np.dtype) -> bool:
    """Whether `dtype` holds bools or numbers, bfloat16 and its relatives included."""
    return dtype.kind in "biufc" or dtype.type.__module__ == ml_dtypes.__name__


def objects(values: Sequence[object]) -> np.ndarray:
    """A column of objects, whatever their shapes."""
    return np.fromiter(values, object, len(values))


def tuple_like(original: tuple, items: Iterable[PyTree]) -> tuple:
    """`items` as a tuple, which is a named one if `original` is."""
    if hasattr(original, "_fields"):
        return type(original)(*items)
    return tuple(items)


def plain(sample: PyTree) -> PyTree:
    """Turn mappings into dicts, and tensors and pictures into NumPy arrays."""
    if isinstance(sample, _PLAIN):
        return sample
    if isinstance(sample, (dict, Mapping)):  # `dict` is the faster test
        return {name: plain(value) for name, value in sample.items()}
    if isinstance(sample, tuple):
        return tuple_like(sample, map(plain, sample))
    if is_tensor(sample):
        return _from_torch(sample)
    if isinstance(sample, Image.Image):
        return from_pillow(sample)
    if hasattr(sample, "attrs"):  # an array on disk, whose numbers may be packed
        from .adapters.lazy_arrays import true_values  # an adapter uses this module

        sample = true_values(sample)
    if hasattr(sample, "__array__") or hasattr(sample, "__array_interface__"):
        return np.asarray(sample)
    return sample


def is_tensor(value: object) -> bool:
    """Whether `value` is one of torch's."""
    return hasattr(value, "detach") and hasattr(value, "numpy")


def _from_torch(tensor: Any) -> np.ndarray:
    if str(tensor.dtype) == "torch.bfloat16":  # `.numpy()` refuses it
        return tensor.float().numpy(force=True).astype(ml_dtypes.bfloat16)
    return tensor.numpy(force=True)


def to_array(value: object) -> np.ndarray:
    """`np.asarray` in native byte order, refusing whatever would change a value.

    Raises:
        ValueError: With a clause for the caller's sentence, which names the field.
    """
    if isinstance(value, np.ma.MaskedArray) and np.ma.is_masked(value):
        raise ValueError("it is a masked array. Fill it first, with `.filled(value)`")
    try:
        array = np.asarray(value)
    except ValueError:
        raise ValueError(
            "it is a list whose items differ in shape. Use a tuple or a dict to hold "
            "several fields"
        ) from None
    if isinstance(value, list) and _was_rounded(value, array):
        raise ValueError("no one dtype holds all its numbers exactly")
    if not array.dtype.isnative:
        array = array.astype(array.dtype.newbyteorder("="))
    return array


def _was_rounded(numbers: list, array: np.ndarray) -> bool:
    """Whether a large integer lost digits when `numbers` became `array`."""
    if array.dtype != np.float64:
        return False
    is_large = np.abs(array) >= _EXACT_IN_FLOAT64
    if not is_large.any():
        return False
    exact = np.array(numbers, object)
    return bool((exact[is_large] != array[is_large]).any())


class JsonColumn(np.ndarray):
    """A vector of JSON values, whose dicts and lists are neither fields nor arrays."""


def json_column(values: Sequence[object]) -> JsonColumn:
    return objects(values).view(JsonColumn)


@dataclasses.dataclass(frozen=True)
class Ragged:
    """A column whose values are spans of one flat array, as in a store and in Arrow.

    Indexing and iterating give what a vector of objects would.

    Attributes:
        kind: What the values are: `"ragged"` arrays, `"bytes"`, `"str"` or `"json"`.
        shapes: Those of ragged arrays. Other kinds have none.
        damaged: Makes the error for text that cannot be decoded.
    """

    kind: Literal["ragged", "bytes", "str", "json"]
    values: np.ndarray
    starts: np.ndarray
    stops: np.ndarray
    shapes: np.ndarray | None = None
    damaged: Callable[[str], Exception] = ValueError

    dtype = np.dtype(object)

    @classmethod
    def end_to_end(
        cls, kind: Any, values: np.ndarray, sizes: np.ndarray, shapes: np.ndarray | None
    ) -> "Ragged":
        stops = np.cumsum(sizes)
        return cls(kind, values, stops - sizes, stops, shapes)

    @classmethod
    def joined(cls, pieces: Sequence[Any]) -> "Ragged | None":
        """Columns end to end, if they are of one kind and worth a copy."""
        own = [cls._of_rows(p) if isinstance(p, np.ndarray) else p for p in pieces]
        if len({None if piece is None else piece._form for piece in own}) > 1:
            return None
        sizes = np.concatenate([p.stops - p.starts for p in own if p])
        first = cast(Ragged, own[0])
        if first.kind == "bytes" and sizes.mean() > _LARGE_BYTES:
            return None
        values = np.concatenate([p.packed() for p in own if p])
        values.flags.writeable = False
        shapes = [p.shapes for p in own if p and p.shapes is not None]
        return cls.end_to_end(
            first.kind, values, sizes, np.concatenate(shapes) if shapes else None
        )

    @classmethod
    def _of_rows(cls, rows: np.ndarray) -> "Ragged | None":
        if rows.ndim < 2 or not is_numeric(rows.dtype):
            return None
        shapes = np.tile(rows.shape[1:], (len(rows), 1))
        return cls.end_to_end("ragged", rows.reshape(-1), shapes.prod(axis=1), shapes)

    @property
    def _form(self) -> tuple[object, ...]:
        axes = None if self.shapes is None else self.shapes.shape[1]
        return self.kind, self.values.dtype, axes

    def __len__(self) -> int:
        return len(self.starts)

    def __iter__(self) -> Iterator[Any]:
        return iter(self.objects())

    def __getitem__(self, rows: Any) -> Any:
        if isinstance(rows, int | np.integer):
            return self[[rows]].objects()[0]
        shapes = None if self.shapes is None else self.shapes[rows]
        starts, stops = self.starts[rows], self.stops[rows]
        return Ragged(self.kind, self.values, starts, stops, shapes, self.damaged)

    def packed(self) -> np.ndarray:
        """The items of all its values, end to end. It may be a view."""
        starts, stops = self.starts, self.stops
        if (starts[1:] == stops[:-1]).all():
            return self.values[starts[0] : stops[-1]]
        sizes = stops - starts
        if sizes.sum() < _SHORT_SPAN * len(sizes):
            return self.values[ranges(starts, sizes)]
        return np.concatenate(list(self._spans(self.values)))

    def mapped(self, function: Callable[[np.ndarray], np.ndarray]) -> "Ragged":
        """The column with a function applied to each item."""
        sizes = self.stops - self.starts
        return self.end_to_end(self.kind, function(self.packed()), sizes, self.shapes)

    def objects(self) -> np.ndarray:
        """A vector of views of `values`, or of strings or JSON values."""
        if self.shapes is not None:
            arrays = self._spans(self.values)
            if self.shapes.shape[1] > 1:
                arrays = map(np.ndarray.reshape, arrays, self.shapes.tolist())
            return objects(list(arrays))
        if self.kind == "str" and len(self) > _MANY_TEXTS:
            from .arrow_text import cells_of  # it imports pyarrow, and this module

            with contextlib.suppress(ValueError):  # Arrow refuses lone surrogates
                cells = cells_of(self)
                cells.validate(full=True)
                return cells.to_numpy(zero_copy_only=False)
        spans = self._spans(self.values.data)
        try:
            if self.kind == "json":
                return json_column([json.loads(bytes(span)) for span in spans])
            if self.kind == "str":
                return objects([str(span, "utf-8", "surrogatepass") for span in spans])
        except ValueError:
            raise self.damaged(f"holds bytes that are no {self.kind}") from None
        return objects(list(spans))

    def _spans(self, buffer: Any) -> Iterator[Any]:
        return map(
            buffer.__getitem__, map(slice, self.starts.tolist(), self.stops.tolist())
        )


def as_array(column: Any) -> Any:
    """A column, as a vector of objects if it is `Ragged`."""
    return column.objects() if isinstance(column, Ragged) else column


def dense(column: np.ndarray | Ragged) -> np.ndarray:
    """A column as one array, if its values are arrays of one shape."""
    if not isinstance(column, Ragged):
        are_arrays = column.dtype == object and type(column[0]) is np.ndarray
        return stack(list(column)) if are_arrays else column
    if column.shapes is None or (column.shapes != column.shapes[0]).any():
        return column.objects()
    return np.array(column.packed()).reshape(len(column), *column.shapes[0])


def flat(column: np.ndarray | Ragged) -> np.ndarray:
    """The numbers of all the arrays in a column, end to end."""
    if isinstance(column, Ragged):
        return column.packed()
    if column.dtype != object:
        return column.reshape(-1)
    return np.concatenate([np.ravel(own) for own in column if len(own)] or [[]])


def stack(values: Sequence[Any]) -> np.ndarray:
    """One field of several samples as a column."""
    types = set(map(type, values))
    if types == {np.ndarray} and len(set(map(_layout, values))) == 1:
        return _stack_alike(values)
    if any(issubclass(kind, (*TEXT, Picture)) for kind in types):
        return objects(values)
    if types <= {int, float}:
        return to_array(list(values))
    first = values[0]
    if len(types) == 1 and isinstance(first, np.generic) and is_numeric(first.dtype):
        return np.array(values)

    arrays = [to_array(value) for value in values]
    if types & {list, type(None)} and any(a.dtype.kind in "OUS" for a in arrays):
        return objects(values)  # NumPy would make text of numbers, and cut off zeros
    if all(issubclass(kind, list) for kind in types):
        arrays = _in_one_dtype(arrays)
    if len({(array.shape, array.dtype) for array in arrays}) > 1:
        return objects(arrays)
    return _stack_alike(arrays)


def _stack_alike(arrays: Sequence[np.ndarray]) -> np.ndarray:
    """Arrays of one shape and dtype as a column, in native byte order."""
    first = arrays[0]
    shape = (len(arrays), *first.shape)
    dtype = first.dtype
    is_small = 0 < len(arrays) * first.nbytes <= _JOINED_BYTES
    if is_small and dtype.kind in "biuf" and dtype.isnative:
        with contextlib.suppress(TypeError):  # one of them is not contiguous
            return np.ndarray(shape, dtype, bytearray().join(cast(Any, arrays)))
    if not dtype.isnative:
        dtype = dtype.newbyteorder("=")
    column = empty(shape, dtype, reuse=True)
    if dtype.hasobject:  # in one go, arrays with no axes would become the items
        for row, array in enumerate(arrays):
            column[row, ...] = array
    else:
        column[...] = arrays
    return column


def _in_one_dtype(arrays: Sequence[np.ndarray]) -> Sequence[np.ndarray]:
    """Arrays made from lists, in the dtype that one list of all their numbers gets."""
    dtypes = {array.dtype for array in arrays if array.size > 0}
    if len(dtypes) <= 1:
        return arrays
    numbers = []
    for array in arrays:
        numbers += array.ravel().tolist()
    dtype = to_array(numbers).dtype
    return [array.astype(dtype) for array in arrays]


def collate(
    samples: Sequence[PyTree], indices: SampleNumbers, lists: Collection[str] = ()
) -> PyTree[np.ndarray]:
    """Samples as columns, where only the fields `lists` keep their lists.

    Errors refer to the samples by `indices`.
    """
    first = Fields.of(samples[0])
    by_field = _flat_by_field(samples) or _by_field(samples, indices, first)
    columns = []
    for name, values in zip(first.names, by_field, strict=True):
        try:
            is_kept = name in lists and isinstance(values[0], list)
            columns.append(objects(values) if is_kept else _stack_field(values))
        except ValueError as error:
            raise ValueError(
                f"Cannot batch {describe(name)} of the samples {few(indices)}: {error}."
            ) from None
    return first.with_values(columns).tree()


def _flat_by_field(samples: Sequence[Any]) -> list[Sequence[object]] | None:
    """`_by_field` for bare values and flat tuples and dicts, several times as fast."""
    kinds = set(map(type, samples))
    first = samples[0]
    if kinds == {tuple} and set(map(len, samples)) == {len(first)}:
        by_field: list[Sequence[object]] = list(zip(*samples, strict=True))
    elif kinds == {dict} and all(s.keys() == first.keys() for s in samples):
        by_field = [[sample[name] for sample in samples] for name in sorted(first)]
    else:
        by_field = [samples]
    for values in by_field:
        if not all(issubclass(kind, _FIELDS) for kind in set(map(type, values))):
            return None
    return by_field


def _by_field(
    samples: Sequence[PyTree], indices: SampleNumbers, first: Fields
) -> list[Sequence[object]]:
    """Each field's values, once all the samples prove to have the first's structure."""
    by_sample = []
    for index, sample in zip(indices, samples, strict=True):
        values, structure = jax.tree.flatten(sample, is_field)
        if structure != first.structure:
            raise ValueError(
                f"Sample {index} has the fields {few(Fields.of(sample).names)} in "
                f"a {type(sample).__name__}, but sample {indices[0]} has "
                f"{few(first.names)} in a {type(samples[0]).__name__}. Every sample "
                "needs the same structure, and `None` is not a value."
            )
        by_sample.append(values)
    return list(zip(*by_sample, strict=True))


def missing_value(field: str, index: int) -> ValueError:
    return ValueError(
        f"In sample {index}, {field} has a missing value. Fill it, filter the sample "
        "out, or leave the field out with `select`."
    )


def _stack_field(values: Sequence[object]) -> np.ndarray | Padded:
    if isinstance(values[0], Padded):
        return jax.tree.map(lambda *parts: stack(parts), *values)
    return stack(values)


def separate(columns: PyTree[np.ndarray]) -> list[PyTree]:
    """Columns as samples."""
    leaves, structure = jax.tree.flatten(columns)
    by_sample = zip(*map(owned, leaves), strict=True)
    return [structure.unflatten(values) for values in by_sample]


def owned(column: np.ndarray | Ragged) -> np.ndarray:
    """A column that users may keep and change: it has no views into the dataset."""
    if isinstance(column, Ragged) and column.kind in ("str", "json"):
        return column.objects().view(np.ndarray)
    array = as_array(column)
    return objects(list(map(_own, array))) if array.dtype == object else array


def _own(value: object) -> object:
    if isinstance(value, memoryview):
        return bytes(value)
    if isinstance(value, np.ndarray):
        return value.copy()
    if type(value) is list:
        return [_own(item) for item in value]
    if type(value) is dict:
        return {name: _own(item) for name, item in value.items()}
    return value
