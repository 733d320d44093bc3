"""`.npy` and `.npz` files, mapped, with their headers checked and nothing unpickled."""

import io
import math
import shutil
import struct
import tempfile
import zipfile
import zlib
from pathlib import Path
from typing import IO, Any

import numpy as np
from numpy.lib import format as npy


def load_npy(path: Path) -> np.ndarray:
    with open(path, "rb") as file:
        return _map(file, path.stat().st_size, str(path))


def load_npy_bytes(contents: bytes, label: str) -> np.ndarray:
    _header(io.BytesIO(contents), len(contents), label)
    return np.load(io.BytesIO(contents), allow_pickle=False)


def load_npz(path: Path) -> dict[str, np.ndarray]:
    """Each array by name. Compressed ones are unpacked into temporary files."""
    try:
        with open(path, "rb") as file, zipfile.ZipFile(file) as archive:
            return {
                member.filename.removesuffix(".npy"): _member(
                    file, archive, member, path
                )
                for member in archive.infolist()
                if member.filename.endswith(".npy")
            }
    except (zipfile.BadZipFile, zlib.error, EOFError) as error:
        raise ValueError(f"{path} is damaged: {error}.") from None


def _member(
    file: IO[bytes], archive: zipfile.ZipFile, member: zipfile.ZipInfo, path: Path
) -> np.ndarray:
    label = f"{member.filename} in {path}"
    with archive.open(member) as stream:
        if member.compress_type != zipfile.ZIP_STORED:
            _header(stream, member.file_size, label)
            stream.seek(0)
            with tempfile.TemporaryFile() as unpacked:
                shutil.copyfileobj(stream, unpacked)
                size = unpacked.tell()
                unpacked.seek(0)
                return _map(unpacked, size, label)
    file.seek(member.header_offset + 26)  # the lengths of the name and the extra field
    start = file.seek(sum(struct.unpack("<HH", file.read(4))), 1)
    return _map(file, min(start + member.file_size, path.stat().st_size), label)


def _map(file: IO[bytes], end: int, label: str) -> np.ndarray:
    shape, fortran, dtype = _header(file, end, label)
    if math.prod(shape) == 0:
        return np.empty(shape, dtype)
    order = "F" if fortran else "C"
    return np.asarray(np.memmap(file, dtype, "r", file.tell(), shape, order))


def _header(file: IO[bytes], end: int, label: str) -> tuple[Any, bool, np.dtype]:
    try:
        first = npy.read_magic(file) == (1, 0)
        read = npy.read_array_header_1_0 if first else npy.read_array_header_2_0
        shape, fortran, dtype = read(file)
    except ValueError as error:
        raise ValueError(f"{label} is not in NumPy's format: {error}") from None
    if dtype.hasobject:
        raise ValueError(
            f"{label} holds pickled objects, which are never loaded. If you trust it, "
            "load it yourself and pass the samples to `eql.write_store`."
        )
    claimed, held = math.prod(shape) * dtype.itemsize, end - file.tell()
    if claimed > held:
        raise ValueError(
            f"{label} is truncated: its header claims {claimed:,} bytes of data, but "
            f"it holds {held:,}."
        )
    return shape, fortran, dtype
