"""Finding the series in a table of steps, and checking their order."""

import datetime
import itertools
import re
from collections.abc import Sequence
from typing import Any, Literal, NamedTuple, cast

import numpy as np
from numpy.typing import ArrayLike

from .._core.fields import UNKNOWN_TYPE, Fields
from .._core.messages import few
from .._core.numbering import numbered_rows
from .._core.pool import SERIAL
from .._sources.adapters.foreign import is_a
from .._sources.base import Indices, Request, Source, first_sample
from .._sources.columns import Ragged
from .._sources.meanings import NOTHING
from .._sources.view import SameSamples, View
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
        origin = _origin(table)
        is_whole = origin is None or not _is_thinned(origin)
        if is_whole and not labels and self.every is None and not self.has_clock(table):
            return np.concatenate([[0], _seams(origin)])  # a huge array costs no memory
        continues = _continues(labels, len(table))
        _check_not_interleaved(labels, continues)
        continues[_seams(origin) - 1] = False
        clock, times = self._clock(table, continues)
        if self.every is None:
            self._check_whole(table, continues, clock)
        elif times is None:
            raise ValueError("`every` needs a clock. Name its field in `time=`.")
        else:
            are_close = _steps(times, self.every) < _GAP
            if continues.any() and not are_close[continues].any():
                raise ValueError(
                    f"No two rows of a series are as close as `every={self.every!r}`. "
                    "Give the clock's own step."
                )
            continues &= are_close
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
        if any(_as_arrow(own).null_count for own in labels):
            raise ValueError(
                "`groups` has missing values. Fill them in, or leave their rows out."
            )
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

    def _clock(
        self, table: Source, continues: np.ndarray
    ) -> tuple[Column | None, np.ndarray | None]:
        """The column of times and its values, once they have proved to rise."""
        clocks = self._clocks(table)
        times = [_times(table, own) for own in clocks]
        if self.time is None:  # one that stands still, as a date of birth does, is none
            moves = [(own[1:] != own[:-1])[continues].any() for own in times]
            clocks = list(itertools.compress(clocks, moves))
            times = list(itertools.compress(times, moves))
        for clock, own in zip(clocks, times, strict=True):
            if (own != own).any():
                raise ValueError(
                    f"The clock {_name_of(clock)} has no time in row "
                    f"{(own != own).argmax()}. Fill it in or leave such rows out, or "
                    "pass `time=` another field, or False."
                )
            if (row := _first_fall(own, continues)) is not None:
                raise self._out_of_order(clock, row)
        return (clocks[0], times[0]) if len(clocks) == 1 else (None, None)

    def _out_of_order(self, clock: Column, row: int) -> ValueError:
        keys = [own for own in (*self._groups(), clock) if isinstance(own, str)]
        columns = ", ".join(f"table[{name!r}]" for name in reversed(keys))
        how = "by series and then by time"
        if isinstance(clock, str):
            how = (
                f"as with `frame.sort_values({keys})` or "
                f"`eql.subset(table, np.lexsort([{columns}]))`"
            )
        return ValueError(
            f"The clock {_name_of(clock)} does not rise from row {row} to row "
            f"{row + 1}, which are in one series. Sort the table, {how}. If it holds "
            "more series, name all their columns in `groups=`. If that is no clock, "
            "pass `time=` another field, or False."
        )

    def _check_whole(
        self, table: Source, continues: np.ndarray, clock: Column | None
    ) -> None:
        """Raise if a subset has left out rows from the middle of a series."""
        has_order = clock is not None or self.time is False
        rows = None if has_order else _foreign_places(table)
        if rows is not None and (np.diff(rows)[continues] != 1).any():
            raise _out_of_step()
        if (origin := _origin(table)) is None or not _is_thinned(origin):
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
        order = np.argsort(numbered_rows([*keys, np.arange(len(whole))]))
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
        if not has_order and (np.diff(rows)[continues] < 0).any():
            raise _out_of_step()


