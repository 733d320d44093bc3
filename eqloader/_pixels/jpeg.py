"""Reading a JPEG's markers, to learn its size and whether DALI can be given it.

DALI finds the orientation for itself, so it may have a file only if it is sure to find
the one that we plan with. It heeds EXIF alone, takes a value outside 1 to 8 for
upright, and ignores a table in which a value that it reads lies out of bounds. Pillow
also heeds XMP, where EXIF is silent.
"""

import re
import struct

from .files import ORIENTATION_TAG, Encoded

START = b"\xff\xd8"
_END = b"\xff\xd9"
_FRAMES = (0xFFC0, 0xFFC1, 0xFFC2)  # baseline, extended and progressive
_SCAN = 0xFFDA
_METADATA = 0xFFE1
_FILL = 0xFFFF
_MARKER = struct.Struct(">HH")
_FRAME = struct.Struct(">BHHB")

_EXIF = b"Exif\0\0"
_XMP_TURN = re.compile(rb'tiff:Orientation(?:="|>)[2-8]')
_TURNS = range(2, 9)
_UNREADABLE = -1

_TIFF_STARTS = (b"II*\0", b"MM\0*")
_ENTRY_BYTES = 12
_SHORT = 3
# The tags for which DALI follows an offset to so many fractions, whatever their type.
_FRACTIONS = {0x11A: 1, 0x11B: 1, 0x13E: 2, 0x13F: 6, 0x211: 3, 0x214: 6}
_TEXTS = (0x10E, 0x10F, 0x110, 0x131, 0x132, 0x8298)


def describe(data: Encoded) -> tuple[tuple[int, int], int, bool] | None:
    """The stored size, the orientation, and whether DALI reads the file as Pillow does.

    The result is `None` for a file that only Pillow can describe.
    """
    size = None
    tables = []
    xmp_turns = False
    at = len(START)
    while True:
        marker, length = _MARKER.unpack_from(data, at)
        if marker == _SCAN:
            break
        if marker in _FRAMES:
            bits, height, width, channels = _FRAME.unpack_from(data, at + 4)
            if bits != 8 or channels not in (1, 3):
                return None
            size = height, width
        elif marker == _METADATA:
            segment = bytes(data[at + 4 : at + 2 + length])
            if segment.startswith(_EXIF):
                tables.append(segment[len(_EXIF) :])
            elif _XMP_TURN.search(segment):
                xmp_turns = True
        elif marker == _FILL:
            at += 1
            continue
        elif marker < _FRAMES[0]:
            return None
        at += 2 + length

    # Whether DALI notices a missing end depends on the region that it is asked for.
    ends = data[-2:] == _END or _END in bytes(data[at:])
    if size is None or not ends:
        return None
    if not tables:
        return None if xmp_turns else (size, 1, True)
    stated = [_orientation(table) for table in tables]
    if _UNREADABLE in stated or (xmp_turns and stated[0] is None):
        return None
    turns = [value for value in stated if value and value in _TURNS]
    if not turns:
        return size, 1, True
    if len(tables) > 1 or not tables[0].startswith(_TIFF_STARTS):
        return None
    return size, turns[0], _is_sound(tables[0])


def _entries(tiff: bytes) -> tuple[str, range]:
    """The byte order of an EXIF block, and where the entries of its first table are."""
    order = "<" if tiff.startswith(b"II") else ">"
    (table,) = struct.unpack_from(f"{order}I", tiff, 4)
    (count,) = struct.unpack_from(f"{order}H", tiff, table)
    first = table + 2
    return order, range(first, first + _ENTRY_BYTES * count, _ENTRY_BYTES)


def _orientation(tiff: bytes) -> int | None:
    """The value of the orientation's entry, or `None` if the table has none."""
    try:
        order, entries = _entries(tiff)
        layout = f"{order}HHIH"
        for entry in entries:
            tag, kind, count, value = struct.unpack_from(layout, tiff, entry)
            if tag == ORIENTATION_TAG:
                return value if (kind, count) == (_SHORT, 1) else _UNREADABLE
    except struct.error:  # the table may go on in another segment
        return _UNREADABLE
    return None


def _is_sound(tiff: bytes) -> bool:
    """Whether all that DALI reads of an EXIF block lies within it."""
    order, entries = _entries(tiff)
    if entries.stop > len(tiff):
        return False
    for entry in entries:
        tag, _, count, offset = struct.unpack_from(f"{order}HHII", tiff, entry)
        if tag in _FRACTIONS and offset + 8 * _FRACTIONS[tag] > len(tiff):
            return False
        if tag in _TEXTS and count > 4 and offset + count > len(tiff):
            return False
    return True
