"""Moving all of a chunk's maps, boxes and keypoints with its images."""

import threading
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from jaxtyping import PyTree

from .._core.batch import Padded
from .._core.buffers import empty
from .._core.checks import fill_value
from .._core.fields import Fields, describe
from .._core.pool import Pool
from .._pixels import geometry
from .._pixels.geometry import following, owner, owners
from .._pixels.roles import (
    IMAGE_ROLES,
    MAP_ROLES,
    Role,
    has_size,
    left_behind,
    values_of,
)
from ._annotator import Annotator, Points, UnknownFrameError
from ._column import ImageColumn
from ._decoder import Decoder
from ._faults import Faults
from ._field import ImageField, steps_of
from ._maps import LabelMap, draw_mask, nearest, read_map


def move_annotations(
    fields: Fields,
    roles: list[Role | None],
    decoder: Decoder,
    faults: Faults,
    pool: Pool,
) -> Fields:
    """`fields`, whose images are `ImageField`s, with the other roles moved."""
    images = {n: own for n, own in fields.items() if isinstance(own, ImageField)}
    first_name, first = next(iter(images.items()))
    if not decoder.roles.stated:
        _check_none_left(fields, roles, first.columns[0], faults)
    if set(roles) <= {*IMAGE_ROLES, None}:
        return fields
    _check_sizes(
        first_name, [c for own in images.values() for c in own.columns], faults
    )
    recipe = decoder.options.recipe
    annotator = Annotator(first.columns[0], recipe, decoder.options.annotations)
    mover = _Mover(annotator, decoder, faults, pool)

    by_view: dict[int, list[PyTree]] = {}
    boxes = [at for at, role in enumerate(roles) if role == "boxes"]
    try:
        # Maps go first, since their shapes can tell which way up the boxes are.
        for at, (name, column) in enumerate(fields.items()):
            if (role := roles[at]) in MAP_ROLES:
                is_stack = _is_stack(
                    column, first, decoder.roles.meaning(name).has_steps
                )
                move = mover.stacks_of_maps if is_stack else mover.maps
                by_view[at] = move(name, role, column)
        for at, (name, column) in enumerate(fields.items()):
            if (role := roles[at]) in ("boxes", "keypoints"):
                by_view[at] = annotator.points(role, column, set(faults.skipped))
            if role == "boxes":
                _check_corners(name, column, faults)
            elif role == "keypoints":
                joints = decoder.roles.meaning(name).joints
                by_view[at] = annotator.with_sides_swapped(by_view[at], joints)
        for at, (name, column) in enumerate(fields.items()):
            if roles[at] == "instances" and first.is_stack:
                raise ValueError(
                    f"Instance masks do not go with frames, so leave {describe(name)} "
                    "out with `select`, or make label maps of it."
                )
            if roles[at] == "instances":
                own = owner(fields.names, at, boxes)
                by_view[at] = mover.masks(
                    name, column, fields.values[own], by_view[own]
                )
    except UnknownFrameError as error:
        raise ValueError(
            f"EXIF turns the photograph of {faults.sample(error.row)}, and nothing "
            "tells whether its annotations were made before or after that. Pass "
            "`Decode(..., annotations='stored')` if they match the pixels as they "
            "are stored, or 'upright' if they match what a viewer shows."
        ) from None

    for at, boxes_at in owners(
        fields, [r if r != "instances" else None for r in roles]
    ).items():
        _check_counts(fields, at, boxes_at, faults)
        column = fields.values[at]
        by_view[at] = [following(column, own) for own in by_view[boxes_at]]
    values = list(fields.values)
    for at, views in by_view.items():
        values[at] = recipe.pack(views)
    return fields.with_values(values)


def _is_stack(
    maps: np.ndarray | Padded, image: ImageField, has_steps: bool | None
) -> bool:
    """Whether each row has a map for each frame."""
    values = values_of(maps)
    if values.dtype == object:
        is_list = isinstance(values[0], list)
        return image.is_stack and (values.ndim > 1 or is_list or bool(has_steps))
    sizes = image.columns[0].headers.sizes.tolist()
    return image.is_stack and list(values.shape[2:4]) in sizes


def _check_corners(name: str, boxes: Points, faults: Faults) -> None:
    is_inverted = geometry.are_inverted(np, boxes)
    for row in np.unique(np.nonzero(is_inverted)[0]).tolist():
        box = values_of(boxes)[row][is_inverted[row]][0].tolist()
        faults.report(name, row, ValueError(f"the box {box} {geometry.NOT_CORNERS}"))


def _check_none_left(
    fields: Fields, roles: list[Role | None], image: ImageColumn, faults: Faults
) -> None:
    sizes = image.headers.sizes
    row = next((row for row in range(len(sizes)) if row not in faults.skipped), None)
    if row is None:
        return
    size = tuple(sizes[row].tolist())
    for (name, column), role in zip(fields.items(), roles, strict=True):
        if role is None and has_size(values_of(column)[row], size):
            raise left_behind(name)


def _check_counts(fields: Fields, at: int, boxes_at: int, faults: Faults) -> None:
    own = fields.values[at].lengths
    boxes = fields.values[boxes_at].lengths
    for row in np.flatnonzero(own != boxes).tolist():
        fault = ValueError(f"it has {own[row]} entries for {boxes[row]} boxes")
        faults.report(fields.names[at], row, fault)


def _check_sizes(name: str, images: list[ImageColumn], faults: Faults) -> None:
    """Annotations describe every image field, so those must share each row's size."""
    sizes = np.stack([column.headers.sizes for column in images])
    differs = (sizes != sizes[0]).any(axis=(0, 2))
    for row in np.flatnonzero(differs).tolist():
        if row in faults.skipped:
            continue
        found = sorted(set(map(tuple, sizes[:, row].tolist())))
        fault = ValueError(f"annotated images need one size, but these have {found}")
        faults.report(name, row, fault)


