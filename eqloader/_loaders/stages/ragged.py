"""`Pad` and `Buckets`, and which of them holds for each field."""

from collections.abc import Callable, Collection, Mapping, Sequence
from types import MappingProxyType
from typing import Any, Literal

import equinox as eqx
import numpy as np
from jaxtyping import ArrayLike, Int, PyTree

from ..._core.batch import Padded
from ..._core.checks import flag, one_of, pad_value, whole_number
from ..._core.fields import UNKNOWN_TYPE, Fields, FieldType, describe, is_within
from ..._core.messages import few
from ..._pixels.roles import USUAL_ROLES
from ..._sequences.segments import IGNORED, LABELS
from ..._sequences.windows import PadWith
from ..._sources.base import Lengths
from ..._sources.columns import Ragged

_MAX_AXES = 64  # NumPy's limit
_FOR_EACH_BOX = [name for name, role in USUAL_ROLES.items() if role != "labels"]
_TOKENISERS_PADDING = {LABELS: IGNORED, "attention_mask": 0, "token_type_ids": 0}


class Pad(eqx.Module):
    """Pads one axis of a field to one length. The field becomes a `Padded`.

    ```python
    sentences = [{"tokens": np.arange(n)} for n in range(1, 9)]
    loader = eql.Dataloader(sentences, 4, ragged={"tokens": eql.Pad(16)})
    tokens, padding = loader.batch(None, 0).data["tokens"]
    ```

    Args:
        length: The length after padding.
        value: What to pad with. The field's dtype must hold it exactly. `"edge"`
            repeats the nearest item, and gives 0 in an empty sample. By default it is
            0, or -100 in `labels` beside `input_ids`.
        truncate: Cut a longer sample short. Without it, the batch that holds such a
            sample raises a `ValueError`.
        side: Where the padding goes, and where a longer sample is cut. With `"left"`,
            prompts end together, as generation needs.
        axis: The axis of one sample that varies, such as `1` for a spectrogram of
            `(bands, frames)`. `padding` has the shape `(batch, length)` with any axis.

    Raises:
        TypeError: If `length` or `axis` is not a whole number.
        ValueError: If `length` is below 1, or `side` is neither side.
    """

    length: int
    value: PadWith | None
    truncate: bool
    side: Literal["left", "right"] = eqx.field(static=True)
    axis: int = eqx.field(static=True)

    def __init__(
        self,
        length: int,
        value: PadWith | None = None,
        *,
        truncate: bool = False,
        side: Literal["left", "right"] = "right",
        axis: int = 0,
    ) -> None:
        self.length = whole_number("length", length)
        self.value = None if value is None else pad_value("value", value)
        self.truncate = flag("truncate", truncate)
        self.side = one_of("side", side, "left", "right")
        self.axis = whole_number("axis", axis, low=-_MAX_AXES, high=_MAX_AXES)


class Buckets(eqx.Module):
    """Batches samples of similar length together, and pads each batch to its bucket.

    A sample's bucket is the first boundary that it does not exceed. Every sample comes
    once an epoch, each bucket pads its own last batch, and the batches of all buckets
    are shuffled together. A jitted step compiles once for each bucket.

    Several fields may have `Buckets`, each with its own boundaries but equally many. A
    sample then goes to the first bucket that holds all of them.

    ```python
    sentences = [{"tokens": np.arange(n)} for n in range(1, 9)]
    loader = eql.Dataloader(sentences, 4, ragged={"tokens": eql.Buckets([4, 8])})
    widths = {batch.data["tokens"].values.shape[1] for batch in loader()}  # 4 and 8
    ```

    Args:
        boundaries: The lengths to pad to, in ascending order.
        value: As for `Pad`.
        truncate: Cut a sample that exceeds the last boundary short, in place of
            raising an error.
        lengths: The length of every sample. A store knows them. Any other source is
            read once to find them, and with `preprocess` they must be given.
        batch_sizes: The global batch size of each bucket, so that all batches can have
            about as many tokens. The loader's `batch_size` must be the largest.
        side: As for `Pad`.
        axis: As for `Pad`.

    Raises:
        ValueError: If `boundaries` is empty or does not ascend, or there is not one
            batch size for each.
    """

    boundaries: tuple[int, ...]
    value: PadWith | None
    truncate: bool
    lengths: np.ndarray | None
    batch_sizes: tuple[int, ...] | None = eqx.field(static=True)
    side: Literal["left", "right"] = eqx.field(static=True)
    axis: int = eqx.field(static=True)

    def __init__(
        self,
        boundaries: Sequence[int],
        value: PadWith | None = None,
        *,
        truncate: bool = False,
        lengths: Int[ArrayLike, " length"] | Sequence[int] | None = None,
        batch_sizes: Sequence[int] | None = None,
        side: Literal["left", "right"] = "right",
        axis: int = 0,
    ) -> None:
        self.boundaries = tuple(whole_number("boundaries", n) for n in boundaries)
        if not self.boundaries or (np.diff(self.boundaries) <= 0).any():
            raise ValueError(
                f"`boundaries` must ascend, but are {few(self.boundaries)}."
            )
        self.value = None if value is None else pad_value("value", value)
        self.truncate = flag("truncate", truncate)
        self.lengths = None if lengths is None else np.asarray(lengths)
        self.batch_sizes = _batch_sizes(batch_sizes, len(self.boundaries))
        self.side = one_of("side", side, "left", "right")
        self.axis = whole_number("axis", axis, low=-_MAX_AXES, high=_MAX_AXES)


