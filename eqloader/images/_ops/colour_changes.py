"""The changes of colour that `ColorJitter` and the policies choose from.

Each has a DALI form, which takes an amount for each sample, and a NumPy form, which
takes one image's amount. Both take uint8 pixels.
"""

import math
from collections.abc import Callable, Iterable
from functools import partial
from typing import NamedTuple

import numpy as np

from .._kernels import kernels, to_bytes
from .base import WHITE, DaliTools, ImageFunction, Node, Pixels

_DEGREES_IN_A_TURN = 360
_LEVELS = np.arange(WHITE + 1, dtype=np.float32)
_CENTRE = np.array([[0, 0, 0], [0, 1, 0], [0, 0, 0]], np.float32)
_SMOOTH = np.array([[1, 1, 1], [1, 5, 1], [1, 1, 1]], np.float32) / 13  # as Pillow's
_TO_YIQ = np.array(
    [[0.299, 0.587, 0.114], [0.596, -0.274, -0.321], [0.211, -0.523, 0.311]]
)
_FROM_YIQ = np.linalg.inv(_TO_YIQ)

# These matrices take `(red, green, blue, 1)` to a colour.
_SAME = np.eye(3, 4)
_ONE_LEVEL = np.tile([0.0, 0, 0, 1], (3, 1))
_GREY = np.ones((3, 1)) @ _TO_YIQ[:1] @ _SAME
_CHROMA = _SAME - _GREY
_QUARTER_TURN = _FROM_YIQ @ [[0, 0, 0], [0, 0, 1], [0, -1, 0]] @ _TO_YIQ @ _SAME


def by_name(names: Iterable[str], dali: DaliTools, amount: Node) -> list[ImageFunction]:
    """The named changes by `amount`, as functions of the image."""
    return [partial(_CHANGES[name].in_dali, dali, amount) for name in names]


def in_numpy(name: str, amount: np.float32, pixels: Pixels) -> Pixels:
    return _CHANGES[name].in_numpy(amount, pixels)


def _identity(dali: DaliTools, unused: Node, image: Node) -> Node:
    return image


def _identity_in_numpy(unused: np.float32, pixels: Pixels) -> Pixels:
    return pixels


def _brightness(dali: DaliTools, factor: Node, image: Node) -> Node:
    return dali.fn.brightness(image, brightness=factor)


def _brightness_in_numpy(factor: np.float32, pixels: Pixels) -> Pixels:
    return kernels().mixed(pixels, factor * _SAME)


def _saturation(dali: DaliTools, factor: Node, image: Node) -> Node:
    return dali.to_bytes(image * factor + dali.to_grey(image) * (1 - factor))


def _saturation_in_numpy(factor: np.float32, pixels: Pixels) -> Pixels:
    return kernels().mixed(pixels, _GREY + factor * _CHROMA)


def _contrast(dali: DaliTools, factor: Node, image: Node) -> Node:
    grey = dali.to_grey(image)
    mean = dali.fn.reductions.mean(grey, dtype=dali.types.DALIDataType.FLOAT)
    return dali.to_bytes(image * factor + mean * (1 - factor))


def _contrast_in_numpy(factor: np.float32, pixels: Pixels) -> Pixels:
    shift = kernels().mean(kernels().luma(pixels)) * (1 - factor)
    return kernels().mixed(pixels, factor * _SAME + shift * _ONE_LEVEL)


def _hue(dali: DaliTools, turns: Node, image: Node) -> Node:
    return dali.fn.hue(image, hue=_DEGREES_IN_A_TURN * turns)


def _hue_in_numpy(turns: np.float32, pixels: Pixels) -> Pixels:
    cos = math.cos(math.tau * turns)
    sin = math.sin(math.tau * turns)
    return kernels().mixed(pixels, _GREY + cos * _CHROMA + sin * _QUARTER_TURN)


def _sharpness(dali: DaliTools, factor: Node, image: Node) -> Node:
    kernel = factor * _CENTRE + (1 - factor) * _SMOOTH
    if image.device == "gpu":
        kernel = kernel.gpu()
    return dali.fn.filter(image, kernel, border="clamp")


def _sharpness_in_numpy(factor: np.float32, pixels: Pixels) -> Pixels:
    return kernels().sharpened(pixels, factor * _CENTRE + (1 - factor) * _SMOOTH)


def _posterize(dali: DaliTools, kept_bits: Node, image: Node) -> Node:
    return image & dali.to_bytes(kept_bits)


def _posterize_in_numpy(kept_bits: np.float32, pixels: Pixels) -> Pixels:
    return pixels & np.uint8(kept_bits)


def _solarize(dali: DaliTools, threshold: Node, image: Node) -> Node:
    # DALI cannot branch for each pixel. Flipping all eight bits inverts a level.
    flipped_bits = dali.to_bytes((image >= threshold) * WHITE)
    return image ^ flipped_bits


def _solarize_in_numpy(threshold: np.float32, pixels: Pixels) -> Pixels:
    return pixels ^ -(pixels >= math.ceil(threshold)).view(np.uint8)


def _autocontrast(dali: DaliTools, unused: Node, image: Node) -> Node:
    low = dali.fn.reductions.min(image, axes=(0, 1), keep_dims=True)
    high = dali.fn.reductions.max(image, axes=(0, 1), keep_dims=True)
    span = high - low
    stretched = (image - low) * (255.0 / dali.math.max(span, 1.0))
    # A channel of one level has become 0. Give it that level back.
    is_flat = span == 0
    return dali.to_bytes(stretched + low * is_flat)


def _autocontrast_in_numpy(unused: np.float32, pixels: Pixels) -> Pixels:
    is_there = kernels().histograms(pixels) > 0
    return _stretched(np.broadcast_to(_LEVELS, is_there.shape), is_there, pixels)


def _equalize(dali: DaliTools, unused: Node, image: Node) -> Node:
    return dali.fn.equalize(image)


def _equalize_in_numpy(unused: np.float32, pixels: Pixels) -> Pixels:
    counts = kernels().histograms(pixels)
    return _stretched(counts.cumsum(axis=1), counts > 0, pixels)


def _stretched(ranks: np.ndarray, is_there: np.ndarray, pixels: Pixels) -> Pixels:
    """Spread the ranks of each channel's levels from black to white."""
    low = ranks.min(axis=1, keepdims=True, where=is_there, initial=ranks.max())
    span = ranks.max(axis=1, keepdims=True, where=is_there, initial=0) - low
    spread = (ranks - low) * (WHITE / np.maximum(span, 1))
    table = to_bytes(np.where(span > 0, spread, _LEVELS))
    return kernels().look_up(pixels, table, np.empty(pixels.shape, np.uint8))


class _Change(NamedTuple):
    in_dali: Callable[[DaliTools, Node, Node], Node]
    in_numpy: Callable[[np.float32, Pixels], Pixels]


_CHANGES = {
    "identity": _Change(_identity, _identity_in_numpy),
    "brightness": _Change(_brightness, _brightness_in_numpy),
    "saturation": _Change(_saturation, _saturation_in_numpy),
    "contrast": _Change(_contrast, _contrast_in_numpy),
    "hue": _Change(_hue, _hue_in_numpy),
    "sharpness": _Change(_sharpness, _sharpness_in_numpy),
    "posterize": _Change(_posterize, _posterize_in_numpy),
    "solarize": _Change(_solarize, _solarize_in_numpy),
    "autocontrast": _Change(_autocontrast, _autocontrast_in_numpy),
    "equalize": _Change(_equalize, _equalize_in_numpy),
}
