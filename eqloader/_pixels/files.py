"""Decoding image files, as they really are, with Pillow."""

import io
from typing import Any

import numpy as np
from PIL import Image

_FORMATS = ("JPEG", "PNG", "WEBP", "BMP", "GIF", "TIFF", "PPM", "JPEG2000", "AVIF")
ORIENTATION_TAG = 0x0112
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


def open_image(data: Encoded) -> Image.Image:
    Image.init()
    try:
        return Image.open(
            io.BytesIO(data), formats=[f for f in _FORMATS if f in Image.OPEN]
        )
    except Image.UnidentifiedImageError:
        found = f"it starts with {bytes(data[:16])!r}" if len(data) else "it is empty"
        raise ValueError(f"it is not an image in a known format: {found}") from None


def orientation_of(image: Image.Image) -> int:
    orientation = image.getexif().get(ORIENTATION_TAG)
    return int(orientation) if orientation in _UPRIGHT else 1


def load(data: Encoded, orientation: int, at_least: int | None = None) -> Image.Image:
    """Decode the first frame in its own mode, and turn it as `orientation` says.

    To save time, a JPEG may come out smaller, with sides of `at_least`.
    """
    image = open_image(data)
    if at_least is not None:
        image.draft(None, (at_least, at_least))
    done = orientation_of(image) if image.format == "TIFF" else 1  # Pillow turns those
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
    first, second = (
        open_image(jpeg + junk * 32 + b"\xff\xd9") for junk in (b"\0", b"\xaa")
    )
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
