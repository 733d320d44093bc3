"""`moments`."""

from collections.abc import Iterator

import numpy as np
from jaxtyping import Float64

from .._core.batch import Padded
from .._core.fields import Fields, FieldType, describe
from .._core.messages import few
from .._core.skip import Skipped
from .._sources import columns
from .._sources.adapters.foreign import Data
from .._sources.base import Source, first_sample
from .._store.feed import column_blocks, prepared
from .as_source import as_source

_AT_ONCE = 1 << 16  # numbers, so that their float64 copies stay in the cache


def moments(
    data: Data, field: str | int | None = None
) -> tuple[Float64[np.ndarray, "..."], Float64[np.ndarray, "..."]]:
    """Find a field's mean and standard deviation, in one pass and bounded memory.

    ```python
    table = {"features": np.array([[1.0, 10.0], [3.0, np.nan], [5.0, 30.0]])}
    mean, std = eql.moments(table, "features")
    assert mean.tolist() == [3, 20] and std[1] == 10
    ```

    Args:
        data: Anything that a loader takes.
        field: Its name or position, with dots in a nested one's. Leave it out if the
            samples are bare arrays.

    Returns:
        Both, for each place on the last axis, such as a column or a colour. They are
            single numbers if the samples are, or are vectors of varying length. NaN,
            padding and skipped samples are left out. `std` is NumPy's, with `ddof=0`.

    Raises:
        KeyError: If there is no such field.
        TypeError: If the field does not hold real numbers.
        ValueError: If there are no samples, or the last axis of their matrices varies.
    """
    name = "" if field is None else str(field)
    totals: dict[int | None, _Totals] = {}  # for each size of the last axis
    for values, axes in _arrays(as_source(data), name):
        width = values.shape[-1] if axes else None
        if axes == 1 and totals and width not in totals:  # so they vary in length
            totals = {None: _Totals.pooled(list(totals.values()))}
        if None in totals and axes < 2:
            width = None
        totals.setdefault(width, _Totals(width or 1)).add(values)
        if len(totals) > 1:
            raise ValueError(
                f"The last axis of {describe(name)} has the sizes {few(totals)}. Put "
                "the channels last with `eql.map`, or add an axis of one there."
            )
    if not totals:
        raise ValueError(f"There are no numbers in {describe(name)}.")
    ((width, total),) = totals.items()
    with np.errstate(invalid="ignore"):
        mean = np.where(total.count > 0, total.mean, np.nan)
        std = np.sqrt(total.squares / total.count)
    return (mean[0], std[0]) if width is None else (mean, std)


class _Totals:
    """For each place: a count, a mean, and the squared distances from that."""

    def __init__(self, width: int) -> None:
        self.count, self.mean, self.squares = np.zeros((3, width))

    @staticmethod
    def pooled(parts: list["_Totals"]) -> "_Totals":
        whole = _Totals(1)
        for part in parts:
            count = part.count.sum()
            mean = part.count @ part.mean / max(count, 1)
            spread = part.count @ (part.mean - mean) ** 2
            whole._merge(count, mean, part.squares.sum() + spread)
        return whole

    def add(self, values: np.ndarray) -> None:
        rows = values.reshape(-1, len(self.mean))
        step = max(_AT_ONCE // len(self.mean), 1)
        for first in range(0, len(rows), step):
            # With a place's numbers side by side, NumPy adds them up pairwise.
            own = rows[first : first + step].T.astype(np.float64, order="C")
            is_missing = np.isnan(own)
            count = own.shape[1] - np.count_nonzero(is_missing, axis=1)
            own[is_missing] = 0
            mean = own.sum(axis=1) / np.maximum(count, 1)
            own -= mean[:, None]
            own[is_missing] = 0
            self._merge(count, mean, np.einsum("ij,ij->i", own, own))

    def _merge(self, count: np.ndarray, mean: np.ndarray, squares: np.ndarray) -> None:
        """The update of Chan, Golub and LeVeque, which subtracts no large squares."""
        share = count / np.maximum(self.count + count, 1)
        shift = mean - self.mean
        self.squares += squares + shift * (shift * self.count * share)
        self.mean += shift * share
        self.count += count


def _arrays(source: Source, name: str) -> Iterator[tuple[np.ndarray, int]]:
    """Arrays with the field's numbers, each with the axes that a sample has there."""
    sample = first_sample(source)
    if sample is None:
        return
    names = Fields.of(sample).names
    if name not in names:
        raise KeyError(f"There is no field {name!r}. Name one of {few(names)}.")
    if isinstance(sample, dict) and name in sample:
        source = source.select(name)
    if not source._info.is_plain:
        for sample in prepared(source, None, processes=0):
            if not isinstance(sample, Skipped):
                yield from _numbers([Fields.of(sample)[name]], name)
        return
    kind = Fields.of(source._info.types)[name]
    is_ragged_vector = isinstance(kind, FieldType) and kind.shape == (None,)
    for block in column_blocks(source):
        column = Fields.of(block.columns)[name]
        if isinstance(column, columns.Ragged) and is_ragged_vector:
            column = column.packed()
        for values, axes in _numbers(column, name):
            yield values, 0 if is_ragged_vector else axes


def _numbers(column: object, name: str) -> Iterator[tuple[np.ndarray, int]]:
    if isinstance(column, Padded):
        column = [Padded(*own) for own in zip(*column, strict=True)]
    if isinstance(column, np.ndarray) and column.dtype != object:
        pairs = [(column, column.ndim - 1)]
    else:
        pairs = map(_of_sample, columns.as_array(column))
    for values, axes in pairs:
        if not columns.is_numeric(values.dtype) or values.dtype.kind == "c":
            raise TypeError(
                f"`moments` needs real numbers, and {describe(name)} has others. "
                "Decode or convert it first, with `eql.map`."
            )
        if values.size:
            yield values, axes


def _of_sample(value: object) -> tuple[np.ndarray, int]:
    if isinstance(value, Padded):
        real = value.values[~value.padding]
        return real, real.ndim if real.ndim > 1 else 0
    values = np.asarray(None if isinstance(value, columns.TEXT) else value)
    return values, values.ndim
