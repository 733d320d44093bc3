"""What the layouts of sequential formats return."""

import dataclasses
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from typing import Any

from .._core.fields import FieldType
from .._sources.base import Source
from .._sources.meanings import Meanings, of_metadata
from .._store.feed import Block, Feed, Json
from ._containers.file import File

Sample = dict[str, Any]  # a value may be a `File` that is not read yet, or a `Json`
Record = tuple[str | None, Sample]  # a sample, after its file name if any


@dataclasses.dataclass
class Stream:
    """Samples that are read in order, afresh each time, and what `pack` needs.

    Attributes:
        records: Gives the samples.
        length: Their number, if it is known.
        classes: The name of each class number.
        metadata: For the store.
        image_fields: The fields that hold encoded images.
        named: Whether the records have file names.
        scale_free: Fields that hold several values, none of which counts pixels.
        blocks: Gives the same samples as columns, where that is quicker.
        in_place: Gives the same samples by index, if their files can be read at random.
        types: Those of a table's fields.
        proved: The options that a table's cells have settled, such as `decimal`.
        meanings: Those that the classes and the metadata do not give.
    """

    records: Callable[[], Iterator[Record]]
    length: int | None = None
    classes: Sequence[str] | None = None
    metadata: dict[str, Any] = dataclasses.field(default_factory=dict)
    image_fields: Sequence[str] = ()
    named: bool = False
    scale_free: Collection[str] = ()
    blocks: Callable[[], Iterator[Block]] | None = None
    in_place: Callable[[], Source] | None = None
    types: Mapping[str, FieldType] = dataclasses.field(default_factory=dict)
    proved: Mapping[str, str] = dataclasses.field(default_factory=dict)
    meanings: Meanings = dataclasses.field(default_factory=dict)


class SampleStream(Feed):
    """The samples of a table, an archive or shards, in order. `write_store` takes them.

    `read` returns one. Iterating gives each sample as a dict of fields, from the first
    each time. A damaged row or shard raises a `ValueError` when it is reached. A loader
    cannot take the stream itself, since it has no indices.

    Attributes:
        classes: The name of each class number, or `None`.
    """

    def __init__(self, stream: Stream) -> None:
        self._stream = stream
        self.classes = stream.classes

    def __iter__(self) -> Iterator[dict[str, Any]]:
        """The samples, from the first."""
        return (_without_wrappers(sample) for _, sample in self._stream.records())

    def __length_hint__(self) -> int:
        """The number of samples, or 0 where only reading them all would tell."""
        return self._stream.length or 0

    def _meanings(self) -> Meanings:
        stream = self._stream
        return {**of_metadata(stream.metadata, self.classes), **stream.meanings}

    def _to_store(self) -> Iterator[Sample | Block]:
        if self._stream.blocks is not None:
            yield from self._stream.blocks()
            return
        for _, sample in self._stream.records():
            yield {name: contents(value) for name, value in sample.items()}


def contents(value: Any) -> Any:
    """`value`, or its bytes if it is a file."""
    if isinstance(value, File):
        return value.read()
    return value


def _without_wrappers(value: Any) -> Any:
    if isinstance(value, dict):
        return {name: _without_wrappers(part) for name, part in value.items()}
    if isinstance(value, Json):
        return value.value
    return contents(value)
