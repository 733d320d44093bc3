"""Where one column's plan takes the maps, boxes and keypoints of its images.

This is NumPy on the host, since DALI would expand a palette to colours, and cannot
resize int32.
"""

from collections.abc import Sequence
from typing import NamedTuple

import jax
import numpy as np

from .._core.batch import Padded
from .._pixels import geometry
from .._pixels.files import UPRIGHT
from .._pixels.roles import values_of
from ._column import ImageColumn
from ._maps import LabelMap, Matrix, StoredMap, frame_told_by
from ._ops.base import Size
from ._ops.random_flip import RandomFlip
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
        self._edits = [
            (view.edits, plan.parameters)
            for view, plan in zip(recipe.views, column.plan.views, strict=True)
        ]

    def with_sides_swapped(
        self, views: list[Points], joints: Sequence[str] | None
    ) -> list[Points]:
        """Moved keypoints, whose left and right joints change places in a mirror."""
        swapped = []
        for points, (_, size), own in zip(views, self._views, self._edits, strict=True):
            for edit, drawn in zip(*own, strict=True):
                for flip in _flips_within(edit)[:1]:
                    pairs = geometry.pairs_for(flip.pairs, joints)
                    matrices = type(edit)._move_coordinates(edit, drawn, size)
                    mirrored = np.linalg.det(matrices) < 0
                    points = geometry.with_sides_swapped(np, points, pairs, mirrored)
            swapped.append(points)
        return swapped

    def matrices(self, row: int) -> list[Matrix]:
        """For each view, where the points of one upright image go."""
        return [matrices[row] for matrices, _ in self._views]

    def upright_map(self, row: int, stored: StoredMap) -> LabelMap:
        """One sample's map of labels or of values, turned as its image is.

        Raises:
            ValueError: If it is not of its image's size.
            UnknownFrameError: If nothing tells which way up it is.
        """
        values, orientation, _ = stored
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
        return values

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
        values = values_of(column)
        turns = np.tile(np.eye(3), (len(values), 1, 1))
        for row, header in enumerate(self._headers):
            if header.orientation == UPRIGHT or row in broken:
                continue
            if isinstance(column, Padded) and column.padding[row].all():
                continue
            turns[row], _ = self.turn(row)

        # A sample's matrix is broadcast over the axes between the batch and the last.
        broadcast = [1] * (values.ndim - 2)
        moved = []
        for matrices, size in self._views:
            combined = (matrices[:, :2] @ turns).reshape(-1, *broadcast, 2, 3)
            moved.append(geometry.move(np, role, column, combined, size))
        return moved

    def turn(self, row: int) -> tuple[Matrix, Size]:
        """What makes a sample's points upright, and the size that they were made on."""
        header = self._headers[row]
        orientation = self._orientation(row)
        size = header.size if orientation == UPRIGHT else header.stored
        return _turn_matrix(_TURNS[orientation], header.size), size

    def _orientation(self, row: int) -> int:
        """The orientation of a sample's annotations."""
        orientation = self._headers[row].orientation
        if orientation == UPRIGHT or self._frames[row] == "upright":
            return UPRIGHT
        if self._frames[row] is None:
            raise UnknownFrameError(row)
        return orientation


def _flips_within(edit: object) -> list[RandomFlip]:
    found = jax.tree.leaves(edit, is_leaf=lambda x: isinstance(x, RandomFlip))
    return [own for own in found if isinstance(own, RandomFlip) and own.p > 0]


def _turn_map(values: LabelMap, turn: _Turn) -> LabelMap:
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
