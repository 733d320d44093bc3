"""Hugging Face datasets, against the real library."""

import datasets
import numpy as np
import pytest
from helpers import assert_same, decoded, encode, photo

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
