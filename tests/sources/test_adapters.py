"""Sources that are used in place, against the real libraries."""

import collections
import gc
import os

import h5py
import mmap_ninja
import numpy as np
import pandas as pd
import pytest
from helpers import assert_same, decoded, encode, photo

import eqloader as eql
from eqloader import images

X = np.arange(7 * 6, dtype=np.uint8).reshape(7, 2, 3)
Y = np.arange(7, dtype=np.int32)
DICT = {"x": X, "y": Y}


def assert_loads(source, expected, key, **options):
    reference = list(eql.Dataloader(expected, 4, **options)(key))
    assert_same(list(eql.Dataloader(source, 4, **options)(key)), reference)
    assert_same(eql.ArrayDataloader(source, 4, **options).batch(key, 1), reference[1])


def test_numpy_files(tmp_path, key):
    np.save(tmp_path / "x.npy", np.asfortranarray(X))
    np.savez(tmp_path / "plain.npz", **DICT)
    np.savez_compressed(tmp_path / "small.npz", **DICT)
    assert_loads(tmp_path / "x.npy", X, key)
    assert_loads(np.load(tmp_path / "x.npy", mmap_mode="r"), X, key)
    for name in ("plain.npz", "small.npz"):
        assert_loads(str(tmp_path / name), DICT, key)
        assert isinstance(eql.as_source(tmp_path / name)["x"].base, np.memmap)
    with np.load(tmp_path / "plain.npz") as archive:
        assert_loads(archive, DICT, key)


def test_numpy_files_that_lie_or_hold_pickles(tmp_path):
    np.save(tmp_path / "objects.npy", np.array([{}]))
    np.savez(tmp_path / "objects.npz", x=np.array([{}]))
    with open(tmp_path / "lie.npy", "wb") as file:
        header = {"descr": "<f8", "fortran_order": False, "shape": (10**12,)}
        np.lib.format.write_array_header_1_0(file, header)
    for name, message in [
        ("objects.npy", "pickled"),
        ("objects.npz", "pickled"),
        ("lie.npy", "claims 8,000,"),
    ]:
        with pytest.raises(ValueError, match=message):
            eql.as_source(tmp_path / name)
    with pytest.raises(FileNotFoundError):
        eql.as_source(tmp_path / "absent")


@pytest.mark.filterwarnings(
    "ignore::ResourceWarning", "ignore::pytest.PytestUnraisableExceptionWarning"
)
def test_mmap_ninja_stores(tmp_path, key):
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


def test_torch(key, tmp_path):
    torch = pytest.importorskip("torch")
    tensors = torch.tensor(X), torch.tensor(Y).bfloat16().requires_grad_()
    assert_loads(
        torch.utils.data.TensorDataset(*tensors), (X, Y.astype("bfloat16")), key
    )
    assert_loads(tensors, (X, Y.astype("bfloat16")), key)

    class Pictures(torch.utils.data.Dataset):
        def __len__(self):
            return 7

        def __getitem__(self, index):
            return collections.UserDict(image=photo(4, 5, index))

    assert_loads(Pictures(), {"image": np.stack([photo(4, 5, n) for n in Y])}, key)

    class Sequential(torch.utils.data.IterableDataset):
        def __len__(self):
            return 7

        def __iter__(self):
            return iter(torch.tensor(X))

    with pytest.raises(TypeError, match="write_store"):
        eql.Dataloader(Sequential(), 4)
    assert_same(eql.write_store(tmp_path / "s", Sequential())[:], X)


def test_hugging_face(key):
    import datasets

    features = datasets.Features(
        x=datasets.Array2D((2, 3), "uint8"),
        label=datasets.ClassLabel(names=list("abcdefg")),
        note=datasets.Value("string"),
    )
    dataset = datasets.Dataset.from_dict(
        {"x": X, "label": Y, "note": ["a"] * 7}, features
    )
    with pytest.raises(TypeError, match=r"'note' holds text.*select\('label', 'x'\)"):
        next(eql.Dataloader(dataset, 4)())
    source = eql.as_source(dataset).select("x", "label")
    assert_loads(source, {"x": X, "label": Y}, key)
    assert source.classes == list("abcdefg")

    calls = []
    lazy = dataset.with_transform(lambda rows: calls.append(1) or {"y": rows["label"]})
    assert next(eql.Dataloader(lazy, 7, prefetch=0)()).data["y"].tolist() == Y.tolist()
    assert len(calls) == 1
    with pytest.raises(TypeError, match="write_store"):
        eql.Dataloader(dataset.to_iterable_dataset(), 4)
    with pytest.raises(TypeError, match="splits"):
        eql.Dataloader(datasets.DatasetDict(train=dataset), 4)

    files = [encode(photo(9 + n, 9, n), "PNG") for n in range(3)]
    pictures = datasets.Dataset.from_dict({"image": files})
    for decode in (True, False):
        cast = pictures.cast_column("image", datasets.Image(decode=decode))
        assert_same(
            decoded(cast, images.Resize(4))["image"], decoded(files, images.Resize(4))
        )


