"""`.npy` and `.npz` files, mapped, with their headers checked and nothing unpickled.

`label` is how an error refers to the array that is being read.
"""

import contextlib
import errno
import io
import math
import os
import shutil
import struct
import tempfile
import zipfile
import zlib
from collections.abc import Iterator, Sequence
from pathlib import Path
from tokenize import TokenError
from typing import IO, Any, Literal, NamedTuple

import numpy as np
from numpy.lib import format as npy

from ..._core.files import mapped
from ..._core.messages import printable

_CHECKED_AT_ONCE = 1 << 20  # bytes
# The header before each member of a zip file has a part of fixed size, which ends in
# the lengths of its two other parts: the member's name and the "extra field".
_ZIP_HEADER = struct.Struct("<26xHH")


class _Header(NamedTuple):
    shape: tuple[int, ...]
    order: Literal["C", "F"]
    dtype: np.dtype


def load_npy(path: Path, label: str | None = None) -> np.ndarray:
    """Map a `.npy` file."""
    with _reading(label or str(path)):
        # Only this reads headers of every version. Its own map holds a descriptor.
        probe = npy.open_memmap(path, mode="r")
    order = "C" if probe.flags.c_contiguous else "F"
    return np.asarray(mapped(path, probe.dtype, probe.shape, probe.offset, order))


def load_npy_bytes(contents: bytes, label: str) -> np.ndarray:
    """The array in the contents of a `.npy` file."""
    read_header(io.BytesIO(contents), len(contents), label)
    return np.load(io.BytesIO(contents), allow_pickle=False)


def npz_names(path: Path, label: str) -> list[str]:
    """The names of the arrays in a `.npz` file."""
    with _unzipping(label), zipfile.ZipFile(path) as archive:
        files = [name for name in archive.namelist() if name.endswith(".npy")]
    return [name.removesuffix(".npy") for name in files]


def load_npz(
    path: Path, names: Sequence[str] | None = None, label: str | None = None
) -> dict[str, np.ndarray]:
    """Map the arrays with these names, or all, once their checksums have passed.

    Compressed ones are unpacked into temporary files.
    """
    label = label or str(path)
    if names is None:
        names = npz_names(path, label)
    arrays = {}
    with _unzipping(label), open(path, "rb") as file, zipfile.ZipFile(file) as archive:
        for name in names:
            member = archive.getinfo(f"{name}.npy")
            where = f"{printable(member.filename)} in {label}"
            arrays[name] = _map_member(file, archive, member, where)
    return arrays


@contextlib.contextmanager
def _unzipping(label: str) -> Iterator[None]:
    try:
        yield
    except (zipfile.BadZipFile, zlib.error, EOFError, OSError, RuntimeError) as error:
        if isinstance(error, OSError) and error.errno != errno.EINVAL:
            raise  # that is the system's trouble. EINVAL comes from a bad offset
        raise ValueError(f"{label} is damaged: {error}. Download it again.") from None


@contextlib.contextmanager
def _reading(label: str) -> Iterator[None]:
    """Say which file NumPy's complaint is about, and what to do."""
    try:
        yield
    except (ValueError, SyntaxError, TokenError, OverflowError, TypeError) as error:
        if "Python objects" in str(error):
            raise _pickled(label) from None
        reason = printable(error)
        raise ValueError(
            f"{label} is truncated or is not in NumPy's format: {reason}. Save or "
            "download it again."
        ) from None


def _pickled(label: str) -> ValueError:
    return ValueError(
        f"{label} holds pickled objects, which are never loaded. If you trust it, "
        "load it yourself and pass the samples to `eql.write_store`."
    )


def _map_member(
    file: IO[bytes], archive: zipfile.ZipFile, member: zipfile.ZipInfo, label: str
) -> np.ndarray:
    with archive.open(member) as stream:  # opening checks the member's zip header
        if member.compress_type != zipfile.ZIP_STORED:
            return _unpack_and_map(stream, member.file_size, label)
        while stream.read(_CHECKED_AT_ONCE):  # the checksum is compared at the end
            pass
    file.seek(member.header_offset)
    name_length, extra_length = _ZIP_HEADER.unpack(file.read(_ZIP_HEADER.size))
    start = file.seek(name_length + extra_length, os.SEEK_CUR)
    return _map(file, start + member.file_size, label)


def _unpack_and_map(stream: IO[bytes], size: int, label: str) -> np.ndarray:
    read_header(stream, size, label)  # refuse it before filling the disk with it
    stream.seek(0)
    with tempfile.NamedTemporaryFile() as unpacked:
        shutil.copyfileobj(stream, unpacked)
        end = unpacked.tell()
        unpacked.seek(0)
        return _map(unpacked, end, label)


def _map(file: IO[bytes], end: int, label: str) -> np.ndarray:
    """Map the array that lies between the file's position and `end`."""
    shape, order, dtype = read_header(file, end, label)
    if math.prod(shape) == 0:
        return np.empty(shape, dtype)
    return np.asarray(mapped(file.name, dtype, shape, file.tell(), order))


def read_header(file: IO[bytes], end: int, label: str) -> _Header:
    """Read a header, and check that the data it describes fits before `end`."""
    with _reading(label):
        version = npy.read_magic(file)
        if version == (1, 0):
            shape, is_fortran, dtype = npy.read_array_header_1_0(file)
        else:
            shape, is_fortran, dtype = npy.read_array_header_2_0(file)
        if version == (3, 0):  # it differs from 2.0 only in its encoding
            dtype = npy.descr_to_dtype(_as_utf8(npy.dtype_to_descr(dtype)))
    if dtype.hasobject:
        raise _pickled(label)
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


def _as_utf8(description: Any) -> Any:
    if isinstance(description, list | tuple):
        return type(description)(map(_as_utf8, description))
    if isinstance(description, str):
        return description.encode("latin-1").decode()
    return description