def _name_of(clock: Column) -> str:
    return repr(clock) if isinstance(clock, str) else "in `time=` or the index"


def _out_of_step() -> ValueError:
    return ValueError(
        "The rows of a series have been shuffled, sorted or thinned, and no clock "
        "shows that they are in order. Hold whole series out with `eql.split(table, "
        "..., groups=...)`, or name the clock in `time=`. If they are right, pass "
        "`time=False`."
    )


def with_index_as_clock(series: Series, data: Any) -> Series:
    """A pandas frame's index is no field, but may hold its times."""
    if not (is_a(data, "pandas", "DataFrame") or is_a(data, "pandas", "Series")):
        return series
    texts = []
    for level, name in enumerate(data.index.names):
        values = data.index.get_level_values(level)
        if is_a(values, "pandas", "PeriodIndex"):
            values = values.to_timestamp()
        is_named = isinstance(series.time, str) and series.time == name
        if is_named or (series.time is None and values.dtype.kind == "M"):
            return series._replace(time=values.values)
        if any(map(_is_iso, values[:1])):
            texts.append(values.values)
    if series.time is not None or any(x.kind == "M" for x in np.ravel(data.dtypes)):
        return series
    return series._replace(time=texts[-1]) if texts else series


def field_names(table: Source) -> list[Any]:
    """The keys of a table's samples, if those are dicts."""
    types = table._info.types
    tree = first_sample(table) if types == UNKNOWN_TYPE else types
    return list(tree) if isinstance(tree, dict) else []


def column_of(table: Source, given: Any) -> np.ndarray:
    """The field with a name or a position, or else the values that are given."""
    if isinstance(given, int):
        given = table.select(given)[:][0]
    elif isinstance(given, str):
        given = table[given]
    return np.asarray(given)


def values_of(table: Source, given: Any, argument: str) -> np.ndarray:
    """What an argument says of each row."""
    values = column_of(table, given)
    if values.shape != (len(table),):
        raise ValueError(
            f"`{argument}` needs one value for each of the {len(table):,} rows, but "
            f"has shape {values.shape}."
        )
    return values


def _origin(table: Source) -> IndexMap | None:
    """Where a table's rows come from, if it is a subset or a concatenation."""
    while isinstance(table, SameSamples):
        table = table._parents[0]
    return origin_of(table) if isinstance(table, Renumbered) else None


def _is_thinned(origin: IndexMap) -> bool:
    return bool((origin.is_listed | (origin.steps != 1)).any())


def _seams(origin: IndexMap | None) -> Indices:
    """The rows at which slices are joined, with something cut out between them."""
    if origin is None or origin.is_identity or _is_thinned(origin):
        return np.zeros(0, np.int64)
    rows = np.unique(origin.edges)[1:-1]
    ends, starts = origin.places(rows - 1) + 1, origin.places(rows)
    are_whole = np.isin(ends, origin.starts) & np.isin(starts, origin.starts)
    return rows[(ends != starts) & ~are_whole]


def _foreign_places(table: Source) -> Indices | None:
    """Where the rows of Hugging Face's or torch's subset lie in its dataset."""
    while isinstance(table, SameSamples):
        table = table._parents[0]
    for dataset in [] if isinstance(table, View) else table._code():
        if is_a(dataset, "torch", "Subset"):
            return np.asarray(cast(Any, dataset).indices)
    return getattr(table, "places", None)


