"""More arrays than a process may have files open."""

import gc

import mmap_ninja
import numpy as np
import psutil
import pytest
from helpers import run_python

import eqloader as eql


def test_an_open_store_holds_no_descriptor_and_frees_its_maps(path):
    def maps():
        return [m for m in psutil.Process().memory_maps() if str(path) in m.path]

    store = eql.write_store(path, [np.arange(n) for n in (1, 2)])
    assert len(maps()) == 3
    assert not [f for f in psutil.Process().open_files() if str(path) in f.path]
    del store
    assert not maps()


@pytest.mark.slow
def test_thousands_of_stores_shards_and_fields(tmp_path):
    code = """
        import resource, sys, numpy as np, eqloader as eql
        resource.setrlimit(resource.RLIMIT_NOFILE, (1024, 1024))
        folder = sys.argv[1]
        samples = [{"a": np.arange(n), "b": np.ones(n), "c": n} for n in (1, 2)]
        eql.write_store(f"{folder}/small", samples)
        whole = eql.concatenate([f"{folder}/small"] * 10_000)  # 70,000 arrays
        assert whole.select("c")[:]["c"].sum() == 30_000
        assert whole[19_999]["a"].tolist() == [0, 1]

        for number in range(10_000):
            np.uint16([number]).tofile(f"{folder}/{number}.bin")
        shards = eql.as_source(f"{folder}/*.bin", dtype="uint16")
        assert shards[:].ravel().tolist() == list(range(10_000))

        wide = eql.write_store(f"{folder}/wide", {f"f{n}": [n] for n in range(2000)})
        assert wide[0] == {f"f{n}": n for n in range(2000)}
    """
    run_python(code, tmp_path, timeout=500)


def test_no_way_of_opening_arrays_holds_a_descriptor(tmp_path):
    rows = [np.arange(3), np.arange(2)]
    for number, row in enumerate(rows):
        np.save(tmp_path / f"{number}.npy", row)
        row.tofile(tmp_path / f"{number}.bin")
    np.savez(tmp_path / "both.npz", x=rows[0])
    mmap_ninja.np_from_ndarray(tmp_path / "even", rows[0])
    mmap_ninja.RaggedMmap.from_lists(tmp_path / "ragged", rows)
    mmap_ninja.StringsMmap.from_strings(tmp_path / "text", ["a", "bc"]).close()
    gc.collect()
    before = psutil.Process().num_fds()
    names = ["0.npy", "*.npy", "both.npz", "even", "ragged", "text"]
    sources = [eql.as_source(tmp_path / name) for name in names]
    sources.append(eql.as_source(tmp_path / "*.bin", dtype="i8"))
    assert [len(list(source)) for source in sources] == [3, 2, 3, 3, 2, 2, 2]
    assert psutil.Process().num_fds() <= before
