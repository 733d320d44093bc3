"""Decoding and resampling sounds, on the CPU. It needs the `audio` extra."""

from ._decode import Decode

__all__ = ["Decode"]
