"""Arrow's columns and tables as sources."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
from jaxtyping import PyTree
from pyarrow import types

from ..._core.buffers import empty
from ..._core.fields import UNKNOWN_TYPE, FieldType, describe
from ..._core.messages import few
from ..._core.pool import Pool
from .. import columns
from ..base import Indices, Info, Lengths, Request, Source
from ..meanings import Meaning
from .arrays import Categories

_EXACT_DIGITS = 15  # float64 keeps a decimal of so many
_FILE_PARTS = {"bytes", "path"}  # of an image or a sound, as Hugging Face writes them
_LENGTHS_AT_ONCE = 1 << 18
_STRINGS = {  # each with its kind of column, and the dtype of its offsets
    pa.string().id: ("str", np.int32),
    pa.large_string().id: ("str", np.int64),
    pa.binary().id: ("bytes", np.int32),
    pa.large_binary().id: ("bytes", np.int64),
}
_WITH_OFFSETS = {  # Polars' text and bytes have none
    pa.string_view().id: pa.large_string(),
    pa.binary_view().id: pa.large_binary(),
}


def is_regular(items: pa.Array) -> bool:
    """Whether there is no null, and each row's lists have one length at each depth."""
    if is_list(items.type) and not is_list(plain_type(items.type.value_type)):
        return not items.null_count and not plain(items.flatten()).null_count
    row_of = np.arange(len(items))  # for each of `items`
    while is_list(items.type) and items.null_count == 0:
        lengths = list_lengths(items)
        same_row = row_of[1:] == row_of[:-1]
        if (same_row & (lengths[1:] != lengths[:-1])).any():
            return False
        items = plain(items.flatten())
        if is_list(items.type):
            row_of = np.repeat(row_of, lengths)
    return items.null_count == 0


