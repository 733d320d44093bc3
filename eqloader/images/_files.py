"""Encoded images as they really are: their headers, and decoding them with Pillow."""

import io
import struct
from typing import Any, NamedTuple

import numpy as np
from PIL import Image

# Above any camera's single exposure, and just under the size that Pillow refuses.
MAX_PIXELS = 175_000_000

_FORMATS = ("JPEG", "PNG", "WEBP", "BMP", "GIF", "TIFF", "PPM", "JPEG2000", "AVIF")
_ORIENTATION = 0x0112
_TRANSPOSE = Image.Transpose
_UPRIGHT = {
    2: _TRANSPOSE.FLIP_LEFT_RIGHT,
    3: _TRANSPOSE.ROTATE_180,
    4: _TRANSPOSE.FLIP_TOP_BOTTOM,
    5: _TRANSPOSE.TRANSPOSE,
    6: _TRANSPOSE.ROTATE_270,
    7: _TRANSPOSE.TRANSVERSE,
    8: _TRANSPOSE.ROTATE_90,
}

Encoded = bytes | bytearray | memoryview


class Header(NamedTuple):
    stored: tuple[int, int]  # the height and the width before any rotation
    orientation: int
    ordinary: bool  # whether DALI is known to read it as Pillow does

    @property
    def size(self) -> tuple[int, int]:
        height, width = self.stored
        return (width, height) if self.orientation > 4 else (height, width)


def read_header(data: Encoded, max_pixels: int, exif: bool = True) -> Header:
    """Describe an image without decoding it. Raises if it is too large or no image."""
    try:
        header = _jpeg_header(data) if data[:2] == b"\xff\xd8" else _png_header(data)
    except (struct.error, IndexError):
        header = None
    if header is None:
        image = _open(data)
        _check_size(image.height, image.width, max_pixels)
        orientation = _orientation(image)
        turned = image.format == "TIFF" and orientation > 4
        header = Header(
            image.size if turned else (image.height, image.width), orientation, False
        )
    _check_size(*header.stored, max_pixels)
    return header if exif else header._replace(orientation=1)


def _check_size(height: int, width: int, max_pixels: int) -> None:
    if not 0 < height * width <= max_pixels:
        raise ValueError(
            f"it claims {width:,} x {height:,} pixels, and `max_pixels` is "
            f"{max_pixels:,}"
        )


def _jpeg_header(data: Encoded) -> Header | None:
    """The header of a JPEG with nothing unusual in it. Ten times Pillow's speed."""
    at, size, orientations = 2, None, []
    while True:
        marker, length = struct.unpack_from(">HH", data, at)
        if marker in (0xFFC0, 0xFFC1, 0xFFC2):  # a baseline or progressive frame
            bits, height, width, channels = struct.unpack_from(">BHHB", data, at + 4)
            size = (height, width) if bits == 8 and channels in (1, 3) else None
        elif marker == 0xFFE1:
            segment = bytes(data[at + 4 : at + 2 + length])
            if segment.startswith(b"Exif\0\0"):
                orientations.append(_exif_orientation(segment[6:]))
            elif b"tiff:Orientation" in segment and not any(orientations):
                return None  # Pillow heeds XMP where EXIF is silent, and DALI does not
        elif marker == 0xFFDA:
            break
        elif not 0xFFC0 <= marker < 0xFFFF:
            return None
        at += 2 + length
    orientation = orientations[0] if orientations else None
    odd = len(orientations) > 1 or orientation not in (None, *range(1, 9))
    # Whether DALI notices a missing end depends on the region that it is asked for.
    ends = data[-2:] == b"\xff\xd9" or b"\xff\xd9" in bytes(data[at:])
    return Header(size, orientation or 1, True) if size and ends and not odd else None


def _exif_orientation(tiff: bytes) -> int | None:
    order = "<" if tiff.startswith(b"II") else ">"
    (table,) = struct.unpack_from(f"{order}I", tiff, 4)
    (count,) = struct.unpack_from(f"{order}H", tiff, table)
    for entry in range(table + 2, table + 2 + 12 * count, 12):
        tag, kind, values, value = struct.unpack_from(f"{order}HHIH", tiff, entry)
        if tag == _ORIENTATION:
            return value if (kind, values) == (3, 1) else 0
    return None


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


def _open(data: Encoded) -> Image.Image:
    Image.init()
    try:
        return Image.open(
            io.BytesIO(data), formats=[f for f in _FORMATS if f in Image.OPEN]
        )
    except Image.UnidentifiedImageError:
        found = f"it starts with {bytes(data[:16])!r}" if len(data) else "it is empty"
        raise ValueError(f"it is not an image in a known format: {found}") from None


def _orientation(image: Image.Image) -> int:
    orientation = image.getexif().get(_ORIENTATION)
    return int(orientation) if orientation in _UPRIGHT else 1


def load(data: Encoded, orientation: int, at_least: int | None = None) -> Image.Image:
    """Decode the first frame in its own mode, and turn it as `orientation` says.

    To save time, a JPEG may come out smaller, with sides of `at_least`.
    """
    image = _open(data)
    if at_least is not None:
        image.draft(None, (at_least, at_least))
    done = _orientation(image) if image.format == "TIFF" else 1  # Pillow turns those
    try:
        image.load()
    except OSError:
        if data[:2] != b"\xff\xd8":
            raise
        image = _without_end_marker(bytes(data))
    if done != orientation:
        image = upright(upright(image, {6: 8, 8: 6}.get(done, done)), orientation)
    return image


def _without_end_marker(jpeg: bytes) -> Image.Image:
    """If only the marker is missing, what follows the data cannot change a pixel."""
    first, second = (_open(jpeg + junk * 32 + b"\xff\xd9") for junk in (b"\0", b"\xaa"))
    if first.tobytes() != second.tobytes():
        raise ValueError("it is a truncated JPEG")
    return first


def upright(image: Image.Image, orientation: int) -> Image.Image:
    return image if orientation == 1 else image.transpose(_UPRIGHT[orientation])


def to_rgb(image: Image.Image) -> Image.Image:
    """Drop any alpha, and scale 16 bits down where Pillow would clip them."""
    if image.mode.startswith("I"):
        levels = np.rint(np.asarray(image).clip(0, 65535) / 257)
        image = Image.fromarray(levels.astype(np.uint8))
    if image.mode == "P" and "transparency" in image.info:
        image = image.convert("RGBA")
    return image if image.mode == "RGB" else image.convert("RGB")


def as_encoded(value: Any) -> Encoded | None:
    """`value` as bytes if it is an encoded image, and `None` otherwise."""
    if isinstance(value, np.ndarray):
        flat = value.ndim == 1 and value.dtype == np.uint8
        return np.ascontiguousarray(value).data if flat else None
    return value if isinstance(value, Encoded) else None


def to_bitmap(image: Image.Image) -> bytes:
    """Wrap pixels as a file, so that they can join a batch of encoded images."""
    file = io.BytesIO()
    image.save(file, "BMP")
    return file.getvalue()
