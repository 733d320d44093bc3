"""Files of numbers that are read in place: `.npy`, raw, and Megatron's pairs."""

import functools
import math
import os
import re
import struct
from collections.abc import Sequence
from pathlib import Path
from typing import Any, Literal, NamedTuple

import numpy as np
from jaxtyping import Int, PyTree
from numpy.lib.format import MAGIC_PREFIX

from ..._core.fields import FieldType
from ..._core.files import mapped
from ..._core.messages import printable, some_of
from ..._core.pool import Pool
from ..base import Lengths, Request, Source
from ..cuts import Cuts
from ..fingerprints import of_files
from ..view import Route, View
from .arrays import ArrayList
from .files import FileNames, matching
from .numpy_files import read_header

# llm.c's shards, which nanoGPT's descendants use too, have a header of 1,024 bytes. It
# starts with a number that tells the dtype, a version and the count of tokens.
_LLMC_START = struct.Struct("<iii")
_LLMC_HEADER_BYTES = 1024
_LLMC_DTYPES = {20240520: np.dtype("<u2"), 20240801: np.dtype("<u4")}
_MAX_OPEN = 4096  # Linux allows a process 65,530 maps
_MARK = b"MMIDIDX\0\0"
_VERSION = 1
_HEADER = struct.Struct("<9sQBQQ")  # mark, version, dtype, sequences, documents' edges
# The codes 6 and 7 are floats, whose widths differ between Megatron's versions.
_DTYPES = {1: "u1", 2: "i1", 3: "<i2", 4: "<i4", 5: "<i8", 8: "<u2"}
_SUFFIXES = (".npy", ".bin", ".idx")
# Formats whose headers or compression would pass for numbers.
_NOT_RAW = (
    *(".npz", ".h5", ".hdf5", ".nc", ".pt", ".pth", ".safetensors", ".pkl"),
    *(".arrow", ".parquet", ".csv", ".json", ".jsonl"),
    *(".zip", ".tar", ".gz", ".bz2", ".xz", ".zst"),
)
_WILDCARDS = set("*?[")


class MapArguments(NamedTuple):
    """What it takes to map one file's array. The fields are `mapped`'s arguments."""

    path: Path
    dtype: np.dtype
    shape: tuple[int, ...]
    offset: int = 0
    order: Literal["C", "F"] = "C"

    def mapped(self) -> np.ndarray:
        return np.asarray(mapped(*self))


def layout_of(path: Path, dtype: np.dtype | None) -> MapArguments:
    """Read a file's header. `dtype` is the user's, for a file that has none."""
    path = path.absolute()
    with open(path, "rb") as file:
        size = os.fstat(file.fileno()).st_size
        start = file.read(_LLMC_START.size).ljust(_LLMC_START.size)
        mark, _, count = _LLMC_START.unpack(start)
        is_named_npy = path.suffix.lower() == ".npy"
        if start.startswith(MAGIC_PREFIX) or (is_named_npy and dtype is None):
            file.seek(0)
            shape, order, own_dtype = read_header(file, size, printable(path))
            layout = MapArguments(path, own_dtype, shape, file.tell(), order)
        elif mark in _LLMC_DTYPES:
            layout = MapArguments(
                path, _LLMC_DTYPES[mark], (count,), _LLMC_HEADER_BYTES
            )
            check_size(layout, "its header")
        else:
            layout = _raw_layout(path, size, dtype)
    check_dtype(layout, dtype)
    return layout


def _raw_layout(path: Path, size: int, dtype: np.dtype | None) -> MapArguments:
    if dtype is None:
        raise ValueError(
            f"{printable(path)} has no header and no `.idx` file, so its dtype is "
            "unknown. If it holds raw numbers, open it as in "
            "`eql.as_source(path, dtype='uint16')`."
        )
    count, rest = divmod(size, dtype.itemsize)
    if rest:
        raise ValueError(
            f"{printable(path)} has {size:,} bytes, which is no whole number of "
            f"{dtype}. Check `dtype`, and that the file is complete."
        )
    return MapArguments(path, dtype, (count,))


