"""What the readers of sequential formats return."""

import dataclasses
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any

Record = tuple[str | None, dict[str, Any]]  # a sample, after its file name if any


@dataclasses.dataclass
class Stream:
    """Samples that are read in order, afresh each time, and what `pack` needs."""

    records: Callable[[], Iterator[Record]]
    length: int | None = None
    classes: Sequence[str] | None = None
    metadata: dict[str, Any] = dataclasses.field(default_factory=dict)
    image_fields: Sequence[str] = ()
    named: bool = False


class SampleStream:
    """The samples of a table or of tar shards, in order. `write_store` takes them.

    `read` returns one. Iterating gives each sample as a dict of fields, and reads the
    files afresh each time. A damaged row or shard raises a `ValueError` when it is
    reached. A loader cannot take the stream itself, since it has no indices.

    Attributes:
        classes: The name of each class number, or `None`.
    """

    def __init__(self, stream: Stream) -> None:
        self._stream, self.classes = stream, stream.classes

    def __iter__(self) -> Iterator[dict[str, Any]]:
        """The samples, from the first."""
        return (sample for _, sample in self._stream.records())

    def __length_hint__(self) -> int:
        """The number of samples, or 0 where only reading them all would tell."""
        return self._stream.length or 0


def stream_of(samples: SampleStream) -> Stream:
    """The stream behind what `read` returned."""
    return samples._stream


def find_column(wanted: str, header: Sequence[str]) -> int | None:
    """The place of a column, whatever the letter case of its name."""
    for spell in (str, str.casefold):
        names = [spell(name) for name in header]
        if names.count(spell(wanted)) == 1:
            return names.index(spell(wanted))
    return None


def files_in(folder: Path, *suffixes: str) -> list[Path]:
    """The visible files directly in `folder` whose names end in one of `suffixes`."""
    return sorted(
        path
        for path in folder.iterdir()
        if path.name.lower().endswith(suffixes)
        and path.name[0] != "."
        and path.is_file()
    )
