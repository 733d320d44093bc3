"""From a path to samples: through a container, and then a layout."""

import dataclasses
import os
from collections.abc import Collection, Sequence
from typing import Any, NamedTuple

from .._core.checks import local_path, one_of
from .._core.messages import option, printable
from .._sources.adapters import as_source
from .._sources.base import Source
from .._sources.store import manifest
from ._choice import choose_layout
from ._containers.locate import locate
from ._download import Download
from ._layouts import LAYOUTS
from ._numbering import warn_if_numbered_otherwise
from ._options import Classes, Options
from ._stream import SampleStream, Stream

_STORE = "store"
_FOR_EVERY_LAYOUT = ("classes", "fields", "layout", "encoding", "vocabularies")


class Reading(NamedTuple):
    """The samples, and how they were come by. A store has no `download`."""

    data: Source | Stream
    layout: str
    download: Download | None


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
    layout: str | None = None,
    encoding: str | None = None,
    missing: str | None = None,
    categorical: Sequence[str] | None = None,
    text: Sequence[str] | None = None,
) -> Source | SampleStream:
    """Read a dataset from files, in any layout that `eqloader pack` takes.

    Files that look like data and are not read get a warning.

    ```python
    from pathlib import Path

    from eqloader import formats

    Path("pets.csv").write_text("kind,weight\\ncat,4\\ndog,20\\n")
    samples = formats.read("pets.csv", label_column="kind")
    assert [sample["label"] for sample in samples] == [0, 1]
    ```

    Args:
        source: A file, a folder, a zip or a tar, a path inside one of those, or a
            pattern such as `"shard-{000..009}.tar"`.
        labels: What goes with some images: a table, COCO's JSON, or a folder of label
            maps or of VOC's XML. For an IDX or `.npy` file, the labels' file. It is
            looked for on the disk, and then inside `source`.
        classes: The class names in order: a list, a store, or a file with one a line.
            A store also lends the codes of its categorical columns.
        label_column: A table's label column: a name, a number from 0, or `"none"`.
        fields: The columns or fields to keep.
        split: Which split to read, such as `"train"` or `"val"`. `"all"` merges them.
        shape: The shape of the image that each row of a CSV table holds.
        decimal: A CSV table's decimal mark, where its numbers leave that open.
        layout: How to read the files, where they leave that open. The manual's page on
            packing files lists the values.
        encoding: That of text with no byte order mark. By default, UTF-8.
        missing: With `"nan"`, a missing number becomes NaN, and is no error.
        categorical: The columns whose values become codes, in sorted order.
        text: The columns of a CSV table that stay text, each in a field of its own.

    Returns:
        For IDX, CIFAR, NumPy files, stores, and images in a folder with at most a label
            each, a source that any loader takes. For the rest, an iterable of samples
            for `write_store`.

    Raises:
        FileNotFoundError: If nothing is at `source`, `labels` or `classes`.
        ValueError: If the layout is not known, an option does not apply to it, or the
            files are damaged or could be read in two ways.
        ImportError: If the files are Parquet, and pyarrow is not installed.
    """
    data = start_reading(
        source,
        labels=labels,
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
    ).data
    if isinstance(data, Source):
        return data
    if data.source is not None:
        return data.source
    return SampleStream(data)


def start_reading(
    source: str | os.PathLike[str],
    *,
    classes: Classes = None,
    label_column: str | int | None = None,
    **options: Any,
) -> Reading:
    """`read`, with what `pack` needs to know besides the samples."""
    given = Options(**options)
    one_of("layout", given.layout, None, *LAYOUTS)
    if label_column is not None:
        given.label_column = str(label_column)
    given.take_classes(classes)

    path = local_path(source)
    if manifest.resembles_store(path) or (path / "type.ninja").exists():
        _check_options(given, [], _STORE, printable(path))
        return Reading(_open_store(path, given), _STORE, None)
    download, layout = choose_layout(locate(source, given.encoding), given)
    _check_options(given, ["split", *layout.options], layout.name, download.where)
    data = layout.read(download)
    download.warn_of_data_passed_over(layout.name)
    if isinstance(data, Stream):
        warn_if_numbered_otherwise(data, download, layout)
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


def _open_store(path: os.PathLike[str], given: Options) -> Source:
    source = as_source(path)
    if given.fields is not None:
        source = source.select(*given.fields)
    if given.classes is not None:
        if source.classes is not None and list(source.classes) != given.classes:
            raise ValueError(
                f"{printable(path)} has other classes, and its labels are numbered. "
                f"Leave {option('classes')} out."
            )
        source.classes = given.classes
    return source
