"""The commands and their flags. A command's docstring is its line of `--help`."""

import csv
import json
import re
from pathlib import Path
from typing import Annotated, Any, cast

import typer
from typer import Argument, Option

from .. import __version__
from .._api.as_source import as_source
from .._core.messages import printable
from .._core.urls import as_shown
from .._show import show as draw
from .._store.reader import open_store
from ..formats._layouts import LAYOUTS
from ..formats._pack import Storing, pack_and_report
from ._summary import as_text, how_it_was_read, summarise

app = typer.Typer(
    add_completion=False,
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)

StorePath = Annotated[str, Argument(help="The store's folder or URL.")]
Text = str | None


def _print_version(is_asked: bool) -> None:
    if is_asked:
        print(f"eqloader {__version__}")
        raise typer.Exit


@app.callback()
def _options(
    version: Annotated[
        bool, Option("--version", callback=_print_version, help="Print the version.")
    ] = False,
) -> None:
    """Make and inspect eqloader's memory-mapped stores."""


@app.command()
def pack(
    source: Annotated[
        str, Argument(help="A file, a folder, an archive, or 'shard-{000..009}.tar'.")
    ],
    dest: Annotated[str, Argument(help="The store to write: a folder or a URL.")],
    layout: Annotated[
        Text, Option(help=f"How to read the files, if in doubt: {', '.join(LAYOUTS)}.")
    ] = None,
    labels: Annotated[
        Text,
        Option(help="The images' table, COCO JSON, or folder of label maps or XML."),
    ] = None,
    files: Annotated[
        list[str] | None,
        Option(
            help="Where a field's files are, as 'image={split}/{id}.jpg'. Repeat it."
        ),
    ] = None,
    classes: Annotated[
        Text,
        Option(help="The classes in order: a store, a file with one a line, or a,b,c."),
    ] = None,
    label_column: Annotated[
        Text, Option(help="A table's label column: a name, a number from 0, or 'none'.")
    ] = None,
    fields: Annotated[
        Text, Option(help="The columns or fields to keep, as a,b,c.")
    ] = None,
    split: Annotated[
        Text, Option(help="The split to read, such as train or val, or 'all'.")
    ] = None,
    shape: Annotated[
        Text, Option(help="Read each CSV row as an image, such as 28,28.")
    ] = None,
    decimal: Annotated[
        Text, Option(help="A CSV table's decimal mark: '.' or ','.")
    ] = None,
    encoding: Annotated[
        Text, Option(help="That of text files, such as cp1252.  [default: utf-8]")
    ] = None,
    missing: Annotated[
        Text, Option(help="With 'nan', missing numbers become NaN.")
    ] = None,
    categorical: Annotated[
        Text, Option(help="The columns whose values become codes, as a,b,c.")
    ] = None,
    text: Annotated[
        Text, Option(help="The CSV columns that stay text, as a,b,c.")
    ] = None,
    features: Annotated[
        Text, Option(help="The columns to stack, as a,b,c. Each other is a field.")
    ] = None,
    dates: Annotated[
        Text, Option(help="The format of a CSV table's dates, such as %d/%m/%Y.")
    ] = None,
    thousands: Annotated[
        Text, Option(help="The mark between a CSV table's thousands, such as ','.")
    ] = None,
    quoting: Annotated[
        Text, Option(help="With 'none', quotation marks are part of the text.")
    ] = None,
    header: Annotated[
        bool | None, Option(help="Whether a CSV table's first row is a header.")
    ] = None,
    unknown: Annotated[
        Text, Option(help="With 'extra', values that training lacks get one more code.")
    ] = None,
    sizes: Annotated[
        Text, Option(help="Whether boxes fit the 'stated' or the 'actual' image size.")
    ] = None,
    short_side: Annotated[
        int | None, Option(min=1, help="Shrink larger images to this short side.")
    ] = None,
    raw: Annotated[
        bool, Option("--raw", help="Store images decoded, which is larger and faster.")
    ] = False,
    skip_broken: Annotated[
        bool, Option("--skip-broken", help="Leave broken images out.")
    ] = False,
    overwrite: Annotated[
        bool, Option("--overwrite", help="Replace a store at DEST.")
    ] = False,
) -> None:
    """Convert a dataset to a store, as it was downloaded."""
    options = {
        "layout": layout,
        "labels": labels,
        "files": _parse_templates(files),
        "sizes": sizes,
        "classes": classes,
        "label_column": label_column,
        "fields": _parse_names(fields),
        "split": split,
        "shape": _parse_shape(shape),
        "decimal": decimal,
        "encoding": encoding,
        "missing": missing,
        "categorical": _parse_names(categorical),
        "text": _parse_names(text),
        "features": _parse_names(features),
        "dates": dates,
        "thousands": thousands,
        "quoting": quoting,
        "header": header,
        "unknown": unknown,
    }
    store, reading = pack_and_report(
        source, dest, overwrite, skip_broken, Storing(short_side, raw), options
    )
    print(as_text(summarise(store), dest, how_it_was_read(reading)))


def _parse_names(text: str | None) -> list[str] | None:
    if text is None:
        return None
    return [name.strip() for name in next(csv.reader([text], skipinitialspace=True))]


def _parse_templates(texts: list[str] | None) -> dict[str, str] | None:
    templates = {}
    for text in texts or ():
        field, _, template = text.partition("=")
        if field in templates:
            raise ValueError(f"`--files` names {field!r} twice. Give it one template.")
        templates[field] = template
    return templates or None


def _parse_shape(text: str | None) -> list[int] | None:
    if text is None:
        return None
    if not re.fullmatch(r"[0-9]+([,x][0-9]+)*", text):
        raise ValueError(f"`--shape` takes sizes such as 28,28, and not {text!r}.")
    return [int(side) for side in re.split("[,x]", text)]


@app.command()
def info(
    store: StorePath,
    as_json: Annotated[bool, Option("--json", help="Print JSON.")] = False,
) -> None:
    """Show a store's length, fields, size and class counts."""
    summary = summarise(open_store(store))
    if as_json:
        print(json.dumps(summary, indent=2))
    else:
        print(as_text(summary, store))


@app.command()
def verify(store: StorePath) -> None:
    """Check every byte against the checksums made when the store was written."""
    opened = open_store(store)
    opened.verify()
    print(f"{printable(as_shown(store))}: all {len(opened):,} samples are intact")


@app.command()
def show(
    store: StorePath,
    output: Annotated[
        Path, Option("--output", "-o", help="The PNG file to save.")
    ] = Path("samples.png"),
    count: Annotated[int, Option(min=1, help="How many samples to draw.")] = 16,
    field: Annotated[Text, Option(help="The image's field.  [default: image]")] = None,
    annotations: Annotated[
        str, Option(help="Whether boxes match photographs 'stored' or 'upright'.")
    ] = "stored",
) -> None:
    """Save a grid of samples from all over the store, with their labels and boxes."""
    grid = draw(
        as_source(store), count, field=field, annotations=cast(Any, annotations)
    )
    grid.save(output)
    print(f"Saved {output}")
