"""Decoding image files, as they really are, with Pillow."""

import io

import numpy as np
from PIL import Image

from .._sources.file_kinds import readable_formats

Encoded = bytes | bytearray | memoryview

_BYTES_SHOWN = 16  # of a file that is no image

JPEG_START = b"\xff\xd8"
JPEG_END = b"\xff\xd9"
_FILLER_BYTES = 32  # more than a JPEG decoder reads ahead

_WHITE_16_BITS = 65535
_LEVEL_16_BITS = 257  # one level of 8 bits

ORIENTATION_TAG = 0x0112
UPRIGHT = 1  # the EXIF orientation that needs no turn
SIDEWAYS = frozenset({5, 6, 7, 8})  # those that swap the height and the width
_TURNS = {  # what makes each other orientation upright
    2: Image.Transpose.FLIP_LEFT_RIGHT,
    3: Image.Transpose.ROTATE_180,
    4: Image.Transpose.FLIP_TOP_BOTTOM,
    5: Image.Transpose.TRANSPOSE,
    6: Image.Transpose.ROTATE_270,
    7: Image.Transpose.TRANSVERSE,
    8: Image.Transpose.ROTATE_90,
}
_INVERSES = {6: 8, 8: 6}  # every other orientation undoes itself


def open_image(data: Encoded) -> Image.Image:
    """Open a file without decoding it.

    Raises:
        ValueError: If it is in none of the formats that we read.
    """
    try:
        return Image.open(io.BytesIO(data), formats=readable_formats())
    except Image.UnidentifiedImageError:
        if len(data) == 0:
            found = "it is empty"
        else:
            found = f"it starts with {bytes(data[:_BYTES_SHOWN])!r}"
        raise ValueError(f"it is not an image in a known format: {found}") from None


def orientation_of(image: Image.Image) -> int:
    """The EXIF orientation, from 1 to 8. A missing or invalid one means upright."""
    orientation = image.getexif().get(ORIENTATION_TAG)
    if orientation in _TURNS:
        return int(orientation)
    return UPRIGHT


def load(data: Encoded, orientation: int, at_least: int | None = None) -> Image.Image:
    """Decode the first frame in its own mode.

    Args:
        data: The file.
        orientation: The EXIF orientation to apply, whatever the file says.
        at_least: To save time, a JPEG may come out smaller, down to sides of this.

    Raises:
        ValueError: If it is no image, or a truncated JPEG. For other damage, Pillow's
            plugins raise errors of many kinds.
    """
    image = open_image(data)
    if at_least is not None:
        image.draft(None, (at_least, at_least))
    applied = UPRIGHT
    if image.format == "TIFF":  # Pillow turns those as it loads them
        applied = orientation_of(image)
    try:
        image.load()
    except OSError:
        if data[:2] != JPEG_START:
            raise
        image = _load_without_end_marker(bytes(data))
    if applied == orientation:
        return image
    as_stored = upright(image, _INVERSES.get(applied, applied))
    return upright(as_stored, orientation)


def _load_without_end_marker(jpeg: bytes) -> Image.Image:
    """If only the marker is missing, what follows the data cannot change a pixel."""
    first = open_image(jpeg + b"\0" * _FILLER_BYTES + JPEG_END)
    second = open_image(jpeg + b"\xaa" * _FILLER_BYTES + JPEG_END)
    if first.tobytes() != second.tobytes():
        raise ValueError("it is a truncated JPEG")
    return first


def upright(image: Image.Image, orientation: int) -> Image.Image:
    """Turn an image that is stored in an EXIF orientation."""
    if orientation == UPRIGHT:
        return image
    return image.transpose(_TURNS[orientation])


def to_rgb(image: Image.Image) -> Image.Image:
    """Drop any alpha, and scale 16 bits down where Pillow would clip them."""
    if image.mode.startswith("I"):
        levels = np.asarray(image).clip(0, _WHITE_16_BITS) / _LEVEL_16_BITS
        image = Image.fromarray(np.rint(levels).astype(np.uint8))
    if image.mode == "P" and "transparency" in image.info:
        image = image.convert("RGBA")  # Pillow warns of going straight to RGB
    if image.mode == "RGB":
        return image
    return image.convert("RGB")


def as_encoded(value: object) -> Encoded | None:
    """`value` as bytes if it is an encoded image, and `None` otherwise."""
    if isinstance(value, np.ndarray):
        if value.ndim == 1 and value.dtype == np.uint8:
            return np.ascontiguousarray(value).data
    elif isinstance(value, Encoded):
        return value
    return None


def to_bitmap(image: Image.Image) -> bytes:
    """Wrap pixels as a file, so that they can join a batch of encoded images."""
    file = io.BytesIO()
    image.save(file, "BMP")
    return file.getvalue()
