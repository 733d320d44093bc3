"""Turning what users have into a `Source`."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from .. import _fields
from . import columns
from .base import Columns, Samples, Source


def as_source(data: Any) -> Source:
    """Wrap a dataset, in place, so that it can be indexed and selected from."""
    if isinstance(data, Source):
        return data
    if isinstance(data, Mapping | tuple) or hasattr(data, "__array__"):
        tree = dict(data) if isinstance(data, Mapping) else data
        return Columns(_fields.map_named(_column, tree))
    if hasattr(data, "__len__") and hasattr(data, "__getitem__"):
        return Samples(data)
    raise TypeError(
        f"A {type(data).__name__} cannot be read by index. Write it to a store first: "
        "`eql.write_store(path, samples)`."
    )


def _column(name: str, column: Any) -> Any:
    if isinstance(column, list):
        return columns.stack(column)
    return np.asarray(column) if hasattr(column, "__array__") else column
