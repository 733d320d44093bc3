"""Users' code gets draws that follow from the sample's key, from any generator."""

import collections
import functools
import logging
import random
import threading
import time
from functools import partial

import grain
import jax
import numpy as np
import pytest
from helpers import Logged, assert_same

import eqloader as eql
from eqloader._order.numpy_generators import default_rngs

SHARED = np.random.default_rng(0)


def torch_draw():
    return float(pytest.importorskip("torch").rand(()))


def held_by_torch():
    torch = pytest.importorskip("torch")
    own = torch.Generator()
    return lambda: float(torch.rand((), generator=own))


class Lazy:
    rng = None

    def __call__(self):
        self.rng = self.rng or np.random.default_rng()
        return self.rng.random()


class Slotted:
    __slots__ = ("parts",)

    def __init__(self):
        self.parts = {"a": [np.random.default_rng(), np.random.default_rng()]}

    def __call__(self):
        first, second = (own.random() for own in self.parts["a"])
        assert first != second
        return first


def cached():
    own = functools.cache(lambda: np.random.default_rng())
    return lambda: own().random()


DRAWS = {
    "random": lambda: lambda: random.random(),
    "numpy": lambda: lambda: np.random.randn(),
    "torch": lambda: torch_draw,
    "a global variable": lambda: lambda: SHARED.random(),
    "a bound method": lambda: random.Random(0).random,
    "a partial": lambda: partial(np.random.RandomState(0).uniform, 0, 1),
    "torch's own": held_by_torch,
    "made on first use": Lazy,
    "in slots": Slotted,
    "in a cache": cached,
    "in a deque": lambda: partial(
        lambda own: own[0].random(), collections.deque([random.Random()])
    ),
}


class Noisy:
    def __init__(self, draw, length=12):
        self.draw, self.length = draw, length

    def __len__(self):
        return self.length

    def __getitem__(self, index):
        return np.float32(self.draw())


def values(batches):
    return np.concatenate([batch.data for batch in batches]).tolist()


@pytest.mark.parametrize("name", DRAWS)
def test_draws_follow_from_the_key(name, key):
    def load(size=4, **options):
        return eql.Dataloader(Noisy(DRAWS[name]()), size, **options)

    whole = values(load().stream(key, 2))
    assert len(set(whole)) == 24
    assert values(load(6, threads=3).stream(key, 2)) == whole
    assert values(load(prefetch=0).stream(key, 2, start=4)) == whole[16:]
    assert values([load().batch(key, 1)]) == whole[4:8]
    assert not set(values(load()(jax.random.key(99)))) & set(whole)
    keyless = values(load().stream(epochs=2))
    assert len(set(keyless)) == 24 and values(load()(None, 1)) == keyless[12:]


@pytest.mark.slow
def test_workers_give_the_same(key, tmp_path):
    def data():
        names = [name for name in DRAWS if "torch" not in name]
        return tuple(Noisy(DRAWS[name]()) for name in names)

    def noted(sample):
        return sample, random.random()

    alone, spread = (
        list(eql.Dataloader(data(), 4, preprocess=noted, processes=n).stream(key, 2))
        for n in (0, 2)
    )
    assert_same(spread, alone)
    one, two = (eql.write_store(tmp_path / str(n), data(), processes=n) for n in (0, 2))
    assert_same(one[:], two[:])
    assert all(len(set(column)) == 12 for column in one[:])


def test_the_loop_s_own_draws_are_not_disturbed(key):
    def draws():
        return random.random(), np.random.randn(), SHARED.random()

    def start():
        random.seed(0)
        np.random.seed(0)
        SHARED.bit_generator.state = np.random.PCG64(0).state

    start()
    wanted = [draws() for _ in range(30)]
    loader = eql.Dataloader(Noisy(lambda: time.sleep(0.001) or sum(draws())), 4)
    right = values(loader.stream(key, 10))
    start()
    pairs = [(batch, draws()) for batch in loader.stream(key, 10)]
    assert [own for _, own in pairs] == wanted
    assert values(batch for batch, _ in pairs) == right


def test_code_that_draws_nothing_stays_in_the_background_beside_a_loop_that_does():
    threads = []
    dataset = Logged(64, lambda _: threads.append(threading.current_thread()))
    np.random.seed(0)
    pairs = [(batch, np.random.rand()) for batch in eql.Dataloader(dataset, 2)()]
    assert values(batch for batch, _ in pairs) == list(range(64))
    assert [own for _, own in pairs] == np.random.RandomState(0).rand(32).tolist()
    assert set(threads) - {threading.current_thread()}


