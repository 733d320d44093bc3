"""The last stage on the host: JAX's dtypes, and one shape for every batch."""

from typing import NamedTuple

import jax
import numpy as np
from jaxtyping import PyTree

from ..._core.batch import Padded, Pieces
from ..._core.buffers import empty
from ..._core.chunk import Chunk, Stage
from ..._core.fields import Fields, FieldType, describe
from ..._core.pool import Pool
from ..._sequences.segments import without_padded_rows
from ..._sources import columns
from ..._sources.meanings import Meanings
from ..._sources.pictures import Picture
from .ragged import pad_for

HostColumn = np.ndarray | Padded | Pieces


def jax_ready(fields: Fields, indices: np.ndarray, meanings: Meanings) -> Fields:
    """The columns of the samples `indices` as JAX needs them, or an error."""
    times = [name for name, own in meanings.items() if own.unit]
    return fields.with_values(
        _convert(name, column, indices, fields, name in times)
        for name, column in fields.items()
    )


def _convert(
    name: str, column: HostColumn, indices: np.ndarray, fields: Fields, is_time: bool
) -> HostColumn:
    if isinstance(column, Padded):
        values = _convert(name, column.values, indices, fields, is_time)
        return Padded(values, column.padding)
    if isinstance(column, Pieces):  # decoded already, and on its devices
        return column
    if column.dtype == object and isinstance(column[0], Picture):
        column = columns.stack([np.asarray(picture) for picture in column])
    if columns.is_numeric(column.dtype):
        return _narrow(name, columns.to_array(column), indices, is_time)
    if all(map(_is_numbers, column)):
        raise _arrays_differ(name, column, indices)
    raise _not_numbers(name, column, fields)


def _narrow(
    name: str, column: np.ndarray, indices: np.ndarray, is_time: bool
) -> np.ndarray:
    """Go from 64 bits to 32 where JAX would, but refuse to lose a value."""
    dtype = jax.dtypes.canonicalize_dtype(column.dtype)
    if dtype == column.dtype:
        return column
    narrow = empty(column.shape, dtype)
    with np.errstate(over="ignore"):
        narrow[...] = column
    if is_time:  # it is a float only to hold NaN
        lost = (narrow != column) & ~np.isnan(column)
    elif np.issubdtype(dtype, np.inexact):  # it may round, but not overflow
        lost = np.isinf(narrow) & ~np.isinf(column)
    else:
        lost = narrow != column
    if lost.any():
        place = tuple(np.argwhere(lost)[0])
        raise OverflowError(
            f"In sample {indices[place[0]]}, {describe(name)} holds "
            f"{column[place]}, which does not fit JAX's {dtype}. Turn on 64 bits with "
            "`jax.config.update('jax_enable_x64', True)`, or leave the field out with "
            "`select`."
        )
    return narrow


def _is_numbers(value: object) -> bool:
    is_array = isinstance(value, np.ndarray | np.generic)
    return is_array and columns.is_numeric(value.dtype)


def _arrays_differ(name: str, column: np.ndarray, indices: np.ndarray) -> Exception:
    sample_with = {}
    for array, index in zip(column, indices, strict=True):
        if array.size:
            sample_with[str(array.dtype)] = index
    if len(sample_with) > 1:
        found = [f"{dtype} in sample {index}" for dtype, index in sample_with.items()]
        return TypeError(
            f"{_subject(name)} is {' and '.join(found)}. Give every sample one dtype."
        )
    rule = pad_for(name, [array.shape for array in column])
    return ValueError(
        f"{_subject(name)} is ragged: its shape differs between samples. Pad it, as in "
        f"`ragged={rule}`, or to more if another batch has a longer one. Pictures of "
        "different sizes need `decode=images.Decode(...)`."
    )


