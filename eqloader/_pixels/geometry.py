"""Boxes and keypoints under an affine map, in NumPy or in JAX.

Coordinates are `(x, y)` in pixels, and the first pixel covers the square from 0 to 1.
"""

from typing import Any

import numpy as np

from .._core.batch import Padded


def move(xp: Any, role: str, field: Any, matrix: Any, size: tuple[int, int]) -> Any:
    """Map boxes or keypoints into an image of `size` by a `(..., 2, 3)` matrix.

    Boxes are clipped. In a `Padded`, whatever leaves the image becomes padding.
    """
    values = field.values if isinstance(field, Padded) else field
    widths = (4,) if role == "boxes" else (2, 3)
    if values.dtype == object or values.ndim == 0 or values.shape[-1] not in widths:
        raise ValueError(
            f"The last axis of {role} must have length "
            f"{' or '.join(map(str, widths))}, but they have shape {values.shape}. If "
            f"their number varies, pad them: `ragged={{{role!r}: eql.Pad(100)}}`."
        )
    values = xp.asarray(values)
    dtype = values.dtype if values.dtype == np.float64 else np.float32
    points, matrix = values.astype(dtype), matrix.astype(dtype)

    def coordinate(axis: int, x: Any, y: Any) -> Any:
        row = matrix[..., axis, :]
        row = row[(None,) * (x.ndim + 1 - row.ndim)]
        return row[..., 0] * x + row[..., 1] * y + row[..., 2]

    if role == "boxes":
        corners = [(points[..., x], points[..., y]) for x in (0, 2) for y in (1, 3)]
        xs, ys = (
            xp.stack([coordinate(axis, *c) for c in corners]).clip(0, size[1 - axis])
            for axis in (0, 1)
        )
        columns = [xs.min(axis=0), ys.min(axis=0), xs.max(axis=0), ys.max(axis=0)]
        gone = (columns[2] <= columns[0]) | (columns[3] <= columns[1])
    else:
        x, y = (coordinate(axis, points[..., 0], points[..., 1]) for axis in (0, 1))
        columns = [x, y, points[..., -1]][: values.shape[-1]]
        gone = (x < 0) | (x > size[1]) | (y < 0) | (y > size[0])
    moved = xp.stack(columns, axis=-1)
    if not isinstance(field, Padded):
        return moved
    # An item may be a whole skeleton, which is gone once all its points are.
    gone = gone.all(axis=tuple(range(field.padding.ndim, gone.ndim)))
    absent = field.padding[(..., *[None] * (moved.ndim - field.padding.ndim))]
    return Padded(xp.where(absent, points, moved), field.padding | gone)
