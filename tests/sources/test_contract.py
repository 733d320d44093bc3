"""Every view, alone and nested, over every kind of source, keeps every property.

Each view is paired with what it should do to a plain list. To check a new view, add it
to `SAME_FIELDS` or `NEW_FIELDS`, and to check a new source, add it to `SOURCES`.
"""

import dataclasses
import itertools
import os
import pickle
import shutil
import sys

import datasets
import h5py
import jax
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
import zarr
from pyarrow import parquet

import eqloader as eql
from eqloader._core.fields import UNKNOWN_TYPE, Fields
from eqloader._core.pool import SERIAL
from eqloader._sources.base import Request
from eqloader._sources.meanings import Meaning
from eqloader._sources.view import Route, View

COUNT = 12
CLASSES = ["cat", "dog", "eel"]
SECONDS = Meaning(unit="s")


def samples_of(is_ragged, count=COUNT):
    return [
        {
            "label": np.int64(n % 3),
            "tokens": 100 * n + np.arange(2 + n % 4 if is_ragged else 4),
        }
        for n in range(count)
    ]


def columns_of(samples):
    return {name: [sample[name] for sample in samples] for name in samples[0]}


class Dataset:
    """A user's own class."""

    def __init__(self, samples):
        self.samples = samples

    def __len__(self):
        return len(self.samples)

    def __getitem__(self, index):
        return self.samples[index]


def appended(samples, path, web):
    for first in range(0, len(samples), 5):
        eql.write_store(path, samples[first : first + 5], append=True)
    return path


def saved_to_disk(samples, path, web):
    datasets.Dataset.from_dict(columns_of(samples)).save_to_disk(path)
    return datasets.load_from_disk(path)


def npz(samples, path, web):
    np.savez(path, **columns_of(samples))
    return path.with_suffix(".npz")


def hdf5(samples, path, web):
    with h5py.File(path, "w") as file:
        file.update(columns_of(samples))
    return h5py.File(path)


def hdf5_path(samples, path, web):
    hdf5(samples, path.with_suffix(".h5"), web).close()
    return path.with_suffix(".h5")


def row_groups(samples, path, web):
    web.folder.mkdir(exist_ok=True)
    file = web.folder / f"{path.name}.parquet"
    parquet.write_table(pa.table(columns_of(samples)), file, row_group_size=5)
    source = eql.as_source(f"{web.url}/{file.name}")
    assert source._info.row_groups
    return source


def zarr_group(samples, path, web):
    group = zarr.open_group(path)
    for name, column in columns_of(samples).items():
        group.create_array(name, data=np.array(column))
    return path


def npy_shards(samples, path, web):
    path.mkdir()
    for number, sample in enumerate(samples):
        np.save(path / f"{number:02}.npy", sample["tokens"])
    tokens = eql.as_source(path / "*.npy")
    return {"label": np.array(columns_of(samples)["label"]), "tokens": tokens}


SOURCES = {
    "arrays": lambda s, *_: {n: np.array(c) for n, c in columns_of(s).items()},
    "lists": lambda s, *_: columns_of(s),
    "list of samples": lambda s, *_: s,
    "Python": lambda s, *_: Dataset(s),
    "Arrow": lambda s, *_: pa.table(columns_of(s)),
    "pandas": lambda s, *_: pd.DataFrame(columns_of(s)),
    "Polars": lambda s, *_: pl.from_arrow(pa.table(columns_of(s))),
    "Hugging Face": saved_to_disk,
    "Hugging Face's arrays": lambda *given: saved_to_disk(*given).with_format("numpy"),
    "Parquet at a URL": row_groups,
    "store": lambda s, path, _: eql.write_store(path, s),
    "appended store": appended,
    "remote store": lambda s, path, web: web.publish(s, path.name),
    "npz": npz,
    "HDF5": hdf5,
    "HDF5 by path": hdf5_path,
    "Zarr": zarr_group,
    "shards": npy_shards,
}
EVEN = {"arrays", "npz", "HDF5", "HDF5 by path", "Zarr"}  # these hold no ragged field
IN_MEMORY = {
    "arrays",
    "lists",
    "list of samples",
    "Python",
    "Arrow",
    "pandas",
    "Polars",
}


