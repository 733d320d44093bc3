"""Moving label maps, boxes and keypoints with their image. NumPy, on the host.

DALI would expand a palette to colours and cannot resize int32, and these are small.
"""

from typing import NamedTuple

import numpy as np
from jaxtyping import Float, Shaped
from PIL import Image

from .._core.batch import Padded
from .._pixels import files, geometry
from .._pixels.files import UPRIGHT, Encoded
from .._pixels.headers import read_header
from ._column import ImageColumn
from ._ops.base import Size
from ._recipe import Recipe

LabelMap = Shaped[np.ndarray, "height width"]
Matrix = Float[np.ndarray, "3 3"]
Points = np.ndarray | Padded  # a column of boxes or of keypoints


class _Turn(NamedTuple):
    """What makes an image upright, in the order of the attributes."""

    swap_axes: bool = False
    mirror_x: bool = False
    mirror_y: bool = False


_TURNS = {  # by EXIF orientation
    1: _Turn(),
    2: _Turn(mirror_x=True),
    3: _Turn(mirror_x=True, mirror_y=True),
    4: _Turn(mirror_y=True),
    5: _Turn(swap_axes=True),
    6: _Turn(swap_axes=True, mirror_x=True),
    7: _Turn(swap_axes=True, mirror_x=True, mirror_y=True),
    8: _Turn(swap_axes=True, mirror_y=True),
}


class UnknownFrameError(ValueError):
    """It is not known which way up the rotated photograph in `row` was annotated."""

    def __init__(self, row: int) -> None:
        self.row = row


class Annotator:
    """Applies the plan of one column of images to the fields that describe them.

    Args:
        column: The images.
        recipe: The operations that made their plan.
        frame: Whether annotations match the photographs as `"stored"` or `"upright"`.
            With `None`, a sample's label map may tell, so move those first.
    """

    def __init__(self, column: ImageColumn, recipe: Recipe, frame: str | None) -> None:
        count = len(column.headers)
        self._headers = [column.headers[row] for row in range(count)]
        self._frames: list[str | None] = [frame] * count
        sizes = [view.crop.size for view in recipe.views]
        self._views = list(zip(recipe.matrices(column.plan), sizes, strict=True))

    def label_map(
        self, row: int, value: Encoded | np.ndarray, max_pixels: int, exif: bool
    ) -> list[LabelMap]:
        """One sample's label map, in each view.

        Args:
            row: The sample's place in the batch.
            value: The label map, as a file or as an array.
            max_pixels: A larger file is refused.
            exif: Whether a file's own orientation counts.

        Raises:
            ValueError: If it is no label map, or not of its image's size.
            UnknownFrameError: If nothing tells which way up it is.
        """
        labels, orientation = _read_label_map(value, max_pixels, exif)
        if self._frames[row] is None:
            self._frames[row] = self._frame_told_by(labels, orientation, row)
        if orientation == UPRIGHT:  # it has none of its own
            orientation = self._orientation(row)
        labels = _turn_labels(labels, _TURNS[orientation])

        image_size = self._headers[row].size
        if labels.shape != image_size:
            raise ValueError(
                f"its shape is {labels.shape}, and its image's {image_size}"
            )
        return [_nearest(labels, matrices[row], size) for matrices, size in self._views]

    def points(self, role: str, column: Points, broken: set[int]) -> list[Points]:
        """A column of boxes or of keypoints, in each view.

        Args:
            role: `"boxes"` or `"keypoints"`.
            column: Their coordinates.
            broken: The rows whose images were skipped.

        Raises:
            ValueError: If the last axis does not suit the role.
            UnknownFrameError: If nothing tells which way up a sample's points are.
        """
        values = column.values if isinstance(column, Padded) else column
        turns = np.tile(np.eye(3), (len(values), 1, 1))
        for row, header in enumerate(self._headers):
            if header.orientation == UPRIGHT or row in broken:
                continue
            if isinstance(column, Padded) and column.padding[row].all():
                continue
            turns[row] = _turn_matrix(_TURNS[self._orientation(row)], header.size)

        # A sample's matrix is broadcast over the axes between the batch and the last.
        broadcast = [1] * (values.ndim - 2)
        moved = []
        for matrices, size in self._views:
            combined = (matrices[:, :2] @ turns).reshape(-1, *broadcast, 2, 3)
            moved.append(geometry.move(np, role, column, combined, size))
        return moved

    def _frame_told_by(
        self, labels: LabelMap, orientation: int, row: int
    ) -> str | None:
        """The frame that a label map's own orientation, or else its shape, reveals."""
        if orientation != UPRIGHT:
            return "stored"
        photo = self._headers[row]
        if photo.stored == photo.size:
            return None
        if labels.shape == photo.stored:
            return "stored"
        return "upright"

    def _orientation(self, row: int) -> int:
        """The orientation of a sample's annotations."""
        orientation = self._headers[row].orientation
        if orientation == UPRIGHT or self._frames[row] == "upright":
            return UPRIGHT
        if self._frames[row] is None:
            raise UnknownFrameError(row)
        return orientation


