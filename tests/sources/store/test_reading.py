"""Opening a store, and reading from it."""

import os
import pickle
import tracemalloc

import numpy as np
import pytest
from helpers import run_python

import eqloader as eql


def test_rows_and_fields(write_example, sample, path):
    store = write_example(path)
    rows = store.take([3, 0, -1])
    assert rows["nested"][0].tolist() == [3, 0, 3]
    assert [len(b) for b in rows["boxes"]] == [3, 0, 3]
    assert rows["jpeg"][0] == sample(3)["jpeg"]
    assert store[1:3]["pixels"].shape == (2, 2, 3)
    assert store.take([])["pixels"].shape == (0, 2, 3)
    assert store["pixels"].shape == (4, 2, 3) and not store["pixels"].flags.writeable
    assert store["text"][1] == "naï"
    assert store.select("text")[1] == {"text": "naï"}
    assert store.select("text").names[1] == "1/é.jpg"


def test_rows_and_fields_that_are_not_there(write_example, path):
    store = write_example(path)
    with pytest.raises(IndexError, match="Index 4 is out of range"):
        store.take([0, 4])
    with pytest.raises(TypeError, match="flatnonzero"):
        store.take([True, False])
    with pytest.raises(KeyError, match=r"no field 'label'.*pixels"):
        store["label"]


def test_integers_select_rows_of_a_tuple_store(path):
    store = eql.write_store(path, (np.arange(3), ["a", "b", "c"]))
    assert store[1] == (1, "b") and store.select(1)[2] == ("c",)


def test_pickles_as_its_path(path):
    store = eql.write_store(path, {"x": np.zeros((1000, 100)), "y": np.arange(1000)})
    assert len(pickle.dumps(store)) < 400
    assert pickle.loads(pickle.dumps(store.select("y")))[7] == {"y": 7}


@pytest.mark.skipif(os.name != "posix", reason="uses POSIX permissions")
@pytest.mark.slow
def test_opens_in_a_read_only_folder(write_example, path):
    write_example(path)
    for entry in [path, *path.rglob("*")]:
        entry.chmod(0o555)
    code = """
        import os, sys, eqloader as eql
        import mmap_ninja  # first, since no package can be found after `chroot`
        os.chroot(sys.argv[1]) if os.geteuid() == 0 else None
        where = "/" if os.geteuid() == 0 else sys.argv[1]
        os.setuid(65534) if os.geteuid() == 0 else None  # root may write anywhere
        print(eql.open_store(where)[3]["nested"][0])
    """
    assert run_python(code, path).stdout == "3\n"


@pytest.mark.slow
def test_opening_allocates_nothing_per_sample(path):
    eql.write_store(path, ["x"] * 100_000)
    tracemalloc.start()
    eql.open_store(path)
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert peak < 100_000
