"""Worker processes give the batches that threads give."""

import collections
import dataclasses
import gc
import os
import pickle
import tempfile

import datasets
import equinox as eqx
import h5py
import jax
import numpy as np
import pytest
from helpers import assert_same, by_rows, encode, photo, run_python

import eqloader as eql
from eqloader import images

pytestmark = pytest.mark.slow


def make_dataset():
    Pair = collections.namedtuple("Pair", "large label")

    @jax.tree_util.register_dataclass
    @dataclasses.dataclass
    class Box:
        side: float

    class Refilling:
        buffer = np.empty((100, 100), np.float32)

        def __len__(self):
            return 21

        def __getitem__(self, index):
            if index == 7:
                raise eql.Skip("seven")
            self.buffer[:] = index
            return {
                "pair": Pair(self.buffer, index),
                "box": Box(index / 2 if index % 2 else index),
                "tokens": list(range(index % 5)),
                "image": photo(8 + index, 9, index).convert("P"),
            }

    return Refilling()


class Noise(eqx.Module):
    scale: np.ndarray

    def __call__(self, sample, *, rng):
        return {**sample, "noise": self.scale * rng.random()}


@pytest.mark.filterwarnings("ignore:Sample 7 raised")
@pytest.mark.parametrize("preprocess", [None, Noise(np.arange(3.0))])
def test_the_batches_are_those_of_threads(preprocess, key):
    options = {
        "preprocess": preprocess,
        "ragged": {"tokens": eql.Pad(4)},
        "decode": images.Decode(images.RandomResizedCrop(4)),
        "sharding": by_rows(),
    }
    dataset = make_dataset()
    expected = list(eql.Dataloader(dataset, 8, **options).stream(key, 3))
    loader = eql.Dataloader(dataset, 8, processes=3, **options)
    assert_same(list(loader.stream(key, 3)), expected)  # all are held, and none changes
    assert_same(list(loader.stream(key, 3, start=4)), expected[4:])
    assert_same(loader.batch(key, 5), expected[5])


def test_workers_last_and_see_no_accelerator(key):
    def describe(sample, *, rng):
        hidden = os.environ["CUDA_VISIBLE_DEVICES"] == ""
        return os.getpid(), hidden and jax.config.jax_platforms == "cpu"

    loader = eql.Dataloader(np.arange(8), 4, preprocess=describe, processes=2)
    pids = set()
    for epoch in range(5):
        for batch in loader(key, epoch):
            pids.update(batch.data[0].tolist())
            assert batch.data[1].all()
    assert 1 <= len(pids) <= 2 and os.getpid() not in pids


def test_files_are_opened_again_and_not_copied(tmp_path, key):
    rows = np.arange(4000 * 250, dtype=np.int32).reshape(4000, 250)
    np.save(tmp_path / "rows.npy", rows)
    mapped = np.load(tmp_path / "rows.npy", mmap_mode="r")
    with h5py.File(tmp_path / "rows.h5", "w") as file:
        file["rows"] = rows
    datasets.Dataset.from_dict({"rows": rows}).save_to_disk(tmp_path / "hf")
    with h5py.File(tmp_path / "rows.h5") as file:
        data = {
            "store": eql.write_store(tmp_path / "store", rows),
            "view": mapped[::-1, 3:],
            "windows": eql.windows(mapped.ravel(), 250),
            "hdf5": file["rows"],
            "hf": eql.as_source(tmp_path / "hf", lists="list"),
        }

        def shorten(sample, *, rng):
            assert isinstance(sample["hf"]["rows"], list)
            return jax.tree.map(lambda x: x[:2], sample, is_leaf=lambda x: len(x) > 9)

        source = eql.as_source(data, lists="list")
        expected = eql.Dataloader(source, 4, preprocess=shorten).batch(key, 3)
        before = shared_bytes()
        loader = eql.Dataloader(source, 4, preprocess=shorten, processes=1)
        assert 0 < shared_bytes() - before < rows.nbytes / 10
        assert_same(loader.batch(key, 3), expected)


