"""Decoding and augmenting images with DALI, on the GPU where there is one."""

from ._crop_boxes import crop_boxes
from ._crops import CenterCrop, RandomResizedCrop, Resize
from ._decode import Decode
from ._operations import (
    ChannelsFirst,
    ColorJitter,
    Custom,
    Grayscale,
    Normalize,
    RandomErasing,
    RandomFlip,
)
from ._policies import RandAugment, TrivialAugment
from ._recipe import Views

__all__ = [
    "CenterCrop",
    "ChannelsFirst",
    "ColorJitter",
    "Custom",
    "Decode",
    "Grayscale",
    "Normalize",
    "RandAugment",
    "RandomErasing",
    "RandomFlip",
    "RandomResizedCrop",
    "Resize",
    "TrivialAugment",
    "Views",
    "crop_boxes",
]
