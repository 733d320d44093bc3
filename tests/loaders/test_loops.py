"""Loops as people write them."""

import dataclasses
import gc
import weakref

import equinox as eqx
import jax
import numpy as np
import pytest
from helpers import assert_same, compilations
from loading import DATA, both, noise

import eqloader as eql
from eqloader import transforms


@both
def test_stream_stops_at_a_step(Loader, key):
    loader = Loader(DATA, 8, transform=noise)
    batches = loader.stream(key, start=2, stop=7)
    assert len(batches) == 5
    assert_same(list(batches), [loader.batch(key, step) for step in range(2, 7)])
    assert [int(batch.step) for batch in loader.stream(key, 2)] == list(range(6))
    assert next(loader.stream(key, start=10**6)).step == 10**6
    assert list(loader.stream(key, start=3, stop=3)) == []
    with pytest.raises(ValueError, match="Give one of them"):
        loader.stream(key, epochs=1, stop=2)
    with pytest.raises(ValueError, match="`start` must be at most 2"):
        loader.stream(key, start=3, stop=2)


class Backwards:
    epoch_length = 21

    def __call__(self, key, epoch, positions):
        return 20 - positions


@pytest.mark.slow
@pytest.mark.parametrize(
    "options",
    [
        {"transform": noise},
        {"transform": eqx.nn.Sequential([eqx.nn.Lambda(lambda s: s["x"])])},
        {"sampler": Backwards()},
    ],
)
def test_a_loader_passes_through_plain_jit(options, key):
    loader = eql.ArrayDataloader(DATA, 8, **options)
    draw = jax.jit(lambda loader, step: loader.batch(key, step))
    assert_same(draw(loader, 1), loader.batch(key, 1))
    with compilations() as compiled:
        draw(eql.ArrayDataloader(DATA, 8, **options), 2)
    assert not compiled


class Holder(eqx.Module):
    function: object = eqx.field(static=True)

    def __call__(self, sample, *, key):
        return self.function(sample, key=key)


USES = {
    "streamed": lambda f, key: eql.Dataloader(DATA, 8, transform=f).batch(key, 0),
    "static": lambda f, key: eql.Dataloader(DATA, 8, transform=Holder(f)).batch(key, 0),
    "resident": lambda f, key: next(eql.ArrayDataloader(DATA, 8, transform=f)(key)),
    "scan": lambda f, key: eql.ArrayDataloader(DATA, 8).scan(
        lambda carry, batch: (carry, f(batch.data, key=None)), None, key
    ),
}


@pytest.mark.slow
@pytest.mark.parametrize("use", USES)
def test_a_dropped_function_is_freed(use, key):
    def run():
        table = np.arange(3, dtype=np.float32)
        USES[use](lambda sample, *, key: sample["x"] + table, key)
        return weakref.ref(table)

    table = run()
    gc.collect()
    gc.collect()  # the first drops the program, which has cycles of its own
    assert table() is None


def test_a_dropped_sampler_is_freed(key):
    sampler = Backwards()
    eql.IdxDataloader(21, 8, sampler=sampler)(key)
    eql.Dataloader(DATA, 8, sampler=sampler).batch(key, 0)
    sampler = weakref.ref(sampler)
    gc.collect()
    assert sampler() is None


@pytest.mark.slow
@both
def test_a_new_loader_with_an_equal_transform_compiles_nothing(Loader, key):
    def run():
        pixels = np.zeros((4, 2, 2, 3), np.uint8)
        Loader(pixels, 4, transform=transforms.RandomFlip()).batch(key, 0)
        Loader(DATA, 8, transform=noise).batch(key, 0)
        gc.collect()

    run()
    with compilations() as compiled:
        run()
    assert not compiled


def test_a_static_field_need_not_be_hashable(key):
    settings = dataclasses.make_dataclass("Settings", ["mean"], frozen=True)([1.0])
    loader = eql.ArrayDataloader(DATA, 8)
    carry, _ = loader.scan(lambda carry, batch: (carry, None), Holder(settings), key)
    assert carry.function == settings
