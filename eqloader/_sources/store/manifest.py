"""The JSON file that describes a store, and whose presence commits it."""

import hashlib
import json
import math
import re
from pathlib import Path
from typing import Any

from ..._core.batch import Padded

FORMAT = "eqloader-store"
VERSION = 1
KINDS = ("fixed", "ragged", "bytes", "str")
FILE = "manifest.json"
DATA_FOLDER = re.compile(r"data-[0-9a-f]{16}")


class DamagedStoreError(ValueError):
    """A store's files do not match its manifest."""


def damaged(path: Path, what: str) -> DamagedStoreError:
    return DamagedStoreError(
        f"The store at {path} is damaged: {what}. Copy it or write it again."
    )


def is_store(path: Path) -> bool:
    """Whether `path` holds our manifest, of any version and even if it is cut short."""
    try:
        with open(path / FILE, "rb") as file:
            start = file.read(1 << 16)
    except (FileNotFoundError, NotADirectoryError, IsADirectoryError):
        return False
    return re.search(rb'"format":\s*"%s"' % FORMAT.encode(), start) is not None


def resembles_store(path: Path) -> bool:
    """Whether `path` is a store, or was one before it lost its manifest."""
    entries = path.iterdir() if path.is_dir() else ()
    return is_store(path) or any(DATA_FOLDER.fullmatch(p.name) for p in entries)


def encode(contents: dict[str, Any]) -> bytes:
    manifest = {"format": FORMAT, "version": VERSION, **contents}
    return json.dumps({**manifest, "sha256": _checksum(manifest)}, indent=1).encode()


def read(path: Path) -> dict[str, Any]:
    if not path.exists():
        raise FileNotFoundError(
            f"There is no store at {path}. Check the path, or make one with "
            "`eql.write_store` or `eqloader pack`."
        )
    if not is_store(path):
        if resembles_store(path):
            raise damaged(path, f"{FILE} is missing or unreadable")
        raise ValueError(
            f"{path} is not a store: it has no eqloader {FILE}. Use it in place with "
            "`eql.as_source`, or convert it with `eqloader pack`."
        )
    try:
        manifest = json.loads((path / FILE).read_bytes())
        version = int(manifest["version"])
    except (ValueError, KeyError, TypeError) as error:
        raise damaged(path, f"{FILE} is truncated or garbled") from error
    if version > VERSION:
        raise ValueError(
            f"The store at {path} has format version {version}, and this eqloader "
            f"reads versions up to {VERSION}. Upgrade eqloader."
        )
    if manifest.pop("sha256", None) != _checksum(manifest):
        raise damaged(path, f"{FILE} does not match its checksum")
    if version < 1:
        raise damaged(path, f"there is no format version {version}")
    if not DATA_FOLDER.fullmatch(manifest["data"]):
        raise damaged(path, f"{FILE} points outside the store")
    for entry in filter(None, [*manifest["fields"], manifest["names"]]):
        if entry["kind"] not in KINDS:
            raise ValueError(
                f"The store at {path} has a field of the kind {entry['kind']!r}, which "
                "this eqloader does not know. Upgrade eqloader."
            )
    return manifest


def _checksum(manifest: dict[str, Any]) -> str:
    canonical = json.dumps(manifest, sort_keys=True, separators=(",", ":"))
    return hashlib.sha256(canonical.encode()).hexdigest()


def split(sample: Any) -> tuple[Any, list[tuple[str, Any]]]:
    """A sample's structure in JSON's terms, and its named fields in that order.

    The structure has a field's number at each leaf, objects for dicts and arrays for
    tuples. Keys are sorted, so that the order of insertion does not matter.
    """
    fields: list[tuple[str, Any]] = []

    def walk(node: Any, prefix: str) -> Any:
        if isinstance(node, dict):
            if not all(isinstance(key, str) for key in node):
                raise ValueError(f"field names must be strings, not {list(node)}")
            return {key: walk(node[key], f"{prefix}{key}.") for key in sorted(node)}
        if isinstance(node, Padded):
            raise ValueError(
                "it is padded. Store the items alone, and pad when loading"
            )
        if isinstance(node, tuple):
            return [walk(item, f"{prefix}{i}.") for i, item in enumerate(node)]
        fields.append((prefix[:-1], node))
        return len(fields) - 1

    return walk(sample, ""), fields


def assemble(structure: Any, fields: list[Any]) -> Any:
    """The inverse of `split`."""
    if isinstance(structure, dict):
        return {key: assemble(part, fields) for key, part in structure.items()}
    if isinstance(structure, list):
        return tuple(assemble(part, fields) for part in structure)
    return fields[structure]


def check_metadata(value: Any, where: str = "metadata") -> None:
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
