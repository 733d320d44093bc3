"""Questions about Arrow's types and arrays."""

import numpy as np
import pyarrow as pa
from pyarrow import types

_EXACT_DIGITS = 15  # float64 keeps a decimal of so many
_FILE_PARTS = {"bytes", "path"}  # of an image or a sound, as Hugging Face writes them


def is_regular(items: pa.Array) -> bool:
    """Whether there is no null, and each row's lists have one length at each depth."""
    row_of = np.arange(len(items))  # for each of `items`
    while is_list(items.type) and items.null_count == 0:
        lengths = list_lengths(items)
        same_row = row_of[1:] == row_of[:-1]
        if (same_row & (lengths[1:] != lengths[:-1])).any():
            return False
        items = plain(items.flatten())
        if is_list(items.type):
            row_of = np.repeat(row_of, lengths)
    return items.null_count == 0


def list_lengths(lists: pa.Array) -> np.ndarray:
    if types.is_fixed_size_list(lists.type):
        return np.full(len(lists), lists.type.list_size)
    return np.diff(lists.offsets.to_numpy())


def as_numbers(array: pa.Array) -> np.ndarray:
    array = plain(array)
    if types.is_temporal(array.type):
        whole = pa.int32() if array.type.bit_width == 32 else pa.int64()
        array = array.view(whole).cast(pa.int64())
    elif types.is_decimal(array.type):
        array = array.cast(pa.string()).cast(pa.float64())  # this way rounds correctly
    return array.to_numpy(zero_copy_only=False)


def widened(values: np.ndarray) -> np.ndarray:
    """The dtype that Python's numbers get, as the parts of a struct have always had."""
    if values.dtype.kind == "f":
        return values.astype(np.float64)
    if values.dtype.kind in "iu" and values.dtype != np.uint64:
        return values.astype(np.int64)
    return values


def time_unit(kind: pa.DataType) -> str | None:
    if types.is_date(kind):
        return "D" if types.is_date32(kind) else "ms"
    return getattr(kind, "unit", None)


def plain(array: pa.Array) -> pa.Array:
    """The values behind a dictionary or an extension."""
    if isinstance(array, pa.ExtensionArray):
        return plain(array.storage)
    if isinstance(array, pa.DictionaryArray):
        return plain(array.dictionary_decode())
    return array


def plain_type(kind: pa.DataType) -> pa.DataType:
    if isinstance(kind, pa.BaseExtensionType):
        return plain_type(kind.storage_type)
    if types.is_dictionary(kind):
        return plain_type(kind.value_type)
    return kind


def innermost(kind: pa.DataType) -> pa.DataType:
    while is_list(kind):
        kind = plain_type(kind.value_type)
    return kind


def suits_json(kind: pa.DataType) -> bool:
    kind = plain_type(kind)
    if types.is_nested(kind):
        return all(suits_json(kind.field(at).type) for at in range(kind.num_fields))
    return is_number(kind) or is_text(kind) or types.is_null(kind)


def holds_files(kind: pa.DataType) -> bool:
    return types.is_struct(kind) and {part.name for part in kind} == _FILE_PARTS


def is_list(kind: pa.DataType) -> bool:
    return (
        types.is_list(kind)
        or types.is_large_list(kind)
        or types.is_fixed_size_list(kind)
    )


def is_number(kind: pa.DataType) -> bool:
    return types.is_integer(kind) or types.is_floating(kind) or types.is_boolean(kind)


def is_short_decimal(kind: pa.DataType) -> bool:
    return types.is_decimal(kind) and kind.precision <= _EXACT_DIGITS


def is_text(kind: pa.DataType) -> bool:
    return (
        types.is_string(kind)
        or types.is_large_string(kind)
        or types.is_string_view(kind)
    )


def is_bytes(kind: pa.DataType) -> bool:
    tests = (
        types.is_binary,
        types.is_large_binary,
        types.is_binary_view,
        types.is_fixed_size_binary,
    )
    return any(test(kind) for test in tests)
