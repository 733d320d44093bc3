"""Writing a store."""

import contextlib
import operator
import os
from collections.abc import Callable, Generator, Iterable, Mapping, Sequence
from concurrent.futures import Executor
from pathlib import Path
from typing import Any

from jaxtyping import PyTree
from tqdm import tqdm

from .._core.checks import INT32_MAX, flag, sample_count, whole_number
from .._core.fields import Fields
from .._core.messages import few, warn
from .._core.skip import Skipped
from .._sequences.overlaps import has_overlaps
from .._sources.base import Source
from .._sources.calls import takes_rng
from .._sources.joining import joined
from .._sources.meanings import (
    NOTHING,
    Meanings,
    as_metadata,
    changed,
    of_metadata,
    stated,
    through_code,
)
from .._sources.view import SameSamples
from .._sources.views.converted import converted
from .._workers.pool import MAX_PROCESSES
from . import appending, manifest
from .appending import Description
from .cluster import Job, write_in_parts
from .commit import Draft, commit, lost_race, manifest_to_follow
from .feed import Feed, items_of
from .local_draft import LocalDraft
from .manifest import Contents
from .parts import StoreParts, opened_parts
from .places import LocalPlace, Place, place_of
from .reader import Store
from .remote.draft import RemoteDraft
from .stored import copying
from .table import Like, TableWriter


def write(
    path: str | os.PathLike[str],
    data: Source | Iterable[PyTree],
    overwrite: bool = False,
    metadata: dict[str, Any] | None = None,
    *,
    classes: Sequence[str] | None = None,
    names: Iterable[str] | None = None,
    preprocess: Callable[..., PyTree] | None = None,
    processes: int = 0,
    append: bool = False,
    storage_options: Mapping[str, Any] | None = None,
    executor: Executor | None = None,
    resume: bool = False,
) -> Store:
    """`write_store`, for a source or for samples."""
    overwrite = flag("overwrite", overwrite)
    if flag("append", append) and overwrite:
        raise ValueError("`append` keeps the samples that `overwrite` drops. Pass one.")
    if preprocess is not None and not callable(preprocess):
        raise TypeError(f"`preprocess` must be a function, but is {preprocess!r}.")
    processes = whole_number("processes", processes, low=0, high=MAX_PROCESSES)
    _check_executor(executor, flag("resume", resume), data, processes)
    place = place_of(path, storage_options=storage_options)
    if isinstance(data, Source) and preprocess is None:
        data = _with_steps_coded(data)
    known = stored_meanings(data)
    if classes is None and not known:  # any iterable may have classes
        known = changed(
            {}, "", classes=_checked_classes(getattr(data, "classes", None))
        )
    own_metadata = _checked_metadata(metadata, data, {} if preprocess else known)
    if preprocess is not None:
        known = _after_preprocess(known, own_metadata)
    meanings = stated(known, of_metadata(metadata or {}, _checked_classes(classes)))
    if isinstance(data, Source) and has_overlaps(data):
        meanings = changed(meanings, "", overlaps=True)

    mode = "append" if append else "overwrite" if overwrite else "create"
    draft = _draft_for(place)
    found = manifest_to_follow(draft, mode)
    earlier = _to_append_to(place, draft, found) if append else None
    first = 0 if earlier is None else manifest.length_of(earlier)
    expected = operator.length_hint(data)
    sample_count("The store", first + expected)
    if earlier is not None and isinstance(data, Source) and preprocess is None:
        data, meanings = _numbered_as(earlier, data, meanings)
    description = Description(meanings, own_metadata, metadata or {})
    description.after(earlier)
    has_names = names is not None or _has_names(data)
    if earlier is not None:
        has_names = appending.has_names(earlier, names is not None, has_names)

    if has_names and names is None and isinstance(data, Source):
        names = data.names
    if executor is not None:
        assert isinstance(data, Source)
        job = Job(place, data, preprocess, first)
        with draft.begun(mode):
            contents, skipped = write_in_parts(
                job, names, draft, found, earlier, description, executor, resume
            )
        _warn_of_skipped(skipped)
        return _as_written(place, contents)
    with draft.begun(mode), copying():
        table = TableWriter(draft.folder, names, Like.of(earlier))
        items = items_of(data, preprocess, processes, first)
        _fill(table, items, first, expected, Path(place.path).name)
        part = table.finish()
        description = description.with_found(table.found)

        def propose(text: bytes | None) -> Contents:
            if text is None:  # anything may have come to the path meanwhile
                manifest_to_follow(draft, mode)
            if text == found:
                return appending.grown(earlier, table.structure, part, description)
            if text is None or not append:
                raise lost_race(
                    draft.label, "and its samples are not to be lost unseen"
                )
            if preprocess is not None and takes_rng(preprocess):
                raise lost_race(
                    draft.label, "and has used the seeds of this `preprocess`"
                )
            latest = manifest.decode(text, draft.label)
            try:
                return appending.grown(latest, table.structure, part, description)
            except ValueError as error:
                how = f"and these samples no longer fit: {str(error).rstrip('.')}"
                raise lost_race(draft.label, how) from None

        contents = commit(draft, propose)
    _warn_of_skipped(table.skipped)
    return _as_written(place, contents)


