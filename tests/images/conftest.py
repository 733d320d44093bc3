import numpy as np
import pytest


@pytest.fixture(params=["cpu", "pillow"])
def engine(request):
    """Each engine that needs no GPU."""
    return request.param


@pytest.fixture
def seeds():
    """Makes the seeds of so many samples."""
    return lambda count: np.random.default_rng(0).integers(0, 2**32, (count, 2), "u4")
