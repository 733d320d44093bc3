"""Hugging Face datasets, against the real library."""

import zipfile

import datasets
import numpy as np
import pytest
from helpers import assert_same, decoded, encode, photo
from PIL import Image

import eqloader as eql
from eqloader import images

X = np.arange(7 * 6, dtype=np.uint8).reshape(7, 2, 3)
Y = np.arange(7, dtype=np.int32)


@pytest.fixture(scope="module")
def dataset():
    features = datasets.Features(
        x=datasets.Array2D((2, 3), "uint8"),
        label=datasets.ClassLabel(names=list("abcdefg")),
        note=datasets.Value("string"),
    )
    return datasets.Dataset.from_dict({"x": X, "label": Y, "note": ["a"] * 7}, features)


def test_hugging_face_features_keep_their_dtypes_and_classes(
    assert_loads, dataset, key
):
    with pytest.raises(TypeError, match=r"'note' holds text.*select\('label', 'x'\)"):
        next(eql.Dataloader(dataset, 4)())
    source = eql.as_source(dataset).select("x", "label")
    assert_loads(source, {"x": X, "label": Y}, key)
    assert source.classes == list("abcdefg")


def test_a_hugging_face_transform_runs_once_a_batch(dataset):
    calls = []
    lazy = dataset.with_transform(lambda rows: calls.append(1) or {"y": rows["label"]})
    assert next(eql.Dataloader(lazy, 7, prefetch=0)()).data["y"].tolist() == Y.tolist()
    assert len(calls) == 1


def test_hugging_face_objects_without_indices_are_refused(dataset):
    with pytest.raises(TypeError, match="write_store"):
        eql.Dataloader(dataset.to_iterable_dataset(), 4)
    with pytest.raises(TypeError, match="splits"):
        eql.Dataloader(datasets.DatasetDict(train=dataset), 4)


def test_hugging_face_images_decoded_or_not():
    files = [encode(photo(9 + n, 9, n), "PNG") for n in range(3)]
    pictures = datasets.Dataset.from_dict({"image": files})
    for decode in (True, False):
        cast = pictures.cast_column("image", datasets.Image(decode=decode))
        assert_same(
            decoded(cast, images.Resize(4))["image"], decoded(files, images.Resize(4))
        )


def pictures(*values, **options):
    stored = datasets.Dataset.from_dict({"image": list(values)})
    return stored.cast_column("image", datasets.Image(**options))


def test_files_reach_decode_wherever_they_are(tmp_path):
    exif = Image.Exif()
    exif[0x112] = 6
    turned = encode(photo(8, 16), exif=exif)
    (tmp_path / "a.jpg").write_bytes(turned)
    with zipfile.ZipFile(tmp_path / "a.zip", "w") as archive:
        archive.writestr("a.jpg", turned)
    paths = [str(tmp_path / "a.jpg"), f"zip://a.jpg::{tmp_path / 'a.zip'}"]
    data = pictures(*({"bytes": None, "path": path} for path in paths))
    for options in ({"exif": "ignore"}, {}):
        right = decoded({"image": [turned] * 2}, images.Resize(4), **options)
        assert_same(
            decoded(eql.subset(data, [0, 1]), images.Resize(4), **options), right
        )
    with pytest.raises(ValueError, match="max_pixels"):
        decoded(data, images.Resize(4), max_pixels=10)


def test_broken_and_missing_images_can_be_skipped():
    decode = images.Decode(images.Resize(4), on_error="skip")
    loader = eql.Dataloader(
        pictures(encode(photo(8, 8)), b"junk", None), 3, decode=decode
    )
    with pytest.warns(UserWarning, match="Cannot decode"):
        assert loader.batch(None, 0).indices.tolist() == [0, -1, -1]


def test_preprocess_and_a_mode_still_get_pixels():
    file = encode(photo(8, 8), "PNG")
    grey = decoded(pictures(file, mode="L"), images.Resize(8))["image"]
    assert_same(grey[0, ..., 1], np.asarray(photo(8, 8).convert("L")))
    loader = eql.Dataloader(
        pictures(file),
        1,
        preprocess=lambda sample, rng: sample["image"][:4],
        decode=images.Decode(images.Resize((4, 8))),
    )
    assert_same(loader.batch(None, 0).data[0], np.asarray(photo(8, 8))[:4])


