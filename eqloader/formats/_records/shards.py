"""Numbering the samples of many files, and reading their bytes at random."""

import os
import shlex
from collections.abc import Iterator, Sequence

import numpy as np

from ..._core.pool import SERIAL, Pool
from ..._sources.base import Indices
from ..._sources.fingerprints import Fingerprint, fingerprint
from .._containers.file import DamagedFileError, File, check_size
from .._download import Download

Spans = tuple[Indices, Indices]  # where some stretches of bytes start, and stop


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
