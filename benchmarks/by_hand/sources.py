"""A shuffled epoch of each kind of source."""

import numpy as np
from PIL import Image

import eqloader as eql
from eqloader import images

from .job import Jobs, class_folders, looped, streamed, table, taking
from .operations import FILES, FILES_A_BATCH, on_every_core

JOBS = job = Jobs()


def flat_table(rows):
    return {f"c{n}": own.copy() for n, own in enumerate(table(rows)["x"].T[:4])}


@job("A dict of arrays", "`np.take`")
def arrays(size, folder):
    data = table(size.rows)
    return streamed(data), looped(size.rows, taking(data))


@job("A store", "`np.take` in memory")
def store(size, folder):
    data = table(size.rows)
    ours = streamed(eql.write_store(folder / "store", data))
    return ours, looped(size.rows, taking(data))


@job("A `.npy` file", "`np.take` on a memmap")
def npy(size, folder):
    np.save(folder / "x.npy", table(size.rows)["x"])
    mapped = {"x": np.load(folder / "x.npy", mmap_mode="r")}
    return streamed(folder / "x.npy"), looped(size.rows, taking(mapped))


@job("A `.npz` file", "`np.take` in memory")
def npz(size, folder):
    data = table(size.rows)
    np.savez(folder / "data.npz", **data)
    return streamed(folder / "data.npz"), looped(size.rows, taking(data))


@job("A ragged mmap-ninja store, a tenth as long", "padding each row")
def ninja(size, folder):
    from mmap_ninja import RaggedMmap

    rows = [np.arange(1 + n % 64, dtype=np.int32) for n in range(size.rows // 10)]
    data = RaggedMmap.from_lists(folder / "ragged", rows)

    def take(at):
        padded = np.zeros((len(at), 64), np.int32)
        for row, index in zip(padded, at.tolist(), strict=True):
            own = data[index]
            row[: len(own)] = own
        return padded

    return streamed(data, ragged=eql.Pad(64)), looped(len(rows), take)


@job("A pandas table", "`iloc`")
def pandas_table(size, folder):
    import pandas

    frame = pandas.DataFrame(flat_table(size.rows))
    return streamed(frame), looped(size.rows, lambda at: frame.iloc[at].to_numpy())


@job("An Arrow table", "`take`")
def arrow_table(size, folder):
    import pyarrow

    data = pyarrow.table(flat_table(size.rows))
    return streamed(data), looped(
        size.rows, lambda at: [own.to_numpy() for own in data.take(at).columns]
    )


@job("A Polars table", "indexing it")
def polars_table(size, folder):
    import polars

    frame = polars.DataFrame(flat_table(size.rows))
    return streamed(frame), looped(size.rows, lambda at: frame[at].to_numpy())


@job("A Hugging Face dataset, a tenth as long", '`with_format("numpy")`')
def hugging_face(size, folder):
    import datasets

    data = datasets.Dataset.from_dict(table(size.rows // 10))
    return streamed(data), looped(len(data), data.with_format("numpy").__getitem__)


@job("An HDF5 array, a tenth as long", "sorted indices")
def hdf5(size, folder):
    import h5py

    file = h5py.File(folder / "x.h5", "w")
    data = file.create_dataset("x", data=table(size.rows // 10)["x"])
    return streamed(data), looped(len(data), lambda at: data[np.sort(at)])


def in_zarr(size, folder):
    import zarr

    x = table(size.rows // 20)["x"]
    return zarr.create_array(folder / "x.zarr", data=x, chunks=(4096, 32))


@job("A Zarr array, a twentieth as long", "`oindex`")
def zarr_array(size, folder):
    data = in_zarr(size, folder)
    return streamed(data), looped(data.shape[0], data.oindex.__getitem__)


@job("The same in TensorStore", "indexing it")
def tensor_store(size, folder):
    import tensorstore

    in_zarr(size, folder)
    spec = {"driver": "zarr3", "kvstore": f"file://{folder}/x.zarr"}
    data = tensorstore.open(spec).result()
    return streamed(data), looped(data.shape[0], lambda at: data[at].read().result())


@job("An xarray dataset", "`isel`")
def labelled(size, folder):
    import xarray

    data = xarray.Dataset({"x": (("row", "feature"), table(size.rows)["x"])})
    return streamed(data), looped(size.rows, lambda at: data.isel(row=at)["x"].values)


@job("A list of samples, a tenth as long", "`np.array`")
def samples(size, folder):
    rows = list(table(size.rows // 10)["x"])
    return streamed(rows), looped(
        len(rows), lambda at: np.array([rows[index] for index in at.tolist()])
    )


def decoded(data, paths, side):
    def load(path):
        with Image.open(path) as image:
            return image.resize((side, side), Image.Resampling.BILINEAR)

    ours = streamed(data, FILES_A_BATCH, decode=images.Decode(images.Resize(side)))
    return ours, on_every_core(load, paths)


@job("Class folders of JPEGs", "Pillow")
def folders(size, folder):
    return decoded(folder, class_folders(FILES, size, folder), 2 * size.side)


@job("`files`", "Pillow")
def files(size, folder):
    paths = class_folders(FILES, size, folder)
    return decoded({"image": eql.files(paths)}, paths, 2 * size.side)
