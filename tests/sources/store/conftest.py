import ml_dtypes
import numpy as np
import pytest

import eqloader as eql


def _sample(i):
    return {
        "pixels": np.arange(6, dtype=np.uint8).reshape(2, 3) + i,
        "boxes": np.full((i, 4), i, np.float32),
        "jpeg": b"\0\xff" * i,
        "text": "naïve 猫"[: 3 * i],
        "nested": (i, {"flag": i % 2 == 0, "half": ml_dtypes.bfloat16(i / 2)}),
        "none": np.zeros(0, np.int16),
    }


def _write_example(path, **options):
    return eql.write_store(
        path,
        map(_sample, range(4)),
        metadata={"source": "made up", "mean": [0.5]},
        classes=["cat", "dög"],
        names=[f"{i}/é.jpg" for i in range(4)],
        **options,
    )


@pytest.fixture
def sample():
    """Makes sample `i` of the example, which has every kind of field."""
    return _sample


@pytest.fixture
def write_example():
    """Writes the samples that the pinned store holds, to a path."""
    return _write_example


@pytest.fixture
def path(tmp_path):
    return tmp_path / "store"
