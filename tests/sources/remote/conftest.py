import numpy as np
import pytest


@pytest.fixture
def pages():
    """256 samples that each fill one page."""
    return np.arange(256 * 1024, dtype="i4").reshape(256, 1024)
