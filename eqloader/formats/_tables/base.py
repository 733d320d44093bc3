"""What every format of table becomes: Arrow's batches, and a choice of columns."""

import itertools
import re
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from functools import partial
from typing import Any, NamedTuple

import pyarrow as pa

from ..._core.fields import is_within
from ..._core.messages import few, option, options
from ..._sources.arrow_text import compute
from .._containers.file import Spool
from .._options import Options
from .text import Position

Places = Callable[[int], Position]  # that of each row. It may take a pass to find.
Place = Callable[[], Position]

EXACT_LIMIT = 2**53  # float64 holds every whole number below this
EXACT_IN_FLOAT32 = 2**24

# The columns that only tell rows apart. pandas and R save theirs with no name.
_IDENTIFIER = re.compile(r"id|index|unnamed: [0-9]+|column_[0-9]+_unnamed", re.I)
_MAX_LISTED = 30


class Rows(NamedTuple):
    columns: Mapping[str, pa.Array]
    places: Places


class Choice(NamedTuple):
    """What becomes of a table's columns.

    Attributes:
        wanted: All that are read.
        label: The one that becomes the field `label`.
        categorical: Those whose values become codes.
        stacked: Those that become the field `features`.
        is_stated: Whether the user or a store named these, so that times count too.
    """

    wanted: list[str]
    label: str | None
    categorical: set[str]
    stacked: list[str]
    is_stated: bool


class Group(NamedTuple):
    """Rows that can be read on their own.

    Attributes:
        nbytes: Roughly what the wanted columns take in memory.
        with_gaps: The columns whose statistics show a null.
        read: Gives some of its columns.
    """

    length: int
    nbytes: int
    with_gaps: Collection[str]
    read: Callable[[Sequence[str]], Rows]


class Table(NamedTuple):
    """A table whose columns each have one type. Gaps are nulls.

    Attributes:
        where: How a message refers to it.
        batches: Gives some of the columns, afresh each time.
        features: What Hugging Face says of each column.
        classes: The names of its labels, if those are numbers already.
        has_typed_text: Whether a label such as "3" is known to be a name.
        without_gaps: Columns that are known to have no nulls.
        json: The type of those that hold JSON's text, if any may.
        proved: The options that its cells have settled, such as `decimal`.
        groups: Its row groups, if it is to be read in place.
    """

    where: str
    length: int
    choice: Choice
    types: Mapping[str, pa.DataType]
    batches: Callable[[Sequence[str]], Iterator[Rows]]
    features: Mapping[str, object] = {}
    classes: list[str] | None = None
    has_typed_text: bool = False
    without_gaps: Collection[str] = ()
    json: pa.DataType | None = None
    proved: Mapping[str, str] = {}
    groups: Sequence[Group] = ()


class Kept:
    """Batches that wait in a temporary file, until their columns' types are settled."""

    def __init__(self) -> None:
        self.length = 0
        self._spool = Spool()
        self._entries: list[tuple[int, int, Places]] = []

    def add(self, columns: Mapping[str, pa.Array], length: int, places: Places) -> None:
        # A batch needs a column to have a length, and JSON's objects may have no key.
        batch = pa.record_batch([pa.nulls(length), *columns.values()], ["", *columns])
        sink = pa.BufferOutputStream()
        with pa.ipc.new_stream(sink, batch.schema) as writer:
            writer.write_batch(batch)
        start = self._spool.size
        self._entries.append((start, self._spool.write(sink.getvalue()), places))
        self.length += length

    def batches(self, names: Sequence[str]) -> Iterator[Rows]:
        """A column that a batch lacks is null."""
        for start, size, places in self._entries:
            (batch,) = pa.ipc.open_stream(self._spool.read_at(start, size))
            nulls, *arrays = batch.columns
            found = dict(zip(batch.schema.names[1:], arrays, strict=True))
            yield Rows({name: found.get(name, nulls) for name in names}, places)


def first_where(flags: pa.Array, places: Places) -> Place | None:
    row = compute.index(flags, True).as_py()
    return None if row < 0 else partial(places, row)


def first_gap(array: pa.Array, places: Places) -> Place | None:
    return first_where(array.is_null(), places) if array.null_count else None


def find_column(wanted: str, header: Sequence[str]) -> int | None:
    """The place of a column, whatever the letter case of its name."""
    if header.count(wanted) == 1:
        return header.index(wanted)
    names = list(map(str.casefold, header))
    if names.count(wanted.casefold()) == 1:
        return names.index(wanted.casefold())
    return None


def columns_named(
    wanted: Sequence[str], header: Sequence[str], where: str | None = None
) -> list[str]:
    """The columns that names mean. With `where`, a name that means none is an error."""
    exact = set(header)
    found = []
    for name in wanted:
        if name in exact:
            found.append(name)
        elif (place := find_column(name, header)) is not None:
            found.append(header[place])
        elif where is not None:
            raise ValueError(
                f"{where} has no single column named {name!r}. Its columns are "
                f"{few(header)}."
            )
    return found


def label_among(columns: Sequence[str], given: Options, where: str) -> str | None:
    named = given.label_column
    if found := columns_named([named or "label"], columns):
        return found[0]
    if named is None or named.lower() == "none":
        return None
    if named.isdigit() and int(named) < len(columns):
        return columns[int(named)]
    if given.like is not None:  # as in a competition's test set
        return None
    return columns_named([named], columns, where)[0]


