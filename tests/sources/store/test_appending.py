"""`write_store(append=True)`."""

import copy
import json
import pickle
import shutil
import sys

import numpy as np
import pytest
from helpers import ROOT, assert_same

import eqloader as eql


def files_of(path):
    return {file: file.stat().st_mtime_ns for file in path.rglob("*.ninja")}


def test_a_store_from_release_0_1_grows(sample, path):
    shutil.copytree(ROOT / "tests" / "data" / "store-v1", path)
    before = files_of(path)
    for index in (4, 5):
        store = eql.write_store(path, [sample(index)], names=["new"], append=True)
    store.verify()
    assert before.items() <= files_of(path).items()
    assert_same(list(store), [sample(i) for i in range(6)])
    assert_same(store.select("pixels")[[5, 0]]["pixels"][0], sample(5)["pixels"])
    assert store["text"][3:] == ["naïve 猫"] * 3
    assert list(store.names[3:]) == ["3/é.jpg", "new", "new"]
    assert store.lengths("boxes").tolist() == list(range(6))
    assert (store.classes, store.metadata["source"]) == (["cat", "dög"], "made up")


def test_only_growing_takes_a_new_version(path):
    for version in (1, 2):
        eql.write_store(path, [1, 2], append=True)
        assert json.loads((path / "manifest.json").read_text())["version"] == version
    eql.write_store(path, eql.open_store(path), overwrite=True)
    assert json.loads((path / "manifest.json").read_text())["version"] == 1
    assert list(eql.open_store(path)) == [1, 2, 1, 2]
    assert len(list(path.iterdir())) == 2


@pytest.mark.slow
def test_many_parts_take_version_3_and_are_one_store(path):
    stores = []
    for n in range(40):
        part = {"n": [n, n], "text": [str(n), ""]}
        stores.append(eql.write_store(path, part, names=["a", f"{n}"], append=True))
    versions = [json.loads((path / "manifest.json").read_text())["version"]]
    assert versions == [3] and len(list(path.iterdir())) == 41
    for count in (16, 17, 33, 40):
        store = stores[count - 1]
        for same in (store, pickle.loads(pickle.dumps(store))):
            assert same["n"].tolist() == np.repeat(range(count), 2).tolist()
            assert same["text"][::2] == same.names[1::2] == list(map(str, range(count)))
    eql.open_store(path).verify()

    eql.write_store(path, eql.open_store(path), overwrite=True)
    assert len(list(path.iterdir())) == 2 and len(eql.open_store(path)) == 80
    assert stores[15][0] == stores[39][0] == {"n": 0, "text": "0"}
    with pytest.raises(ValueError, match="overwritten"):
        stores[38][0]  # it had not been read, and so not opened


@pytest.mark.parametrize("harm", ["changed", "lost"])
def test_the_list_of_earlier_parts_is_checked(harm, path):
    shutil.copytree(ROOT / "tests" / "data" / "store-v3", path)
    (file,) = path.glob("*/earlier.json")
    file.write_text(file.read_text().replace('"length": 1', '"length": 2'))
    if harm == "lost":
        file.unlink()
    with pytest.raises(ValueError, match="damaged"):
        eql.open_store(path)


def test_an_append_reads_and_writes_no_more_as_the_store_grows(path):
    opened, counts = [], []

    def note(event, arguments):
        if event == "open" and counts is not None:
            opened.append(arguments[0])

    sys.addaudithook(note)  # a hook cannot be removed, so it is told to stop
    for n in range(100):
        opened.clear()
        eql.write_store(path, {"x": np.full(4, n)}, append=True)
        counts.append(len(opened))
    third, last, counts = counts[2], counts[-1], None
    assert last <= third
    assert (path / "manifest.json").stat().st_size < 60 * 100


def test_views_and_loaders_see_one_store(key, tmp_path):
    samples = [{"t": np.arange(2 * n).reshape(n, 2), "y": n} for n in range(1, 13)]
    whole = eql.write_store(tmp_path / "whole", samples)
    for part in (samples[:5], samples[5:6], samples[6:]):
        grown = eql.write_store(tmp_path / "grown", part, append=True)
    views = [
        lambda store: eql.Dataloader(store, 12, ragged=eql.Pad(12)).batch(key, 0).data,
        lambda store: eql.pack_sequences(store, 16, key=key, max_segments=3)[:],
        lambda store: eql.windows(store, 1, across=False)[:],
        lambda store: eql.windows(store.select("y"), 4, 1)[:],
    ]
    for view in views:
        assert_same(view(grown), view(whole))


