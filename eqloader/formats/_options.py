"""The options of `read`, checked."""

import dataclasses
import os
import re
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from .._core.checks import flag, local_path, one_of, whole_number
from .._core.fields import Fields, FieldType
from .._core.messages import option, printable
from .._sources.base import Source
from .._sources.meanings import as_metadata, inputs_of
from .._store.opening import open_in_place
from ._containers.file import file_on_disk
from ._containers.remote import Access
from ._tables.text import names_in

Classes = Sequence[str] | str | os.PathLike[str] | Source | None

TABLE_OPTIONS = ("label_column", "missing", "categorical", "unknown")
TEXT_OPTIONS = ("decimal", "thousands", "dates", "quoting")

_SYNSET = re.compile(r"(n[0-9]{8})\s.*")  # ImageNet's list describes each class


class Like(NamedTuple):
    """The training data, which a table is to agree with.

    Attributes:
        categories: The value of each code, for each categorical column.
        columns: Those that are stacked.
        units: That of each column of times.
        types: That of each field.
        is_binding: Whether the user named it. If not, it was found beside the table.
    """

    categories: Mapping[str, Sequence[str]]
    columns: Sequence[str]
    units: Mapping[str, str]
    types: Mapping[str, FieldType]
    is_binding: bool

    @classmethod
    def of(
        cls,
        metadata: Mapping[str, Any],
        types: Mapping[str, FieldType],
        is_binding: bool,
    ) -> "Like":
        categories = metadata.get("categories", {})
        categories = {name: list(map(str, own)) for name, own in categories.items()}
        columns = metadata.get("columns", [])
        return cls(
            categories, columns, metadata.get("time_units", {}), types, is_binding
        )


@dataclasses.dataclass
class Options:
    """`read` explains them. One that the user did not give is `None`."""

    labels: str | os.PathLike[str] | None = None
    files: Mapping[str, str] | None = None
    sizes: str | None = None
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
    features: Sequence[str] | None = None
    dates: str | None = None
    thousands: str | None = None
    quoting: str | None = None
    header: bool | None = None
    unknown: str | None = None
    like: Like | None = None
    access: Access = dataclasses.field(default_factory=Access)

    def __post_init__(self) -> None:
        one_of("decimal", self.decimal, None, ".", ",")
        one_of("thousands", self.thousands, None, ",", ".", " ", "'")
        one_of("missing", self.missing, None, "nan")
        one_of("quoting", self.quoting, None, "none", "standard")
        one_of("unknown", self.unknown, None, "extra")
        one_of("sizes", self.sizes, None, "stated", "actual")
        if self.files is not None:
            self.files = _templates(self.files)
            self.layout = self.layout or "files"
        if self.decimal is not None and self.decimal == self.thousands:
            raise ValueError(
                f"{option('decimal')} and {option('thousands')} must differ."
            )
        if self.dates is not None and (
            not isinstance(self.dates, str) or "%" not in self.dates
        ):
            raise ValueError(f"{option('dates')} takes a format such as '%d/%m/%Y'.")
        if self.dates is not None and re.search("%[fZ]", self.dates):
            raise ValueError(
                f"{option('dates')} reads no fractions of a second and no names of "
                "zones. Write such times as ISO 8601 does, or keep them as text."
            )
        if self.header is not None:
            self.header = flag("header", self.header)
        if self.features not in ([], ()):
            self.features = _names("features", self.features)
        self.fields = _names("fields", self.fields)
        self.categorical = _names("categorical", self.categorical)
        self.text = _names("text", self.text)
        if self.shape is not None:
            self.shape = [whole_number("shape", side) for side in self.shape]
        if self.encoding is not None:
            _check_encoding(self.encoding)

    @property
    def source_of_codes(self) -> str:
        """How a message refers to it."""
        is_found = self.like is not None and not self.like.is_binding
        return "the training split" if is_found else option("classes")

    def codes_of(self, column: str) -> Sequence[str] | None:
        return self.like and _by_name(self.like.categories, column)

    def unit_of(self, column: str) -> str | None:
        return self.like and _by_name(self.like.units, column)

    def dtype_of(self, field: str) -> np.dtype | None:
        kind = self.like and _by_name(self.like.types, field)
        return None if kind is None or kind.dtype.hasobject else kind.dtype

    def take_classes(self, classes: Classes) -> None:
        """From a list, names with commas between, a dataset, or a file of lines."""
        if isinstance(classes, Source):
            return self._take_after(classes)
        if not isinstance(classes, str | os.PathLike):
            self.classes = None if classes is None else list(classes)
            return
        path = local_path(classes)
        if os.path.isdir(path):
            self._take_after(open_in_place(path))
        elif os.path.isfile(path):
            file = file_on_disk(path.parent, path.name)
            self.classes = list(
                map(_without_description, names_in(file, self.encoding))
            )
        elif "," in str(classes):
            self.classes = [name.strip() for name in str(classes).split(",")]
        else:
            raise FileNotFoundError(
                f"{option('classes')} takes a store, a file or names with commas "
                f"between, but there is nothing at {printable(classes)}."
            )

    def give_classes(self, source: Source, where: str) -> Source:
        """Name the classes of a source whose labels are numbered already."""
        if self.classes is not None:
            if source.classes is not None and list(source.classes) != self.classes:
                raise ValueError(
                    f"{where} has other classes, and its labels are numbered. Leave "
                    f"{option('classes')} out."
                )
            source.classes = self.classes
        return source

    def _take_after(self, source: Source) -> None:
        meanings = source._info.meanings
        metadata = as_metadata(inputs_of(meanings) | dict(meanings))
        self.classes = None if source.classes is None else list(source.classes)
        types = dict(Fields.of(source._info.types).items())
        self.like = Like.of(metadata, types, is_binding=True)
        if self.classes is None and not metadata and "label" not in types:
            raise ValueError(
                f"The data that {option('classes')} names has no classes, categories "
                "or columns to take. Leave that option out."
            )

    def take_shape(self) -> None:
        """If the training data's columns are an image, this table's are too."""
        like = self.like
        if (
            not like
            or not like.is_binding
            or (self.shape, self.features) != (None, None)
        ):
            return
        if like.columns and "features" not in like.types and "image" in like.types:
            self.shape = [side or 0 for side in like.types["image"].shape]


def _by_name(values: Mapping[str, Any], name: str) -> Any:
    if name in values:
        return values[name]
    return next((values[x] for x in values if x.casefold() == name.casefold()), None)


def _without_description(name: str) -> str:
    match = _SYNSET.fullmatch(name)
    return name if match is None else match[1]


def _names(name: str, given: Sequence[str] | None) -> list[str] | None:
    if given is None:
        return None
    if isinstance(given, str) or len(given) == 0:
        raise ValueError(f"{option(name)} takes a list of names, but is {given!r}.")
    return list(given)


def _templates(given: object) -> dict[str, str]:
    found = dict(given) if isinstance(given, Mapping) else {}
    if found and all(isinstance(x, str) and x for x in [*found, *found.values()]):
        return found
    raise ValueError(
        f"{option('files')} takes a template for each field, as in "
        f"{option('files', {'image': '{label}/*.jpg'})}."
    )


def _check_encoding(encoding: str) -> None:
    try:
        "".encode(encoding)
    except LookupError:
        raise ValueError(
            f"There is no text encoding called {encoding!r}. Name one that Python "
            f"knows, as in {option('encoding', 'cp1252')}."
        ) from None
