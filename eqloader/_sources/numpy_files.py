"""`.npy` and `.npz` files, mapped, with their headers checked and nothing unpickled.

`label` is how an error refers to the array that is being read.
"""

import io
import math
import os
import shutil
import struct
import tempfile
import zipfile
import zlib
from pathlib import Path
from typing import IO, Literal, NamedTuple

import numpy as np
from numpy.lib import format as npy

# The header before each member of a zip file has a part of fixed size, which ends in
# the lengths of its two other parts: the member's name and the "extra field".
_ZIP_HEADER = struct.Struct("<26xHH")


class _Header(NamedTuple):
    shape: tuple[int, ...]
    order: Literal["C", "F"]
    dtype: np.dtype


def load_npy(path: Path) -> np.ndarray:
    """Map a `.npy` file."""
    with open(path, "rb") as file:
        return _map(file, path.stat().st_size, str(path))


def load_npy_bytes(contents: bytes, label: str) -> np.ndarray:
    """The array in the contents of a `.npy` file."""
    _read_header(io.BytesIO(contents), len(contents), label)
    return np.load(io.BytesIO(contents), allow_pickle=False)


def load_npz(path: Path) -> dict[str, np.ndarray]:
    """Map each array, by name. Compressed ones are unpacked into temporary files."""
    arrays = {}
    try:
        with open(path, "rb") as file, zipfile.ZipFile(file) as archive:
            for member in archive.infolist():
                if member.filename.endswith(".npy"):
                    name = member.filename.removesuffix(".npy")
                    arrays[name] = _map_member(file, archive, member, path)
    except (zipfile.BadZipFile, zlib.error, EOFError) as error:
        raise ValueError(f"{path} is damaged: {error}.") from None
    return arrays


def _map_member(
    file: IO[bytes], archive: zipfile.ZipFile, member: zipfile.ZipInfo, path: Path
) -> np.ndarray:
    label = f"{member.filename} in {path}"
    with archive.open(member) as stream:  # opening checks the member's zip header
        if member.compress_type != zipfile.ZIP_STORED:
            return _unpack_and_map(stream, member.file_size, label)
    file.seek(member.header_offset)
    name_length, extra_length = _ZIP_HEADER.unpack(file.read(_ZIP_HEADER.size))
    start = file.seek(name_length + extra_length, os.SEEK_CUR)
    end = min(start + member.file_size, path.stat().st_size)
    return _map(file, end, label)


def _unpack_and_map(stream: IO[bytes], size: int, label: str) -> np.ndarray:
    _read_header(stream, size, label)  # refuse it before filling the disk with it
    stream.seek(0)
    with tempfile.TemporaryFile() as unpacked:
        shutil.copyfileobj(stream, unpacked)
        end = unpacked.tell()
        unpacked.seek(0)
        return _map(unpacked, end, label)


def _map(file: IO[bytes], end: int, label: str) -> np.ndarray:
    """Map the array that lies between the file's position and `end`."""
    shape, order, dtype = _read_header(file, end, label)
    if math.prod(shape) == 0:
        return np.empty(shape, dtype)
    return np.asarray(np.memmap(file, dtype, "r", file.tell(), shape, order))


def _read_header(file: IO[bytes], end: int, label: str) -> _Header:
    """Read a header, and check that the data it describes fits before `end`."""
    try:
        if npy.read_magic(file) == (1, 0):
            shape, is_fortran, dtype = npy.read_array_header_1_0(file)
        else:
            shape, is_fortran, dtype = npy.read_array_header_2_0(file)
    except ValueError as error:
        raise ValueError(f"{label} is not in NumPy's format: {error}") from None
    if dtype.hasobject:
        raise ValueError(
            f"{label} holds pickled objects, which are never loaded. If you trust it, "
            "load it yourself and pass the samples to `eql.write_store`."
        )
    claimed = math.prod(shape) * dtype.itemsize
    held = end - file.tell()
    if claimed > held:
        raise ValueError(
            f"{label} is truncated: its header claims {claimed:,} bytes of data, but "
            f"it holds {held:,}."
        )
    if is_fortran:
        return _Header(shape, "F", dtype)
    return _Header(shape, "C", dtype)
