"""One error for all the columns of a table that the user must decide about."""

from collections.abc import Sequence

from ..._core.fields import is_within
from ..._core.messages import option, options
from .._options import Options
from .text import Place

_MAX_LISTED = 30


class Decisions:
    """Collects what is wrong with columns, and the options that would settle it."""

    def __init__(self, given: Options) -> None:
        self._given = given
        self._complaints: list[tuple[Place, str]] = []
        self._lacks_label = False
        self._has_gaps = False
        self._categorical: list[str] = []
        self._text: list[str] = []
        self._left_out: list[str] = []

    def no_label(self, place: Place) -> None:
        self._lacks_label = True
        self._complaints.append((place, "no column is named 'label'"))

    def gap(self, place: Place, complaint: str) -> None:
        self._has_gaps = True
        self._complaints.append((place, complaint))

    def categorical(self, name: str, place: Place, complaint: str) -> None:
        self._categorical.append(name)
        self._complaints.append((place, complaint))

    def text(self, name: str, place: Place, complaint: str) -> None:
        self._text.append(name)
        self._complaints.append((place, complaint))

    def leave_out(self, name: str, place: Place, complaint: str) -> None:
        self._left_out.append(name)
        self._complaints.append((place, complaint))

    def raise_if_any(self, columns: Sequence[str]) -> None:
        """`columns` are all that are being read."""
        if not self._complaints:
            return
        message = f"{self._listed()}. Correct that, or "
        left_out = {_column_of(name, columns) for name in self._left_out}
        kept = [name for name in columns if name not in left_out]
        if not kept:
            raise ValueError(f"{message}convert the values yourself for `write_store`.")
        message += f"pass {options(self._settling(kept))}."
        if self._lacks_label:
            message += (
                f" To take labels from a column, name it in {option('label_column')}."
            )
        raise ValueError(message)

    def _listed(self) -> str:
        parts = []
        file = None
        for place, complaint in self._complaints[:_MAX_LISTED]:
            where = f"{place.unit} {place.number}" if place.file == file else place
            parts.append(f"{where}: {complaint}")
            file = place.file
        if more := len(self._complaints[_MAX_LISTED:]):
            parts.append(f"and {more:,} more")
        return "; ".join(parts)

    def _settling(self, kept: list[str]) -> dict[str, object]:
        settling: dict[str, object] = {}
        if self._lacks_label:
            settling["label_column"] = "none"
        if self._categorical:
            settling["categorical"] = [
                *(self._given.categorical or ()),
                *self._categorical,
            ]
        if self._text:
            settling["text"] = [*(self._given.text or ()), *self._text]
        if self._has_gaps:
            settling["missing"] = "nan"
        if self._left_out:
            settling["fields"] = kept
        return settling


def _column_of(name: str, columns: Sequence[str]) -> str:
    """`name`, or the column of structs that it is a part of."""
    return max((x for x in columns if is_within(name, x)), key=len, default=name)
