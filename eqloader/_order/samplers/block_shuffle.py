"""A shuffle that reads a few stretches of the dataset at a time.

The blocks are shuffled, and laid end to end. Each lane takes a stretch of that line,
cuts it into windows, and shuffles each. This is part of the order that releases promise
to keep.
"""

from collections.abc import Sized
from typing import cast

import equinox as eqx
import jax.numpy as jnp
import jax.random as jr
import numpy as np
from jaxtyping import Array, Int, Int32, PRNGKeyArray

from ..._core.batch import AnyArray
from ..._core.checks import whole_number
from .. import keys, wide
from ..bijection import permute_each
from .protocol import AbstractShippedSampler

_BLOCK = 256
_WINDOW = 64
_BLOCKS_TAG = 0
_SHORT_BLOCK_TAG = 1
_WINDOWS_TAG = 2


class BlockShuffle(AbstractShippedSampler):
    """Shuffles data that is remote, chunked or larger than memory.

    It is a `Sampler`, for a loader's `sampler=`. Every sample comes once an epoch.
    Blocks of consecutive samples are drawn from the whole dataset, `window` at a time,
    and their samples are mixed. So only a window has to be at hand.

    ```python
    sampler = eql.BlockShuffle(100_000, block=256, window=64)
    loader = eql.Dataloader(np.arange(100_000), 128, sampler=sampler)
    ```

    Args:
        length: The number of samples in the dataset, or its source.
        block: The number of consecutive samples that are read together. By default
            256, but for a source of Parquet that is read in place, its row groups.
        window: The number of blocks that are mixed. Lanes share them, and each has at
            least one. By default 64, or fewer row groups, which fill 1 GiB.
        lanes: The number of equal slices of a batch that get blocks of their own. With
            a number of hosts that divides it, each host reads only its own blocks. The
            order depends on `lanes`, and never on the hosts.
        batch_size: The loader's. It is needed with `lanes`, which must divide it.

    Raises:
        TypeError: If an argument is not a whole number.
        ValueError: If one is out of range, or `lanes` does not divide `batch_size`.
    """

    epoch_length: int = eqx.field(static=True)
    _block: int = eqx.field(static=True)
    _edges: tuple[int, ...] = eqx.field(static=True, repr=False)  # of uneven blocks
    _lanes: int = eqx.field(static=True)
    _lane_rows: int = eqx.field(static=True)  # of a batch
    _lane_window: int = eqx.field(static=True)  # samples

    def __init__(
        self,
        length: int | Sized,
        *,
        block: int | None = None,
        window: int | None = None,
        lanes: int = 1,
        batch_size: int | None = None,
    ) -> None:
        groups = getattr(getattr(length, "_info", None), "row_groups", None)
        if hasattr(length, "_info"):
            length = len(cast(Sized, length))
        self.epoch_length = whole_number("length", length)
        self._edges = ()
        if block is None and groups is not None:
            block = -(-self.epoch_length // (len(groups.edges) - 1))
            window = groups.window if window is None else window
            if groups.edges[-1] == self.epoch_length:  # a subset has fewer of each
                self._edges = groups.edges
        block = _BLOCK if block is None else block
        window = _WINDOW if window is None else window
        self._block = min(whole_number("block", block), self.epoch_length)
        self._lanes = whole_number("lanes", lanes)
        if batch_size is not None:
            batch_size = whole_number("batch_size", batch_size)
        self._lane_rows = 1
        if self._lanes > 1:
            if batch_size is None or batch_size % self._lanes:
                raise ValueError(
                    f"{self._lanes} lanes need the loader's `batch_size`, and must "
                    f"divide it. Here it is {batch_size}."
                )
            self._lane_rows = batch_size // self._lanes
        blocks = -(-whole_number("window", window) // self._lanes)
        self._lane_window = min(blocks * self._block, self.epoch_length)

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
        key = jr.fold_in(key, epoch)
        lanes, in_lane = self._in_lanes(jnp.asarray(positions, jnp.int32))
        lane_lengths = self._lane_lengths()
        lane_starts = (np.cumsum(lane_lengths) - lane_lengths).astype(np.int32)
        in_window = in_lane % self._lane_window
        window_starts = in_lane - in_window

        # A lane's last window may be short, so there are a few sizes.
        sizes = np.union1d(lane_lengths % self._lane_window, self._lane_window)
        sizes = sizes[sizes > 0].astype(np.int32)
        left = jnp.asarray(lane_lengths)[lanes] - window_starts
        choices = (left[:, None] > sizes[None, :-1]).sum(axis=1, dtype=jnp.int32)

        in_line = jnp.asarray(lane_starts)[lanes] + window_starts
        window_keys = keys.fold_in(jr.fold_in(key, _WINDOWS_TAG), in_line)
        places = in_window.astype(jnp.uint32)
        mixed = permute_each(window_keys, places, sizes.tolist(), choices)
        look_up = self._in_uneven_blocks if self._edges else self._in_shuffled_blocks
        return look_up(key, in_line + mixed.astype(jnp.int32))

    def _in_uneven_blocks(
        self, key: PRNGKeyArray, places: Int32[Array, " n"]
    ) -> Int32[Array, " n"]:
        edges = np.array(self._edges, np.int32)
        numbers = jnp.arange(len(edges) - 1, dtype=jnp.int32)
        blocks = permute_each(
            jnp.broadcast_to(jr.fold_in(key, _BLOCKS_TAG), numbers.shape),
            numbers.astype(jnp.uint32),
            [len(numbers)],
            jnp.zeros_like(numbers),
        )
        ends = jnp.cumsum(jnp.asarray(np.diff(edges))[blocks])
        in_line = jnp.searchsorted(ends, places, side="right")
        return jnp.asarray(edges[1:])[blocks[in_line]] - (ends[in_line] - places)

    def _in_shuffled_blocks(
        self, key: PRNGKeyArray, places: Int32[Array, " n"]
    ) -> Int32[Array, " n"]:
        """The samples at some places of the line of blocks."""
        full_blocks, short_length = divmod(self.epoch_length, self._block)
        # The dataset's last block may be short. It goes between any two of the others.
        bits = keys.words(jr.fold_in(key, _SHORT_BLOCK_TAG))
        short_start = wide.below(bits, full_blocks + 1).astype(jnp.int32) * self._block
        in_short = places - short_start
        is_after = in_short >= short_length
        places = jnp.where(is_after, places - short_length, places)
        numbers, in_block = jnp.divmod(places, self._block)

        blocks = permute_each(
            jnp.broadcast_to(jr.fold_in(key, _BLOCKS_TAG), places.shape),
            jnp.minimum(numbers, full_blocks - 1).astype(jnp.uint32),
            [full_blocks],
            jnp.zeros_like(numbers),
        )
        return jnp.where(
            (in_short >= 0) & ~is_after,
            full_blocks * self._block + in_short,
            blocks.astype(jnp.int32) * self._block + in_block,
        )

    def _in_lanes(
        self, positions: Int[AnyArray, " n"]
    ) -> tuple[Int[AnyArray, " n"], Int[AnyArray, " n"]]:
        """Each position's lane, and its place among that lane's."""
        steps, rows = divmod(positions, self._lanes * self._lane_rows)
        lanes, lane_rows = divmod(rows, self._lane_rows)
        return lanes, steps * self._lane_rows + lane_rows

    def _lane_lengths(self) -> Int32[np.ndarray, " lanes"]:
        steps, last_rows = divmod(self.epoch_length, self._lanes * self._lane_rows)
        first_rows = self._lane_rows * np.arange(self._lanes)
        in_last_batch = np.clip(last_rows - first_rows, 0, self._lane_rows)
        return (steps * self._lane_rows + in_last_batch).astype(np.int32)

    def _windows_at(self, positions: Int[np.ndarray, " n"]) -> Int[np.ndarray, " n"]:
        _, in_lane = self._in_lanes(positions)
        return np.asarray(in_lane) // self._lane_window

    def _dataset_length(self) -> int:
        return self.epoch_length

    def _check_batch_size(self, batch_size: int) -> None:
        own = self._lanes * self._lane_rows
        if self._lanes > 1 and own != batch_size:
            raise ValueError(
                f"The sampler's lanes were made for batches of {own}, but `batch_size` "
                f"is {batch_size}. Give both the same."
            )

    def _settings(self) -> tuple[object, ...]:
        return self._block, self._lanes, self._lane_rows, self._lane_window, self._edges
