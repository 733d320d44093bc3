"""The stage that pads fields of varying length."""

import functools
import math

import numpy as np

from ..._core.batch import Padded
from ..._core.buffers import Buffers, empty
from ..._core.checks import fill_value
from ..._core.chunk import Chunk, Stage
from ..._core.fields import describe
from ..._core.pool import Pool
from ..._sources.base import Lengths
from ..._sources.columns import Ragged, as_array, objects
from ..._sources.gather import slide
from .examples import Examples
from .ragged import Pad, Rules, lengths_along, pad_in, too_long

# Items in a row. In a longer one, reading the padding costs too much.
_MOST_SLID = 1024
_SLID_AT_ONCE = 1 << 18  # items, which then stay in the cache


class Padder(Stage):
    """Turns each field that has a rule into a `Padded`, and any other into an array.

    Args:
        rules: The loader's `ragged=`.
        examples: Where to look if a field is empty in every row.
    """

    name = "read"

    def __init__(self, rules: Rules, examples: Examples) -> None:
        self._rules = rules
        self._examples = examples
        self._buffers = Buffers()
        self._pads: dict[tuple[str, int], Pad] = {}  # a module is slow to make

    def __call__(self, chunk: Chunk, pool: Pool) -> Chunk:
        indices = chunk.slots.to_read
        columns = list(chunk.fields.values)
        varying = functools.partial(self._examples.varying, pool)
        rules = self._rules.match(chunk.fields, varying) if self._rules else {}
        for at, name in enumerate(chunk.fields.names):
            if (rule := rules.get(name)) is None:
                continue
            if (pad := self._pads.get((name, chunk.bucket))) is None:
                pad = self._pads[name, chunk.bucket] = pad_in(rule, chunk.bucket)
            lengths = lengths_along(name, columns[at], rule.axis)
            if chunk.skipped:  # what stands in for them may be too long
                is_padding = chunk.slots.indices < 0
                lengths[is_padding] = np.minimum(lengths[is_padding], pad.length)
            longest = lengths.argmax()
            if lengths[longest] > pad.length and not pad.truncate:
                raise too_long(
                    indices[longest], name, lengths[longest], rule, pad.length
                )
            if lengths[longest] > pad.length:
                for own, mask_name in enumerate(chunk.fields.names):
                    if mask_name in self._rules.masks and mask_name not in rules:
                        columns[own] = _cut_alike(columns[own], lengths, pad)
            like = self._examples.typical(name, columns[at], rule.axis, pool)
            with self._buffers.lending():
                field = describe(name)
                columns[at] = _pad(field, columns[at], lengths, indices, like, pad)
            if pad.value == "edge":
                _repeat_edges(columns[at], pad)
        return chunk._replace(fields=chunk.fields.with_values(map(as_array, columns)))


def _cut_alike(masks: np.ndarray | Ragged, boxes: Lengths, pad: Pad) -> np.ndarray:
    """Instance masks, without those of the boxes that `pad` cuts off."""
    kept = slice(pad.length) if pad.side == "right" else slice(-pad.length, None)
    pairs = zip(as_array(masks), boxes, strict=True)
    return objects([own[kept] if len(own) == count else own for own, count in pairs])


def _pad(
    field: str,
    column: np.ndarray | Ragged,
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
    value = 0 if pad.value is None or pad.value == "edge" else pad.value
    fill = fill_value("The padding value", value, like.dtype, field)
    direction = 1 if pad.side == "right" else -1
    # Narrow integers are compared several times as fast.
    narrow = np.min_scalar_type(pad.length)
    kept = np.minimum(lengths, pad.length)
    places = np.arange(pad.length, dtype=narrow)[::direction]
    padding = empty((len(column), pad.length), np.dtype(bool), reuse=True)
    np.greater_equal(places, kept.astype(narrow)[:, None], out=padding)
    if axis == 0 and isinstance(column, Ragged) and _is_like(column, like):
        return Padded(_from_spans(column, kept, padding, after, fill, pad), padding)

    values = empty((len(column), *before, pad.length, *after), like.dtype, reuse=True)
    values[...] = fill
    # In these views the padded axis comes first, and the padding last.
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
    return Padded(values, padding)


def _repeat_edges(padded: Padded, pad: Pad) -> None:
    direction = 1 if pad.side == "right" else -1
    axis = pad.axis % (padded.values.ndim - 1)
    rows = padded.values.swapaxes(1, axis + 1)[:, ::direction]
    edges = rows[np.arange(len(rows)), padded.lengths - 1, None]
    flags = padded.padding[:, ::direction]
    np.copyto(rows, edges, where=flags.reshape(flags.shape + (1,) * (rows.ndim - 2)))


def _is_like(column: Ragged, like: np.ndarray) -> bool:
    shapes = np.asarray(column.shapes)
    is_alike = column.values.dtype == like.dtype and shapes.shape[1] == like.ndim
    return is_alike and bool((shapes[:, 1:] == like.shape[1:]).all())


def _from_spans(
    column: Ragged,
    kept: Lengths,
    padding: np.ndarray,
    item_shape: tuple[int, ...],
    fill: np.ndarray,
    pad: Pad,
) -> np.ndarray:
    """The padded values, with no Python for each row."""
    item_size = math.prod(item_shape)
    row_size = pad.length * item_size
    is_right = pad.side == "right"
    values = empty((len(column), pad.length, *item_shape), fill.dtype, reuse=True)
    if not 0 < row_size <= min(_MOST_SLID, len(column.values)):
        values[...] = fill
        rows = np.arange(len(column))
    else:  # each row is read whole, with whatever lies beside its value
        firsts = column.starts if is_right else column.stops - row_size
        inside = np.clip(firsts, 0, len(column.values) - row_size)
        windows = slide(column.values, row_size)
        is_padding = padding.reshape(padding.shape + (1,) * len(item_shape))
        step = _SLID_AT_ONCE // row_size
        for own in (slice(n, n + step) for n in range(0, len(column), step)):
            read = windows[inside[own]].reshape(values[own].shape)
            if values.dtype.kind in "iu" and fill == 0:  # twice as fast
                np.multiply(read, ~is_padding[own], out=values[own])
            else:
                values[own] = read
                np.copyto(values[own], fill, where=is_padding[own])
        rows = np.flatnonzero(inside != firsts)
    if len(rows):
        own = column[rows]
        sizes = kept[rows] * item_size
        starts = own.starts if is_right else own.stops - sizes
        items = Ragged("ragged", column.values, starts, starts + sizes).packed()
        is_real = np.zeros_like(padding)
        is_real[rows] = ~padding[rows]
        values[is_real] = items.reshape(kept[rows].sum(), *item_shape)
    return values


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
