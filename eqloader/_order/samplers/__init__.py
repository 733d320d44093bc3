"""The sampler protocol, and the samplers that we ship."""

from .block_shuffle import BlockShuffle
from .mixture import Mixture
from .protocol import Sampler, check_drawn, check_sampler
from .weighted import ClassBalanced, Weighted

__all__ = [
    "BlockShuffle",
    "ClassBalanced",
    "Mixture",
    "Sampler",
    "Weighted",
    "check_drawn",
    "check_sampler",
]
