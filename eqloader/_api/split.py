"""Dealing a dataset's samples out at random, into subsets."""

import itertools
import math
from collections.abc import Iterable, Iterator, Sequence
from fractions import Fraction
from typing import Any, cast

import jax.numpy as jnp
import jax.random as jr
import numpy as np
from jaxtyping import Int, PRNGKeyArray, Shaped
from numpy.typing import ArrayLike

from .._core.checks import has_fractions
from .._core.messages import few
from .._core.numbering import Numbers, numbered, numbered_rows
from .._order import keys
from .._order.idx_dataloader import IdxDataloader, slots
from .._sequences.overlaps import parts_overlap
from .._sequences.series import column_of, field_names
from .._sources.adapters.foreign import Data
from .._sources.base import Source
from .._sources.meanings import may_overlap
from .._sources.views.renumbered import Subset
from .as_source import as_source

_LARGE_SHARE = 8  # a group is large if fewer than so many fill the smallest part
_Order = Int[np.ndarray, " samples"]  # every index once
_Labels = Shaped[np.ndarray, " samples"]
_Content = Sequence[tuple[int, int]]  # a group's classes, with its samples of each

_PHASE_TAG = 1  # folded into the key, to keep the classes' phases apart from the order
_MOST_ON_HOST = 1 << 15  # samples. For more, compiling the order can pay.
_WORD_VALUES = 2**32
_WORDS = {"stratify": ("class", "classes"), "groups": ("group", "groups")}


def deal_groups(
    groups: Numbers,
    classes: Numbers | None,
    sizes: Sequence[int],
    order: Int[np.ndarray, " groups"],
) -> Numbers:
    """The part of each sample. This is part of the order that releases promise to keep.

    Each group in turn goes to the part that is furthest behind its share, in samples
    and in the group's classes. Large groups go first, so that others can even them out.

    Args:
        groups: Each sample's group.
        classes: Each sample's class, if they count.
        sizes: The number of samples that each part should have.
        order: The groups, shuffled.
    """
    counts = np.bincount(groups)
    is_small = counts[order] * _LARGE_SHARE <= min(sizes)
    order = order[np.argsort(is_small, kind="stable")]
    totals, contents = [len(groups)], itertools.repeat(())
    if classes is not None:
        totals = np.bincount(classes).tolist()
        contents = _contents(groups, classes, order)
    part_of = np.empty(len(order), np.int64)
    part_of[order] = list(_deal(counts[order].tolist(), contents, sizes, totals))
    return part_of[groups]


