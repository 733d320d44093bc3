"""Boxes and keypoints under an affine map, in NumPy or in JAX.

Coordinates are `(x, y)` in pixels, and the first pixel covers the square from 0 to 1.
"""

import re
from collections.abc import Iterable, Sequence
from types import ModuleType
from typing import TypeVar

import numpy as np

from .._core.batch import AnyArray, Padded
from .._core.checks import whole_number
from .._core.fields import Fields, describe
from .roles import Role, values_of

_BOX_LENGTHS = (4,)  # x0, y0, x1, y1
_KEYPOINT_LENGTHS = (2, 3)  # x, y, and perhaps a visibility
_ROUNDING = 1e-3  # pixels, by which a point on the edge may seem to leave
_LEFT = re.compile("left|(?<![a-z])l(?![a-z])")

NOT_CORNERS = (
    "is not (x0, y0, x1, y1). If it has a width and a height, add its corner to those"
)

T = TypeVar("T")
Pairs = tuple[tuple[int, ...], ...]  # of joints that change sides in a mirror


def move(
    xp: ModuleType,
    role: str,
    field: AnyArray | Padded,
    matrix: AnyArray,
    size: tuple[int, int],
) -> AnyArray:
    """Map boxes or keypoints into a new image.

    Args:
        xp: `numpy` or `jax.numpy`.
        role: `"boxes"` or `"keypoints"`.
        field: Their coordinates, on the last axis.
        matrix: The map from `(x, y, 1)` to the new `(x, y)`, with shape `(..., 2, 3)`.
            Its leading axes broadcast against those of the field.
        size: The new image's height and width.

    Returns:
        The field as floats. Boxes are clipped. In a `Padded`, whatever leaves the image
        becomes padding.
    """
    if not isinstance(field, Padded):
        moved, _ = _move(xp, role, _as_floats(xp, role, field), matrix, size)
        return moved

    values = _as_floats(xp, role, field.values)
    moved, gone = _move(xp, role, values, matrix, size)
    # An item may be a whole skeleton, which is gone once all its points are.
    first_item_axis = field.padding.ndim
    gone = gone.all(axis=tuple(range(first_item_axis, gone.ndim)))
    # Items that were padding already keep their padding value.
    item_axes = tuple(range(first_item_axis, moved.ndim))
    was_padding = xp.expand_dims(field.padding, item_axes)
    return Padded(xp.where(was_padding, values, moved), field.padding | gone)


def are_inverted(xp: ModuleType, boxes: AnyArray | Padded) -> AnyArray:
    """Whether each real box ends before it starts."""
    values = _as_floats(xp, "boxes", values_of(boxes))
    is_inverted = xp.asarray((values[..., 2:] < values[..., :2]).any(axis=-1))
    if not isinstance(boxes, Padded):
        return is_inverted
    inner = range(boxes.padding.ndim, is_inverted.ndim)
    return is_inverted & ~xp.expand_dims(boxes.padding, tuple(inner))


def _as_floats(xp: ModuleType, role: str, values: AnyArray) -> AnyArray:
    """Check the coordinates, and give them as float32 unless they are float64."""
    lengths = _BOX_LENGTHS if role == "boxes" else _KEYPOINT_LENGTHS
    if values.dtype == object:
        raise ValueError(
            f"The number of {role} varies. Pad them and what goes with them, as with "
            "`ragged=eql.Pad(100)`."
        )
    if values.ndim == 0 or values.shape[-1] not in lengths:
        raise ValueError(
            f"The last axis of {role} must have length "
            f"{' or '.join(map(str, lengths))}, but they have shape {values.shape}."
        )
    values = xp.asarray(values)
    if values.dtype == np.float64:
        return values
    return values.astype(np.float32)


def _move(
    xp: ModuleType, role: str, values: AnyArray, matrix: AnyArray, size: tuple[int, int]
) -> tuple[AnyArray, AnyArray]:
    """The moved coordinates, and whether each box or keypoint has left the image."""
    matrix = matrix.astype(values.dtype)
    if role == "boxes":
        return _move_boxes(xp, values, matrix, size)
    return _move_keypoints(xp, values, matrix, size)


def _move_boxes(
    xp: ModuleType, boxes: AnyArray, matrix: AnyArray, size: tuple[int, int]
) -> tuple[AnyArray, AnyArray]:
    height, width = size
    x0, y0, x1, y1 = (boxes[..., place] for place in range(4))
    corners = [(x0, y0), (x0, y1), (x1, y0), (x1, y1)]
    xs = xp.stack([_coordinate(matrix, 0, x, y) for x, y in corners]).clip(0, width)
    ys = xp.stack([_coordinate(matrix, 1, x, y) for x, y in corners]).clip(0, height)
    left = xs.min(axis=0)
    top = ys.min(axis=0)
    right = xs.max(axis=0)
    bottom = ys.max(axis=0)
    gone = (right <= left) | (bottom <= top)
    return xp.stack([left, top, right, bottom], axis=-1), gone


def _move_keypoints(
    xp: ModuleType, points: AnyArray, matrix: AnyArray, size: tuple[int, int]
) -> tuple[AnyArray, AnyArray]:
    height, width = size
    x = _coordinate(matrix, 0, points[..., 0], points[..., 1])
    y = _coordinate(matrix, 1, points[..., 0], points[..., 1])
    moved = [x, y]
    gone = (xp.minimum(x, y) < -_ROUNDING) | (
        xp.maximum(x - width, y - height) > _ROUNDING
    )
    if points.shape[-1] == 3:
        moved.append(xp.where(gone, 0, points[..., 2]))
    return xp.stack(moved, axis=-1), gone