def test_code_that_begins_to_draw_late(key):
    def rarely(index):
        return np.float32(np.random.rand() if index >= 300 else 0)

    def load(**options):
        return eql.Dataloader(
            np.arange(400), 4, shuffle=False, preprocess=rarely, **options
        )

    whole = values(load()(key))
    assert whole == values(load(prefetch=0)(key)) and len(set(whole)) == 101


def test_a_draw_that_ends_in_an_error_is_repeated_with_its_seed(key):
    def picky(index):
        if (draw := random.random()) < 0.3:
            raise ValueError(draw)
        return index

    def message():
        with pytest.raises(ValueError) as error:
            list(eql.Dataloader(np.arange(64), 8, preprocess=picky)(key))
        return str(error.value)

    assert message() == message()


def test_a_generator_that_is_replaced_between_runs(key):
    dataset = Noisy(None)
    loader = eql.Dataloader(dataset, 4)
    runs = []
    for _ in range(2):
        dataset.draw = np.random.default_rng().random
        runs.append(values(loader(key)))
    assert runs[0] == runs[1]


def test_grain_s_random_map(key):
    def draw(number, rng):
        return np.float32(rng.random())

    dataset = grain.MapDataset.range(8).seed(0).random_map(draw)
    own = list(dataset)
    whole = values(eql.Dataloader(dataset, 8, shuffle=False).stream(key, 2))
    assert len(set(whole)) == 16 and list(dataset) == own
    for threads in (1, 3):
        loader = eql.Dataloader(dataset, 4, shuffle=False, threads=threads)
        assert values(loader.stream(key, 2)) == whole


def test_stats_say_where_drawing_code_runs(key):
    batches = eql.Dataloader(Noisy(lambda: time.sleep(0.01) or random.random()), 2)(key)
    list(batches)
    assert "in your loop's thread" in str(batches.stats())


def test_many_generators_at_once_are_numpy_s():
    seeds = np.random.default_rng(0).integers(2**32, size=(99, 2), dtype=np.uint32)
    seeds[:3] = [[0, 0], [5, 0], [2**32 - 1] * 2]
    for seed, ours in zip(seeds, default_rngs(seeds), strict=True):
        theirs = np.random.default_rng(seed)
        assert ours.bit_generator.state == theirs.bit_generator.state
        for _ in range(2):
            assert ours.spawn(1)[0].random() == theirs.spawn(1)[0].random()


@pytest.mark.slow
def test_functions_of_the_global_generators_in_workers(key):
    def noisy(index, first=random.uniform, second=np.random.rand):
        return first(0, 1) + second()

    one, two = (
        eql.Dataloader(np.arange(4), 4, preprocess=noisy, processes=n) for n in (0, 1)
    )
    assert values(one(key)) == values(two(key))


def test_objects_that_refer_to_each_other(key):
    dataset = Noisy(random.random)
    dataset.log = logging.getLogger("noisy")
    dataset.records = [Noisy(dataset) for _ in range(200)]
    assert len(set(values(eql.Dataloader(dataset, 4)(key)))) == 12


def test_a_generator_that_is_made_late(key):
    def load(**options):
        parts = [Noisy(lambda: 0.0), Noisy(Lazy())]
        return eql.Dataloader(eql.concatenate(parts), 4, shuffle=False, **options)

    assert values(load()(key))[16:] == values(load()(key, start=4))


def test_lazy_set_up_draws_from_the_user_s_own_seed(key):
    own = np.random.default_rng(42)
    order = functools.cache(lambda: own.permutation(8))
    loader = eql.Dataloader(
        np.arange(8), 8, shuffle=False, preprocess=lambda n: order()[n]
    )
    assert values(loader(key)) == np.random.default_rng(42).permutation(8).tolist()


def test_a_loader_within_code_that_draws(key):
    inner = eql.Dataloader(Logged(4), 4)
    dataset = Noisy(lambda: random.random() + sum(values(inner())), 2)
    assert all(6 < value < 7 for value in values(eql.Dataloader(dataset, 2)(key)))


def test_documents_that_draw_are_not_cut():
    documents = eql.map([np.arange(4)] * 3, np.random.permutation)
    for cut in (eql.pack_sequences, partial(eql.windows, across=True)):
        with pytest.raises(ValueError, match="would not fit together"):
            cut(documents, 5)