def _contents(
    groups: Numbers, classes: Numbers, order: Int[np.ndarray, " groups"]
) -> Iterator[_Content]:
    kinds = classes.max() + 1
    turns = np.argsort(order)
    pairs, counts = np.unique(turns[groups] * kinds + classes, return_counts=True)
    items = zip((pairs % kinds).tolist(), counts.tolist(), strict=True)
    for count in np.bincount(pairs // kinds).tolist():
        yield list(itertools.islice(items, count))


def _deal(
    group_sizes: list[int],
    contents: Iterable[_Content],
    sizes: Sequence[int],
    totals: list[int],
) -> Iterator[int]:
    """Each group's part. Python's floats round alike on every machine."""
    length, kinds, parts = sum(totals), len(totals), len(sizes)
    choices = [(part, size / length) for part, size in enumerate(sizes)]
    held, dealt = [0] * len(sizes), 0
    held_by_class, dealt_by_class = [[0] * kinds for _ in sizes], [0] * kinds
    lowest = -math.inf
    groups_left = range(len(group_sizes), 0, -1)
    for left, size, content in zip(groups_left, group_sizes, contents, strict=False):
        dealt += size
        if content:  # even a loop over nothing shows, with a million groups
            for kind, count in content:
                dealt_by_class[kind] += count
        if left <= parts and held.count(0) == left:
            choices = [(part, share) for part, share in choices if not held[part]]

        best, most = 0, lowest
        for part, share in choices:
            # A rare class counts for more, and the size for as much as all the classes.
            need = kinds * size * (share * dealt - held[part]) / length
            if content:
                for kind, count in content:
                    behind = share * dealt_by_class[kind] - held_by_class[part][kind]
                    need += count * behind / totals[kind]
            if need > most:
                best, most = part, need

        held[best] += size
        if content:
            for kind, count in content:
                held_by_class[best][kind] += count
        yield best


def split(
    data: Data,
    sizes: Sequence[float],
    *,
    key: PRNGKeyArray,
    stratify: str | int | ArrayLike | None = None,
    groups: str | int | Sequence[str] | ArrayLike | None = None,
) -> list[Subset]:
    """Deal the samples out at random, into disjoint views that cover the dataset.

    The same key gives the same parts on every machine. Each keeps the dataset's order.

    ```python
    data = {"x": np.arange(100), "label": np.arange(100) % 4}
    train, val = eql.split(data, [0.8, 0.2], key=jax.random.key(0), stratify="label")
    ```

    Args:
        data: Anything that a loader takes.
        sizes: Fractions that sum to 1, or counts that sum to the length.
        key: Decides which sample goes where.
        stratify: A field's name or position, or each sample's class. Every part then
            has close to the whole dataset's mix of classes.
        groups: A field's name or position, a list of names, or each sample's group,
            such as its patient. A group is never divided, so `sizes` and `stratify`
            are then met only as nearly as whole groups allow.

    Returns:
        One view for each of `sizes`, with no copy of the data.

    Raises:
        ValueError: If `sizes` do not add up or leave a part empty, if `stratify` or
            `groups` does not give one value for each sample, if there are fewer
            groups than parts, or if the parts would get windows that overlap.
        KeyError: If `stratify` or `groups` names no field.
    """
    source = as_source(data)
    ends = _part_ends(sizes, len(source))
    key = keys.derive(keys.checked(key), keys.SPLIT, 0)
    labels = None if stratify is None else _labels(source, "stratify", stratify)
    if groups is not None:
        part_of = _by_groups(_labels(source, "groups", groups), labels, ends, key)
        parts = [np.flatnonzero(part_of == number) for number in range(len(ends))]
    else:
        order = _shuffled(len(source), key)
        if labels is not None:
            order = _spread(order, labels[order], jr.fold_in(key, _PHASE_TAG))
        parts = [np.sort(part) for part in np.split(order, ends[:-1])]
    _check_nothing_shared(source, parts, has_groups=groups is not None)
    return [Subset(source, part) for part in parts]


def _check_nothing_shared(
    source: Source, parts: list[np.ndarray], has_groups: bool
) -> None:
    """Where windows no longer know their places, the user's groups are trusted."""
    if not may_overlap(source._info.meanings):
        return
    part_of = np.repeat(np.arange(len(parts)), list(map(len, parts)))
    if parts_overlap(source, np.concatenate(parts), part_of, not has_groups):
        raise ValueError(
            "These windows overlap, so the parts would share items, and a test would "
            "see the training data. Divide the data first, and take the windows of "
            "each part: `eql.subset(data, slice(n))` for a stretch of time, or "
            "`eql.split(data, ..., groups=...)` for whole series. Or pass each "
            "window's series here, as `groups=`."
        )


def _part_ends(sizes: Sequence[float], length: int) -> Int[np.ndarray, " parts"]:
    """Where each part ends in the shuffled order."""
    numbers = np.asarray(sizes)
    if not _add_up(numbers, length):
        raise ValueError(
            f"`sizes` must be fractions that sum to 1, or counts that sum to {length}, "
            f"but are {few(np.ravel(sizes).tolist())}."
        )
    # Add the sizes exactly as they are written, so that [0.7, 0.2, 0.1] and [0.9, 0.1]
    # have the same last part. In floating point, 0.7 + 0.2 is not 0.9.
    exact = [Fraction(str(number)) for number in numbers]
    total = sum(exact)
    running_totals = itertools.accumulate(exact)
    ends = np.array([round(length * so_far / total) for so_far in running_totals])
    if (np.diff(ends, prepend=0) <= 0).any():
        raise ValueError(
            f"The sizes {few(numbers.tolist())} leave a part of {length} samples empty."
        )
    return ends


def _add_up(sizes: np.ndarray, length: int) -> bool:
    total = sizes.sum()
    if sizes.ndim != 1:
        return False
    if sizes.dtype.kind in "iu":
        return total == length
    return sizes.dtype.kind == "f" and math.isclose(total, 1)


def _shuffled(length: int, key: PRNGKeyArray) -> _Order:
    """The one batch of a loader whose batch is the whole dataset."""
    indexer = IdxDataloader(length, length)
    if length > _MOST_ON_HOST:
        return np.asarray(indexer(key)[0][0])
    step = np.zeros((1, 1), np.int32)
    return slots(indexer, keys.host_key(key), step, seeded=False).indices[0]


def _labels(source: Source, name: str, given: str | int | ArrayLike) -> _Labels:
    """What the argument `name` says of each sample."""
    if _are_fields(given, source):
        return numbered_rows([_labels(source, name, x) for x in cast(Any, given)])
    labels = column_of(source, given)
    one, several = _WORDS[name]
    if labels.shape != (len(source),):
        raise ValueError(
            f"`{name}` needs one {one} for each of the {len(source):,} samples, but "
            f"has shape {labels.shape}."
        )
    if has_fractions(labels):
        raise ValueError(
            f"`{name}` holds fractions or NaN, which are not {several}. Cut them into "
            "bins first, with `np.digitize`."
        )
    if labels.dtype == object and set(map(type, labels.tolist())) != {str}:
        for index, label in enumerate(labels):
            if isinstance(label, np.ndarray | list):
                raise ValueError(
                    f"`{name}` needs one {one} for each sample, but sample {index} has "
                    "a list. Pass an array with one of each sample's."
                )
            if label is None or (isinstance(label, float) and math.isnan(label)):
                raise ValueError(
                    f"`{name}` has no {one} for sample {index}. Fill it in, or leave "
                    "the sample out."
                )
    return labels


def _are_fields(given: object, source: Source) -> bool:
    is_list = isinstance(given, list | tuple) and 0 < len(given) < len(source)
    return (
        is_list
        and all(isinstance(own, str) for own in cast(Any, given))
        and (set(cast(Any, given)) <= set(field_names(source)))
    )


def _by_groups(
    groups: _Labels,
    labels: _Labels | None,
    ends: Int[np.ndarray, " parts"],
    key: PRNGKeyArray,
) -> Int[np.ndarray, " samples"]:
    """The number of each sample's part."""
    numbers = numbered(groups)
    count = int(numbers.max()) + 1
    if count < len(ends):
        raise ValueError(
            f"There are {len(ends)} parts, but only {count} groups to fill "
            "them. Ask for fewer parts."
        )
    classes = None if labels is None else numbered(labels)
    sizes = np.diff(ends, prepend=0).tolist()
    return deal_groups(numbers, classes, sizes, _shuffled(count, key))


def _spread(order: _Order, labels: _Labels, key: PRNGKeyArray) -> _Order:
    """Reorder so that any stretch of the order has close to the whole's mix of classes.

    The `n` samples of a class get evenly spaced positions between 0 and 1, from a
    random phase of that class's own. All the samples are then sorted by position.
    """
    classes = numbered(labels)
    counts = np.bincount(classes)
    by_class = order[np.argsort(classes, kind="stable")]
    class_starts = np.cumsum(counts) - counts
    rank_in_class = np.arange(len(order)) - np.repeat(class_starts, counts)

    words = keys.random_words(key, jnp.arange(len(counts), dtype="uint32"))
    phases = np.asarray(words)[:, 0] / _WORD_VALUES
    positions = (rank_in_class + np.repeat(phases, counts)) / np.repeat(counts, counts)
    return by_class[np.argsort(positions, kind="stable")]
