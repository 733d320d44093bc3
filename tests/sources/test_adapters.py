"""Other libraries' datasets, used in place."""

import collections
import gc

import h5py
import mmap_ninja
import numpy as np
import pandas as pd
import pytest
from helpers import assert_same, photo

import eqloader as eql

X = np.arange(7 * 6, dtype=np.uint8).reshape(7, 2, 3)
Y = np.arange(7, dtype=np.int32)
DICT = {"x": X, "y": Y}


@pytest.mark.filterwarnings(
    "ignore::ResourceWarning", "ignore::pytest.PytestUnraisableExceptionWarning"
)
def test_mmap_ninja_stores(assert_loads, tmp_path, key):
    ragged, texts = [np.arange(n + 1) for n in Y], ["é" * n for n in Y + 1]
    opened = [
        mmap_ninja.np_from_ndarray(tmp_path / "fixed", X),
        mmap_ninja.RaggedMmap.from_lists(tmp_path / "ragged", ragged),
        mmap_ninja.StringsMmap.from_strings(tmp_path / "strings", texts),
    ]
    for fixed, varying, strings in (opened, sorted(tmp_path.iterdir())):
        assert_loads(fixed, X, key)
        assert_loads(varying, ragged, key, ragged=eql.Pad(7))
        assert list(eql.as_source(strings)) == texts
    assert_loads((opened[1], Y), (ragged, Y), key, ragged=eql.Pad(7))
    opened[2].close()
    del opened, strings
    gc.collect()


def test_torch_tensors(assert_loads, key):
    torch = pytest.importorskip("torch")
    tensors = torch.tensor(X), torch.tensor(Y).bfloat16().requires_grad_()
    assert_loads(
        torch.utils.data.TensorDataset(*tensors), (X, Y.astype("bfloat16")), key
    )
    assert_loads(tensors, (X, Y.astype("bfloat16")), key)


def test_a_torch_dataset_of_pictures(assert_loads, key):
    torch = pytest.importorskip("torch")

    class Pictures(torch.utils.data.Dataset):
        def __len__(self):
            return 7

        def __getitem__(self, index):
            return collections.UserDict(image=photo(4, 5, index))

    assert_loads(Pictures(), {"image": np.stack([photo(4, 5, n) for n in Y])}, key)


def test_a_torch_iterable_dataset_must_be_stored(tmp_path):
    torch = pytest.importorskip("torch")

    class Sequential(torch.utils.data.IterableDataset):
        def __len__(self):
            return 7

        def __iter__(self):
            return iter(torch.tensor(X))

    with pytest.raises(TypeError, match="write_store"):
        eql.Dataloader(Sequential(), 4)
    assert_same(eql.write_store(tmp_path / "s", Sequential())[:], X)


def test_grain(assert_loads, key):
    import grain

    samples = [{"x": x, "y": y} for x, y in zip(X, Y, strict=True)]
    assert_loads(grain.MapDataset.source(samples), DICT, key)


def test_h5py(assert_loads, tmp_path, key):
    with h5py.File(tmp_path / "data.h5", "w") as file:
        file["x"], file["y"] = X, Y.astype(">i4")
    with h5py.File(tmp_path / "data.h5") as file:
        assert_loads(file["x"], X, key)
        assert eql.as_source(file)["y"].tolist() == Y.tolist()
        assert_loads(file, DICT, key, sampler=eql.Weighted(Y))


def test_pandas(assert_loads, key):
    frame = pd.DataFrame({"x": list(X), "y": Y, "name": list("abcdefg")}, index=Y[::-1])
    assert_loads(eql.as_source(frame).select("x", "y"), DICT, key)
    assert_loads(frame["y"], Y, key)
    with pytest.raises(TypeError, match="'name' holds text"):
        next(eql.Dataloader(frame, 4)())
    with pytest.raises(ValueError, match="missing values"):
        eql.as_source(pd.DataFrame({"n": pd.array([1, None])}))


def test_an_iterable_points_to_write_store():
    with pytest.raises(TypeError, match="write_store"):
        eql.Dataloader(iter(X), 4)
