"""Where the array lies in a `.npy` file or in a raw one."""

import math
import os
import struct
from pathlib import Path
from typing import Literal, NamedTuple

import numpy as np
from numpy.lib.format import MAGIC_PREFIX

from ..._core.maps import mapped
from ..._core.messages import printable
from ..numpy_files import read_header

# llm.c's shards, which nanoGPT's descendants use too, have a header of 1,024 bytes. It
# starts with a number that tells the dtype, a version and the count of tokens.
_LLMC_START = struct.Struct("<iii")
_LLMC_HEADER_BYTES = 1024
_LLMC_DTYPES = {20240520: np.dtype("<u2"), 20240801: np.dtype("<u4")}


class Layout(NamedTuple):
    """What it takes to map one file's array. The fields are `mapped`'s arguments."""

    path: Path
    dtype: np.dtype
    shape: tuple[int, ...]
    offset: int = 0
    order: Literal["C", "F"] = "C"

    def mapped(self) -> np.ndarray:
        return np.asarray(mapped(*self))


def layout_of(path: Path, dtype: np.dtype | None) -> Layout:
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
            layout = Layout(path, own_dtype, shape, file.tell(), order)
        elif mark in _LLMC_DTYPES:
            layout = Layout(path, _LLMC_DTYPES[mark], (count,), _LLMC_HEADER_BYTES)
            check_size(layout, "its header")
        else:
            layout = _raw_layout(path, size, dtype)
    check_dtype(layout, dtype)
    return layout


def _raw_layout(path: Path, size: int, dtype: np.dtype | None) -> Layout:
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
    return Layout(path, dtype, (count,))


def check_size(layout: Layout, witness: str) -> None:
    """Raise unless the file ends where its array does, as `witness` describes that."""
    expected = layout.offset + math.prod(layout.shape) * layout.dtype.itemsize
    size = layout.path.stat().st_size
    if size != expected:
        raise ValueError(
            f"{printable(layout.path)} has {size:,} bytes, but {witness} describes "
            f"{expected:,}. Write or download it again."
        )


def check_dtype(layout: Layout, given: np.dtype | None) -> None:
    if given is not None and given != layout.dtype:
        raise ValueError(
            f"`dtype` is {given}, but {printable(layout.path)} says that it holds "
            f"{layout.dtype}. Leave `dtype` out."
        )
