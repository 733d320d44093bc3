"""`eql.windows`."""

import numpy as np
import pytest
from helpers import assert_same

import eqloader as eql


def test_windows():
    series = np.arange(22).reshape(11, 2)
    view = eql.windows({"x": series}, 4, stride=3)
    assert_same(view[:], {"x": np.stack([series[0:4], series[3:7], series[6:10]])})
    assert eql.windows(np.arange(5), 2)[:].tolist() == [[0, 1], [2, 3]]
    with pytest.raises(ValueError, match="longer than"):
        eql.windows(series, 12)


def test_windows_over_more_than_2_to_the_32_tokens(tmp_path, key):
    length = 2**32 + 4096
    with open(tmp_path / "tokens.bin", "wb") as file:  # sparse, so it takes no room
        file.seek(2 * (length - 4))
        file.write(np.uint16([1, 2, 3, 65535]).tobytes())
    tokens = np.memmap(tmp_path / "tokens.bin", np.uint16, "r")
    loader = eql.Dataloader(eql.windows(tokens, 4), 4)
    assert loader.batch(None, len(loader) - 1).data[-1].tolist() == [1, 2, 3, 65535]
    assert loader.batch(key, 0).data.shape == (4, 4)
    with pytest.raises(ValueError, match="at most 2,147,483,647"):
        eql.Dataloader(eql.windows(tokens, 4, stride=1), 4)
