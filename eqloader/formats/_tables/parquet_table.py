"""Reading Parquet twice: to settle the kind of each field, and then for the samples."""

from collections.abc import Iterator, Mapping, Sequence

import pyarrow as pa

from ..._core.messages import option
from ..._sources.arrow_types import is_text, plain
from .._containers.file import File
from .._containers.spool import Spool
from .._options import Options
from .._splits import ALL
from .._stream import Record, Stream
from .arrow_columns import (
    ArrowColumn,
    Categorical,
    Files,
    column_for,
    paths_of,
)
from .arrow_labels import ClassNames, ClassNumbers
from .categories import categorical_columns
from .cells import described
from .decisions import Decisions
from .named_columns import wanted_columns
from .parquet_files import Batch, Shard, column_names, common_schema
from .text import Place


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

    columns: dict[str, ArrowColumn] = {}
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

    images = [x.name for x in columns.values() if isinstance(x, Files) and x.are_images]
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
) -> Iterator[tuple[Place, Batch]]:
    for shard in shards:
        yield from shard.batches(schema)


def _classes(
    name: str, example: pa.Array, shards: Sequence[Shard], given: Options
) -> ArrowColumn | None:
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
    columns: Mapping[str, ArrowColumn],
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


def _metadata(columns: Mapping[str, ArrowColumn]) -> dict[str, object]:
    categories = {}
    units = {}
    for name, column in columns.items():
        if isinstance(column, Categorical):
            categories[name] = column.categories.vocabulary()
        units |= column.time_units()
    return described(categories, units)
