"""The usual order: every sample once an epoch."""

import numpy as np
from jaxtyping import Int32

from .._core.chunk import Slots
from .base import Basis
from .idx_dataloader import IdxDataloader, slots
from .keys import HostKey


class ShuffledOrder:
    """An `IdxDataloader`'s order, computed in NumPy with nothing to compile.

    Args:
        indexer: One without a sampler.
        shuffle: With `False` the dataset's order is kept, even with a key.
        seeded: Whether any stage needs the seeds.
    """

    def __init__(self, indexer: IdxDataloader, shuffle: bool, seeded: bool) -> None:
        self.basis = Basis(indexer.length, indexer.batch_size, indexer.drop_last)
        self._indexer = indexer
        self._shuffle = shuffle
        self._seeded = seeded

    def __len__(self) -> int:
        return len(self._indexer)

    def slots(self, key: HostKey | None, steps: Int32[np.ndarray, " steps"]) -> Slots:
        return slots(self._indexer, key, steps[:, None], self._shuffle, self._seeded)
