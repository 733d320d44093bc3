"""What an image file says of itself, without decoding it."""

import struct
from typing import NamedTuple

from PIL import Image

from . import files, jpeg, png
from .files import JPEG_START, SIDEWAYS, UPRIGHT, Encoded

# Above any camera's single exposure, and just under the size that Pillow refuses.
MAX_PIXELS = 175_000_000

# What Pillow's readers raise for bytes that start like an image, and are none.
_NOT_AN_IMAGE = (
    ValueError,
    OSError,
    SyntaxError,
    RuntimeError,
    EOFError,
    struct.error,
    Image.DecompressionBombError,
)

_ORDINARY_COLOURS = (0, 2, 3, 6)  # grey, RGB, a palette and RGBA
_UNUSUAL_CHUNKS = (b"eXIf", b"iTXt", b"acTL")  # EXIF, XMP and animation
_EXIF_AS_TEXT = b"Raw profile"


class Header(NamedTuple):
    """What is known of an image before it is decoded.

    Attributes:
        stored: The height and the width before any rotation.
        orientation: EXIF's, from 1 to 8.
        ordinary: Whether DALI is known to read it as Pillow does.
    """

    stored: tuple[int, int]
    orientation: int
    ordinary: bool

    @property
    def size(self) -> tuple[int, int]:
        """The height and the width of the upright image."""
        if self.orientation in SIDEWAYS:
            height, width = self.stored
            return width, height
        return self.stored


def read_header(data: Encoded, max_pixels: int, exif: bool = True) -> Header:
    """Describe an image.

    Args:
        data: The file.
        max_pixels: The largest area that it may have.
        exif: Whether its orientation counts.

    Raises:
        ValueError: If it is too large, or is no image. For a damaged header, Pillow's
            plugins raise errors of many kinds.
    """
    header = _common_header(data)
    if header is None:
        header = _header_from_pillow(data)
    height, width = header.stored
    _check_size(height, width, max_pixels)
    if exif:
        return header
    return header._replace(orientation=UPRIGHT)


def is_image_data(data: bytes) -> bool:
    """Whether `data` starts as an image that can be read."""
    try:
        read_header(data, MAX_PIXELS)
    except _NOT_AN_IMAGE:
        return False
    return True


def _common_header(data: Encoded) -> Header | None:
    """The header of a common JPEG or PNG, at ten times Pillow's speed."""
    try:
        if data[:2] != JPEG_START:
            return _png_header(data)
        facts = jpeg.describe(data)
    except (struct.error, IndexError):  # the file ends too soon
        return None
    if facts is None:
        return None
    return Header._make(facts)


def _png_header(data: Encoded) -> Header | None:
    """The header of a whole PNG that has no place for an orientation."""
    at = len(png.START)
    if data[:at] != png.START:
        return None
    width, height, bits, colour = png.FORMAT.unpack_from(data, png.FIRST_CONTENT)
    kind = b""
    while kind != b"IEND":
        length, kind = png.CHUNK_START.unpack_from(data, at)
        at += png.CHUNK_START.size
        if kind in _UNUSUAL_CHUNKS:
            return None
        if data[at : at + len(_EXIF_AS_TEXT)] == _EXIF_AS_TEXT:
            return None
        at += length + png.CHECKSUM_BYTES
    ordinary = bits == 8 and colour in _ORDINARY_COLOURS
    return Header((height, width), UPRIGHT, ordinary)


def _header_from_pillow(data: Encoded) -> Header:
    image = files.open_image(data)
    if image.format == "TIFF" and getattr(image, "n_frames", 1) > 1:
        second = files.open_image(data)
        second.seek(1)
        if second.size == image.size:  # a smaller one is a preview
            raise ValueError(
                "it has several pages, which could be slices, frames or channels. Read "
                "it into an array in `preprocess`"
            )
    orientation = files.orientation_of(data, image)
    if image.format in files.TURNED_ON_LOADING and orientation in SIDEWAYS:
        return Header((image.width, image.height), orientation, ordinary=False)
    return Header((image.height, image.width), orientation, ordinary=False)


def _check_size(height: int, width: int, max_pixels: int) -> None:
    if not 0 < height * width <= max_pixels:
        raise ValueError(
            f"it claims {width:,} x {height:,} pixels, and `max_pixels` is "
            f"{max_pixels:,}"
        )
