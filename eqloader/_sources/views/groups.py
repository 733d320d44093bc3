"""Dealing whole groups of samples out to the parts of a split."""

from collections.abc import Sequence

import numpy as np
from jaxtyping import Int

_Numbers = Int[np.ndarray, " samples"]  # from 0, with none left out

_LARGE_SHARE = 8  # a group is large if fewer than so many fill the smallest part


def deal_groups(
    groups: _Numbers,
    classes: _Numbers,
    sizes: Sequence[int],
    order: Int[np.ndarray, " groups"],
) -> _Numbers:
    """The part of each sample. This is part of the order that releases promise to keep.

    Each group in turn goes to the part that is furthest behind its share, in samples
    and in the group's classes. Large groups go first, so that others can even them out.

    Args:
        groups: Each sample's group.
        classes: Each sample's class.
        sizes: The number of samples that each part should have.
        order: The groups, shuffled.
    """
    is_small = np.bincount(groups)[order] * _LARGE_SHARE <= min(sizes)
    order = order[np.argsort(is_small, kind="stable")]
    totals = np.bincount(classes).tolist()

    # The classes in each group, and how many samples it has of each.
    pairs, counts = np.unique(groups * len(totals) + classes, return_counts=True)
    starts = np.searchsorted(pairs, np.arange(len(order) + 1) * len(totals)).tolist()
    contents = list(zip((pairs % len(totals)).tolist(), counts.tolist(), strict=True))

    parts = _Parts(sizes, totals)
    part_of = np.empty(len(order), np.int64)
    for done, group in enumerate(order.tolist()):
        content = contents[starts[group] : starts[group + 1]]
        part_of[group] = parts.add(content, groups_left=len(order) - done)
    return part_of[groups]


class _Parts:
    """What each part holds so far. Python's floats round alike on every machine."""

    def __init__(self, sizes: Sequence[int], totals: list[int]) -> None:
        self._length = sum(totals)
        self._totals = totals
        self._shares = [size / self._length for size in sizes]
        self._sizes = [0] * len(sizes)
        self._by_class = [[0] * len(totals) for _ in sizes]
        self._dealt = 0
        self._dealt_by_class = [0] * len(totals)

    def add(self, content: list[tuple[int, int]], groups_left: int) -> int:
        """Give a group to a part, and return that part's number."""
        size = sum(count for _, count in content)
        self._dealt += size
        for number, count in content:
            self._dealt_by_class[number] += count

        choices = range(len(self._sizes))
        if self._sizes.count(0) == groups_left:
            choices = [part for part in choices if self._sizes[part] == 0]
        part = max(choices, key=lambda part: self._need(part, content, size))

        self._sizes[part] += size
        for number, count in content:
            self._by_class[part][number] += count
        return part

    def _need(self, part: int, content: list[tuple[int, int]], size: int) -> float:
        """A rare class counts for more, and the size for as much as all the classes."""
        share = self._shares[part]
        behind = share * self._dealt - self._sizes[part]
        need = len(self._totals) * size * behind / self._length
        for number, count in content:
            behind = share * self._dealt_by_class[number] - self._by_class[part][number]
            need += count * behind / self._totals[number]
        return need
