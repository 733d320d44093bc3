"""`jax.random.fold_in` for threefry keys, in NumPy, where nothing has to be compiled.

The cipher is Threefry-2x32 with 20 rounds. A test holds it to JAX's results, bit for
bit.
"""

from typing import Any

import numpy as np
from jaxtyping import ArrayLike, Int, UInt32

_WORD = 0xFFFFFFFF
_PARITY = 0x1BD11BDA
_ROTATIONS = (17, 29, 16, 24), (13, 15, 26, 6)
_FEW = 16  # Python's integers are quicker than this many elements of an array


def fold_in(
    key: UInt32[np.ndarray, "*#shape 2"], numbers: Int[ArrayLike, "*#shape"]
) -> UInt32[np.ndarray, "*shape 2"]:
    """A new key for each key and number, which broadcast."""
    parts = key[..., 0], key[..., 1], np.asarray(numbers).astype(np.uint32)
    each = np.broadcast(*parts)
    if each.size > _FEW:
        # With an axis more, none becomes a scalar, which would warn as it wraps.
        return np.concatenate(_encrypt(*(part[..., None] for part in parts)), axis=-1)
    keys = [_encrypt(*map(int, numbers)) for numbers in each]
    return np.array(keys, np.uint32).reshape(*each.shape, 2)


def _encrypt(first: Any, second: Any, number: Any) -> tuple[Any, Any]:
    """The block `(0, number)` under the key `(first, second)`."""
    subkeys = first, second, first ^ second ^ _PARITY
    left, right = first, (second + number) & _WORD
    for group in range(1, 6):
        for bits in _ROTATIONS[group % 2]:
            left = (left + right) & _WORD
            right = (((right << bits) & _WORD) | (right >> (32 - bits))) ^ left
        left = (left + subkeys[group % 3]) & _WORD
        right = (right + (subkeys[(group + 1) % 3] + group)) & _WORD
    return left, right
