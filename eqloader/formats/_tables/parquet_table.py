"""Reading Parquet twice: to settle the kind of each field, and then for the samples."""

from collections.abc import Iterator, Mapping, Sequence

import numpy as np
import pyarrow as pa

from ..._core.messages import option, options
from ..._sources.adapters.arrow import is_text, plain
from ..._sources.arrangement import number_classes
from .._containers.file import File
from .._containers.spool import Spool
from .._options import Options
from .._splits import ALL
from .._stream import Record, Stream
from .arrow_columns import (
    Categorical,
    Converter,
    FileConverter,
    Values,
    column_for,
    first_null,
    paths_of,
)
from .categories import Decisions, categorical_columns
from .cells import described
from .header import wanted_columns
from .parquet_files import ArrowBatch, Shard, column_names, common_schema
from .text import Position


class ClassNames(Converter):
    """Labels that are text.

    Attributes:
        classes: After `review`, the name of each class number.
    """

    def __init__(self, name: str, classes: list[str] | None) -> None:
        super().__init__(name)
        self.classes = classes
        self._numbers: dict[str, int] = {}

    def see(self, array: pa.Array, first: Position) -> None:
        _check_present(array, first)
        self._numbers |= dict.fromkeys(plain(array).unique().to_pylist(), 0)

    def review(self, decisions: Decisions) -> None:
        names = sorted(self._numbers)
        numbers, self.classes = number_classes(names, self.classes)
        self._numbers = dict(zip(names, numbers, strict=True))

    def convert(self, array: pa.Array, first: Position) -> Values:
        return np.array([self._numbers[x] for x in plain(array).to_pylist()], np.int32)


class ClassNumbers(Converter):
    """Labels that number the classes of their shard, or else those that were given.

    Attributes:
        classes: The name of each class number. By default, in the first shard's order.
    """

    def __init__(
        self, name: str, classes: list[str] | None, shards: Sequence[Shard]
    ) -> None:
        super().__init__(name)
        lists = {shard.file.where: shard.class_names(name) for shard in shards}
        if classes is None:
            classes = list(next(names for names in lists.values() if names))
            known = set(classes)
            later = (
                x for names in lists.values() for x in names or () if x not in known
            )
            classes += dict.fromkeys(later)
        self.classes = classes
        self._names = {where: _names(own, classes) for where, own in lists.items()}
        self._number_of = {name: number for number, name in enumerate(classes)}

    def see(self, array: pa.Array, first: Position) -> None:
        self.convert(array, first)

    def convert(self, array: pa.Array, first: Position) -> Values:
        _check_present(array, first)
        labels = plain(array).to_numpy()
        names = self._names[first.file]
        numbers = []
        for row, label in enumerate(labels.tolist()):
            if names is not self.classes and label >= len(names):
                raise first.plus(row).error(
                    f"there is no class {label} among the {len(names)} that the file "
                    "names. Correct the row"
                )
            # A negative number marks a row with no label.
            if label < 0 or names is self.classes:
                numbers.append(label)
            elif names[label] in self._number_of:
                numbers.append(self._number_of[names[label]])
            else:
                raise first.plus(row).error(
                    f"the class {names[label]!r} is not among {option('classes')}. Add "
                    "it, or leave that option out"
                )
        holds_all = len(self.classes) - 1 <= np.iinfo(labels.dtype).max
        return np.array(numbers, labels.dtype if holds_all else np.int32)


def _names(own: list[str] | None, classes: list[str]) -> list[str]:
    """What a shard's numbers mean. Names such as "0" and "1" say nothing of that."""
    if not own or own == classes:
        return classes
    if own == list(map(str, range(len(own)))) and not set(own) & set(classes):
        return classes
    return own


def _check_present(array: pa.Array, first: Position) -> None:
    if gap := first_null(array, first):
        raise gap.error(
            "the label is missing. Fill it in or remove the row, or keep the column as "
            f"it is with {options({'label_column': 'none', 'missing': 'nan'})}"
        )


