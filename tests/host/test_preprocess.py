"""`preprocess=`."""

import threading
import time
from functools import partial, wraps

import numpy as np
import pytest
from helpers import assert_same
from loading import real

import eqloader as eql


def test_preprocess(key):
    def tokenise(sample, *, rng):
        return {"length": len(sample), "draw": rng.integers(2**31)}

    def run(batch_size, threads):
        texts = ["a" * n for n in range(10)]
        return list(
            eql.Dataloader(texts, batch_size, preprocess=tokenise, threads=threads)(key)
        )

    assert sorted(real(run(4, 1), "length")) == list(range(10))
    assert_same(real(run(4, 1), "draw"), real(run(3, 4), "draw"))
    assert len(set(real(run(4, 1), "draw"))) == 10
    with pytest.raises(ValueError, match="called without a key"):
        next(eql.Dataloader(["a"], 1, preprocess=tokenise)())


def test_preprocess_may_change_its_sample_in_place():
    def double(sample, *, rng):
        sample *= 2
        return sample

    for data in (np.ones((2, 2)), [np.ones(2), np.ones(2)]):
        loader = eql.Dataloader(data, 2, preprocess=double)
        assert [next(loader()).data.sum() for _ in range(2)] == [8, 8]


@pytest.mark.parametrize(
    "values", [[[b"a\0", b"b"], [b"\0"]], [[1, True], [2.5]], [[[1], [2]], [[3]]]]
)
def test_lists_arrive_intact(values):
    seen = []
    for data in ({"x": values}, {"a": [{"x": own} for own in values]}):
        loader = eql.Dataloader(data, 2, preprocess=lambda s: seen.append(s) or 0)
        loader.batch(None, 0)
    assert repr([sample.get("a", sample)["x"] for sample in seen]) == repr(2 * values)


@pytest.mark.parametrize("way", ["preprocess", "map"])
def test_one_call_at_a_time_also_across_loaders(way):
    inside = []

    def function(number):
        inside.append(number)
        time.sleep(0.001)
        return inside.pop(0) + 100 * len(inside)

    def load():
        if way == "map":
            return eql.Dataloader(eql.map(np.arange(32), partial(function)), 4)
        return eql.Dataloader(np.arange(32), 4, preprocess=partial(function))

    for first, second in zip(load()(), load()(), strict=True):
        assert first.data.tolist() == second.data.tolist() == first.indices.tolist()


def test_threads_are_given_when_asked_for():
    meet = threading.Barrier(2, timeout=20).wait
    loader = eql.Dataloader(np.arange(2), 2, preprocess=lambda n: meet(), threads=2)
    assert sorted(loader.batch(None, 0).data.tolist()) == [0, 1]


def test_torch_s_modules_and_conjugated_tensors():
    torch = pytest.importorskip("torch")
    data = torch.utils.data.TensorDataset(torch.tensor([1j, 2j]).conj())

    class First(torch.nn.Module):
        def forward(self, sample):
            return sample[0]

    assert eql.Dataloader(data, 2, preprocess=First()).batch(None, 0).data[1] == -2j
    assert eql.Dataloader(data, 2).batch(None, 0).data[0].tolist() == [-1j, -2j]


def test_rng_goes_by_the_outermost_signature(key):
    def plain(number):
        return number

    drawing = wraps(plain)(lambda number, *, rng: rng.integers(1, 2) + number)
    passing = wraps(plain)(lambda *args, **options: plain(*args, **options))
    for function, wanted in ((drawing, 6), (passing, 5)):
        assert eql.Dataloader([5], 1, preprocess=function).batch(key, 0).data == wanted
