"""Moving all of a chunk's maps, boxes and keypoints with its images."""

from collections.abc import Sequence
from functools import partial
from typing import NamedTuple

import jax
import numpy as np
from jaxtyping import PyTree

from .._core.batch import Padded
from .._core.checks import fill_value
from .._core.fields import MAP_ROLES, Fields, Role, describe, left_behind
from .._core.pool import Pool
from .._pixels import geometry
from .._pixels.files import UPRIGHT
from .._pixels.geometry import following, owners
from .._sources import columns
from ._column import ImageColumn
from ._decoder import Decoder
from ._faults import Faults
from ._maps import (
    LabelMap,
    Matrix,
    StoredMap,
    frame_told_by,
    nearest,
    read_map,
)
from ._ops.base import Size
from ._ops.random_flip import RandomFlip
from ._recipe import Recipe

Points = np.ndarray | Padded  # a column of boxes or of keypoints


# Moving label maps, boxes and keypoints with their image. NumPy, on the host.
#
# DALI would expand a palette to colours and cannot resize int32, and these are small.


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
        self._edits = [
            (view.edits, plan.parameters)
            for view, plan in zip(recipe.views, column.plan.views, strict=True)
        ]

    def with_sides_swapped(
        self, views: list[Points], joints: Sequence[str]
    ) -> list[Points]:
        """Moved keypoints, whose left and right joints change places in a mirror."""
        swapped = []
        for points, (_, size), own in zip(views, self._views, self._edits, strict=True):
            for edit, drawn in zip(*own, strict=True):
                for flip in _flips_within(edit)[:1]:
                    pairs = (
                        geometry.pairs_among(joints)
                        if flip.pairs is None
                        else flip.pairs
                    )
                    matrices = type(edit)._move_coordinates(edit, drawn, size)
                    mirrored = np.linalg.det(matrices) < 0
                    points = geometry.with_sides_swapped(np, points, pairs, mirrored)
            swapped.append(points)
        return swapped

    def moved_map(self, row: int, stored: StoredMap, role: str) -> list[LabelMap]:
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
            fill = label_fill if role == "labels" else 0
            fill = None if fill is None else np.array(fill).astype(values.dtype)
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


def move_annotations(
    fields: Fields,
    roles: list[Role | None],
    decoder: Decoder,
    faults: Faults,
    pool: Pool,
) -> Fields:
    """`fields`, whose images are `ImageColumn`s, with the other roles moved."""
    if decoder.options.fields is None:
        _check_none_left(fields, roles, faults)
    if set(roles) <= {"image", None}:
        return fields
    _check_sizes(fields, roles, faults)
    recipe = decoder.options.recipe
    image = fields.values[roles.index("image")]
    annotator = Annotator(image, recipe, decoder.options.annotations)

    by_view: dict[int, list[PyTree]] = {}
    try:
        # Maps go first, since their shapes can tell which way up the boxes are.
        for at, (name, column) in enumerate(fields.items()):
            if (role := roles[at]) in MAP_ROLES:
                maps = _MapColumn(name, role, column, decoder, faults)
                by_view[at] = maps.moved(annotator, pool)
        for at, role in enumerate(roles):
            if role in ("boxes", "keypoints"):
                column = fields.values[at]
                by_view[at] = annotator.points(role, column, set(faults.skipped))
                name = fields.names[at]
                if role == "boxes":
                    _check_corners(name, column, faults)
                else:
                    joints = decoder.joints.get(name, ())
                    by_view[at] = annotator.with_sides_swapped(by_view[at], joints)
    except UnknownFrameError as error:
        raise ValueError(
            f"EXIF turns the photograph of {faults.sample(error.row)}, and nothing "
            "tells whether its annotations were made before or after that. Pass "
            "`Decode(..., annotations='stored')` if they match the pixels as they "
            "are stored, or 'upright' if they match what a viewer shows."
        ) from None

    for at, boxes_at in owners(fields, roles).items():
        _check_counts(fields, at, boxes_at, faults)
        column = fields.values[at]
        by_view[at] = [following(column, boxes) for boxes in by_view[boxes_at]]
    values = list(fields.values)
    for at, views in by_view.items():
        values[at] = recipe.pack(views)
    return fields.with_values(values)


