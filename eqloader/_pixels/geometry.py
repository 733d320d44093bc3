"""Boxes and keypoints under an affine map, in NumPy or in JAX.

Coordinates are `(x, y)` in pixels, and the first pixel covers the square from 0 to 1.
"""

from types import ModuleType

import numpy as np

from .._core.batch import AnyArray, Padded

_BOX_LENGTHS = (4,)  # x0, y0, x1, y1
_KEYPOINT_LENGTHS = (2, 3)  # x, y, and perhaps a value such as visibility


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


def _as_floats(xp: ModuleType, role: str, values: AnyArray) -> AnyArray:
    """Check the coordinates, and give them as float32 unless they are float64."""
    lengths = _BOX_LENGTHS if role == "boxes" else _KEYPOINT_LENGTHS
    if values.dtype == object or values.ndim == 0 or values.shape[-1] not in lengths:
        raise ValueError(
            f"The last axis of {role} must have length "
            f"{' or '.join(map(str, lengths))}, but they have shape {values.shape}. If "
            f"their number varies, pad them: `ragged={{{role!r}: eql.Pad(100)}}`."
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
    if points.shape[-1] == 3:
        moved.append(points[..., 2])
    gone = (x < 0) | (x > width) | (y < 0) | (y > height)
    return xp.stack(moved, axis=-1), gone


def _coordinate(matrix: AnyArray, axis: int, x: AnyArray, y: AnyArray) -> AnyArray:
    """The new x (axis 0) or the new y (axis 1) of some points."""
    weights = matrix[..., axis, :]
    # Ranks are matched here, since a user may have forbidden JAX's rank promotion.
    missing_axes = x.ndim - (weights.ndim - 1)
    weights = weights[(None,) * missing_axes]
    return weights[..., 0] * x + weights[..., 1] * y + weights[..., 2]
