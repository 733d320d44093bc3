"""What a layout is, and what the layouts share."""

import enum
from collections.abc import Callable, Collection, Sequence
from typing import NamedTuple

from ..._sources.base import Source
from ..._sources.views.renumbered import Concatenation
from .._containers.file import File
from .._download import Download
from .._stream import Stream


class Fit(enum.IntEnum):
    """The evidence for a layout. The best wins if it is alone, and at least likely."""

    NONE = 0
    POSSIBLE = 1  # it could be read so, if the user says so
    LIKELY = 2  # files of its kind are there
    CERTAIN = 3  # files that only this layout has are there


class Layout(NamedTuple):
    """One way to read files.

    Attributes:
        name: Its value of `layout=`.
        fit: Weighs the evidence, reading as little as it can.
        read: Gives the samples, and notes the files that it used. It applies
            `classes`, `fields` and `split`.
        options: Those it takes besides these three, and `encoding`.
        lists_classes: Whether it gives every split the training split's numbers itself.
    """

    name: str
    fit: Callable[[Download], Fit]
    read: Callable[[Download], Source | Stream]
    options: Collection[str] = ()
    lists_classes: bool = False


def end_to_end(parts: Sequence[Source]) -> Source:
    return parts[0] if len(parts) == 1 else Concatenation(parts)


def with_given_options(source: Source, download: Download) -> Source:
    """Apply `fields` and `classes` to arrays whose labels are numbers already."""
    given = download.given
    if given.fields is not None:
        source = source.select(*given.fields)
    if given.classes is not None:
        source.classes = given.classes
    return source


def nothing_to_read(download: Download, what: str) -> ValueError:
    """For a layout that the user has named, and that finds none of its files."""
    return ValueError(
        f"{download.where} holds no {what}. Check the path and the layout."
    )


def fit_of_tables(download: Download, files: Sequence[File]) -> Fit:
    """Beside images, a table is more likely about them than data of its own."""
    if not files:
        return Fit.NONE
    if download.images or (download.tree.is_named and files != download.files):
        return Fit.POSSIBLE
    return Fit.LIKELY


def lies_among_images(download: Download, files: Sequence[File]) -> bool:
    """Whether all of `files` are in top folders that hold images."""
    tops = {name.partition("/")[0] for name in download.images if "/" in name}
    return all(file.name.partition("/")[0] in tops for file in files)
