"""Giving fields of varying length a static shape."""

import itertools
from collections.abc import Mapping, Sequence
from typing import Any

import equinox as eqx
import numpy as np

from .._core.batch import Padded
from .._core.buffers import empty
from .._core.checks import fill_value, flag, whole_number
from .._core.fields import (
    Fields,
    describe,
)
from .._core.pool import SERIAL
from .._sources.base import Source

_READ_AT_ONCE = 256
_EXAMPLES = 1000


class Pad(eqx.Module):
    """Pads a field's first axis to one length. The field becomes a `Padded`.

    ```python
    sentences = [{"tokens": np.arange(n)} for n in range(1, 9)]
    loader = eql.Dataloader(sentences, 4, ragged={"tokens": eql.Pad(16)})
    tokens, padding = loader.batch(None, 0).data["tokens"]
    ```

    Args:
        length: The length after padding.
        value: What to pad with.
        truncate: Cut a longer sample short, in place of raising an error.
    """

    length: int
    value: float
    truncate: bool

    def __init__(
        self, length: int, value: float = 0, *, truncate: bool = False
    ) -> None:
        self.length = whole_number("length", length)
        self.value, self.truncate = value, flag("truncate", truncate)


class Buckets(eqx.Module):
    """Batches samples of similar length together, and pads each batch to its bucket.

    A sample's bucket is the first boundary that it does not exceed. Every sample comes
    once an epoch, each bucket pads its own last batch, and the batches of all buckets
    are shuffled together. A jitted step compiles once for each bucket.

    Args:
        boundaries: The lengths to pad to, in ascending order.
        value: What to pad with.
        truncate: Cut a sample that exceeds the last boundary short, in place of
            raising an error.
        lengths: The length of every sample. A store knows them. Any other source is
            read once to find them, and with `preprocess` they must be given.
    """

    boundaries: tuple[int, ...]
    value: float
    truncate: bool
    lengths: np.ndarray | None

    def __init__(
        self,
        boundaries: Sequence[int],
        value: float = 0,
        *,
        truncate: bool = False,
        lengths: Any = None,
    ) -> None:
        self.boundaries = tuple(whole_number("boundaries", n) for n in boundaries)
        if not self.boundaries or (np.diff(self.boundaries) <= 0).any():
            raise ValueError(f"`boundaries` must ascend, but are {list(boundaries)}.")
        self.value, self.truncate = value, flag("truncate", truncate)
        self.lengths = None if lengths is None else np.asarray(lengths)


Rule = Pad | Buckets
Ragged = Rule | Mapping[str | int, Rule] | None


