"""What shows that a layout was guessed wrongly, and which options may suit better."""

import collections
import itertools
import posixpath
import re
from collections.abc import Collection, Iterator, Mapping, Sequence
from typing import NamedTuple

from .._core.messages import some_of
from .._sources.file_kinds import (
    DATA_SUFFIXES,
    clip_kind,
    is_clutter,
    is_document,
    suffix_of,
)
from ._containers.file import File
from ._download import Download
from ._images import header_of, may_be_a_map
from ._names import endings
from ._splits import NO_SPLIT, InnerPaths, may_annotate, split_kind, top_folders
from ._tables.text import whole_text
from ._templates import templates_of

_ENDING = re.compile(r"[-_. ](?=[^\W\d])|(?<=[0-9])(?=x[0-9]+$)")  # _mask, or x4
_NUMBERED = re.compile(r"(\D*)([0-9]{1,9})\)?")
_WORD = re.compile(r"""[^\s,;"'<>|]+""")
_TEXT = (".txt", ".lst", ".csv", ".tsv", ".json", ".jsonl", ".ndjson", ".xml")
_MAX_OPENED = 50  # text files, to look for the samples' names
_MAX_COUNTED = 4096  # names, to find their usual endings
_MAX_ENDINGS = 16
_ARRAYS = (".mat", ".h5", ".hdf5", ".npy", ".npz", ".pkl", ".pickle", ".pt")
_FEW = 4  # files of another kind, which may be about the data
_SHORT_STEM = 3  # characters, which any text may hold

# The images of one folder whose names have one ending, by the rest of their stems.
_Series = dict[str, str]


class Evidence(NamedTuple):
    """A clause that says what is amiss, and options that are worth a try."""

    cause: str
    proposals: Sequence[Mapping[str, object]] = ()


def against_bare_images(download: Download) -> Evidence | None:
    """For images that were read with at most their folders' classes."""
    for split in download.likely_splits():
        if evidence := against_folders(download, split):
            return evidence
    for folder, split in itertools.permutations(download.account.splits, 2):
        if may_annotate(folder, split):
            return Evidence(f"{folder!r} may hold the maps of {split!r}")
    if evidence := against_passing_over(download):
        return evidence
    left = download.account.passed_over(download.with_suffix(*_ARRAYS))
    if left and len({posixpath.dirname(x.name) for x in download.account.samples}) == 1:
        names = some_of([file.name for file in left])
        return Evidence(f"that passes over {names}, which may hold the labels")
    return None


def against_folders(download: Download, split: str) -> Evidence | None:
    """Whether a split's images are not each a sample, of its top folder's class."""
    if split not in download.evidence:
        inner = download.filed[split]
        found = _of_pairs(download, split, inner)
        if found is None and download.given.classes is None:
            found = _of_nesting(split, inner, download.field)
        download.evidence[split] = found
    return download.evidence[split]


def _of_pairs(download: Download, split: str, inner: InnerPaths) -> Evidence | None:
    """Most images have a partner: in another folder, or with another ending."""
    all_series = _series(inner)
    ways = [_alike(all_series, inner, by_class) for by_class in (True, False)]
    groups = max(ways, key=_count)
    if 2 * _count(groups) <= len(inner) or _may_be_classes(download, groups[0]):
        return None

    def rank(series: _Series) -> tuple[bool, int]:
        """Photographs come first, and maps last."""
        example = download.images[series[min(series)]]
        return may_be_a_map(example), -example.byte_count()

    order = sorted(range(len(groups[0])), key=lambda at: rank(groups[0][at]))
    ordered = [[own[at] for at in order] for own in groups if len(own) == len(order)]
    ids = [stem for own in ordered for stem in own[0]]
    first, last = (
        [own[at][stem] for own in ordered for stem in own[0]] for at in (0, -1)
    )
    has_maps = rank(ordered[0][-1])[0] > rank(ordered[0][0])[0]
    field = "segments" if has_maps else "target"
    proposal = _proposal(download, split, ids, {download.field: first, field: last})
    examples = [first[0], *(series[ids[0]] for series in ordered[0][:0:-1])]
    cause = (
        f"{some_of(examples)} and their like belong together by their "
        "stems, as an image and its map do"
    )
    return Evidence(cause, [proposal])


def _alike(
    all_series: list[_Series], inner: InnerPaths, by_class: bool
) -> list[list[_Series]]:
    """The groups of series with the same stems: within a top folder, or anywhere."""
    alike = collections.defaultdict(list)
    for series in all_series:
        top = inner[next(iter(series.values()))].partition("/")[0]
        alike[by_class and top, frozenset(series)].append(series)
    return [own for own in alike.values() if len(own) > 1]


