"""Taking tables, groups and lists of arrays apart into columns."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import jax
import numpy as np
from jaxtyping import PyTree

from ..._core.messages import few
from .. import columns
from ..base import Source
from ..gather import map_of
from ..views.table import AsField
from . import lazy_arrays
from .arrays import Array, ArrayList, Categories, Spans
from .foreign import Data, is_a, is_array, is_arrow, is_lazy_array, refuse_if_table
from .lazy_arrays import lazy_array
from .samples import Samples

_MAX_STACKED_BYTES = 1 << 28  # a longer list of arrays is read in place, not copied

_Wrap = Callable[[Data], Source]
_MAX_JOINED_BYTES = 1 << 28


def holds_columns(data: Data) -> bool:
    """Whether `data` is an array or holds some, as opposed to holding samples."""
    if isinstance(data, Mapping | tuple) or is_a(data, "zarr", "Group"):
        return True
    return is_array(data) or is_arrow(data) or is_lazy_array(data)


def as_columns(data: Data, wrap: _Wrap) -> PyTree[Any]:
    """A pytree of columns. Anything else stays as it is, for `table_of` to refuse.

    `wrap` makes a source of a dataset that stands in the place of a column.
    """
    members = members_of(data)
    if members is not None:
        return {name: as_columns(member, wrap) for name, member in members.items()}
    if isinstance(data, tuple):
        return columns.tuple_like(data, (as_columns(item, wrap) for item in data))
    if isinstance(data, Source):
        return AsField(data)
    if isinstance(data, (np.generic, *columns.TEXT)):
        return data
    column = _from_library(data)
    if column is not None:
        return column
    if not hasattr(data, "__getitem__"):
        return np.asarray(data) if is_array(data) else data
    if is_array(data):  # of some other library. `wrap` would only send it back here
        refuse_if_table(data)
        return AsField(Samples(data))
    return AsField(wrap(data))


def members_of(data: Data) -> Mapping[str, Data] | None:
    """The named parts of a dict, a pandas frame or a group of arrays."""
    if is_a(data, "pandas", "DataFrame"):
        if not data.columns.is_unique:
            raise ValueError(
                f"The frame repeats a column's name: "
                f"{few(data.columns[data.columns.duplicated()])}."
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


def _from_library(data: Data) -> PyTree[Any] | None:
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
        return np.asarray(data)  # no column, as `table_of` will say
    lazy = lazy_arrays.lazy_array(data)
    if lazy is None and is_arrow(data):
        return _from_arrow(data)
    return lazy


def _from_arrow(data: Data) -> PyTree[Any]:
    from .arrow import arrow_columns  # it imports pyarrow

    is_unordered = is_a(getattr(data, "dtype", None), "polars", "Categorical")
    return arrow_columns(data, is_ordered=not is_unordered)


def _from_series(series: Data) -> PyTree[Any]:
    if is_a(series.dtype, "pandas", "CategoricalDtype"):
        categories = series.cat.categories.infer_objects()
        if categories.dtype.kind not in "biuf":
            return Categories(series.cat.codes.to_numpy(), list(categories), np.nan)
    if is_a(series.array, "pandas", "ArrowExtensionArray"):
        kind = series.dtype.type
        if kind is list or (kind in (str, bytes) and not series.hasnans):
            return _from_arrow(series.array.__arrow_array__())
    if series.hasnans and series.dtype.kind in "biu":
        raise ValueError(
            f"Column {series.name!r} has missing values. Use `fillna` first."
        )
    return _from_array(columns.plain(series))


def _from_array(array: np.ndarray) -> PyTree[Any]:
    if array.dtype.names:
        return {name: array[name] for name in array.dtype.names}
    if array.dtype == object:
        return _from_list(list(array))
    return array


def _from_list(values: list[PyTree]) -> PyTree[Any]:
    if not values:
        return np.empty(0)
    values = [columns.plain(value) for value in values]
    first = values[0]
    if (
        isinstance(first, np.ndarray)
        and first.nbytes * len(values) > _MAX_STACKED_BYTES
    ):
        return AsField(Samples(values, stored=True))
    if isinstance(first, dict | tuple):
        tree = columns.collate(values, range(len(values)))
    else:
        tree = columns.stack(values)
    return _with_lists(values, tree)


def _with_lists(values: list[PyTree], tree: PyTree[np.ndarray]) -> PyTree[Any]:
    """The columns of `values`, which keep the user's lists for the user's code."""
    first = values[0]
    if isinstance(first, dict):
        return {n: _with_lists([own[n] for own in values], tree[n]) for n in first}
    if isinstance(first, tuple):
        by_field = map(list, zip(*values, strict=True))
        return columns.tuple_like(first, map(_with_lists, by_field, tree))
    if isinstance(first, list) and isinstance(tree[0], np.ndarray):
        return Array(tree, lists=values)
    return tree


def with_array_lists(data: Data) -> Data:
    """`data`, where lists of arrays have become columns that read nothing ahead of use.

    `as_source` would stack the arrays of such a list, or read each one whole.
    """
    if type(data) is dict:
        return {name: with_array_lists(field) for name, field in data.items()}
    if type(data) is tuple:
        return tuple(map(with_array_lists, data))
    if type(data) is not list or not data:
        return data
    by_field = _by_field(data)
    if by_field is not None:
        return with_array_lists(by_field)
    if all(map(_has_axes, data)):
        column = _as_column(data)
        return data if column is None else column
    return data


def _has_axes(value: Any) -> bool:
    return is_array(value) and len(value.shape) > 0


def _by_field(samples: list[Any]) -> dict[str, list] | tuple[list, ...] | None:
    """Samples that hold arrays, as a list for each field. They must have the same."""
    first = samples[0]
    if type(first) is tuple and any(map(_has_axes, first)):
        if all(type(s) is tuple and len(s) == len(first) for s in samples):
            return tuple(map(list, zip(*samples, strict=True)))
        return None
    fields = members_of(first) or {}
    if not any(_has_axes(fields[name]) for name in fields):
        return None
    groups = [members_of(sample) or {} for sample in samples]
    for number, group in enumerate(groups):
        if set(group) != set(fields):
            raise ValueError(
                f"Sample {number} has the fields {few(group)}, but sample 0 has "
                f"{few(fields)}. Give every sample the same."
            )
    return {name: [group[name] for group in groups] for name in fields}


def _as_column(given: list[Any]) -> Source | None:
    """`None` if the arrays are not numbers of one dtype with equally many axes."""
    arrays, dtypes = zip(*map(_sliceable, given), strict=True)
    shapes = [tuple(array.shape) for array in arrays]
    filled = [number for number, shape in enumerate(shapes) if shape[0] > 0]
    kinds = {(dtypes[number], len(shapes[number])) for number in filled}
    if len(kinds) != 1:
        return None
    ((dtype, _),) = kinds
    if not columns.is_numeric(dtype):
        return None

    # An empty array's dtype and other axes are often accidents.
    nothing = np.empty((0, *shapes[filled[0]][1:]), dtype)
    arrays = [a if a.shape[0] > 0 else nothing for a in arrays]
    shapes = [array.shape for array in arrays]
    if not _are_worth_joining(arrays):
        return ArrayList(arrays, shapes, dtype)
    if len(set(shapes)) == 1:
        return Array(np.stack(arrays))
    return Spans(np.concatenate(arrays), np.cumsum([0, *map(len, arrays)]))


def _sliceable(array: Any) -> tuple[Any, np.dtype]:
    """The array in a form that NumPy's slices work on, and its dtype."""
    lazy = None if type(array) is np.ndarray else lazy_array(array)
    if lazy is not None:
        return lazy.values, lazy.dtype.newbyteorder("=")
    if columns.is_tensor(array):
        array = columns.plain(array)
    array = np.asanyarray(array)  # a mask has to stay, for `to_array` to refuse it
    return array, array.dtype.newbyteorder("=")


def _are_worth_joining(arrays: Sequence[Any]) -> bool:
    """Windows are gathered from one array many times as fast as from each in turn."""
    if not all(type(a) is np.ndarray and map_of(a) is None for a in arrays):
        return False
    is_small = sum(array.nbytes for array in arrays) <= _MAX_JOINED_BYTES
    return is_small and len({array.shape[1:] for array in arrays}) == 1