class Padder:
    """Applies a loader's `ragged=` argument to columns."""

    def __init__(self, ragged: Ragged) -> None:
        self._examples: dict[tuple[str, int | None], np.ndarray | None] = {}
        self._only = ragged if isinstance(ragged, Rule) else None
        named = ragged if isinstance(ragged, Mapping) else {}
        self._named = {str(name): rule for name, rule in named.items()}
        rules = [*named.values()] if isinstance(ragged, Mapping | None) else [ragged]
        if not all(isinstance(rule, Rule) for rule in rules):
            raise TypeError(
                "`ragged` must map field names to rules, as in "
                f"`{{'tokens': eql.Pad(128)}}`, but is {ragged!r}."
            )
        self.buckets = [rule for rule in rules if isinstance(rule, Buckets)]
        if len({rule.boundaries for rule in self.buckets}) > 1:
            raise ValueError("Every field's `Buckets` needs the same boundaries.")

    def _rules(self, names: list[str], values: list[Any]) -> dict[str, Rule]:
        if self._only is None:
            for name in self._named.keys() - set(names):
                raise ValueError(
                    f"`ragged` names {name!r}, but the sample has {names}."
                )
            return self._named
        fitting = [n for n, v in zip(names, values, strict=True) if _has_length(v)]
        if len(fitting) != 1:
            raise ValueError(
                f"A rule on its own needs one field with an axis, but there are "
                f"{fitting}. Name the fields, as in "
                f"`ragged={{'tokens': eql.Pad(128)}}`."
            )
        return {fitting[0]: self._only}

    def __call__(
        self, tree: Any, rows: np.ndarray, examples: Any, boundary: int = 0
    ) -> Any:
        """Pad `tree`, the columns of `rows`. `examples()` yields other such trees."""
        if self._only is None and not self._named:
            return tree
        flat = Fields.of(tree)
        names, values, structure = flat.names, flat.values, flat.structure
        for name, rule in self._rules(names, values).items():
            at = names.index(name)
            if not _has_length(values[at]):
                raise ValueError(
                    f"Cannot pad {describe(name)}: it is not an array with an "
                    "axis. Turn text into tokens first, in `preprocess`."
                )
            like = _typical(values[at])
            if not len(like):  # an empty sample's dtype and shape are often accidents
                like = self._example(name, examples, like)
            length = rule.length if isinstance(rule, Pad) else boundary
            values[at] = _pad(name, values[at], rows, rule, length, like)
        return structure.unflatten(values)

    def _example(self, name: str, examples: Any, empty: np.ndarray) -> np.ndarray:
        """Some sample's value that is not empty, looked for only once.

        What `[]` becomes says nothing of the field's type, so then the search goes on
        through the whole dataset if need be.
        """
        limit = None if (empty.shape, empty.dtype) == ((0,), float) else _EXAMPLES
        if (name, limit) not in self._examples:
            trees = (
                dict(Fields.of(tree).items())
                for tree in itertools.islice(examples(), limit)
            )
            values = (_typical(tree[name]) for tree in trees)
            self._examples[name, limit] = next((x for x in values if len(x)), None)
        return empty if (found := self._examples[name, limit]) is None else found

    def assign(self, source: Source, preprocessed: bool) -> np.ndarray:
        """The number of each sample's bucket."""
        given = [rule.lengths for rule in self.buckets if rule.lengths is not None]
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
        lengths = np.max(given or self._measure(source), axis=0)
        boundaries = self.buckets[0].boundaries
        longest = int(lengths.argmax())
        if lengths[longest] > boundaries[-1] and not any(
            r.truncate for r in self.buckets
        ):
            raise _too_long(f"Sample {longest}", lengths[longest], boundaries[-1])
        return np.searchsorted(boundaries[:-1], lengths).astype(np.int32)

    def _measure(self, source: Source) -> list[np.ndarray]:
        flat = Fields.of(source._columns(np.array([0]), SERIAL))
        names, values, _ = flat.names, flat.values, flat.structure
        found = []
        for name, rule in self._rules(names, values).items():
            if isinstance(rule, Buckets):
                known = source._lengths(name)
                found.append(_read_lengths(source, name) if known is None else known)
        return found


def _read_lengths(source: Source, name: str) -> np.ndarray:
    lengths = np.empty(len(source), np.int64)
    for first in range(0, len(source), _READ_AT_ONCE):
        rows = np.arange(first, min(first + _READ_AT_ONCE, len(source)))
        flat = Fields.of(source._columns(rows, SERIAL))
        names, values, _ = flat.names, flat.values, flat.structure
        lengths[rows] = [len(item) for item in values[names.index(name)]]
    return lengths


def _has_length(column: Any) -> bool:
    if isinstance(column, Padded):
        return False
    if column.dtype == object:
        return all(isinstance(item, np.ndarray) and item.ndim for item in column)
    return column.ndim > 1


def _typical(column: np.ndarray) -> np.ndarray:
    return next((item for item in column if len(item)), column[0])


def _pad(
    name: str,
    column: np.ndarray,
    rows: np.ndarray,
    rule: Rule,
    length: int,
    like: np.ndarray,
) -> Padded:
    field = describe(name)
    fill = fill_value("The padding value", rule.value, like.dtype, field)
    values = empty((len(column), length, *like.shape[1:]), like.dtype)
    values[...] = fill
    lengths = np.fromiter(map(len, column), np.int64, len(column))
    may_cut = rule.truncate and (isinstance(rule, Pad) or length == rule.boundaries[-1])
    if lengths.max() > length and not may_cut:
        subject = f"In sample {rows[lengths.argmax()]}, {field}"
        raise _too_long(subject, lengths.max(), length)
    for row, item in enumerate(column):
        if len(item):
            if item.shape[1:] != like.shape[1:] or item.dtype != like.dtype:
                raise ValueError(
                    f"In sample {rows[row]}, {field} is {item.dtype} with shape "
                    f"{item.shape}, and in another {like.dtype} with shape "
                    f"{like.shape}. Only the first axis may differ."
                )
            values[row, : len(item)] = item[:length]
    return Padded(values, np.arange(length) >= lengths[:, None])


def _too_long(subject: str, length: int, limit: int) -> ValueError:
    return ValueError(
        f"{subject} has length {length}, more than the {limit} that it is padded to. "
        "Pad to more, or pass `truncate=True`."
    )
