"""Reading label maps and maps of values, and moving them by nearest neighbour."""

from typing import NamedTuple

import numpy as np
from jaxtyping import Float, Shaped
from PIL import Image

from .._pixels import files
from .._pixels.files import UPRIGHT, Encoded, garbling, loss_in_reading
from .._pixels.geometry import required_fill
from .._pixels.headers import Header, read_header
from .._sources.columns import to_array
from ._ops.base import Size

LabelMap = Shaped[np.ndarray, "height width *channels"]
Matrix = Float[np.ndarray, "3 3"]


class StoredMap(NamedTuple):
    """A map as it is stored, and its own EXIF orientation."""

    values: LabelMap
    orientation: int


def read_map(
    role: str, value: Encoded | np.ndarray, max_pixels: int, exif: bool
) -> StoredMap:
    """A field with the role `"labels"` or `"values"`, from a file or an array.

    Raises:
        ValueError: With a clause that says why it does not suit the role.
    """
    data = files.as_encoded(value)
    if data is not None:
        orientation = read_header(data, max_pixels, exif).orientation
        _check_exact(data, role)
        image = files.load(data, UPRIGHT)
        if role == "labels":
            return StoredMap(_classes(image), orientation)
        return StoredMap(to_array(image), orientation)
    array = np.asarray(value)
    if role == "labels" and array.ndim != 2:
        raise ValueError(
            f"a label map needs 2 axes, but has shape {array.shape}. For channels, "
            "use the role 'values'"
        )
    if array.ndim not in (2, 3):
        raise ValueError(f"a map must be HW or HWC, but has shape {array.shape}")
    return StoredMap(array, UPRIGHT)


def frame_told_by(stored: StoredMap, photo: Header) -> str | None:
    """The frame that a map's own orientation, or else its shape, reveals."""
    if stored.orientation != UPRIGHT:
        return "stored"
    if photo.stored == photo.size:
        return None
    if stored.values.shape[:2] == photo.stored:
        return "stored"
    return "upright"


def _classes(image: Image.Image) -> LabelMap:
    if image.mode == "RGB" and image.format != "JPEG":
        pixels = np.asarray(image)
        if (pixels == pixels[..., :1]).all():  # grey levels that were saved as colours
            return pixels[..., 0].astype(np.int32)
    if len(image.getbands()) != 1 or image.mode == "F":
        raise ValueError(
            f"its mode is {image.mode}, and a label map needs class numbers: a "
            "palette, greyscale or 16-bit PNG. For others, use the role 'values'"
        )
    return np.asarray(image).astype(np.int32)


def _check_exact(data: Encoded, role: str) -> None:
    """Classes are what Pillow shows, and values are what the file holds."""
    image = files.open_image(data)
    if role == "labels" and image.format == "JPEG":
        raise ValueError(
            "it is a JPEG, whose compression has blurred the classes. Round its levels "
            "to them in `preprocess`"
        )
    loss = garbling(image) if role == "labels" else loss_in_reading(data, image)
    if loss:
        raise ValueError(
            f"Pillow would not keep its values, since {loss}. Read it into an array in "
            "`preprocess`"
        )


def nearest(
    source: LabelMap, matrix: Matrix, size: Size, fill: np.ndarray | None
) -> LabelMap:
    """Move a map into an output of `size`. What comes from outside it is `fill`."""
    scale_x, x_from_y, shift_x = matrix[0].tolist()
    y_from_x, scale_y, shift_y = matrix[1].tolist()
    if x_from_y or y_from_x:
        return _nearest_by_pixel(source, matrix, size, fill)
    # The axes do not mix, so whole lines can be taken, which is much faster.
    height, width = size
    source = _nearest_along(source, 0, scale_y, shift_y, height, fill)
    return _nearest_along(source, 1, scale_x, shift_x, width, fill)


def _nearest_along(
    source: LabelMap,
    axis: int,
    scale: float,
    shift: float,
    length: int,
    fill: np.ndarray | None,
) -> LabelMap:
    centres = (np.arange(length) + 0.5 - shift) / scale
    outside = (centres < 0) | (centres >= source.shape[axis])
    moved = source.take(centres.astype(np.intp), axis=axis, mode="clip")
    if outside.any():
        moved.swapaxes(0, axis)[outside] = required_fill(fill)
    return moved


def _nearest_by_pixel(
    source: LabelMap, matrix: Matrix, size: Size, fill: np.ndarray | None
) -> LabelMap:
    centre_y, centre_x = np.indices(size) + 0.5
    centres = np.stack([centre_x, centre_y, np.ones(size)])
    places = np.tensordot(np.linalg.inv(matrix)[:2], centres, axes=1)
    x, y = np.floor(places).astype(np.intp)
    height, width = source.shape[:2]
    inside = (x >= 0) & (x < width) & (y >= 0) & (y < height)
    moved = np.empty((*size, *source.shape[2:]), source.dtype)
    if not inside.all():
        moved[~inside] = required_fill(fill)
    moved[inside] = source[y[inside], x[inside]]
    return moved
