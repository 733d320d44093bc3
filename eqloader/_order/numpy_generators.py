"""`np.random.default_rng(seed)` for many seeds, in a fifth of the time.

Most of that goes to hashing each seed. NumPy promises to keep its hash, so here it is
done for all the seeds at once.
"""

import functools
import itertools
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
from jaxtyping import UInt32, UInt64
from numpy.random.bit_generator import ISpawnableSeedSequence

_FEW = 32  # seeds, which NumPy hashes sooner
_POOL = 4  # words
_INTO_POOL = (0x43B0D7E5, 0x931E8875)  # a first constant, and the factor for the next
_OUT_OF_POOL = (0x8B51F9DD, 0x58F38DED)
_OWN_FACTOR, _OTHER_FACTOR = np.uint32(0xCA01F9DD), np.uint32(0x4973F715)

_Words = UInt32[np.ndarray, " seeds"]


def default_rngs(seeds: UInt32[np.ndarray, "seeds 2"]) -> Iterator[np.random.Generator]:
    if len(seeds) < _FEW:
        return map(np.random.default_rng, seeds)
    hashed = map(_Hashed, seeds, _states(seeds))
    return map(np.random.Generator, map(np.random.PCG64, hashed))  # pyright: ignore[reportArgumentType]


class _Hashed(ISpawnableSeedSequence):
    """`SeedSequence(seed)`, whose answer to `PCG64` is known."""

    def __init__(self, seed: np.ndarray, state: UInt64[np.ndarray, " 4"]) -> None:
        self.entropy = seed
        self._state = state

    @functools.cached_property
    def _sequence(self) -> np.random.SeedSequence:
        return np.random.SeedSequence(self.entropy)

    def generate_state(self, n_words: int, dtype: Any = np.uint32) -> np.ndarray:
        if n_words == _POOL and dtype is np.uint64:
            return self._state
        return self._sequence.generate_state(n_words, dtype)

    def spawn(self, n_children: int) -> list[Any]:
        return self._sequence.spawn(n_children)


def _states(seeds: UInt32[np.ndarray, "seeds 2"]) -> UInt64[np.ndarray, "seeds 4"]:
    scramble = _scrambler(*_INTO_POOL)
    zeros = np.zeros(len(seeds), np.uint32)
    pool = [scramble(words) for words in (*seeds.T, zeros, zeros)]
    for other, own in itertools.permutations(range(_POOL), 2):
        pool[own] = _folded(
            _OWN_FACTOR * pool[own] - _OTHER_FACTOR * scramble(pool[other])
        )
    words = np.stack(list(map(_scrambler(*_OUT_OF_POOL), 2 * pool)), axis=1)
    return words.astype("<u4", copy=False).view("<u8").astype(np.uint64, copy=False)


def _scrambler(constant: int, factor: int) -> Callable[[_Words], _Words]:
    """A hash whose constant moves on with each use."""

    def scramble(words: _Words) -> _Words:
        nonlocal constant
        words = words ^ np.uint32(constant)
        constant = constant * factor % 2**32
        return _folded(words * np.uint32(constant))

    return scramble


def _folded(words: _Words) -> _Words:
    return words ^ (words >> 16)
