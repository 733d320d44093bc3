"""`.npy` and `.npz` files, used in place."""

import numpy as np
import pytest

import eqloader as eql

X = np.arange(7 * 6, dtype=np.uint8).reshape(7, 2, 3)
Y = np.arange(7, dtype=np.int32)
DICT = {"x": X, "y": Y}


def test_numpy_files(assert_loads, tmp_path, key):
    np.save(tmp_path / "x.npy", np.asfortranarray(X))
    np.savez(tmp_path / "plain.npz", **DICT)
    np.savez_compressed(tmp_path / "small.npz", **DICT)
    assert_loads(tmp_path / "x.npy", X, key)
    assert_loads(np.load(tmp_path / "x.npy", mmap_mode="r"), X, key)
    for name in ("plain.npz", "small.npz"):
        assert_loads(str(tmp_path / name), DICT, key)
        assert isinstance(eql.as_source(tmp_path / name)["x"].base, np.memmap)
    with np.load(tmp_path / "plain.npz") as archive:
        assert_loads(archive, DICT, key)


def test_numpy_files_that_lie_or_hold_pickles(tmp_path):
    np.save(tmp_path / "objects.npy", np.array([{}]))
    np.savez(tmp_path / "objects.npz", x=np.array([{}]))
    with open(tmp_path / "lie.npy", "wb") as file:
        header = {"descr": "<f8", "fortran_order": False, "shape": (10**12,)}
        np.lib.format.write_array_header_1_0(file, header)
    for name, message in [
        ("objects.npy", "pickled"),
        ("objects.npz", "pickled"),
        ("lie.npy", "lie.npy is truncated"),
    ]:
        with pytest.raises(ValueError, match=message):
            eql.as_source(tmp_path / name)
    with pytest.raises(FileNotFoundError):
        eql.as_source(tmp_path / "absent")
