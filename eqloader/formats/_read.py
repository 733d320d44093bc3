"""Telling which format a path is in."""

import inspect
import os
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

from .._core.messages import option
from .._sources.adapters import as_source
from .._sources.base import Source, pick
from .._sources.folders import class_folders, find_images
from .._sources.numpy_files import load_npy, load_npz
from .._sources.store import manifest
from . import _idx, _tar
from ._csv import read_csv
from ._label_file import read_labelled_folder
from ._labels import Classes, read_classes
from ._parquet import read_parquet
from ._stream import SampleStream, Stream, files_in


def read(
    source: str | os.PathLike[str],
    *,
    labels: str | os.PathLike[str] | None = None,
    classes: Classes = None,
    label_column: str | int | None = None,
    fields: Sequence[str] | None = None,
    split: str | None = None,
    shape: Sequence[int] | None = None,
    decimal: str | None = None,
) -> Source | SampleStream:
    """Read a dataset from files, in any format that `eqloader pack` takes.

    ```python
    from pathlib import Path

    from eqloader import formats

    Path("pets.csv").write_text("kind,weight\\ncat,4\\ndog,20\\n")
    samples = formats.read("pets.csv", label_column="kind")
    assert [sample["label"] for sample in samples] == [0, 1]
    ```

    Args:
        source: A file, a folder, or a pattern such as `"shard-{000..009}.tar"`.
        labels: A table of file names and labels for a folder of images, or the labels
            for an IDX or `.npy` file.
        classes: The class names in order: a list, a store, or a file with one a line.
        label_column: A table's label column: a name, a number from 0, or `"none"`.
        fields: The columns or fields to keep.
        split: Which set of a folder of IDX files to read, such as `"test"`.
        shape: The shape of the image that each row of a CSV table holds.
        decimal: A CSV table's decimal mark, where its numbers leave that open.

    Returns:
        For IDX, NumPy files, folders of images and stores, a source that any loader
            takes. For CSV, Parquet and tar, an iterable of samples for `write_store`.

    Raises:
        FileNotFoundError: If nothing is at `source`, `labels` or `classes`.
        ValueError: If the format is not known, an option does not apply to it, or the
            files are damaged or could be read in two ways.
        ImportError: If the files are Parquet, and pyarrow is not installed.
    """
    kind, reader, path = _detect(os.path.expanduser(source), labels is not None)
    options = {
        "labels": None if labels is None else Path(labels).expanduser(),
        "classes": read_classes(classes),
        "label_column": None if label_column is None else str(label_column),
        "fields": fields,
        "split": split,
        "shape": shape,
        "decimal": decimal,
    }
    accepted = inspect.signature(reader).parameters
    options = {name: value for name, value in options.items() if value is not None}
    for name in options.keys() - {*accepted, "classes", "fields"}:
        raise ValueError(f"{option(name)} does not apply to {kind}.")
    data = reader(path, **{name: options[name] for name in options if name in accepted})
    if fields is not None and "fields" not in accepted:
        data = data.select(*fields)
    if classes is not None and "classes" not in accepted:
        if data.classes is not None and list(data.classes) != options["classes"]:
            raise ValueError(
                f"{source} has other classes, and its labels are numbered."
            )
        data.classes = options["classes"]
    return SampleStream(data) if isinstance(data, Stream) else data


def _detect(source: str, labelled: bool) -> tuple[str, Callable[..., Any], Any]:
    paths = _tar.expand(source)
    if len(paths) == 1 and (folder := paths[0]).is_dir():
        if manifest.resembles_store(folder) or (folder / "type.ninja").exists():
            return "a store", as_source, folder
        if _idx.is_idx(folder):
            return "IDX files", _idx.read_idx, folder
        if labelled:
            return "a folder of images", read_labelled_folder, folder
        paths = files_in(folder, *_tar.SUFFIXES) or files_in(folder, ".parquet")
        if paths and any("/" in name for name in find_images(folder)[0]):
            raise ValueError(
                f"{folder} has both class folders and {paths[0].name}. Name the shards "
                "with a pattern, or move them away."
            )
        if not paths:
            return "class folders", class_folders, folder
    names = [path.name.lower() for path in paths]
    if all(name.endswith(_tar.SUFFIXES) for name in names):
        return "tar shards", _tar.read_tar, paths
    if all(name.endswith(".parquet") for name in names):
        return "Parquet", read_parquet, paths
    if len(paths) > 1:
        raise ValueError(f"{source} matches several files. Only tar and Parquet shard.")
    if names[0].endswith((".npy", ".npz")):
        return "NumPy files", _read_numpy, paths[0]
    if names[0].endswith((".csv", ".tsv", ".txt")):
        return "a CSV table", read_csv, paths[0]
    if _idx.is_idx(paths[0]):
        return "IDX files", _idx.read_idx, paths[0]
    raise ValueError(
        f"The format of {source} is not known. The formats are folders of images, IDX, "
        ".npy, .npz, .csv, .tsv, .parquet and .tar."
    )


def _read_numpy(
    path: Path, labels: Path | None = None, fields: Sequence[str] | None = None
) -> Source:
    if path.suffix.lower() == ".npy":
        array = load_npy(path)
        data = as_source(
            array if labels is None else {"image": array, "label": load_npy(labels)}
        )
        return data if fields is None else data.select(*fields)
    if labels is not None:
        raise ValueError(f"{option('labels')} does not apply to a .npz file.")
    arrays = load_npz(path)
    if fields is None and len({array.shape[:1] for array in arrays.values()}) > 1:
        shapes = {name: array.shape for name, array in arrays.items()}
        raise ValueError(
            f"The arrays differ in length: {shapes}. Pick with {option('fields')}."
        )
    return as_source(arrays if fields is None else pick(arrays, fields))
