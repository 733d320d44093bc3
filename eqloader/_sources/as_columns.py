"""Turning arrays, tables and dicts of them into columns."""

from collections.abc import Callable, Mapping

import jax
import numpy as np
from jaxtyping import PyTree

from .._core.fields import is_field
from . import columns, lazy_arrays
from .base import Source
from .column_tree import AnyColumn, Column, SourceColumn
from .foreign import Data, is_a, is_array, is_arrow, is_lazy_array, refuse_if_table
from .python_columns import Categories, ListColumn
from .samples import Samples

_MAX_STACKED_BYTES = 1 << 28  # a longer list of arrays is read in place, not copied

_Wrap = Callable[[Data], Source]


def holds_columns(data: Data) -> bool:
    """Whether `data` is an array or holds some, as opposed to holding samples."""
    if isinstance(data, Mapping | tuple) or is_a(data, "zarr", "Group"):
        return True
    return is_array(data) or is_arrow(data) or is_lazy_array(data)


def as_columns(data: Data, wrap: _Wrap) -> PyTree[AnyColumn]:
    """A pytree of columns. Anything else stays as it is, for `Columns` to refuse.

    `wrap` makes a source of a dataset that stands in the place of a column.
    """
    members = members_of(data)
    if members is not None:
        return {name: as_columns(member, wrap) for name, member in members.items()}
    if isinstance(data, tuple):
        return columns.tuple_like(data, (as_columns(item, wrap) for item in data))
    if isinstance(data, (Column, np.generic, *columns.TEXT)):
        return data
    column = _from_library(data)
    if column is not None:
        return column
    if not hasattr(data, "__getitem__"):
        return np.asarray(data) if is_array(data) else data
    if is_array(data):  # of some other library. `wrap` would only send it back here
        refuse_if_table(data)
        return SourceColumn(Samples(data))
    return SourceColumn(wrap(data))


def members_of(data: Data) -> Mapping[str, Data] | None:
    """The named parts of a dict, a pandas frame or a group of arrays."""
    if is_a(data, "pandas", "DataFrame"):
        if not data.columns.is_unique:
            raise ValueError(
                f"The frame repeats a column's name: {list(data.columns)}."
            )
        return {name: data[name] for name in data.columns}
    if is_a(data, "polars", "DataFrame") and is_arrow(data):
        return data.to_dict()
    if is_a(data, "zarr", "Group"):
        return lazy_arrays.zarr_members(data)
    if is_a(data, "xarray", "Dataset"):
        lazy_arrays.check_first_axes({name: data[name].dims for name in data})
    if isinstance(data, Mapping):
        return data
    return None


def _from_library(data: Data) -> PyTree[AnyColumn] | None:
    """The column of an array, a list or a series of a kind that we know."""
    if isinstance(data, np.ma.MaskedArray):
        if np.ma.is_masked(data):
            raise ValueError("A column is a masked array. Use `.filled(value)` first.")
        return data.data
    if isinstance(data, np.ndarray | jax.Array):
        return _from_array(np.asarray(data))
    if isinstance(data, list):
        return _from_list(data)
    if is_a(data, "torch", "Tensor"):
        return _from_array(columns.plain(data))
    if is_a(data, "pandas", "Series"):
        return _from_series(data)
    if is_a(data, "polars", "Series") and is_a(data.dtype, "polars", "Object"):
        return _from_list(data.to_list())  # Arrow would get the objects' addresses
    if is_array(data) and data.shape == ():
        return np.asarray(data)  # no column, as `Columns` will say
    lazy = lazy_arrays.lazy_array(data)
    if lazy is None and is_arrow(data):
        return _from_arrow(data)
    return lazy


def _from_arrow(data: Data) -> PyTree[AnyColumn]:
    from .arrow_tables import arrow_columns  # it imports pyarrow

    found = arrow_columns(data)
    if is_a(getattr(data, "dtype", None), "polars", "Categorical"):
        found.has_own_order = False
    return found


def _from_series(series: Data) -> PyTree[AnyColumn]:
    if is_a(series.dtype, "pandas", "CategoricalDtype"):
        categories = series.cat.categories.infer_objects()
        if categories.dtype.kind not in "biuf":
            return Categories(series.cat.codes.to_numpy(), list(categories), np.nan)
    if is_a(series.dtype, "pandas", "ArrowDtype") and series.dtype.type is list:
        return _from_arrow(series.array.__arrow_array__())
    if series.hasnans and series.dtype.kind in "biu":
        raise ValueError(
            f"Column {series.name!r} has missing values. Use `fillna` first."
        )
    return _from_array(columns.plain(series))


def _from_array(array: np.ndarray) -> PyTree[AnyColumn]:
    if array.dtype.names:
        return {name: array[name] for name in array.dtype.names}
    if array.dtype == object:
        return _from_list(list(array))
    return array


def _from_list(values: list[PyTree]) -> PyTree[AnyColumn]:
    if not values:
        return np.empty(0)
    values = [columns.plain(value) for value in values]
    first = values[0]
    if (
        isinstance(first, np.ndarray)
        and first.nbytes * len(values) > _MAX_STACKED_BYTES
    ):
        return SourceColumn(Samples(values, stored=True))
    if isinstance(first, dict | tuple):
        tree = columns.collate(values, range(len(values)))
    else:
        tree = columns.stack(values)
    return jax.tree.map(_mark_lists, first, tree, is_leaf=_is_value)


def _is_value(node: object) -> bool:
    return node is None or is_field(node)


def _mark_lists(first: object, column: np.ndarray) -> AnyColumn:
    if isinstance(first, list) and isinstance(column[0], np.ndarray):
        return ListColumn(column)
    return column
