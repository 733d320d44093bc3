"""The stage that turns samples into columns."""

from .._core.buffers import Buffers
from .._core.chunk import Chunk, Stage
from .._core.fields import Fields
from .._core.pool import Pool
from .._core.skip import Skipped
from .._sources import columns
from .._sources.packed import Packed
from .examples import Examples


class Collate(Stage):
    """Stacks each field. Until `Blank`, another sample stands in for a skipped one."""

    name = "read"

    def __init__(self, examples: Examples) -> None:
        self._examples = examples
        self._buffers = Buffers()

    def __call__(self, chunk: Chunk, pool: Pool) -> Chunk:
        assert chunk.samples is not None
        if isinstance(chunk.samples, Packed):
            fields = Fields.of(chunk.samples.collated())
            return chunk._replace(samples=None, fields=fields)
        samples = list(chunk.samples)
        indices = chunk.slots.to_read.tolist()
        skipped = {}
        if Skipped in set(map(type, samples)):
            for row, sample in enumerate(samples):
                if isinstance(sample, Skipped):
                    skipped[row] = sample.message(indices[row])
            stand_in = self._examples.any_sample(chunk, pool)
            for row in skipped:
                indices[row], samples[row] = stand_in
        with self._buffers.lending():
            fields = Fields.of(columns.collate(samples, indices))
        return chunk._replace(
            samples=None, fields=fields, skipped=skipped, blank=tuple(skipped)
        )
