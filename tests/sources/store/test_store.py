import json
import os
import pickle
import shutil
import tracemalloc

import ml_dtypes
import mmap_ninja
import numpy as np
import pytest
from helpers import ROOT, assert_same, run_python
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra import numpy as hnp

import eqloader as eql
from eqloader._sources.store import manifest

PINNED = ROOT / "tests" / "data" / "store-v1"


def sample(i):
    return {
        "pixels": np.arange(6, dtype=np.uint8).reshape(2, 3) + i,
        "boxes": np.full((i, 4), i, np.float32),
        "jpeg": b"\0\xff" * i,
        "text": "naïve 猫"[: 3 * i],
        "nested": (i, {"flag": i % 2 == 0, "half": ml_dtypes.bfloat16(i / 2)}),
        "none": np.zeros(0, np.int16),
    }


def write_example(path, **options):
    return eql.write_store(
        path,
        map(sample, range(4)),
        metadata={"source": "made up", "mean": [0.5]},
        classes=["cat", "dög"],
        names=[f"{i}/é.jpg" for i in range(4)],
        **options,
    )


@pytest.fixture
def path(tmp_path):
    return tmp_path / "store"


@pytest.mark.parametrize("pinned", [True, False])
def test_every_kind_of_field(pinned, path):
    store = eql.open_store(PINNED) if pinned else write_example(path)
    store.verify()
    assert_same(list(store), [sample(i) for i in range(4)])
    assert store[3]["jpeg"] == b"\0\xff" * 3 and store[-1]["text"] == "naïve 猫"
    assert store.metadata == {"source": "made up", "mean": [0.5]}
    assert store.classes == ["cat", "dög"]
    assert list(store.names) == [f"{i}/é.jpg" for i in range(4)]


def test_the_writer_still_writes_the_pinned_bytes(path):
    def contents(folder):
        manifest = json.loads((folder / "manifest.json").read_text())
        data = folder / manifest.pop("data")
        del manifest["sha256"]
        return manifest, {
            f.relative_to(data): f.read_bytes() for f in data.rglob("*.ninja")
        }

    assert contents(write_example(path).path) == contents(PINNED)


def test_mmap_ninja_opens_every_array(path):
    write_example(path)
    arrays = {
        f.parent: mmap_ninja.open_existing(f.parent) for f in path.rglob("data.ninja")
    }
    (pixels,) = path.glob("data-*/6/values")
    assert_same(np.asarray(arrays[pixels][2]), sample(2)["pixels"])


def test_rows_and_fields(path):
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
    with pytest.raises(IndexError, match="Index 4 is out of range"):
        store.take([0, 4])
    with pytest.raises(TypeError, match="flatnonzero"):
        store.take([True, False])
    with pytest.raises(KeyError, match=r"no field 'label'.*pixels"):
        store["label"]


def test_integers_select_rows_of_a_tuple_store(path):
    store = eql.write_store(path, (np.arange(3), ["a", "b", "c"]))
    assert store[1] == (1, "b") and store.select(1)[2] == ("c",)


def test_a_store_copies_whole(path, tmp_path):
    copy = eql.write_store(tmp_path / "copy", write_example(path))
    assert_same(list(copy), [sample(i) for i in range(4)])
    assert (copy.classes[1], copy.names[2], copy.metadata["mean"]) == (
        "dög",
        "2/é.jpg",
        [0.5],
    )


@given(
    st.data(),
    hnp.boolean_dtypes() | hnp.integer_dtypes() | hnp.floating_dtypes(),
    st.integers(0, 3),
)
def test_arrays_keep_their_values(tmp_path_factory, data, dtype, ndim):
    shapes = hnp.array_shapes(min_dims=ndim, max_dims=ndim, min_side=0, max_side=3)
    arrays = data.draw(st.lists(hnp.arrays(dtype, shapes), min_size=1, max_size=6))
    store = eql.write_store(tmp_path_factory.mktemp("s") / "s", iter(arrays))
    assert_same(list(store), [a.astype(dtype.newbyteorder("=")) for a in arrays])


def test_big_endian_and_fortran_columns(path):
    values = np.arange(600).reshape(100, 2, 3)
    store = eql.write_store(path, (values.astype(">i4"), np.asfortranarray(values)))
    assert all((column == values).all() for column in store[:])


def test_empty_lists_say_nothing_of_the_dtype(path):
    store = eql.write_store(path, iter([[], [], [[1, 2]], [], [[3, 4], [5, 6]]]))
    assert [s.shape for s in store] == [(0, 2), (0, 2), (1, 2), (0, 2), (2, 2)]
    assert_same(store[4], np.array([[3, 4], [5, 6]]))


@pytest.mark.parametrize(
    "first, later",
    [
        (np.uint8([1, 2]), [300, -1]),
        (np.uint8([1, 2]), np.int64([1, 2])),
        (np.uint64(1), -1),
        (1, 0.5),
        (1, float("nan")),
        (1, 2**64),
        (1, 2**63),
        (1.0, 2**53 + 1),
        ([1.0], [2**53 + 1, 0.5]),
        (np.float32(1), 0.1),
        (True, 2),
        (1.0, 1j),
        (1, "1"),
        ("a", b"a"),
        (b"a", 1),
        (1, None),
        (1, [1]),
        ([1], [[1], [1, 2]]),
        ([1], np.ma.array([1], mask=[True])),
        (1, {"y": 1}),
    ],
)
def test_a_misfit_names_its_sample_and_field(first, later, path):
    with pytest.raises(ValueError, match=r"(?=.*sample 2)(?=.*field 'x')"):
        eql.write_store(path, ({"x": value} for value in (first, first, later)))
    assert not list(path.parent.iterdir())


