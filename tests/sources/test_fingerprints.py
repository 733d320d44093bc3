"""Other samples of the same files have another fingerprint, and a copy the same."""

import shutil

import datasets
import h5py
import numpy as np
import pytest
import xarray
from PIL import Image

import eqloader as eql


def hub(folder):
    if not (folder / "hub").exists():
        datasets.Dataset.from_dict({"x": list("abcd")}).save_to_disk(folder / "hub")
    whole = datasets.load_from_disk(folder / "hub")
    return whole.shard(2, 0), whole.shard(2, 1)


def memmap(folder):
    np.save(folder / "x.npy", np.arange(8))
    whole = np.load(folder / "x.npy", mmap_mode="r")
    return whole[0::2], whole[1::2]


def npz(folder):
    np.savez(folder / "x.npz", x_train=np.arange(4), x_test=np.arange(4, 8))
    return [eql.as_source(folder / "x.npz", split=own) for own in ("train", "test")]


def hdf5(folder):
    with h5py.File(folder / "x.h5", "w") as file:
        file.update({"train/x": np.zeros(4), "test/x": np.zeros(4)})
    return [eql.as_source(folder / "x.h5", split=own) for own in ("train", "test")]


def netcdf(folder):
    values = xarray.Dataset({"x": ("n", np.arange(8.0))})
    values.to_netcdf(folder / "x.nc", engine="scipy")
    whole = xarray.open_dataset(folder / "x.nc")
    return whole.isel(n=slice(4)), whole.isel(n=slice(4, 8))


def raw(folder):
    np.arange(8, dtype="u2").tofile(folder / "x.bin")
    return [eql.as_source(folder / "*.bin", dtype=own) for own in ("u2", "i2")]


def classes(folder):
    for name in ("cat", "dog"):
        (folder / name).mkdir(exist_ok=True)
        Image.new("RGB", (4, 4)).save(folder / name / "a.png")
    orders = (["cat", "dog"], ["dog", "cat"])
    return [eql.as_source(folder, classes=own) for own in orders]


@pytest.mark.parametrize("pair", [hub, memmap, npz, hdf5, netcdf, raw, classes])
def test_fingerprints_follow_the_samples(pair, tmp_path):
    def fingerprints(folder):
        return [eql.as_source(own)._fingerprint() for own in pair(folder)]

    (tmp_path / "here").mkdir()
    first, second = fingerprints(tmp_path / "here")
    assert first.form == second.form and first.contents != second.contents
    shutil.copytree(tmp_path / "here", tmp_path / "there")
    assert fingerprints(tmp_path / "there") == [first, second]