def choose(
    columns: Sequence[str],
    label: str | None,
    given: Options,
    where: str,
    stacks: bool = False,
) -> Choice:
    """With `stacks`, all plain columns are features unless something says otherwise."""
    wanted = list(columns)
    features = columns_named(given.features or (), columns, where)
    text = columns_named(given.text or (), columns, where)
    if given.fields is not None:
        # The label may go by its column's name, or by its field's, and may be absent.
        labels = {"label", given.label_column} if label or given.like else set()
        names = [label if name in labels else name for name in given.fields]
        wanted = columns_named([name for name in names if name], columns, where)
        wanted += [*features, *text]
        if label is not None and (stacks or given.label_column is not None):
            wanted.append(label)
    wanted = list(dict.fromkeys(wanted))
    label = label if label in wanted else None
    categorical = set(columns_named(given.categorical or (), columns, where))
    if like := given.like:
        categorical.update(columns_named(list(like.categories), columns))
    for name in text:
        if name == label or name in categorical:
            raise ValueError(
                f"In {where}, column {name!r} is the label or is categorical. Leave it "
                f"out of {option('text')}."
            )
    if taken := {label, *text}.intersection(features):
        raise ValueError(
            f"In {where}, column {taken.pop()!r} is the label or is text. Leave it out "
            f"of {option('features')}."
        )
    if given.features is not None:
        return Choice(wanted, label, categorical, features, True)
    others = {label, *text}
    free = [name for name in wanted if name not in others]
    if like and like.columns and like.is_binding:
        named = given.label_column or "none"
        known = columns_named([*like.columns, *like.types], free)
        is_absent = label is None and named.lower() != "none" and not named.isdigit()
        if is_absent and len(set(known)) < len(free):  # it may be one of the others
            columns_named([named], columns, where)
        return Choice(
            wanted, label, categorical, _as_in(like.columns, free, where), True
        )
    stacked = [name for name in free if stacks and not _IDENTIFIER.fullmatch(name)]
    if like:
        stacked = list(dict.fromkeys(columns_named(like.columns, stacked) + stacked))
    return Choice(wanted, label, categorical, stacked, False)


def _as_in(theirs: Sequence[str], ours: Sequence[str], where: str) -> list[str]:
    found = columns_named(theirs, ours)
    if len(found) < len(theirs):
        lacking = [name for name in theirs if not columns_named([name], ours)]
        raise ValueError(
            f"{where} lacks the columns {few(lacking)}, which are features in the data "
            f"that {option('classes')} names. Add them, or name this table's own in "
            f"{option('features')}."
        )
    return found


def distinct_names(header: Sequence[str]) -> list[str]:
    """A name for each column, even if it has none or shares one."""
    names: dict[str, None] = {}
    taken = set(header)
    for at, name in enumerate(header):
        if not name or name in names:
            base = name or ("index" if at == 0 else f"column_{at}_unnamed")
            numbered = (f"{base}_{number}" for number in itertools.count(2))
            if at == 0 and base in taken:
                base = "column_0_unnamed"
            name = next(x for x in itertools.chain([base], numbered) if x not in taken)
            taken.add(name)
        names[name] = None
    return list(names)


class Decisions:
    """Collects what is wrong with columns, and the options that would settle it."""

    def __init__(self, given: Options, other_fields: Sequence[str] = ()) -> None:
        self._other_fields = other_fields
        self._given = given
        self._complaints: list[tuple[Place, str]] = []
        self._settling: dict[str, Any] = {}
        self._left_out: list[str] = []

    def add(self, place: Place, complaint: str, **settling: Any) -> None:
        """A list in `settling` is added to the option's value so far."""
        self._complaints.append((place, complaint))
        for name, value in settling.items():
            if name in ("categorical", "text"):
                earlier = self._settling.get(name, getattr(self._given, name))
                value = [*(earlier or ()), *value]
            self._settling[name] = value

    def leave_out(self, name: str, place: Place, complaint: str) -> None:
        self._left_out.append(name)
        self.add(place, complaint)

    def missing_label(self, place: Place) -> ValueError:
        """The other complaints may show the cause, such as a row of units."""
        self.add(place, "the label is missing")
        return ValueError(
            f"{self._listed()}. Fill the label in or remove the row, or read its "
            f"column like any other with {option('label_column', 'none')}."
        )

    def raise_if_any(self, columns: Sequence[str]) -> None:
        """`columns` are all that are being read."""
        if not self._complaints:
            return
        message = f"{self._listed()}. Correct that, or "
        left_out = {_column_of(name, columns) for name in self._left_out}
        kept = [x for x in [*self._other_fields, *columns] if x not in left_out]
        if not kept:
            raise ValueError(f"{message}convert the values yourself for `write_store`.")
        settling = self._settling | ({"fields": kept} if left_out else {})
        features = settling.get("features", self._given.features) or ()
        if unfit := {*left_out, *settling.get("text", ())}.intersection(features):
            settling["features"] = [name for name in features if name not in unfit]
        message += f"pass {options(settling)}."
        if "label_column" in settling:
            message += (
                f" To take labels from a column, name it in {option('label_column')}."
            )
        raise ValueError(message)

    def _listed(self) -> str:
        parts = []
        file = None
        for find, complaint in self._complaints[:_MAX_LISTED]:
            place = find()
            where = f"{place.unit} {place.number}" if place.file == file else place
            parts.append(f"{where}: {complaint}")
            file = place.file
        if more := len(self._complaints[_MAX_LISTED:]):
            parts.append(f"and {more:,} more")
        return "; ".join(parts)


def _column_of(name: str, columns: Sequence[str]) -> str:
    """`name`, or the column of structs that it is a part of."""
    return max((x for x in columns if is_within(name, x)), key=len, default=name)
