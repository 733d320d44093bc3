"""Parquet files, image columns included."""

import json
import struct
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from .._core.messages import option
from .._pixels.headers import MAX_PIXELS, read_header
from .._sources.folders import number_classes
from ._stream import Record, Stream, find_column

_ROWS_AT_ONCE = 256

# What Pillow's readers raise for bytes that start like an image, and are none.
_NOT_AN_IMAGE = (
    ValueError,
    OSError,
    SyntaxError,
    RuntimeError,
    EOFError,
    struct.error,
    Image.DecompressionBombError,
)


def read_parquet(
    paths: Sequence[Path],
    label_column: str | None = None,
    classes: Sequence[str] | None = None,
    fields: Sequence[str] | None = None,
) -> Stream:
    """A field for each column. A label column of text becomes class numbers."""
    try:
        from pyarrow import parquet
    except ImportError:
        raise ImportError(
            "Parquet needs pyarrow: install the `parquet` extra."
        ) from None

    def batches(names: Sequence[str]) -> Iterator[tuple[str, Any]]:
        for path in paths:
            with parquet.ParquetFile(
                path, buffer_size=1 << 20, pre_buffer=False
            ) as file:
                if missing := set(names) - set(file.schema_arrow.names):
                    raise ValueError(f"{path} has no column {missing.pop()!r}.")
                for number, batch in enumerate(
                    file.iter_batches(_ROWS_AT_ONCE, columns=names)
                ):
                    yield f"{path}, from row {number * _ROWS_AT_ONCE}", batch

    schema = parquet.read_schema(paths[0])
    columns = list(
        fields or (n for n in schema.names if not n.startswith("__index_level_"))
    )
    place = find_column(label_column or "label", schema.names)
    if place is None and label_column not in (None, "none"):
        raise ValueError(f"{paths[0]} has no column {label_column!r}: {schema.names}")
    label = None if place is None else schema.names[place]
    if label_column and label and label not in columns:
        columns.append(label)
    if label not in (None, "label") and "label" in columns:
        raise ValueError(
            f"{label!r} would replace the column 'label'. Use {option('fields')}."
        )
    _, first = next(batches(columns), (None, None))
    if first is None:
        raise ValueError(f"{paths[0]} has no rows.")
    example = first.slice(0, 1).to_pylist()[0]

    numbers = None
    if label and isinstance(example.get(label), str):
        seen = {
            x
            for where, batch in batches([label])
            for x in _values(where, label, batch[0])
        }
        values, classes = number_classes(sorted(seen), classes)
        numbers = dict(zip(sorted(seen), values, strict=True))
    elif classes is None:
        described = json.loads((schema.metadata or {}).get(b"huggingface", "{}"))
        classes = (
            described.get("info", {}).get("features", {}).get(label, {}).get("names")
        )
    pictures = [name for name in columns if _is_picture(name, example[name])]
    named = bool(pictures) and isinstance(example[pictures[0]], dict)

    def records() -> Iterator[Record]:
        for where, batch in batches(columns):
            table = {name: _values(where, name, batch[name]) for name in columns}
            for row in range(len(batch)):
                sample = {name: values[row] for name, values in table.items()}
                file = (sample[pictures[0]]["path"] or "") if named else None
                for name in pictures:
                    if isinstance(sample[name], dict):
                        sample[name] = sample[name]["bytes"] or b""
                if label in sample:
                    value = sample.pop(label)
                    sample["label"] = (
                        value if numbers is None else np.int32(numbers[value])
                    )
                yield file, sample

    length = sum(parquet.read_metadata(path).num_rows for path in paths)
    return Stream(records, length, classes, image_fields=pictures, named=named)


def _is_picture(name: str, value: Any) -> bool:
    if isinstance(value, dict):
        return value.keys() == {"bytes", "path"}  # as Hugging Face writes them
    try:
        return isinstance(value, bytes) and (
            name == "image" or bool(read_header(value, MAX_PIXELS))
        )
    except _NOT_AN_IMAGE:
        return False


def _values(where: str, name: str, column: Any) -> Any:
    """A column's rows. Numbers and lists of numbers keep their dtype."""
    import pyarrow as pa

    inner, depth = getattr(column, "storage", column), 0
    while not inner.null_count and "list" in str(inner.type).partition("<")[0]:
        inner, depth = inner.flatten(), depth + 1
    if inner.null_count:
        raise ValueError(
            f"Column {name!r} has a missing value ({where}). Fill it, or leave the "
            f"column out with {option('fields')}."
        )
    if not any(
        f(inner.type)
        for f in (pa.types.is_integer, pa.types.is_floating, pa.types.is_boolean)
    ):
        return column.to_pylist()
    flat = inner.to_numpy(zero_copy_only=False)
    return [np.array(row, flat.dtype) for row in column.to_pylist()] if depth else flat
