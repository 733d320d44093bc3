"""Columns reach JAX unchanged, and with one shape."""

import jax
import numpy as np
import pytest
from loading import both

import eqloader as eql


@both
def test_values_are_never_wrapped(Loader):
    for bad in (
        np.array([1, 2**40]),
        np.array([1, 2**32], np.uint64),
        np.array([1, 1e300]),
    ):
        with pytest.raises(OverflowError, match=r"sample 1, field 'id'.*x64"):
            next(Loader({"id": bad}, 2)())
    with jax.enable_x64(True):
        assert next(Loader(np.array([2**40]), 1)()).data.tolist() == [2**40]
    assert next(Loader(np.array([1, 2], ">i4"), 2)()).data.tolist() == [1, 2]


def test_one_loader_with_x64_on_and_then_off():
    loader = eql.Dataloader(np.array([1, 2**40]), 1)
    with jax.enable_x64(True):
        assert [batch.data.item() for batch in loader()] == [1, 2**40]
    assert loader.batch(None, 0).data.dtype == np.int32
    with pytest.raises(OverflowError):
        loader.batch(None, 1)


def test_samples_must_agree():
    for samples, message in [
        ([{"a": 1}, {"b": 1}], "same structure"),
        ([1, 2, 0.5, 1.5], r"sample 2.*float64.*sample 0.*int64"),
        ([np.zeros(2)] * 2 + [np.zeros(3)] * 2, r"sample 2.*eql\.Pad"),
        ([np.uint8(1), np.float32(1)], "uint8 in sample 0 and float32 in sample 1"),
    ]:
        with pytest.raises((ValueError, TypeError), match=message):
            list(eql.Dataloader(samples, 2)())


def test_equal_keys_that_are_spelt_otherwise_keep_their_own_names():
    for name in (1, 1.0, True):
        loader = eql.Dataloader({name: [[7], []]}, 2, ragged={name: eql.Pad(1)})
        assert loader.batch(None, 0).data[name].values.tolist() == [[7], [0]]
