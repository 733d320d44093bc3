"""The stage that calls a user's `collate` on each run of rows."""

import itertools
from collections.abc import Callable, Sequence
from functools import partial

import jax
import numpy as np
from jaxtyping import PyTree

from ..._core.batch import Padded
from ..._core.checks import whole_number
from ..._core.chunk import Chunk, Stage
from ..._core.draws import Draws, Reseed
from ..._core.fields import Fields, describe
from ..._core.pool import SERIAL, Pool, user_code
from ..._core.skip import skipped_rows
from ..._sources import columns
from ..._sources.base import Request, blame
from ..._sources.calls import Calls, code_of
from ..._sources.snapshots import snapshot
from .transfer import Destination

_EMPTY = (
    "A run of rows may be all padding, and `collate` then gets an empty list. Return "
    "the usual shapes for that, or pass `drop_last=True`."
)


class Collate(Stage):
    """Gives each field a first axis of runs. In a run, the real rows come first.

    Args:
        function: The user's `collate`.
        size: The user's `collate_size`.
        place: Where the batch goes.
        thread_safe: Whether other threads may call the function meanwhile.
    """

    name = "read"

    def __init__(
        self,
        function: Callable[[list[PyTree]], PyTree],
        size: int | None,
        place: Destination,
        thread_safe: bool,
    ) -> None:
        self._function = function
        self._size = _run_length(size, place)
        self._thread_safe = thread_safe
        self._calls = Calls(function, "collating")
        self._first: dict[str, str] | None = None  # the type of each field
        self._draws = Draws(partial(code_of, None, function), "collate", thread_safe)

    def try_padding(self, rows: int) -> None:
        """Fail now, if the function would at the end of an epoch with such padding."""
        if rows >= self._size:
            chunk = Chunk.of_samples(np.full(self._size, -1))
            chunk = chunk._replace(samples=[None] * self._size)
            self._draws.run(partial(self._results, chunk, SERIAL), SERIAL)

    def __call__(self, chunk: Chunk, pool: Pool) -> Chunk:
        assert chunk.samples is not None
        samples = list(chunk.samples)
        chunk = chunk.without_skipped(skipped_rows(samples))
        rows = np.arange(len(samples))
        order = np.lexsort([chunk.slots.indices < 0, rows // self._size])
        chunk = chunk._replace(
            slots=chunk.slots.at((order,)), samples=[samples[row] for row in order]
        )
        results = self._draws.run(partial(self._results, chunk, pool), pool)
        firsts = chunk.slots.to_read[:: self._size]
        for first, result in zip(firsts.tolist(), results, strict=True):
            self._check(result, first)
        fields = Fields.of(columns.collate(results, firsts))
        return chunk._replace(samples=None, fields=fields)

    def _results(self, chunk: Chunk, pool: Pool, reseed: Reseed) -> list[PyTree]:
        assert chunk.samples is not None
        seeds = chunk.seeds_of_draws()
        request = Request(chunk.slots.to_read, thread_safe=self._thread_safe)
        results = []
        with self._calls.turn(request, pool), user_code():
            for first in range(0, len(seeds), self._size):
                pool.raise_if_stopped()
                if reseed is not None:
                    reseed(seeds[first].tolist())
                indices = chunk.slots.indices[first : first + self._size]
                indices = indices[indices >= 0]
                samples = chunk.samples[first : first + len(indices)]
                results.append(self._result(samples, indices))
        return results

    def _result(self, samples: Sequence[PyTree], indices: np.ndarray) -> PyTree:
        try:
            with blame("collating", indices):
                # The function may change its samples, and be called again.
                result = self._function(list(map(snapshot, samples)))
                if isinstance(result, list) and any(
                    getattr(x, "ndim", 0) for x in result
                ):
                    result = tuple(result)  # as torch's `default_collate` gives tuples
                result = snapshot(result)
                if result is None:
                    raise TypeError("`collate` returned None, and not arrays.")
                fields = Fields.of(result)
                arrays = itertools.starmap(_as_array, fields.items())
                return fields.with_values(arrays).tree()
        except Exception as error:
            if not samples:
                error.add_note(_EMPTY)
            raise

    def _check(self, result: PyTree, index: int) -> None:
        types = {name: _in_words(own) for name, own in Fields.of(result).items()}
        self._first = first = self._first or types
        for name in first | types:
            if types.get(name) != first.get(name):
                raise ValueError(
                    f"In the run of sample {index}, `collate` gave "
                    f"{types.get(name, 'nothing')} for {describe(name)}, and earlier "
                    f"{first.get(name, 'nothing')}. Pad to fixed shapes, also where it "
                    f"gets fewer than {self._size} samples."
                )


def _as_array(name: str, value: object) -> object:
    try:
        return value if isinstance(value, Padded) else columns.to_array(value)
    except ValueError as error:
        raise ValueError(
            f"`collate` gave no array for {describe(name)}: {error}."
        ) from None


def _in_words(value: PyTree) -> str:
    array = value[0] if isinstance(value, Padded) else value
    return f"{array.dtype} with shape {array.shape}"


def _run_length(size: int | None, place: Destination) -> int:
    batch_size = place.placement.batch_size
    if size is None:
        if len(place.rows) < batch_size:
            raise ValueError(
                "Each process loads only its own rows, so `collate` needs a "
                "`collate_size` that divides the rows of a device."
            )
        return batch_size
    size = whole_number("collate_size", size)
    for rows, _ in place.groups:
        if len(rows) % size:
            raise ValueError(
                f"`collate_size={size}` does not divide the {len(rows)} rows that a "
                "device has. Pick a number that does, or change the batch size."
            )
    return size


class OnlyRun(Stage):
    """Takes the axis of runs off, for a `collate` with no `collate_size`."""

    def __call__(self, chunk: Chunk, pool: Pool) -> Chunk:
        values = jax.tree.map(lambda column: column[0, ...], chunk.fields.values)
        return chunk._replace(fields=chunk.fields.with_values(values))
