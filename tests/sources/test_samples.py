"""Datasets with a `__getitem__`: each sample's values are taken, exactly and once."""

import io
import threading
import time
import tracemalloc

import numpy as np
import pytest
from helpers import Logged, assert_same, encode, photo
from hypothesis import given
from hypothesis import strategies as st
from loading import both
from PIL import Image

import eqloader as eql
from eqloader._sources import calls

FORMS = {
    "bare": lambda buffer: buffer,
    "tuple": lambda buffer: (buffer[:3], 1),
    "nested": lambda buffer: {"a": {"b": buffer}},
    "list": lambda buffer: [buffer, buffer],
}


class Refilling:
    def __init__(self, form, size=5000):
        self.form, self.buffer = form, np.empty(size, np.int32)

    def __len__(self):
        return 12

    def __getitem__(self, index):
        self.buffer[:] = index
        time.sleep(0.001)  # other threads get their chance to spoil it
        return self.form(self.buffer)


def expected(form):
    return [FORMS[form](np.full(5000, index, np.int32)) for index in range(12)]


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("threads", [None, 1])
def test_a_buffer_that_is_refilled(form, threads, key):
    dataset = Refilling(FORMS[form])
    right = list(eql.Dataloader(expected(form), 4)(key))
    assert_same(list(eql.Dataloader(dataset, 4, threads=threads)(key)), right)
    loader = eql.Dataloader(
        np.arange(12), 4, threads=threads, preprocess=lambda n, rng: dataset[n]
    )
    assert_same(list(loader(key)), right)


def test_a_refilled_dict_and_tensor():
    torch = pytest.importorskip("torch")
    sample = {"x": torch.zeros(2), "list": [0]}

    class Refills(Logged):
        def __getitem__(self, index):
            sample["x"][:] = sample["list"][0] = index
            return sample

    for dataset in (Refills(3), torch.utils.data.Subset(Refills(3), [0, 1, 2])):
        data = eql.ArrayDataloader(dataset, 3).data
        assert data["x"][:, 0].tolist() == data["list"][:, 0].tolist() == [0, 1, 2]


def test_preprocess_cannot_change_the_dataset():
    def spoil(sample, *, rng):
        sample["x"] += 1
        sample["words"].append("!")
        return sample["x"]

    rows = [{"x": np.zeros(2), "words": ["a"]}]
    columns = {"x": np.zeros((1, 2)), "words": [["a"]]}
    for data in (rows, columns):
        assert eql.Dataloader(data, 2, preprocess=spoil).batch(None, 0).data.max() == 1
        assert_same(eql.as_source(data)[0], {"x": np.zeros(2), "words": ["a"]})


VALUES = [1, 2.5, True, np.int8(3), np.ones(2, "u1"), np.ones(2, ">i2"), np.ones(3)]
VALUES += [np.arange(4.0)[::2], np.arange(2.0)]


@given(st.lists(st.sampled_from(VALUES), min_size=1, max_size=4), st.booleans())
def test_small_samples_are_batched_as_a_list_of_them_is(values, as_dict):
    samples = [{"b": v, "a": n} if as_dict else (v, n) for n, v in enumerate(values)]

    class Dataset(Logged):
        def __getitem__(self, index):
            return samples[index]

    def outcome(data):
        try:
            return eql.Dataloader(data, len(samples), prefetch=0).batch(None, 0).data
        except (TypeError, ValueError) as error:
            return str(error)

    assert_same(outcome(Dataset(len(samples))), outcome(samples))


class Batched(Logged):
    def __getitems__(self, indices):
        self.read.append(indices)
        return self.answer(indices)

    answer = staticmethod(list)


def test_getitems_reads_the_batch():
    dataset = Batched(6)
    assert [b.data.tolist() for b in eql.Dataloader(dataset, 3)()] == dataset.read
    assert dataset.read == [[0, 1, 2], [3, 4, 5]]
    assert eql.Dataloader(dataset, 3, threads=2).batch(None, 1).data.tolist() == [
        3,
        4,
        5,
    ]
    assert sorted(dataset.read[2:]) == [[3], [4, 5]]


def test_getitems_is_passed_over_where_it_would_mislead():
    class Overridden(Batched):
        def __getitem__(self, index):
            return -index

    assert eql.Dataloader(Overridden(2), 2).batch(None, 0).data.tolist() == [0, -1]
    collated = Batched(2)
    collated.answer = lambda indices: (np.array(indices), np.array(indices))
    assert eql.Dataloader(collated, 2).batch(None, 0).data.tolist() == [0, 1]


def test_getitems_may_not_drop_a_sample():
    dataset = Batched(4)
    dataset.answer = lambda indices: indices[1:]
    with pytest.raises(ValueError, match="3 samples for the 4 indices"):
        eql.Dataloader(dataset, 4).batch(None, 0)


def test_one_field_does_not_hold_every_sample(key):
    class Photos(Logged):
        def __getitem__(self, index):
            return {"image": np.zeros(10**5, np.uint8), "label": index % 2}

    tracemalloc.start()
    labels = eql.as_source(Photos(1000))["label"]
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert labels.tolist() == [0, 1] * 500 and peak < 20e6


def test_a_stalled_read_is_named(monkeypatch):
    monkeypatch.setattr(calls, "PATIENCE", 0.1)
    monkeypatch.setattr(eql._core.pool, "PATIENCE", 0)
    stalled, freed = threading.Event(), threading.Event()
    dataset = Logged(8, lambda index: index == 5 and (stalled.set(), freed.wait()))
    first = eql.Dataloader(dataset, 4)()
    stalled.wait()
    try:
        with pytest.raises(UserWarning, match="Another reader is waiting"):
            eql.as_source(dataset)[0]
        first.close()
        with pytest.raises(TimeoutError, match=r"sample 5 has not returned"):
            list(eql.Dataloader(dataset, 4)())
    finally:
        freed.set()
    assert len(list(eql.Dataloader(dataset, 4)())) == 2


@both
def test_an_absurd_batch_size_is_refused_before_any_read(Loader):
    dataset = Logged(10)
    with pytest.raises(ValueError, match="only 10 samples"):
        Loader(dataset, 2**31 - 1)
    assert dataset.read == []


def test_getitems_that_refills_a_buffer_for_only_some_samples():
    buffer = np.zeros(1)

    def read(index):
        buffer[:] = index
        return buffer if index else np.zeros(1)

    class Refills(Logged):
        def __getitem__(self, index):
            return read(index)

        def __getitems__(self, indices):
            return list(map(read, indices))

    assert eql.Dataloader(Refills(3), 4).batch(None, 0).data.ravel().tolist() == [
        0,
        1,
        2,
        2,
    ]


@pytest.mark.parametrize("way", ["getitem", "threads", "list", "preprocess"])
def test_a_picture_that_fails_as_it_is_read_names_its_sample(way):
    file = encode(photo(40, 40), "PNG")

    def opened(index, rng=None):
        return Image.open(io.BytesIO(file[:200] if index == 2 else file)), index

    class Pictures(Logged):
        __getitem__ = staticmethod(opened)

    loader = {
        "getitem": lambda: eql.Dataloader(Pictures(3), 3),
        "threads": lambda: eql.Dataloader(Pictures(3), 3, threads=2),
        "list": lambda: eql.Dataloader(list(map(opened, range(3))), 3),
        "preprocess": lambda: eql.Dataloader(np.arange(3), 3, preprocess=opened),
    }[way]()
    with pytest.raises(OSError, match="sample 2"):
        loader.batch(None, 0)
