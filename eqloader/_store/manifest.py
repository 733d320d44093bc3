"""The JSON file that describes a store, and whose presence commits it."""

import hashlib
import json
import math
import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, Literal, NotRequired, TypeAlias, TypedDict, cast, get_args

from jaxtyping import PyTree

from .._core.batch import Padded
from .._core.messages import either, few
from .._sources.meanings import NOTHING, Meaning, Meanings, of_metadata
from .arrays import ArrayEntry

# Objects stand for dicts, arrays for tuples, and each leaf is a field's number.
Structure: TypeAlias = "int | list[Structure] | dict[str, Structure]"
NamedValues = list[tuple[str, Any]]
Kind = Literal["fixed", "ragged", "bytes", "str", "json"]

FORMAT = "eqloader-store"
VERSION = 3  # the newest. A store is written in the oldest version that can hold it.


def split(sample: PyTree) -> tuple[Structure, NamedValues]:
    """A sample's layout, and its fields in the order of their numbers.

    Keys are sorted, so that the order of insertion does not matter.

    Raises:
        ValueError: With a clause that says why no store can hold the sample.
    """
    fields: NamedValues = []
    return _walk(sample, "", fields), fields


def _walk(node: PyTree, prefix: str, fields: NamedValues) -> Structure:
    """The layout of `node`. Its fields are added to `fields`."""
    if isinstance(node, dict):
        if not all(isinstance(key, str) for key in node):
            raise ValueError(f"field names must be strings, not {few(node)}")
        return {
            key: _walk(node[key], f"{prefix}{key}.", fields) for key in sorted(node)
        }
    if isinstance(node, Padded):
        raise ValueError("it is padded. Store the items alone, and pad when loading")
    if isinstance(node, tuple):
        return [_walk(item, f"{prefix}{at}.", fields) for at, item in enumerate(node)]
    fields.append((prefix.removesuffix("."), node))
    return len(fields) - 1


def assemble(layout: Structure, values: Sequence[object]) -> PyTree:
    """The inverse of `split`: the sample that has these values for its fields."""
    if isinstance(layout, dict):
        return {key: assemble(part, values) for key, part in layout.items()}
    if isinstance(layout, list):
        return tuple(assemble(part, values) for part in layout)
    return values[layout]


def flat_kind(layout: Structure) -> type | None:
    """`dict`, `tuple` or, for a bare value, `object`. With nested fields, `None`."""
    if isinstance(layout, int):
        return object
    parts = layout.values() if isinstance(layout, dict) else layout
    if not all(isinstance(part, int) for part in parts):
        return None
    return dict if isinstance(layout, dict) else tuple


KINDS = get_args(Kind)
NUMERIC_KINDS = ("fixed", "ragged")
FILE = "manifest.json"
DATA_FOLDER = re.compile(r"data-[0-9a-f]{16}")
OWN_PREFIX = ".eqloader-"  # of all else that writers put into a store's folder
UNFINISHED = f"{OWN_PREFIX}new"  # it says that no manifest has been committed yet

_MOST_PARTS = 16  # that the manifest describes itself. Indexes describe the others.
_INDEX = "earlier.json"
_FORMAT_ENTRY = re.compile(rb'"format":\s*"%s"' % FORMAT.encode())
_BYTES_SEARCHED = 1 << 16  # the format is the manifest's first entry


class FieldEntry(TypedDict):
    """What the manifest says of one field."""

    kind: Kind
    shape: list[int | None]  # one sample's, with `None` for a side that varies
    arrays: dict[str, ArrayEntry]  # "values", and perhaps "offsets" and "shapes"


class Part(TypedDict):
    """The samples of one write. The parts' fields agree in kind, dtype and shape."""

    length: int
    fields: list[FieldEntry]
    names: FieldEntry | None
    data: str  # the name of the folder that holds the arrays
    page_checksums: NotRequired[bool]  # release 0.1 wrote none


class Index(TypedDict):
    """A file that lists some parts, so that appends need not read and write them."""

    file: str  # its path in the store
    sha256: str
    length: int  # the number of their samples
    data: list[str]  # their folders


