"""Files of arrays, NumPy's or HDF5's: one array, or a field for each of several."""

import collections
import posixpath
import re
from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

import numpy as np

from ..._core.messages import few, option, some_of
from ..._sources.adapters.lazy_arrays import Hdf5Array, Hdf5File
from ..._sources.adapters.numpy_files import load_npy, load_npz, npz_names
from ..._sources.base import Source, pick
from ..._store.opening import library, wrap
from .._containers.file import DamagedFileError, File
from .._containers.locate import without_suffix
from .._download import Download
from .._shards import chosen_shards
from .._splits import NO_SPLIT, split_kind, split_word
from .base import (
    Fit,
    Layout,
    end_to_end,
    fit_of_tables,
    nothing_to_read,
    with_given_options,
)

_Arrays = Mapping[str, Callable[[], Any]]  # by name, and not yet read
_USUAL_FIELD = re.compile(
    r"^[xy](\.|_|$)|data|image|label|feature|target|input|output", re.IGNORECASE
)
_SEPARATORS = "-_./ "
_HDF5 = b"\x89HDF"
_CLASSIC_NETCDF = (b"CDF\x01", b"CDF\x02", b"CDF\x05")


def _files(download: Download) -> list[File]:
    return download.with_suffix(".npy", ".npz")


def _fit(download: Download) -> Fit:
    files = _files(download)
    fit = fit_of_tables(download, files)
    arrays = [file for file in files if file.suffix == ".npy"]
    if len(arrays) == len(files) > 1 and not any(names_a_field(x.base) for x in arrays):
        return min(fit, Fit.POSSIBLE)  # cat.npy and dog.npy are more likely classes
    return fit


def names_a_field(name: str) -> bool:
    """Whether a file is called as a dataset's arrays usually are."""
    return split_kind(name) is not None or _USUAL_FIELD.search(name) is not None


def _read(download: Download) -> Source:
    files = _files(download)
    if not files:
        raise nothing_to_read(download, ".npy or .npz files")
    if download.label_files:
        return _read_labelled(download, files)
    return _read_arrays(download, files, [x for x in files if x.suffix == ".npz"])


def _read_arrays(download: Download, files: list[File], zipped: list[File]) -> Source:
    """`zipped` are those of `files` whose arrays have names."""
    has_fields = len({re.sub("[0-9]", "", _field_of(x.base)) for x in zipped}) > 1
    if has_fields and all(len(_members(file)) == 1 for file in zipped):
        zipped = []  # each is as good as a .npy file
    if len(zipped) > 1:
        shards = chosen_shards(download, zipped)
        parts = [_picked(download, _members(file), file.where) for file in shards]
    elif zipped:
        download.account.use(zipped)
        parts = _read_splits(download, _members(zipped[0]), zipped[0].name)
    elif len(files) == 1:
        (file,) = chosen_shards(download, files)
        return with_given_options(wrap(_array(file)), download)
    else:
        _check_are_fields(download, files)
        shared = posixpath.commonpath([posixpath.dirname(file.name) for file in files])
        arrays = {}
        for file in files:
            name = without_suffix(file.name.removeprefix(shared)).strip("/")
            arrays[name] = partial(only_array, file)
        download.account.use(files)
        parts = _read_splits(download, arrays, shared)
    source = end_to_end(parts)
    source.classes = download.given.classes
    return source


def _check_are_fields(download: Download, files: list[File]) -> None:
    """Names that differ only in a number or a folder are not those of fields."""
    names = {file.name for file in files}
    kinds = {(split_kind(file.name), re.sub("[0-9]", "", file.base)) for file in files}
    if len(kinds) < len(names):
        raise ValueError(
            f"In {download.where}, {some_of(sorted(names))} could be samples or "
            "shards. Load them with NumPy, and pass them to `eql.write_store`."
        )


def _read_labelled(download: Download, files: list[File]) -> Source:
    labels = download.label_files
    images = [file for file in files if file not in labels]
    if len(images) != 1 or len(labels) != 1 or images[0].suffix == ".npz":
        raise ValueError(
            f"{option('labels')} does not apply to {download.where}. It takes one .npy "
            "file, for a source that is one too."
        )
    download.account.use([*chosen_shards(download, images), *labels])
    source = wrap({"image": _array(images[0]), "label": _array(labels[0])})
    return with_given_options(source, download)


def _array(file: File) -> np.ndarray:
    with file.on_disk() as path:
        return load_npy(path, file.where)


