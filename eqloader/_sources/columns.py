"""Moving between samples and columns.

A column holds one field of several samples. It is an ordinary array where they share a
shape, and otherwise a vector of objects: arrays, `str`, `bytes` or `memoryview`.
"""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import jax
import ml_dtypes
import numpy as np
from PIL import Image

from .._core.buffers import empty
from .._core.fields import (
    Fields,
    describe,
    is_field,
)

TEXT = (str, bytes, bytearray, memoryview)
_PLAIN = (np.ndarray, np.generic, int, float, *TEXT)


def is_numeric(dtype: np.dtype) -> bool:
    """Whether `dtype` holds bools or numbers, bfloat16 and its relatives included."""
    return dtype.kind in "biufc" or dtype.type.__module__ == ml_dtypes.__name__


def objects(values: Sequence[Any]) -> np.ndarray:
    """A column of objects, whatever their shapes."""
    return np.fromiter(values, object, len(values))


def plain(sample: Any) -> Any:
    """Turn mappings into dicts, and tensors and pictures into NumPy arrays."""
    if isinstance(sample, _PLAIN):
        return sample
    if isinstance(sample, (dict, Mapping)):
        return {name: plain(value) for name, value in sample.items()}
    if isinstance(sample, tuple):
        items = map(plain, sample)
        return type(sample)(*items) if hasattr(sample, "_fields") else tuple(items)
    if hasattr(sample, "detach") and hasattr(sample, "numpy"):  # a torch tensor
        tensor = sample.detach().cpu()
        if str(tensor.dtype) == "torch.bfloat16":
            return tensor.float().numpy().astype(ml_dtypes.bfloat16)
        return tensor.numpy()
    if isinstance(sample, Image.Image):
        return _picture(sample)
    if hasattr(sample, "__array__") or hasattr(sample, "__array_interface__"):
        return np.asarray(sample)
    return sample


class Paletted(np.ndarray):
    """A picture's palette indices: classes in a label map, and colours otherwise."""

    palette: np.ndarray | None

    def __array_finalize__(self, source: Any) -> None:
        self.palette = getattr(source, "palette", None)


def _picture(image: Image.Image) -> np.ndarray:
    if image.mode in ("CMYK", "YCbCr", "LAB", "HSV", "PA"):
        image = image.convert("RGB")
    if image.mode != "P":
        return np.asarray(image)
    indices = np.asarray(image).view(Paletted)
    indices.palette = np.resize(np.array(image.getpalette(), np.uint8), (256, 3))
    return indices


def to_array(value: Any) -> np.ndarray:
    """`np.asarray` in native byte order, refusing whatever would change a value."""
    if isinstance(value, np.ma.MaskedArray) and np.ma.is_masked(value):
        raise ValueError("it is a masked array. Fill it first, with `.filled(value)`")
    try:
        array = np.asarray(value)
    except ValueError:
        raise ValueError(
            "it is a list whose items differ in shape. Use a tuple or a dict to hold "
            "several fields"
        ) from None
    if isinstance(value, list) and array.dtype.kind == "f":
        large = np.abs(array) >= 2**53 if array.dtype == np.float64 else np.False_
        if large.any() and (np.array(value, object)[large] != array[large]).any():
            raise ValueError("no one dtype holds all its numbers exactly")
    if not array.dtype.isnative:
        array = array.astype(array.dtype.newbyteorder("="))
    return array


def stack(values: Sequence[Any]) -> np.ndarray:
    """One field of several samples as a column."""
    kinds = set(map(type, values))
    if any(issubclass(kind, (*TEXT, Paletted)) for kind in kinds):
        return objects(values)
    if kinds <= {int, float}:
        return to_array(list(values))
    if (
        len(kinds) == 1
        and isinstance(values[0], np.generic)
        and is_numeric(values[0].dtype)
    ):
        return np.array(values)
    if kinds == {np.ndarray} and all(value.dtype.isnative for value in values):
        arrays = values
    else:
        arrays = [to_array(value) for value in values]
    if all(issubclass(kind, list) for kind in kinds) and (
        len({array.dtype for array in arrays if array.size}) > 1
    ):
        common = to_array([x for array in arrays for x in array.ravel().tolist()]).dtype
        arrays = [array.astype(common) for array in arrays]
    if len({(array.shape, array.dtype) for array in arrays}) > 1:
        return objects(arrays)
    column = empty((len(arrays), *arrays[0].shape), arrays[0].dtype)
    for row, array in enumerate(arrays):
        column[row, ...] = array
    return column


def collate(samples: Sequence[Any], indices: Iterable[int]) -> Any:
    """Samples as columns. Errors refer to the samples by `indices`."""
    indices = list(indices)
    first = Fields.of(samples[0])
    names = first.names
    structure = first.structure
    rows = []
    for index, sample in zip(indices, samples, strict=True):
        values, found = jax.tree.flatten(sample, is_field)
        if found != structure:
            raise ValueError(
                f"Sample {index} has the fields {Fields.of(sample).names} in "
                f"{found}, but sample {indices[0]} has {names} in {structure}. Every "
                "sample needs the same structure, and `None` is not a value."
            )
        rows.append(values)
    columns = []
    for name, values in zip(names, zip(*rows, strict=True), strict=True):
        try:
            if is_field(values[0]) and not isinstance(values[0], list):
                columns.append(jax.tree.map(lambda *parts: stack(parts), *values))
            else:
                columns.append(stack(values))
        except ValueError as error:
            raise ValueError(
                f"Cannot batch {describe(name)} of the samples "
                f"{np.array2string(np.array(indices), threshold=8)}: {error}."
            ) from None
    return structure.unflatten(columns)


def separate(columns: Any) -> list[Any]:
    """Columns as samples."""
    leaves, structure = jax.tree.flatten(columns)
    rows = zip(*map(owned, leaves), strict=True)
    return [structure.unflatten(row) for row in rows]


def owned(column: np.ndarray) -> np.ndarray:
    """A column that users may keep and change: it has no views into the dataset."""
    if column.dtype != object:
        return column
    return objects([_own(value) for value in column])


def copy(sample: Any) -> Any:
    """A sample whose arrays can be changed without changing the dataset."""
    return jax.tree.map(_own, sample)


def _own(value: Any) -> Any:
    if isinstance(value, memoryview):
        return bytes(value)
    return value.copy() if isinstance(value, np.ndarray) else value


def join(columns: Sequence[np.ndarray]) -> np.ndarray:
    """Columns end to end. They become objects if their shapes or dtypes differ."""
    if len({(column.shape[1:], column.dtype) for column in columns}) == 1:
        return np.concatenate(columns)
    return objects([row for column in columns for row in column])