class Contents(TypedDict):
    """What the manifest says of the store, besides its format and its checksum."""

    structure: Structure
    earlier: list[Index]
    parts: list[Part]  # those that follow. There is at least one.
    classes: list[str] | None
    metadata: dict[str, Any]
    meanings: dict[str, Any]  # those that the classes and the metadata do not give


class DamagedStoreError(ValueError):
    """A store's files do not match its manifest."""


def damaged(path: Path | str, what: str) -> DamagedStoreError:
    return DamagedStoreError(
        f"The store at {path} is damaged: {what}. Restore it, or write it again."
    )


def is_store(path: Path) -> bool:
    """Whether `path` holds our manifest, of any version and even if it is cut short."""
    try:
        with open(path / FILE, "rb") as file:
            start = file.read(_BYTES_SEARCHED)
    except (FileNotFoundError, NotADirectoryError, IsADirectoryError):
        return False
    return is_manifest(start)


def is_manifest(text: bytes) -> bool:
    return _FORMAT_ENTRY.search(text, 0, _BYTES_SEARCHED) is not None


def may_be_garbled(text: bytes) -> bool:
    """Whether `text` is neither an intact manifest nor some other program's JSON."""
    try:
        found = json.loads(text)
    except ValueError:
        return True
    if not isinstance(found, dict) or not (is_manifest(text) or "structure" in found):
        return False
    return found.pop("sha256", None) != _checksum(found)


def resembles_store(path: Path) -> bool:
    """Whether `path` is a store, or was one before it lost its manifest."""
    if is_store(path):
        return True
    if not path.is_dir():
        return False
    return any(DATA_FOLDER.fullmatch(entry.name) for entry in path.iterdir())


def with_newest_in(
    folder: str, contents: Contents
) -> tuple[Contents, dict[str, bytes]]:
    """The manifest whose last part lies in `folder`, and any file to write there."""
    *others, newest = contents["parts"]
    newest = newest.copy()
    newest["data"] = folder
    contents = contents.copy()
    if len(others) < _MOST_PARTS:
        contents["parts"] = [*others, newest]
        return contents, {}
    text = json.dumps(others).encode()
    index = Index(
        file=f"{folder}/{_INDEX}",
        sha256=hashlib.sha256(text).hexdigest(),
        length=sum(part["length"] for part in others),
        data=[part["data"] for part in others],
    )
    contents["earlier"] = [*contents["earlier"], index]
    contents["parts"] = [newest]
    return contents, {index["file"]: text}


def is_text_of(index: Index, text: bytes) -> bool:
    return hashlib.sha256(text).hexdigest() == index["sha256"]


def decode_index(index: Index, text: bytes, path: Path | str) -> list[Part]:
    """Check and parse the bytes of an index of the store at `path`."""
    if not is_text_of(index, text):
        raise damaged(path, f"{index['file']} does not match its checksum")
    parts = json.loads(text)
    for part in parts:
        _check_part(part, path)
    return parts


def encode(contents: Contents) -> bytes:
    """The bytes of the manifest's file."""
    parts = contents["parts"]
    length = length_of(contents)
    manifest = {"format": FORMAT, "version": VERSION, "length": length, **contents}
    if not contents["meanings"]:
        del manifest["meanings"]
    if not contents["earlier"]:
        del manifest["earlier"]
        manifest["version"] = 2
        if len(parts) == 1:
            del manifest["parts"]
            manifest |= {"version": 1, **parts[0]}
    manifest["sha256"] = _checksum(manifest)
    # Python indents slowly, and a store that has grown will grow again.
    return json.dumps(manifest, indent=1 if manifest["version"] == 1 else None).encode()


def read(path: Path) -> Contents:
    """Read and check the manifest of the store at `path`."""
    _check_is_store(path)
    return decode((path / FILE).read_bytes(), path)


