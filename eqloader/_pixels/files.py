"""Decoding image files, as they really are, with Pillow."""

import contextlib
import io
from collections.abc import Callable
from functools import partial
from typing import cast

import numpy as np
from PIL import Image

from .._sources.file_kinds import readable_formats
from .._sources.pictures import white_of
from . import depth, png

Encoded = bytes | bytearray | memoryview

_BYTES_SHOWN = 16  # of a file that is no image
TIFF_STARTS = (b"II*\0", b"MM\0*")
_HEIC_BRANDS = (b"ftypheic", b"ftypheix", b"ftypmif1")

JPEG_START = b"\xff\xd8"
JPEG_END = b"\xff\xd9"
_FILLER_BYTES = 32  # more than a JPEG decoder reads ahead

_JPEG_METADATA = {*range(0xE1, 0xEE), 0xEF, 0xFE}  # all but JFIF's and Adobe's segments
_JPEG_EXIF = 0xE1  # or XMP
_JPEG_SCAN = 0xDA

_WHITE = "eqloader.white"  # a key of `Image.info`, which crops and turns hand on

ORIENTATION_TAG = 0x0112
UPRIGHT = 1  # the EXIF orientation that needs no turn
SIDEWAYS = frozenset({5, 6, 7, 8})  # those that swap the height and the width
TURNED_ON_LOADING = ("TIFF", "HEIF")  # the formats that Pillow makes upright itself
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
    """Open a file without decoding it, and without metadata that Pillow trips over.

    Raises:
        ValueError: If it is in none of the formats that we read.
    """
    if data[: len(png.START)] == png.START:
        data = png.without_metadata(data)
    elif data[:2] == JPEG_START:
        for unwanted in (_JPEG_METADATA - {_JPEG_EXIF}, _JPEG_METADATA):
            with contextlib.suppress(Exception):  # any other fault will come again
                return _open(data)
            data = _without_segments(data, unwanted)
    try:
        return _open(data)
    except Image.UnidentifiedImageError:
        if len(data) == 0:
            found = "it is empty"
        else:
            found = f"it starts with {bytes(data[:_BYTES_SHOWN])!r}"
        if bytes(data[4:12]) in _HEIC_BRANDS and "HEIF" not in readable_formats():
            found = "for HEIC, run `pip install pillow-heif`"
        if bytes(data[:4]) in TIFF_STARTS:
            found = "Pillow cannot read this TIFF, so read it in `preprocess`"
        raise ValueError(f"it is not an image in a known format: {found}") from None


def _open(data: Encoded) -> Image.Image:
    return Image.open(io.BytesIO(data), formats=readable_formats())


def _without_segments(jpeg: Encoded, unwanted: set[int]) -> bytes:
    """Each segment has 0xFF, a marker, and a length that counts itself."""
    kept = [jpeg[:2]]
    at = 2
    while len(start := jpeg[at : at + 4]) == 4 and start[0] == 0xFF:
        if start[1] == _JPEG_SCAN:
            break
        end = at + 2 + int.from_bytes(start[2:])
        if start[1] not in unwanted:
            kept.append(jpeg[at:end])
        at = end
    return b"".join([*kept, jpeg[at:]])


def orientation_of(data: Encoded, image: Image.Image) -> int:
    """An opened file's EXIF orientation. A missing or damaged one means upright."""
    if image.format == "HEIF":  # the plugin resets the tag, having turned the pixels
        turned = image.info.get("original_orientation")
        return turned if turned in _TURNS else UPRIGHT
    if image.format != "PNG":
        return _stated_orientation(lambda: image) or UPRIGHT
    for carrier in png.carriers_of_orientation(data):
        if stated := _stated_orientation(partial(_open, carrier)):
            return stated
    return UPRIGHT


def _stated_orientation(opened: Callable[[], Image.Image]) -> int | None:
    try:
        orientation = opened().getexif().get(ORIENTATION_TAG)
    except Exception:  # Pillow's readers of metadata raise all kinds
        return None
    if orientation in (UPRIGHT, *_TURNS):
        return int(cast(int, orientation))
    return None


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
    white = white_of(image)
    if at_least is not None:
        image.draft(None, (at_least, at_least))
    applied = UPRIGHT
    if image.format in TURNED_ON_LOADING:
        applied = orientation_of(data, image)
    try:
        image.load()
    except OSError:
        if data[:2] != JPEG_START:
            raise
        image = _load_without_end_marker(bytes(data))
    image.info[_WHITE] = white
    if applied == orientation:
        return image
    return upright(as_stored(image, applied), orientation)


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


def as_stored(image: Image.Image, orientation: int) -> Image.Image:
    """Undo `upright`."""
    return upright(image, _INVERSES.get(orientation, orientation))


def has_white(image: Image.Image) -> bool:
    """Whether an image from `load` has an agreed brightest level."""
    return image.info[_WHITE] is not None


def to_rgb(image: Image.Image) -> Image.Image:
    """Drop any alpha, and scale other depths to 8 bits, for an image from `load`.

    Raises:
        ValueError: If its levels have no agreed white.
    """
    if image.mode.startswith(("I", "F")):
        levels = np.asarray(image)
        if not has_white(image):
            raise ValueError(f"its {levels.dtype.name} levels {depth.NO_WHITE}")
        image = Image.fromarray(depth.to_8_bits(levels, image.info[_WHITE]))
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


def to_bitmap(pixels: np.ndarray) -> bytes:
    """Wrap pixels as a file, so that they can join a batch of encoded images."""
    file = io.BytesIO()
    Image.fromarray(pixels).save(file, "BMP")
    return file.getvalue()
