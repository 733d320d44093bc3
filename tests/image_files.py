"""Image files as they really are: good ones of every kind, and broken ones."""

import io
import struct

import numpy as np
from helpers import encode, photo
from PIL import Image, ImageEnhance, ImageOps

from eqloader import images

PICTURE = photo(40, 56)
JPEG = encode(photo(200, 200), quality=95)
JPEGS = [encode(photo(40 + 7 * n, 90 - 5 * n, n)) for n in range(10)]  # of many sizes

# For testing an operation on known pixels.
SCENE = photo(48, 64)
SCENE_PNG = encode(SCENE, "PNG")
WHOLE_SCENE = images.CenterCrop((48, 64))
ENHANCERS = {
    "brightness": ImageEnhance.Brightness,
    "contrast": ImageEnhance.Contrast,
    "saturation": ImageEnhance.Color,
    "sharpness": ImageEnhance.Sharpness,
}


def turned(orientation):
    exif = Image.Exif()
    exif[0x0112] = orientation
    return exif.tobytes()


def ycck():
    """Adobe's marker says how the four channels are coded."""
    data = bytearray(encode(PICTURE.convert("CMYK")))
    data[data.index(b"Adobe") + 11] = 2
    return bytes(data)


def shown(data):
    image = ImageOps.exif_transpose(Image.open(io.BytesIO(data)))
    return np.asarray(image.convert("RGBA").convert("RGB"))


GOOD = {
    "grey": encode(PICTURE.convert("L")),
    "CMYK": encode(PICTURE.convert("CMYK")),
    "YCCK": ycck(),
    "RGB JPEG": encode(PICTURE, keep_rgb=True),
    "progressive": encode(PICTURE, progressive=True),
    "trailing bytes": encode(PICTURE) + b"\0trailer",
    "XMP orientation": encode(PICTURE, xmp=b'<x tiff:Orientation="6"/>'),
    "orientation 0": encode(PICTURE, exif=turned(0)),
    **{
        f"PNG {m}": encode(PICTURE.convert(m), "PNG")
        for m in ("RGB", "L", "P", "RGBA", "LA", "1")
    },
    "clear palette": encode(
        PICTURE.convert("P"), "PNG", transparency=bytes(range(200))
    ),
    "half clear": encode(np.dstack([PICTURE, PICTURE.convert("L")]), "PNG"),
    **{format: encode(PICTURE, format) for format in ("WEBP", "BMP", "TIFF", "GIF")},
    "1 x 1": encode(photo(1, 1)),
    "10 x 4000": encode(photo(10, 4000)),
}


def garbled_png():
    data = bytearray(encode(PICTURE, "PNG"))
    data[100:140] = bytes(40)
    return bytes(data)


def huge():
    at = JPEG.index(b"\xff\xc0") + 5
    return JPEG[:at] + struct.pack(">HH", 14_000, 14_000) + JPEG[at + 4 :]


BROKEN = {
    "it is empty": b"",
    "not an image": b"<html>404</html>",
    "truncated JPEG": JPEG[:-200],
    "sample 2": JPEG[:30],
    r"\(bad\.jpg\)": garbled_png(),  # only the decoder can tell
    "14,000 x 14,000 pixels": huge(),
}
