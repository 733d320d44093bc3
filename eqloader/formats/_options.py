"""The options of `read`, checked."""

import dataclasses
import os
import re
from collections.abc import Mapping, Sequence

from .._api.as_source import as_source
from .._core.checks import local_path, one_of, whole_number
from .._core.messages import option, printable
from .._store.reader import Store
from ._containers.file import file_on_disk
from ._tables.text import lines

Classes = Sequence[str] | str | os.PathLike[str] | None

_SYNSET = re.compile(
    r"(n[0-9]{8})\s.*"
)  # ImageNet's list describes each after its name


@dataclasses.dataclass
class Options:
    """`read` explains them. One that the user did not give is `None`.

    Attributes:
        vocabularies: The categories of each column, in the store that `classes` named.
    """

    labels: str | os.PathLike[str] | None = None
    classes: list[str] | None = None
    label_column: str | None = None
    fields: Sequence[str] | None = None
    split: str | None = None
    shape: Sequence[int] | None = None
    decimal: str | None = None
    layout: str | None = None
    encoding: str | None = None
    missing: str | None = None
    categorical: Sequence[str] | None = None
    text: Sequence[str] | None = None
    vocabularies: Mapping[str, list[str]] = dataclasses.field(
        default_factory=dict, init=False
    )

    def __post_init__(self) -> None:
        one_of("decimal", self.decimal, None, ".", ",")
        one_of("missing", self.missing, None, "nan")
        self.fields = _names("fields", self.fields)
        self.categorical = _names("categorical", self.categorical)
        self.text = _names("text", self.text)
        if self.shape is not None:
            self.shape = [whole_number("shape", side) for side in self.shape]
        if self.encoding is not None:
            _check_encoding(self.encoding)

    def take_classes(self, classes: Classes) -> None:
        """From a list, names with commas between, a store, or a file of lines."""
        if classes is None:
            return
        if not isinstance(classes, str | os.PathLike):
            self.classes = list(classes)
            return
        path = local_path(classes)
        if os.path.isdir(path):
            source = as_source(path)
            if isinstance(source, Store):
                self.vocabularies = source.metadata.get("categories", {})
            if source.classes is not None:
                self.classes = list(source.classes)
            elif not self.vocabularies:
                raise ValueError(
                    f"{printable(path)} has no class names or categories to take. "
                    f"Leave {option('classes')} out."
                )
        elif os.path.isfile(path):
            file = file_on_disk(path.parent, path.name)
            names = [
                line.strip("\ufeff\x1a").strip() for line in lines(file, self.encoding)
            ]
            self.classes = [_without_description(name) for name in names if name]
        elif "," in str(classes):
            self.classes = [name.strip() for name in str(classes).split(",")]
        else:
            raise FileNotFoundError(
                f"{option('classes')} takes a store, a file or names with commas "
                f"between, but there is nothing at {printable(classes)}."
            )


def _without_description(name: str) -> str:
    match = _SYNSET.fullmatch(name)
    return name if match is None else match[1]


def _names(name: str, given: Sequence[str] | None) -> list[str] | None:
    if given is None:
        return None
    if isinstance(given, str) or len(given) == 0:
        raise ValueError(f"{option(name)} takes a list of names, but is {given!r}.")
    return list(given)


def _check_encoding(encoding: str) -> None:
    try:
        "".encode(encoding)
    except LookupError:
        raise ValueError(
            f"There is no text encoding called {encoding!r}. Name one that Python "
            f"knows, as in {option('encoding', 'cp1252')}."
        ) from None
