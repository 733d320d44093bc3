"""Finding the series in a table of steps, and checking their order."""

import datetime
from collections.abc import Sequence
from typing import Any, Literal, NamedTuple

import numpy as np
import pyarrow as pa
from numpy.typing import ArrayLike

from .._core.fields import UNKNOWN_TYPE, Fields
from .._core.messages import few
from .._sources.base import Indices, Source, first_sample
from .._sources.meanings import NOTHING
from .._sources.view import SameSamples
from .._sources.views.numbering import IndexMap
from .._sources.views.renumbered import Concatenation, Renumbered, origin_of

Column = str | int | ArrayLike  # a field's name or position, or a value for each row
Interval = np.timedelta64 | datetime.timedelta | float

_MOST_GROUPS = 16  # columns. A longer list of text has a value for each row.
_GAP = 1.5  # times `every`. A clock may jitter, and months differ in length.


class Series(NamedTuple):
    """The user's arguments that say where series end."""

    groups: Column | Sequence[str] | None = None
    ends: Column | None = None
    time: Column | Literal[False] | None = None
    every: Interval | None = None

    def first_rows(self, table: Source) -> Indices:
        """The first row of each stretch that windows stay within.

        Raises:
            ValueError: If a series' rows are out of order, or some have been left out.
        """
        labels = self._labels(table)
        is_whole = _thinned(table) is None
        if is_whole and not labels and self.every is None and not self.has_clock(table):
            return np.zeros(1, np.int64)  # and a huge array costs no memory
        continues = _continues(labels, len(table))
        clock = self._clock(table, continues)
        if self.every is None:
            self._check_whole(table, continues, clock)
        elif clock is None:
            raise ValueError("`every` needs a clock. Name its field in `time=`.")
        else:
            continues &= _steps(_times(table, clock), self.every) < _GAP
        return np.concatenate([[0], np.flatnonzero(~continues) + 1])

    def has_clock(self, table: Source) -> bool:
        return bool(self._clocks(table))

    def _clocks(self, table: Source) -> list[Column]:
        if self.time is False:
            return []
        return _time_fields(table) if self.time is None else [self.time]

    def _groups(self) -> list[Any]:
        given: Any = self.groups
        if given is None:
            return []
        are_names = isinstance(given, list | tuple) and len(given) <= _MOST_GROUPS
        if are_names and all(isinstance(own, str) for own in given):
            return list(given)
        return [given]

    def _labels(self, table: Source) -> list[np.ndarray]:
        """Columns, in one of which a value changes where a series starts."""
        groups = self._groups()
        if len(groups) == len(table) > 1 and set(groups) - set(field_names(table)):
            groups = [self.groups]  # a short table's own values
        labels = [values_of(table, own, "groups") for own in groups]
        if len(labels) == 1:
            _check_not_flags(labels[0], groups[0])
        if self.ends is not None:
            ends = values_of(table, self.ends, "ends")
            if not _are_flags(ends):
                raise ValueError(
                    "`ends` takes flags that are true on each episode's last step. For "
                    "the episodes' numbers, use `groups=`."
                )
            labels.append(np.cumsum(ends != 0) - (ends != 0))
        return labels

    def _clock(self, table: Source, continues: np.ndarray) -> Column | None:
        """The column of times, once it has proved to rise."""
        clocks = self._clocks(table)
        falls = [_first_fall(_times(table, own), continues) for own in clocks]
        rising = [own for own, row in zip(clocks, falls, strict=True) if row is None]
        if clocks and not rising:
            raise self._out_of_order(clocks[0], falls[0] or 0)
        return rising[0] if len(rising) == 1 else None

    def _out_of_order(self, clock: Column, row: int) -> ValueError:
        keys = [own for own in (*self._groups(), clock) if isinstance(own, str)]
        columns = ", ".join(f"table[{name!r}]" for name in reversed(keys))
        name = repr(clock) if isinstance(clock, str) else "`time`"
        return ValueError(
            f"The clock {name} does not rise from row {row} to row {row + 1}, which "
            f"are in one series. Sort the table, as with `frame.sort_values({keys})` "
            f"or `eql.subset(table, np.lexsort([{columns}]))`. If it holds more "
            "series, name all their columns in `groups=`. If that is no clock, pass "
            "`time=` another field, or False."
        )

    def _check_whole(
        self, table: Source, continues: np.ndarray, clock: Column | None
    ) -> None:
        """Raise if a subset has left out rows from the middle of a series."""
        if (origin := _thinned(table)) is None:
            return
        rows = origin.places(np.arange(len(table)))
        if (np.diff(rows)[continues] == 1).all():
            return
        whole = Concatenation(origin.sources)
        known = field_names(whole)
        given = [own for own in (*self._groups(), self.ends) if own is not None]
        keys = self._labels(whole) if all(_is_among(x, known) for x in given) else []
        if _is_among(clock, known):
            keys.append(_times(whole, clock))
        order = np.lexsort([np.arange(len(whole)), *map(_sortable, reversed(keys))])
        is_left_out = np.ones(len(whole), bool)
        is_left_out[rows] = False
        left_out_before = np.empty(len(whole), np.int64)
        left_out_before[order] = np.cumsum(is_left_out[order])
        if np.diff(left_out_before[rows])[continues].any():
            raise ValueError(
                "A split or a subset has left out rows from the middle of a series, so "
                "windows would jump over them. Hold whole series out with "
                "`eql.split(table, ..., groups=...)`, or their ends with `eql.subset`. "
                "If the gaps are meant, pass `time=` and `every=`."
            )


