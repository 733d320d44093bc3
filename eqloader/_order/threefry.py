"""`jax.random.fold_in` for threefry keys, in NumPy, where nothing has to be compiled.

The cipher is Threefry-2x32 with 20 rounds. A test holds it to JAX's results, bit for
bit.
"""

from typing import Any

import numpy as np
from jaxtyping import ArrayLike, Int, UInt32

Word = UInt32[Any, "..."]  # a NumPy array, or a Python integer below 2**32

_WORD_BITS = 32
_WORD_MASK = 2**_WORD_BITS - 1
_PARITY = 0x1BD11BDA
_GROUPS = 5  # of four rounds each
_ROTATIONS = ((17, 29, 16, 24), (13, 15, 26, 6))  # in even groups, and in odd ones
_FEW_KEYS = 16  # up to this many, Python's integers are quicker than arrays


def fold_in(
    key: UInt32[np.ndarray, "*#shape 2"], numbers: Int[ArrayLike, "*#shape"]
) -> UInt32[np.ndarray, "*shape 2"]:
    """A new key for each key and number, which broadcast."""
    first = key[..., 0]
    second = key[..., 1]
    numbers = np.asarray(numbers).astype(np.uint32)
    triples = np.broadcast(first, second, numbers)
    if triples.size <= _FEW_KEYS:
        keys = [_encrypt(*map(int, triple)) for triple in triples]
        return np.array(keys, np.uint32).reshape(*triples.shape, 2)
    # With an axis more, no word becomes a NumPy scalar, which would warn as it wraps.
    words = _encrypt(first[..., None], second[..., None], numbers[..., None])
    return np.concatenate(words, axis=-1)


def _encrypt(first: Word, second: Word, number: Word) -> tuple[Word, Word]:
    """The block `(0, number)` under the key `(first, second)`."""
    subkeys = (first, second, first ^ second ^ _PARITY)
    left = first
    right = (second + number) & _WORD_MASK
    for group in range(1, _GROUPS + 1):
        for bits in _ROTATIONS[group % 2]:
            left = (left + right) & _WORD_MASK
            # Rotate left by `bits`.
            right = ((right << bits) & _WORD_MASK) | (right >> (_WORD_BITS - bits))
            right = right ^ left
        left = (left + subkeys[group % 3]) & _WORD_MASK
        right = (right + (subkeys[(group + 1) % 3] + group)) & _WORD_MASK
    return left, right