def test_a_store_gets_the_files_unless_a_format_or_a_mode_asks_for_pixels(tmp_path):
    file = encode(photo(8, 8), "PNG")
    data = pictures(file, file, file)
    for number, own in enumerate([data, eql.subset(data, [2, 0])]):
        assert eql.write_store(tmp_path / str(number), own)[0] == {"image": file}
    pixels = np.asarray(photo(8, 8))
    arrays = eql.write_store(tmp_path / "arrays", data.with_format("numpy"))
    assert_same(arrays[0], {"image": pixels})
    runs = eql.write_store(tmp_path / "runs", eql.windows(data, 2, groups=[0] * 3))
    assert_same(runs[0], {"image": np.stack([pixels, pixels])})
    grey = eql.write_store(tmp_path / "grey", pictures(file, mode="L"))
    assert_same(grey[0], {"image": np.asarray(photo(8, 8).convert("L"))})


def test_every_way_of_reordering_is_followed(tmp_path):
    rows = {
        "ids": [list(range(n)) for n in range(9)],
        "n": range(9),
        "s": list("a" * 9),
    }
    whole = datasets.Dataset.from_dict(rows)
    whole.save_to_disk(tmp_path, num_shards=3)
    for data in (
        whole.shuffle(seed=0).filter(lambda row: row["n"] != 4),
        whole.select(range(2, 7)),
        datasets.concatenate_datasets([whole.select([8, 1]), whole]),
        whole.with_format(None, ["ids"]),
    ):
        assert list(eql.as_source(data, lists="list")) == list(data)
        buckets = eql.Buckets([4, 8])
        for batch in eql.Dataloader(
            eql.as_source(data).select("ids"), 1, ragged=buckets
        )():
            assert batch.data["ids"].lengths[0] == len(
                data[int(batch.indices[0])]["ids"]
            )
    assert list(eql.as_source(tmp_path, lists="list")) == list(whole)


def test_a_subclass_and_a_later_transform_are_heeded():
    class Scaled(datasets.Dataset):
        def __getitem__(self, rows):
            return {"n": [100 * n for n in super().__getitem__(rows)["n"]]}

    plain = datasets.Dataset.from_dict({"n": np.int16([1, 2])})
    assert_same(eql.as_source(Scaled(plain.data))[:], {"n": np.int16([100, 200])})
    loader = eql.Dataloader(plain, 2)
    plain.set_transform(lambda rows: {"n": [10 * n for n in rows["n"]]})
    assert loader.batch(None, 0).data["n"].tolist() == [10, 20]


def token_lists():
    features = {
        "tokens": datasets.Sequence(datasets.Value("int16")),
        "box": datasets.Sequence(datasets.Value("float64")),
        "flag": datasets.Value("bool"),
        "n": datasets.Value("uint8"),
    }
    columns = {
        "tokens": [[], [1], [2, 3], [4, 5, 6]],
        "box": [[0.1, 0.2]] * 4,
        "flag": [True, False] * 2,
        "n": range(4),
    }
    return datasets.Dataset.from_dict(columns, datasets.Features(features))


@pytest.mark.parametrize("form", ["numpy", "jax"])
def test_a_format_of_arrays_is_read_from_arrow_with_its_own_dtypes(form):
    data = token_lists().shuffle(0).with_format(form)
    source = eql.as_source(data)
    assert source._info.is_plain
    for index, sample in enumerate(source):
        for name, (value,) in data[[index]].items():
            assert_same(np.asarray(sample[name]), np.asarray(value))
    batch = eql.Dataloader(source, 4, ragged=eql.Pad(3)).batch(None, 0).data
    assert batch["tokens"].lengths.tolist() == [len(row["tokens"]) for row in data]
    assert batch["box"].shape == (
        4,
        2,
    )  # its lists have one length, so it is not padded


def test_a_format_s_options_and_its_nulls_are_its_own():
    data = token_lists().with_format("numpy")
    source = eql.as_source(data)
    data.set_format("numpy", dtype=np.float16)
    assert source[:]["n"].dtype == np.float16
    gappy = datasets.Dataset.from_dict({"x": [[1.0, 2.0], [4.0, None]]})
    found = eql.as_source(gappy.with_format("numpy"))[1]["x"]
    assert_same(found, np.float32([4, np.nan]))


def test_a_transform_that_is_set_later_gets_single_batches():
    data = datasets.Dataset.from_dict({"x": range(400)})
    loader = eql.Dataloader(eql.subset(data, slice(None)), 4)
    data.set_transform(lambda batch: {"x": [len(batch["x"])] * len(batch["x"])})
    assert {int(batch.data["x"][0]) for batch in loader()} == {4}
