"""`Dataloader.scan`, and blocks of steps for users' code."""

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from helpers import Logged, assert_same, by_rows, compilations, our_threads
from loading import noise

import eqloader as eql

DATA = {"x": np.arange(299, dtype=np.int32)}
TEXTS = {"x": DATA["x"], "t": [np.arange(n % 5) for n in range(299)]}
LOADERS = {
    "plain": lambda: eql.Dataloader(DATA, 4),
    "transformed": lambda: eql.Dataloader(DATA, 4, transform=noise, sharding=by_rows()),
    "sharded": lambda: eql.Dataloader(TEXTS, 4, ragged=eql.Pad(4), sharding=by_rows()),
    "python": lambda: eql.Dataloader(DATA, 4, preprocess=lambda sample: sample),
    "buckets": lambda: eql.Dataloader(TEXTS, 4, ragged=eql.Buckets([2, 4])),
}


def step(carry, batch):
    total, module = carry
    total = 3 * total + batch.sum(module(batch.data["x"]))
    return (total, module), (batch.indices, batch.step, batch.data.get("noise"))


@pytest.mark.parametrize("name", LOADERS)
def test_it_gives_what_the_loop_does(name, key):
    loader = LOADERS[name]()
    first = carry = (jnp.int32(0), eqx.nn.Lambda(jnp.negative))
    outputs = []
    for batch in loader.stream(key, start=len(loader) + 3, stop=len(loader) + 103):
        carry, output = jax.block_until_ready(eqx.filter_jit(step)(carry, batch))
        outputs.append(output)
    last, stacked = loader.scan(step, first, key, 1, start=3, steps=100)
    assert last[0] == carry[0] and last[1] == first[1]
    assert_same(stacked, jax.tree.map(lambda *own: np.stack(own), *outputs))
    with compilations() as compiled:
        loader.scan(step, first, key, 1, start=3, steps=100)
    assert not compiled and not our_threads()


def test_no_steps_and_the_rest_of_an_epoch():
    loader = eql.Dataloader(np.arange(10), 4)
    count = lambda carry, batch: (carry + batch.count, batch.indices)  # noqa: E731
    assert loader.scan(count, 0, epoch=2, start=1)[0] == 6
    carry, outputs = loader.scan(count, 7, start=3)
    assert carry == 7 and outputs.shape == (0, 4)
    with jax.transfer_guard("disallow"):
        assert loader.scan(count, jax.device_put(np.int32(0)))[1].shape == (3, 4)


def test_an_error_ends_it():
    loader = eql.Dataloader(Logged(400, lambda index: 1 // (index - 333)), 4)
    with pytest.raises(ZeroDivisionError):
        loader.scan(lambda carry, batch: (carry, None), 0)
    with pytest.raises(TypeError, match="must return"):
        eql.Dataloader(DATA, 2).scan(lambda carry, batch: carry, 0)
    assert not our_threads()


@pytest.mark.filterwarnings("ignore:Sample .* raised `Skip`")
def test_quick_code_gives_the_same_in_blocks(key):
    def function(sample, *, rng):
        if sample["x"] % 50 == 0:
            raise eql.Skip
        return {"x": sample["x"], "t": sample["t"], "draw": rng.random()}

    def run(**options):
        loader = eql.Dataloader(
            TEXTS, 4, preprocess=function, ragged=eql.Pad(4), transform=noise, **options
        )
        return list(loader.stream(key, 2))

    assert_same(run(), run(prefetch=0))


def test_getitems_never_gets_several_steps():
    class Batched(Logged):
        def __getitems__(self, indices):
            return [len(indices)] * len(indices)

    assert {int(b.data[0]) for b in eql.Dataloader(Batched(400), 4)()} == {4}


def test_many_fields_need_few_programs():
    table = {str(n): np.full(200, n, np.float32) for n in range(600)}
    with compilations() as compiled:
        *_, last = eql.Dataloader(table, 2)()
    assert last.data["599"].tolist() == [599] * 2 and len(compiled) <= 4
