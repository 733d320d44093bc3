"""Putting each sample in the bucket that its length asks for."""

from collections.abc import Callable

import numpy as np
from jaxtyping import Int, Int32

from .._core.chunk import Chunk
from .._core.pool import SERIAL
from .._sources.base import Source
from .choice import reading_stages
from .ragged import Buckets, Rules, too_long

_READ_AT_ONCE = 256  # samples


def assign_buckets(
    rules: Rules, source: Source, preprocessed: bool
) -> Int32[np.ndarray, " length"] | None:
    """The number of each sample's bucket, or `None` if no rule is a `Buckets`."""
    if not rules.buckets:
        return None
    given = [rule.lengths for rule in rules.buckets if rule.lengths is not None]
    if preprocessed and not given:
        raise ValueError(
            "`preprocess` may change a sample's length, so buckets need the final "
            "ones: pass `Buckets(..., lengths=...)`."
        )
    for lengths in given:
        if lengths.shape != (len(source),):
            raise ValueError(
                f"`lengths` has shape {lengths.shape}, but the dataset has "
                f"{len(source):,} samples."
            )
    # A sample's longest field decides.
    lengths = np.max(given or _measure(rules, source), axis=0)

    boundaries = rules.buckets[0].boundaries
    longest = int(lengths.argmax())
    may_truncate = any(rule.truncate for rule in rules.buckets)
    if lengths[longest] > boundaries[-1] and not may_truncate:
        raise too_long(f"Sample {longest}", lengths[longest], boundaries[-1])
    return np.searchsorted(boundaries[:-1], lengths).astype(np.int32)


def _measure(rules: Rules, source: Source) -> list[Int[np.ndarray, " length"]]:
    """The lengths of each field that is bucketed."""
    stages, _ = reading_stages(source)

    def read(indices: np.ndarray) -> Chunk:
        chunk = Chunk.of_samples(indices)
        for stage in stages:
            chunk = stage(chunk, SERIAL)
        return chunk

    measured = []
    for name, rule in rules.match(read(np.array([0])).fields).items():
        if isinstance(rule, Buckets):
            lengths = source._lengths(name)
            if lengths is None:
                lengths = _read_lengths(read, len(source), name)
            measured.append(lengths)
    return measured


def _read_lengths(
    read: Callable[[np.ndarray], Chunk], count: int, name: str
) -> Int[np.ndarray, " length"]:
    lengths = np.empty(count, np.int64)
    for first in range(0, count, _READ_AT_ONCE):
        indices = np.arange(first, min(first + _READ_AT_ONCE, count))
        chunk = read(indices)
        lengths[indices] = [len(value) for value in chunk.fields[name]]
        lengths[indices[list(chunk.blank)]] = 0
    return lengths