def test_grain(key):
    import grain

    samples = [{"x": x, "y": y} for x, y in zip(X, Y, strict=True)]
    assert_loads(grain.MapDataset.source(samples), DICT, key)


def test_h5py(tmp_path, key):
    with h5py.File(tmp_path / "data.h5", "w") as file:
        file["x"], file["y"] = X, Y.astype(">i4")
    with h5py.File(tmp_path / "data.h5") as file:
        assert_loads(file["x"], X, key)
        assert eql.as_source(file)["y"].tolist() == Y.tolist()
        assert_loads(file, DICT, key, sampler=eql.Weighted(Y))


def test_pandas(key):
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


def test_class_folders_as_they_come(tmp_path):
    root, data = tmp_path / "data", encode(photo(8, 8))
    kept = ["Zebra/a.JPG", "ant/deep/er/b.png", "ant/z.jpeg", "chat noir é/猫.jpg"]
    clutter = [
        ".DS_Store",
        "ant/._z.jpeg",
        "ant/Thumbs.db",
        "__MACOSX/ant/z.jpeg",
        "ant/.ipynb_checkpoints/z.png",
        "ant/a.txt",
        "loose.jpg",
    ]
    for name in [*kept, *clutter, "../elsewhere/c.jpg"]:
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_bytes(data)
    (root / "empty").mkdir()
    os.symlink(tmp_path / "elsewhere", root / "linked")
    os.symlink(root, root / "ant" / "loop")
    os.symlink(tmp_path, root / "ant" / "wider loop")
    source = eql.as_source(root)
    assert source.classes == ["Zebra", "ant", "chat noir é", "empty", "linked"]
    assert (
        source.names == [*kept, "linked/c.jpg"]
        and source.select("label").select("label").names == source.names
    )
    assert source._passed_over == len(clutter)
    assert source["label"].tolist() == [0, 1, 1, 2, 4] and source[3]["image"] == data


def test_show(tmp_path):
    colours = np.uint8([[255, 0, 0], [0, 0, 255], [0, 255, 0]])[
        :, None, None
    ] * np.ones((1, 5, 5, 1), "u1")
    data = {"image": colours, "label": np.arange(3)}
    grid = eql.show(data, classes=["red", "blue", "a very long name " * 9])
    assert [grid.getpixel((60 + 118 * n, 60)) for n in range(3)] == [
        tuple(c) for c in colours[:, 0, 0]
    ]
    assert grid != eql.show(data) and grid._repr_png_().startswith(b"\x89PNG")

    batch = eql.ArrayDataloader(
        {**data, "image": colours.transpose(0, 3, 1, 2) / 99 - 1}, 4
    ).batch(None, 0)
    assert eql.show(batch, layout="CHW").tobytes() == eql.show(data).tobytes()
    with pytest.raises(ValueError, match="layout='CHW'"):
        eql.show(batch)


@pytest.mark.parametrize("mode", ["CMYK", "YCbCr", "P"])
def test_pillow_images_keep_their_colours(mode):
    picture = photo(6, 6).convert(mode)
    (result,) = decoded([picture], images.CenterCrop(6))
    assert_same(result, np.asarray(picture.convert("RGB")))


def test_a_pillow_label_map_keeps_its_indices():
    picture = photo(6, 6).convert("P")
    assert_same(next(eql.Dataloader([picture], 1)()).data[0], np.asarray(picture))
    data = decoded(
        [(picture, picture)], images.CenterCrop(6), fields={0: "image", 1: "labels"}
    )
    assert_same(data[1][0], np.asarray(picture))
