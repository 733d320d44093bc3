"""The changes of colour that `ColorJitter` and the policies choose from, in DALI.

Each takes the tools, an amount for each sample, and a uint8 RGB image.
"""

from collections.abc import Callable, Iterable
from functools import partial

import numpy as np

from .dali_tools import DaliTools, ImageFunction, Node

_DEGREES_IN_A_TURN = 360
_CENTRE = np.array([[0, 0, 0], [0, 1, 0], [0, 0, 0]], np.float32)
_SMOOTH = np.array([[1, 1, 1], [1, 5, 1], [1, 1, 1]], np.float32) / 13  # as Pillow's


def by_name(names: Iterable[str], dali: DaliTools, amount: Node) -> list[ImageFunction]:
    """The named changes by `amount`, as functions of the image."""
    return [partial(_CHANGES[name], dali, amount) for name in names]


def _identity(dali: DaliTools, unused: Node, image: Node) -> Node:
    return image


def _brightness(dali: DaliTools, factor: Node, image: Node) -> Node:
    return dali.fn.brightness(image, brightness=factor)


def _saturation(dali: DaliTools, factor: Node, image: Node) -> Node:
    return dali.to_bytes(image * factor + dali.to_grey(image) * (1 - factor))


def _contrast(dali: DaliTools, factor: Node, image: Node) -> Node:
    grey = dali.to_grey(image)
    mean = dali.fn.reductions.mean(grey, dtype=dali.types.DALIDataType.FLOAT)
    return dali.to_bytes(image * factor + mean * (1 - factor))


def _hue(dali: DaliTools, turns: Node, image: Node) -> Node:
    return dali.fn.hue(image, hue=_DEGREES_IN_A_TURN * turns)


def _sharpness(dali: DaliTools, factor: Node, image: Node) -> Node:
    kernel = factor * _CENTRE + (1 - factor) * _SMOOTH
    if image.device == "gpu":
        kernel = kernel.gpu()
    return dali.fn.filter(image, kernel, border="clamp")


def _posterize(dali: DaliTools, kept_bits: Node, image: Node) -> Node:
    return image & dali.to_bytes(kept_bits)


def _solarize(dali: DaliTools, threshold: Node, image: Node) -> Node:
    # DALI cannot branch for each pixel. Flipping all eight bits inverts a level.
    flipped_bits = dali.to_bytes((image >= threshold) * 255)
    return image ^ flipped_bits


def _autocontrast(dali: DaliTools, unused: Node, image: Node) -> Node:
    low = dali.fn.reductions.min(image, axes=(0, 1), keep_dims=True)
    high = dali.fn.reductions.max(image, axes=(0, 1), keep_dims=True)
    span = high - low
    stretched = (image - low) * (255.0 / dali.math.max(span, 1.0))
    # A channel of one level has become 0. Give it that level back.
    is_flat = span == 0
    return dali.to_bytes(stretched + low * is_flat)


def _equalize(dali: DaliTools, unused: Node, image: Node) -> Node:
    return dali.fn.equalize(image)


_CHANGES: dict[str, Callable[[DaliTools, Node, Node], Node]] = {
    "identity": _identity,
    "brightness": _brightness,
    "saturation": _saturation,
    "contrast": _contrast,
    "hue": _hue,
    "sharpness": _sharpness,
    "posterize": _posterize,
    "solarize": _solarize,
    "autocontrast": _autocontrast,
    "equalize": _equalize,
}