def _read_label_map(
    value: Encoded | np.ndarray, max_pixels: int, exif: bool
) -> tuple[LabelMap, int]:
    """The classes as they are stored, and their own orientation."""
    data = files.as_encoded(value)
    if data is not None:
        orientation = read_header(data, max_pixels, exif).orientation
        return _classes(files.load(data, UPRIGHT)), orientation
    labels = np.asarray(value)
    if labels.ndim != 2:
        raise ValueError(f"a label map needs 2 axes, but has shape {labels.shape}")
    return labels, UPRIGHT


def _classes(image: Image.Image) -> LabelMap:
    if len(image.getbands()) != 1 or image.mode == "F":
        raise ValueError(
            f"its mode is {image.mode}, and a label map needs class numbers: a "
            "palette, greyscale or 16-bit PNG"
        )
    return np.asarray(image).astype(np.int32)


def _turn_labels(labels: LabelMap, turn: _Turn) -> LabelMap:
    if turn.swap_axes:
        labels = labels.T
    if turn.mirror_x:
        labels = labels[:, ::-1]
    if turn.mirror_y:
        labels = labels[::-1]
    return labels


def _turn_matrix(turn: _Turn, upright_size: Size) -> Matrix:
    height, width = upright_size
    matrix = np.eye(3)
    if turn.swap_axes:
        matrix = matrix[[1, 0, 2]]
    if turn.mirror_x:
        matrix[0] *= -1
        matrix[0, 2] = width
    if turn.mirror_y:
        matrix[1] *= -1
        matrix[1, 2] = height
    return matrix


def _nearest(labels: LabelMap, matrix: Matrix, size: Size) -> LabelMap:
    """Move a label map into an output of `size`. What comes from outside it is 0."""
    scale_x, x_from_y, shift_x = matrix[0].tolist()
    y_from_x, scale_y, shift_y = matrix[1].tolist()
    if x_from_y or y_from_x:
        return _nearest_by_pixel(labels, matrix, size)
    # The axes do not mix, so whole lines can be taken, which is much faster.
    height, width = size
    labels = _nearest_along(labels, 0, scale_y, shift_y, height)
    return _nearest_along(labels, 1, scale_x, shift_x, width)


def _nearest_along(
    labels: LabelMap, axis: int, scale: float, shift: float, length: int
) -> LabelMap:
    centres = (np.arange(length) + 0.5 - shift) / scale
    outside = (centres < 0) | (centres >= labels.shape[axis])
    moved = labels.take(centres.astype(np.intp), axis=axis, mode="clip")
    moved.swapaxes(0, axis)[outside] = 0
    return moved


def _nearest_by_pixel(labels: LabelMap, matrix: Matrix, size: Size) -> LabelMap:
    centre_y, centre_x = np.indices(size) + 0.5
    centres = np.stack([centre_x, centre_y, np.ones(size)])
    sources = np.tensordot(np.linalg.inv(matrix)[:2], centres, axes=1)
    x, y = np.floor(sources).astype(np.intp)
    height, width = labels.shape
    inside = (x >= 0) & (x < width) & (y >= 0) & (y < height)
    moved = np.zeros(size, labels.dtype)
    moved[inside] = labels[y[inside], x[inside]]
    return moved
