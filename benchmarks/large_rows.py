"""Rows of 150 kB from a 2 GB store, in the page cache and out of it."""

import gc
import os
from functools import partial

import jax
import numpy as np

import eqloader as eql

from .case import Case, Ratio, Skip, streaming

ROWS, BATCH = 13_312, 128


def write(paths):
    if not (paths.scratch / "rows").exists():
        row = np.random.default_rng(0).integers(0, 256, (224, 224, 3), np.uint8)
        eql.write_store(
            paths.scratch / "rows", ({"image": row, "label": n} for n in range(ROWS))
        )


def evict(folder):
    if not hasattr(os, "posix_fadvise"):
        raise Skip("the page cache cannot be emptied here")
    gc.collect()  # pages stay while they are mapped
    for path in folder.rglob("data.ninja"):
        with open(path) as file:
            os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)


@jax.jit
def glance(total, image, label):
    """The bare loop has no consumer, so this one looks at one pixel of each row."""
    return total + image[:, 0, 0].sum(dtype="uint32")


def ours(path):
    return streaming(eql.Dataloader(path, BATCH), glance)


def bare(path):
    rows = eql.open_store(path)["image"]

    def epoch(number):
        for indices in (
            np.random.default_rng(number).permutation(ROWS).reshape(-1, BATCH)
        ):
            yield np.take(rows, indices, axis=0)

    return epoch


def warm(build, paths):
    return partial(build, paths.scratch / "rows")


def cold(build, paths):
    def epoch(number):
        evict(paths.scratch / "rows")
        yield from build(paths.scratch / "rows")(number)

    return lambda: epoch


CASES = {
    "rows": Case(
        "Rows of 150 kB from a warm 2 GB store",
        {"eqloader": partial(warm, ours), "np.take": partial(warm, bare)},
        [Ratio("eqloader", "np.take")],
        write,
    ),
    "cold-rows": Case(
        "The same, out of the page cache",
        {"eqloader": partial(cold, ours), "np.take": partial(cold, bare)},
        [Ratio("eqloader", "np.take")],
        write,
        rounds=3,
    ),
}
