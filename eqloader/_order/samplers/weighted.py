"""Samplers that draw with replacement: by weight, and by class."""

import equinox as eqx
import jax
import jax.numpy as jnp
import jax.random as jr
import numpy as np
from jaxtyping import Array, Float64, Int32, Int64, PRNGKeyArray, UInt32
from numpy.typing import ArrayLike

from ..._core.checks import has_fractions
from ..._core.numbering import numbered
from .. import keys, wide
from .protocol import (
    AbstractShippedSampler,
    read_epoch_length,
    read_shares,
    read_vector,
)

_CELL = 2**32  # the units of probability in one cell
# Tags for a draw's two random choices. They are part of the order that releases keep.
_CELL_TAG = 0
_COIN_TAG = 1


# Walker's alias table, which makes a weighted draw cost O(1).
#
# The table has a cell for each sample. A draw picks a cell and a 32-bit number, both
# uniformly. It gives the cell's own sample if the number is below the cell's
# *threshold*, and the cell's *alias* otherwise.


def alias_table(
    shares: Float64[np.ndarray, " length"],
) -> tuple[UInt32[np.ndarray, " length"], Int32[np.ndarray, " length"]]:
    """The thresholds and the aliases, from exact sums and with no loop over samples.

    A *light* sample has fewer units than a cell holds, and a *heavy* one has more.
    Light samples fill their cells up from the heavy ones, in order. A heavy sample that
    gives too much fills its own up from the next.
    """
    units = _whole_units(shares)
    thresholds = np.minimum(units, _CELL - 1)
    aliases = np.arange(len(shares), dtype=np.int32)
    light = np.flatnonzero(units < _CELL)
    heavy = np.flatnonzero(units > _CELL)
    if light.size:
        # Lay the light samples' needs end to end, and the heavy ones' spare units
        # beside them. Each need is met in full by the sample beside its start.
        needs = _CELL - units[light]
        need_ends = np.cumsum(needs)
        spare_ends = np.cumsum(units[heavy] - _CELL)
        need_starts = need_ends - needs
        aliases[light] = heavy[np.searchsorted(spare_ends, need_starts, side="right")]

        # The last need that a heavy sample meets may reach past its spare units.
        debts = need_ends[np.searchsorted(need_ends, spare_ends)] - spare_ends
        in_debt = np.flatnonzero(debts)
        thresholds[heavy[in_debt]] = _CELL - debts[in_debt]
        aliases[heavy[in_debt]] = heavy[in_debt + 1]
    return thresholds.astype(np.uint32), aliases


def _whole_units(
    shares: Float64[np.ndarray, " length"],
) -> Int64[np.ndarray, " length"]:
    """Each sample's units, which together fill the table exactly."""
    total = len(shares) * _CELL
    units = np.ceil(shares * float(total)).astype(np.int64)  # no positive share is lost
    # The excess from rounding up is taken from samples too large to notice it.
    excess = int(units.sum()) - total
    is_large = units >= _CELL // 2
    from_each, left_over = divmod(excess, int(is_large.sum()))
    units[is_large] -= from_each
    units[np.flatnonzero(is_large)[:left_over]] -= 1
    return units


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


class ClassBalanced(AbstractShippedSampler):
    """Draws samples with replacement, so that every class is equally likely.

    It is a `Sampler`, for a loader's `sampler=`. Build it outside `jit`.

    ```python
    data = {"x": np.arange(100), "label": np.arange(100) // 90}
    loader = eql.Dataloader(data, 8, sampler=eql.ClassBalanced(data["label"]))
    ```

    Args:
        labels: The class of each sample, such as `store["label"]`. Classes are whole
            numbers or text.
        epoch_length: The number of draws in an epoch. By default, `len(labels)`.

    Raises:
        TypeError: If `labels` is traced, or `epoch_length` is not a whole number.
        ValueError: If `labels` is empty, is not a vector or holds fractions or NaN, or
            `epoch_length` is out of range.
    """

    _weighted: Weighted
    epoch_length: int = eqx.field(static=True)

    def __init__(self, labels: ArrayLike, *, epoch_length: int | None = None) -> None:
        labels = read_vector("labels", labels)
        if has_fractions(labels):
            raise ValueError(
                "`labels` holds fractions or NaN, which are not classes. To weight "
                "samples by a number, use `Weighted`."
            )
        classes = numbered(labels)
        counts = np.bincount(classes)
        self._weighted = Weighted(1 / counts[classes], epoch_length=epoch_length)
        self.epoch_length = self._weighted.epoch_length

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
        return self._weighted(key, epoch, positions)

    def _dataset_length(self) -> int:
        return self._weighted._dataset_length()
