"""The stages that deal with rows that are left out."""

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Bool

from ..._core.batch import Padded, Pieces
from ..._core.chunk import Chunk, Stage
from ..._core.messages import warn
from ..._core.pool import Pool
from ..._sources.pictures import Picture
from .conform import HostColumn


class Blank(Stage):
    """Fills the rows whose samples raised `Skip` with zeros."""

    name = "read"

    def __call__(self, chunk: Chunk, pool: Pool) -> Chunk:
        if not chunk.blank:
            return chunk
        flags = np.zeros(len(chunk.slots.indices), bool)
        flags[list(chunk.blank)] = True
        values = [_blanked(column, flags) for column in chunk.fields.values]
        return chunk._replace(fields=chunk.fields.with_values(values))


def _blanked(column: HostColumn, flags: Bool[np.ndarray, " rows"]) -> HostColumn:
    if isinstance(column, Padded):
        padding = column.padding | _along_rows(flags, column.padding)
        return Padded(_blanked(column.values, flags), padding)
    if isinstance(column, Pieces):
        ends = np.cumsum([len(piece) for piece in column])
        by_piece = np.split(flags, ends[:-1])
        return Pieces(map(_blanked_on_device, column, by_piece))
    if not column.dtype.hasobject:
        column[flags] = np.zeros((), column.dtype)
        return column
    for row in np.flatnonzero(flags):
        if isinstance(column[row], Picture):  # `Conform` refuses any other object
            column[row] = np.zeros_like(column[row])
    return column


def _blanked_on_device(piece: jax.Array, flags: Bool[np.ndarray, " rows"]) -> jax.Array:
    return jnp.where(_along_rows(flags, piece), np.zeros((), piece.dtype), piece)


def _along_rows(flags: np.ndarray, like: np.ndarray | jax.Array) -> np.ndarray:
    return np.expand_dims(flags, tuple(range(1, like.ndim)))


class WarnOfSkipped(Stage):
    """Warns once of each sample that is left out, from the user's own loop."""

    thread = "consumer"

    def __init__(self) -> None:
        self._warned: set[int] = set()

    def __call__(self, chunk: Chunk, pool: Pool) -> Chunk:
        for index, reason in sorted(chunk.skipped_samples().items()):
            if index not in self._warned:
                self._warned.add(index)
                warn(f"{reason} It is skipped.")
        return chunk