def decode(text: bytes, path: Path | str) -> Contents:
    """Check and parse the bytes of the manifest of the store at `path`."""
    try:
        manifest = json.loads(text)
        version = int(manifest["version"])
    except (ValueError, KeyError, TypeError) as error:
        raise damaged(path, f"{FILE} is truncated or garbled") from error
    if version > VERSION:
        raise ValueError(
            f"The store at {path} has format version {version}, and this eqloader "
            f"reads versions up to {VERSION}. Upgrade eqloader."
        )
    checksum = manifest.pop("sha256", None)
    if checksum != _checksum(manifest):
        raise damaged(path, f"{FILE} does not match its checksum")
    if version < 1:
        raise damaged(path, f"there is no format version {version}")
    if version == 1:
        keys = [key for key in Part.__annotations__ if key in manifest]
        manifest["parts"] = [{key: manifest[key] for key in keys}]
    manifest.setdefault("meanings", {})
    if version < 3:
        manifest["earlier"] = []
    for index in manifest["earlier"]:
        _check_folder(index["file"].removesuffix(f"/{_INDEX}"), path)
    for part in manifest["parts"]:
        _check_part(part, path)
    return cast(Contents, {key: manifest[key] for key in Contents.__annotations__})


def meanings_of(contents: Contents) -> Meanings:
    own = {name: Meaning.of_json(m) for name, m in contents["meanings"].items()}
    found = of_metadata(contents["metadata"], contents["classes"]) | own
    return {name: meaning for name, meaning in found.items() if meaning != NOTHING}


def length_of(contents: Contents) -> int:
    return sum(own["length"] for own in [*contents["earlier"], *contents["parts"]])


def data_folders(contents: Contents) -> list[str]:
    earlier = [folder for index in contents["earlier"] for folder in index["data"]]
    return earlier + [part["data"] for part in contents["parts"]]


def _check_folder(name: str, path: Path | str) -> None:
    if not DATA_FOLDER.fullmatch(name):
        raise damaged(path, f"{FILE} points outside the store")


def _check_part(part: Part, path: Path | str) -> None:
    _check_folder(part["data"], path)
    for entry in [*part["fields"], part["names"]]:
        if entry and entry["kind"] not in KINDS:
            raise ValueError(
                f"The store at {path} has a field of the kind {entry['kind']!r}, which "
                "this eqloader does not know. Upgrade eqloader."
            )


def _check_is_store(path: Path) -> None:
    pack = either(python="`formats.pack(source, dest)`", command="`eqloader pack`")
    # The mark goes only after the manifest has come, so it is looked for first.
    is_unfinished = not path.exists() or (path / UNFINISHED).exists()
    if is_store(path):
        return
    if is_unfinished:
        raise FileNotFoundError(
            f"There is no store at {path}. Check the path, or make one with "
            f"`eql.write_store` or {pack}."
        )
    if resembles_store(path):
        if is_store(path):  # a first writer has just come and gone
            return
        raise damaged(path, f"{FILE} is missing or unreadable")
    raise ValueError(
        f"{path} is not a store: it has no eqloader {FILE}. Use it in place with "
        f"`eql.as_source`, or convert it with {pack}."
    )


def _checksum(manifest: Mapping[str, object]) -> str:
    canonical = json.dumps(manifest, sort_keys=True, separators=(",", ":"))
    return hashlib.sha256(canonical.encode()).hexdigest()


def describe_type(entry: FieldEntry) -> str:
    """A field's type for people to read, such as `float32[?,4]`."""
    if entry["kind"] not in NUMERIC_KINDS:
        return entry["kind"]
    dtype = entry["arrays"]["values"]["dtype"]
    if not entry["shape"]:
        return dtype
    sides = ["?" if side is None else str(side) for side in entry["shape"]]
    return f"{dtype}[{','.join(sides)}]"


def check_metadata(value: object, where: str = "metadata") -> None:
    """Raise unless JSON gives `value` back, apart from tuples becoming lists."""
    if isinstance(value, dict) and all(isinstance(key, str) for key in value):
        for key, item in value.items():
            check_metadata(item, f"{where}[{key!r}]")
    elif isinstance(value, list | tuple):
        for number, item in enumerate(value):
            check_metadata(item, f"{where}[{number}]")
    elif isinstance(value, float) and not math.isfinite(value):
        raise ValueError(
            f"`{where}` is {value}, which JSON cannot hold. Use None, or a string."
        )
    elif not isinstance(value, str | int | float | None):
        raise TypeError(
            f"`{where}` is {value!r}, which JSON cannot hold. Use dicts with string "
            "keys, lists, strings and Python numbers; `.tolist()` converts NumPy's."
        )
