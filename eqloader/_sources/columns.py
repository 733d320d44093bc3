"""Moving between samples and columns.

A column holds one field of several samples. It is an ordinary array where they share a
shape, and otherwise a vector of objects: arrays, `str`, `bytes` or `memoryview`.
"""

import contextlib
import operator
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, cast

import jax
import ml_dtypes
import numpy as np
from jaxtyping import PyTree
from PIL import Image

from .._core.batch import Padded
from .._core.buffers import empty
from .._core.fields import Fields, describe, is_field
from .pictures import Picture, from_pillow

TEXT = (str, bytes, bytearray, memoryview)

_PLAIN = (np.ndarray, np.generic, int, float, *TEXT)
_FIELDS = (*_PLAIN, list)  # nothing inside these is a field of its own
_EXACT_IN_FLOAT64 = 2**53  # every integer below this is a float64 too
_INDICES_SHOWN = 64
_JOINED_BYTES = 1 << 18  # for small arrays, joining bytes is several times as fast

_layout = operator.attrgetter("shape", "dtype")

Indices = Sequence[int] | np.ndarray


def is_numeric(dtype: np.dtype) -> bool:
    """Whether `dtype` holds bools or numbers, bfloat16 and its relatives included."""
    return dtype.kind in "biufc" or dtype.type.__module__ == ml_dtypes.__name__


def objects(values: Sequence[object]) -> np.ndarray:
    """A column of objects, whatever their shapes."""
    return np.fromiter(values, object, len(values))


def tuple_like(original: tuple, items: Iterable[PyTree]) -> tuple:
    """`items` as a tuple, which is a named one if `original` is."""
    if hasattr(original, "_fields"):
        return type(original)(*items)
    return tuple(items)


def plain(sample: PyTree) -> PyTree:
    """Turn mappings into dicts, and tensors and pictures into NumPy arrays."""
    if isinstance(sample, _PLAIN):
        return sample
    if isinstance(sample, (dict, Mapping)):  # `dict` is the faster test
        return {name: plain(value) for name, value in sample.items()}
    if isinstance(sample, tuple):
        return tuple_like(sample, map(plain, sample))
    if is_tensor(sample):
        return _from_torch(sample)
    if isinstance(sample, Image.Image):
        return from_pillow(sample)
    if hasattr(sample, "__array__") or hasattr(sample, "__array_interface__"):
        return np.asarray(sample)
    return sample


def is_tensor(value: object) -> bool:
    """Whether `value` is one of torch's."""
    return hasattr(value, "detach") and hasattr(value, "numpy")


def _from_torch(tensor: Any) -> np.ndarray:
    tensor = tensor.detach().cpu()
    if str(tensor.dtype) == "torch.bfloat16":  # `.numpy()` refuses it
        return tensor.float().numpy().astype(ml_dtypes.bfloat16)
    return tensor.numpy()


def to_array(value: object) -> np.ndarray:
    """`np.asarray` in native byte order, refusing whatever would change a value.

    Raises:
        ValueError: With a clause for the caller's sentence, which names the field.
    """
    if isinstance(value, np.ma.MaskedArray) and np.ma.is_masked(value):
        raise ValueError("it is a masked array. Fill it first, with `.filled(value)`")
    try:
        array = np.asarray(value)
    except ValueError:
        raise ValueError(
            "it is a list whose items differ in shape. Use a tuple or a dict to hold "
            "several fields"
        ) from None
    if isinstance(value, list) and _was_rounded(value, array):
        raise ValueError("no one dtype holds all its numbers exactly")
    if not array.dtype.isnative:
        array = array.astype(array.dtype.newbyteorder("="))
    return array


def _was_rounded(numbers: list, array: np.ndarray) -> bool:
    """Whether a large integer lost digits when `numbers` became `array`."""
    if array.dtype != np.float64:
        return False
    is_large = np.abs(array) >= _EXACT_IN_FLOAT64
    if not is_large.any():
        return False
    exact = np.array(numbers, object)
    return bool((exact[is_large] != array[is_large]).any())


class JsonColumn(np.ndarray):
    """A vector of JSON values, whose dicts and lists are neither fields nor arrays."""


def json_column(values: Sequence[object]) -> JsonColumn:
    return objects(values).view(JsonColumn)


def stack(values: Sequence[Any]) -> np.ndarray:
    """One field of several samples as a column."""
    types = set(map(type, values))
    if types == {np.ndarray} and len(set(map(_layout, values))) == 1:
        return _stack_alike(values)
    if any(issubclass(kind, (*TEXT, Picture)) for kind in types):
        return objects(values)
    if types <= {int, float}:
        return to_array(list(values))
    first = values[0]
    if len(types) == 1 and isinstance(first, np.generic) and is_numeric(first.dtype):
        return np.array(values)

    arrays = [to_array(value) for value in values]
    if types & {list, type(None)} and any(a.dtype.kind in "OU" for a in arrays):
        return objects(values)  # NumPy would turn the numbers among text into text
    if all(issubclass(kind, list) for kind in types):
        arrays = _in_one_dtype(arrays)
    if len({(array.shape, array.dtype) for array in arrays}) > 1:
        return objects(arrays)
    return _stack_alike(arrays)


