"""Telling what another library's object is, without importing that library."""

import importlib.util
from collections.abc import Collection, Mapping
from typing import Any

from ..._core.skip import Skip

Data = Any  # whatever `as_source` takes, which includes types that are never imported

_NAME_ATTRIBUTES = ("column_names", "colnames", "columns")
_FRAME_PROTOCOLS = ("__array__", "__dataframe__", "__arrow_c_stream__")


def is_a(data: object, package: str, class_name: str) -> bool:
    """`isinstance`, for classes whose package may not be installed."""
    return any(
        base.__name__ == class_name and base.__module__.partition(".")[0] == package
        for base in type(data).__mro__
    )


def is_array(data: object) -> bool:
    return hasattr(data, "__array__") and hasattr(data, "shape")


def is_arrow(data: object) -> bool:
    """Whether `data` is a table or a column that pyarrow is there to take."""
    kind = type(data)
    exports = hasattr(kind, "__arrow_c_stream__") or hasattr(kind, "__arrow_c_array__")
    if not (exports and hasattr(kind, "__len__")):
        return False
    if getattr(data, "ndim", 1) > 1 and _column_names(data) is None:
        return False  # an array, which would come as a long table of its items
    return importlib.util.find_spec("pyarrow") is not None


def is_lazy_array(data: object) -> bool:
    """Whether `data` is one of the arrays that have no `__len__`."""
    return is_a(data, "zarr", "Array") or is_a(data, "tensorstore", "TensorStore")


def is_indexable(data: object) -> bool:
    """Whether `data` has a length, and samples that can be asked for by number."""
    if is_a(data, "torch", "IterableDataset"):
        return False  # it inherits a `__getitem__` that only raises
    if is_lazy_array(data) or is_arrow(data):
        return True
    has_items = hasattr(data, "__getitem__") or hasattr(type(data), "__getitems__")
    return has_items and hasattr(data, "__len__")


def refuse_if_table(data: Data) -> None:
    """In a table that we do not know, `data[0]` may be a row or a column."""
    if is_a(data, "torch", "Dataset"):
        return
    names = _column_names(data)
    if not names or not _acts_as_table(data, names):
        return
    fix = "Pass a dict of its columns, or convert it to a pandas frame."
    if hasattr(data, "__arrow_c_stream__"):
        fix = "To read it through Arrow, install pyarrow."
    raise TypeError(
        f"A {type(data).__name__} has named columns, but eqloader does not know how "
        f"to read its rows. {fix}"
    )


def _column_names(data: object) -> list[object] | None:
    for attribute in _NAME_ATTRIBUTES:
        names = getattr(data, attribute, None)
        if isinstance(names, Collection):
            return list(names)
    return None


def _acts_as_table(data: Data, names: list[object]) -> bool:
    """A dataset of samples may keep the names of its table's columns too."""
    if any(hasattr(data, protocol) for protocol in _FRAME_PROTOCOLS):
        return True
    by_name = _item(data, names[0])
    first = _item(data, 0)
    if isinstance(first, Mapping | tuple):
        return False
    return _is_column(by_name, data) or _is_column(first, data)


def _item(data: Data, key: object) -> object:
    try:
        return data[key]
    except Skip:
        return ()
    except Exception:  # a real fault will show again when the sample is loaded
        return None


def _is_column(item: Any, data: Data) -> bool:
    if not hasattr(item, "__len__") or getattr(item, "ndim", None) == 0:
        return False
    return len(item) == len(data)
