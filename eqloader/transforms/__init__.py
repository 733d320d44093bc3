"""Augmentations in JAX, for any dtype. Each is called as `t(sample, *, key)`."""

from ._geometric import (
    CenterCrop,
    RandomAffine,
    RandomCrop,
    RandomFlip,
    RandomResizedCrop,
    Resize,
)
from ._layout import ChannelsFirst, ChannelsLast
from ._mixing import CutMix, Mixup
from ._photometric import ColorJitter, Cutout, Normalize, ToFloat

__all__ = [
    "CenterCrop",
    "ChannelsFirst",
    "ChannelsLast",
    "ColorJitter",
    "CutMix",
    "Cutout",
    "Mixup",
    "Normalize",
    "RandomAffine",
    "RandomCrop",
    "RandomFlip",
    "RandomResizedCrop",
    "Resize",
    "ToFloat",
]