def _stack_alike(arrays: Sequence[np.ndarray]) -> np.ndarray:
    """Arrays of one shape and dtype as a column, in native byte order."""
    first = arrays[0]
    shape = (len(arrays), *first.shape)
    dtype = first.dtype
    is_small = 0 < len(arrays) * first.nbytes <= _JOINED_BYTES
    if is_small and dtype.kind in "biuf" and dtype.isnative:
        with contextlib.suppress(TypeError):  # one of them is not contiguous
            return np.ndarray(shape, dtype, bytearray().join(cast(Any, arrays)))
    if not dtype.isnative:
        dtype = dtype.newbyteorder("=")
    column = empty(shape, dtype, reuse=True)
    if dtype.hasobject:  # in one go, arrays with no axes would become the items
        for row, array in enumerate(arrays):
            column[row, ...] = array
    else:
        column[...] = arrays
    return column


def _in_one_dtype(arrays: Sequence[np.ndarray]) -> Sequence[np.ndarray]:
    """Arrays made from lists, in the dtype that one list of all their numbers gets."""
    dtypes = {array.dtype for array in arrays if array.size > 0}
    if len(dtypes) <= 1:
        return arrays
    numbers = []
    for array in arrays:
        numbers += array.ravel().tolist()
    dtype = to_array(numbers).dtype
    return [array.astype(dtype) for array in arrays]


def collate(samples: Sequence[PyTree], indices: Indices) -> PyTree[np.ndarray]:
    """Samples as columns. Errors refer to the samples by `indices`."""
    first = Fields.of(samples[0])
    by_field = _flat_by_field(samples) or _by_field(samples, indices, first)
    columns = []
    for name, values in zip(first.names, by_field, strict=True):
        try:
            columns.append(_stack_field(values))
        except ValueError as error:
            raise ValueError(
                f"Cannot batch {describe(name)} of the samples {listed(indices)}: "
                f"{error}."
            ) from None
    return first.with_values(columns).tree()


def _flat_by_field(samples: Sequence[Any]) -> list[Sequence[object]] | None:
    """`_by_field` for bare values and flat tuples and dicts, several times as fast."""
    kinds = set(map(type, samples))
    first = samples[0]
    if kinds == {tuple} and set(map(len, samples)) == {len(first)}:
        by_field: list[Sequence[object]] = list(zip(*samples, strict=True))
    elif kinds == {dict} and all(s.keys() == first.keys() for s in samples):
        by_field = [[sample[name] for sample in samples] for name in sorted(first)]
    else:
        by_field = [samples]
    for values in by_field:
        if not all(issubclass(kind, _FIELDS) for kind in set(map(type, values))):
            return None
    return by_field


def _by_field(
    samples: Sequence[PyTree], indices: Indices, first: Fields
) -> list[Sequence[object]]:
    """Each field's values, once all the samples prove to have the first's structure."""
    by_sample = []
    for index, sample in zip(indices, samples, strict=True):
        values, structure = jax.tree.flatten(sample, is_field)
        if structure != first.structure:
            raise ValueError(
                f"Sample {index} has the fields {Fields.of(sample).names} in "
                f"{structure}, but sample {indices[0]} has {first.names} in "
                f"{first.structure}. Every sample needs the same structure, and `None` "
                "is not a value."
            )
        by_sample.append(values)
    return list(zip(*by_sample, strict=True))


def listed(indices: Indices, most: int | None = _INDICES_SHOWN) -> str:
    """Some samples' indices, for a message."""
    shown = [str(index) for index in indices[:most]]
    if len(shown) < len(indices):
        shown.append(f"and {len(indices) - len(shown):,} more")
    return f"[{', '.join(shown)}]"


def missing_value(field: str, index: int) -> ValueError:
    return ValueError(
        f"In sample {index}, {field} has a missing value. Fill it, filter the sample "
        "out, or leave the field out with `select`."
    )


def _stack_field(values: Sequence[object]) -> np.ndarray | Padded:
    if isinstance(values[0], Padded):
        return jax.tree.map(lambda *parts: stack(parts), *values)
    return stack(values)


def separate(columns: PyTree[np.ndarray]) -> list[PyTree]:
    """Columns as samples."""
    leaves, structure = jax.tree.flatten(columns)
    by_sample = zip(*map(owned, leaves), strict=True)
    return [structure.unflatten(values) for values in by_sample]


def owned(column: np.ndarray) -> np.ndarray:
    """A column that users may keep and change: it has no views into the dataset."""
    if column.dtype != object:
        return column
    return objects([_own(value) for value in column])


def _own(value: object) -> object:
    if isinstance(value, memoryview):
        return bytes(value)
    if isinstance(value, np.ndarray):
        return value.copy()
    if type(value) is list:
        return [_own(item) for item in value]
    if type(value) is dict:
        return {name: _own(item) for name, item in value.items()}
    return value


def join(columns: Sequence[np.ndarray]) -> np.ndarray:
    """Columns end to end. They become objects if their shapes or dtypes differ."""
    if any(isinstance(column, JsonColumn) for column in columns):
        return json_column([value for column in columns for value in column])
    if len({(column.shape[1:], column.dtype) for column in columns}) == 1:
        return np.concatenate(columns)
    values = []
    for column in columns:
        values.extend(column)
    return objects(values)