def _count(groups: list[list[_Series]]) -> int:
    return sum(len(series) for own in groups for series in own)


def _series(inner: InnerPaths) -> list[_Series]:
    stems = {path: _stem(path) for path in inner}
    step = len(stems) // _MAX_COUNTED + 1
    counts = collections.Counter(
        stem[start.start() :]
        for stem in itertools.islice(stems.values(), 0, None, step + 1 - step % 2)
        for start in _ENDING.finditer(stem)
        if start.start() > 0
    )
    usual = sorted(counts, key=lambda x: (-counts[x], -len(x)))[:_MAX_ENDINGS]
    # With few images, a part of one's own name would pass for an ending.
    usual = tuple(x for x in usual if counts[x] > 1 or len(stems) <= _FEW)
    found = collections.defaultdict(dict)
    for path, stem in stems.items():
        ending = next(filter(stem.endswith, usual)) if stem.endswith(usual) else ""
        kind = path.rpartition("/")[0], ending
        stem = stem.removesuffix(ending)
        if stem in found[kind]:
            kind += (suffix_of(path),)
        found[kind][stem] = path
    return list(found.values())


def _may_be_classes(download: Download, group: list[_Series]) -> bool:
    """Each class may count its images from 0 or 1, and may end them in its name."""
    first, second, *others = group
    stem = next(iter(first))
    paths = first[stem], second[stem]
    if len(set(map(posixpath.dirname, paths))) == 1:
        return False
    if len({_stem(path) == stem for path in paths}) > 1:
        return False
    if not others and len({may_be_a_map(download.images[x]) for x in paths}) > 1:
        return False
    pairs = ((first[x], second[x]) for x in itertools.islice(first, _FEW))
    if len(first) > 1 and all(_is_scaled(download, pair) for pair in pairs):
        return False
    matches = [match for match in map(_NUMBERED.fullmatch, first) if match]
    if len(matches) < len(first) or len({match[1] for match in matches}) > 1:
        return len(first) == 1
    numbers = [int(match[2]) for match in matches]
    return len(first) == 1 or (min(numbers) <= 1 and max(numbers) <= 2 * len(first))


