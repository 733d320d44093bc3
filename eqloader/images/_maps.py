"""Reading label maps, maps of values and instance masks, and moving them."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Bool, Float, Shaped
from PIL import Image

from .._pixels import files
from .._pixels.files import UPRIGHT, Encoded, garbling, loss_in_reading
from .._pixels.geometry import required_fill
from .._pixels.headers import Header, read_header
from .._sources.columns import TEXT, to_array
from ._ops.base import Size

LabelMap = Shaped[np.ndarray, "height width *channels"]
Matrix = Float[np.ndarray, "3 3"]

Mask = Bool[np.ndarray, "height width"]

_MOST_SHRUNK = 1 << 10  # times fewer pixels that an image may have than its masks

# In compressed run lengths, each letter has five bits of a number, and one that says
# whether more follow. The last letter's highest bit is the sign.
_FIRST_LETTER = ord("0")
_BITS = 5
_MORE = 1 << _BITS


class StoredMap(NamedTuple):
    """A map as it is stored, its own EXIF orientation, and its dtype in a batch."""

    values: LabelMap
    orientation: int
    dtype: np.dtype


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
            return StoredMap(_classes(image), orientation, np.dtype(np.int32))
        array = to_array(image)
        return StoredMap(array, orientation, array.dtype)
    array = np.asarray(value)
    if role == "labels" and array.ndim != 2:
        raise ValueError(
            f"a label map needs 2 axes, but has shape {array.shape}. For channels, "
            "use the role 'values'"
        )
    if array.ndim not in (2, 3):
        raise ValueError(f"a map must be HW or HWC, but has shape {array.shape}")
    return StoredMap(array, UPRIGHT, array.dtype)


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
            return pixels[..., 0]
    if len(image.getbands()) != 1 or image.mode == "F":
        raise ValueError(
            f"its mode is {image.mode}, and a label map needs class numbers: a "
            "palette, greyscale or 16-bit PNG. Turn its colours into those in "
            "`preprocess`, or use the role 'values'"
        )
    return np.asarray(image)


def _check_exact(data: Encoded, role: str) -> None:
    """Raise unless Pillow gives the very numbers that the file holds."""
    image = files.open_image(data)
    if role == "labels" and image.format == "JPEG":
        raise ValueError(
            "it is a JPEG, whose compression has blurred the classes. Round its levels "
            "to them in `preprocess`"
        )
    if role == "labels" and files.has_stretched_levels(image):
        raise ValueError(
            "it has 2 or 4 bits of grey, so its classes may be 0, 1, 2 or the levels "
            "that those are shown as. Read it into an array in `preprocess`"
        )
    loss = garbling(image) if role == "labels" else loss_in_reading(data, image)
    if loss:
        raise ValueError(
            f"Pillow would not keep its values, since {loss}. Read it into an array in "
            "`preprocess`"
        )


def nearest(source: LabelMap, matrix: Matrix, fill: int | None, out: LabelMap) -> None:
    """Move a map into `out`. What comes from outside it is `fill`."""
    scale_x, x_from_y, shift_x = matrix[0].tolist()
    y_from_x, scale_y, shift_y = matrix[1].tolist()
    if x_from_y or y_from_x:
        return _nearest_by_pixel(source, matrix, fill, out)
    # The axes do not mix, so whole lines can be taken, which is much faster.
    rows, above_or_below = _nearest_lines(len(source), scale_y, shift_y, len(out))
    columns, beside = _nearest_lines(source.shape[1], scale_x, shift_x, out.shape[1])
    top, bottom = rows.min(), rows.max() + 1
    if bottom - top < len(rows):  # taking columns is the slow part
        out[...] = source[top:bottom].take(columns, axis=1).take(rows - top, axis=0)
    else:
        out[...] = source.take(rows, axis=0).take(columns, axis=1)
    if above_or_below.any() or beside.any():
        out[above_or_below] = out[:, beside] = required_fill(fill)


def _nearest_lines(
    count: int, scale: float, shift: float, length: int
) -> tuple[np.ndarray, np.ndarray]:
    """The source of each line of the output, and whether that lies outside."""
    centres = (np.arange(length) + 0.5 - shift) / scale
    outside = (centres < 0) | (centres >= count)
    return np.where(outside, 0, centres).astype(np.intp), outside


def _nearest_by_pixel(
    source: LabelMap, matrix: Matrix, fill: int | None, out: LabelMap
) -> None:
    centre_y, centre_x = np.indices(out.shape[:2]) + 0.5
    centres = np.stack([centre_x, centre_y, np.ones_like(centre_x)])
    places = np.tensordot(np.linalg.inv(matrix)[:2], centres, axes=1)
    x, y = np.floor(places).astype(np.intp)
    height, width = source.shape[:2]
    inside = (x >= 0) & (x < width) & (y >= 0) & (y < height)
    if not inside.all():
        out[~inside] = required_fill(fill)
    out[inside] = source[y[inside], x[inside]]


def draw_mask(mask: Any, annotated: Size, matrix: Matrix, out: Mask) -> None:
    """Move one object's mask, from an image of the size `annotated`, into blank `out`.

    Raises:
        ValueError: With a clause that says why it is no mask.
    """
    if isinstance(mask, Mapping):
        mask = _from_runs(mask["counts"], mask["size"], annotated)
        height, width = np.divide(annotated, mask.shape)  # runs state their own size
        matrix = matrix @ np.diag([width, height, 1])
    elif isinstance(mask, TEXT):
        raise ValueError("a mask is a file. Turn it into an array in `preprocess`")
    elif isinstance(mask, list | tuple) and not _has_size(mask, annotated):
        return _draw_outlines(mask, matrix, out)
    elif (mask := np.asarray(mask)).shape != annotated:
        raise ValueError(f"a mask's shape is {mask.shape}, and its image's {annotated}")
    elif mask.dtype.kind == "f" and (mask % 1).any():
        raise ValueError("a mask has fractions. Turn them into flags in `preprocess`")
    nearest(mask, matrix, 0, out)


def _has_size(rows: Sequence[Any], size: Size) -> bool:
    return len(rows) == size[0] and all(len(row) == size[1] for row in rows)


def _draw_outlines(outlines: Sequence[Any], matrix: Matrix, mask: Mask) -> None:
    for outline in outlines:
        points = np.reshape(outline, (-1, 2)) @ matrix[:2, :2].T + matrix[:2, 2]
        if not np.isfinite(points).all():
            raise ValueError("an outline has a number that is not finite")
        if len(points):
            _fill(mask, points)


def _fill(mask: Mask, points: Float[np.ndarray, "corners 2"]) -> None:
    """Flag the pixels whose centres have an odd number of edges to their left."""
    height, width = mask.shape
    x, y = (points - 0.5).T
    next_x, next_y = np.roll(x, -1), np.roll(y, -1)
    top, bottom = np.ceil([y.min(), y.max()]).clip(0, height).astype(int)
    lines = np.arange(top, bottom)[:, None]
    rows, edges = np.nonzero((y <= lines) != (next_y <= lines))
    shares = (top + rows - y[edges]) / (next_y - y)[edges]
    crossings = x[edges] + shares * (next_x - x)[edges]
    changes = np.zeros((bottom - top, width + 1), bool)
    np.logical_xor.at(changes, (rows, np.ceil(crossings).clip(0, width).astype(int)), 1)
    mask[top:bottom] |= np.logical_xor.accumulate(changes[:, :-1], axis=1)


def _from_runs(counts: Any, size: Size, annotated: Size) -> Mask:
    """The runs go down the columns, and start with the background."""
    height, width = size
    runs = _uncompressed(counts) if isinstance(counts, str) else list(counts)
    if (
        height * width > _MOST_SHRUNK * np.prod(annotated)
        or sum(runs) != height * width
    ):
        raise ValueError(f"a mask's runs do not fit its size of {height} x {width}")
    return np.repeat(np.arange(len(runs)) % 2 == 1, runs).reshape(width, height).T


def _uncompressed(text: str) -> list[int]:
    """From the fourth on, each number is the change from the run two before it."""
    runs: list[int] = []
    number = shift = 0
    for letter in text:
        code = ord(letter) - _FIRST_LETTER
        number |= code % _MORE << shift
        shift += _BITS
        if not code & _MORE:
            if number >> (shift - 1):
                number -= 1 << shift
            runs.append(number + (runs[-2] if len(runs) > 2 else 0))
            number = shift = 0
    return runs
