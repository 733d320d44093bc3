"""A view whose rows hold several whole documents."""

from collections.abc import Sequence
from typing import Literal

import numpy as np
from jaxtyping import Int, PRNGKeyArray, PyTree
from numpy.typing import ArrayLike

from ..._core.checks import one_of, whole_number
from ..._core.fields import FieldType
from ..._core.pool import Pool
from ..._order import keys
from ..base import Indices, Lengths, Source
from ..cuts import Cuts
from ..fingerprints import Fingerprint, fingerprint
from ..foreign import Data
from ..views.lookup import PADDING, batch_indices
from .packing_plan import Plan
from .segments import RowMaker
from .survey import Survey, surveyed


class PackedRows(Source):
    """What `pack_sequences` returns. It is read like any `Source`."""

    def __init__(
        self, survey: Survey, plan: Plan, length: int, max_segments: int | None
    ) -> None:
        self._plan = plan
        self._source = survey.source
        self._maker = RowMaker(survey, length, max_segments)
        self._width = max_segments or plan.most_segments
        self._vectorised = survey.source._vectorised
        self._is_remote = survey.source._is_remote
        self.classes = survey.source.classes

    def __len__(self) -> int:
        """The number of rows."""
        return len(self._plan)

    def documents(self, indices: ArrayLike) -> Int[np.ndarray, "... segments"]:
        """Find the documents in some rows, without reading them.

        Args:
            indices: Indices into this view, such as `batch.indices`.

        Returns:
            For each row, the dataset's index of segment 1, 2 and so on, and then `-1`,
                up to `max_segments` or the most that any row holds. A row of padding
                has only `-1`.

        Raises:
            IndexError: If an index is out of range, and is not `-1`.
        """
        indices = batch_indices(indices, len(self))
        real = np.flatnonzero(indices != PADDING)
        segments = self._plan.segments(indices.ravel()[real])
        found = np.full((indices.size, self._width), PADDING)
        found[real[segments.rows], segments.places()] = segments.documents
        return found.reshape(*indices.shape, self._width)

    def _columns(self, indices: Indices, pool: Pool) -> PyTree[np.ndarray]:
        return self._maker.rows(self._plan.segments(indices), pool)

    def _fetch(self, indices: Indices, cuts: Cuts | None, pool: Pool) -> float:
        return self._maker.fetch(self._plan.segments(indices), pool)

    def _fingerprint(self) -> Fingerprint:
        return fingerprint("packing", self._plan.facts(), [self._source._fingerprint()])

    def _types(self) -> PyTree[FieldType]:
        return self._maker.types()


def pack_sequences(
    documents: Data,
    length: int,
    *,
    key: PRNGKeyArray | None = None,
    max_segments: int | None = None,
    too_long: Literal["raise", "truncate", "split"] = "raise",
    sequences: Sequence[str | int] | None = None,
) -> PackedRows:
    """Make a view whose rows hold several whole documents, with little padding.

    A row is a dict. It has each of the documents' sequences, padded with 0, and:

    - `segment_ids`: 1 on its first document, 2 on its second, and 0 on padding.
    - `positions`: The place within the segment, from 0, and 0 on padding.

    Every token is in exactly one row, and an empty document is in none.

    ```python
    documents = [np.array([1, 2, 3]), np.array([4]), np.array([5, 6, 7, 8])]
    rows = eql.pack_sequences(documents, 5, key=jax.random.key(0))
    assert sorted(rows["tokens"].tolist()) == [[1, 2, 3, 0, 0], [5, 6, 7, 8, 4]]
    ```

    Args:
        documents: Anything that a loader takes, with dicts for samples, or with bare
            arrays, which become `"tokens"`. Unless the dataset knows their lengths, as
            a store does, it is read once to find them.
        length: The number of tokens in a row.
        key: Chooses which documents share a row, and shuffles the rows. It does not
            change their number. Every process needs the same.
        max_segments: The most documents in a row. With it, each field that has one
            value a document comes for each segment, padded with 0. Without it such
            fields are left out, as text always is.
        too_long: What to do with a document that exceeds a row. `"truncate"` keeps its
            start. `"split"` cuts it every `length` tokens, into segments of their own.
        sequences: The fields to pack. By default, those whose length varies
            or, if none does, the only arrays. In doubt, that is an error.

    Returns:
        The rows, which read their documents when they are asked for.

    Raises:
        TypeError: If the documents are tuples or have no sequence, or `key` is not a
            JAX key.
        ValueError: If a document is too long, all are empty, or one's sequences differ
            in length.
    """
    length = whole_number("length", length)
    if max_segments is not None:
        max_segments = whole_number("max_segments", max_segments, high=length)
    one_of("too_long", too_long, "raise", "truncate", "split")
    words = None if key is None else keys.host_key(keys.checked(key))
    survey, (lengths,) = surveyed(documents, sequences, smallest=[1])
    _check_lengths(lengths, length, may_cut=too_long != "raise")
    plan = Plan(lengths, length, max_segments or length, too_long == "split", words)
    whole_number("len(rows)", len(plan))
    return PackedRows(survey, plan, length, max_segments)


def _check_lengths(lengths: Lengths, row_length: int, may_cut: bool) -> None:
    whole_number("len(documents)", len(lengths))
    longest = lengths.max()
    if longest == 0:
        raise ValueError("Every document is empty, so there is nothing to pack.")
    if longest > row_length and not may_cut:
        count = np.count_nonzero(lengths > row_length)
        raise ValueError(
            f"A row of {row_length:,} is too short for {count:,} of the documents. The "
            f"longest is sample {lengths.argmax()}, with {longest:,}. Pass "
            "`too_long='split'` to keep all their tokens, or `too_long='truncate'`."
        )
