"""Templates of paths, such as `"{split}/images/{id}.jpg"`."""

import collections
import re
from collections.abc import Mapping, Sequence

from .._sources.file_kinds import composed

_TOKEN = re.compile(r"\{[^\W\d]\w*\}|\*\*/?|\[0-9\]|.", re.DOTALL)
_WILDCARDS = {"**/": "(?:[^/]+/)*", "**": ".*", "*": "[^/]*", "?": "[^/]"}
_WILDCARDS["[0-9]"] = "[0-9]"
_MAX_WRAPPING = 3  # folders


class Template:
    """A path with placeholders and wildcards. It matches in any letter case.

    Attributes:
        placeholders: Their names.
        wildcards: Names for those, which count them from 0.
        literals: The number of its other characters.
    """

    def __init__(self, text: str) -> None:
        self.text = text
        self.placeholders: list[str] = []
        self.wildcards: list[str] = []
        self.literals = 0
        tokens = _TOKEN.findall(composed(text).removeprefix("./"))
        self._pattern = re.compile("".join(map(self._translated, tokens)), re.I | re.S)

    def _translated(self, token: str) -> str:
        if token in _WILDCARDS:
            self.wildcards.append(f"_{len(self.wildcards)}")
            return f"(?P<{self.wildcards[-1]}>{_WILDCARDS[token]})"
        if len(token) == 1:
            self.literals += 1
            return re.escape(token)
        name = token[1:-1].lower()
        if name in self.placeholders:
            return f"(?P={name})"
        self.placeholders.append(name)
        return f"(?P<{name}>[^/]+)"

    def match(self, path: str) -> dict[str, str] | None:
        """The value of each placeholder and wildcard, if the path fits."""
        match = self._pattern.fullmatch(composed(path))
        return None if match is None else match.groupdict()

    def matches(self, paths: Sequence[str]) -> dict[str, dict[str, dict[str, str]]]:
        """Those that fit, by the folders that wrap them, which are as few as can be."""
        found = collections.defaultdict(dict)
        for depth in range(_MAX_WRAPPING + 1):
            for path in paths:
                *wrapping, rest = path.split("/", depth)
                if len(wrapping) == depth and (values := self.match(rest)) is not None:
                    found["/".join(wrapping)][path] = values
            if found:
                break
        return dict(found)


def templates_of(
    paths: Mapping[str, Sequence[str]],
    ids: Sequence[str],
    known: Mapping[str, Sequence[str]],
) -> dict[str, str]:
    """A template for each field that its paths would fit.

    Args:
        paths: For each field, that of every sample.
        ids: What the names of each sample's files start with.
        known: For some placeholders, every sample's value.
    """
    names = {tuple(values): name for name, values in known.items()}

    def folder(values: tuple[str, ...]) -> str:
        if values not in names and len(set(values)) == 1:
            return values[0]
        others = len(names) - len(known)
        return "{" + names.setdefault(values, f"folder{others or ''}") + "}"

    templates = {}
    for field, own in paths.items():
        parts = [path.split("/") for path in own]
        endings = {x[-1][len(start) :] for x, start in zip(parts, ids, strict=True)}
        ending = min(endings)
        if len(endings) > 1:  # their suffixes may differ
            ending = ending.rpartition(".")[0] + ".*"
        levels = list(zip(*(x[:-1] for x in parts), strict=False))
        deeper = ["**"] * (len(set(map(len, parts))) > 1)
        templates[field] = "/".join([*map(folder, levels), *deeper, "{id}" + ending])
    return templates
