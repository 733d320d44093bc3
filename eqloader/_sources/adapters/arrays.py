"""Columns in memory or in maps. Each is a source with one field."""

import functools
import os
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from jaxtyping import Int, PyTree

from ..._core.fields import UNKNOWN_TYPE, FieldType, describe
from ..._core.pool import Pool
from ..._workers.pickling import root_of
from .. import columns
from ..base import Info, Lengths, Request, Source
from ..fingerprints import Fingerprint, of_files
from ..gather import copied, gather, gather_boxes, read_spans, slide
from ..meanings import Meaning
from ..snapshots import snapshot


class Array(Source):
    """A NumPy array with a row for each sample.

    Args:
        array: Numbers, or a vector of objects.
        lists: Its rows as the user gave them, if those were lists.
    """

    def __init__(self, array: np.ndarray, lists: Sequence[Any] | None = None) -> None:
        self._array = array
        meanings = {"": Meaning(given="lists")} if lists else {}
        self._lists = lists
        files = _files_of(array)
        self._info = Info(_type_of(array), meanings, is_plain=True, fingerprint=files)

    def __len__(self) -> int:
        return len(self._array)

    def _read(self, request: Request, pool: Pool) -> np.ndarray:
        return gather(self._array, request.indices, pool)

    def _columns(self, request: Request, pool: Pool) -> PyTree:
        if request.run is not None:
            return gather(slide(self._array, request.run), request.indices, pool)
        if request.cuts is None:
            return gather(self._array, request.indices, pool)
        if self._array.dtype == object:
            return columns.objects(request.cuts.out_of(self._array[request.indices]))
        return gather_boxes(self._array, request.indices, request.cuts)

    def _samples(self, request: Request, pool: Pool) -> list[PyTree]:
        if self._lists is not None and request.wants_lists:
            return [snapshot(self._lists[index]) for index in request.indices.tolist()]
        return list(columns.owned(self._read(request, pool)))

    def _lengths(self, name: str, axis: int) -> Lengths | None:
        if self._array.dtype != object or self._array.ndim > 1 or name:
            return super()._lengths(name, axis)
        if not all(isinstance(x, np.ndarray) and x.ndim > axis for x in self._array):
            return None
        return np.array([item.shape[axis] for item in self._array], np.int64)


def _files_of(array: np.ndarray) -> Callable[[], Fingerprint] | None:
    holder: Any = array
    while isinstance(holder, np.ndarray) and not isinstance(holder, np.memmap):
        holder = holder.base
    name = getattr(holder, "filename", None)
    if not (name and os.path.exists(name)):
        return None
    # A slice of a map keeps the `offset` of the whole.
    start = holder.offset + array.ctypes.data - root_of(holder).ctypes.data
    place = (start, array.shape, array.strides, array.dtype)
    return functools.partial(of_files, [name], *place)


def is_bare_array(source: object) -> bool:
    """Whether it is just a NumPy array, whose rows users' code gets as they are."""
    return type(source) is Array and source._lists is None


def array_of(source: Array) -> np.ndarray:
    return source._array


def _type_of(array: np.ndarray) -> FieldType:
    """Ragged arrays are judged by the first that has items, whose length may vary."""
    if array.dtype != object:
        return FieldType(array.dtype, array.shape[1:])
    found = UNKNOWN_TYPE
    for value in array:
        if not isinstance(value, np.ndarray):
            return UNKNOWN_TYPE
        if value.ndim == 0:
            return FieldType(value.dtype, ())
        found = FieldType(value.dtype, (None, *value.shape[1:]))
        if len(value) > 0:  # an empty sample's dtype and shape are often accidents
            break
    return found


class Categories(Source):
    """A categorical column of text. Users' code gets the text, and a batch the codes.

    Args:
        codes: Each sample's place in `categories`, or -1 where it has none.
        categories: The values.
        missing: What the column's own library gives where there is none.
        is_ordered: False if the categories only come in the order of the rows.
    """

    def __init__(
        self,
        codes: Int[np.ndarray, " samples"],
        categories: Sequence[object],
        missing: object,
        is_ordered: bool = True,
    ) -> None:
        self._codes = codes
        self._value_of = columns.objects([*categories, missing])
        given = "text" if is_ordered else "unordered text"
        meanings = {"": Meaning(categories=tuple(categories), given=given)}
        self._info = Info(FieldType(np.dtype(np.int32), ()), meanings, is_plain=True)

    def __len__(self) -> int:
        return len(self._codes)

    def _read(self, request: Request, pool: Pool) -> np.ndarray:
        codes = self._codes[request.indices]
        if request.reader != "batch":
            return self._value_of[codes]
        if codes.min() < 0:
            index = request.indices[codes.argmin()]
            raise columns.missing_value(describe(request.field), index)
        return codes.astype(np.int32)


class Spans(Source):
    """A column whose value `i` is `values[offsets[i] : offsets[i + 1]]`."""

    def __init__(self, values: np.ndarray, offsets: Int[np.ndarray, " edges"]) -> None:
        self._values = values
        self._offsets = offsets
        kind = FieldType(values.dtype, (None, *values.shape[1:]))
        self._info = Info(kind, is_plain=True)

    def __len__(self) -> int:
        return len(self._offsets) - 1

    def _columns(self, request: Request, pool: Pool) -> PyTree:
        if request.run is None:
            return self._read(request, pool)
        return super()._columns(request, pool)

    def _read(self, request: Request, pool: Pool) -> np.ndarray | columns.Ragged:
        firsts = self._offsets[request.indices]
        shapes = np.empty((len(firsts), self._values.ndim), np.int64)
        shapes[:, 0] = self._offsets[request.indices + 1] - firsts
        shapes[:, 1:] = self._values.shape[1:]
        flat = self._values.reshape(-1)
        starts = firsts * self._values[:1].size
        return read_spans(lambda at, *_: (flat, at), starts, shapes, request.cuts, pool)

    def _lengths(self, name: str, axis: int) -> Lengths | None:
        if axis == 0 and not name:
            return np.diff(self._offsets)
        return super()._lengths(name, axis)


class ArrayList(Source):
    """A column with an array for each sample: NumPy's, or one on disk like h5py's.

    Args:
        arrays: The arrays. The sequence may open each when it is asked for.
        shapes: The shape of each. They have the same number of axes.
        dtype: The dtype that they share.
    """

    def __init__(
        self, arrays: Sequence[Any], shapes: Sequence[tuple[int, ...]], dtype: np.dtype
    ) -> None:
        self._arrays = arrays
        self._shapes = np.array(shapes, np.int64)
        varies = (self._shapes != self._shapes[0]).any(axis=0)
        sides = tuple(np.where(varies, np.array(None), self._shapes[0]).tolist())
        self._info = Info(FieldType(dtype.newbyteorder("="), sides), is_plain=True)

    def __len__(self) -> int:
        return len(self._shapes)

    def _read(self, request: Request, pool: Pool) -> np.ndarray:
        return copied([self._arrays[n][:] for n in request.indices.tolist()])

    def _columns(self, request: Request, pool: Pool) -> PyTree:
        if request.cuts is None:
            return super()._columns(request, pool)
        arrays = (self._arrays[index] for index in request.indices.tolist())
        return copied(request.cuts.out_of(arrays))

    def _lengths(self, name: str, axis: int) -> Lengths | None:
        return None if name else self._shapes[:, axis]