def test_readers_pickles_and_copies_keep_what_they_opened(path):
    old = eql.write_store(path, {"x": np.arange(3)})
    pickled = pickle.dumps(old)
    grown = eql.write_store(path, {"x": np.arange(3, 5)}, append=True)
    for same in (old, pickle.loads(pickled), pickle.loads(pickle.dumps(old))):
        assert same["x"].tolist() == [0, 1, 2]
    assert len(pickle.loads(pickle.dumps(grown))) == 5

    view = eql.subset(grown, [4, 0])
    eql.write_store(path, {"x": np.arange(100, 120)}, overwrite=True)
    assert copy.deepcopy(view)["x"].tolist() == [4, 0]
    assert len(copy.copy(grown)) == 5
    with pytest.raises(ValueError, match="overwritten"):
        pickle.loads(pickle.dumps(view))


@pytest.mark.parametrize(
    "old, new, options, message",
    [
        ([{"a": 1}], [{"b": 1}], {}, "same structure"),
        ([{"a": 1}], [(1,)], {}, "same structure"),
        ([1], [0.5], {}, "does not fit the int64"),
        (np.uint8([1]), np.int64([300]), {}, "does not fit the uint8"),
        ([1], ["a"], {}, "it is str"),
        (["a"], [None], {}, "it is json"),
        (np.ones((1, 2)), np.ones((1, 3)), {}, r"the store has \(2,\)"),
        ([np.ones((1, 4)), np.ones((2, 4))], [np.ones((1, 5))], {}, "None, 4"),
        ([1], [], {}, "no samples"),
        ([1], [2], {"names": ["a"]}, "has no `names`"),
        ([1], [2], {"classes": ["b", "a"]}, "2 is not among its 2 classes"),
        ([1], [2], {"overwrite": True}, "Pass one"),
    ],
)
def test_what_does_not_match_changes_nothing(old, new, options, message, path):
    eql.write_store(path, old, classes=["a", "b"])
    before = files_of(path)
    with pytest.raises(ValueError, match=message):
        eql.write_store(path, new, append=True, **options)
    assert files_of(path) == before
    assert len(eql.open_store(path)) == len(old)


def test_names_and_meanings_must_carry_on(tmp_path):
    def write(name, categories, **options):
        metadata = {"categories": {"": categories}}
        return eql.write_store(tmp_path / name, [0], metadata=metadata, **options)

    write("named", ["a"], names=["first"])
    with pytest.raises(ValueError, match="pass those of the new samples"):
        write("named", ["a"], append=True)
    write("plain", ["a"])
    other = write("other", ["b"])
    merged = eql.write_store(tmp_path / "merged", eql.concatenate([other, other]))
    for data in (other, eql.subset(other, [0]), merged):
        grown = eql.write_store(
            tmp_path / "plain", data, metadata={"day": 2}, append=True
        )
    assert grown.metadata == {"categories": {"": ["a", "b"]}, "day": 2}
    assert grown[:].tolist() == [0, 1, 1, 1, 1]
    with pytest.raises(ValueError, match="mean two things"):
        metadata = {"categories": {"": ["b"]}}
        eql.write_store(grown.path, iter([0]), metadata=metadata, append=True)


@pytest.mark.parametrize("lost", ["manifest.json", "data.ninja", "data-*"])
def test_a_damaged_store_is_left_as_it_is(lost, path):
    eql.write_store(path, [1, 2])
    next(path.rglob(lost)).rename(path.with_name("lost"))
    before = files_of(path)
    with pytest.raises(ValueError, match="damaged"):
        eql.write_store(path, [3], append=True)
    assert files_of(path) == before


def test_a_pickle_keeps_its_classes(path):
    pickled = pickle.dumps(eql.write_store(path, [0, 1], classes=["a", "b"]))
    eql.write_store(path, [0, 1], overwrite=True, classes=["b", "a"])
    assert pickle.loads(pickled).classes == ["a", "b"]


def test_a_mixture_brings_new_samples_in_with_no_repeats(key, path):
    old = eql.write_store(path, np.arange(40))
    before = eql.Dataloader(old, 4, sampler=eql.Mixture([40], [1]))
    grown = eql.write_store(path, np.arange(40, 60), append=True)
    mixture = eql.Mixture([40, 20], [1, 0], epoch_length=40, changes={20: [1, 1]})
    after = eql.Dataloader(grown, 4, sampler=mixture)
    batches = [*before.stream(key, stop=5), *after.stream(key, start=5, stop=15)]
    assert sorted(np.concatenate([b.data for b in batches])) == list(range(60))
