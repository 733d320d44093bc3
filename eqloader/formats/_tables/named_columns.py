"""Which columns of a table become fields, and which of them is the label."""

from collections.abc import Sequence

from ..._core.messages import option
from .._options import Options
from .delimited import column_named, find_column


def wanted_columns(
    columns: Sequence[str], given: Options, where: str
) -> tuple[list[str], str | None]:
    """The columns to read, and the one among them that becomes the field `label`."""
    label = _label_column(columns, given, where)
    wanted = list(columns)
    if given.fields is not None:
        # The label may go by its column's name, or by its field's.
        names = [label if x == "label" and label else x for x in given.fields]
        wanted = [columns[column_named(name, columns, where)] for name in names]
        if given.label_column is not None and label is not None:
            wanted.append(label)
    if label not in wanted:
        label = None
    if label not in (None, "label") and "label" in wanted:
        raise ValueError(
            f"In {where}, {label!r} would replace the column 'label'. Leave that out "
            f"with {option('fields', [x for x in wanted if x != 'label'])}."
        )
    return list(dict.fromkeys(wanted)), label


def _label_column(columns: Sequence[str], given: Options, where: str) -> str | None:
    named = given.label_column
    place = find_column(named or "label", columns)
    if place is not None:
        return columns[place]
    if named is None or named.lower() == "none":
        return None
    if named.isdigit() and int(named) < len(columns):
        return columns[int(named)]
    return columns[column_named(named, columns, where)]
