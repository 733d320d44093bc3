"""The order alone."""

from functools import partial

import jax
import numpy as np

import eqloader as eql

from .case import Case, Target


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


def steps(length, paths):
    loader, key = eql.IdxDataloader(length, 256), jax.random.key(0)
    batch = jax.jit(lambda key, step: loader.batch(key, step))
    return lambda: lambda number: (batch(key, number + step) for step in range(2000))


def _epoch_case(length, rounds, sort):
    contenders = {
        "eqloader": partial(ours, length, "bijection"),
        "NumPy": partial(numpy, length),
        "jax.random.permutation": partial(xla, length),
    }
    targets = [
        Target("eqloader", "NumPy", 5),
        Target("eqloader", "jax.random.permutation", 100),
    ]
    if sort:
        contenders["eqloader, sort"] = partial(ours, length, "sort")
        targets.append(Target("eqloader, sort", "jax.random.permutation", 5))
    return Case(
        f"Shuffle {length:,} indices", contenders, targets, rounds=rounds, chart=sort
    )


CASES = {
    "shuffle": _epoch_case(1_281_167, 9, sort=True),
    "shuffle-10m": _epoch_case(10_000_019, 3, sort=False),
    "step": Case(
        "2,000 calls of `batch(key, step)`",
        {
            "eqloader, length 2 billion": partial(steps, 2_000_000_000),
            "eqloader, length 60,000": partial(steps, 60_000),
        },
        [Target("eqloader, length 2 billion", "eqloader, length 60,000", 0.5)],
    ),
}