def check_size(layout: MapArguments, witness: str) -> None:
    """Raise unless the file ends where its array does, as `witness` describes that."""
    expected = layout.offset + math.prod(layout.shape) * layout.dtype.itemsize
    size = layout.path.stat().st_size
    if size != expected:
        raise ValueError(
            f"{printable(layout.path)} has {size:,} bytes, but {witness} describes "
            f"{expected:,}. Write or download it again."
        )


def check_dtype(layout: MapArguments, given: np.dtype | None) -> None:
    if given is not None and given != layout.dtype:
        raise ValueError(
            f"`dtype` is {given}, but {printable(layout.path)} says that it holds "
            f"{layout.dtype}. Leave `dtype` out."
        )


class _MappedFiles(Sequence[np.ndarray]):
    """Maps each file when it is asked for, and keeps the latest ones mapped."""

    def __init__(self, layouts: Sequence[MapArguments]) -> None:
        self._layouts = layouts
        self._mapped = functools.lru_cache(_MAX_OPEN)(MapArguments.mapped)

    def __len__(self) -> int:
        return len(self._layouts)

    def __getitem__(self, number: Any) -> Any:
        return self._mapped(self._layouts[number])

    def __reduce__(self) -> tuple[type, tuple[Sequence[MapArguments]]]:
        return _MappedFiles, (self._layouts,)


def column_of(layouts: Sequence[MapArguments]) -> ArrayList:
    """A column with each file's array."""
    first = layouts[0]
    if not first.shape:
        raise ValueError(f"{_described(first)}. Save arrays with at least one axis.")
    for other in layouts:
        if other.dtype != first.dtype or len(other.shape) != len(first.shape):
            raise ValueError(
                f"{_described(first)}, but {_described(other)}. The files of a pattern "
                "need one dtype and the same number of axes. Narrow the pattern."
            )
    shapes = [layout.shape for layout in layouts]
    column = ArrayList(_MappedFiles(layouts), shapes, first.dtype)
    files = functools.partial(
        of_files, [layout.path for layout in layouts], first.dtype
    )
    column._info = column._info.but(fingerprint=files)
    return column


def _described(layout: MapArguments) -> str:
    return f"{printable(layout.path)} holds {layout.dtype} with shape {layout.shape}"


# Megatron's pairs: tokens in a `.bin` file, and their boundaries in an `.idx` file.
#
# After its header, an index has each sequence's length, then each one's offset in
# bytes, then the number of the sequence that each document starts with, and that of the
# end.


class Documents(View):
    """The documents of some pairs, in order. It keeps 8 bytes for each.

    Args:
        paths: The `.bin` files.
        dtype: What the user expects them to hold.
    """

    def __init__(self, paths: Sequence[Path], dtype: np.dtype | None) -> None:
        layouts = []
        lengths = []
        for path in paths:
            layout, own_lengths = _read_index(path.absolute())
            check_dtype(layout, dtype)
            layouts.append(layout)
            lengths.append(own_lengths)
        files = column_of(layouts)
        self._first_documents = np.cumsum([0, *map(len, lengths)])
        self._offsets = np.cumsum(np.concatenate([[0], *lengths]))  # through all files
        kind = FieldType(files._info.types.dtype, (None,))
        super().__init__([files], types=kind, facts=[self._offsets])

    def __len__(self) -> int:
        return len(self._offsets) - 1

    def _route(self, request: Request) -> Route:
        indices = request.indices
        files = np.searchsorted(self._first_documents, indices, side="right") - 1
        file_starts = self._offsets[self._first_documents[files]]
        starts = (self._offsets[indices] - file_starts)[:, None]
        stops = (self._offsets[indices + 1] - file_starts)[:, None]
        if request.cuts is not None:
            starts, stops = starts + request.cuts.starts, starts + request.cuts.stops
        own = request._replace(indices=files, cuts=Cuts([""], starts, stops))
        return Route([(self._parents[0], own)])

    def _columns(self, request: Request, pool: Pool) -> PyTree:
        if request.run is None:
            return self._read(request, pool)
        return super()._columns(request, pool)

    def _lengths(self, name: str, axis: int) -> Lengths | None:
        return None if name or axis else np.diff(self._offsets)


