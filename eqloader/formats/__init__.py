"""Readers for the files that users have. `eqloader pack` is built on them."""

from ._pack import pack
from ._read import read

__all__ = ["pack", "read"]
