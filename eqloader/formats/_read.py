"""From a path to samples: through a container, and then a layout."""

import dataclasses
import difflib
import inspect
import os
from collections.abc import Collection, Mapping, Sequence
from typing import Any, NamedTuple

from .._core.checks import local_path, one_of
from .._core.messages import option, printable
from .._core.urls import as_shown, is_url
from .._sources.base import Source
from .._sources.file_kinds import DATA_SUFFIXES, suffix_of
from .._store import manifest
from .._store.opening import describes_itself, open_in_place
from .._store.parts import opened_parts
from .._store.places import RemotePlace, remote_manifest
from .._store.reader import Store
from .._store.remote.server import Server
from ._choosing import check_guess, choose_layout
from ._containers.locate import locate
from ._containers.remote import Access, is_pattern, split_url
from ._download import Download
from ._layouts import LAYOUTS
from ._options import Classes, Options
from ._stream import SampleStream, Stream
from ._training import read_as_training_is

_STORE = "store"
_FOR_EVERY_LAYOUT = ("classes", "fields", "layout", "encoding", "like", "access")


class Reading(NamedTuple):
    """The samples, and how they were come by. A store has no `download`."""

    data: Source | Stream
    layout: str
    download: Download | None


def read(
    source: str | os.PathLike[str],
    *,
    labels: str | os.PathLike[str] | None = None,
    files: Mapping[str, str] | None = None,
    classes: Classes = None,
    label_column: str | int | None = None,
    fields: Sequence[str] | None = None,
    split: str | None = None,
    shape: Sequence[int] | None = None,
    decimal: str | None = None,
    layout: str | None = None,
    encoding: str | None = None,
    missing: str | None = None,
    categorical: Sequence[str] | None = None,
    text: Sequence[str] | None = None,
    features: Sequence[str] | None = None,
    dates: str | None = None,
    thousands: str | None = None,
    quoting: str | None = None,
    header: bool | None = None,
    unknown: str | None = None,
    sizes: str | None = None,
    storage_options: Mapping[str, Any] | None = None,
) -> Source | SampleStream:
    """Read a dataset from files, in any layout that `eqloader pack` takes.

    ```python
    from pathlib import Path

    from eqloader import formats

    Path("pets.csv").write_text("kind,weight\\ncat,4\\ndog,20\\n")
    samples = formats.read("pets.csv", label_column="kind")
    assert [sample["label"] for sample in samples] == [0, 1]
    ```

    Args:
        source: A file, a folder, a zip or a tar, a path inside one of those, or a
            pattern such as `"shard-{000..009}.tar"`. It may be at a URL.
        labels: What goes with some images: a table, COCO's JSON, or a folder of label
            maps or of VOC's XML. For an IDX or `.npy` file, the labels' file. It is
            looked for on the disk, and then inside `source`.
        files: For each field, a template of its files' paths, such as
            `"{split}/images/{id}.jpg"`.
        classes: The class names in order: a list, or a file with one a line. Or the
            training data, or its store's path, which also fixes a table's categories,
            features, dtypes and units of time.
        label_column: A table's label column: a name, a number from 0, or `"none"`.
        fields: The columns or fields to keep.
        split: Which split to read, such as `"train"` or `"val"`. `"all"` merges them.
        shape: The shape of the image that each row of a table holds.
        decimal: A CSV table's decimal mark, where its numbers leave that open.
        layout: How to read the files, where they leave that open. The manual's page on
            packing files lists the values.
        encoding: That of text with no byte order mark. By default, UTF-8.
        missing: With `"nan"`, a missing number becomes NaN, and is no error.
        categorical: The columns whose values become codes, in sorted order.
        text: The columns of a CSV table that stay text, each in a field of its own.
        features: The columns to stack as the field `features`. Each other is a field.
        dates: The format of a CSV table's dates, as for `strptime`.
        thousands: The mark between its thousands, where its numbers leave that open.
        quoting: `"none"` if quotation marks are part of its text, or `"standard"`.
        header: Whether its first row is a header, where that is open.
        unknown: With `"extra"`, a class or a category that the training data lacks
            gets the code after the last, and is no error.
        sizes: For images that lack the size that COCO or VOC states: whether the
            annotations fit the `"stated"` size, and get scaled, or the `"actual"`.
        storage_options: fsspec's options for a `source` at a URL, such as credentials.

    Returns:
        A source that any loader takes, where the files can be read at random. For
            tables, WebDataset and compressed tars, an iterable of samples.

    Raises:
        FileNotFoundError: If nothing is at `source`, `labels` or `classes`.
        ValueError: If the layout is not known, an option does not apply to it, or the
            files are damaged or could be read in two ways.
    """
    data = start_reading(
        source,
        labels=labels,
        files=files,
        classes=classes,
        label_column=label_column,
        fields=fields,
        split=split,
        shape=shape,
        decimal=decimal,
        layout=layout,
        encoding=encoding,
        missing=missing,
        categorical=categorical,
        text=text,
        features=features,
        dates=dates,
        thousands=thousands,
        quoting=quoting,
        header=header,
        unknown=unknown,
        sizes=sizes,
        storage_options=storage_options,
    ).data
    if isinstance(data, Source):
        return data
    if data.in_place is not None:
        return data.in_place()
    return SampleStream(data)


