"""Dealing indices out to the parts of a whole, which lie end to end."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
from jaxtyping import Int

from .._core.pool import Pool
from .base import Indices
from .cuts import Cuts


class Request(NamedTuple):
    """What to ask of one part."""

    number: int
    indices: Indices  # within the part
    places: Int[np.ndarray, " rows"]  # of those samples, among all that are asked for


class Parts:
    """Parts of these lengths.

    Attributes:
        starts: Each part's first index, and then the total length.
    """

    def __init__(self, lengths: Sequence[int]) -> None:
        self.starts = np.cumsum([0, *lengths])

    def __len__(self) -> int:
        return int(self.starts[-1])

    def numbers(self, indices: Indices) -> Indices:
        """The part of each index, and `-1` for `-1`."""
        return np.searchsorted(self.starts, indices, side="right") - 1

    def group(self, indices: Indices) -> tuple[list[Request], Int[np.ndarray, " rows"]]:
        """What to ask of each part, and the order that undoes this grouping."""
        part_numbers = self.numbers(indices)
        in_part = indices - self.starts[part_numbers]
        grouping = np.argsort(part_numbers, kind="stable")
        numbers, firsts = np.unique(part_numbers[grouping], return_index=True)
        by_part = zip(numbers.tolist(), np.split(grouping, firsts[1:]), strict=False)
        requests = [Request(n, in_part[places], places) for n, places in by_part]
        return requests, np.argsort(grouping)

    def fetch(
        self,
        fetch: Callable[[int, Indices, Cuts | None], float],
        indices: Indices,
        cuts: Cuts | None,
        pool: Pool,
    ) -> float:
        """`Source._fetch`, where `fetch` does that for the part with a given number."""

        def fetch_part(request: Request) -> float:
            own_cuts = None if cuts is None else cuts.at(request.places)
            return fetch(request.number, request.indices, own_cuts)

        requests, _ = self.group(indices)
        return sum(pool.map(fetch_part, requests))
