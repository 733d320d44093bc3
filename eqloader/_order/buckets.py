"""An order in which every batch comes from one group of samples."""

import equinox as eqx
import jax.numpy as jnp
import jax.random as jr
import numpy as np
from jaxtyping import Array, Int32, PRNGKeyArray

from . import keys
from .bijection import permute
from .loader import Slots, seeds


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

    def slots(self, key: PRNGKeyArray | None, step: Array, shuffle: bool) -> Slots:
        """The slots of one step."""
        epoch, number = jnp.divmod(step, len(self))

        def shuffled(places: Array, length: int, tag: int) -> Array:
            if key is None or not shuffle:
                return places
            order_key = jr.fold_in(keys.derive(key, keys.BUCKETS, epoch), tag)
            return permute(order_key, places, length)

        number = shuffled(number.astype(jnp.uint32), len(self), 0)
        width = np.uint32(self.batch_size)
        members = positions = jnp.zeros(self.batch_size, jnp.uint32)
        padding = jnp.zeros(self.batch_size, bool)
        first_step = first = np.uint32(0)
        for bucket, (size, steps) in enumerate(
            zip(self.sizes, self.steps, strict=True)
        ):
            if steps:  # a later bucket overwrites this one's, if the step is its own
                mine = number >= first_step
                places = (number - first_step) * width + np.arange(width, dtype="u4")
                drawn = shuffled(places % np.uint32(size), size, 1 + bucket)
                members = jnp.where(mine, first + drawn, members)
                positions = jnp.where(mine, first + places, positions)
                padding = jnp.where(mine, places >= np.uint32(size), padding)
            first_step, first = first_step + np.uint32(steps), first + np.uint32(size)
        rows = jnp.asarray(self.members)[members]
        return Slots(jnp.where(padding, -1, rows), rows, seeds(key, epoch, positions))
