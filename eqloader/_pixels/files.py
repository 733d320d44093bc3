"""Decoding image files, as they really are, with Pillow."""

import contextlib
import io
from collections.abc import Callable
from functools import partial
from typing import cast

import numpy as np
from jaxtyping import Integer, UInt8
from PIL import Image
from PIL.PngImagePlugin import PngImageFile
from PIL.PpmImagePlugin import PpmImageFile
from PIL.TiffImagePlugin import TiffImageFile

from .._sources.file_kinds import readable_formats
from .._sources.pictures import tiff_bits, white_of
from . import png

NO_WHITE = (
    "have no agreed white. Give the field the role 'values', which keeps them as they "
    "are, or scale them to uint8 in `preprocess`"
)

_EXACT_FORMATS = ("PNG", "TIFF", "PPM", "BMP", "GIF", "WEBP", "JPEG", "MPO")

# TIFF's tags, and some of their values.
_COMPRESSION_TAG = 259
_MEANING_TAG = 262
_WHITE_IS_ZERO = 0
_CHANNELS_TAG = 277
_EXTRA_CHANNELS_TAG = 338
_PREMULTIPLIED = 1
_SAMPLE_FORMAT_TAG = 339
_UNSIGNED = 1
_SIGNED = 2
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


_WITHOUT_A_MODE = ((8, _SIGNED), (32, _UNSIGNED))


def to_8_bits(
    levels: Integer[np.ndarray, "..."], white: int
) -> UInt8[np.ndarray, "..."]:
    scaled = levels.clip(0, white).astype(np.float32) * np.float32(255 / white)
    return np.rint(scaled).astype(np.uint8)


def garbling(image: Image.Image) -> str:
    """A clause on how Pillow would give numbers that are in no sense the file's."""
    if isinstance(image, PpmImageFile) and _largest_level(image) not in (255, 65535):
        return "it rescales them to the whole range"
    if isinstance(image, TiffImageFile) and image.mode in ("I", "F"):
        is_compressed = image.tag_v2.get(_COMPRESSION_TAG, 1) != 1
        if is_compressed and image.tag_v2.prefix == b"MM":
            return "it swaps the bytes of a compressed big-endian TIFF"
    return ""


def loss_in_reading(data: bytes | bytearray | memoryview, image: Image.Image) -> str:
    """A clause on how Pillow would change or drop numbers of a file, if it may."""
    if image.format not in _EXACT_FORMATS:
        return f"it converts the depth of {image.format} files"
    if clause := garbling(image):
        return clause
    if _has_more_frames(data, image):
        return "it reads only the first of its pages"
    if isinstance(image, TiffImageFile):
        return _loss_in_tiff(image)
    if image.format == "PNG":
        return _loss_of_bits(image, png.bits(data))
    if isinstance(image, PpmImageFile):
        return _loss_of_bits(image, _largest_level(image).bit_length())
    return ""


def _largest_level(image: PpmImageFile) -> int:
    """Pillow's decoder is told of it, unless it can take the bytes as they are."""
    arguments = image.tile[0][3]
    if isinstance(arguments, tuple) and image.tile[0][0] != "raw":
        return int(arguments[-1])
    return 255


def _has_more_frames(data: bytes | bytearray | memoryview, image: Image.Image) -> bool:
    if image.format == "PNG":
        return png.is_animated(data)
    return image.format != "MPO" and getattr(image, "n_frames", 1) > 1  # previews


def _loss_in_tiff(image: TiffImageFile) -> str:
    tags = image.tag_v2
    bits = tiff_bits(image)
    if (bits, np.max(tags.get(_SAMPLE_FORMAT_TAG, _UNSIGNED))) in _WITHOUT_A_MODE:
        return f"it has no mode for its kind of {bits}-bit integers"
    if tags.get(_CHANNELS_TAG, 1) != len(image.getbands()):
        return "it leaves channels out"
    is_inverted = tags.get(_MEANING_TAG) == _WHITE_IS_ZERO and bits <= 8
    if is_inverted or _PREMULTIPLIED in tags.get(_EXTRA_CHANNELS_TAG, ()):
        return "it converts them to the colours that they stand for"
    return _loss_of_bits(image, bits)


def _loss_of_bits(image: Image.Image, bits: int) -> str:
    if bits != 8 and image.mode in ("L", "LA", "RGB", "RGBA", "CMYK"):
        return f"it turns its {bits} bits into 8"
    return ""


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
            raise ValueError(f"its {levels.dtype.name} levels {NO_WHITE}")
        image = Image.fromarray(to_8_bits(levels, image.info[_WHITE]))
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


def is_label_map(image: Image.Image) -> bool:
    """Whether it keeps exact grey levels or indices."""
    return image.format != "JPEG" and len(image.getbands()) == 1 and image.mode != "F"


def has_stretched_levels(image: Image.Image) -> bool:
    """Whether Pillow will spread a grey PNG's 4 or 16 levels from 0 to 255."""
    tiles = image.tile if isinstance(image, PngImageFile) else ()
    return any(tile[3] in ("L;2", "L;4") for tile in tiles)