def _check_executor(
    executor: object, resume: bool, data: object, processes: int
) -> None:
    if executor is None:
        if resume:
            raise ValueError("`resume` keeps an `executor`'s finished parts. Pass one.")
    elif not isinstance(executor, Executor):
        raise TypeError(
            "`executor` takes a `concurrent.futures.Executor`, such as a Dask client's "
            f"`get_executor()`, but got a {type(executor).__name__}."
        )
    elif processes:
        raise ValueError("An `executor` has its own workers. Leave `processes` out.")
    elif not isinstance(data, Source):
        raise TypeError(
            "An `executor`'s workers read samples by index. Pass a dataset with a "
            "length, such as a list of paths, and open each in `preprocess`."
        )


def _draft_for(place: Place) -> Draft:
    if isinstance(place, LocalPlace):
        return LocalDraft(place.path)
    if place.server.local_folder is not None:
        return LocalDraft(place.server.local_folder.resolve())
    return RemoteDraft(place.server)


def _to_append_to(place: Place, draft: Draft, text: bytes | None) -> Contents | None:
    """The store's manifest. What is left of a damaged store is not built upon.

    Only its newest part is opened, so that the time does not grow with the store.
    """
    if text is None:
        return None
    contents = manifest.decode(text, place.path)
    try:
        if lost := set(manifest.data_folders(contents)) - set(draft.names()):
            raise manifest.damaged(place.path, f"the folder {min(lost)} is missing")
        StoreParts(place, contents).open(contents["parts"][-1])
    except manifest.DamagedStoreError:
        if draft.manifest_text() == text:  # or else it has just been overwritten
            raise
    return contents


def _as_written(place: Place, contents: Contents) -> Store:
    contents = manifest.decode(manifest.encode(contents), place.path)  # its own copy
    if contents["earlier"]:  # opening many parts would take longer than the append
        return Store(StoreParts(place, contents))
    return Store(opened_parts(place, contents))


def _has_names(data: object) -> bool:
    return isinstance(data, Source) and data.names is not None


def _checked_metadata(
    metadata: object, data: object, known: Meanings
) -> dict[str, Any]:
    if metadata is None:
        metadata = data.metadata if isinstance(data, Store) else as_metadata(known)
    if not isinstance(metadata, dict):
        raise TypeError(f"`metadata` must be a dict, but is {metadata!r}.")
    manifest.check_metadata(metadata)
    return metadata


def _after_preprocess(known: Meanings, metadata: dict[str, Any]) -> Meanings:
    """A store's metadata is kept, but its columns, codes and units may not hold."""
    meanings = of_metadata(metadata, None)
    for name in meanings:
        meanings = changed(meanings, name, columns=None, categories=None, unit=None)
    made = through_code(known).get("", NOTHING)
    class_ids = meanings.get("", NOTHING).class_ids
    return changed({**meanings, "": made}, "", class_ids=class_ids)


def _checked_classes(classes: Sequence[str] | None) -> tuple[str, ...] | None:
    if classes is None:
        return None
    if not isinstance(classes, str):
        classes = tuple(classes)
        if all(isinstance(name, str) for name in classes):
            return classes
    raise TypeError(f"`classes` must be a list of strings, not {few(classes)}.")


def stored_meanings(data: object) -> Meanings:
    """Those of the numbers that are stored."""
    if isinstance(data, Feed):
        return data._meanings()
    found = data._info.meanings if isinstance(data, Source) else {}
    for name, own in found.items():
        found = changed(found, name, overlaps=None)
        are_strings = all(isinstance(value, str) for value in own.categories or ())
        if own.given and not (own.given == "text" and are_strings):
            found = changed(found, name, given=None, categories=None)
    return found


def _with_steps_coded(data: Source) -> Source:
    """A store has no arrays of text, so a window's categories go in as their codes."""
    meanings = data._info.meanings
    kinds = dict(Fields.of(data._info.types).items())
    for name, own in meanings.items():
        if own.given == "text" and getattr(kinds.get(name), "shape", ()):
            meanings = changed(meanings, name, given=None)
    return converted(data, meanings, dict.fromkeys(kinds, False))


def _numbered_as(
    earlier: Contents, data: Source, meanings: Meanings
) -> tuple[Source, Meanings]:
    """The new samples, renumbered where the store has other numbers for their names."""
    fields = appending.scalars(earlier)
    whole = joined(manifest.meanings_of(earlier), meanings, fields)
    return converted(SameSamples(data, meanings=meanings), whole, fields), whole


def _fill(
    table: TableWriter,
    items: Generator[PyTree, None, None],
    first: int,
    total: int,
    name: str,
) -> None:
    """Add all the items, with a progress bar if there is a terminal."""
    title = f"Writing {name}"
    with (
        tqdm(desc=title, total=total or None, unit=" samples", disable=None) as bar,
        contextlib.closing(items),
    ):
        for item in items:
            bar.update(table.add(item))
            if first + table.length > INT32_MAX:
                sample_count("The store", first + table.length)


def _warn_of_skipped(skipped: Mapping[int, Skipped]) -> None:
    if skipped:
        index, first = next(iter(skipped.items()))
        warn(
            f"The store leaves out the samples {few(skipped)}, so later ones "
            f"have moved up. {first.message(index)}"
        )
