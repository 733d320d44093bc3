"""The stages of a loader with `Buckets`."""

import functools
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
from jaxtyping import Int, Int32

from ..._core.chunk import Chunk, Stage
from ..._core.fields import describe
from ..._core.pool import SERIAL, Pool
from ..._sources.base import FOR_BATCH, Lengths, Source
from .clips import DecodeClips, with_fields
from .ragged import Buckets, Rules, lengths_along, too_long
from .reading import reading_of

_READ_AT_ONCE = 256  # samples


class _Measured(NamedTuple):
    """A field that has a say in the buckets."""

    name: str
    rule: Buckets
    lengths: Lengths


def assign_buckets(
    rules: Rules, source: Source, preprocessed: bool, clips: DecodeClips | None = None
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
    for name, rule, lengths in given or _measure(rules, source, clips):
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


def _measure(
    rules: Rules, source: Source, clips: DecodeClips | None
) -> list[_Measured]:
    pattern = FOR_BATCH._replace(clips=clips.fields if clips else ())
    stages, examples, *_ = reading_of(source, pattern)
    varying = functools.partial(examples.varying, SERIAL)

    def read(indices: np.ndarray) -> Chunk:
        return Chunk.of_samples(indices).through(stages, SERIAL)

    measured = []
    fields = read(np.array([0])).fields
    sounds = clips.lengths(fields.names) if clips else {}
    fields = with_fields(fields, dict.fromkeys(sounds, np.zeros((1, 1))))
    for name, rule in rules.match(fields, varying).items():
        if isinstance(rule, Buckets) and name in sounds:
            measured.append(_Measured(name, rule, sounds[name]()))
        elif isinstance(rule, Buckets):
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
        lengths[indices[chunk.slots.indices < 0]] = 0
    return lengths


class EnterBucket(Stage):
    """Notes a step's bucket, and keeps the slots that this process loads for that.

    Args:
        bucket_of: The number of each sample's bucket.
        rows: This process's rows in the batches of each bucket.
        in_blocks: Whether to sort a chunk's steps into `by_bucket`.
    """

    name = "read"

    def __init__(
        self,
        bucket_of: Int32[np.ndarray, " length"],
        rows: Sequence[Int[np.ndarray, " rows"]],
        in_blocks: bool,
    ) -> None:
        self._bucket_of = bucket_of
        self._rows = rows
        self._in_blocks = in_blocks

    def __call__(self, chunk: Chunk, pool: Pool) -> Chunk:
        width = len(chunk.slots.indices) // len(chunk.steps)
        buckets = self._bucket_of[chunk.slots.to_read[::width]]
        own = []
        for bucket in sorted(set(buckets.tolist())):
            (places,) = (buckets == bucket).nonzero()
            rows = (width * places[:, None] + self._rows[bucket]).ravel()
            steps = [chunk.steps[place] for place in places.tolist()]
            own.append(
                Chunk(steps, chunk.slots.at((rows,)), chunk.keyed, bucket=bucket)
            )
        return chunk._replace(by_bucket=own) if self._in_blocks else own[0]


def for_each_bucket(stages: Sequence[Sequence[Stage]]) -> list[Stage]:
    """One list of stages, from a list of the same kinds for each bucket."""
    return list(map(_ByBucket, zip(*stages, strict=True)))


class _ByBucket(Stage):
    """Runs the version of a stage that was made for each bucket in the chunk."""

    def __init__(self, versions: Sequence[Stage]) -> None:
        self._versions = versions
        self.name = versions[0].name
        self.thread = versions[0].thread

    def __call__(self, chunk: Chunk, pool: Pool) -> Chunk:
        if not chunk.by_bucket:
            return self._versions[chunk.bucket](chunk, pool)
        done = [self(own, pool) for own in chunk.by_bucket]
        nbytes = sum(own.nbytes * len(own.steps) for own in done) // len(chunk.steps)
        return chunk._replace(by_bucket=done, nbytes=nbytes)

    def close(self) -> None:
        for stage in set(self._versions):
            stage.close()
