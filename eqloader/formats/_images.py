"""Samples that are files, such as images, with columns of what goes with them."""

import functools
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple, cast

import numpy as np

from .._core.messages import option
from .._core.pool import Pool
from .._pixels import files as pixels
from .._pixels.headers import MAX_PIXELS, Header, read_header
from .._sources import columns as column_forms
from .._sources.adapters.arrays import Array
from .._sources.adapters.files import Files, Unread
from .._sources.base import Request, Source, blame, pick
from .._sources.file_kinds import clip_kind
from .._sources.fingerprints import Fingerprint, fingerprint
from .._sources.meanings import of_metadata
from .._sources.views.table import table_of
from .._store.reader import temporary_store
from .._store.writing import write
from ._containers.file import DamagedFileError, File
from ._download import Download
from ._stream import Record, Stream

_HEADER_BYTES = 1 << 16  # hold the header of nearly every image


class Contents(Source):
    """What `load` makes of each file, in a folder or in an archive."""

    def __init__(
        self, files: Sequence[File], load: Callable[[File], Any] = File.read
    ) -> None:
        self.files = files
        self.load = load

    def __len__(self) -> int:
        return len(self.files)

    def _read(self, request: Request, pool: Pool) -> np.ndarray:
        if request.is_clip:
            files = [self.files[index] for index in request.indices.tolist()]
            if all(clip_kind(file.name) for file in files):
                return column_forms.objects([Unread(x.location, x.open) for x in files])
        return column_forms.stack(pool.map(self._loaded, request.indices.tolist()))

    def _loaded(self, index: int) -> Any:
        with blame(f"reading sample {index}"):
            return self.load(self.files[index])

    def _fingerprint(self) -> Fingerprint:
        sizes = [(file.base, file.byte_count()) for file in self.files]
        return fingerprint("files", sizes, versions=[x.version() for x in self.files])


Column = (
    Sequence[Any] | np.ndarray | Contents
)  # a list of `File`s holds images or clips


def image_stream(
    download: Download,
    images: Sequence[File],
    columns: Mapping[str, Column],
    classes: Sequence[str] | None,
    metadata: Mapping[str, object] | None = None,
    picks: bool = True,
) -> Stream:
    """A sample for each image, with a value from each of `columns`.

    Without `picks`, `fields=` has been applied to `columns` already.
    """
    columns = {download.field: images, **columns}
    if picks and download.given.fields:
        columns = pick(columns, download.given.fields)
    return file_stream(download, images, columns, classes, metadata)


def file_stream(
    download: Download,
    files: Sequence[File],
    columns: Mapping[str, Column],
    classes: Sequence[str] | None,
    metadata: Mapping[str, object] | None = None,
) -> Stream:
    """A sample of `columns` for each of `files`, which give the samples their names."""
    download.account.use(files)
    download.account.samples = files

    def value(column: Column, row: int) -> Any:
        if isinstance(column, Contents):
            return column.load(column.files[row])
        return column[row]

    def records() -> Iterator[Record]:
        for row, file in enumerate(files):
            yield file.name, {name: value(own, row) for name, own in columns.items()}

    metadata = dict(metadata or {})
    if not download.tree.is_tar and download.given.fields is None:
        others = download.account.count_others(download.tree.files, files)
        metadata["passed_over"] = others
    image_fields = [
        name
        for name, own in columns.items()
        if _are_files(own) and not clip_kind(cast(Any, own)[0].name)
    ]
    stream = Stream(records, len(files), classes, metadata, image_fields, named=True)

    def in_place() -> Source:
        source = table_of({name: _as_source(own) for name, own in columns.items()})
        meanings = of_metadata(stream.metadata, classes)
        names = [file.name for file in files]
        source._info = source._info.but(meanings=meanings, names=names)
        return source

    if not any(file.is_copy for file in [*files, *download.label_files]):
        stream.in_place = in_place
    return stream


def _are_files(column: Column) -> bool:
    return isinstance(column, list) and isinstance(column[0], File)


def _as_source(column: Column) -> Source:
    if isinstance(column, Source):
        return column
    if isinstance(column, np.ndarray):  # such as labels, which came from files too
        source = Array(column)
        values = column.tolist() if column.dtype.hasobject else column
        facts = functools.partial(fingerprint, "values", [values])
        source._info = source._info.but(fingerprint=facts)
        return source
    if not _are_files(column):  # a store gives them the form that `pack` would
        return temporary_store(lambda dest: write(dest, iter(column)))
    if all(file.location is not None for file in column):
        return Files(Path(), [file.location for file in column])
    return Contents(column)


def _from_start(file: File, read: Callable[[bytes], Any]) -> Any:
    """What `read` finds in an image's header. A broken image is reported later."""
    for count in (_HEADER_BYTES, -1):
        try:
            with file.open() as stream:
                return read(stream.read(count))
        except (MemoryError, DamagedFileError):
            raise
        except Exception:  # each of Pillow's plugins has errors of its own
            continue
    return None


def header_of(file: File) -> Header | None:
    return _from_start(file, functools.partial(read_header, max_pixels=MAX_PIXELS))


def may_be_a_map(file: File) -> bool:
    """Whether an image keeps exact grey levels or indices, as a label map does."""
    image = _from_start(file, pixels.open_image)
    return image is not None and pixels.is_label_map(image)


class Stated(NamedTuple):
    """The size that some annotations say their image has. It is 0 if they do not."""

    width: float
    height: float
    where: str


def scale_for(file: File, stated: Stated, download: Download) -> tuple[float, float]:
    """What takes the annotations' x and y to the pixels of their image."""
    choice = download.given.sizes
    if choice == "actual" or not (stated.width > 0 and stated.height > 0):
        return 1, 1
    header = header_of(file)
    if header is None or (stated.height, stated.width) in (header.stored, header.size):
        return 1, 1
    height, width = header.size
    if choice is None:
        raise ValueError(
            f"{file.where} is {width} x {height}, but {stated.where} states "
            f"{stated.width:g} x {stated.height:g}. If the images were resized, pass "
            f"{option('sizes', 'stated')} to scale the annotations. If those fit the "
            f"images as they are, pass {option('sizes', 'actual')}."
        )
    return width / stated.width, height / stated.height