def _members(file: File) -> _Arrays:
    if _signature(file):
        return _datasets(file)

    def load(name: str) -> np.ndarray:
        with file.on_disk() as path:
            return load_npz(path, [name], file.where)[name]

    with file.on_disk() as path:
        return {name: partial(load, name) for name in npz_names(path, file.where)}


def only_array(file: File) -> Any:
    """That of a `.npy` file, or of a `.npz` or HDF5 file that has one."""
    if file.suffix != ".npz" and not _signature(file):
        return _array(file)
    members = _members(file)
    if len(members) != 1:
        raise ValueError(
            f"{file.where} holds the arrays {some_of(list(members))}, and not one. "
            "Give its own path."
        )
    return next(iter(members.values()))()


def _field_of(name: str) -> str:
    """An array's name without its split's."""
    word = split_word(name)
    if word is None:
        return name
    sides = name[: word.start()], name[word.end() :]
    return "_".join(filter(None, (x.strip(_SEPARATORS) for x in sides))) or "data"


def _read_splits(download: Download, arrays: _Arrays, holder: str) -> list[Source]:
    """`x_train` and `y_train` become `x` and `y` of the split `train`."""
    by_split = collections.defaultdict(dict)
    for name, load in arrays.items():
        if word := split_word(name):
            by_split[word[0]][_field_of(name)] = load
    given = download.given
    names_arrays = given.fields is not None and arrays.keys() >= set(given.fields)
    others = [name for name in arrays if split_word(name) is None]
    may_be_fields = len(by_split) == 1 or names_arrays or bool(others)
    if not by_split or (given.split is None and may_be_fields):
        word = split_word(holder)
        download.choose([word[0] if word else NO_SPLIT])
        return [_picked(download, arrays, download.where)]
    chosen = download.choose(by_split)
    if others and given.fields is None:
        raise ValueError(
            f"In {download.where}, {some_of(others)} belong to no split. To pass over "
            f"them, pass {option('fields', list(by_split[chosen[0]]))}."
        )
    return [_picked(download, by_split[split], download.where) for split in chosen]


def _picked(download: Download, arrays: _Arrays, where: str) -> Source:
    if not arrays:
        raise nothing_to_read(download, "arrays")
    wanted = pick(dict(arrays), download.given.fields or list(arrays))
    loaded = {name: load() for name, load in wanted.items()}
    if len({array.shape[:1] for array in loaded.values()}) > 1:
        by_length = {own.shape[:1]: (name, own.shape) for name, own in loaded.items()}
        shapes = few(by_length.values())
        raise ValueError(
            f"The arrays in {where} differ in length: {shapes}. Pick with "
            f"{option('fields')}."
        )
    return wrap(loaded)


def _hdf5_files(download: Download) -> list[File]:
    if download.tree.is_named and all(map(_signature, download.files)):
        return download.files
    return download.with_suffix(".h5", ".hdf5", ".hdf", ".nc", ".nc4")


def _signature(file: File) -> bytes | None:
    with file.open() as stream:
        start = stream.read(len(_HDF5))
    return start if start in (_HDF5, *_CLASSIC_NETCDF) else None


def _read_hdf5(download: Download) -> Source:
    files = _hdf5_files(download)
    if not files:
        raise nothing_to_read(download, "HDF5 or netCDF files")
    for file in files:
        if not _signature(file):
            raise DamagedFileError(file.where, "it lacks the signature of its format")
    return _read_arrays(download, files, files)


def _datasets(file: File) -> _Arrays:
    """The arrays of every group, without netCDF's coordinates."""
    found = {}

    def visit(name: str, node: Any) -> None:
        if getattr(node, "shape", None) and not node.is_scale:
            found[name] = node

    with file.on_disk() as path:
        try:
            if _signature(file) in _CLASSIC_NETCDF:
                whole = library("xarray", path).open_dataset(path)
                found = {name: own for name, own in whole.items() if own.ndim}
            elif file.path is None:  # only its descriptor keeps a temporary copy
                library("h5py", path).File(path, "r").visititems(visit)
            else:
                library("h5py", path)
                own = Hdf5File(path)
                own.node("/").visititems(visit)
                found = {name: Hdf5Array(own, name) for name in found}
        except OSError as error:
            raise DamagedFileError(file.where, error) from None
    return {name: (lambda own=own: own) for name, own in found.items()}


LAYOUT = Layout("numpy", _fit, _read, ["labels"])
HDF5 = Layout("hdf5", lambda x: fit_of_tables(x, _hdf5_files(x)), _read_hdf5)
