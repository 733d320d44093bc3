"""A batch's memory is free as soon as the batch is dropped."""

import gc
import pickle

import numpy as np
import pytest
from helpers import encode, photo

import eqloader as eql
from eqloader import images

ROWS = np.arange(48 * 8, dtype=np.int64).reshape(-1, 8)

LOADERS = {
    "arrays": lambda: eql.Dataloader(ROWS, 4),
    "no threads": lambda: eql.Dataloader(ROWS, 4, prefetch=0),
    "samples": lambda: eql.Dataloader([{"x": row} for row in ROWS], 4, threads=2),
    "preprocess": lambda: eql.Dataloader(ROWS, 4, preprocess=lambda row, rng: row + 1),
    "transform": lambda: eql.Dataloader(ROWS, 4, transform=lambda row, key: row + 1),
    "ragged": lambda: eql.Dataloader(
        {"x": [row[: number % 8] for number, row in enumerate(ROWS)]},
        4,
        ragged=eql.Pad(8),
    ),
    "joined": lambda: eql.Dataloader(eql.concatenate([ROWS[:9], ROWS[9:]]), 4),
    "images": lambda: eql.Dataloader(
        {"image": [encode(photo(32, 32))] * len(ROWS)},
        4,
        decode=images.Decode(images.RandomResizedCrop(8), images.RandomFlip()),
    ),
}


def arrays_in_cycles(loader, key):
    """The arrays that an epoch leaves for the garbage collector to free."""
    gc.collect()
    gc.set_debug(gc.DEBUG_SAVEALL)
    try:
        for _ in loader(key):
            pass
        gc.collect()
        held = gc.get_referents(*gc.garbage)
        return [value for value in held if isinstance(value, np.ndarray)]
    finally:
        gc.set_debug(0)
        gc.garbage.clear()


@pytest.mark.slow
@pytest.mark.parametrize("kind", LOADERS)
def test_no_step_waits_for_the_garbage_collector(kind, key):
    """A cycle would keep each batch's buffers from being used again."""
    loader = LOADERS[kind]()
    list(loader(key))  # compiling leaves cycles of its own
    assert arrays_in_cycles(loader, key) == []


def test_a_pickled_loader_names_its_store_and_does_not_copy_it(tmp_path):
    store = eql.write_store(tmp_path / "store", np.zeros((1000, 1000), np.uint8))
    loader = eql.Dataloader(store, 4, threads=2)
    assert len(pickle.dumps(loader)) < 20_000
