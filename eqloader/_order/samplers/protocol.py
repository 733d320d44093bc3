"""What a sampler is."""

import abc
from collections.abc import Sequence
from typing import Protocol

import equinox as eqx
import numpy as np
from jaxtyping import Array, Int, Int32, PRNGKeyArray


class Sampler(Protocol):
    """A pure JAX function from positions in an epoch to dataset indices.

    Every loader takes one as `sampler=`, in place of its shuffle. An epoch is then
    `epoch_length` draws, at the positions from 0 to `epoch_length - 1`, and each batch
    takes the next `batch_size` of them. A loader with a sampler needs a key.

    To write one, give an `eqx.Module` a static `epoch_length` and a `__call__`. There
    is nothing to inherit from.

    ```python
    import equinox as eqx


    class Curriculum(eqx.Module):
        # Draws from the first 10 samples in epoch 0, from 20 in epoch 1, and so on.
        epoch_length: int = eqx.field(static=True)

        def __call__(self, key, epoch, positions):
            epoch_key = jax.random.fold_in(key, epoch)
            limit = jnp.minimum(10 * (epoch + 1), 100)

            def draw(position):
                own_key = jax.random.fold_in(epoch_key, position)
                return jax.random.randint(own_key, (), 0, limit)

            return jax.vmap(draw)(positions)


    loader = eql.IdxDataloader(100, 8, sampler=Curriculum(epoch_length=64))
    indices, padding = loader(jax.random.key(0), epoch=1)
    assert indices.shape == (8, 8)
    assert indices.max() < 20
    ```

    **Purity.** Each index must depend only on the key, the epoch and its own position,
    and not on the other positions or on earlier calls. Loaders ask for any part of any
    epoch, ahead of time and more than once, under `jit` and `vmap`. That is what lets a
    run resume from a step, and lets every host compute the same batch. Nothing checks
    it.

    **Mistakes.** A loader tries a sampler out when it is built, on up to 1,024
    positions of epoch 0. It raises a `TypeError` unless it gets one integer for each
    position, and an `IndexError` for an index outside the dataset. If such an index
    first comes later, `Dataloader` raises the `IndexError` at that batch.
    `IdxDataloader` and `ArrayDataloader` work inside `jit`, where nothing can be
    raised, so there the row becomes padding.
    """

    @property
    def epoch_length(self) -> int:
        """The number of draws in an epoch, from 1 to `2**31 - 1`.

        It sets shapes, so it cannot be traced. It need not be the dataset's length.
        """
        ...

    def __call__(
        self, key: PRNGKeyArray, epoch: Int32[Array, ""], positions: Int32[Array, " n"]
    ) -> Int32[Array, " n"]:
        """Draw the samples at some positions of an epoch.

        Args:
            key: A threefry key that is derived from the loader's. It is the same in
                every epoch, so fold `epoch` in to get new draws.
            epoch: The epoch, counted from 0 at the start of the run. A negative traced
                step gives a negative epoch, and its draws become padding.
            positions: Places in the epoch, each from 0 to `epoch_length - 1`. They may
                come in any number and order, and may repeat.

        Returns:
            A dataset index for each position, from 0 to the dataset's length less 1,
            in any integer dtype. A sample that is drawn twice gets two augmentations.
        """
        ...


class AbstractShippedSampler(eqx.Module):
    """A `Sampler` of ours, which is made for a dataset of one length.

    It never leaves such a dataset, so a loader compares the lengths in place of trying
    it out.
    """

    @abc.abstractmethod
    def _dataset_length(self) -> int:
        """The number of samples that it was made for: a hook for `check_sampler`."""

    def _check_parts(self, partitions: Sequence[Sequence[int]]) -> None:
        """Raise if it was made for other parts than those of the dataset."""

    def _check_batch_size(self, batch_size: int) -> None:
        """Raise if it was made for another."""

    def _windows_at(
        self, positions: Int[np.ndarray, " n"]
    ) -> Int[np.ndarray, " n"] | None:
        """Each position's window, if it draws runs of neighbours close together."""
        return None

    def _settings(self) -> tuple[object, ...]:
        """The static values that its draws depend on, for processes to compare."""
        return ()
