"""A PNG's chunks. Pillow refuses good pixels for a large or damaged one of metadata."""

import struct
import zlib
from collections.abc import Iterator
from typing import NamedTuple

START = b"\x89PNG\r\n\x1a\n"

# Each chunk has a length and a kind, its content, and a checksum.
CHUNK_START = struct.Struct(">I4s")
CHECKSUM_BYTES = 4
FIRST_CONTENT = len(START) + CHUNK_START.size
FORMAT = struct.Struct(">IIBB")  # the width, height, bits and type of colour

_FOR_PIXELS = (b"IHDR", b"PLTE", b"tRNS", b"IDAT", b"IEND")
_TEXTS = (b"tEXt", b"zTXt", b"iTXt")
_ORIENTING_KEYWORDS = (b"Raw profile type exif", b"XML:com.adobe.xmp", b"exif\0")
_KEYWORD_BYTES = 32

_Bytes = bytes | bytearray | memoryview


class _Chunk(NamedTuple):
    kind: bytes
    whole: memoryview


def _chunks(data: _Bytes) -> Iterator[_Chunk]:
    view = memoryview(data)
    at = len(START)
    while at + CHUNK_START.size <= len(view):
        length, kind = CHUNK_START.unpack_from(view, at)
        end = at + CHUNK_START.size + length + CHECKSUM_BYTES
        yield _Chunk(kind, view[at:end])
        if kind == b"IEND":
            return
        at = end


def bits(data: _Bytes) -> int:
    """The bits of one channel."""
    return FORMAT.unpack_from(data, FIRST_CONTENT)[2]


def is_animated(data: _Bytes) -> bool:
    return any(chunk.kind == b"acTL" for chunk in _chunks(data))


def without_metadata(data: _Bytes) -> bytes:
    kept = [chunk.whole for chunk in _chunks(data) if chunk.kind in _FOR_PIXELS]
    return b"".join([START, *kept])


def carriers_of_orientation(data: _Bytes) -> Iterator[bytes]:
    """For each chunk that may hold an orientation, a PNG of one pixel that has it."""
    found = sorted(_chunks(data), key=lambda chunk: chunk.kind != b"eXIf")  # EXIF wins
    for kind, whole in found:
        keyword = bytes(whole[CHUNK_START.size :][:_KEYWORD_BYTES])
        is_text = kind in _TEXTS and keyword.startswith(_ORIENTING_KEYWORDS)
        if kind == b"eXIf" or is_text:
            yield b"".join([START, _ONE_PIXEL_HEADER, whole, _ONE_PIXEL_DATA])


def _chunk(kind: bytes, content: bytes) -> bytes:
    checksum = zlib.crc32(kind + content).to_bytes(CHECKSUM_BYTES)
    return CHUNK_START.pack(len(content), kind) + content + checksum


_ONE_PIXEL_HEADER = _chunk(b"IHDR", FORMAT.pack(1, 1, 8, 0) + bytes(3))
_ONE_PIXEL_DATA = _chunk(b"IDAT", zlib.compress(bytes(2))) + _chunk(b"IEND", b"")