def test_values_that_fit_exactly_are_taken(path):
    store = eql.write_store(path, [(np.uint8(1), 0.5), (200, 3), (True, np.float32(2))])
    assert_same(store[:], (np.uint8([1, 200, 1]), np.float64([0.5, 3, 2])))


@pytest.mark.parametrize(
    "data, options, message",
    [
        (iter([]), {}, "no samples"),
        ([{}], {}, "no fields"),
        ([{1: 2}], {}, "must be strings"),
        (np.zeros(2, "datetime64[s]"), {}, "dtype"),
        ({"a": np.zeros(2), "b": np.zeros(3)}, {}, "'a': 2, 'b': 3"),
        ([1], {"metadata": {"a": {1: 2}}}, r"metadata\['a'\]"),
        ([1, 2], {"names": ["a"]}, "`names` ends"),
        ([1], {"names": ["a", "b"]}, "more `names`"),
    ],
)
def test_what_cannot_be_stored(data, options, message, path):
    with pytest.raises((ValueError, TypeError), match=message):
        eql.write_store(path, data, **options)


def test_field_names_are_never_paths(path):
    data = {
        name: np.arange(2) + i
        for i, name in enumerate(["../up", "/", "", "a", "A", "\0"])
    }
    assert_same(eql.write_store(path, data)[:], data)
    assert list(path.parent.iterdir()) == [path]


def test_pickles_as_its_path(path):
    store = eql.write_store(path, {"x": np.zeros((1000, 100)), "y": np.arange(1000)})
    assert len(pickle.dumps(store)) < 400
    assert pickle.loads(pickle.dumps(store.select("y")))[7] == {"y": 7}


def test_each_fault_has_its_own_error(path):
    with pytest.raises(FileNotFoundError, match="no store at"):
        eql.open_store(path)
    assert not path.exists()
    with pytest.raises(ValueError, match="not a store"):
        eql.open_store(path.parent)
    write_example(path)
    text = (path / "manifest.json").read_text()
    for changed, message in [
        (text.replace('"version": 1', '"version": 2'), "version 2.*Upgrade"),
        (text.replace("cat", "rat"), "checksum"),
        (text[:200], "truncated"),
    ]:
        (path / "manifest.json").write_text(changed)
        with pytest.raises(ValueError, match=message):
            eql.open_store(path)


def test_damage_to_any_file_is_found(path):
    for file in sorted(PINNED.rglob("*.ninja")):
        shutil.copytree(PINNED, path, dirs_exist_ok=True)
        target, contents = path / file.relative_to(PINNED), file.read_bytes()
        target.write_bytes(contents[:-1])
        with pytest.raises(ValueError, match=r"truncated|contradicts"):
            eql.open_store(path)
        target.unlink()
        with pytest.raises(ValueError, match="lacks the file"):
            eql.open_store(path)
    shutil.copytree(PINNED, path, dirs_exist_ok=True)
    (file,) = path.glob("data-*/6/values/data.ninja")
    file.write_bytes(b"x" + file.read_bytes()[1:])
    with pytest.raises(ValueError, match="checksum of field 'pixels'"):
        eql.open_store(path).verify()


@pytest.mark.skipif(os.name != "posix", reason="uses POSIX permissions")
def test_opens_in_a_read_only_folder(path):
    write_example(path)
    for entry in [path, *path.rglob("*")]:
        entry.chmod(0o555)
    code = """
        import os, sys, eqloader as eql
        os.chroot(sys.argv[1]) if os.geteuid() == 0 else None
        where = "/" if os.geteuid() == 0 else sys.argv[1]
        os.setuid(65534) if os.geteuid() == 0 else None  # root may write anywhere
        print(eql.open_store(where)[3]["nested"][0])
    """
    assert run_python(code, path).stdout == "3\n"


def test_memory_is_bounded_and_offsets_pass_2_to_the_32(path):
    block = np.ones(1 << 24, np.uint8)
    tracemalloc.start()
    store = eql.write_store(
        path,
        (block[: len(block) - i] if i < 257 else np.uint8([7, 8]) for i in range(258)),
    )
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert peak < 1 << 26
    assert sum(len(block) - i for i in range(257)) > 2**32
    assert store[257].tolist() == [7, 8]
    shutil.rmtree(path)


def test_opening_allocates_nothing_per_sample(path):
    eql.write_store(path, ["x"] * 100_000)
    tracemalloc.start()
    eql.open_store(path)
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert peak < 100_000


@pytest.mark.parametrize(
    "change, message",
    [
        (lambda m: m["fields"][0].update(kind="zstd"), "kind 'zstd'.*Upgrade"),
        (lambda m: m.update(version=0), "no format version 0"),
    ],
)
def test_what_a_reader_does_not_know_is_refused(change, message, tmp_path):
    path = eql.write_store(tmp_path / "s", [b"a", b"b"]).path
    contents = manifest.read(path)
    change(contents)
    (path / manifest.FILE).write_bytes(manifest.encode(contents))
    with pytest.raises(ValueError, match=message):
        eql.open_store(path)


@pytest.mark.parametrize(
    "arguments, message",
    [
        (([3], {"made": "today"}), "True or False"),
        (([3], True, [1]), "must be a dict"),
        (([3], True, {"loss": [float("nan")]}), r"\['loss'\]\[0\]` is nan"),
        (({"a.b": [1], "a": {"b": [2]}}, True), "two fields are called 'a.b'"),
    ],
)
def test_a_refused_write_keeps_the_store(arguments, message, tmp_path):
    eql.write_store(tmp_path / "s", [1, 2])
    with pytest.raises((TypeError, ValueError), match=message):
        eql.write_store(tmp_path / "s", *arguments)
    assert eql.open_store(tmp_path / "s")[:].tolist() == [1, 2]
