"""Which files make up a split that comes in shards, and whether all are there."""

import collections
import posixpath
import re
from collections.abc import Iterator, Sequence
from typing import Any

from .._core.messages import option, some_of
from ._containers.file import File
from ._download import Download
from ._splits import ALL, OF_SO_MANY, files_by_split
from ._tables.text import as_list, whole_text, yaml_mapping
from ._templates import Template

_NUMBER = re.compile(r"(?=[-0-9]*[a-f])[0-9a-f][-0-9a-f]{7,}|[0-9]+")
_SHARD_WORD = re.compile(r"(?<![a-z])(part|shard|chunk)[-_.]?#", re.IGNORECASE)
_FRONT_MATTER = re.compile(r"\s*---\s*?\n(.*?)\n---", re.DOTALL)


def chosen_shards(download: Download, files: Sequence[File]) -> list[File]:
    """The files of the splits that were asked for, if they are whole sets of shards."""
    declared = _declared(download, files)
    by_split = declared or files_by_split(files)
    chosen = download.choose(by_split)
    for split in chosen if not download.tree.is_named else ():
        _check_counted(download, by_split[split])
        if not declared and download.given.split != ALL:
            _check_marked(download, by_split[split])
    wanted = {file for split in chosen for file in by_split[split]}
    download.account.use(wanted)
    download.account.set_aside(set(files) - wanted)
    return [file for file in files if file in wanted]


def _declared(download: Download, files: Sequence[File]) -> dict[str, list[File]]:
    """The splits in a Hugging Face card. Among configurations, as in `en/train`."""
    cards = [file for file in download.files if file.base == "README.md"]
    if not cards:
        return {}
    card = min(cards, key=lambda file: len(file.name))
    match = _FRONT_MATTER.match(whole_text(card, "latin-1", at_most=1))
    if match is None or "configs" not in match[1]:
        return {}
    text = match[1].encode("latin-1", "replace").decode(errors="replace")
    configs = as_list(yaml_mapping(text, card.where).get("configs"))
    start = card.name.removesuffix(card.base)
    found = {}
    try:
        for config in configs:
            is_default = (
                config.get("default", "").lower() == "true"
                or config["config_name"] == "default"
            )
            name = "" if is_default or len(configs) == 1 else config["config_name"]
            for split, own in _splits_of(config, start, files):
                found[f"{name}/{split}".strip("/")] = own
    except (AttributeError, KeyError, TypeError):
        raise ValueError(
            f"In {card.where}, `configs` is not as Hugging Face has it. Correct it, or "
            "give a pattern of the files."
        ) from None
    return {split: own for split, own in found.items() if own}


def _splits_of(
    config: dict[str, Any], start: str, files: Sequence[File]
) -> Iterator[tuple[str, list[File]]]:
    def matching(patterns: object) -> list[File]:
        folder = posixpath.join(start, config.get("data_dir", ""))
        paths = (
            posixpath.normpath(posixpath.join(folder, x)) for x in as_list(patterns)
        )
        templates = list(map(Template, paths))
        return [x for x in files if any(t.match(x.name) is not None for t in templates)]

    entries = as_list(config.get("data_files"))
    if not entries:
        if inside := matching("**"):
            yield from files_by_split(inside).items()
    elif isinstance(entries[0], str):
        yield "train", matching(entries)
    else:
        yield from ((str(x["split"]), matching(x["path"])) for x in entries)


def _check_counted(download: Download, files: Sequence[File]) -> None:
    """Shards that say how many they are, as `train-00000-of-00002` does."""
    series = collections.defaultdict(list)
    for file in files:
        if match := OF_SO_MANY.fullmatch(file.name):
            series[match[1]].append((int(match[3]), int(match[2]), file))
    for own in series.values():
        exports = {total: file.name for total, _, file in own}
        total, _, first = own[0]
        if len(exports) > 1 or len({number for _, number, _ in own}) < len(own):
            names = some_of(
                list(exports.values())
                if len(exports) > 1
                else [x.name for *_, x in own]
            )
            raise ValueError(
                f"{download.where} holds shards of several exports: {names}. Remove "
                "the stale ones, or give a pattern of those that you mean."
            )
        if len(own) < total:
            raise _incomplete(download, first, f"{total - len(own):,} of the {total:,}")


def _check_marked(download: Download, files: Sequence[File]) -> None:
    """Files that only differ in a number may be separate series, or years."""
    patterns = {_pattern(file): file for file in files}
    first = files[0]
    if len(patterns) == 1:
        (pattern,) = patterns
        numbers = zip(*(_NUMBER.findall(file.name) for file in files), strict=False)
        varying = [own for own in numbers if len(set(own)) > 1]
        has_ids = not all(number.isdigit() for own in varying for number in own)
        if (
            len(files) == 1
            or has_ids
            or "=#" in pattern
            or OF_SO_MANY.fullmatch(first.name)
        ):
            return
        counted = sorted(map(int, varying[-1]))
        if counted[0] == 0 or _SHARD_WORD.search(pattern):
            lacking = counted[-1] + 1 - min(counted[0], 1) - len(counted)
            # Spark leaves out its empty parts, and names the job in each.
            is_spark_s = not all(map(str.isdigit, _NUMBER.findall(first.base)))
            if lacking > 0 and len(varying) == 1 and not is_spark_s:
                raise _incomplete(download, first, f"{lacking:,} of the")
            return
    names = [file.name for file in (patterns.values() if len(patterns) > 1 else files)]
    raise ValueError(
        f"{download.where} holds files that may not belong together: {some_of(names)}. "
        f"Give the path of one, as in {first.where}. To merge them and lose what their "
        f"paths say, give a pattern or pass {option('split', ALL)}."
    )


def _pattern(file: File) -> str:
    """A path without what may differ between shards."""
    *folders, base = file.name.split("/")
    pattern = []
    for folder in folders:
        if "=" in folder and file.suffix == ".parquet":
            pattern.append(folder.partition("=")[0] + "=#")  # it becomes a column
            base = "#"
        elif "=" in folder or folder.isdigit():
            pattern.append(folder)  # it says something of the rows
        else:
            pattern.append(_NUMBER.sub("#", folder))
    return "/".join([*pattern, _NUMBER.sub("#", base)])


def _incomplete(download: Download, example: File, how_many: str) -> ValueError:
    return ValueError(
        f"{download.where} lacks {how_many} shards that {some_of([example.name])} is "
        "one of. Download the rest. To read only these, give a pattern of their names."
    )
