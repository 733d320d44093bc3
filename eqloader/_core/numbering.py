"""Numbering the distinct values of columns, in their sorted order."""

from collections.abc import Sequence

import numpy as np
from jaxtyping import Int, Shaped

Numbers = Int[np.ndarray, " rows"]  # from 0, with none left out


def numbered(values: Shaped[np.ndarray, " rows"]) -> Numbers:
    """The inverse that `np.unique` gives, without a sort of all rows where possible."""
    if values.dtype.kind in "iu" and len(values):
        low = values.min()
        if int(values.max()) - int(low) < 4 * len(values):
            # A difference may wrap in a small signed type, but not in 64 bits.
            offsets = np.subtract(values, low, dtype=np.int64, casting="unsafe")
            return (np.cumsum(np.bincount(offsets) > 0) - 1)[offsets]
    if values.dtype.kind in "OSU":
        items = values.tolist()
        numbers = {item: number for number, item in enumerate(sorted(set(items)))}
        return np.fromiter(map(numbers.__getitem__, items), np.int64, len(items))
    return np.unique(values, return_inverse=True)[1]


def numbered_rows(columns: Sequence[Shaped[np.ndarray, " rows"]]) -> Numbers:
    """The same for the rows of several columns. Objects are compared as text."""
    first, *others = (
        numbered(own.astype(str) if own.dtype == object else own) for own in columns
    )
    for own in others:
        first = numbered(first * (own.max(initial=0) + 1) + own)
    return first
