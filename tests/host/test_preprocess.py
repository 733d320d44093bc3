"""`preprocess=`."""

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
