"""The parts of a file that are at hand, and copying many spans out of them."""

from collections.abc import Iterable

import numpy as np
from jaxtyping import Bool, Int, UInt8

from ..._core.buffers import empty

Offsets = Int[np.ndarray, " spans"]
Stretch = tuple[int, memoryview]  # its place in the file, and its bytes


class Stretches:
    """Some stretches of a file. They may be given in any order, and may overlap.

    Attributes:
        items: The same bytes, in order and each once.
        nbytes: Their number.
    """

    def __init__(self, stretches: Iterable[Stretch] = ()) -> None:
        self.items: list[Stretch] = []
        end = 0
        for start, contents in sorted(stretches, key=lambda stretch: stretch[0]):
            repeated = max(0, end - start)
            if repeated < len(contents):
                self.items.append((start + repeated, contents[repeated:]))
                end = start + len(contents)
        self._contents = [contents for _, contents in self.items]
        self._starts = np.array([start for start, _ in self.items], np.int64)
        self._sizes = np.array([len(own) for own in self._contents], np.int64)
        self._before = np.cumsum(self._sizes) - self._sizes
        self.nbytes = int(self._sizes.sum())

    def lack(self, starts: Offsets, stops: Offsets) -> Bool[np.ndarray, " spans"]:
        """Whether any byte of each span is missing."""
        if not self.items:
            return stops > starts
        return self._count_below(stops) - self._count_below(starts) < stops - starts

    def read(self, starts: Offsets, stops: Offsets) -> UInt8[np.ndarray, " bytes"]:
        """The bytes of the spans, end to end. None may be missing."""
        sizes = stops - starts
        result = empty((int(sizes.sum()),), np.dtype(np.uint8), reuse=True)
        if len(result) == 0:
            return result
        numbers = self._number_at(starts)
        offsets = starts - self._starts[numbers]
        spans = zip(numbers.tolist(), offsets.tolist(), sizes.tolist(), strict=True)
        output = result.data
        at = 0
        for number, offset, size in spans:
            end = at + size
            while at < end:  # a span may run on into the next stretch
                piece = self._contents[number][offset : offset + end - at]
                output[at : at + len(piece)] = piece
                at += len(piece)
                number += 1
                offset = 0
        return result

    def _number_at(self, places: Offsets) -> Offsets:
        """The last stretch that starts at or before each place, or else the first."""
        return self._starts[1:].searchsorted(places, side="right")

    def _count_below(self, places: Offsets) -> Offsets:
        numbers = self._number_at(places)
        within = np.maximum(places - self._starts[numbers], 0)
        return self._before[numbers] + np.minimum(within, self._sizes[numbers])
