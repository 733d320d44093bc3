"""The stages that read from a source."""

from .._core import threads
from .._core.buffers import Buffers
from .._core.chunk import Chunk, Stage
from .._core.fields import Fields
from .._core.pool import Pool
from .._sources.base import Source


class Read(Stage):
    """Reads a column for each field."""

    name = "read"

    def __init__(self, source: Source) -> None:
        self._source = source
        self._buffers = Buffers()

    def __call__(self, chunk: Chunk, pool: Pool) -> Chunk:
        with self._buffers.lending(), threads.user_code():
            tree = self._source._columns(chunk.slots.to_read, pool)
        return chunk._replace(fields=Fields.of(tree))


class ReadSamples(Stage):
    """Reads whole samples, which need not share their fields or hold arrays yet."""

    name = "read"

    def __init__(self, source: Source) -> None:
        self._source = source
        self._buffers = Buffers()

    def __call__(self, chunk: Chunk, pool: Pool) -> Chunk:
        with self._buffers.lending(), threads.user_code():
            samples = self._source._samples(chunk.slots.to_read, pool)
        return chunk._replace(samples=samples)
