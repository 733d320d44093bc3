"""A user's `__getitem__` runs in several threads only if `threads` asks for that."""

import threading

import numpy as np
import pytest
from helpers import assert_same

import eqloader as eql
from eqloader._core.pool import ThreadPool
from eqloader._sources.base import Request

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
    eql.Dataloader(view, 4, threads=2).batch(None, 0)
    readers = set()
    dataset.on_read = lambda: readers.add(threading.get_ident())
    pool = ThreadPool(4)
    view._columns(Request(np.arange(4)), pool)
    pool.close()
    assert readers == {threading.get_ident()}
    assert pool.threads == []