def field_names(table: Source) -> list[Any]:
    """The keys of a table's samples, if those are dicts."""
    types = table._info.types
    tree = first_sample(table) if types == UNKNOWN_TYPE else types
    return list(tree) if isinstance(tree, dict) else []


def values_of(table: Source, given: Any, argument: str) -> np.ndarray:
    """What an argument says of each row."""
    if isinstance(given, int):
        given = table.select(given)[:][0]
    elif isinstance(given, str):
        given = table[given]
    values = np.asarray(given)
    if values.shape != (len(table),):
        raise ValueError(
            f"`{argument}` needs one value for each of the {len(table):,} rows, but "
            f"has shape {values.shape}."
        )
    return values


def _thinned(table: Source) -> IndexMap | None:
    """Where a table's rows come from, if it is a subset that may have gaps."""
    while isinstance(table, SameSamples):
        table = table._parents[0]
    if not isinstance(table, Renumbered):
        return None
    origin = origin_of(table)
    return origin if (origin.is_listed | (origin.steps != 1)).any() else None


def _is_among(column: object, names: list[Any]) -> bool:
    return isinstance(column, str) and column in names


def _sortable(values: np.ndarray) -> np.ndarray:
    return values.astype(str) if values.dtype == object else values


def _continues(labels: list[np.ndarray], rows: int) -> np.ndarray:
    """Whether each row but the first is in the series of the one before it."""
    continues = np.ones(max(rows - 1, 0), bool)
    for own in labels:
        continues &= own[1:] == own[:-1]
    return continues


def _are_flags(values: np.ndarray) -> bool:
    return values.dtype.kind in "biuf" and bool(((values == 0) | (values == 1)).all())


def _check_not_flags(labels: np.ndarray, given: object) -> None:
    """Two series may be numbered 0 and 1, and then each has one run of several rows."""
    if not _are_flags(labels):
        return
    changes = np.count_nonzero(labels[1:] != labels[:-1])
    if changes > 1 or (labels.dtype == bool and np.count_nonzero(labels) == 1):
        name = repr(given) if isinstance(given, str) else "flags"
        raise ValueError(
            f"`groups` got flags, so each flagged step would be a series of its own. "
            f"If they mark last steps, pass `ends={name}`. Otherwise number the "
            "series, as with `np.cumsum(is_first)`."
        )


def _time_fields(table: Source) -> list[Column]:
    """The fields with one date or time in each row."""
    types = table._info.types
    kinds = dict(Fields.of(types).items())
    first = None
    if any(kind.dtype == object and not kind.shape for kind in kinds.values()):
        first = first_sample(table)
    found: list[Column] = []
    for name in field_names(table):
        kind = kinds.get(name, UNKNOWN_TYPE)
        has_unit = table._info.meanings.get(name, NOTHING).unit is not None
        is_date = first and isinstance(first[name], datetime.date | np.datetime64)
        if not kind.shape and (has_unit or is_date or kind.dtype.kind == "M"):
            found.append(name)
    return found


def _times(table: Source, clock: Any) -> np.ndarray:
    """A clock's values, as NumPy's times or as plain numbers."""
    values = values_of(table, clock, "time")
    if values.dtype == object:
        values = pa.array(values, from_pandas=True).to_numpy(zero_copy_only=False)
    if values.dtype.kind not in "iufMm":
        raise ValueError(
            f"A clock holds times or numbers, but this one has {few(values[:3])}. "
            "Convert it, as with `pd.to_datetime`."
        )
    meaning = table._info.meanings.get(clock) if isinstance(clock, str) else None
    if meaning and meaning.unit and values.dtype.kind in "iu":
        return values.astype(f"M8[{meaning.unit}]")
    return values


def _first_fall(times: np.ndarray, continues: np.ndarray) -> int | None:
    falls = continues & ~(times[1:] > times[:-1])
    return int(falls.argmax()) if falls.any() else None


def _steps(times: np.ndarray, every: Any) -> np.ndarray:
    """The time from each row to the next, as a multiple of `every`."""
    steps = np.diff(times)
    is_span = isinstance(every, np.timedelta64 | datetime.timedelta)
    if is_span != (steps.dtype.kind == "m"):
        kind = "a number" if is_span else "a span, as in `np.timedelta64(1, 'D')`"
        raise TypeError(f"For a clock of {times.dtype}, `every` must be {kind}.")
    if is_span:
        steps, every = _seconds(steps), _seconds(np.array(np.timedelta64(every)))
    if not every > 0:
        raise ValueError("`every` must be more than 0.")
    return steps / every


def _seconds(spans: np.ndarray) -> np.ndarray:
    """Months and years have their average lengths."""
    if np.datetime_data(spans.dtype)[0] in "YM":
        spans = spans.astype("m8[s]")
    return spans / np.timedelta64(1, "s")
