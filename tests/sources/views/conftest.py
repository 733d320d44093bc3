import numpy as np
import pytest

import eqloader as eql


@pytest.fixture
def store(tmp_path):
    data = {"x": np.arange(20) * 10, "label": np.arange(20) % 2}
    return eql.write_store(
        tmp_path / "s", data, classes=["a", "b"], names=map(str, range(20))
    )
