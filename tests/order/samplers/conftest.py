import numpy as np
import pytest

import eqloader as eql


@pytest.fixture
def draws(key):
    """`draws(sampler, length, epochs)` gives the indices of some epochs, end to end."""

    def draw(sampler, length, epochs=1):
        loader = eql.IdxDataloader(length, sampler.epoch_length, sampler=sampler)
        return np.concatenate([loader(key, epoch)[0][0] for epoch in range(epochs)])

    return draw
