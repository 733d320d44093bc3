"""A view of one long array as windows."""

import jax
import numpy as np
from jaxtyping import Shaped
from numpy.lib.stride_tricks import sliding_window_view

from ..._core.checks import whole_number
from ..adapters import as_source
from ..base import Source
from ..column_tree import AnyColumn, Columns, tree_of
from ..foreign import Data
from ..python_columns import ListColumn


def windows(data: Data, length: int, stride: int | None = None) -> Source:
    """Make a view of one long array as windows: sample `i` starts at `i * stride`.

    A tail too short for a whole window is left out.

    ```python
    view = eql.windows(np.arange(8), 3, stride=2)
    assert view[:].tolist() == [[0, 1, 2], [2, 3, 4], [4, 5, 6]]
    ```

    Args:
        data: An array, a memmap or a store, or a dict or tuple of arrays.
        length: The number of rows in a window.
        stride: The distance between windows. By default `length`, so none overlap.

    Returns:
        A source in which each field has a new first axis of `length`, with no copy of
            the data.

    Raises:
        ValueError: If a window is longer than the data.
        TypeError: If a field is not an array of one shape, in memory or mapped.
    """
    source = as_source(data)
    length = whole_number("length", length)
    if stride is None:
        stride = length
    stride = whole_number("stride", stride)
    if length > len(source):
        raise ValueError(f"A window of {length} is longer than the {len(source)} rows.")
    if not isinstance(source, Columns):
        raise _not_arrays()
    tree = jax.tree.map(lambda column: _slide(column, length, stride), tree_of(source))
    return Columns(tree)


def _slide(
    column: AnyColumn, length: int, stride: int
) -> Shaped[np.ndarray, "windows length ..."]:
    if isinstance(column, ListColumn):
        column = column.arrays
    if not isinstance(column, np.ndarray) or column.dtype == object:
        raise _not_arrays()
    every_window = sliding_window_view(column, length, axis=0)
    return np.moveaxis(every_window[::stride], -1, 1)  # NumPy puts the new axis last


def _not_arrays() -> TypeError:
    return TypeError(
        "`windows` needs arrays of numbers, in memory or mapped, and not a view. To "
        "hold a part out, slice the array: `windows(tokens[:n], length)`."
    )
