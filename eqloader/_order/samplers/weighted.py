"""Drawing samples in proportion to their weights."""

import equinox as eqx
import jax
import jax.numpy as jnp
import jax.random as jr
from jaxtyping import Array, Int32, PRNGKeyArray, UInt32
from numpy.typing import ArrayLike

from .. import keys, wide
from .alias_table import alias_table
from .arguments import read_epoch_length, read_shares
from .protocol import AbstractShippedSampler

# Tags for a draw's two random choices. They are part of the order that releases keep.
_CELL_TAG = 0
_COIN_TAG = 1


class Weighted(AbstractShippedSampler):
    """Draws samples with replacement, in proportion to their weights.

    It is a `Sampler`, for a loader's `sampler=`. A draw costs O(1), from an alias table
    of 8 bytes a sample. Build the sampler outside `jit`, and pass it (or its loader)
    in.

    ```python
    sampler = eql.Weighted([0, 1, 3], epoch_length=8)
    indices, padding = eql.IdxDataloader(3, 4, sampler=sampler)(jax.random.key(0))
    assert indices.shape == (2, 4)
    assert indices.min() > 0
    ```

    Args:
        weights: One finite weight, 0 or more, for each sample. A 0 is never drawn.
        epoch_length: The number of draws in an epoch. By default, `len(weights)`.

    Raises:
        TypeError: If `weights` is traced, or `epoch_length` is not a whole number.
        ValueError: If `weights` is not a vector of such weights, they are all 0, or
            `epoch_length` is out of range.
    """

    _thresholds: UInt32[Array, " length"]
    _aliases: Int32[Array, " length"]
    epoch_length: int = eqx.field(static=True)

    def __init__(self, weights: ArrayLike, *, epoch_length: int | None = None) -> None:
        thresholds, aliases = alias_table(read_shares("weights", weights))
        with jax.ensure_compile_time_eval():
            self._thresholds = jnp.asarray(thresholds)
            self._aliases = jnp.asarray(aliases)
        self.epoch_length = read_epoch_length(epoch_length, len(aliases))

    def __call__(
        self, key: PRNGKeyArray, epoch: Int32[Array, ""], positions: Int32[Array, " n"]
    ) -> Int32[Array, " n"]:
        """Draw the samples at some positions of an epoch, as `Sampler` describes.

        Args:
            key: A threefry key, which is the same in every epoch.
            epoch: The epoch, counted from 0.
            positions: Places in the epoch, each from 0 to `epoch_length - 1`.

        Returns:
            The dataset index at each position.
        """
        epoch_key = jr.fold_in(key, epoch)
        cell_bits = keys.random_words(jr.fold_in(epoch_key, _CELL_TAG), positions)
        coins = keys.random_words(jr.fold_in(epoch_key, _COIN_TAG), positions)[:, 0]
        cells = wide.below(cell_bits, len(self._aliases)).astype(jnp.int32)
        return jnp.where(coins < self._thresholds[cells], cells, self._aliases[cells])

    def _dataset_length(self) -> int:
        return len(self._aliases)
