"""Reading a JPEG's markers, to learn its size and whether DALI can be given it.

DALI finds the orientation for itself, so it may have a file only if it is sure to find
the one that we plan with. It heeds EXIF alone, takes a value outside 1 to 8 for
upright, and ignores a table in which a value that it reads lies out of bounds. Pillow
also heeds XMP, where EXIF is silent.
"""

import re
import struct

import numpy as np

from .files import JPEG_END, JPEG_START, ORIENTATION_TAG, TIFF_STARTS, UPRIGHT, Encoded

# The stored size, the orientation, and whether DALI reads the file as Pillow does.
Facts = tuple[tuple[int, int], int, bool]

# A JPEG is a list of segments. Each has a marker, a length that counts itself but not
# the marker, and its content.
_SEGMENT_START = struct.Struct(">HH")
_MARKER_BYTES = 2
_CONTENT_OFFSET = _SEGMENT_START.size
_LOWEST_MARKER = 0xFFC0
_FRAMES = (0xFFC0, 0xFFC1, 0xFFC2)  # baseline, extended and progressive
_PROGRESSIVE = 0xFFC2
_SCAN = 0xFFDA  # the pixels follow it
_CODES_IN_A_SCAN = bytes(
    [0x00, *range(0xD0, 0xD8), 0xFF]
)  # an escape, restarts, filling
_METADATA = 0xFFE1  # EXIF or XMP
_FILL = 0xFFFF  # a byte of filling before a marker
_FRAME = struct.Struct(">BHHB")  # the bits, height, width and channels
_ROWS_OF_CONTEXT = 8  # colour is stored more coarsely, and blended with the rows below
_MOST_ROWS_WORTH_A_COPY = 7 / 8  # with more, copying the file costs what it saves

_EXIF = b"Exif\0\0"
_XMP_TURN = re.compile(rb'tiff:Orientation(?:="|>)[2-8]')
_TURNS = range(2, 9)  # the orientations that are not upright
_UNREADABLE = -1

# An EXIF block is a TIFF file. Each entry of its table has a tag, a type, a count, and
# then its value, or the value's offset if that is too long.
_TABLE_POINTER_OFFSET = 4
_ENTRY_COUNT_BYTES = 2
_ENTRY_BYTES = 12
_INLINE_BYTES = 4
_FRACTION_BYTES = 8
_SHORT = 3  # the type of a 16-bit number
# The tags for which DALI follows an offset to so many fractions, whatever their type.
_FRACTIONS = {0x11A: 1, 0x11B: 1, 0x13E: 2, 0x13F: 6, 0x211: 3, 0x214: 6}
# The tags that DALI reads as text.
_TEXTS = (0x10E, 0x10F, 0x110, 0x131, 0x132, 0x8298)


def describe(data: Encoded) -> Facts | None:
    """The facts of a JPEG, or `None` for one that only Pillow can describe.

    Raises:
        struct.error: If the file ends among its segments.
    """
    size = None
    blocks = []
    xmp_turns = False
    at = _MARKER_BYTES
    while True:
        marker, length = _SEGMENT_START.unpack_from(data, at)
        if marker == _SCAN:
            break
        end = at + _MARKER_BYTES + length
        if marker in _FRAMES:
            frame = _FRAME.unpack_from(data, at + _CONTENT_OFFSET)
            bits, height, width, channels = frame
            if bits != 8 or channels not in (1, 3):
                return None
            size = (height, width)
        elif marker == _METADATA:
            content = bytes(data[at + _CONTENT_OFFSET : end])
            if content.startswith(_EXIF):
                blocks.append(content[len(_EXIF) :])
            elif _XMP_TURN.search(content):
                xmp_turns = True
        elif marker == _FILL:
            end = at + 1
        elif marker < _LOWEST_MARKER:
            return None
        at = end

    # Whether DALI notices a missing end depends on the region that it is asked for.
    has_end = data[-_MARKER_BYTES:] == JPEG_END or JPEG_END in bytes(data[at:])
    if size is None or not has_end:
        return None
    if blocks:
        return _describe_with_exif(size, blocks, xmp_turns)
    if xmp_turns:
        return None
    return size, UPRIGHT, True


