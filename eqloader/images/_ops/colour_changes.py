"""The changes of colour that `ColorJitter` and the policies choose from.

Each has a DALI form, which takes an amount for each sample, and a NumPy form, which
takes one image's amount. Both take uint8 pixels.
"""

import math
from collections.abc import Callable, Iterable
from functools import partial
from typing import NamedTuple

import numpy as np
from PIL import Image

from .base import WHITE, DaliTools, ImageFunction, Node, Pixels

_DEGREES_IN_A_TURN = 360
_LEVELS = np.arange(WHITE + 1, dtype=np.float32)
_CENTRE = np.array([[0, 0, 0], [0, 1, 0], [0, 0, 0]], np.float32)
_SMOOTH = np.array([[1, 1, 1], [1, 5, 1], [1, 1, 1]], np.float32) / 13  # as Pillow's
_TO_YIQ = np.array(
    [[0.299, 0.587, 0.114], [0.596, -0.274, -0.321], [0.211, -0.523, 0.311]]
)
_FROM_YIQ = np.linalg.inv(_TO_YIQ)


def by_name(names: Iterable[str], dali: DaliTools, amount: Node) -> list[ImageFunction]:
    """The named changes by `amount`, as functions of the image."""
    return [partial(_CHANGES[name].in_dali, dali, amount) for name in names]


def in_numpy(name: str, amount: np.float32, pixels: Pixels) -> Pixels:
    return _CHANGES[name].in_numpy(amount, pixels)


def luma(pixels: Pixels) -> Pixels:
    """That of ITU-R 601, as one channel."""
    return np.atleast_3d(np.asarray(Image.fromarray(pixels).convert("L")))


def _to_bytes(values: np.ndarray) -> np.ndarray:
    return np.rint(values).clip(0, WHITE).astype(np.uint8)


def _through(table: np.ndarray, pixels: Pixels) -> Pixels:
    """Give each level its new value."""
    return _to_bytes(table).take(pixels)


def _for_each_channel(
    table_of: Callable[[Pixels], np.ndarray], pixels: Pixels
) -> Pixels:
    channels = np.moveaxis(pixels, -1, 0)
    return np.dstack([_through(table_of(channel), channel) for channel in channels])


def _mixed(matrix: np.ndarray, pixels: Pixels) -> Pixels:
    """Multiply each colour by a matrix."""
    with_offsets = np.pad(matrix, [(0, 0), (0, 1)]).ravel().tolist()
    return np.asarray(Image.fromarray(pixels).convert("RGB", tuple(with_offsets)))


def _identity(dali: DaliTools, unused: Node, image: Node) -> Node:
    return image


def _identity_in_numpy(unused: np.float32, pixels: Pixels) -> Pixels:
    return pixels


def _brightness(dali: DaliTools, factor: Node, image: Node) -> Node:
    return dali.fn.brightness(image, brightness=factor)


def _brightness_in_numpy(factor: np.float32, pixels: Pixels) -> Pixels:
    return _through(_LEVELS * factor, pixels)


def _saturation(dali: DaliTools, factor: Node, image: Node) -> Node:
    return dali.to_bytes(image * factor + dali.to_grey(image) * (1 - factor))


def _saturation_in_numpy(factor: np.float32, pixels: Pixels) -> Pixels:
    return _mixed(factor * np.eye(3) + (1 - factor) * _TO_YIQ[0], pixels)


def _contrast(dali: DaliTools, factor: Node, image: Node) -> Node:
    grey = dali.to_grey(image)
    mean = dali.fn.reductions.mean(grey, dtype=dali.types.DALIDataType.FLOAT)
    return dali.to_bytes(image * factor + mean * (1 - factor))


def _contrast_in_numpy(factor: np.float32, pixels: Pixels) -> Pixels:
    return _through(_LEVELS * factor + luma(pixels).mean() * (1 - factor), pixels)


def _hue(dali: DaliTools, turns: Node, image: Node) -> Node:
    return dali.fn.hue(image, hue=_DEGREES_IN_A_TURN * turns)


def _hue_in_numpy(turns: np.float32, pixels: Pixels) -> Pixels:
    cos = math.cos(math.tau * turns)
    sin = math.sin(math.tau * turns)
    turn = np.array([[1, 0, 0], [0, cos, sin], [0, -sin, cos]])
    return _mixed(_FROM_YIQ @ turn @ _TO_YIQ, pixels)


def _sharpness(dali: DaliTools, factor: Node, image: Node) -> Node:
    kernel = factor * _CENTRE + (1 - factor) * _SMOOTH
    if image.device == "gpu":
        kernel = kernel.gpu()
    return dali.fn.filter(image, kernel, border="clamp")


def _sharpness_in_numpy(factor: np.float32, pixels: Pixels) -> Pixels:
    kernel = factor * _CENTRE + (1 - factor) * _SMOOTH
    around = np.pad(pixels, [(1, 1), (1, 1), (0, 0)], mode="edge").astype(np.float32)
    by_rows = around[:-2] + around[1:-1] + around[2:]
    of_nine = by_rows[:, :-2] + by_rows[:, 1:-1] + by_rows[:, 2:]
    outer = kernel[0, 0]  # all eight neighbours have this weight
    return _to_bytes(outer * of_nine + (kernel[1, 1] - outer) * pixels)


def _posterize(dali: DaliTools, kept_bits: Node, image: Node) -> Node:
    return image & dali.to_bytes(kept_bits)


def _posterize_in_numpy(kept_bits: np.float32, pixels: Pixels) -> Pixels:
    return pixels & np.uint8(kept_bits)


def _solarize(dali: DaliTools, threshold: Node, image: Node) -> Node:
    # DALI cannot branch for each pixel. Flipping all eight bits inverts a level.
    flipped_bits = dali.to_bytes((image >= threshold) * WHITE)
    return image ^ flipped_bits


def _solarize_in_numpy(threshold: np.float32, pixels: Pixels) -> Pixels:
    return _through(np.where(threshold <= _LEVELS, WHITE - _LEVELS, _LEVELS), pixels)


def _autocontrast(dali: DaliTools, unused: Node, image: Node) -> Node:
    low = dali.fn.reductions.min(image, axes=(0, 1), keep_dims=True)
    high = dali.fn.reductions.max(image, axes=(0, 1), keep_dims=True)
    span = high - low
    stretched = (image - low) * (255.0 / dali.math.max(span, 1.0))
    # A channel of one level has become 0. Give it that level back.
    is_flat = span == 0
    return dali.to_bytes(stretched + low * is_flat)


def _autocontrast_in_numpy(unused: np.float32, pixels: Pixels) -> Pixels:
    def stretching(channel: Pixels) -> np.ndarray:
        low = int(channel.min())
        span = int(channel.max()) - low
        if span == 0:
            return _LEVELS
        return (_LEVELS - low) * (WHITE / span)

    return _for_each_channel(stretching, pixels)


def _equalize(dali: DaliTools, unused: Node, image: Node) -> Node:
    return dali.fn.equalize(image)


def _equalize_in_numpy(unused: np.float32, pixels: Pixels) -> Pixels:
    def evening_out(channel: Pixels) -> np.ndarray:
        up_to = np.bincount(channel.ravel(), minlength=len(_LEVELS)).cumsum()
        darkest = up_to[channel.min()]
        if darkest == channel.size:
            return _LEVELS
        return (up_to - darkest) * (WHITE / (channel.size - darkest))

    return _for_each_channel(evening_out, pixels)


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