def _batch_sizes(given: Sequence[int] | None, buckets: int) -> tuple[int, ...] | None:
    if given is None:
        return None
    if np.shape(given) != (buckets,):
        raise ValueError(
            f"`batch_sizes` needs a size for each of the {buckets} boundaries, but is "
            f"{given!r}."
        )
    return tuple(whole_number("batch_sizes", size) for size in given)


Rule = Pad | Buckets
RaggedRules = Rule | Mapping[str | int, Rule] | None


class Rules:
    """A loader's `ragged=` argument, checked.

    Args:
        ragged: The argument.
        types: Those of the fields as they come to be padded, as far as they are known.
        images: The fields that a `Decode` may take, which a bare rule leaves alone.
        masks: The same for those with a mask for each box, which are cut with it.

    Attributes:
        buckets: Those of its rules that are `Buckets`, by field. They all have the same
            number of boundaries.
    """

    def __init__(
        self,
        ragged: RaggedRules,
        types: PyTree = UNKNOWN_TYPE,
        images: Collection[str] = (),
        masks: Collection[str] = (),
        sounds: Mapping[str, FieldType] = MappingProxyType({}),
    ) -> None:
        self._types = dict(Fields.of(types).items()) | dict(sounds)
        self._images = [*images, *masks]
        self.masks = masks
        self._bare: Rule | None = None  # a rule that was given without a field's name
        self._named: dict[str, Rule] = {}
        if isinstance(ragged, Mapping):
            self._named = {str(name): rule for name, rule in ragged.items()}
            rules = self._named
        elif ragged is not None:
            self._bare = ragged
            rules = {"": ragged}
        else:
            rules = {}
        if not all(isinstance(rule, Rule) for rule in rules.values()):
            raise TypeError(
                "`ragged` must map field names to rules, as in "
                f"`{{'tokens': eql.Pad(128)}}`, but is {ragged!r}."
            )
        self.buckets = {
            n: rule for n, rule in rules.items() if isinstance(rule, Buckets)
        }
        counts = {name: len(rule.boundaries) for name, rule in self.buckets.items()}
        if len(set(counts.values())) > 1:
            raise ValueError(
                "A batch is in one bucket, so every field's `Buckets` needs the same "
                f"number of boundaries, but they have {counts}. For a field with one "
                "length in all buckets, use `Pad`."
            )

    def __bool__(self) -> bool:
        return self._bare is not None or bool(self._named)

    def batch_sizes(self, batch_size: int) -> tuple[int, ...]:
        """Each bucket's batch size, given the loader's. With no buckets, that alone."""
        rules = self.buckets.values()
        given = {rule.batch_sizes for rule in rules if rule.batch_sizes is not None}
        if not given:
            count = max((len(rule.boundaries) for rule in rules), default=1)
            return (batch_size,) * count
        if len(given) > 1:
            raise ValueError(
                "The fields' `Buckets` have different `batch_sizes`. Give them for one "
                "field, and they hold for all."
            )
        (sizes,) = given
        if batch_size != max(sizes):
            raise ValueError(
                f"With `batch_sizes={list(sizes)}`, the loader's `batch_size` must be "
                f"the largest of them, {max(sizes)}, but is {batch_size}."
            )
        return sizes

    def get(self, name: str) -> Rule | None:
        """The rule that applies to the field `name`, if that field has an axis."""
        return self._named.get(name, self._bare)

    def match(
        self, fields: Fields, varying: Callable[[], Collection[str]]
    ) -> dict[str, Rule]:
        """The rule for each of these columns that has one.

        Args:
            fields: The columns.
            varying: Finds the fields whose shapes differ between samples. A batch must
                not decide that, or batches would differ in structure.
        """
        rules = self._matched(fields, varying)
        for name, rule in rules.items():  # a tokeniser's fields keep their meaning
            key = name.rpartition(".")[2]
            if key not in _TOKENISERS_PADDING:
                continue
            is_free = rule.value is None or rule is not self._named.get(name)
            is_beside = name.removesuffix(key) + "input_ids" in fields
            if is_beside and is_free:
                rules[name] = _with_value(rule, _TOKENISERS_PADDING[key])
        return rules

    def _matched(
        self, fields: Fields, varying: Callable[[], Collection[str]]
    ) -> dict[str, Rule]:
        if self._bare is None:
            found = {  # a rule for a nested dict is that of each array in it
                name: {
                    x: rule
                    for x, own in fields.items()
                    if x == name or (is_within(x, name) and _has_length(own))
                }
                for name, rule in sorted(self._named.items())
            }
            if unknown := [name for name in found if not found[name]]:
                raise ValueError(
                    f"`ragged` names {unknown[0]!r}, but the sample has "
                    f"{few(fields.names)}."
                )
            return {x: rule for own in found.values() for x, rule in own.items()}
        fitting = [name for name, column in fields.items() if _has_length(column)]
        if len(fitting) == 1:
            return {fitting[0]: self._bare}
        ragged = [
            name for name in fitting if self._varies(name, self._bare.axis, varying)
        ]
        if not ragged:
            raise ValueError(
                "A rule on its own pads the fields whose length varies, and none of "
                f"{few(fields.names)} seems to. Name the fields, as in "
                "`ragged={'tokens': eql.Pad(128)}`."
            )
        return dict.fromkeys(ragged, self._bare)

    def _varies(
        self, name: str, axis: int, varying: Callable[[], Collection[str]]
    ) -> bool:
        if any(is_within(name, image) for image in self._images):
            return False
        kind = self._types.get(name, UNKNOWN_TYPE)
        if not isinstance(kind, FieldType) or kind == UNKNOWN_TYPE:
            return name in varying()
        boxes = getattr(self._types.get("boxes"), "shape", ())
        if name in _FOR_EACH_BOX and axis == 0 and boxes == (*kind.shape[:1], 4):
            return True  # even where every image has as many
        return -len(kind.shape) <= axis < len(kind.shape) and kind.shape[axis] is None


