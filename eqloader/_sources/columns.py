"""Moving between samples and columns.

A column holds one field of several samples. It is an ordinary array where they share a
shape, and otherwise a vector of objects: arrays, `str`, `bytes` or `memoryview`.
"""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import jax
import ml_dtypes
import numpy as np
from jaxtyping import PyTree, UInt8
from PIL import Image

from .._core.batch import Padded
from .._core.buffers import empty
from .._core.fields import Fields, describe, is_field

TEXT = (str, bytes, bytearray, memoryview)

_PLAIN = (np.ndarray, np.generic, int, float, *TEXT)
_MODES_TO_CONVERT = ("CMYK", "YCbCr", "LAB", "HSV", "PA")
_PALETTE_SHAPE = (256, 3)
_EXACT_IN_FLOAT64 = 2**53  # every integer below this is a float64 too
_INDICES_SHOWN = 8


class Paletted(np.ndarray):
    """A picture's palette indices: classes in a label map, and colours otherwise."""

    palette: UInt8[np.ndarray, "256 3"] | None

    def __array_finalize__(self, source: np.ndarray | None) -> None:
        self.palette = getattr(source, "palette", None)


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
    if hasattr(sample, "detach") and hasattr(sample, "numpy"):
        return _from_torch(sample)
    if isinstance(sample, Image.Image):
        return _from_pillow(sample)
    if hasattr(sample, "__array__") or hasattr(sample, "__array_interface__"):
        return np.asarray(sample)
    return sample


def _from_torch(tensor: Any) -> np.ndarray:
    tensor = tensor.detach().cpu()
    if str(tensor.dtype) == "torch.bfloat16":  # `.numpy()` refuses it
        return tensor.float().numpy().astype(ml_dtypes.bfloat16)
    return tensor.numpy()


def _from_pillow(image: Image.Image) -> np.ndarray:
    if image.mode in _MODES_TO_CONVERT:
        image = image.convert("RGB")
    if image.mode != "P":
        return np.asarray(image)
    pixels = np.asarray(image).view(Paletted)
    pixels.palette = np.resize(np.array(image.getpalette(), np.uint8), _PALETTE_SHAPE)
    return pixels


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
    if any(issubclass(kind, (*TEXT, Paletted)) for kind in types):
        return objects(values)
    if types <= {int, float}:
        return to_array(list(values))
    first = values[0]
    if len(types) == 1 and isinstance(first, np.generic) and is_numeric(first.dtype):
        return np.array(values)

    if types == {np.ndarray} and all(value.dtype.isnative for value in values):
        arrays = values
    else:
        arrays = [to_array(value) for value in values]
    if types & {list, type(None)} and any(a.dtype.kind in "OU" for a in arrays):
        return objects(values)  # NumPy would turn the numbers among text into text
    if all(issubclass(kind, list) for kind in types):
        arrays = _in_one_dtype(arrays)
    if len({(array.shape, array.dtype) for array in arrays}) > 1:
        return objects(arrays)
    column = empty((len(arrays), *arrays[0].shape), arrays[0].dtype)
    for row, array in enumerate(arrays):
        column[row, ...] = array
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


def collate(samples: Sequence[PyTree], indices: Iterable[int]) -> PyTree[np.ndarray]:
    """Samples as columns. Errors refer to the samples by `indices`."""
    indices = list(indices)
    first = Fields.of(samples[0])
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

    by_field = zip(*by_sample, strict=True)
    columns = []
    for name, values in zip(first.names, by_field, strict=True):
        try:
            columns.append(_stack_field(values))
        except ValueError as error:
            listed = np.array2string(np.array(indices), threshold=_INDICES_SHOWN)
            raise ValueError(
                f"Cannot batch {describe(name)} of the samples {listed}: {error}."
            ) from None
    return first.with_values(columns).tree()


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


def copy(sample: PyTree) -> PyTree:
    """A sample whose arrays can be changed without changing the dataset."""
    return jax.tree.map(_own, sample)


def _own(value: object) -> object:
    if isinstance(value, memoryview):
        return bytes(value)
    if isinstance(value, np.ndarray):
        return value.copy()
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
