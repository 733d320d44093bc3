"""Megatron's pairs: tokens in a `.bin` file, and their boundaries in an `.idx` file.

After its header, an index has each sequence's length, then each one's offset in bytes,
then the number of the sequence that each document starts with, and that of the end.
"""

import struct
from collections.abc import Sequence
from pathlib import Path

import numpy as np
from jaxtyping import Int

from ..._core.fields import FieldType
from ..._core.messages import printable
from ..._core.pool import Pool
from ..base import Indices, Lengths
from ..column_tree import Column
from ..cuts import Cuts
from .layouts import Layout, check_dtype, check_size
from .mapped_files import column_of

_MARK = b"MMIDIDX\0\0"
_VERSION = 1
_HEADER = struct.Struct("<9sQBQQ")  # mark, version, dtype, sequences, documents' edges
# The codes 6 and 7 are floats, whose widths differ between Megatron's versions.
_DTYPES = {1: "u1", 2: "i1", 3: "<i2", 4: "<i4", 5: "<i8", 8: "<u2"}


class Documents(Column):
    """The documents of some pairs, in order. It keeps 8 bytes for each.

    Args:
        paths: The `.bin` files.
        dtype: What the user expects them to hold.
    """

    def __init__(self, paths: Sequence[Path], dtype: np.dtype | None) -> None:
        layouts = []
        lengths = []
        for path in paths:
            layout, own_lengths = _read_index(path.absolute())
            check_dtype(layout, dtype)
            layouts.append(layout)
            lengths.append(own_lengths)
        self._files = column_of(layouts)
        self._first_documents = np.cumsum([0, *map(len, lengths)])
        self._offsets = np.cumsum(np.concatenate([[0], *lengths]))  # through all files

    def __len__(self) -> int:
        return len(self._offsets) - 1

    def _read(self, indices: Indices, pool: Pool) -> np.ndarray:
        lengths = (self._offsets[indices + 1] - self._offsets[indices])[:, None]
        return self._cut(indices, Cuts([""], np.zeros_like(lengths), lengths), pool)

    def _cut(self, indices: Indices, cuts: Cuts, pool: Pool) -> np.ndarray:
        files = np.searchsorted(self._first_documents, indices, side="right") - 1
        file_starts = self._offsets[self._first_documents[files]]
        starts = (self._offsets[indices] - file_starts)[:, None]
        in_files = Cuts(cuts.fields, starts + cuts.starts, starts + cuts.stops)
        return self._files._cut(files, in_files, pool)

    def _lengths(self, axis: int) -> Lengths:
        return np.diff(self._offsets)

    def _type(self) -> FieldType:
        return FieldType(self._files._type().dtype, (None,))


def _read_index(path: Path) -> tuple[Layout, Lengths]:
    """The layout of a `.bin` file, and the length of each of its documents."""
    index = path.with_suffix(".idx")
    with open(index, "rb") as file:
        header = file.read(_HEADER.size).ljust(_HEADER.size)
        mark, version, code, sequences, edges = _HEADER.unpack(header)
        if mark != _MARK or version != _VERSION or code not in _DTYPES:
            raise _unreadable(index, "is not Megatron's index of whole numbers")
        if _HEADER.size + (4 + 8) * sequences + 8 * edges > index.stat().st_size:
            raise _unreadable(index, "is truncated, or is in fairseq's format")
        lengths = np.fromfile(file, "<i4", sequences)
        byte_offsets = np.fromfile(file, "<i8", sequences)
        first_sequences = np.fromfile(file, "<i8", edges)

    dtype = np.dtype(_DTYPES[code])
    offsets = np.cumsum(np.concatenate([[0], lengths]))
    are_end_to_end = np.array_equal(byte_offsets, offsets[:-1] * dtype.itemsize)
    if not (are_end_to_end and _ascend(offsets, offsets[-1])):
        raise _unreadable(index, "is damaged: its offsets and lengths disagree")
    if not _ascend(first_sequences, sequences):
        raise _unreadable(index, "is damaged: its documents are out of order")
    layout = Layout(path, dtype, (int(offsets[-1]),))
    check_size(layout, printable(index.name))
    # Some writers end no documents. Each sequence that is left is then one.
    left_over = np.arange(first_sequences[-1], sequences) + 1
    return layout, np.diff(offsets[np.concatenate([first_sequences, left_over])])


def _ascend(edges: Int[np.ndarray, " edges"], limit: int) -> bool:
    """Whether `edges` start at 0, never fall, and stay within `limit`."""
    if len(edges) == 0 or edges[0] != 0:
        return False
    return bool((np.diff(edges, append=limit) >= 0).all())


def _unreadable(index: Path, fault: str) -> ValueError:
    return ValueError(
        f"{printable(index)} {fault}. Write or download it again. To read the `.bin` "
        "file as raw numbers, move the index away."
    )