def _read_index(path: Path) -> tuple[MapArguments, Lengths]:
    """The layout of a `.bin` file, and the length of each of its documents."""
    index = path.with_suffix(".idx")
    with open(index, "rb") as file:
        header = file.read(_HEADER.size).ljust(_HEADER.size)
        mark, version, code, sequences, edges = _HEADER.unpack(header)
        if mark != _MARK or version != _VERSION or code not in _DTYPES:
            raise _unreadable(index, "is not Megatron's index of whole numbers")
        if _HEADER.size + (4 + 8) * sequences + 8 * edges > index.stat().st_size:
            raise _unreadable(index, "is truncated, or is in fairseq's format")
        lengths = np.fromfile(file, "<i4", sequences)
        byte_offsets = np.fromfile(file, "<i8", sequences)
        first_sequences = np.fromfile(file, "<i8", edges)

    dtype = np.dtype(_DTYPES[code])
    offsets = np.cumsum(np.concatenate([[0], lengths]))
    are_end_to_end = np.array_equal(byte_offsets, offsets[:-1] * dtype.itemsize)
    if not (are_end_to_end and _ascend(offsets, offsets[-1])):
        raise _unreadable(index, "is damaged: its offsets and lengths disagree")
    if not _ascend(first_sequences, sequences):
        raise _unreadable(index, "is damaged: its documents are out of order")
    layout = MapArguments(path, dtype, (int(offsets[-1]),))
    check_size(layout, printable(index.name))
    # Some writers end no documents. Each sequence that is left is then one.
    left_over = np.arange(first_sequences[-1], sequences) + 1
    return layout, np.diff(offsets[np.concatenate([first_sequences, left_over])])


def _ascend(edges: Int[np.ndarray, " edges"], limit: int) -> bool:
    """Whether `edges` start at 0, never fall, and stay within `limit`."""
    if len(edges) == 0 or edges[0] != 0:
        return False
    return bool((np.diff(edges, append=limit) >= 0).all())


def _unreadable(index: Path, fault: str) -> ValueError:
    return ValueError(
        f"{printable(index)} {fault}. Write or download it again. To read the `.bin` "
        "file as raw numbers, move the index away."
    )


def names_shards(path: Path) -> bool:
    """Whether `path` is a pattern, a `.bin` or `.idx` file, or the stem of a pair."""
    if path.is_file():
        return path.suffix.lower() in (".bin", ".idx")
    return _is_pattern(path) or os.path.isfile(f"{path}.idx")


def is_megatron(path: Path) -> bool:
    """Whether `path` is one of a pair, or their stem. That may also name its cache."""
    stem = path.with_suffix("") if path.suffix in (".bin", ".idx") else path
    return os.path.isfile(f"{stem}.bin") and os.path.isfile(f"{stem}.idx")


def open_shards(path: Path, dtype: np.dtype | None) -> np.ndarray | Source:
    """Megatron's documents, a sample for each file of a pattern, or one file's rows."""
    paths = _data_files(path, dtype)
    paired = [own for own in paths if _has_index(own)]
    if len(paired) == len(paths):
        return Documents(paths, dtype)
    if paired:
        alone = [str(own) for own in paths if not _has_index(own)]
        raise ValueError(
            f"{printable(paired[0])} has an `.idx` file, but there is none for "
            f"{some_of(alone)}. Restore what is missing, or narrow the pattern."
        )
    layouts = [layout_of(own, dtype) for own in paths]
    if not _is_pattern(path):
        return layouts[0].mapped()
    source = column_of(layouts)
    source.names = FileNames(map(str, paths), matched=True)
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
