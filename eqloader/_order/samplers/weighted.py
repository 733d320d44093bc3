"""The sampler protocol, and the samplers that we ship."""

import math
from collections.abc import Sequence, Sized
from typing import Any, Protocol

import equinox as eqx
import jax
import jax.numpy as jnp
import jax.random as jr
import numpy as np
from jax.core import Tracer
from jaxtyping import Array, Int32, PRNGKeyArray, UInt32

from .._core.checks import has_fractions, whole_number
from . import keys, wide
from .bijection import permute


class Sampler(Protocol):
    """A pure JAX function from positions in an epoch to dataset indices."""

    @property
    def epoch_length(self) -> int: ...

    def __call__(
        self, key: PRNGKeyArray, epoch: Int32[Array, ""], positions: Int32[Array, " n"]
    ) -> Int32[Array, " n"]: ...


class Weighted(eqx.Module):
    """Draws samples with replacement, in proportion to their weights.

    A draw costs O(1), from an alias table of 8 bytes a sample. Build the sampler
    outside `jit`, and pass it (or its loader) in.

    Args:
        weights: One finite weight, 0 or more, for each sample. A 0 is never drawn.
        epoch_length: The number of draws in an epoch. By default, `len(weights)`.
    """

    _thresholds: UInt32[Array, " length"]
    _aliases: Int32[Array, " length"]
    epoch_length: int = eqx.field(static=True)

    def __init__(self, weights: Any, *, epoch_length: int | None = None) -> None:
        thresholds, aliases = _alias_table(_shares("weights", weights))
        with jax.ensure_compile_time_eval():
            self._thresholds = jnp.asarray(thresholds)
            self._aliases = jnp.asarray(aliases)
        self.epoch_length = _epoch_length(epoch_length, len(aliases))

    def __call__(
        self, key: PRNGKeyArray, epoch: Int32[Array, ""], positions: Int32[Array, " n"]
    ) -> Int32[Array, " n"]:
        key = jr.fold_in(key, epoch)
        bits = keys.random_words(jr.fold_in(key, 0), positions)
        coin = keys.random_words(jr.fold_in(key, 1), positions)[:, 0]
        cell = wide.below(bits, len(self._aliases)).astype(jnp.int32)
        return jnp.where(coin < self._thresholds[cell], cell, self._aliases[cell])


class ClassBalanced(eqx.Module):
    """Draws samples with replacement, so that every class is equally likely.

    Args:
        labels: The class of each sample, such as `store["label"]`.
        epoch_length: The number of draws in an epoch. By default, `len(labels)`.
    """

    _weighted: Weighted
    epoch_length: int = eqx.field(static=True)

    def __init__(self, labels: Any, *, epoch_length: int | None = None) -> None:
        labels = _vector("labels", labels)
        if has_fractions(labels):
            raise ValueError(
                "`labels` holds fractions or NaN, which are not classes. To weight "
                "samples by a number, use `Weighted`."
            )
        _, classes, counts = np.unique(labels, return_inverse=True, return_counts=True)
        self._weighted = Weighted(1 / counts[classes], epoch_length=epoch_length)
        self.epoch_length = self._weighted.epoch_length

    def __call__(
        self, key: PRNGKeyArray, epoch: Int32[Array, ""], positions: Int32[Array, " n"]
    ) -> Int32[Array, " n"]:
        return self._weighted(key, epoch, positions)


class Mixture(eqx.Module):
    """Interleaves the parts of a concatenated dataset in given proportions.

    Each part is shuffled and run through, across epochs, before any of its samples
    repeats. The parts are spread evenly, so every batch has close to these proportions.

    ```python
    web, books = np.arange(900), np.arange(50)
    sampler = eql.Mixture([len(web), len(books)], [0.75, 0.25])
    loader = eql.Dataloader(eql.concatenate([web, books]), 32, sampler=sampler)
    ```

    Args:
        lengths: The length of each part, in the order of their concatenation.
        proportions: Each part's share of the draws. They are scaled to sum to 1, and
            rounded to whole draws an epoch.
        epoch_length: The number of draws in an epoch. By default, `sum(lengths)`.
    """

    _lengths: tuple[int, ...] = eqx.field(static=True)
    _counts: tuple[int, ...] = eqx.field(static=True)
    epoch_length: int = eqx.field(static=True)

    def __init__(
        self,
        lengths: Sequence[int],
        proportions: Sequence[float],
        *,
        epoch_length: int | None = None,
    ) -> None:
        if any(isinstance(n, Sized) and getattr(n, "ndim", 1) for n in lengths):
            raise TypeError("`lengths` takes numbers: `[len(part) for part in parts]`.")
        self._lengths = tuple(whole_number("lengths", n) for n in lengths)
        shares = _shares("proportions", proportions)
        if len(shares) != len(lengths):
            raise ValueError(
                f"There are {len(lengths)} lengths but {len(shares)} proportions. "
                "Give one of each for every part."
            )
        self.epoch_length = _epoch_length(epoch_length, sum(self._lengths))
        ends = np.rint(np.cumsum(shares) * self.epoch_length).astype(np.int64)
        self._counts = tuple(np.diff(ends, prepend=0).tolist())
        for part, (share, count) in enumerate(zip(shares, self._counts, strict=True)):
            if share > 0 and count == 0:
                raise ValueError(
                    f"Part {part} would never be drawn: its share of an epoch of "
                    f"{self.epoch_length} rounds to 0. Pass "
                    f"`epoch_length={math.ceil(2 / share)}` or more."
                )

    def __call__(
        self, key: PRNGKeyArray, epoch: Int32[Array, ""], positions: Int32[Array, " n"]
    ) -> Int32[Array, " n"]:
        # Each part in turn claims evenly spaced places among those still unclaimed.
        place, places = positions.astype(jnp.uint32), self.epoch_length
        indices, first = jnp.full_like(positions, -1), 0
        for part, length in enumerate(self._lengths):
            if count := self._counts[part]:
                rank, rest = wide.product_divmod(place, count, places)
                claimed = (indices < 0) & (rest >= np.uint32(places - count))
                drawn = _cycle(jr.fold_in(key, part), epoch, rank, count, length)
                indices = jnp.where(claimed, first + drawn, indices)
                place, places = place - rank, places - count
            first += length
        return indices


