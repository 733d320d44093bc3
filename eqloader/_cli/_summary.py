"""What `eqloader info` says of a store."""

import collections
from pathlib import Path
from typing import Any

import numpy as np

from .._core.fields import (
    Fields,
)
from .._sources.store.reader import Store, type_of

_CLASSES_SHOWN = 20
_CHUNK = 1 << 20


def summarise(store: Store) -> dict[str, Any]:
    """The `--json` output."""
    fields = {}
    for name, entry in store._entries().items():
        numeric = entry["kind"] in ("fixed", "ragged")
        arrays = entry["arrays"].values()
        fields[name] = {
            "type": type_of(entry),
            "dtype": entry["arrays"]["values"]["dtype"] if numeric else entry["kind"],
            "shape": entry["shape"],
            "bytes": sum(
                int(np.prod(a["shape"])) * np.dtype(a["dtype"]).itemsize for a in arrays
            ),
        }
    return {
        "length": len(store),
        "bytes": sum(field["bytes"] for field in fields.values()),
        "fields": fields,
        "classes": _class_counts(store),
        "metadata": store.metadata,
    }


def _class_counts(store: Store) -> list[dict[str, Any]] | None:
    labels = dict(Fields.of(store._tree).items()).get("label")
    if (
        not isinstance(labels, np.ndarray)
        or labels.ndim > 1
        or labels.dtype.kind not in "biu"
    ):
        return None
    names = dict(enumerate(store.classes or ()))
    counts = collections.Counter(dict.fromkeys(names, 0))
    for first in range(0, len(labels), _CHUNK):
        values, found = np.unique(labels[first : first + _CHUNK], return_counts=True)
        counts.update(dict(zip(values.tolist(), found.tolist(), strict=True)))
    return [
        {"label": int(label), "name": names.get(label), "count": counts[label]}
        for label in sorted(counts)
    ]


def as_text(summary: dict[str, Any], path: Path) -> str:
    lines = [
        f"{path}: {summary['length']:,} samples, {_size(summary['bytes'])}",
        "fields",
    ]
    fields = summary["fields"].items()
    lines += _aligned(
        [(n or "(sample)", f["type"], _size(f["bytes"])) for n, f in fields]
    )
    if classes := summary["classes"]:
        counts = [entry["count"] for entry in classes]
        low, high = min(counts), max(counts)
        each = f"{low:,}" if low == high else f"{low:,} to {high:,}"
        lines.append(
            f"classes: {len(counts):,}, of {each} sample{'s' * (high != 1)} each"
        )
        shown = classes if len(classes) <= _CLASSES_SHOWN else classes[:5]
        lines += _aligned(
            [(c["name"] or str(c["label"]), f"{c['count']:,}") for c in shown]
        )
        if len(shown) < len(counts):
            lines.append("  ... (`eqloader info --json` lists them all)")
    if count := summary["metadata"].get("passed_over"):
        lines.append(f"files passed over: {count}")
    return "\n".join(lines)


def _aligned(rows: list[tuple[str, ...]]) -> list[str]:
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return [
        "  " + "  ".join([*map(str.ljust, row[:-1], widths), row[-1].rjust(widths[-1])])
        for row in rows
    ]


def _size(count: int) -> str:
    power = min((len(str(count)) - 1) // 3, 4)
    return f"{count / 1000**power:.1f} {' kMGT'[power]}B" if power else f"{count} B"
