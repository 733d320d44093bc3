"""`.npy`, `.npz`, HDF5 and netCDF files."""

import numpy as np
import pytest
import xarray
from downloads import hdf5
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


def test_hdf5_files_that_are_fields_or_shards(pack, unpacked):
    unpacked(
        {f"p_{x}_{y}.h5": hdf5({y: Y}) for x in ("train", "test") for y in "xy"}, "a"
    )
    assert_same(pack("a", split="test")[:], {"p_x": Y, "p_y": Y})
    unpacked({f"train{n}.h5": hdf5({"x": X, "y": Y}) for n in range(2)}, "b")
    assert pack("b")["y"].tolist() == 2 * Y.tolist()


def test_classic_netcdf_gives_its_values_and_no_coordinates(pack, tmp_path):
    whole = xarray.Dataset(
        {"t": (("time", "x"), X[:, 0] / 2)}, {"time": Y, "x": [5, 6]}
    )
    packing = {"t": {"dtype": "int16", "scale_factor": 0.5, "_FillValue": -1}}
    whole.to_netcdf(tmp_path / "a.nc", engine="scipy", encoding=packing)
    assert_same(pack("a.nc")[:], {"t": X[:, 0] / 2})


def test_the_names_in_a_header_of_version_3(pack, tmp_path):
    with pytest.warns(UserWarning, match="format 3.0"):
        np.savez(tmp_path / "a.npz", rows=np.zeros(2, [("温度", "f4")]))
    assert list(pack("a.npz")[0]["rows"]) == ["温度"]