def _check_not_interleaved(labels: list[np.ndarray], continues: np.ndarray) -> None:
    """In a table that is sorted by time, the series take turns."""
    runs = np.count_nonzero(~continues) + 1
    if runs <= max(len(continues) // 2, 3) or not labels:
        return
    if 2 * (numbered_rows(labels).max() + 1) <= runs:
        raise ValueError(
            "The `groups` take turns from row to row. A series is a run of equal "
            "values, so sort the table by its groups, and then by time."
        )


def _is_among(column: object, names: list[Any]) -> bool:
    return isinstance(column, str) and column in names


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
    """The fields with one date or time in each row, or else those with its text."""
    types = table._info.types
    kinds = dict(Fields.of(types).items())
    first = None
    has_text = any(own.categories for own in table._info.meanings.values())
    if has_text or any(x.dtype.kind in "OUT" and not x.shape for x in kinds.values()):
        first = first_sample(table)
    found: list[Column] = []
    texts: list[Column] = []
    for name in field_names(table):
        kind = kinds.get(name, UNKNOWN_TYPE)
        meaning = table._info.meanings.get(name, NOTHING)
        has_unit = meaning.unit is not None and not meaning.is_duration
        is_date = first and isinstance(first[name], datetime.date | np.datetime64)
        if not kind.shape and (has_unit or is_date or kind.dtype.kind == "M"):
            found.append(name)
        elif first and _is_iso(first[name]):
            texts.append(name)
    return found or texts


def _is_iso(value: object) -> bool:
    """`pd.read_csv` leaves times as text."""
    if not isinstance(value, str):
        return False
    from .._sources.arrow_text import ISO  # it imports pyarrow

    return re.match(ISO, value) is not None


def _parsed(texts: np.ndarray | Ragged) -> np.ndarray:
    from .._sources import arrow_text

    cells = arrow_text.cells_of(texts)
    cells = arrow_text.only(arrow_text.compute.not_equal(cells, ""), cells)
    zoned = arrow_text.has_zone(texts[0])
    if (times := arrow_text.iso_times(cells, zoned)) is None:
        cells = arrow_text.respelt(cells, zoned).fill_null(cells)
        times = arrow_text.iso_times(cells, zoned)
    if times is None:
        row = arrow_text.first_fault(cells, zoned)
        raise ValueError(
            f"The clock starts with {cells[0].as_py()!r}, but row {row} has "
            f"{cells[row].as_py()!r:.40}. Mend it, or pass `time=` another field, or "
            "False."
        )
    return times.to_numpy(zero_copy_only=False)


def _times(table: Source, clock: Any) -> np.ndarray:
    """A clock's values, as NumPy's times or as plain numbers."""
    if isinstance(clock, str) and len(table):
        field = table.select(clock)
        if _is_iso(field[0][clock]):  # its text stays in one buffer
            return _parsed(field._read(Request(np.arange(len(table))), SERIAL)[clock])
    values = values_of(table, clock, "time")
    if values.dtype == object and is_a(values[0], "pandas", "Period"):
        values = np.array([own.start_time for own in values])
    if any(map(_is_iso, values[:1])):
        values = _parsed(values)
    if values.dtype == object:
        values = _as_arrow(values).to_numpy(zero_copy_only=False)
    if values.dtype.kind not in "iufMm":
        raise ValueError(
            f"A clock holds times or numbers, but this one has {few(values[:3])}. "
            "Convert it, as with `pd.to_datetime`."
        )
    meaning = table._info.meanings.get(clock) if isinstance(clock, str) else None
    if meaning and meaning.unit and values.dtype.kind in "iu":
        return values.astype(f"M8[{meaning.unit}]")
    return values


def _as_arrow(values: np.ndarray) -> Any:
    import pyarrow  # which `import eqloader` does without

    return pyarrow.array(values, from_pandas=True)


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
        every = getattr(every, "asm8", every)  # pandas' spans may have nanoseconds
        steps, every = _seconds(steps), _seconds(np.array(np.timedelta64(every)))
    if not every > 0:
        raise ValueError("`every` must be more than 0.")
    return steps / every


def _seconds(spans: np.ndarray) -> np.ndarray:
    """Months and years have their average lengths."""
    if np.datetime_data(spans.dtype)[0] in "YM":
        spans = spans.astype("m8[s]")
    return spans / np.timedelta64(1, "s")
