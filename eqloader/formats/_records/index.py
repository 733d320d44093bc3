"""An index for each shard, which is built once and kept in the cache."""

import contextlib
import json
import os
import secrets
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from tqdm import tqdm

from ..._core.messages import warn
from ..._core.pool import SERIAL, ThreadPool, cpu_count
from ..._sources.adapters.numpy_files import load_npy
from ..._sources.fingerprints import digest
from ..._workers.pool import ProcessPool, results
from .._containers.file import File

_OWN_FOLDER = "eqloader-indexes"
_THREADS = 8
_WORTH_PROCESSES = 1 << 31  # bytes of shards. Workers take seconds to start.


class Index(NamedTuple):
    """A table with a row for each sample, and what JSON can hold of the whole shard."""

    table: np.ndarray
    facts: Any = None


def indexes(
    files: Sequence[File], build: Callable[[File], Index], kind: str, cache: Path
) -> list[Index]:
    """That of each file. `kind` must change whenever what `build` gives does."""
    places = [_place(file, kind, cache) for file in files]
    found = [place and _load(place) for place in places]
    lacking = [number for number, index in enumerate(found) if index is None]
    total = sum(files[number].byte_count() for number in lacking)
    uses_processes = total > _WORTH_PROCESSES and min(len(lacking), cpu_count()) > 1
    with contextlib.ExitStack() as stack:
        bar = tqdm(
            desc="Indexing",
            total=total,
            unit="B",
            unit_scale=True,
            disable=None if lacking else True,
        )
        stack.enter_context(bar)
        threads = _THREADS
        if uses_processes and os.name == "posix" and all(places):
            workers = ProcessPool(build, min(len(lacking), cpu_count()))
            stack.callback(workers.close)
            build, threads = partial(_in_a_worker, workers), 2 * workers.size

        def index(number: int) -> None:
            found[number] = _kept(build(files[number]), places[number])
            bar.update(files[number].byte_count())

        stack.enter_context(contextlib.closing(ThreadPool(threads))).map(index, lacking)
    return [index for index in found if index is not None]


def _in_a_worker(workers: ProcessPool, file: File) -> Index:
    return results([workers.submit(file, file.where, SERIAL)], SERIAL)[0]


def _place(file: File, kind: str, cache: Path) -> Path | None:
    """A file has a folder, in which its present version has a name."""
    if (version := file.version()) is None:
        return None
    name = file.full_name if file.path is None else str(file.path.resolve())
    return cache / _OWN_FOLDER / digest([kind, name])[:32] / digest([version])[:32]


def _load(place: Path) -> Index | None:
    try:
        facts = json.loads(place.with_suffix(".json").read_bytes())
        return Index(load_npy(place.with_suffix(".npy")), facts)
    except (OSError, ValueError):
        return None


def _kept(index: Index, place: Path | None) -> Index:
    """The index, mapped from the cache if it can be put there."""
    if place is None:
        return index
    draft = place.with_suffix(f".{secrets.token_hex(8)}")
    try:
        place.parents[1].mkdir(0o700, parents=True, exist_ok=True)
        place.parent.mkdir(exist_ok=True)
        for old in place.parent.iterdir():
            if old.stem != place.name:
                old.unlink(missing_ok=True)
        with open(draft, "wb") as file:
            np.save(file, index.table)
            file.flush()
            os.fsync(file.fileno())
        draft.replace(place.with_suffix(".npy"))
        draft.write_text(json.dumps(index.facts))
        draft.replace(place.with_suffix(".json"))
    except OSError as error:
        warn(
            f"Indexes cannot be kept in {place.parents[1]} ({error.strerror}), so they "
            "are built at each start. Pass another folder as `cache=`."
        )
    return _load(place) or index
