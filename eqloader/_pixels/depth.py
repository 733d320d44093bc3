"""Files with other than 8 bits a channel."""

import numpy as np
from jaxtyping import Integer, UInt8
from PIL import Image
from PIL.PpmImagePlugin import PpmImageFile

from .._sources.pictures import tiff_bits
from . import png

NO_WHITE = (
    "have no agreed white. Give the field the role 'values', which keeps them as they "
    "are, or scale them to uint8 in `preprocess`"
)

_SAMPLE_FORMAT_TAG = 339
_UNSIGNED = 1
_SIGNED = 2


def to_8_bits(
    levels: Integer[np.ndarray, "..."], white: int
) -> UInt8[np.ndarray, "..."]:
    scaled = levels.clip(0, white).astype(np.float32) * np.float32(255 / white)
    return np.rint(scaled).astype(np.uint8)


def loss_in_reading(data: bytes | bytearray | memoryview, image: Image.Image) -> str:
    """A clause on how Pillow would change the numbers in a file, if it would."""
    if image.format in ("TIFF", "PNG") and getattr(image, "n_frames", 1) > 1:
        return "it reads only the first of its pages"
    if isinstance(image, PpmImageFile) and image.tile[0][0] != "raw":
        return "it rescales them to the whole range"
    if image.format == "TIFF":
        bits = tiff_bits(image)
        if _changes_sign(image, bits):
            return f"it has no mode for its kind of {bits}-bit integers"
    elif image.format == "PNG":
        bits = png.bits(data)
    else:
        return ""
    if bits != 8 and image.mode in ("L", "LA", "RGB", "RGBA", "CMYK"):
        return f"it turns its {bits} bits into 8"
    return ""


def _changes_sign(tiff: Image.Image, bits: int) -> bool:
    formats = tiff.getexif().get(_SAMPLE_FORMAT_TAG, _UNSIGNED)
    return (bits, np.max(formats)) in ((8, _SIGNED), (32, _UNSIGNED))
