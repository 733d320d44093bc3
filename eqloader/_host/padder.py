"""The stage that pads fields of varying length."""

import numpy as np

from .._core.batch import Padded
from .._core.buffers import empty
from .._core.checks import fill_value
from .._core.chunk import Chunk, Stage
from .._core.fields import describe
from .._core.pool import Pool
from .._sources.base import Lengths
from .examples import Examples
from .ragged import Pad
from .rules import Rules, lengths_along, pad_in, too_long


class Padder(Stage):
    """Turns each field that has a rule into a `Padded`.

    Args:
        rules: The loader's `ragged=`.
        examples: Where to look if a field is empty in every row.
    """

    name = "read"

    def __init__(self, rules: Rules, examples: Examples) -> None:
        self._rules = rules
        self._examples = examples

    def __call__(self, chunk: Chunk, pool: Pool) -> Chunk:
        if not self._rules:
            return chunk
        indices = chunk.slots.to_read
        columns = list(chunk.fields.values)
        for name, rule in self._rules.match(chunk.fields).items():
            at = chunk.fields.names.index(name)
            pad = pad_in(rule, chunk.bucket)
            lengths = lengths_along(name, columns[at], rule.axis)
            lengths[list(chunk.blank)] = 0  # what stands in for them may be too long
            longest = lengths.argmax()
            if lengths[longest] > pad.length and not pad.truncate:
                raise too_long(
                    indices[longest], name, lengths[longest], rule, pad.length
                )
            like = self._examples.typical(name, columns[at], rule.axis, pool)
            columns[at] = _pad(describe(name), columns[at], lengths, indices, like, pad)
        return chunk._replace(fields=chunk.fields.with_values(columns))


def _pad(
    field: str,
    column: np.ndarray,
    lengths: Lengths,
    indices: np.ndarray,
    like: np.ndarray,
    pad: Pad,
) -> Padded:
    if like.shape == (0,) and pad.axis not in (0, -1):
        raise ValueError(
            f"Every sample is `[]` in {field}, so its other axes are unknown. Give the "
            "empty ones a shape, as in `np.zeros((2, 0), 'int32')`."
        )
    axis = pad.axis % like.ndim
    before = like.shape[:axis]
    after = like.shape[axis + 1 :]
    values = empty((len(column), *before, pad.length, *after), like.dtype)
    values[...] = fill_value("The padding value", pad.value, like.dtype, field)

    # In these views the padded axis comes first, and the padding last.
    direction = 1 if pad.side == "right" else -1
    rows = values.swapaxes(1, axis + 1)[:, ::direction]
    other_sides = rows.shape[2:]
    length = pad.length
    is_plain = axis == 0 and direction == 1
    for row, (item, count) in enumerate(zip(column, lengths.tolist(), strict=True)):
        if count == 0:
            continue
        turned = item
        if not is_plain and item.ndim == like.ndim:
            turned = item.swapaxes(0, axis)[::direction]
        if turned.shape[1:] != other_sides or item.dtype != like.dtype:
            raise _differs(f"In sample {indices[row]}, {field}", item, like, pad.axis)
        rows[row, :count] = turned[:length]
    places = np.arange(length)[::direction]
    return Padded(values, places >= lengths[:, None])


def _differs(subject: str, item: np.ndarray, like: np.ndarray, axis: int) -> ValueError:
    if item.dtype != like.dtype:
        fix = "Give every sample one dtype."
    elif item.ndim != like.ndim:
        fix = "Give every sample the same number of axes."
    else:
        fix = f"Only axis {axis} is padded. If another one varies, pass it as `axis=`."
    return ValueError(
        f"{subject} is {item.dtype} with shape {item.shape}, and in another "
        f"{like.dtype} with shape {like.shape}. {fix}"
    )