def _is_scaled(download: Download, paths: Sequence[str]) -> bool:
    """Whether one image is a whole number of times as large as the other."""
    headers = (header_of(download.images[path]) for path in paths)
    small, large = sorted((0, 0) if x is None else x.stored for x in headers)
    factor = large[0] // max(small[0], 1)
    return factor > 1 and (large[0] // factor, large[1] // factor) == small


def _of_nesting(split: str, inner: InnerPaths, field: str) -> Evidence | None:
    """Most images lie in top folders that hold several folders, and nothing else."""
    if 2 * sum(rest.count("/") > 1 for rest in inner.values()) <= len(inner):
        return None
    folders = top_folders(inner)
    nested = {
        name: own
        for name, own in folders.items()
        if all("/" in rest for rest in own.values()) and len(top_folders(own)) > 1
    }
    if 2 * sum(map(len, nested.values())) <= len(inner):
        return None
    name, own = next(iter(nested.items()))
    path, rest = next(iter(own.items()))
    cause = (
        f"folders such as {some_of([name])} hold only folders, such as "
        f"{some_of(list(top_folders(own)))}, which may be the classes"
    )
    if len(nested) == 1 or any(map(split_kind, folders)):
        return Evidence(f"{cause}. For those, give the path of one top folder")
    inside = {posixpath.dirname(rest) for rest in inner.values()}
    if len({x.split("/")[1] for x in inside if x.count("/") == 1}) < len(inside):
        return Evidence(cause)  # a template would lose some, or give two one class
    start = [
        "{split}" if x == split else x for x in path.split("/")[: -1 - rest.count("/")]
    ]
    start[len(start) - 1 - start[::-1].index(name)] = "*"
    template = "/".join([*start, "{label}", "*"])
    return Evidence(cause, [{"files": {field: template}}])


def against_passing_over(download: Download) -> Evidence | None:
    """Whether files that are not read say something of the samples, or are some."""
    account = download.account
    left = [
        file
        for file in account.passed_over(download.files)
        if not is_clutter(file.name) and not is_document(file.name)
    ]
    if not left:
        return None
    chosen = [download.lists.get(split) for split in account.splits]
    if lists := [file.name for file in left if file in chosen]:
        cause = f"that passes over the labels in {some_of(lists)}"
        return Evidence(cause, [{"labels": name} for name in lists])
    if account.samples:
        found = _of_stems(download, left) or _of_mentions(download, left)
        if found is not None:
            return found

    others = {
        x for split in account.other_splits for x in download.filed.get(split, ())
    }
    images = (
        {download.images[x] for x in download.images.keys() - others}
        if account.samples
        else set()
    )
    suffixes = set() if account.samples else {file.suffix for file in account.used}
    alike = [x for x in left if x in images or x.suffix in suffixes]
    if alike:
        names = some_of([file.name for file in alike])
        return Evidence(f"that passes over {names}, of the same kind as the samples")
    counts = collections.Counter(x.suffix for x in left if x.suffix in DATA_SUFFIXES)
    del counts[".ninja"]  # a store was packed here
    for suffix, count in counts.most_common(1):
        if count > max(len(account.used), _FEW):
            own = [file.name for file in left if file.suffix == suffix]
            return Evidence(
                f"that passes over most of its data: {some_of(own)}",
                [{"files": {clip_kind(own[0]) or suffix[1:]: f"**/*{suffix}"}}],
            )
    return None


def _of_stems(download: Download, left: Sequence[File]) -> Evidence | None:
    samples = {_stem(file.name): file for file in download.account.samples}
    beside = {file.name.rpartition(".")[0]: file for file in download.account.samples}
    partners = collections.defaultdict(dict)  # for each suffix, those of each sample
    splits = download.account.splits
    others = {
        name
        for folder, inner in download.filed.items()
        if folder and not any(folder == x or may_annotate(folder, x) for x in splits)
        for name in inner
    }
    for file in (x for x in left if x.name not in others or len(download.filed) == 1):
        stem = _stem(file.name)
        starts = [stem, *(stem[: x.start()] for x in _ENDING.finditer(stem))]
        sample = beside.get(file.name.rpartition(".")[0])
        sample = sample or next(filter(None, map(samples.get, starts)), None)
        if sample is not None:
            partners[file.suffix][sample.name] = file.name
    if not partners:
        return None
    suffix, pairs = max(partners.items(), key=lambda item: len(item[1]))
    example = next(iter(pairs.values()))
    field = (
        {".txt": "text", "": "other"}.get(suffix) or clip_kind(example) or suffix[1:]
    )
    if example in download.images:
        field = "segments" if may_be_a_map(download.images[example]) else "target"
    paths = {download.field: list(pairs), field: list(pairs.values())}
    split = next(iter(download.account.splits), NO_SPLIT)
    proposals = [_proposal(download, split, list(map(_stem, pairs)), paths)]
    if suffix == ".xml":
        proposals.insert(0, {"layout": "voc-detection"})
    names = some_of(list(pairs.values()))
    return Evidence(f"that passes over {names}, named after the samples", proposals)


def _of_mentions(download: Download, left: Sequence[File]) -> Evidence | None:
    texts = [file for file in left if file.suffix in _TEXT][:_MAX_OPENED]
    if not texts:
        return None
    samples = download.account.samples
    folders = {part for x in samples for part in x.name.split("/")[:-1]}
    names = {file.base for file in samples}
    names |= {x for x in map(_stem, names) if len(x) > _SHORT_STEM and not x.isdigit()}
    names |= {"/".join(x.name.rpartition(".")[0].split("/")[-2:]) for x in samples}
    names = {name for name in names - folders if not name.isdigit()}
    found = [
        x
        for x in texts
        if len(set(_named_in(x, download, names))) >= min(len(samples), 2)
    ]
    if not found:
        return None
    listed = some_of([file.name for file in found])
    proposals = [{"labels": file.name} for file in found[:_FEW]]
    return Evidence(
        f"that passes over {listed}, where the samples are named", proposals
    )


def _named_in(file: File, download: Download, names: Collection[str]) -> Iterator[str]:
    """The words near a file's start that are among `names`, or end in one."""
    try:
        text = whole_text(file, download.given.encoding or "latin-1", at_most=1)
    except ValueError:
        return
    for word in _WORD.findall(text.replace("\\", "/")):
        if any(ending in names for ending in endings(word[-512:])):
            yield word


def _proposal(
    download: Download, split: str, ids: Sequence[str], paths: Mapping[str, list[str]]
) -> dict[str, object]:
    inner = download.filed.get(split) or download.filed.get(NO_SPLIT, {})
    known = {"split": [split] * len(ids)}
    tops = [
        inner.get(path, "").rpartition("/")[0].partition("/")[0]
        for path in paths[download.field]
    ]
    if len(set(tops)) > 1:
        known["label"] = tops
    return {"files": templates_of(paths, ids, known)}


def _stem(path: str) -> str:
    base = path.rpartition("/")[2]
    return base.rpartition(".")[0] or base