def shared_bytes():
    gc.collect()
    paths = [f"/proc/self/fd/{number}" for number in os.listdir("/proc/self/fd")]
    ours = [p for p in paths if "memfd:eqloader" in os.path.realpath(p)]
    return sum(os.stat(path).st_size for path in ours)


def test_a_mapped_file_that_was_replaced_keeps_its_values(tmp_path):
    np.save(tmp_path / "a.npy", np.arange(4))
    source = eql.as_source(tmp_path / "a.npy")
    np.save(tmp_path / "b.npy", np.arange(4) + 100)
    os.replace(tmp_path / "b.npy", tmp_path / "a.npy")
    loader = eql.Dataloader(source, 4, preprocess=lambda x, rng: x, processes=1)
    assert loader.batch(None, 0).data.tolist() == [0, 1, 2, 3]


def test_a_pickled_loader_starts_workers_of_its_own():
    files = {"image": [encode(photo(8, 8))] * 2}
    options = {"decode": images.Decode(images.Resize(4)), "processes": 1}
    assert eql.Dataloader(files, 2, **options).batch(None, 0).count == 2
    loader = pickle.loads(pickle.dumps(eql.Dataloader([1, 2], 2, processes=1)))
    assert loader.batch(None, 0).data.tolist() == [1, 2]


def test_what_a_script_defines_and_sets():
    code = """
        import dataclasses, functools, equinox as eqx, h5py, jax, numpy as np, sys
        from PIL import ImageFile
        import eqloader as eql

        ImageFile.LOAD_TRUNCATED_IMAGES = True

        class Base(eqx.Module):
            name: str = eqx.field(static=True)

        class Sample(Base):
            x: np.ndarray = eqx.field(converter=np.asarray)

        class Scale(eqx.Module):
            w: np.ndarray
            def __init__(self):
                self.w = np.float32([2])
            @eqx.filter_jit
            def times(self, x):
                return self.w * x
            def __call__(self, sample, *, rng):
                return jax.tree.map(self.times, sample)

        @jax.tree_util.register_dataclass
        @dataclasses.dataclass
        class Box:
            x: np.ndarray
            tag: str = dataclasses.field(metadata={"static": True})

        @functools.cache
        def factorial(n):
            return n * factorial(n - 1) if n else 1

        class Data:
            file = h5py.File(sys.argv[1], "w")
            file["x"] = np.arange(4)
            @functools.cached_property
            def buffer(self):
                return np.zeros(1)
            def __len__(self):
                return 4
            def __getitem__(self, index):
                self.buffer[:] = self.file["x"][index]
                flag = ImageFile.LOAD_TRUNCATED_IMAGES
                return Sample("a", [factorial(index)]), Box(self.buffer, "b"), flag

        for processes in (0, 1):
            loader = eql.Dataloader(Data(), 4, preprocess=Scale(), processes=processes)
            sample, box, flag = loader.batch(None, 0).data
            numbers = np.ravel([sample.x, box.x, flag])
            print(type(sample) is Sample, sample.name, box.tag, *numbers)
    """
    with tempfile.TemporaryDirectory() as folder:
        threads, workers = run_python(code, f"{folder}/x.h5").stdout.splitlines()
    assert (
        threads
        == workers
        == "True a b 2.0 2.0 4.0 12.0 0.0 2.0 4.0 6.0 2.0 2.0 2.0 2.0"
    )


def test_views_of_a_tensor_are_sent_once():
    torch = pytest.importorskip("torch")
    whole = torch.arange(100_000).reshape(100, -1).bfloat16()
    before = shared_bytes()
    loader = eql.Dataloader(list(whole), 2, processes=1)
    assert shared_bytes() - before < 2 * whole.nbytes
    assert_same(loader.batch(None, 1).data, eql.as_source(whole)[2:4])
