"""Numbering the samples of many files by a cached index, and reading them at random."""

import contextlib
import json
import os
import secrets
import shlex
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from tqdm import tqdm

from ..._core.messages import warn
from ..._core.pool import SERIAL, Pool, ThreadPool, cpu_count
from ..._sources.adapters.numpy_files import load_npy
from ..._sources.base import Indices
from ..._sources.fingerprints import Fingerprint, digest, fingerprint
from ..._workers.pool import ProcessPool, results
from .._containers.file import DamagedFileError, File, check_size
from .._download import Download

_OWN_FOLDER = "eqloader-indexes"
_THREADS = 8
_WORTH_PROCESSES = 1 << 31  # bytes of shards. Workers take seconds to start.

Spans = tuple[Indices, Indices]  # where some stretches of bytes start, and stop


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


class Shards:
    """Files whose samples are numbered end to end.

    Attributes:
        edges: The first index of each file, and then the number of samples.
        sample_bytes: What a sample takes on average.
    """

    def __init__(self, files: Sequence[File], lengths: Sequence[int]) -> None:
        self.files = files
        self.edges = np.cumsum([0, *lengths])
        self._sizes = [file.byte_count() for file in files]
        self._versions = [file.version() for file in files]
        self.sample_bytes = sum(self._sizes) // max(len(self), 1)
        self.is_remote = any(file.remote for file in files)

    def __len__(self) -> int:
        return int(self.edges[-1])

    def by_file(self, indices: Indices) -> Iterator[tuple[int, Indices, Indices]]:
        """Each file's number, the rows of `indices` in it, and their places there."""
        return by_stretch(self.edges, indices)

    def where(self, index: int) -> str:
        ((number, _, (place,)),) = self.by_file(np.array([index]))
        return f"record {place:,} of {self.files[number].where}"

    def fingerprint(self) -> Fingerprint:
        facts = [[file.base for file in self.files], self._sizes]
        return fingerprint("shards", facts, versions=self._versions)

    def unchanged(self, number: int) -> File:
        """One of the files, if it is still the one that was opened."""
        self.files[number].check_is(self._versions[number])
        return self.files[number]


def by_stretch(
    edges: Indices, indices: Indices
) -> Iterator[tuple[int, Indices, Indices]]:
    """`Shards.by_file`, for any stretches of samples that start at `edges`."""
    numbers = edges.searchsorted(indices, side="right") - 1
    order = np.argsort(indices, kind="stable")
    for rows in np.split(order, np.flatnonzero(np.diff(numbers[order])) + 1):
        number = int(numbers[rows[0]])
        yield number, rows, indices[rows] - edges[number]


def read_spans(file: File, spans: Spans, pool: Pool = SERIAL) -> list[bytes]:
    """Some stretches of a file, which is not kept open."""
    starts, stops = spans
    sizes = (stops - starts).tolist()
    check_size(max(sizes), file.where)
    if file.remote is not None:
        buffer, places = file.remote.located(starts, stops, pool)
        pairs = zip(places.tolist(), sizes, strict=True)
        return [buffer[at : at + size].tobytes() for at, size in pairs]
    pairs = zip(starts.tolist(), sizes, strict=True)
    if file.location is not None and hasattr(os, "pread"):
        descriptor = os.open(file.location, os.O_RDONLY)
        try:
            found = [os.pread(descriptor, size, at) for at, size in pairs]
        finally:
            os.close(descriptor)
    else:
        found = []
        with file.open() as stream:
            for at, size in pairs:
                stream.seek(at)
                found.append(stream.read(size))
    if list(map(len, found)) != sizes:
        raise DamagedFileError(file.where, "it has become shorter since it was opened")
    return found


def fetch_spans(wanted: Sequence[tuple[File, Spans]], pool: Pool) -> float:
    """Bring those that are at a URL into the cache. Return their share of it."""
    remote = [(file.remote, spans) for file, spans in wanted if file.remote]
    return sum(pool.map(lambda own: own[0].fetch(*own[1], pool), remote))


def compressed(download: Download, shard: File) -> ValueError:
    """The refusal of shards that have no random access."""
    source = shlex.quote(download.where)
    given = download.given
    split = f" --split {given.split}" if given.split else ""
    layout = f" --layout {given.layout}" if given.layout else ""
    command = f"eqloader pack {source} data.store{split}{layout}"
    return ValueError(
        f"{shard.where} is compressed, so its samples cannot be read at random. Run "
        f"`{command}`, and use that store."
    )
