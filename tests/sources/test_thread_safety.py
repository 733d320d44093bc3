"""A user's `__getitem__` runs in several threads only if `threads` asks for that."""

import threading

import h5py
import numpy as np
import pytest
from helpers import assert_same

import eqloader as eql
from eqloader._core.pool import ThreadPool
from eqloader._sources.reading import Reading

SHARED = Reading("batch", thread_safe=True)
LENGTH = 8
PATIENCE = 20  # seconds


class Watched:
    """A dataset that calls `on_read` in each read."""

    def __init__(self):
        self.on_read = lambda: None

    def __len__(self):
        return LENGTH

    def __getitem__(self, index):
        self.on_read()
        return {"x": index, "y": -index}


VIEWS = {
    "bare": eql.as_source,
    "subset": lambda data: eql.subset(data, slice(None, None, -1)),
    "split": lambda data: eql.split(data, [4, 4], key=np.uint32([0, 0]))[0],
    "concatenation": lambda data: eql.concatenate([data, data]),
    "selection": lambda data: eql.as_source(data).select("x"),
    "column": lambda data: eql.as_source({"a": data, "b": np.arange(LENGTH)}),
    "selected column": lambda data: eql.as_source((data, data)).select(0),
    "nested": lambda data: eql.concatenate(
        [eql.subset({"a": eql.as_source(data).select("y")}, [3, 2, 1, 0])]
    ),
}


@pytest.mark.parametrize("name", VIEWS)
def test_threads_reach_the_dataset_through_every_view(name):
    dataset = Watched()
    view = VIEWS[name](dataset)
    expected = eql.Dataloader(view, 4).batch(None, 0)
    # No read ends until another thread is reading too.
    dataset.on_read = threading.Barrier(2, timeout=PATIENCE).wait
    assert_same(eql.Dataloader(view, 4, threads=2).batch(None, 0), expected)


@pytest.mark.parametrize("name", VIEWS)
def test_the_original_view_keeps_to_one_thread(name):
    dataset = Watched()
    view = VIEWS[name](dataset)
    view._adapted(SHARED)
    readers = set()
    dataset.on_read = lambda: readers.add(threading.get_ident())
    pool = ThreadPool(4)
    view._columns(np.arange(4), pool)
    pool.close()
    assert readers == {threading.get_ident()}
    assert pool.threads == []


@pytest.mark.parametrize("name", VIEWS)
def test_assuming_reads_nothing_and_keeps_the_classes(name):
    dataset = Watched()
    dataset.classes = ["a", "b"]
    view = VIEWS[name](dataset)
    dataset.on_read = lambda: pytest.fail("A sample was read.")
    shared = view._adapted(SHARED)
    assert len(shared) == len(view)
    assert shared.classes == view.classes


def test_sources_without_user_code_stay_as_they_are(tmp_path):
    data = {
        "fixed": np.arange(2),
        "ragged": [np.ones(1), np.ones(2)],
        "bytes": [b"a", b"bb"],
    }
    store = eql.write_store(tmp_path / "store", data)
    with h5py.File(tmp_path / "data.h5", "w") as file:
        file["x"] = np.arange(2)
        for source in (eql.as_source(data), store, eql.as_source(file)):
            assert source._adapted(SHARED) is source