def start_reading(
    source: str | os.PathLike[str],
    access: Access | None = None,
    /,
    *,
    classes: Classes = None,
    label_column: str | int | None = None,
    storage_options: Mapping[str, Any] | None = None,
    **others: Any,
) -> Reading:
    """`read`, with what `pack` needs to know besides the samples."""
    known = list(inspect.signature(read).parameters)[1:]
    if unknown := [name for name in others if name not in known]:
        (nearest,) = difflib.get_close_matches(unknown[0], known, 1, cutoff=0)
        raise TypeError(
            f"There is no option `{unknown[0]}`. The nearest is `{nearest}`."
        )
    given = Options(**others, access=access or Access(storage_options=storage_options))
    one_of("layout", given.layout, None, *LAYOUTS)
    if label_column is not None:
        given.label_column = str(label_column)
    given.take_classes(classes)

    if (store := _store_at(source, given.access)) is not None:
        where = printable(as_shown(str(source)))
        _check_options(given, [], _STORE, where)
        if given.fields is not None:
            store = store.select(*given.fields)
        return Reading(given.give_classes(store, where), _STORE, None)
    if not is_url(source):
        path = local_path(source)
        if path.suffix in (".yaml", ".yml") and path.is_file():  # as YOLO's tools do
            source = path.parent
    tree = locate(source, given.encoding, given.access)
    download, layout = choose_layout(tree, given)
    _check_options(given, ["split", *layout.options], layout.name, download.where)
    download, data = read_as_training_is(download, layout)
    check_guess(download, layout, data)
    return Reading(data, layout.name, download)


def _check_options(
    given: Options, taken: Collection[str], layout: str, where: str
) -> None:
    for field in dataclasses.fields(given):
        is_taken = field.name in taken or field.name in _FOR_EVERY_LAYOUT
        if not is_taken and getattr(given, field.name) is not None:
            raise ValueError(
                f"{option(field.name)} does not apply to {where}, which is read as "
                f"{layout!r}. Leave it out."
            )


def _store_at(source: str | os.PathLike[str], access: Access) -> Source | None:
    """A store, or another library's like of one."""
    if not is_url(source):
        path = local_path(source)
        return open_in_place(path) if describes_itself(path) else None
    place = RemotePlace(Server(str(source), access.storage_options), access.cache)
    try:
        text = remote_manifest(place.server)
    except OSError:  # the right to read some files need not cover a path below them
        name = split_url(str(source))[1]
        if is_pattern(str(source)) or suffix_of(name) in DATA_SUFFIXES:
            return None
        raise
    if text is None or not manifest.is_manifest(text):
        return None
    return Store(opened_parts(place, place.contents()))