def _cycle(key: PRNGKeyArray, epoch: Array, rank: Array, count: int, n: int) -> Array:
    """Element `epoch * count + rank` of an endless chain of permutations of `n`."""
    passes, offset = wide.product_divmod(epoch.astype(jnp.uint32), count, n)
    more, offset = jnp.divmod(offset + rank, np.uint32(n))
    pass_keys = keys.fold_in(key, passes + more)
    return jax.vmap(lambda k, i: permute(k, i, n))(pass_keys, offset).astype(jnp.int32)


def check_sampler(sampler: Any, length: int) -> None:
    """Raise unless `sampler` follows the protocol for a dataset of `length`."""
    stated = getattr(sampler, "epoch_length", None)
    if stated is None or not callable(sampler):
        raise TypeError(
            "A sampler needs an `epoch_length` and `__call__(key, epoch, positions)`, "
            f"but got a {type(sampler).__name__}. For weights, use `Weighted(weights)`."
        )
    draws = whole_number("sampler.epoch_length", stated)
    if isinstance(sampler, ClassBalanced):
        sampler = sampler._weighted
    if isinstance(sampler, Weighted):
        covered = len(sampler._aliases)
    elif isinstance(sampler, Mixture):
        covered = sum(sampler._lengths)
    else:
        return _try_out(sampler, draws, length)
    if covered != length:
        raise ValueError(
            f"The sampler was made for {covered:,} samples, but the dataset has "
            f"{length:,}. Build it from the same data, after any split or subset."
        )


def _try_out(sampler: Any, draws: int, length: int) -> None:
    """Catch a user's mistakes now, since nothing can be raised inside `jit`."""
    places = np.linspace(0, draws - 1, min(draws, 1024)).astype(np.int32)
    key = jr.key(0, impl="threefry2x32")
    drawn = jnp.asarray(sampler(key, jnp.int32(0), jnp.asarray(places)))
    if drawn.shape != places.shape or not jnp.issubdtype(drawn.dtype, jnp.integer):
        raise TypeError(
            f"A sampler must return one integer for each position. For {len(places)} "
            f"positions it gave {drawn.dtype} with shape {drawn.shape}."
        )
    if not isinstance(drawn, Tracer):
        check_drawn(np.asarray(drawn), length)


def check_drawn(indices: np.ndarray, length: int) -> None:
    """Raise if a sampler left the dataset."""
    outside = indices[(indices < 0) | (indices >= length)]
    if outside.size:
        raise IndexError(
            f"The sampler drew index {outside[0]}, but the dataset has {length:,} "
            f"samples. It must return indices from 0 to {length - 1}."
        )


def _epoch_length(given: int | None, length: int) -> int:
    return whole_number("epoch_length", length if given is None else given)


def _vector(name: str, values: Any) -> np.ndarray:
    if isinstance(values, Tracer):
        raise TypeError(f"`{name}` is traced. Build the sampler outside `jit`.")
    vector = np.asarray(values)
    if vector.ndim != 1 or vector.size == 0:
        raise ValueError(
            f"`{name}` must be a vector with at least one element, but has shape "
            f"{vector.shape}."
        )
    return vector


def _shares(name: str, values: Any) -> np.ndarray:
    """Check weights, and scale them to sum to 1 in the same way on every machine."""
    weights = _vector(name, values).astype(np.float64)
    bad = np.flatnonzero(~np.isfinite(weights) | (weights < 0))
    if bad.size:
        raise ValueError(
            f"`{name}[{bad[0]}]` is {weights[bad[0]]}, but must be finite and >= 0."
        )
    if not weights.any():
        raise ValueError(f"`{name}` are all 0. At least one must be positive.")
    weights /= weights.max()
    return weights / math.fsum(weights.data)


def _alias_table(shares: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Walker's table, from exact integer sums and with no loop over the samples.

    Every cell holds 2**32 units. Light samples fill their cells up from the heavy ones,
    in order. A heavy sample that gives too much fills its own up from the next.
    """
    length, cell = len(shares), 2**32
    units = np.ceil(shares * float(length * cell)).astype(np.int64)
    excess = int(units.sum()) - length * cell
    large = units >= cell // 2  # they absorb the rounding without noticing
    units[large] -= excess // int(large.sum())
    units[np.flatnonzero(large)[: excess % int(large.sum())]] -= 1

    thresholds = np.minimum(units, cell - 1)
    aliases = np.arange(length, dtype=np.int32)
    light, heavy = np.flatnonzero(units < cell), np.flatnonzero(units > cell)
    if light.size:
        needs = cell - units[light]
        needed, spare = np.cumsum(needs), np.cumsum(units[heavy] - cell)
        aliases[light] = heavy[np.searchsorted(spare, needed - needs, side="right")]
        overdrawn = needed[np.searchsorted(needed, spare)] - spare
        short = np.flatnonzero(overdrawn)
        thresholds[heavy[short]] = cell - overdrawn[short]
        aliases[heavy[short]] = heavy[short + 1]
    return thresholds.astype(np.uint32), aliases
