"""`.npy` and `.npz` files."""

import numpy as np
import pytest
from helpers import assert_same

X = np.arange(3 * 4, dtype=np.uint8).reshape(3, 2, 2)
Y = np.int32([2, 0, 1])


def test_numpy(pack, tmp_path):
    np.save(tmp_path / "x.npy", X)
    np.save(tmp_path / "y.npy", Y)
    np.savez(tmp_path / "all.npz", x_train=X, x_test=X[:1])
    assert_same(pack("x.npy", labels=tmp_path / "y.npy")[:], {"image": X, "label": Y})
    assert_same(pack("all.npz", fields=["x_test"])[:], {"x_test": X[:1]})
    with pytest.raises(ValueError, match=r"splits \['test', 'train'\]"):
        pack("all.npz")
    with pytest.raises(ValueError, match="`split=` does not apply"):
        pack("x.npy", split="train")
