"""Moving label maps, boxes and keypoints with their image. NumPy, on the host.

DALI would expand a palette to colours and cannot resize int32, and these are small.
"""

from collections.abc import Iterator
from typing import Any

import numpy as np
from PIL import Image

from .._core.batch import Padded
from .._pixels import files, geometry
from .._pixels.headers import Header, read_header
from ._column import ImageColumn
from ._operations import RandomFlip
from ._recipe import Recipe

# What makes each EXIF orientation upright: swap the axes, then mirror x, then mirror y.
_STEPS = {
    **{1: (0, 0, 0), 2: (0, 1, 0), 3: (0, 1, 1), 4: (0, 0, 1)},
    **{5: (1, 0, 0), 6: (1, 1, 0), 7: (1, 1, 1), 8: (1, 0, 1)},
}


class UnknownFrameError(ValueError):
    """It is not known which way up a rotated photograph was annotated."""

    def __init__(self, row: int) -> None:
        self.row = row


class Annotator:
    """Applies the plan of one column of images to the fields that describe them."""

    def __init__(self, column: ImageColumn, recipe: Recipe, frame: str | None) -> None:
        self._headers = [column.headers[row] for row in range(len(column.headers))]
        self._recipe = recipe
        self._frames: list[str | None] = [frame] * len(column.headers)
        self._maps = list(_affine_maps(column, recipe))

    def _orientation(self, row: int) -> int:
        """The turn that a sample's annotations need."""
        orientation = self._headers[row].orientation
        if orientation != 1 and self._frames[row] is None:
            raise UnknownFrameError(row)
        return orientation if self._frames[row] == "stored" else 1

    def label_map(self, row: int, value: Any, max_pixels: int, exif: bool) -> list[Any]:
        """One sample's label map, in each view."""
        photo, own = self._headers[row], 1
        if (data := files.as_encoded(value)) is not None:
            own = read_header(data, max_pixels, exif).orientation
            value = _class_indices(files.load(data, 1))
        if (value := np.asarray(value)).ndim != 2:
            raise ValueError(
                f"a label map needs 2 axes, but has shape {np.shape(value)}"
            )
        if self._frames[row] is None and (own != 1 or photo.stored != photo.size):
            stored = own != 1 or value.shape == photo.stored
            self._frames[row] = "stored" if stored else "upright"
        swap, mirror_x, mirror_y = _STEPS[own if own != 1 else self._orientation(row)]
        value = (value.T if swap else value)[:: 1 - 2 * mirror_y, :: 1 - 2 * mirror_x]
        if value.shape != photo.size:
            raise ValueError(
                f"its shape is {value.shape}, and its image's {photo.size}"
            )
        return [
            _nearest(value, scale[row], shift[row], view.crop.size)
            for (scale, shift), view in zip(self._maps, self._recipe.views, strict=True)
        ]

    def points(self, role: str, column: Any, broken: set[int]) -> list[Any]:
        """A column of boxes or of keypoints, in each view."""
        values = column.values if isinstance(column, Padded) else column
        turns = np.tile(np.eye(3), (len(values), 1, 1))
        for row, header in enumerate(self._headers):
            annotated = not isinstance(column, Padded) or not column.padding[row].all()
            if annotated and row not in broken:
                turns[row] = _turn(header, self._orientation(row))
        moved = []
        for (scale, shift), view in zip(self._maps, self._recipe.views, strict=True):
            matrices = np.zeros((len(values), 2, 3))
            matrices[:, 0, 0], matrices[:, 1, 1] = scale[:, 1], scale[:, 0]
            matrices[:, :, 2] = shift[:, ::-1]
            matrices = (matrices @ turns).reshape(-1, *[1] * (values.ndim - 2), 2, 3)
            moved.append(geometry.move(np, role, column, matrices, view.crop.size))
        return moved


def _affine_maps(column: ImageColumn, recipe: Recipe) -> Iterator[tuple[Any, Any]]:
    """For each view, the `(y, x)` scales and shifts from upright image to output."""
    for view, (window, parameters) in zip(recipe.views, column.plan.views, strict=True):
        scale = window.scaled / (window.high - window.low).astype(np.float64)
        shift = window.offset - (column.plan.start + window.start + window.low) * scale
        for op, drawn in zip(view.operations, parameters, strict=True):
            if isinstance(op, RandomFlip):
                axis, rows = int(op.axis == "horizontal"), drawn["flip"] == 1
                scale[rows, axis] *= -1
                shift[rows, axis] = view.crop.size[axis] - shift[rows, axis]
        yield scale, shift


def _turn(header: Header, orientation: int) -> np.ndarray:
    swap, *mirrors = _STEPS[orientation]
    matrix = np.eye(3)[[1, 0, 2]] if swap else np.eye(3)
    for axis in np.flatnonzero(mirrors):
        matrix[axis] *= -1
        matrix[axis, 2] = header.size[1 - axis]
    return matrix


def _class_indices(image: Image.Image) -> np.ndarray:
    if len(image.getbands()) != 1 or image.mode == "F":
        raise ValueError(
            f"its mode is {image.mode}, and a label map needs class numbers: a "
            "palette, greyscale or 16-bit PNG"
        )
    return np.asarray(image).astype(np.int32)


def _nearest(
    labels: np.ndarray, scale: np.ndarray, shift: np.ndarray, size: tuple[int, int]
) -> np.ndarray:
    for axis in (0, 1):
        centres = (np.arange(size[axis]) + 0.5 - shift[axis]) / scale[axis]
        outside = (centres < 0) | (centres >= labels.shape[axis])
        labels = labels.take(centres.astype(np.intp), axis=axis, mode="clip")
        np.moveaxis(labels, axis, 0)[outside] = 0
    return labels
