"""The order alone."""

from functools import partial

import jax
import numpy as np

import eqloader as eql

from .case import Case, Ratio

GRAIN = "Grain's `index_shuffle`"


def _each(function):
    return lambda: lambda number: iter([function(number)])


def ours(length, method, paths):
    loader, key = eql.IdxDataloader(length, 256, method=method), jax.random.key(0)
    return _each(partial(jax.jit(lambda key, epoch: loader(key, epoch)), key))


def numpy(length, paths):
    return _each(lambda number: np.random.default_rng(number).permutation(length))


def xla(length, paths):
    return _each(
        jax.jit(lambda seed: jax.random.permutation(jax.random.key(seed), length))
    )


def grain(length, paths):
    """Like ours, it computes each position on its own. It takes one at a call."""
    from grain.experimental import index_shuffle

    def epoch(seed):
        return np.array(
            [index_shuffle(at, length - 1, seed, 4) for at in range(length)]
        )

    return _each(epoch)


def steps(length, paths):
    loader, key = eql.IdxDataloader(length, 256), jax.random.key(0)
    batch = jax.jit(lambda key, step: loader.batch(key, step))
    return lambda: lambda number: (batch(key, number + step) for step in range(2000))


def _epoch_case(length, rounds, with_all):
    contenders = {
        "eqloader": partial(ours, length, "bijection"),
        "NumPy": partial(numpy, length),
        "jax.random.permutation": partial(xla, length),
    }
    ratios = [
        Ratio("eqloader", "NumPy"),
        Ratio("eqloader", "jax.random.permutation"),
    ]
    if with_all:
        contenders[GRAIN] = partial(grain, length)
        ratios.append(Ratio("eqloader", GRAIN))
        contenders["eqloader, sort"] = partial(ours, length, "sort")
        ratios.append(Ratio("eqloader, sort", "jax.random.permutation"))
    return Case(
        f"Shuffle {length:,} indices", contenders, ratios, rounds=rounds, chart=with_all
    )


CASES = {
    "shuffle": _epoch_case(1_281_167, 9, with_all=True),
    "shuffle-10m": _epoch_case(10_000_019, 3, with_all=False),
    "step": Case(
        "2,000 calls of `batch(key, step)`",
        {
            "eqloader, length 2 billion": partial(steps, 2_000_000_000),
            "eqloader, length 60,000": partial(steps, 60_000),
        },
        [Ratio("eqloader, length 2 billion", "eqloader, length 60,000")],
    ),
}
