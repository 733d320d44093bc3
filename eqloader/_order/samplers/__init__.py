"""The sampler protocol, and the samplers that we ship."""

from .block_shuffle import BlockShuffle
from .checks import check_drawn, check_sampler
from .class_balanced import ClassBalanced
from .mixture import Mixture
from .protocol import Sampler
from .weighted import Weighted

__all__ = [
    "BlockShuffle",
    "ClassBalanced",
    "Mixture",
    "Sampler",
    "Weighted",
    "check_drawn",
    "check_sampler",
]
