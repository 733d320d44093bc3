"""Casting Arrow's text, above all the times of ISO 8601, which have one reading."""

import bisect
import re
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute

from .columns import Ragged, as_array

compute: Any = pyarrow.compute  # its functions are made at import, unseen by pyright

UNITS = ("D", "s", "ms", "us", "ns")

_CLOCK = r"[T ][0-9]{2}:[0-9]{2}(:[0-9]{2}([.,][0-9]{1,9})?)?"
_ZONE = r" ?(Z|UTC|[-+][0-9]{2}(:?[0-9]{2})?)"
_ZONED = f"{_CLOCK}{_ZONE}$"
ISO = rf"^[0-9]{{4}}-[0-9]{{2}}-[0-9]{{2}}({_CLOCK}({_ZONE})?|T[0-9]{{2}})?$"


def cells_of(column: np.ndarray | Ragged) -> pa.Array:
    """A column of text, in which `None` and NaN are null."""
    if not (isinstance(column, Ragged) and column.kind == "str"):
        return pa.array(as_array(column).astype(object), from_pandas=True)
    offsets = np.cumsum(np.concatenate([[0], column.stops - column.starts]))
    buffers = map(pa.py_buffer, (offsets, column.packed()))
    return pa.LargeStringArray.from_buffers(len(column), *buffers)


def has_zone(text: str) -> bool:
    return re.search(_ZONED, text) is not None


def only(flags: pa.Array, cells: pa.Array) -> pa.Array:
    """`cells`, with a null wherever a flag is false."""
    return compute.if_else(flags, cells, pa.scalar(None, cells.type))


def cast_or_none(cells: pa.Array, kind: pa.DataType) -> pa.Array | None:
    try:
        cells[:64].cast(kind)  # a cast that fails does not stop at the first fault
        return cells.cast(kind)
    except pa.ArrowInvalid:
        return None


def respelt(cells: pa.Array, zoned: bool) -> pa.Array:
    """The times with a zone, or those without, in Arrow's spelling, and else null."""
    cells = only(compute.match_substring_regex(cells, ISO), cells)
    is_wanted = compute.equal(compute.match_substring_regex(cells, _ZONED), zoned)
    for pattern, plain in ((",", "."), (" ?UTC$", "Z"), (" ([-+Z])", r"\1")):
        cells = compute.replace_substring_regex(cells, pattern, plain)
    return only(is_wanted, cells)


def iso_times(cells: pa.Array, zoned: bool) -> pa.Array | None:
    """In the coarsest unit that keeps every digit, or `None` if one is no time."""
    kinds = [pa.timestamp(unit, "UTC" if zoned else None) for unit in UNITS[1:]]
    if not zoned:
        kinds.insert(0, pa.date32())
    casts = (cast_or_none(cells, kind) for kind in kinds)
    return next((times for times in casts if times is not None), None)


def first_fault(cells: pa.Array, zoned: bool) -> int:
    """The first row that is no time, such as the 31st of February."""

    def fails(row: int) -> bool:
        return iso_times(cells[: row + 1], zoned) is None

    return bisect.bisect_left(range(len(cells)), True, key=fails)
