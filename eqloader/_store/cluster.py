"""Writing a store's parts in an executor's workers, and committing them together.

A worker puts its part into the store under a name of its own, and adds a receipt last.
So a task may run twice, or outlive its caller: a part counts only once it is named.
"""

import contextlib
import io
import json
import math
import pickle
import secrets
import shutil
import tempfile
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import Executor, as_completed
from pathlib import Path
from typing import NamedTuple, TypedDict

import jax
import numpy as np
from jaxtyping import PyTree
from tqdm import tqdm

from .._core.fields import Fields, describe
from .._core.pool import even_parts
from .._core.skip import Skipped
from .._sources import columns
from .._sources.base import Source
from .._sources.fingerprints import digest
from .._workers.pickling import write_job
from . import appending, manifest
from .appending import Description, Found
from .arrays import sync_folder, write_durably
from .commit import Draft, commit_in_place
from .feed import items_of, prepared
from .fields import PALETTES, is_all_blank
from .manifest import NUMERIC_KINDS, Contents, FieldEntry, Part, Structure
from .places import LocalPlace, Place
from .stored import copying
from .table import Like, TableWriter

_RECEIPT = "receipt.json"
_LEAST_PARTS = 8
_MOST_PARTS = 4096
_MOST_SENT = 1 << 31  # bytes of the job, over all its tasks


class Job(NamedTuple):
    """What every task gets. `first` is the length of the store that it adds to."""

    place: Place
    source: Source
    preprocess: Callable[..., PyTree] | None
    first: int


class Receipt(TypedDict):
    """What became of some samples."""

    write: str  # it tells this write from any other
    rows: list[int]
    ends: str  # a digest of the first and the last sample
    structure: Structure
    part: Part | None  # unless every sample was skipped
    found: Found
    skipped: list[tuple[int, str]]


class Task(NamedTuple):
    job: bytes
    write: str
    rows: range
    names: Sequence[str] | None
    like: Like | None
    earlier: Sequence[Receipt]  # of these rows, from a run that was killed
    nonce: str  # Dask would give a like task's old result