def as_ragged(array: pa.Array) -> columns.Ragged:
    """Text, bytes or lists that `is_regular`, with no Python for each row."""
    if known := _STRINGS.get(array.type.id):
        view = _view(array)
        assert view is not None
        offsets = view.offsets.astype(np.int64)
        return columns.Ragged(known[0], view.values, offsets[:-1], offsets[1:])
    if isinstance(array, pa.FixedShapeTensorArray):
        rows = array.to_numpy_ndarray()
        shapes = np.tile(rows.shape[1:], (len(rows), 1))
        return columns.Ragged.end_to_end("ragged", rows.ravel(), shapes.prod(1), shapes)
    items = plain(array)
    edges = np.arange(len(items) + 1)  # where each row starts among `items`
    sides = []
    while is_list(items.type):
        counts = np.maximum(np.diff(edges), 1)
        edges = np.concatenate([[0], np.cumsum(list_lengths(items))])[edges]
        sides.append(np.diff(edges) // counts)
        items = plain(items.flatten())
    values = np.empty(0, np.float32) if types.is_null(items.type) else as_numbers(items)
    return columns.Ragged("ragged", values, edges[:-1], edges[1:], np.stack(sides, 1))


def list_lengths(lists: pa.Array) -> np.ndarray:
    if types.is_fixed_size_list(lists.type):
        return np.full(len(lists), lists.type.list_size)
    return np.diff(lists.offsets.to_numpy())


def as_numbers(array: pa.Array) -> np.ndarray:
    array = plain(array)
    if types.is_temporal(array.type):
        whole = pa.int32() if array.type.bit_width == 32 else pa.int64()
        array = array.view(whole).cast(pa.int64())
    elif types.is_decimal(array.type):
        array = array.cast(pa.string()).cast(pa.float64())  # this way rounds correctly
    return array.to_numpy(zero_copy_only=False)


def widened(values: np.ndarray) -> np.ndarray:
    """The dtype that Python's numbers get, as the parts of a struct have always had."""
    if values.dtype.kind == "f":
        return values.astype(np.float64)
    if values.dtype.kind in "iu" and values.dtype != np.uint64:
        return values.astype(np.int64)
    return values


def time_unit(kind: pa.DataType) -> str | None:
    if types.is_date(kind):
        return "D" if types.is_date32(kind) else "ms"
    return getattr(kind, "unit", None)


def plain(array: pa.Array) -> pa.Array:
    """The values behind a dictionary or an extension."""
    if isinstance(array, pa.ExtensionArray):
        return plain(array.storage)
    if isinstance(array, pa.DictionaryArray):
        return plain(array.dictionary_decode())
    return array


def plain_type(kind: pa.DataType) -> pa.DataType:
    if isinstance(kind, pa.BaseExtensionType):
        return plain_type(kind.storage_type)
    if types.is_dictionary(kind):
        return plain_type(kind.value_type)
    return kind


def innermost(kind: pa.DataType) -> pa.DataType:
    while is_list(kind):
        kind = plain_type(kind.value_type)
    return kind


def suits_json(kind: pa.DataType) -> bool:
    kind = plain_type(kind)
    if types.is_nested(kind):
        return all(suits_json(kind.field(at).type) for at in range(kind.num_fields))
    return is_number(kind) or is_text(kind) or types.is_null(kind)


def holds_files(kind: pa.DataType) -> bool:
    return types.is_struct(kind) and {part.name for part in kind} == _FILE_PARTS


def is_list(kind: pa.DataType) -> bool:
    return (
        types.is_list(kind)
        or types.is_large_list(kind)
        or types.is_fixed_size_list(kind)
    )


def is_number(kind: pa.DataType) -> bool:
    return types.is_integer(kind) or types.is_floating(kind) or types.is_boolean(kind)


def is_short_decimal(kind: pa.DataType) -> bool:
    return types.is_decimal(kind) and kind.precision <= _EXACT_DIGITS


def is_text(kind: pa.DataType) -> bool:
    return (
        types.is_string(kind)
        or types.is_large_string(kind)
        or types.is_string_view(kind)
    )


def is_bytes(kind: pa.DataType) -> bool:
    tests = (
        types.is_binary,
        types.is_large_binary,
        types.is_binary_view,
        types.is_fixed_size_binary,
    )
    return any(test(kind) for test in tests)


def number_dtype(kind: pa.DataType) -> np.dtype | None:
    """The dtype of a number, or of nested lists of numbers."""
    items = innermost(plain_type(kind))
    if not is_number(items):
        return None
    return np.dtype(items.to_pandas_dtype())


def holds_number_lists(kind: pa.DataType) -> bool:
    return is_list(plain_type(kind)) and number_dtype(kind) is not None


def number_column(
    array: pa.Array, name: str, indices: Indices
) -> np.ndarray | columns.Ragged:
    """A column of the samples `indices`, for an array that has a `number_dtype`."""
    if is_regular(plain(array)):
        return _regular(array)
    row = next(n for n in range(len(array)) if not is_regular(plain(array[n : n + 1])))
    if _has_null(array[row].as_py()):
        raise columns.missing_value(describe(name), indices[row])
    raise ValueError(
        f"In sample {indices[row]}, {describe(name)} holds lists of different lengths. "
        "Flatten or pad them in `preprocess`, or leave the field out with `select`."
    )


def number_values(array: pa.Array, as_lists: bool) -> list[PyTree]:
    """Each sample's array or scalar. Nulls and uneven lists stay as Python's."""
    if as_lists and is_list(plain_type(array.type)):
        if isinstance(array, pa.FixedShapeTensorArray):
            return [np.asarray(value).tolist() for value in number_values(array, False)]
        return array.to_pylist()
    if is_regular(plain(array)):
        return list(columns.owned(_regular(array)))
    if len(array) == 1:
        return array.to_pylist()
    return [number_values(array[n : n + 1], False)[0] for n in range(len(array))]


def _regular(array: pa.Array) -> np.ndarray | columns.Ragged:
    if not is_list(plain(array).type):
        return np.array(as_numbers(array))
    column = as_ragged(array)
    shapes = np.asarray(column.shapes)
    if shapes.shape[1] > 1 and not shapes[:, 0].all():  # `[]` has one axis, anywhere
        return columns.objects([own if len(own) else own.ravel() for own in column])
    return stacked_if_alike(column)


def stacked_if_alike(column: columns.Ragged) -> np.ndarray | columns.Ragged:
    shapes = column.shapes
    if shapes is None or (shapes != shapes[0]).any():
        return column
    rows = empty((len(shapes), *shapes[0].tolist()), column.values.dtype, reuse=True)
    rows[...] = column.packed().reshape(rows.shape)
    return rows


def _has_null(value: Any) -> bool:
    if isinstance(value, Sequence):
        return any(map(_has_null, value))
    return value is None


class _View(NamedTuple):
    """A chunk of numbers, of flat lists of them or of strings, as NumPy sees it."""

    values: np.ndarray
    offsets: Any
    kind: Any = "ragged"


class ArrowColumn(Source):
    """A chunked array.

    Args:
        array: The values.
        places: Where each sample lies in `array`, if they are not all there in order.

    Attributes:
        dtype: That of its numbers, if it holds numbers or lists of them.
    """

    def __init__(self, array: pa.ChunkedArray, places: Indices | None = None) -> None:
        self.dtype = number_dtype(array.type)
        self._chunks = array.chunks
        self._kind = array.type
        self._places = places
        self._starts = np.cumsum([0, *map(len, self._chunks)])
        self._views: dict[int, _View | None] = {}
        meanings = (
            {"": Meaning(given="lists")} if holds_number_lists(self._kind) else {}
        )
        self._info = Info(self._type(), meanings, is_plain=True)

    def __len__(self) -> int:
        if self._places is None:
            return int(self._starts[-1])
        return len(self._places)

    def __getstate__(self) -> dict[str, object]:
        return {**vars(self), "_views": {}}  # they would double the pickle

    def _read(self, request: Request, pool: Pool) -> np.ndarray | columns.Ragged:
        if (viewed := self._viewed(request.indices)) is not None:
            return viewed
        rows = self.rows(request.indices)
        if self.dtype is not None:
            return number_column(rows, request.field, request.indices)
        if types.is_temporal(rows.type):
            return rows.to_numpy(zero_copy_only=False, writable=True)
        if types.is_nested(rows.type):
            return columns.json_column(rows.to_pylist())
        return columns.objects(rows.to_pylist())

    def _samples(self, request: Request, pool: Pool) -> Sequence[PyTree]:
        if self.dtype is None:
            return list(columns.owned(self._read(request, pool)))
        as_lists = request.wants_lists
        if not as_lists and (viewed := self._viewed(request.indices)) is not None:
            return [value.copy() for value in viewed]
        return number_values(self.rows(request.indices), as_lists)

    def rows(self, indices: Indices) -> pa.Array:
        """`ChunkedArray.take` would join all the chunks first."""
        located = zip(*(own.tolist() for own in self._locate(indices)), strict=True)
        return pa.concat_arrays([self._chunks[n].slice(at, 1) for n, at in located])

    def _locate(self, indices: Indices) -> tuple[Indices, Indices]:
        """Each sample's chunk, and its place there."""
        if self._places is not None:
            indices = self._places[indices]
        numbers = np.searchsorted(self._starts, indices, side="right") - 1
        return numbers, indices - self._starts[numbers]

    def _viewed(self, indices: Indices) -> np.ndarray | columns.Ragged | None:
        """The column with no call of Arrow's, where the chunks allow."""
        numbers, within = self._locate(indices)
        views = {}
        for number in set(numbers.tolist()):
            if number not in self._views:
                self._views[number] = _view(self._chunks[number])
            if (view := self._views[number]) is None:
                return None
            views[number] = view
        values, offsets, kind = next(iter(views.values()))
        located = zip(
            map(views.__getitem__, numbers.tolist()), within.tolist(), strict=True
        )
        if offsets is None:
            return np.array([view.values[at] for view, at in located])
        if len(views) == 1:
            starts = offsets[within].astype(np.int64)
            sizes = offsets[within + 1] - starts
        else:
            spans = [v[own.item(at) : own.item(at + 1)] for (v, own, _), at in located]
            values = np.concatenate(spans)
            sizes = np.fromiter(map(len, spans), np.int64)
            starts = np.cumsum(sizes) - sizes
        shapes = sizes[:, None] if kind == "ragged" else None
        return stacked_if_alike(
            columns.Ragged(kind, values, starts, starts + sizes, shapes)
        )

    def _lengths(self, name: str, axis: int) -> Lengths | None:
        if name or axis > 0 or not is_list(self._kind):
            return None
        # In place of `np.concatenate`, which would hold every length twice.
        lengths = np.empty(self._starts[-1], np.int64)
        for start, chunk in zip(self._starts.tolist(), self._chunks, strict=False):
            for first in range(0, len(chunk), _LENGTHS_AT_ONCE):
                own = list_lengths(chunk.slice(first, _LENGTHS_AT_ONCE))
                lengths[start + first :][: len(own)] = own
        return lengths if self._places is None else lengths[self._places]

    def _type(self) -> FieldType:
        kind = self._kind
        if self.dtype is None:
            return UNKNOWN_TYPE
        if isinstance(kind, pa.FixedShapeTensorType):
            return FieldType(self.dtype, tuple(kind.shape))
        shape = []
        while is_list(kind := plain_type(kind)):
            shape.append(getattr(kind, "list_size", None))
            kind = kind.value_type
        return FieldType(self.dtype, tuple(shape))


def _view(chunk: pa.Array) -> _View | None:
    if chunk.type.id in _WITH_OFFSETS:
        chunk = chunk.cast(_WITH_OFFSETS[chunk.type.id])
    if (known := _STRINGS.get(chunk.type.id)) and not chunk.null_count:
        _, edges, contents = chunk.buffers()
        offsets = np.frombuffer(edges, known[1], len(chunk) + 1 + chunk.offset)
        values = np.frombuffer(contents or b"", np.uint8)
        return _View(values, offsets[chunk.offset :], known[0])
    values = chunk
    offsets = None
    if types.is_list(chunk.type) or types.is_large_list(chunk.type):
        values = chunk.values
        offsets = chunk.offsets.to_numpy(zero_copy_only=False)
    is_viewable = types.is_integer(values.type) or types.is_floating(values.type)
    if not is_viewable or chunk.null_count or values.null_count:
        return None
    return _View(values.to_numpy(), offsets)


def arrow_columns(data: Any, is_ordered: bool = True) -> PyTree:
    """A dict of columns for a table, and one column for an array."""
    return _columns_of(pa.chunked_array(data), is_ordered)


def _columns_of(array: pa.ChunkedArray, is_ordered: bool = True) -> PyTree:
    kind = array.type
    if types.is_struct(kind):  # a table, or fields within a field
        names = [field.name for field in kind]
        if len(set(names)) < len(names):
            raise ValueError(f"The table repeats a column's name: {few(names)}.")
        parts = zip(names, array.flatten(), strict=True)
        return {part: _columns_of(values) for part, values in parts}
    if types.is_dictionary(kind):
        if not is_number(kind.value_type):
            return _categories(array, is_ordered)
        array = pa.chunked_array(map(plain, array.chunks), kind.value_type)
    if is_number(array.type) and not array.null_count:
        return array.to_numpy()
    return ArrowColumn(array)


def _categories(array: pa.ChunkedArray, is_ordered: bool) -> Categories:
    """Each chunk has a dictionary of its own, in which a null may stand too."""
    code_of: dict[object, int] = {}
    pieces = [np.empty(0, np.int32)]
    for chunk in array.chunks:
        codes = []
        for value in chunk.dictionary.to_pylist():
            codes.append(
                -1 if value is None else code_of.setdefault(value, len(code_of))
            )
        places = chunk.indices.cast(pa.int64()).fill_null(-1).to_numpy()
        pieces.append(np.array([*codes, -1], np.int32)[places])
    return Categories(np.concatenate(pieces), list(code_of), None, is_ordered)
