"""The stage that pads fields of varying length."""

from collections.abc import Sequence

import numpy as np
from jaxtyping import Int32

from .._core.batch import Padded
from .._core.buffers import empty
from .._core.checks import fill_value
from .._core.chunk import Chunk, Stage
from .._core.fields import describe
from .._core.pool import Pool
from .._sources.columns import objects
from .examples import Examples
from .ragged import Pad, Rule, Rules, has_length, too_long


class Padder(Stage):
    """Turns each field that has a rule into a `Padded`.

    Args:
        rules: The loader's `ragged=`.
        examples: Where to look if a field is empty in every row.
        bucket_of: The number of each sample's bucket, if there are buckets.
    """

    name = "read"

    def __init__(
        self,
        rules: Rules,
        examples: Examples,
        bucket_of: Int32[np.ndarray, " length"] | None = None,
    ) -> None:
        self._rules = rules
        self._examples = examples
        self._bucket_of = bucket_of

    def __call__(self, chunk: Chunk, pool: Pool) -> Chunk:
        if not self._rules:
            return chunk
        indices = chunk.slots.to_read
        bucket_length = self._bucket_length(indices[0])
        columns = list(chunk.fields.values)
        for name, rule in self._rules.match(chunk.fields).items():
            at = chunk.fields.names.index(name)
            if not has_length(columns[at]):
                raise ValueError(
                    f"Cannot pad {describe(name)}: it is not an array with an "
                    "axis. Turn text into tokens first, in `preprocess`."
                )
            like = self._examples.typical(name, columns[at], pool)
            if chunk.blank:
                columns[at] = _emptied(columns[at], chunk.blank)
            pad = _as_pad(rule, bucket_length)
            columns[at] = _pad(describe(name), columns[at], indices, like, *pad)
        fields = chunk.fields.with_values(columns)
        return chunk._replace(fields=fields, bucket_length=bucket_length)

    def _bucket_length(self, index: int) -> int:
        if self._bucket_of is None:
            return 0
        return self._rules.buckets[0].boundaries[self._bucket_of[index]]


def _emptied(column: np.ndarray, rows: Sequence[int]) -> np.ndarray:
    """What stands in for a skipped sample may be too long for this batch."""
    values = list(column)
    for row in rows:
        values[row] = values[row][:0]
    return objects(values)


def _as_pad(rule: Rule, bucket_length: int) -> tuple[int, float, bool]:
    """The length, the value and whether to truncate, for one batch."""
    if isinstance(rule, Pad):
        return rule.length, rule.value, rule.truncate
    is_last_bucket = bucket_length == rule.boundaries[-1]
    return bucket_length, rule.value, rule.truncate and is_last_bucket


def _pad(
    field: str,
    column: np.ndarray,
    indices: np.ndarray,
    like: np.ndarray,
    length: int,
    value: float,
    truncate: bool,
) -> Padded:
    padded = empty((len(column), length, *like.shape[1:]), like.dtype)
    padded[...] = fill_value("The padding value", value, like.dtype, field)
    lengths = np.fromiter(map(len, column), np.int64, len(column))
    if lengths.max() > length and not truncate:
        subject = f"In sample {indices[lengths.argmax()]}, {field}"
        raise too_long(subject, lengths.max(), length)
    for row, item in enumerate(column):
        if len(item) == 0:
            continue
        if item.shape[1:] != like.shape[1:] or item.dtype != like.dtype:
            raise ValueError(
                f"In sample {indices[row]}, {field} is {item.dtype} with shape "
                f"{item.shape}, and in another {like.dtype} with shape "
                f"{like.shape}. Only the first axis may differ."
            )
        padded[row, : len(item)] = item[:length]
    return Padded(padded, np.arange(length) >= lengths[:, None])
