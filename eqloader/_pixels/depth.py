"""Files with other than 8 bits a channel."""

import numpy as np
from jaxtyping import Integer, UInt8
from PIL import Image
from PIL.PpmImagePlugin import PpmImageFile
from PIL.TiffImagePlugin import TiffImageFile

from .._sources.pictures import tiff_bits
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
