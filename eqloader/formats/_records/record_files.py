"""TFRecord and ArrayRecord: files of records, each of which is some bytes."""

import array
import collections
import contextlib
import struct
import threading
import zlib
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import IO, Any, Protocol, cast

import google_crc32c
import numpy as np

from ..._core.messages import if_not_installed
from ..._core.pool import Pool
from ..._sources.base import Indices
from .._containers.file import DamagedFileError, File, checked
from .shards import Index, Shards, Spans, fetch_spans, indexes, read_spans

_HEADER = struct.Struct("<QI")  # a TFRecord's length, and the checksum of that
_LENGTH_BYTES = 8
_CRC_BYTES = 4
_CRC_MASK = 0xA282EAD8
_ZLIB_CHECK = 31  # divides the first two bytes of a stream
_RIEGELI = bytes.fromhex("83af70d10d884a3f")  # how an ArrayRecord file starts
_AT_RANDOM = "readahead_buffer_size:0,max_parallelism:0"
_READER_BUFFER = 1 << 15
_MOST_OPEN = 256  # readers that wait. A process may often have only 1,024 descriptors.


class Records(Protocol):
    shards: Shards

    def read(self, number: int, places: Indices) -> list[bytes]:
        """Some records of one file, once they have passed their checksums."""
        ...

    def fetch(self, indices: Indices, pool: Pool) -> float: ...


def _masked_crc(contents: bytes) -> int:
    crc = google_crc32c.value(contents)
    return ((crc >> 15 | crc << 17) + _CRC_MASK) & 0xFFFFFFFF


def _length_in(header: bytes) -> int | None:
    if len(header) < _HEADER.size:
        return None
    length, crc = _HEADER.unpack_from(header)
    return length if crc == _masked_crc(header[:_LENGTH_BYTES]) else None


def is_tfrecord(file: File) -> bool:
    """Under any compression."""
    with contextlib.suppress(ValueError, OSError), unpacked(file) as stream:
        if _length_in(stream.read(_HEADER.size)) is not None:
            return True
    return is_plain_tfrecord(file)  # a length may look like the mark of a compression


@contextlib.contextmanager
def unpacked(file: File) -> Iterator[IO[bytes]]:
    """TensorFlow's "ZLIB" is a bare stream, which `File` does not know."""
    start = _start_of(file)[:2]
    if start[:1] != b"x" or int.from_bytes(start) % _ZLIB_CHECK:
        with file.decompressed() as stream:
            yield stream
        return
    with file.open() as stored:
        yield checked(cast(IO[bytes], _Inflating(stored)), file.where)


class _Inflating:
    def __init__(self, stored: IO[bytes]) -> None:
        self._stored = stored
        self._zlib = zlib.decompressobj()
        self.close = stored.close

    def read(self, count: int) -> bytes:
        while not self._zlib.eof:
            more = self._zlib.unconsumed_tail or self._stored.read(_READER_BUFFER)
            if made := self._zlib.decompress(more, count):
                return made
            if not more:
                raise EOFError("its compressed stream has no end")
        return b""


def is_plain_tfrecord(file: File) -> bool:
    return _length_in(_start_of(file)) is not None


def is_array_record(file: File) -> bool:
    return _start_of(file).startswith(_RIEGELI)


def _start_of(file: File) -> bytes:
    with contextlib.suppress(FileNotFoundError), file.open() as stream:  # a dead link
        return stream.read(_HEADER.size)
    return b""


def _offsets(file: File) -> Index:
    """Where each record starts, and then the end of the file."""
    offsets = array.array("q", [0])
    size = file.byte_count()
    with file.open() as stream:
        while (at := offsets[-1]) < size:
            stream.seek(at)
            length = _length_in(stream.read(_HEADER.size))
            if length is None or at + _HEADER.size + length + _CRC_BYTES > size:
                raise DamagedFileError(file.where, f"no whole record is at byte {at:,}")
            offsets.append(at + _HEADER.size + length + _CRC_BYTES)
    return Index(np.array(offsets))


class TfRecords:
    def __init__(self, files: Sequence[File], cache: Path) -> None:
        self._offsets = [x.table for x in indexes(files, _offsets, "tfrecord 1", cache)]
        self.shards = Shards(files, [len(own) - 1 for own in self._offsets])

    def _spans(self, number: int, places: Indices) -> tuple[File, Spans]:
        offsets = self._offsets[number]
        spans = offsets[places] + _HEADER.size, offsets[places + 1]
        return self.shards.unchanged(number), spans

    def read(self, number: int, places: Indices) -> list[bytes]:
        file, spans = self._spans(number, places)
        records = []
        for place, contents in zip(places, read_spans(file, spans), strict=True):
            records.append(contents[:-_CRC_BYTES])
            stated = int.from_bytes(contents[-_CRC_BYTES:], "little")
            if _masked_crc(records[-1]) != stated:
                reason = f"record {place:,} does not match its checksum"
                raise DamagedFileError(file.where, reason)
        return records

    def fetch(self, indices: Indices, pool: Pool) -> float:
        by_file = self.shards.by_file(indices)
        return fetch_spans([self._spans(n, places) for n, _, places in by_file], pool)


class ArrayRecords:
    """Each file has an index of its own, and its library checks each chunk."""

    def __init__(self, files: Sequence[File], cache: Path) -> None:
        for file in files:
            if file.location is None:
                raise ValueError(
                    f"ArrayRecord's library reads files on a disk, and {file.where} is "
                    "not one. Download or unpack it, or mount its bucket."
                )
        self._readers = _Readers()
        found = indexes(files, _count, "array-record 1", cache)
        self.shards = Shards(files, [index.facts for index in found])

    def read(self, number: int, places: Indices) -> list[bytes]:
        with self._readers.lent(self.shards.unchanged(number)) as reader:
            return reader.read(places.tolist())

    def fetch(self, indices: Indices, pool: Pool) -> float:
        return 0.0


def _count(file: File) -> Index:
    with _Readers().lent(file) as reader:
        return Index(np.zeros(0), reader.num_records())


class _Readers:
    """Opening a reader takes longer than many reads, and each serves one thread."""

    def __init__(self) -> None:
        self._idle = collections.OrderedDict[File, list[Any]]()
        self._count = 0
        self._lock = threading.Lock()

    def __reduce__(self) -> tuple[type, tuple[()]]:
        return _Readers, ()

    @contextlib.contextmanager
    def lent(self, file: File) -> Iterator[Any]:
        with self._lock:
            reader = self._take(file) if file in self._idle else None
        try:
            reader = reader or _reader(file)
            yield reader
        except RuntimeError as error:
            raise DamagedFileError(file.where, error) from None
        with self._lock:
            self._idle.setdefault(file, []).append(reader)
            self._count += 1
            if self._count > _MOST_OPEN:
                self._take(next(iter(self._idle))).close()

    def _take(self, file: File) -> Any:
        reader = self._idle[file].pop()
        if not self._idle[file]:
            del self._idle[file]
        self._count -= 1
        return reader


def _reader(file: File) -> Any:
    with if_not_installed('To read ArrayRecord, run `pip install "eqloader[tfds]"`.'):
        from array_record.python import array_record_module as library  # pyright: ignore
    reader = library.ArrayRecordReader(
        file.location, _AT_RANDOM, file_reader_buffer_size=_READER_BUFFER
    )
    if not reader.ok():
        reader.close()  # this raises the reason
    return reader