def _check_corners(name: str, boxes: Points, faults: Faults) -> None:
    values = np.asarray(boxes.values if isinstance(boxes, Padded) else boxes)
    is_inverted = np.asarray((values[..., 2:] < values[..., :2]).any(axis=-1))
    if isinstance(boxes, Padded):
        inner = range(boxes.padding.ndim, is_inverted.ndim)
        is_inverted &= ~np.expand_dims(boxes.padding, tuple(inner))
    for row in np.unique(np.nonzero(is_inverted)[0]).tolist():
        box = values[row][is_inverted[row]][0].tolist()
        fault = ValueError(
            f"the box {box} is not (x0, y0, x1, y1). If it has a width and a height, "
            "add its corner to those"
        )
        faults.report(name, row, fault)


def _check_none_left(fields: Fields, roles: list[Role | None], faults: Faults) -> None:
    sizes = fields.values[roles.index("image")].headers.sizes
    row = next((row for row in range(len(sizes)) if row not in faults.skipped), None)
    if row is None:
        return
    size = tuple(sizes[row].tolist())
    for (name, column), role in zip(fields.items(), roles, strict=True):
        is_array = role is None and isinstance(column, np.ndarray)
        if is_array and getattr(column[row], "shape", ())[:2] == size:
            raise left_behind(name)


def _check_counts(fields: Fields, at: int, boxes_at: int, faults: Faults) -> None:
    own = fields.values[at].lengths
    boxes = fields.values[boxes_at].lengths
    for row in np.flatnonzero(own != boxes).tolist():
        fault = ValueError(f"it has {own[row]} entries for {boxes[row]} boxes")
        faults.report(fields.names[at], row, fault)


def _check_sizes(fields: Fields, roles: list[Role | None], faults: Faults) -> None:
    """Annotations describe every image field, so those must share each row's size."""
    places = [at for at, role in enumerate(roles) if role == "image"]
    sizes = np.stack([fields.values[at].headers.sizes for at in places])
    differs = (sizes != sizes[0]).any(axis=(0, 2))
    for row in np.flatnonzero(differs).tolist():
        if row in faults.skipped:
            continue
        found = sorted(set(map(tuple, sizes[:, row].tolist())))
        fault = ValueError(f"annotated images need one size, but these have {found}")
        faults.report(fields.names[places[0]], row, fault)


class _MapColumn:
    """One field of label maps, or of maps of values."""

    def __init__(
        self, name: str, role: str, column: np.ndarray, decoder: Decoder, faults: Faults
    ) -> None:
        self._name = name
        self._role = role
        self._column = column
        self._options = decoder.options
        self._blanks = decoder.blank_maps
        self._faults = faults

    def moved(self, annotator: Annotator, pool: Pool) -> list[np.ndarray]:
        """The column in each view. A row that is skipped has zeros."""
        rows = range(len(self._column))
        by_row = pool.map(partial(self._moved_row, annotator), rows)
        maps = [own or self._zeros(row) for row, own in enumerate(by_row)]
        if len(shapes := {own[0].shape[2:] for own in maps}) > 1:
            raise ValueError(
                f"The maps of {describe(self._name)} differ in their channels, with "
                f"{sorted(shapes)}. Pad that axis to one length in `preprocess`."
            )
        views = [columns.stack(view) for view in zip(*maps, strict=True)]
        if self._role == "labels":
            for view in self._options.recipe.views:
                label_fill = view.crop._traits.label_fill or 0
                dtype = maps[0][0].dtype
                fill_value("`label_fill`", label_fill, dtype, describe(self._name))
        return views

    def _moved_row(self, annotator: Annotator, row: int) -> list[LabelMap] | None:
        is_skipped = row in self._faults.skipped
        if is_skipped and self._name in self._blanks:
            return None
        options = self._options
        try:
            value = self._column[row]
            stored = read_map(self._role, value, options.max_pixels, options.exif)
            if is_skipped:
                moved = None
            else:
                moved = annotator.moved_map(row, stored, self._role)
        except (UnknownFrameError, geometry.NoFillError):  # no fault of this sample's
            raise
        except Exception as error:  # Pillow's plugins raise all kinds
            self._faults.report(self._name, row, error)
            return None
        if self._name not in self._blanks:
            self._blanks[self._name] = stored.values[:0, :0].copy()
        return moved

    def _zeros(self, row: int) -> list[LabelMap]:
        value = self._column[row]
        like = self._blanks.get(self._name)
        if like is None:  # no map of this field has been good yet
            is_decoded = isinstance(value, np.ndarray) and value.ndim > 1
            like = value if is_decoded else np.empty((0, 0), np.int32)
        channels = () if self._role == "labels" else like.shape[2:]
        sizes = [view.crop.size for view in self._options.recipe.views]
        return [np.zeros((*size, *channels), like.dtype) for size in sizes]
