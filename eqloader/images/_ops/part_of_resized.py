"""What the crops that scale an image, take a part of it and pad that have in common."""

import numpy as np

from .base import Interpolation, Size, Sizes, Window
from .dali_tools import DaliTools, Node


def window_of_part(
    sizes: Sizes, resized: Sizes, first: np.ndarray, scaled: Sizes, offset: np.ndarray
) -> Window:
    """The window that does it in one resampling.

    Args:
        sizes: Those of the upright images.
        resized: Their sizes after scaling.
        first: The part's corner, in pixels of the scaled image.
        scaled: The part's size.
        offset: Its place in the output.
    """
    step = sizes / resized
    high = np.minimum((first + scaled) * step, sizes)
    return Window.around(first * step, high, step, sizes, scaled, offset)


def resized_in_dali(
    dali: DaliTools, window: Window, image: Node, interpolation: Interpolation
) -> Node:
    return dali.fn.resize(
        image,
        size=dali.fn.cast(window.scaled, dtype=dali.types.DALIDataType.FLOAT),
        roi_start=window.low,
        roi_end=window.high,
        interp_type=dali.filter_type(interpolation),
    )


def padded_in_dali(
    dali: DaliTools, window: Window, image: Node, size: Size, fill: int
) -> Node:
    return dali.fn.slice(
        image,
        start=-window.offset,
        shape=size,
        axes=(0, 1),
        out_of_bounds_policy="pad",
        fill_values=fill,
    )
