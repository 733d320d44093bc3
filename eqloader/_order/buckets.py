"""An order in which every batch comes from one group of samples."""

from typing import Any

import equinox as eqx
import numpy as np
from jaxtyping import Int32

from . import keys
from .bijection import permute
from .idx_dataloader import Slots, seeds
from .keys import Key


class BucketOrder(eqx.Module):
    """Shuffles each bucket, cuts it into batches, and shuffles all the batches."""

    members: Int32[np.ndarray, " length"]  # the dataset's indices, bucket by bucket
    sizes: tuple[int, ...] = eqx.field(static=True)
    steps: tuple[int, ...] = eqx.field(static=True)
    batch_size: int = eqx.field(static=True)

    def __init__(self, buckets: np.ndarray, batch_size: int, drop_last: bool) -> None:
        self.members = np.argsort(buckets, kind="stable").astype(np.int32)
        self.sizes = tuple(np.bincount(buckets).tolist())
        slack = 0 if drop_last else batch_size - 1
        self.steps = tuple((size + slack) // batch_size for size in self.sizes)
        self.batch_size = batch_size
        if not any(self.steps):
            raise ValueError(
                f"`drop_last=True` leaves no batch: the buckets hold {self.sizes} "
                f"samples and `batch_size` is {batch_size}."
            )

    def __len__(self) -> int:
        return sum(self.steps)

    def slots(
        self, key: Key | None, steps: np.ndarray, shuffle: bool, seeded: bool
    ) -> Slots:
        """The slots of a column of steps."""
        epochs, numbers = np.divmod(steps, len(self))
        if key is not None and shuffle:
            order_keys = keys.derive(key, keys.BUCKETS, epochs)
        else:
            order_keys = None

        def shuffled(places: np.ndarray, length: int, tag: int, mine: Any) -> Any:
            if order_keys is None:
                return places
            return permute(keys.fold_in(order_keys[mine], tag), places, length)

        numbers = shuffled(numbers.astype(np.uint32), len(self), 0, ...)
        width = np.uint32(self.batch_size)
        members, positions = np.empty((2, len(steps), width), np.uint32)
        padding = np.empty(members.shape, bool)
        first_step = first = 0
        for bucket, (size, count) in enumerate(
            zip(self.sizes, self.steps, strict=True)
        ):
            mine = ((numbers >= first_step) & (numbers < first_step + count))[:, 0]
            if mine.any():
                places = (numbers[mine] - first_step) * width
                places = places + np.arange(width, dtype=np.uint32)
                members[mine] = first + shuffled(places % size, size, 1 + bucket, mine)
                positions[mine], padding[mine] = first + places, places >= size
            first_step, first = first_step + count, first + size
        rows = self.members[members]
        return Slots(
            np.where(padding, -1, rows),
            rows,
            seeds(key if seeded else None, epochs, positions),
        )
