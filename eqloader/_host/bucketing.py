"""Putting each sample in the bucket that its lengths ask for."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from jaxtyping import Int32

from .._core.chunk import Chunk
from .._core.fields import describe
from .._core.pool import SERIAL
from .._sources.base import Lengths, Source
from .choice import reading_stages
from .ragged import Buckets
from .rules import Rules, lengths_along, too_long

_READ_AT_ONCE = 256  # samples


class _Measured(NamedTuple):
    """A field that has a say in the buckets."""

    name: str
    rule: Buckets
    lengths: Lengths


def assign_buckets(
    rules: Rules, source: Source, preprocessed: bool
) -> Int32[np.ndarray, " length"] | None:
    """The number of each sample's bucket, or `None` if no rule is a `Buckets`.

    It is the first that holds all its fields. If some rules have `lengths`, they alone
    decide, and nothing is read.
    """
    if not rules.buckets:
        return None
    given = _given(rules, len(source))
    if preprocessed and not given:
        raise ValueError(
            "`preprocess` may change a sample's length, so buckets need the final "
            "ones: pass `Buckets(..., lengths=...)`."
        )
    # Given lengths may be those of another field, which is the one to be cut.
    any_may_be_cut = given and any(rule.truncate for rule in rules.buckets.values())
    bucket_of = np.zeros(len(source), np.int32)
    for name, rule, lengths in given or _measure(rules, source):
        longest = int(lengths.argmax())
        limit = rule.boundaries[-1]
        if lengths[longest] > limit and not (rule.truncate or any_may_be_cut):
            raise too_long(longest, name, lengths[longest], rule, limit)
        needed = np.searchsorted(rule.boundaries[:-1], lengths)
        np.maximum(bucket_of, needed, out=bucket_of)
    return bucket_of


def _given(rules: Rules, count: int) -> list[_Measured]:
    given = []
    for name, rule in rules.buckets.items():
        if rule.lengths is None:
            continue
        if rule.lengths.shape != (count,):
            raise ValueError(
                f"The `lengths` of {describe(name)} have shape {rule.lengths.shape}, "
                f"but the dataset has {count:,} samples. Give one for each, after any "
                "split or subset."
            )
        given.append(_Measured(name, rule, rule.lengths))
    return given


def _measure(rules: Rules, source: Source) -> list[_Measured]:
    stages, _ = reading_stages(source)

    def read(indices: np.ndarray) -> Chunk:
        return Chunk.of_samples(indices).through(stages, SERIAL)

    measured = []
    for name, rule in rules.match(read(np.array([0])).fields).items():
        if isinstance(rule, Buckets):
            lengths = source._lengths(name, 0) if rule.axis == 0 else None
            if lengths is None:
                lengths = _read_lengths(read, len(source), name, rule.axis)
            measured.append(_Measured(name, rule, lengths))
    return measured


def _read_lengths(
    read: Callable[[np.ndarray], Chunk], count: int, name: str, axis: int
) -> Lengths:
    lengths = np.empty(count, np.int64)
    for first in range(0, count, _READ_AT_ONCE):
        indices = np.arange(first, min(first + _READ_AT_ONCE, count))
        chunk = read(indices)
        lengths[indices] = lengths_along(name, chunk.fields[name], axis)
        lengths[indices[list(chunk.blank)]] = 0
    return lengths
