"""From a path to samples: through a container, and then a layout."""

import dataclasses
import os
import warnings
from collections.abc import Collection, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from .._core.checks import local_path, one_of
from .._core.messages import option, options, printable, some_of
from .._sources.base import Source
from .._store.opening import describes_itself, open_in_place
from ._arrangement import split_kind
from ._containers.file import Tree
from ._containers.locate import is_archive, locate, mount
from ._download import Download
from ._evidence import Evidence, against_folders, against_passing_over
from ._layouts import LAYOUTS
from ._layouts.base import Fit, Layout
from ._layouts.files import are_all_found
from ._options import Classes, Options
from ._splits import ALL
from ._stream import SampleStream, Stream
from ._training import read_as_training_is

MAX_ARCHIVE_DEPTH = 3  # as in a zip of a tar of tars
_STORE = "store"
_FOR_EVERY_LAYOUT = ("classes", "fields", "layout", "encoding", "like")


def choose_layout(tree: Tree, given: Options) -> tuple[Download, Layout]:
    """The files with their archives opened, as far as needed, and how to read them."""
    download = Download(tree, given)
    fits = _fits(download)
    for _ in range(MAX_ARCHIVE_DEPTH):
        if not _needs_mounting(download, fits):
            break
        download = _mounted(download)
        fits = _fits(download)

    if given.layout is not None:
        return download, LAYOUTS[given.layout]
    best = max(fits.values())
    names = [name for name, fit in fits.items() if fit == best]
    if best >= Fit.LIKELY and len(names) == 1:
        return download, LAYOUTS[names[0]]
    if len(download.arranged) > 1:
        download.choose(download.arranged)  # the split comes first, and may settle it
    raise _unclear(download, fits)


def _fits(download: Download) -> dict[str, Fit]:
    """The evidence for each layout, unless the user has named one."""
    if download.given.layout is not None:
        return {}
    return {name: layout.fit(download) for name, layout in LAYOUTS.items()}


def _needs_mounting(download: Download, fits: Mapping[str, Fit]) -> bool:
    archives = [file for file in download.files if is_archive(file)]
    if not archives:
        return False
    if download.given.files is not None:
        return not are_all_found(download)
    if download.given.layout == "webdataset":
        return not any(file.suffix == ".tar" for file in archives)
    if any(fit == Fit.CERTAIN for fit in fits.values()):
        return False
    if download.images:
        # Beside a preview or two, the archives are the data. Beside more, a copy.
        are_few = len(download.images) <= len(archives)
        return are_few and not any("/" in name for name in download.images)
    return not _is_unpacked(download)


def _is_unpacked(download: Download) -> bool:
    """Whether Parquet files, or files that are named like an archive, lie beside it."""
    stems = {x.name.partition(".")[0] for x in download.files if is_archive(x)}
    others = [file for file in download.files if not is_archive(file)]
    if any(file.suffix == ".parquet" for file in others):
        return True
    tops = {file.name.partition("/")[0].partition(".")[0] for file in others}
    has_labels = download.given.labels is not None or len(tops) > 1
    return stems <= tops and not has_labels


def _mounted(download: Download) -> Download:
    """Archives that are named after other splits stay shut."""
    given = download.given
    files = download.files
    wanted = split_kind(given.split or ALL)
    kinds = {file: split_kind(file.base) for file in files if is_archive(file)}
    shut = []
    if wanted is not None and wanted in kinds.values():
        shut = [
            file
            for file, kind in kinds.items()
            if kind not in (None, wanted, "trainval")
        ]
    opened = [file for file in files if file not in shut]
    tree = mount(opened, download.where, given.encoding, as_folders=len(files) > 1)
    mounted = Download(tree, given)
    mounted.account.other_splits = [
        *download.account.other_splits,
        *(file.name for file in shut),
    ]
    return mounted


def _unclear(download: Download, fits: Mapping[str, Fit]) -> ValueError:
    where = download.where
    ranked = sorted(fits, key=lambda name: -fits[name])
    names = [name for name in ranked if fits[name] > Fit.NONE]
    if download.given.labels is not None:
        names = [name for name in names if "labels" in LAYOUTS[name].options]
    if not download.files:
        return ValueError(f"{where} holds no files. Check the path.")
    if not names and download.given.labels is not None:
        return ValueError(
            f"{option('labels')} does not apply to {where}. It takes a table, COCO's "
            "JSON, or a folder of label maps or of VOC's XML, for a source that holds "
            "images."
        )
    if not names:
        examples = some_of([file.base for file in download.files])
        return ValueError(
            f"The format of {where} is not known ({examples}). If it is one of "
            f"{', '.join(LAYOUTS)}, name it with {option('layout')}. If not, say where "
            f"each field's files are with {option('files')}."
        )
    choices = " or ".join(option("layout", name) for name in names)
    if download.images and download.given.labels is None:
        choices += f", or name the images' annotations with {option('labels')}"
    return ValueError(f"It is not clear how to read {where}. Pass {choices}.")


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
            pattern such as `"shard-{000..009}.tar"`.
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
    ).data
    if isinstance(data, Source):
        return data
    if data.in_place is not None:
        return data.in_place()
    return SampleStream(data)


def start_reading(
    source: str | os.PathLike[str],
    *,
    classes: Classes = None,
    label_column: str | int | None = None,
    **others: Any,
) -> Reading:
    """`read`, with what `pack` needs to know besides the samples."""
    given = Options(**others)
    one_of("layout", given.layout, None, *LAYOUTS)
    if label_column is not None:
        given.label_column = str(label_column)
    given.take_classes(classes)

    path = local_path(source)
    if describes_itself(path):
        _check_options(given, [], _STORE, printable(path))
        return Reading(_open_store(path, given), _STORE, None)
    download, layout = choose_layout(locate(source, given.encoding), given)
    _check_options(given, ["split", *layout.options], layout.name, download.where)
    download, data = read_as_training_is(download, layout)
    if not download.is_told and (evidence := _against(download, layout)):
        raise _doubted(download, layout, evidence)
    return Reading(data, layout.name, download)


def _against(download: Download, layout: Layout) -> Evidence | None:
    if layout.name in ("classes", "images"):
        for split in download.likely_splits():
            if evidence := against_folders(download, split):
                return evidence
    return against_passing_over(download)


def _doubted(download: Download, layout: Layout, evidence: Evidence) -> ValueError:
    working = (own for own in evidence.proposals if _works(download, own))
    if (proposal := next(working, None)) is not None:
        fix = f"Pass {options(proposal)}"
    elif download.images:
        fix = f"Say what goes together with {option('files')} or {option('labels')}"
    else:
        fix = "Give the path or a pattern of the files that you mean"
    return ValueError(
        f"{download.where} could be read as {layout.name!r}, but {evidence.cause}. "
        f"{fix}, or pass {option('layout', layout.name)} to read it so."
    )


def _works(download: Download, proposal: Mapping[str, Any]) -> bool:
    try:
        with warnings.catch_warnings(action="ignore"):
            given = dataclasses.replace(download.given, **proposal)
            download, layout = choose_layout(download.tree, given)
            layout.read(download)
    except ValueError:
        return False
    return True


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


def _open_store(path: Path, given: Options) -> Source:
    source = open_in_place(path)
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