def read_table(files: Sequence[File], given: Options, where: str) -> Stream:
    spool = Spool()
    shards = [Shard(file, spool, given.split == ALL) for file in files]
    shards = [shard for shard in shards if shard.length > 0]
    if not shards:
        raise ValueError(f"{where} has no rows. Check that it is the right file.")
    available = column_names(shards, given.fields)
    names, label = wanted_columns(available, given, where)
    if not names:
        raise ValueError(f"{where} has no columns. Check that it is the right file.")
    schema = common_schema(shards, names)
    _, example = next(shards[0].batches(schema))
    categorical = categorical_columns(given, available, where)

    columns: dict[str, Converter] = {}
    for field in schema:
        name = field.name
        if name == label and (found := _classes(name, example[name], shards, given)):
            columns[name] = found
            continue
        _check_one_list_of_classes(shards, name)
        if name in categorical:
            columns[name] = Categorical(name, given)
        else:
            feature = shards[0].features.get(name)
            columns[name] = column_for(field, feature, example[name], given)
    _survey(shards, schema, columns, given)

    images = [
        x.name
        for x in columns.values()
        if isinstance(x, FileConverter) and x.are_images
    ]
    naming = next((x for x in [*images, *names] if paths_of(example[x])), None)
    fields = ["label" if name == label else name for name in names]

    def records() -> Iterator[Record]:
        for first, batch in _batches(shards, schema):
            values = [column.convert(batch[x], first) for x, column in columns.items()]
            paths = None if naming is None else paths_of(batch[naming])
            for row, sample in enumerate(zip(*values, strict=True)):
                path = None if paths is None else paths[row]
                yield path, dict(zip(fields, sample, strict=True))

    labels = columns.get(label or "")
    is_classes = isinstance(labels, ClassNames | ClassNumbers)
    return Stream(
        records,
        length=sum(shard.length for shard in shards),
        classes=labels.classes if is_classes else given.classes,
        metadata=_metadata(columns),
        image_fields=["label" if name == label else name for name in images],
        named=naming is not None,
    )


def _batches(
    shards: Sequence[Shard], schema: pa.Schema
) -> Iterator[tuple[Position, ArrowBatch]]:
    for shard in shards:
        yield from shard.batches(schema)


def _classes(
    name: str, example: pa.Array, shards: Sequence[Shard], given: Options
) -> Converter | None:
    """The label's column, if it holds classes that have names."""
    kind = plain(example).type
    if is_text(kind):
        return ClassNames(name, given.classes)
    has_names = given.classes or any(shard.class_names(name) for shard in shards)
    if pa.types.is_integer(kind) and has_names:
        return ClassNumbers(name, given.classes, shards)
    for own in _lists_in(shards[0].features.get(name)):
        if given.classes not in (None, own):
            raise ValueError(
                f"In {shards[0].file.where}, the lists in column {name!r} number "
                "classes of their own, which are not numbered anew. Leave "
                f"{option('classes')} out."
            )
    return None


def _check_one_list_of_classes(shards: Sequence[Shard], name: str) -> None:
    """Only the label is numbered anew, so other columns' lists have to agree."""
    first = shards[0]
    for shard in shards:
        if _lists_in(shard.features.get(name)) != _lists_in(first.features.get(name)):
            raise ValueError(
                f"{first.file.where} and {shard.file.where} have different classes for "
                f"column {name!r}. Make it the label with "
                f"{option('label_column', name)}, or pack the files one at a time."
            )


def _lists_in(feature: object) -> list[object]:
    """The lists of classes in a feature, however it is nested."""
    if isinstance(feature, dict):
        if feature.get("_type") == "ClassLabel":
            return [feature.get("names")]
        feature = list(feature.values())
    if isinstance(feature, list):
        return [names for part in feature for names in _lists_in(part)]
    return []


def _survey(
    shards: Sequence[Shard],
    schema: pa.Schema,
    columns: Mapping[str, Converter],
    given: Options,
) -> None:
    surveyed = [field for field in schema if columns[field.name].needs_survey]
    if surveyed:
        for first, batch in _batches(shards, pa.schema(surveyed)):
            for name, array in batch.items():
                columns[name].see(array, first)
    decisions = Decisions(given)
    for column in columns.values():
        column.review(decisions)
    decisions.raise_if_any(list(columns))


def _metadata(columns: Mapping[str, Converter]) -> dict[str, object]:
    categories = {}
    units = {}
    for name, column in columns.items():
        if isinstance(column, Categorical):
            categories[name] = column.categories.vocabulary()
        units |= column.time_units()
    return described(categories, units)
