"""A mask for each box: from COCO's outlines, from its run lengths, or from an array."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from jaxtyping import Bool, Float

from .._sources.columns import TEXT
from ._maps import Matrix, nearest
from ._ops.base import Size

Mask = Bool[np.ndarray, "height width"]

_MOST_SHRUNK = 1 << 10  # times fewer pixels that an image may have than its masks

# In compressed run lengths, each letter has five bits of a number, and one that says
# whether more follow. The last letter's highest bit is the sign.
_FIRST_LETTER = ord("0")
_BITS = 5
_MORE = 1 << _BITS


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