def write_in_parts(
    job: Job,
    names: Iterable[str] | None,
    draft: Draft,
    found: bytes | None,
    earlier: Contents | None,
    description: Description,
    executor: Executor,
    resume: bool,
) -> tuple[Contents, dict[int, Skipped]]:
    """Write and commit. `found` is the manifest that is to be replaced."""
    length = len(job.source)
    if length == 0:
        raise ValueError("There are no samples to store.")
    count = min(max(math.isqrt(length) // 8, _LEAST_PARTS), _MOST_PARTS)
    ranges = [range(length)[own] for own in even_parts(length, count)]
    pickled = _pickled(job, len(ranges))
    given = None if names is None or names is job.source.names else list(names)
    if given is not None and len(given) != length:
        raise ValueError(f"There are {len(given):,} `names` for {length:,} samples.")
    form = list(Receipt.__annotations__)  # another release's receipts may differ
    write = digest([form, found, length, _version(job.source), names is None, given])
    kept = _receipts(job.place, draft, write) if resume else []
    if found is None:
        draft.mark()

    def task(rows: range, like: Like | None) -> Task:
        own = given[rows.start : rows.stop] if given else None if names is None else []
        same = [x for x in kept if x["rows"] == [rows.start, rows.stop]]
        return Task(pickled, write, rows, own, like, same, secrets.token_hex(8))

    like = Like.of(earlier)
    if like is None:
        like = executor.submit(_first_fields, task(range(length), None)).result()
    with tqdm(desc="Writing", total=length, unit=" samples", disable=None) as bar:
        receipts = _run([task(rows, like) for rows in ranges], executor, bar)
        # A field that varies in one part has to be ragged in all.
        like = Like.of(earlier) or _common(receipts)
        again = [at for at, own in enumerate(receipts) if not _fits(own, like)]
        bar.total += sum(len(ranges[at]) for at in again)
        remade = _run([task(ranges[at], like) for at in again], executor, bar)
    for at, receipt in zip(again, remade, strict=True):
        receipts[at] = receipt
    contents = _contents(receipts, like.structure, earlier, description)
    commit_in_place(draft, found, contents)
    skipped = {at: Skipped(why) for own in receipts for at, why in own["skipped"]}
    return contents, skipped


def _version(source: Source) -> object:
    """What changes with the dataset: its files' times or, in memory, its bytes."""
    fingerprint = source._fingerprint()
    if fingerprint.version is not None:
        return fingerprint
    file = io.BytesIO()
    write_job(source, file, lambda buffer: True)
    return digest([np.frombuffer(file.getbuffer(), np.uint8)])


def _pickled(job: Job, tasks: int) -> bytes:
    file = io.BytesIO()
    write_job((jax.enable_x64.value, job), file, lambda buffer: True)
    if file.tell() * tasks > _MOST_SENT:
        raise ValueError(
            f"The dataset and `preprocess` pickle to {file.tell() / 1e6:,.0f} MB, "
            f"which each of {tasks} tasks would be sent. Have the workers read from "
            "files, or use `processes=`."
        )
    return file.getvalue()


def _run(tasks: Sequence[Task], executor: Executor, bar: tqdm) -> list[Receipt]:
    futures = [executor.submit(_write_part, task) for task in tasks]
    try:
        for future in as_completed(futures):
            bar.update(len(range(*future.result()["rows"])))
    except BaseException as error:
        error.add_note("To keep the parts that are done, write with `resume=True`.")
        for future in futures:
            future.cancel()
        raise
    return [future.result() for future in futures]


def _receipts(place: Place, draft: Draft, write: str) -> list[Receipt]:
    folder = _folder_of(place)
    receipts = []
    for name in filter(manifest.DATA_FOLDER.fullmatch, draft.names()):
        with contextlib.suppress(FileNotFoundError, ValueError):  # it is unfinished
            path = f"{name}/{_RECEIPT}"
            if folder is not None:
                receipts.append(json.loads((folder / path).read_bytes()))
            elif not isinstance(place, LocalPlace):
                receipts.append(json.loads(place.server.read(path)))
    return [own for own in receipts if own["write"] == write]


def _folder_of(place: Place) -> Path | None:
    return place.path if isinstance(place, LocalPlace) else place.server.local_folder


def _common(receipts: Sequence[Receipt]) -> Like:
    """The fields that one process would have arrived at."""
    filled = [(own["structure"], own["part"]) for own in receipts if own["part"]]
    by_field = zip(*(part["fields"] for _, part in filled), strict=True)
    return Like(filled[0][0], list(map(_common_field, by_field)))


def _common_field(entries: Sequence[FieldEntry]) -> FieldEntry:
    """A part that does not suit it gets the error that one process would."""
    filled = [entry for entry in entries if not is_all_blank(entry)] or entries
    common = filled[0].copy()
    if common["kind"] == "str" and any(entry["kind"] == "json" for entry in filled):
        common["kind"] = "json"
    if common["kind"] in NUMERIC_KINDS:
        axes = len(common["shape"])
        shapes = [own["shape"] for own in filled if len(own["shape"]) == axes]
        if len(filled) < len(entries) and axes:
            shapes.append([0, *shapes[0][1:]])
        sides = zip(*shapes, strict=True)
        common["shape"] = [own[0] if len(set(own)) == 1 else None for own in sides]
        common["kind"] = "ragged" if None in common["shape"] else "fixed"
    return common


def _fits(receipt: Receipt, like: Like | None) -> bool:
    part = receipt["part"]
    if part is None or like is None or not like.is_settled:
        return True
    types = [
        list(map(manifest.describe_type, x)) for x in (part["fields"], like.fields)
    ]
    return receipt["structure"] == like.structure and types[0] == types[1]


def _contents(
    receipts: Sequence[Receipt],
    structure: Structure,
    earlier: Contents | None,
    description: Description,
) -> Contents:
    filled = [(own["part"], own["found"]) for own in receipts if own["part"]]
    if not filled:
        raise _all_skipped(Skipped(receipts[0]["skipped"][0][1]))
    first, shown = filled[0]
    for _, found in filled:
        if differing := [n for n in shown | found if shown.get(n) != found.get(n)]:
            name = differing[0]
            if "palette" in (shown | found)[name]:
                raise ValueError(
                    f"The palettes in {describe(name)} differ. {PALETTES}."
                )
            raise ValueError(
                f"The units of time in {describe(name)} differ. Convert every sample "
                "to one dtype."
            )
    contents = appending.grown(earlier, structure, first, description.with_found(shown))
    contents["parts"] += [part for part, _ in filled[1:]]
    return contents


def _all_skipped(first: Skipped) -> ValueError:
    return ValueError(f"Every sample is skipped. {first.message(0)}")


# The workers run what follows.


@contextlib.contextmanager
def _unpickled(task: Task) -> Iterator[Job]:
    _, (x64, job), _ = pickle.loads(task.job)
    with jax.enable_x64(x64), copying():
        yield job


def _first_fields(task: Task) -> Like:
    """Those of the first sample, which decides the dtypes."""
    with _unpickled(task) as job, tempfile.TemporaryDirectory() as folder:
        table = TableWriter(Path(folder), None, None)
        for item in items_of(job.source, job.preprocess, 0, job.first):
            table.add(item)
            if table.length:
                break
        return Like(table.structure, table.finish()["fields"], is_settled=False)


def _write_part(task: Task) -> Receipt:
    rows = task.rows
    with _unpickled(task) as job:
        ends = digest(_sample_facts(job, index) for index in (rows[0], rows[-1]))
        for receipt in task.earlier:
            if receipt["ends"] == ends and _fits(receipt, task.like):
                return receipt
        name = f"data-{secrets.token_hex(8)}"
        with _part_folder(job.place, name) as (folder, finish):
            names = task.names
            if names is not None and not names:
                names = (job.source.names or [])[rows.start : rows.stop]
            table = TableWriter(folder, names, task.like, rows.start)
            for item in items_of(job.source, job.preprocess, 0, job.first, rows):
                table.add(item)
            receipt = Receipt(
                write=task.write,
                rows=[rows.start, rows.stop],
                ends=ends,
                structure=table.structure,
                part={**table.finish(), "data": name} if table.length else None,
                found=table.found,
                skipped=[(at, own.reason) for at, own in table.skipped.items()],
            )
            finish(json.dumps(receipt).encode())
    return receipt


def _sample_facts(job: Job, index: int) -> str:
    """What shows that the data or the code has changed since a part was written."""
    (sample,) = prepared(
        job.source, job.preprocess, 0, job.first, range(index, index + 1)
    )
    fields = Fields.of(columns.plain(sample))
    arrays = (
        isinstance(own, np.ndarray) and own.dtype != object for own in fields.values
    )
    kinds = [
        (x.dtype, x.shape)
        for x, is_array in zip(fields.values, arrays, strict=True)
        if is_array
    ]
    return digest([fields.names, kinds, *fields.values])


@contextlib.contextmanager
def _part_folder(
    place: Place, name: str
) -> Iterator[tuple[Path, Callable[[bytes], None]]]:
    """Where to write a part, and what puts it into the store with its receipt."""
    if (store := _folder_of(place)) is None:
        assert not isinstance(place, LocalPlace)
        with tempfile.TemporaryDirectory(prefix="eqloader-") as temporary:

            def upload(receipt: bytes) -> None:
                place.server.upload(Path(temporary), name)
                place.server.put(f"{name}/{_RECEIPT}", receipt)

            yield Path(temporary), upload
        return
    if not store.is_dir():
        raise FileNotFoundError(
            f"A worker has no folder {store}. Write to a folder that all machines "
            "share, or to a URL."
        )

    def seal(receipt: bytes) -> None:
        sync_folder(store / name)
        write_durably(store / name / _RECEIPT, receipt)
        sync_folder(store / name)
        sync_folder(store)

    (store / name).mkdir()
    try:
        yield store / name, seal
    except BaseException:
        shutil.rmtree(store / name, ignore_errors=True)
        raise
