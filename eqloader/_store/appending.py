"""What has to hold for new samples to join a store."""

from typing import Any, NamedTuple

from .._core.checks import sample_count
from .._core.fields import Fields, describe
from .._core.messages import few
from .._sources.joining import Scalars, conversions, joined
from .._sources.meanings import NOTHING, Meanings, as_metadata, changed, of_metadata
from . import manifest
from .manifest import Contents, Part, Structure, assemble

REWRITE = "To change that, write `concatenate([store, new])` as a new store"

Found = dict[str, dict[str, Any]]  # for some fields, attributes of their `Meaning`


class Description(NamedTuple):
    """What a write says of its samples, besides their fields.

    Attributes:
        meanings: What their numbers mean.
        metadata: That of a new store.
        given: What the user has given of that.
    """

    meanings: Meanings
    metadata: dict[str, Any]
    given: dict[str, Any]

    def with_found(self, found: Found) -> "Description":
        """The same, with what the values have shown as they were written."""
        meanings, metadata = self.meanings, self.metadata
        for name, attributes in found.items():
            meanings = changed(meanings, name, **attributes)
        if any("unit" in own for own in found.values()):
            metadata = metadata | {"time_units": as_metadata(meanings)["time_units"]}
        return Description(meanings, metadata, self.given)

    def after(self, earlier: Contents | None) -> dict[str, Any]:
        """What the manifest says of all that, once the samples have joined a store."""
        meanings, metadata = self.meanings, self.metadata
        if earlier is not None:
            old = manifest.meanings_of(earlier)
            fields = scalars(earlier)
            meanings = joined(old, meanings, fields)
            if changing := conversions(self.meanings, meanings, fields):
                raise ValueError(
                    "The new samples have other `classes` or categories than the store "
                    f"in {describe(min(changing))}, so one number would mean two "
                    "things. Number them as the store does, or write them as a store "
                    "of their own and append that."
                )
            metadata = earlier["metadata"] | self.given
            before = as_metadata(old)
            for key, value in as_metadata(meanings).items():
                if key in self.given or value != before.get(key):
                    metadata[key] = value
        classes = meanings.get("", NOTHING).classes
        evident = of_metadata(metadata, classes)
        meanings = dict.fromkeys(evident, NOTHING) | dict(meanings)
        return {
            "classes": None if classes is None else list(classes),
            "metadata": metadata,
            "meanings": {
                n: m.as_json() for n, m in meanings.items() if m != evident.get(n)
            },
        }


def scalars(contents: Contents) -> Scalars:
    entries = contents["parts"][-1]["fields"]
    flags = [not entry["shape"] for entry in entries]
    return dict(Fields.of(assemble(contents["structure"], flags)).items())


def grown(
    earlier: Contents | None, structure: Structure, part: Part, description: Description
) -> Contents:
    """The manifest of a store with one more part.

    Raises:
        ValueError: If the part does not fit.
    """
    contents = Contents(
        structure=structure, earlier=[], parts=[part], **description.after(earlier)
    )
    if earlier is not None:
        types = _types(earlier["parts"][-1])
        if (structure, _types(part)) != (earlier["structure"], types):
            raise ValueError(
                f"its fields are {few(types)}, and ours {few(_types(part))}"
            )
        contents["earlier"] = earlier["earlier"]
        contents["parts"] = [*earlier["parts"], part]
    sample_count("The store", manifest.length_of(contents))
    return contents


def _types(part: Part) -> list[str]:
    types = list(map(manifest.describe_type, part["fields"]))
    return types if part["names"] is None else [*types, "names"]


def has_names(earlier: Contents, are_given: bool, are_known: bool) -> bool:
    """Whether the new samples get names. Either all a store's have them, or none."""
    if earlier["parts"][0]["names"] is None:
        if are_given:
            raise ValueError("The store has no `names`, so leave them out.")
        return False
    if not are_known:
        raise ValueError("The store has `names`, so pass those of the new samples too.")
    return True
