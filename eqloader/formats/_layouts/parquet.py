"""Parquet files: a field for each column."""

import importlib.util

from .._containers.file import File
from .._download import Download
from .._stream import Stream
from .base import Fit, Layout, chosen_shards, lies_among_images, nothing_to_read

_TABLE_LOGS = ("_delta_log", ".hoodie")  # beside these, some files hold old versions


def _files(download: Download) -> list[File]:
    """Spark keeps what is not data in folders such as `_temporary`."""
    files = download.with_suffix(".parquet", ".pq")
    if download.tree.is_named:
        return files
    return [file for file in files if "/_" not in f"/{file.name}"] or files


def _fit(download: Download) -> Fit:
    files = _files(download)
    if not files:
        return Fit.NONE
    if lies_among_images(download, files):
        return Fit.POSSIBLE
    return Fit.LIKELY


def _read(download: Download) -> Stream:
    if importlib.util.find_spec("pyarrow") is None:
        raise ImportError("Parquet needs pyarrow: install the `parquet` extra.")
    from .._tables.parquet_table import read_table

    files = _files(download)
    if not files:
        raise nothing_to_read(download, "Parquet files")
    parts = {part for file in download.tree.files for part in file.name.split("/")}
    if parts.intersection(_TABLE_LOGS):
        raise ValueError(
            f"{download.where} is a Delta or Hudi table, whose files may hold rows "
            "that were deleted. Export it to plain Parquet with its own library."
        )
    shards = chosen_shards(download, files, any_names=True)
    return read_table(shards, download.given, download.where)


LAYOUT = Layout("parquet", _fit, _read, ["label_column", "missing", "categorical"])
