"""What an image file says of itself, without decoding it."""

import struct
from typing import NamedTuple

from . import files, jpeg
from .files import Encoded

# Above any camera's single exposure, and just under the size that Pillow refuses.
MAX_PIXELS = 175_000_000


class Header(NamedTuple):
    stored: tuple[int, int]  # the height and the width before any rotation
    orientation: int
    ordinary: bool  # whether DALI is known to read it as Pillow does

    @property
    def size(self) -> tuple[int, int]:
        height, width = self.stored
        return (width, height) if self.orientation > 4 else (height, width)


def read_header(data: Encoded, max_pixels: int, exif: bool = True) -> Header:
    """Describe an image. Raises if it is too large, or is no image."""
    header = _common_header(data) or _header_from_pillow(data, max_pixels)
    _check_size(*header.stored, max_pixels)
    return header if exif else header._replace(orientation=1)


def _common_header(data: Encoded) -> Header | None:
    """The header of a common JPEG or PNG, at ten times Pillow's speed."""
    try:
        if data[:2] != jpeg.START:
            return _png_header(data)
        facts = jpeg.describe(data)
    except (struct.error, IndexError):  # the file ends too soon
        return None
    return None if facts is None else Header(*facts)


def _png_header(data: Encoded) -> Header | None:
    """The header of a whole 8-bit PNG that has no place for an orientation."""
    if data[:8] != b"\x89PNG\r\n\x1a\n":
        return None
    width, height, bits, colour = struct.unpack_from(">IIBB", data, 16)
    at, kind = 8, b""
    while kind != b"IEND":
        length, kind = struct.unpack_from(">I4s", data, at)
        if (
            kind in (b"eXIf", b"iTXt", b"acTL")
            or data[at + 8 : at + 19] == b"Raw profile"
        ):
            return None
        at += 12 + length
    return Header((height, width), 1, bits == 8 and colour in (0, 2, 3, 6))


def _header_from_pillow(data: Encoded, max_pixels: int) -> Header:
    image = files.open_image(data)
    _check_size(image.height, image.width, max_pixels)  # finding EXIF may decode it
    orientation = files.orientation_of(image)
    if image.format == "TIFF" and orientation > 4:  # Pillow has turned it already
        return Header((image.width, image.height), orientation, ordinary=False)
    return Header((image.height, image.width), orientation, ordinary=False)


def _check_size(height: int, width: int, max_pixels: int) -> None:
    if not 0 < height * width <= max_pixels:
        raise ValueError(
            f"it claims {width:,} x {height:,} pixels, and `max_pixels` is "
            f"{max_pixels:,}"
        )
