"""The columns of a CSV table that the user keeps as text."""

import json
from collections.abc import Collection

import numpy as np

from ..._core.messages import option
from ..._sources import columns
from .._options import Options
from .delimited import column_named
from .header import Header


class TextColumns:
    """Each becomes a field of strings, with the column's name.

    Args:
        header: The table's.
        given: The user's options.
        taken: The names of the table's other fields.

    Attributes:
        places: Those of the columns.
    """

    def __init__(self, header: Header, given: Options, taken: Collection[str]) -> None:
        def places_of(names: Collection[str] | None) -> set[int]:
            where = header.place.file
            return {column_named(name, header.names, where) for name in names or ()}

        self.places = sorted(places_of(given.text))
        self._names = [header.names[at] for at in self.places]
        not_text = {header.label, *places_of(given.categorical)}
        for at, name in zip(self.places, self._names, strict=True):
            if at in not_text:
                raise header.place.error(
                    f"column {name!r} is the label or is categorical. Leave it out of "
                    f"{option('text')}"
                )
            if name in taken:
                raise header.place.error(
                    f"the text in column {name!r} needs a field of its own, and that "
                    "name is taken. Rename the column"
                )

    def saved(self, cells_by_column: list[list[str]]) -> np.ndarray:
        """The text of some rows, as an array of bytes."""
        texts = [cells_by_column[at] for at in self.places]
        return np.frombuffer(json.dumps(texts).encode(), np.uint8)

    def fields(self, saved: np.ndarray) -> dict[str, np.ndarray]:
        """Undo `saved`."""
        if not self.places:
            return {}
        texts = map(columns.objects, json.loads(saved.tobytes()))
        return dict(zip(self._names, texts, strict=True))