class _Mover:
    """Moves columns of maps and of masks on the pool. A skipped row gets zeros."""

    def __init__(
        self, annotator: Annotator, decoder: Decoder, faults: Faults, pool: Pool
    ) -> None:
        self._annotator = annotator
        self._decoder = decoder
        self._crops = [view.crop for view in decoder.options.recipe.views]
        self._faults = faults
        self._pool = pool

    def maps(self, name: str, role: Role, column: np.ndarray) -> list[np.ndarray]:
        """A column of label maps or of maps of values, in each view."""
        lock = threading.Lock()
        views: list[np.ndarray] = []  # the first map gives them a dtype and channels
        fills = [0] * len(self._crops)
        if role == "labels":
            given = (crop._traits.label_fill for crop in self._crops)
            fills = [self._decoder.roles.label_fill(name, own) for own in given]

        def move(row: int) -> bool:
            options = self._decoder.options
            stored = read_map(role, column[row], options.max_pixels, options.exif)
            blank = np.empty((0, 0, *stored.values.shape[2:]), stored.dtype)
            self._decoder.blank_maps.setdefault(name, blank)
            if row in self._faults.skipped:
                return False
            values = self._annotator.upright_map(row, stored)
            with lock:
                views[:] = views or self._new_maps(name, len(column), blank, fills)
            _check_alike(name, blank, views[0])
            matrices = self._annotator.matrices(row)
            for view, matrix, fill in zip(views, matrices, fills, strict=True):
                nearest(values, matrix, fill, view[row])
            return True

        are_moved = self._each_row(name, move, len(column))
        if not views:
            is_decoded = isinstance(column[0], np.ndarray) and column[0].ndim > 1
            like = column[0] if is_decoded else np.empty((0, 0), np.int32)
            like = self._decoder.blank_maps.get(name, like)
            like = like if role == "values" else np.empty((0, 0), like.dtype)
            views = self._new_maps(name, len(column), like, fills)
        for view in views:
            view[~are_moved] = 0
        return views

    def stacks_of_maps(
        self, name: str, role: Role, column: np.ndarray | Padded
    ) -> list[np.ndarray | Padded]:
        by_step = [
            self.maps(name, role, own) for own in steps_of(name, column).values()
        ]
        views = [np.stack(view, axis=1) for view in zip(*by_step, strict=True)]
        return [_padded_like(column, view) for view in views]

    def masks(
        self, name: str, column: np.ndarray | Padded, boxes: Points, moved: list[Points]
    ) -> list[np.ndarray | Padded]:
        """Each box's mask, in the place of its box and with its padding."""
        shape = values_of(boxes).shape[:2]
        views = [np.zeros((*shape, *crop.size), bool) for crop in self._crops]

        def move(row: int) -> bool:
            masks = _real_items(column, row)
            places = np.arange(shape[1])[_real_places(boxes, row)]
            if len(masks) != len(places):
                raise ValueError(f"it has {len(masks)} masks for {len(places)} boxes")
            if not len(masks) or row in self._faults.skipped:
                return True
            turn, size = self._annotator.turn(row)
            for view, matrix in zip(views, self._annotator.matrices(row), strict=True):
                for place, mask in zip(places, masks, strict=True):
                    draw_mask(mask, size, matrix @ turn, view[row, place])
            return True

        self._each_row(name, move, shape[0])
        return [_padded_like(*pair) for pair in zip(moved, views, strict=True)]

    def _each_row(
        self, name: str, move: Callable[[int], bool], rows: int
    ) -> np.ndarray:
        def attempt(row: int) -> bool:
            try:
                return move(row)
            except (UnknownFrameError, geometry.NoFillError, _UnfitError):
                raise  # these are no fault of one sample's
            except Exception as error:  # Pillow's plugins raise all kinds
                self._faults.report(name, row, error)
                return False

        return np.array(self._pool.map(attempt, range(rows)))

    def _new_maps(
        self, name: str, rows: int, like: LabelMap, fills: Sequence[int | None]
    ) -> list[np.ndarray]:
        try:
            for fill in fills:
                fill_value("`label_fill`", fill or 0, like.dtype, describe(name))
        except ValueError as error:
            raise _UnfitError(*error.args) from None
        dtype = like.dtype.newbyteorder("=")
        with self._decoder.buffers.lending():
            shapes = [(rows, *crop.size, *like.shape[2:]) for crop in self._crops]
            return [empty(shape, dtype, reuse=True) for shape in shapes]


class _UnfitError(ValueError):
    """A field's maps do not fit into one batch."""


def _check_alike(name: str, blank: LabelMap, batch: np.ndarray) -> None:
    kinds = {(blank.dtype.name, blank.shape[2:]), (batch.dtype.name, batch.shape[3:])}
    if len(kinds) > 1:
        raise _UnfitError(
            f"The maps of {describe(name)} differ in their channels or dtypes, with "
            f"{sorted(kinds)}. Make them alike in `preprocess`."
        )


def _real_places(column: np.ndarray | Padded, row: int) -> np.ndarray | slice:
    return ~column.padding[row] if isinstance(column, Padded) else slice(None)


def _real_items(column: np.ndarray | Padded, row: int) -> Any:
    return values_of(column)[row][_real_places(column, row)]


def _padded_like(
    column: np.ndarray | Padded, values: np.ndarray
) -> np.ndarray | Padded:
    return Padded(values, column.padding) if isinstance(column, Padded) else values
