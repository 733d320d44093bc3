"""IDX files."""

import gzip
import struct

import numpy as np
import pytest
from downloads import idx
from helpers import assert_same

X = np.arange(3 * 4, dtype=np.uint8).reshape(3, 2, 2)
Y = np.int32([2, 0, 1])


@pytest.mark.parametrize("mark", "-.")
@pytest.mark.parametrize("suffix, squeeze", [("", bytes), (".gz", gzip.compress)])
def test_idx(pack, write, mark, suffix, squeeze):
    for name, rows in [("train", slice(3)), ("t10k", slice(1))]:
        write(f"m/{name}-images{mark}idx3-ubyte{suffix}", squeeze(idx(X[rows])))
        write(f"m/{name}-labels{mark}idx1-ubyte{suffix}", squeeze(idx(Y[rows])))
    assert_same(pack("m")[:], {"image": X, "label": Y})
    assert (
        len(pack("m", split="test"))
        == len(pack(f"m/t10k-images{mark}idx3-ubyte{suffix}"))
        == 1
    )
    with pytest.raises(ValueError, match="Pick one with `split=`"):
        pack("m", split="val")


@pytest.mark.parametrize("squeeze", [bytes, gzip.compress])
def test_bad_idx(pack, write, squeeze):
    lie = struct.pack(">HBB3I", 0, 8, 3, 2**31, 2**10, 2**10)
    for contents, message in [
        (lie, "claims 2,251,"),
        (idx(X)[:-1], "fewer"),
        (idx(X) + b"!", "more"),
        (b"<html>", "not an IDX"),
    ]:
        write("images.idx3-ubyte", squeeze(contents))
        with pytest.raises(ValueError, match=message):
            pack("images.idx3-ubyte")
