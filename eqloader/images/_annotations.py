"""Moving label maps, boxes and keypoints with their image. NumPy, on the host.

DALI would expand a palette to colours and cannot resize int32, and these are small.
"""

from typing import NamedTuple

import numpy as np

from .._core.batch import Padded
from .._pixels import geometry
from .._pixels.files import UPRIGHT
from ._column import ImageColumn
from ._maps import Map, Matrix, StoredMap, frame_told_by, nearest
from ._ops.base import Size
from ._recipe import Recipe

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
        self._fills = [view.crop._traits.label_fill for view in recipe.views]

    def moved_map(self, row: int, stored: StoredMap, role: str) -> list[Map]:
        """One sample's map of labels or of values, in each view.

        Raises:
            ValueError: If it is not of its image's size.
            UnknownFrameError: If nothing tells which way up it is.
        """
        values, orientation = stored
        if self._frames[row] is None:
            self._frames[row] = frame_told_by(stored, self._headers[row])
        if orientation == UPRIGHT:  # it has none of its own
            orientation = self._orientation(row)
        values = _turn_map(values, _TURNS[orientation])

        image_size = self._headers[row].size
        if values.shape[:2] != image_size:
            raise ValueError(
                f"its shape is {values.shape}, and its image's {image_size}"
            )
        moved = []
        for (matrices, size), label_fill in zip(self._views, self._fills, strict=True):
            fill = np.array(label_fill if role == "labels" else 0).astype(values.dtype)
            moved.append(nearest(values, matrices[row], size, fill))
        return moved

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

    def _orientation(self, row: int) -> int:
        """The orientation of a sample's annotations."""
        orientation = self._headers[row].orientation
        if orientation == UPRIGHT or self._frames[row] == "upright":
            return UPRIGHT
        if self._frames[row] is None:
            raise UnknownFrameError(row)
        return orientation


def _turn_map(values: Map, turn: _Turn) -> Map:
    if turn.swap_axes:
        values = values.swapaxes(0, 1)
    if turn.mirror_x:
        values = values[:, ::-1]
    if turn.mirror_y:
        values = values[::-1]
    return values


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