@dataclasses.dataclass(frozen=True)
class Expected:
    samples: list
    names: list | None
    parts: list | None = None  # the lengths that a `Mixture` is checked against

    def at(self, rows):
        names = self.names and [self.names[row] for row in rows]
        return Expected([self.samples[row] for row in rows], names)

    def but(self, function):
        return dataclasses.replace(self, samples=list(map(function, self.samples)))


class Repeated(View):
    """Each sample twice in a row: all that a new view has to say."""

    def __init__(self, parent):
        super().__init__([parent])

    def __len__(self):
        return 2 * len(self._parents[0])

    def _route(self, request):
        return Route([(self._parents[0], request.at(request.indices // 2))])


def repeated(source, old):
    return Repeated(source), Expected([s for s in old.samples for _ in "12"], None)


def listed(source, old):
    rows = [-1, 0, 3, 3, 2, 1]
    return eql.subset(source, rows), old.at(rows)


def sliced(source, old):
    return eql.subset(source, slice(1, None)), old.at(range(1, len(source)))


def backwards(source, old):
    rows = slice(None, None, -1)
    return eql.subset(source, rows), old.at(range(len(source))[rows])


def split(source, old):
    view, _ = eql.split(source, [len(source) - 1, 1], key=np.uint32([1, 2]))
    return view, old.at(view.rows(np.arange(len(view))))


def joined(source, old):
    view = eql.concatenate([source, eql.subset(source, slice(3))])
    new = old.at([*range(len(source)), 0, 1, 2])
    return view, dataclasses.replace(new, parts=[len(source), 3])


def with_arrays(source, old):
    return eql.as_source(source, lists="array"), old


def selected(source, old):
    return source.select("tokens"), old.but(lambda s: {"tokens": s["tokens"]})


def nested(source, old):
    view = eql.as_source({"inner": source, "n": np.arange(len(source))})
    samples = [{"inner": s, "n": np.int64(n)} for n, s in enumerate(old.samples)]
    return view, Expected(samples, None, old.parts)


def patches(source, old):
    samples = [
        sample | {"tokens": sample["tokens"][first : first + 2]}
        for sample in old.samples
        for first in range(len(sample["tokens"]) - 1)
    ]
    view = eql.windows(source, 2, 1, across=False, sequences=["tokens"])
    return view, Expected(samples, None)


def row_of(pieces, length):
    """A row of packed documents, each of which is numbered from its own start."""
    row = {
        "tokens": pieces,
        "segment_ids": [np.full(len(p), n + 1, "i4") for n, p in enumerate(pieces)],
        "positions": [np.arange(len(piece), dtype="i4") for piece in pieces],
    }
    free = length - sum(map(len, pieces))
    return {name: np.pad(np.concatenate(own), (0, free)) for name, own in row.items()}


def across(source, old):
    tokens = np.concatenate([sample["tokens"] for sample in old.samples])
    starts = np.cumsum([len(sample["tokens"]) for sample in old.samples])
    samples = []
    for first in range(0, len(tokens) - 2, 2):
        cuts = starts[(starts > first) & (starts < first + 3)] - first
        samples.append(row_of(np.split(tokens[first : first + 3], cuts), 3))
    view = eql.windows(source.select("tokens"), 3, 2, across=True)
    return view, Expected(samples, None)


def packed(source, old):
    view = eql.pack_sequences(source.select("tokens"), 6)
    documents = [row[row >= 0] for row in view.documents(np.arange(len(view)))]
    assert sorted(np.concatenate(documents)) == list(range(len(source)))
    rows = [[old.samples[n]["tokens"] for n in row] for row in documents]
    return view, Expected([row_of(row, 6) for row in rows], None)


def rows(source, old):
    labels = np.array([sample["label"] for sample in old.samples])
    samples = [{"label": labels[n : n + 3]} for n in range(len(labels) - 2)]
    clock = {"time": np.arange(len(source)), "every": 1}  # the rows may be thinned
    view = eql.windows(source.select("label"), 3, 1, **clock)
    return view, Expected(samples, None)


SAME_FIELDS = [repeated, listed, sliced, backwards, split, joined, with_arrays]
NEW_FIELDS = [selected, nested, patches, across, packed, rows]
OVERLAPPING = [patches, across, rows]  # `split` refuses these
ALONE = [(view,) for view in SAME_FIELDS + NEW_FIELDS]
NESTED = [(inner, outer) for inner in SAME_FIELDS for (outer,) in ALONE]
NESTED += [(inner, outer) for inner in NEW_FIELDS for outer in SAME_FIELDS]
NESTED = [own for own in NESTED if own not in itertools.product(OVERLAPPING, [split])]


@pytest.fixture(params=SOURCES)
def kind(request):
    return request.param


@pytest.fixture
def opened(kind, tmp_path, web):
    """Makes a source of this kind, which knows all that a source can."""
    paths = (tmp_path / str(number) for number in range(9))

    def make(count=COUNT, first=0):
        samples = samples_of(kind not in EVEN, first + count)[first:]
        source = eql.as_source(SOURCES[kind](samples, next(paths), web))
        meanings = {"tokens": SECONDS, "label": Meaning(role="label")}
        source._info = source._info.but(meanings=meanings)
        source.classes = CLASSES
        source.names = [f"{number}.txt" for number in range(count)]
        return source, Expected(samples, source.names)

    return make


def through(views, source, expected):
    for view in views:
        source, expected = view(source, expected)
    return source, expected


def flat(sample):
    """Each field by its name."""
    pairs = jax.tree.leaves_with_path(sample)
    return {".".join(key.key for key in path): value for path, value in pairs}


def assert_samples(found, expected):
    assert len(found) == len(expected)
    for ours, theirs in zip(map(flat, found), map(flat, expected), strict=True):
        assert ours.keys() == theirs.keys()
        for name, value in theirs.items():
            assert np.asarray(ours[name]).dtype == value.dtype
            assert np.asarray(ours[name]).tolist() == value.tolist()


def check_values(view, expected, source):
    assert len(view) == len(expected.samples)
    order = np.random.default_rng(0).permutation(len(view))
    columns = view.take(order)
    taken = [jax.tree.map(lambda c, n=n: c[n], columns) for n in range(len(view))]
    assert_samples(taken, expected.at(order).samples)
    assert_samples([view[0], view[-1]], expected.at([0, -1]).samples)


def check_types(view, expected, source):
    stated = Fields.of(view._info.types)
    for name, own in stated.items():
        if own == UNKNOWN_TYPE:
            assert UNKNOWN_TYPE in Fields.of(source._info.types).values
            continue
        for sample in expected.samples:
            value = flat(sample)[name]
            assert own.dtype == value.dtype
            for side, real in zip(own.shape, value.shape, strict=True):
                assert side in (None, real)


def check_lengths(view, expected, source):
    for name, value in flat(expected.samples[0]).items():
        if value.ndim:
            lengths = [len(flat(sample)[name]) for sample in expected.samples]
            assert view.lengths(name).tolist() == lengths


def check_meanings(view, expected, source):
    fields = flat(expected.samples[0])
    prefix = "inner." if "n" in fields else ""
    meanings = view._info.meanings
    assert list(meanings[prefix.rstrip(".")].classes) == CLASSES
    for name in ["tokens", "label"]:
        kept = source._info.meanings[name] if prefix + name in fields else None
        own = meanings.get(prefix + name)
        assert (own and dataclasses.replace(own, given=None)) == kept


def check_names(view, expected, source):
    assert (view.names and list(view.names)) == expected.names


def check_parts(view, expected, source):
    assert all(sum(lengths) == len(view) for lengths in view._partitions())
    assert expected.parts in [None, *view._partitions()]


def check_workers(view, expected, source):
    assert view._info.is_python == source._info.is_python
    assert view._info.is_remote == source._info.is_remote


CHECKS = [
    check_values,
    check_types,
    check_lengths,
    check_meanings,
    check_names,
    check_parts,
    check_workers,
]


@pytest.mark.parametrize("chains", [ALONE, NESTED], ids=["alone", "nested"])
def test_every_view_keeps_every_property(chains, opened):
    source, expected = opened()
    for views in chains:
        try:
            view, own = through(views, source, expected)
            for check in CHECKS:
                check(view, own, source)
        except Exception as error:
            error.add_note(f"Through {[view.__name__ for view in views]}")
            raise


@pytest.mark.slow
def test_every_view_is_loaded_stored_and_pickled(opened, kind, tmp_path):
    source, expected = opened()
    for views in ALONE:
        view, own = through(views, source, expected)
        ragged = kind not in EVEN and views[0] not in (patches, across, packed, rows)
        loader = eql.Dataloader(view, len(view), ragged=eql.Pad(5) if ragged else None)
        for name, column in loader.batch(None, 0).data.items():
            if name == "tokens":
                wanted = np.concatenate([sample[name] for sample in own.samples])
                real = column.values[~column.padding] if ragged else column.ravel()
                assert real.tolist() == wanted.tolist()
        store = eql.write_store(tmp_path / "copy", view, overwrite=True)
        for check in (check_values, check_meanings, check_names):
            check(store, own, source)
        if kind != "HDF5":  # h5py's objects refuse to be pickled
            check_values(pickle.loads(pickle.dumps(view)), own, source)


@pytest.mark.slow
def test_every_view_has_the_fingerprint_of_its_files(opened, kind):
    if kind in IN_MEMORY:
        pytest.skip("it has no files")
    ours, other = opened(), opened(count=COUNT + 1)
    # The other is cut to the same length, so only its files can tell it apart.
    ours, other = [
        (eql.subset(source, slice(COUNT)), expected.at(range(COUNT)))
        for source, expected in (ours, other)
    ]
    for views in ALONE + NESTED:
        first, again, second = [
            through(views, *own)[0]._fingerprint() for own in (ours, ours, other)
        ]
        assert first == again
        is_only_in_memory = kind == "shards" and rows in views
        assert first.contents != second.contents or is_only_in_memory, views


@pytest.mark.parametrize("kind", ["remote store"])
def test_every_view_is_fetched_ahead(opened, web, cache):
    url = opened()[0].path
    for views in ALONE + NESTED[::5]:
        expected = Expected(samples_of(True), None)
        view, own = through(views, eql.open_store(url), expected)
        shutil.rmtree(cache, ignore_errors=True)
        view._fetch(Request(np.arange(len(view))), SERIAL)
        web.log.clear()
        check_values(view, own, None)
        assert not web.log, views


class InWorker(Dataset):
    def __getitem__(self, index):
        sample = self.samples[index]
        return {name: 0 * value + os.getpid() for name, value in sample.items()}


@pytest.mark.slow
@pytest.mark.parametrize("views", ALONE, ids=lambda views: views[0].__name__)
def test_workers_read_through_every_view(views):
    samples = samples_of(False)
    source = eql.as_source(InWorker(samples))
    view, _ = through((joined, *views), source, Expected(samples, None))
    data = flat(eql.Dataloader(view, 2, processes=1).batch(None, 0).data)
    name = next(name for name in data if name.endswith(("tokens", "label")))
    assert data[name].ravel()[0] not in (0, os.getpid())


def test_deep_nesting_is_flat():
    view = eql.as_source({"x": np.arange(3)})
    for number in range(2000):
        view = eql.concatenate([view, {"x": np.array([number + 3])}])
    for _ in range(2000):
        view = eql.subset(view, slice(1, None))
    assert pickle.loads(pickle.dumps(view))["x"].tolist() == [2000, 2001, 2002]


def test_joining_one_more_part_does_not_visit_the_others():
    part = eql.as_source({"x": np.arange(3)})
    whole, counts = part, []
    for _ in range(200):
        events = []
        sys.setprofile(lambda *event, events=events: events.append(None))
        try:
            whole = eql.concatenate([whole, part])
        finally:
            sys.setprofile(None)
        counts.append(len(events))
    assert min(counts[-5:]) <= counts[5]