def _not_numbers(name: str, column: np.ndarray, fields: Fields) -> TypeError:
    odd = next((v for v in column.flat if not isinstance(v, np.ndarray)), column[0])
    fix = "Turn it into numbers with `preprocess=`"
    if isinstance(odd, bytes | memoryview):
        held = "bytes"
        fix = "If they are images, pass `decode=images.Decode(...)`, and "
        fix += "for sounds or videos that of `audio` or `video`"
    elif isinstance(odd, list):
        held = "a list"
        fix += ". If it has COCO's masks, give it the role 'instances' in `Decode`"
    elif isinstance(odd, str):
        held = "text"
    else:
        held = f"a {type(odd).__name__}"
    if others := [_top_level(x) for x, own in fields.items() if _holds_numbers(own)]:
        listed = ", ".join(dict.fromkeys(others))
        fix += f". To leave it out, load `eql.as_source(data).select({listed})`"
    return TypeError(
        f"{_subject(name)} holds {held}, which cannot become a JAX array. {fix}."
    )


def _holds_numbers(column: HostColumn) -> bool:
    if not isinstance(column, np.ndarray) or columns.is_numeric(column.dtype):
        return True
    return all(map(_is_numbers, column))


def _top_level(name: str) -> str:
    """The argument of `select` that keeps the field `name`."""
    top = name.partition(".")[0]
    return top if top.isdigit() else repr(top)


def _subject(name: str) -> str:
    """`describe(name)` at the start of a sentence."""
    described = describe(name)
    return described[0].upper() + described[1:]


class _Seen(NamedTuple):
    """The type of each field in the batch that began with this `sample`."""

    sample: int
    types: dict[str, FieldType]


class Conform(Stage):
    """Makes columns ready for JAX, unless they would make the step compile anew.

    It also turns the rows of broken images into padding.
    """

    name = "read"

    def __init__(self, meanings: Meanings) -> None:
        self._meanings = meanings
        self._first: dict[int, _Seen] = {}  # for each bucket

    def __call__(self, chunk: Chunk, pool: Pool) -> Chunk:
        indices = chunk.slots.to_read
        ready = jax_ready(chunk.fields, indices, self._meanings)

        types = {name: _type_of(column) for name, column in chunk.fields.items()}
        seen = _Seen(indices[0], types)
        first = self._first.setdefault(chunk.bucket, seen)
        if seen.types != first.types:
            raise _mismatch(seen, first)

        nbytes = sum(leaf.nbytes for leaf in jax.tree.leaves(ready.values))
        chunk = chunk.without(chunk.broken)
        if (padding := chunk.slots.indices < 0).any():
            ready = Fields.of(without_padded_rows(np, ready.tree(), padding))
        return chunk._replace(fields=ready, nbytes=nbytes // len(chunk.steps))


def _type_of(column: PyTree) -> FieldType:
    if not isinstance(column, np.ndarray):
        column = jax.tree.leaves(column)[0]  # of a `Padded`, or of `Pieces`
    dtype = column.dtype
    if not dtype.isnative:
        dtype = dtype.newbyteorder("=")
    return FieldType(dtype, column.shape[1:])


def _mismatch(seen: _Seen, first: _Seen) -> ValueError:
    names = seen.types | first.types
    name = next(n for n in names if seen.types.get(n) != first.types.get(n))
    here = seen.types.get(name)
    there = first.types.get(name)
    if here is None or there is None:
        fix = "Add it, or leave it out with `select`."
    elif here.shape != there.shape:
        rule = pad_for(name, [here.shape, there.shape])
        fix = f"If lengths differ, pad them, as in `ragged={rule}` or to more."
    else:
        fix = "Convert it, as with `np.float32(x)`."
    return ValueError(
        f"In sample {seen.sample}, {describe(name)} is {_in_words(here)}, but in "
        f"sample {first.sample} it is {_in_words(there)}. Every sample needs the same "
        f"fields, dtypes and shapes. {fix}"
    )


def _in_words(kind: FieldType | None) -> str:
    if kind is None:
        return "missing"
    return f"{kind.dtype.name} with shape {kind.shape}"
