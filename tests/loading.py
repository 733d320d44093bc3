"""A small dataset and a transform, for the tests that both data loaders must pass."""

import jax.random as jr
import numpy as np
import pytest

import eqloader as eql

both = pytest.mark.parametrize("Loader", [eql.Dataloader, eql.ArrayDataloader])
DATA = {"x": np.arange(21.0 * 3).reshape(21, 3), "y": (np.arange(21),)}


def noise(sample, *, key):
    return {**sample, "noise": jr.bits(key, dtype="uint32")}


def real(batches, field):
    """A field's values in all the rows that are not padding."""
    return np.concatenate([np.asarray(b.data[field])[b.valid] for b in batches])
