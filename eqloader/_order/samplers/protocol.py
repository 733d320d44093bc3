"""What a sampler has to provide, and the checks of samplers and their arguments."""

import abc
import math
import operator
from collections.abc import Sequence
from typing import Protocol

import equinox as eqx
import jax.numpy as jnp
import jax.random as jr
import numpy as np
from jax.core import Tracer
from jaxtyping import Array, Float64, Int, Int32, PRNGKeyArray, Shaped
from numpy.typing import ArrayLike

from ..._core.checks import sample_count, whole_number

_TRIAL_POSITIONS = 1024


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


def check_sampler(sampler: Sampler, length: int, batch_size: int) -> None:
    """Raise unless `sampler` follows the protocol, and suits a loader's sizes."""
    stated = getattr(sampler, "epoch_length", None)
    if stated is None or not callable(sampler):
        raise TypeError(
            "A sampler needs an `epoch_length` and `__call__(key, epoch, positions)`, "
            f"but got a {type(sampler).__name__}. For weights, use `Weighted(weights)`."
        )
    epoch_length = whole_number("sampler.epoch_length", stated)
    if not isinstance(sampler, AbstractShippedSampler):
        _try_out(sampler, epoch_length, length)
        return
    sampler._check_batch_size(batch_size)
    made_for = sampler._dataset_length()
    if made_for != length:
        raise ValueError(
            f"The sampler was made for {made_for:,} samples, but the dataset has "
            f"{length:,}. Build it from the same data, after any split or subset."
        )


def check_drawn(indices: Int[np.ndarray, "..."], length: int) -> None:
    """Raise if a sampler left the dataset."""
    outside = indices[(indices < 0) | (indices >= length)]
    if outside.size:
        raise IndexError(
            f"The sampler drew index {outside[0]}, but the dataset has {length:,} "
            f"samples. It must return indices from 0 to {length - 1}."
        )


def _try_out(sampler: Sampler, epoch_length: int, length: int) -> None:
    """Catch a user's mistakes early, since nothing can be raised inside `jit`."""
    count = min(epoch_length, _TRIAL_POSITIONS)
    positions = np.linspace(0, epoch_length - 1, count).astype(np.int32)
    key = jr.key(0, impl="threefry2x32")
    indices = jnp.asarray(sampler(key, jnp.int32(0), jnp.asarray(positions)))
    are_integers = jnp.issubdtype(indices.dtype, jnp.integer)
    if indices.shape != positions.shape or not are_integers:
        raise TypeError(
            f"A sampler must return one integer for each position. For {count} "
            f"positions it gave {indices.dtype} with shape {indices.shape}."
        )
    if not isinstance(indices, Tracer):  # the loader may be built inside `jit`
        check_drawn(np.asarray(indices), length)


def read_epoch_length(given: int | None, dataset_length: int) -> int:
    """Check `epoch_length`, which is the dataset's length by default."""
    if given is None:
        return whole_number("epoch_length", dataset_length)
    return whole_number("epoch_length", given)


def read_vector(name: str, values: ArrayLike) -> Shaped[np.ndarray, " n"]:
    """Return `values` as a NumPy vector that is not empty."""
    if isinstance(values, Tracer):
        raise TypeError(f"`{name}` is traced. Build the sampler outside `jit`.")
    sample_count(f"With these `{name}`, the dataset", operator.length_hint(values))
    vector = np.asarray(values)
    if vector.ndim != 1 or vector.size == 0:
        raise ValueError(
            f"`{name}` must be a vector with at least one element, but has shape "
            f"{vector.shape}."
        )
    return vector


def read_shares(name: str, values: ArrayLike) -> Float64[np.ndarray, " n"]:
    """Check weights, and scale them to sum to 1 in the same way on every machine."""
    weights = read_vector(name, values).astype(np.float64)
    bad = np.flatnonzero(~np.isfinite(weights) | (weights < 0))
    if bad.size:
        raise ValueError(
            f"`{name}[{bad[0]}]` is {weights[bad[0]]}, but must be finite and >= 0."
        )
    if not weights.any():
        raise ValueError(f"`{name}` are all 0. At least one must be positive.")
    weights /= weights.max()  # so that the sum cannot overflow
    # `fsum` is exact, where NumPy's rounding depends on the order in which it adds.
    return weights / math.fsum(weights.data)
