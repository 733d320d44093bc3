import datasets
import h5py
import numpy as np
import pyarrow as pa
import pytest
import tensorstore
import xarray
import zarr

import eqloader as eql


class Dataset:
    def __init__(self, samples):
        self.samples = samples

    def __len__(self):
        return len(self.samples)

    def __getitem__(self, index):
        return self.samples[index]


def by_field(samples):
    return {name: [sample[name] for sample in samples] for name in samples[0]}


@pytest.fixture(
    params=["list", "columns", "object", "store", "views", "arrow", "huggingface"]
)
def held(request, tmp_path):
    """`held(samples)` gives a list of dicts in one of the forms that people have."""

    def hold(samples):
        if request.param in ("store", "views"):
            store = eql.write_store(tmp_path / "store", samples)
        if request.param == "store":
            return store
        if request.param == "views":
            rest = eql.subset(store, np.arange(2, len(samples)))
            return eql.concatenate([eql.subset(store, slice(2)), rest])
        if request.param == "arrow":
            return pa.table(by_field(samples))
        if request.param == "huggingface":
            return datasets.Dataset(pa.table(by_field(samples)))
        return {"list": list, "columns": by_field, "object": Dataset}[request.param](
            samples
        )

    return hold


@pytest.fixture(params=["memmap", "h5py", "zarr", "xarray", "tensorstore"])
def on_disk(request, tmp_path):
    """`on_disk(array)` gives another library's array with the same values."""
    with h5py.File(tmp_path / "arrays.h5", "w") as file:

        def save(array):
            path = tmp_path / f"{len(list(tmp_path.iterdir()))}.npy"
            if request.param == "memmap":
                np.save(path, array)
                return np.load(path, mmap_mode="r")
            if request.param == "h5py":
                return file.create_dataset(str(len(file)), data=array)
            if request.param == "tensorstore":
                return tensorstore.array(array).translate_by[5]
            if request.param == "zarr":
                return zarr.create_array(path, data=array, chunks=(3,) * array.ndim)
            xarray.DataArray(array, name="x").to_zarr(path, consolidated=False)
            return xarray.open_zarr(path, chunks=None, consolidated=False)["x"]

        yield save
