"""Telling which files a path or a pattern means, and what kind they are."""

import os
import re
from pathlib import Path

import numpy as np

from ..._core.messages import printable, some_of
from ..column_tree import Columns
from ..files import matching
from .layouts import layout_of
from .mapped_files import column_of
from .megatron import Documents

_SUFFIXES = (".npy", ".bin", ".idx")
# Formats whose headers or compression would pass for numbers.
_NOT_RAW = (
    *(".npz", ".h5", ".hdf5", ".nc", ".pt", ".pth", ".safetensors", ".pkl"),
    *(".arrow", ".parquet", ".csv", ".json", ".jsonl"),
    *(".zip", ".tar", ".gz", ".bz2", ".xz", ".zst"),
)
_WILDCARDS = set("*?[")


def names_shards(path: Path) -> bool:
    """Whether `path` is a pattern, a `.bin` or `.idx` file, or the stem of a pair."""
    if path.exists():
        return path.is_file() and path.suffix.lower() in (".bin", ".idx")
    return _is_pattern(path) or os.path.isfile(f"{path}.idx")


def open_shards(path: Path, dtype: np.dtype | None) -> np.ndarray | Columns:
    """Megatron's documents, a sample for each file of a pattern, or one file's rows."""
    paths = _data_files(path, dtype)
    paired = [own for own in paths if _has_index(own)]
    if len(paired) == len(paths):
        return Columns(Documents(paths, dtype))
    if paired:
        alone = [str(own) for own in paths if not _has_index(own)]
        raise ValueError(
            f"{printable(paired[0])} has an `.idx` file, but there is none for "
            f"{some_of(alone)}. Restore what is missing, or narrow the pattern."
        )
    layouts = [layout_of(own, dtype) for own in paths]
    if not _is_pattern(path):
        return layouts[0].mapped()
    source = Columns(column_of(layouts))
    source.names = [str(own) for own in paths]
    source._matched = True
    return source


def _has_index(path: Path) -> bool:
    return path.suffix == ".bin" and path.with_suffix(".idx").is_file()


def _is_pattern(path: Path) -> bool:
    return not path.exists() and bool(_WILDCARDS & set(str(path)))


def _data_files(path: Path, dtype: np.dtype | None) -> list[Path]:
    """The files that hold the numbers, each once. An index stands for its `.bin`."""
    if os.path.isfile(f"{path}.idx"):
        return [Path(f"{path}.bin")]
    found = []
    for own in map(Path, sorted(matching(path), key=_by_numbers)):
        if dtype is not None and own.suffix.lower() in _NOT_RAW:
            raise ValueError(
                f"`dtype` is for files of raw numbers, and {printable(own)} has its "
                "own format. Leave `dtype` out, or open the file with its library."
            )
        is_said_to_be_raw = dtype is not None and own.suffix == path.suffix
        if own.suffix.lower() not in _SUFFIXES and not is_said_to_be_raw:
            raise ValueError(
                f"The pattern matches {printable(own)}, which is not a .npy or .bin "
                "file. Narrow it. For the bytes of any files, use `eql.files`."
            )
        found.append(own.with_suffix(".bin") if own.suffix == ".idx" else own)
    return list(dict.fromkeys(found))


def _by_numbers(name: str) -> list[str | int]:
    """Shards continue each other, so `2.bin` has to come before `10.bin`."""
    parts = re.split("([0-9]+)", name)  # text and digits take turns
    return [int(part) if number % 2 else part for number, part in enumerate(parts)]