def _with_value(rule: Rule, value: int) -> Rule:
    return eqx.tree_at(lambda own: own.value, rule, value, is_leaf=lambda x: x is None)


def _has_length(column: Any) -> bool:
    """Whether each sample in `column` is an array with an axis that can be padded."""
    if isinstance(column, Padded):
        return False
    if isinstance(column, Ragged):
        return column.shapes is not None
    if column.dtype == object:
        return all(isinstance(item, np.ndarray) and item.ndim for item in column)
    return column.ndim > 1


def lengths_along(name: str, column: Any, axis: int) -> Lengths:
    """Each sample's length on `axis`. A plain `[]` is empty on every axis."""
    if isinstance(column, Padded) or not _has_length(column):
        raise ValueError(
            f"Cannot pad {describe(name)}: it is not an array with an axis. Turn text "
            "into tokens first, in `preprocess`."
        )
    shapes = column.shapes if isinstance(column, Ragged) else None
    if shapes is not None and -shapes.shape[1] <= axis < shapes.shape[1]:
        return shapes[:, axis].copy()
    if axis == 0:
        return np.fromiter(map(len, column), np.int64, len(column))
    lengths = np.zeros(len(column), np.int64)
    for row, item in enumerate(column):
        if -item.ndim <= axis < item.ndim:
            lengths[row] = item.shape[axis]
        elif item.shape != (0,):
            raise ValueError(
                f"Cannot pad axis {axis} of {describe(name)}, which has shape "
                f"{item.shape}. `axis` counts one sample's axes, from 0."
            )
    return lengths


def too_long(index: int, name: str, length: int, rule: Rule, limit: int) -> ValueError:
    """The error for a sample that exceeds the `limit` that `rule` pads it to."""
    if isinstance(rule, Pad):
        fix = "Pad to more, or pass `truncate=True`."
    elif limit == rule.boundaries[-1]:
        fix = "Raise the last boundary, or pass `truncate=True`."
    elif rule.lengths is not None:
        fix = (
            f"Its `lengths` say {rule.lengths[index]}. They must be those after "
            "`preprocess`, or more."
        )
    else:
        fix = "Its length had no say in its bucket: give its `Buckets` the `lengths=`."
    return ValueError(
        f"In sample {index}, {describe(name)} has length {length}, more than the "
        f"{limit} that it is padded to. {fix}"
    )


def pad_in(rule: Rule, bucket: int) -> Pad:
    """What `rule` does to a batch of this bucket."""
    if isinstance(rule, Pad):
        return rule
    length = rule.boundaries[bucket]
    truncate = rule.truncate and length == rule.boundaries[-1]
    return Pad(length, rule.value, truncate=truncate, side=rule.side, axis=rule.axis)


def pad_for(name: str, shapes: Sequence[tuple[int | None, ...]]) -> str:
    """A value for `ragged=` that holds samples of these shapes, for a message."""
    known = [shape for shape in shapes if shape not in ((), (0,))]
    by_axis = [set(sides) for sides in zip(*known, strict=False)]
    axis = next((n for n, sides in enumerate(by_axis) if len(sides) > 1), 0)
    longest = max((shape[axis] or 1 for shape in known), default=1)
    rule = f"eql.Pad({longest})" if axis == 0 else f"eql.Pad({longest}, axis={axis})"
    if not name:
        return rule
    return f"{{{name!r}: {rule}}}"