def _coordinate(matrix: AnyArray, axis: int, x: AnyArray, y: AnyArray) -> AnyArray:
    """The new x (axis 0) or the new y (axis 1) of some points."""
    weights = matrix[..., axis, :]
    # Ranks are matched here, since a user may have forbidden JAX's rank promotion.
    missing_axes = x.ndim - (weights.ndim - 1)
    weights = weights[(None,) * missing_axes]
    return weights[..., 0] * x + weights[..., 1] * y + weights[..., 2]


def checked_pairs(pairs: Iterable[Sequence[int]] | None) -> Pairs | None:
    if pairs is None:
        return None
    found = [tuple(np.ravel(pair).tolist()) for pair in pairs]
    joints = [whole_number("pairs", joint, low=0) for pair in found for joint in pair]
    if any(len(pair) != 2 for pair in found) or len(set(joints)) < len(joints):
        raise ValueError(
            f"`pairs` must be as in [(1, 2), (3, 4)], with no joint twice, not {found}."
        )
    return tuple(found)


def pairs_for(given: Pairs | None, joints: Sequence[str] | None) -> Pairs | None:
    """The user's, or those whose names differ as `left_eye` and `right_eye` do."""
    if given is not None or joints is None:
        return given
    places = {name.lower(): at for at, name in enumerate(joints)}
    others = {at: _LEFT.sub(_right, name) for name, at in places.items()}
    pairs = [(at, places.get(name, at)) for at, name in others.items()]
    return tuple(pair for pair in pairs if pair[0] != pair[1]) or None


def _right(left: re.Match[str]) -> str:
    return "right" if left[0] == "left" else "r"


def with_sides_swapped(
    xp: ModuleType, field: AnyArray | Padded, pairs: Pairs | None, mirrored: AnyArray
) -> AnyArray | Padded:
    """Keypoints whose left and right joints have changed places, where `mirrored`.

    Unless `pairs` says so, a single point and points whose number varies have no sides.
    """
    values = values_of(field)
    outer = field.padding.ndim if isinstance(field, Padded) else mirrored.ndim
    may_have_sides = values.ndim >= outer + 2 and values.shape[-2] > 1
    if not (may_have_sides or (pairs and values.ndim > mirrored.ndim + 1)):
        return field
    count = values.shape[-2]
    if pairs is None or any(max(pair) >= count for pair in pairs):
        raise ValueError(
            f"A flip swaps left and right, so say which of the {count} joints change "
            "sides, counting from 0, as in `RandomFlip(pairs=[(1, 2), (3, 4)])`. If "
            "none do, pass `pairs=[]`."
        )
    order = np.arange(count)
    for left, right in pairs:
        order[[left, right]] = right, left

    def swapped(array: AnyArray) -> AnyArray:
        flags = mirrored.reshape(mirrored.shape + (1,) * (array.ndim - mirrored.ndim))
        return xp.where(flags, xp.take(array, order, axis=values.ndim - 2), array)

    if not isinstance(field, Padded):
        return swapped(values)
    flags_joints = field.padding.ndim == values.ndim - 1
    return Padded(
        swapped(values), swapped(field.padding) if flags_joints else field.padding
    )


class NoFillError(ValueError):
    """A label map has to be padded, and the user has not said with what."""


def required_fill(label_fill: T | None) -> T:
    if label_fill is None:
        raise NoFillError(
            "A label map has to be padded, and any number could be one of its classes. "
            "Give the operation the one that your loss ignores, as in `label_fill=255`."
        )
    return label_fill


def owners(fields: Fields, roles: Sequence[Role | None]) -> dict[int, int]:
    """For the place of each field that loses entries with boxes, that of the boxes."""
    boxes = [at for at, role in enumerate(roles) if role == "boxes"]
    found = {}
    for at, role in enumerate(roles):
        is_padded = isinstance(fields.values[at], Padded)
        if role == "per_box" or (role == "instances" and is_padded and boxes):
            found[at] = owner(fields.names, at, boxes)
            _check_padded_alike(fields, at, found[at])
    return found


def following(field: Padded, boxes: Padded) -> Padded:
    """`field` once its boxes have moved."""
    return Padded(field.values, field.padding | boxes.padding)


def owner(names: list[str], at: int, boxes: list[int]) -> int:
    """The only boxes, or else those beside the field, or those of the same view."""
    parent, _, last = names[at].rpartition(".")
    beside = [other for other in boxes if names[other].rpartition(".")[0] == parent]
    same_view = [other for other in boxes if names[other].endswith(f".{last}")]
    for candidates in (boxes, beside, same_view):
        if len(candidates) == 1:
            return candidates[0]
    raise ValueError(
        f"The role of {describe(names[at])} needs one field of boxes, but "
        f"there are {[names[other] for other in boxes]}. Give the boxes their role. If "
        "there are several, nest each in a dict with the fields that follow it."
    )


def _check_padded_alike(fields: Fields, at: int, boxes_at: int) -> None:
    pair = (fields.values[at], fields.values[boxes_at])
    are_padded = all(isinstance(field, Padded) for field in pair)
    if are_padded and len({field.padding.shape for field in pair}) == 1:
        return
    rules = ", ".join(f"{fields.names[n]!r}: eql.Pad(100)" for n in (boxes_at, at))
    raise ValueError(
        f"To lose the same entries as its boxes, {describe(fields.names[at])} must be "
        f"padded to the same length as they are, as in `ragged={{{rules}}}`."
    )
