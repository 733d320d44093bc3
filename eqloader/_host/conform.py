"""The last stage on the host: JAX's dtypes, and one shape for every batch."""

from typing import NamedTuple

import jax
import numpy as np
from jaxtyping import PyTree

from .._core.chunk import Chunk, Slots, Stage
from .._core.fields import FieldType, describe
from .._core.pool import Pool
from .jax_ready import jax_ready
from .rules import pad_for


class _Seen(NamedTuple):
    """The type of each field in the batch that began with this `sample`."""

    sample: int
    types: dict[str, FieldType]


class Conform(Stage):
    """Makes columns ready for JAX, unless they would make the step compile anew.

    It also turns the rows that earlier stages have skipped into padding.
    """

    name = "read"

    def __init__(self) -> None:
        self._first: dict[int, _Seen] = {}  # for each bucket

    def __call__(self, chunk: Chunk, pool: Pool) -> Chunk:
        indices = chunk.slots.to_read
        ready = jax_ready(chunk.fields, indices)

        types = {name: _type_of(column) for name, column in chunk.fields.items()}
        seen = _Seen(indices[0], types)
        first = self._first.setdefault(chunk.bucket, seen)
        if seen.types != first.types:
            raise _mismatch(seen, first)

        nbytes = sum(leaf.nbytes for leaf in jax.tree.leaves(ready.values))
        return chunk._replace(
            slots=_without_skipped(chunk),
            fields=ready,
            nbytes=nbytes // len(chunk.steps),
        )


def _without_skipped(chunk: Chunk) -> Slots:
    if not chunk.skipped:
        return chunk.slots
    indices = chunk.slots.indices.copy()
    indices[list(chunk.skipped)] = -1
    return chunk.slots._replace(indices=indices)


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
        fix = f"If lengths differ, pad to the longest, as in `ragged={rule}`."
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
