"""Noticing when a split numbers its classes otherwise than the training split does."""

import dataclasses
import warnings

from .._core.messages import option, warn
from .._sources.splits import split_kind
from ._download import Download
from ._layouts.base import Layout
from ._stream import Stream


def warn_if_numbered_otherwise(
    stream: Stream, download: Download, layout: Layout
) -> None:
    """A split that lacks a class, or has one more, shifts the numbers after it."""
    ours = _vocabularies(stream)
    if not ours or layout.lists_classes or download.given.classes is not None:
        return
    training = [
        name for name in download.account.other_splits if split_kind(name) == "train"
    ]
    if not training or download.given.vocabularies:
        return
    fix = f"Pack that split first, and name its store in {option('classes')}"
    given = dataclasses.replace(download.given, split=training[0])
    try:
        with warnings.catch_warnings(action="ignore"):  # they are about that split
            theirs = _vocabularies(layout.read(Download(download.tree, given)))
    except ValueError:
        warn(
            f"In {download.where}, the training split was not read, and may give its "
            f"classes other numbers. {fix}."
        )
        return
    for name, values in ours.items():
        codes = {value: code for code, value in enumerate(theirs.get(name, ()))}
        if any(codes.get(value, code) != code for code, value in enumerate(values)):
            warn(
                f"In {download.where}, the training split gives the values of {name!r} "
                f"other numbers. {fix}."
            )


def _vocabularies(data: object) -> dict[str, list[str]]:
    if not isinstance(data, Stream):
        return {}
    found = dict(data.metadata.get("categories", {}))
    if data.classes is not None:
        found["label"] = list(data.classes)
    return found
