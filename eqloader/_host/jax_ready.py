"""Giving columns the dtypes that JAX will use, with their values intact."""

import jax
import numpy as np

from .._core.batch import Padded, Pieces
from .._core.buffers import empty
from .._core.fields import Fields, describe
from .._sources import columns
from .._sources.pictures import Picture
from .rules import pad_for

HostColumn = np.ndarray | Padded | Pieces


def jax_ready(fields: Fields, indices: np.ndarray) -> Fields:
    """The columns of the samples `indices` as JAX needs them, or an error."""
    return fields.with_values(
        _convert(name, column, indices, fields.names) for name, column in fields.items()
    )


def _convert(
    name: str, column: HostColumn, indices: np.ndarray, names: list[str]
) -> HostColumn:
    if isinstance(column, Padded):
        return Padded(_convert(name, column.values, indices, names), column.padding)
    if isinstance(column, Pieces):  # decoded already, and on its devices
        return column
    if column.dtype == object and isinstance(column[0], Picture):
        column = columns.stack([np.asarray(picture) for picture in column])
    if columns.is_numeric(column.dtype):
        return _narrow(name, columns.to_array(column), indices)
    if all(map(_is_numbers, column)):
        raise _arrays_differ(name, column, indices)
    raise _not_numbers(name, column, names)


def _narrow(name: str, column: np.ndarray, indices: np.ndarray) -> np.ndarray:
    """Go from 64 bits to 32 where JAX would, but refuse to lose a value."""
    dtype = jax.dtypes.canonicalize_dtype(column.dtype)
    if dtype == column.dtype:
        return column
    narrow = empty(column.shape, dtype)
    with np.errstate(over="ignore"):
        narrow[...] = column
    if np.issubdtype(dtype, np.inexact):  # it may round, but not overflow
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
        f"{_subject(name)} is ragged: its shape differs between samples. Pad it to a "
        f"length that holds them all, as in `ragged={rule}`. Pictures of different "
        "sizes need `decode=images.Decode(...)`."
    )


def _not_numbers(name: str, column: np.ndarray, names: list[str]) -> TypeError:
    odd = next((v for v in column.flat if not isinstance(v, np.ndarray)), column[0])
    fix = "Turn it into numbers with `preprocess=`"
    if isinstance(odd, bytes | memoryview):
        held = "bytes"
        fix = "If they are images, pass `decode=images.Decode(...)`"
    elif isinstance(odd, str):
        held = "text"
    else:
        held = f"a {type(odd).__name__}"
    if others := [_top_level(other) for other in names if other != name]:
        listed = ", ".join(dict.fromkeys(others))
        fix += f". To leave it out, load `eql.as_source(data).select({listed})`"
    return TypeError(
        f"{_subject(name)} holds {held}, which cannot become a JAX array. {fix}."
    )


def _top_level(name: str) -> str:
    """The argument of `select` that keeps the field `name`."""
    top = name.partition(".")[0]
    return top if top.isdigit() else repr(top)


def _subject(name: str) -> str:
    """`describe(name)` at the start of a sentence."""
    described = describe(name)
    return described[0].upper() + described[1:]