def is_torn(data: Encoded) -> bool:
    """Whether an ordinary JPEG has a marker among its pixels that is out of place.

    A decoder may fail at it, but only if it gets that far. The search takes a fiftieth
    of the time of decoding on the CPU.
    """
    if data[:_MARKER_BYTES] != JPEG_START:
        return False
    places = _places(data)
    if _PROGRESSIVE in places:  # all of its markers are read, for any region
        return False
    scan = np.frombuffer(data, np.uint8, offset=places[_SCAN] + _MARKER_BYTES)
    codes = scan[np.flatnonzero(scan[:-1] == 0xFF) + 1].tobytes()
    return codes.translate(None, _CODES_IN_A_SCAN)[:1] != JPEG_END[1:]


def top_rows(data: Encoded, rows: int) -> tuple[Encoded, int]:
    """An ordinary JPEG with the same first rows and few others, and its height."""
    places = _places(data)
    at = max(places.get(marker, 0) for marker in _FRAMES) + _CONTENT_OFFSET
    bits, height, width, channels = _FRAME.unpack_from(data, at)
    rows += _ROWS_OF_CONTEXT
    if rows >= _MOST_ROWS_WORTH_A_COPY * height:
        return data, height
    frame = _FRAME.pack(bits, rows, width, channels)
    view = memoryview(data)
    return b"".join([view[:at], frame, view[at + _FRAME.size :]]), rows


def _places(data: Encoded) -> dict[int, int]:
    """Where the segments are, up to the first scan, in a file that `describe` knows."""
    places = {}
    at = _MARKER_BYTES
    while _SCAN not in places:
        marker, length = _SEGMENT_START.unpack_from(data, at)
        places[marker] = at
        at += 1 if marker == _FILL else _MARKER_BYTES + length
    return places


def _describe_with_exif(
    size: tuple[int, int], blocks: list[bytes], xmp_turns: bool
) -> Facts | None:
    stated = [_orientation(block) for block in blocks]
    if _UNREADABLE in stated:
        return None
    if xmp_turns and stated[0] is None:
        return None
    turns = [value for value in stated if value is not None and value in _TURNS]
    if not turns:
        return size, UPRIGHT, True
    if len(blocks) > 1 or not blocks[0].startswith(TIFF_STARTS):
        return None
    return size, turns[0], _is_sound(blocks[0])


def _entries(block: bytes) -> tuple[str, range]:
    """The byte order of an EXIF block, and where the entries of its first table are."""
    order = "<" if block.startswith(b"II") else ">"
    (table,) = struct.unpack_from(f"{order}I", block, _TABLE_POINTER_OFFSET)
    (count,) = struct.unpack_from(f"{order}H", block, table)
    first = table + _ENTRY_COUNT_BYTES
    return order, range(first, first + _ENTRY_BYTES * count, _ENTRY_BYTES)


def _orientation(block: bytes) -> int | None:
    """The value of the orientation's entry, or `None` if the table has none."""
    try:
        order, entries = _entries(block)
        layout = f"{order}HHIH"
        for entry in entries:
            tag, kind, count, value = struct.unpack_from(layout, block, entry)
            if tag != ORIENTATION_TAG:
                continue
            if kind == _SHORT and count == 1:
                return value
            return _UNREADABLE
    except struct.error:  # the table may go on in another segment
        return _UNREADABLE
    return None


def _is_sound(block: bytes) -> bool:
    """Whether all that DALI reads of an EXIF block lies within it."""
    order, entries = _entries(block)
    if entries.stop > len(block):
        return False
    for entry in entries:
        tag, _, count, offset = struct.unpack_from(f"{order}HHII", block, entry)
        if tag in _FRACTIONS:
            length = _FRACTION_BYTES * _FRACTIONS[tag]
        elif tag in _TEXTS and count > _INLINE_BYTES:
            length = count
        else:
            continue
        if offset + length > len(block):
            return False
    return True
