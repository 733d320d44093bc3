"""Guessing a download's layout, and refusing a guess that the files speak against."""

import contextlib
import dataclasses
import warnings
from collections.abc import Mapping
from typing import Any

from .._core.messages import option, options, some_of
from .._sources.base import Source
from ._containers.file import Tree
from ._containers.locate import is_archive, mount
from ._download import Download
from ._evidence import Evidence, against_bare_images, against_passing_over
from ._layouts import FOR_PICTURES_ALONE, LAYOUTS
from ._layouts.base import Fit, Layout
from ._layouts.files import are_all_found
from ._options import Options
from ._splits import ALL, split_kind, twins_on_disk
from ._stream import Stream

MAX_ARCHIVE_DEPTH = 3  # as in a zip of a tar of tars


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
    if fits["images"] and (doubt := _doubt_of_images(download)):
        raise doubt
    raise _unclear(download, fits)


def _doubt_of_images(download: Download) -> ValueError | None:
    """A stray table leaves the layout open, though the images show how they pair."""
    with contextlib.suppress(ValueError):
        trial = Download(download.tree, download.given)
        data = LAYOUTS["images"].read(trial)
        evidence = against_bare_images(trial)
        if evidence and any("files" in own for own in evidence.proposals):
            return _doubted(trial, LAYOUTS["images"], data, evidence)
    return None


def _fits(download: Download) -> dict[str, Fit]:
    """The evidence for each layout, unless the user has named one."""
    if download.given.layout is not None:
        return {}
    fits = {name: layout.fit(download) for name, layout in LAYOUTS.items()}
    if download.field != "image":
        fits |= {name: Fit.NONE for name in fits if name in FOR_PICTURES_ALONE}
    return fits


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
    if download.tree.is_named and len(files) == 1:
        shut = twins_on_disk(files[0])
    training = (file for file in shut if split_kind(file.base) == "train")
    mounted.training_archive = download.training_archive or next(training, None)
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


def check_guess(download: Download, layout: Layout, data: Source | Stream) -> None:
    """Raise if the files speak against the way that they were read."""
    if not download.is_told and (evidence := _against(download, layout)):
        raise _doubted(download, layout, data, evidence)


def _against(download: Download, layout: Layout) -> Evidence | None:
    if layout.name in ("classes", "images"):
        return against_bare_images(download)
    return against_passing_over(download)


def _doubted(
    download: Download, layout: Layout, data: Source | Stream, evidence: Evidence
) -> ValueError:
    is_alone = len(evidence.proposals) == 1
    advice = (_advice(download, data, own, is_alone) for own in evidence.proposals)
    fix = next(filter(None, advice), None)
    if fix is None and download.images:
        fix = f"Say what goes together with {option('files')} or {option('labels')}"
    return ValueError(
        f"{download.where} could be read as {layout.name!r}, but {evidence.cause}. "
        f"{fix or 'Give the path or a pattern of the files that you mean'}, or pass "
        f"{option('layout', layout.name)} to read it so."
    )


def _advice(
    download: Download,
    guess: Source | Stream,
    proposal: Mapping[str, Any],
    is_alone: bool,
) -> str | None:
    """A proposal is tried first. It must lose no samples, classes or maps."""
    if isinstance(guess, Stream) and len(guess.image_fields) > 1:
        return None
    is_table = "labels" in proposal
    try:
        with warnings.catch_warnings(record=True) as losses:
            warnings.simplefilter("always", UserWarning)
            given = dataclasses.replace(download.given, **proposal)
            download, layout = choose_layout(download.tree, given)
            data = layout.read(download)
    except ValueError:
        advice = f"Pass {options(proposal)} and the options that it then asks for"
        return advice if is_table and is_alone else None
    loses_classes = is_table and len(guess.classes or ()) > 1 and not data.classes
    if loses_classes or any(loss.category is UserWarning for loss in losses):
        return None
    return f"Pass {options(proposal)}"
