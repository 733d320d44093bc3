"""Finding the line of a missing value in one of Arrow's arrays."""

import pyarrow as pa

from ..._sources.arrow_types import plain
from .text import Place


def first_null(array: pa.Array, first: Place) -> Place | None:
    array = plain(array)
    if array.null_count == 0:
        return None
    return first.plus(int(array.is_null().to_numpy(zero_copy_only=False).argmax()))
