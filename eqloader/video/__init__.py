"""Decoding clips of video, on the CPU. It needs the `video` extra."""

from ._decode import Decode

__all__ = ["Decode"]
