"""`files=`."""

import io

import numpy as np
import pytest
from downloads import JPEGS, MAPS, npy, zipped

import eqloader as eql
from eqloader import images

PAIRS = {
    "train/cat/1.jpg": JPEGS[0],
    "train/dog/1.jpg": JPEGS[1],
    "val/dog/1.jpg": JPEGS[2],
    "notes/train/cat/1.txt": "\ufeffA cat.\r\n",
    "notes/train/dog/1.txt": "A dog,\r\nasleep.".encode("utf-16"),
    "notes/val/dog/1.txt": "Another.",
}
TEMPLATES = {
    "image": "{split}/{label}/{id}.jpg",
    "text": "notes/{split}/{label}/{id}.txt",
}


@pytest.mark.parametrize("wrapping", ["", "data/"])
def test_placeholders_pair_files_in_an_archive(pack, write, wrapping):
    path = write("a.zip", zipped({wrapping + x: own for x, own in PAIRS.items()}))
    for read in (pack, eql.as_source):
        assert list(read(path, files=TEMPLATES, split="train")) == [
            {"image": JPEGS[0], "text": "A cat.", "label": 0},
            {"image": JPEGS[1], "text": "A dog,\nasleep.", "label": 1},
        ]
        assert read(path, files=TEMPLATES, split="validation")["label"].tolist() == [1]


def test_templates_with_no_split_still_keep_the_splits_apart(pack, unpacked):
    files = {"image": "*/{label}/{id}.jpg", "text": "notes/*/{label}/{id}.txt"}
    with pytest.raises(ValueError, match=r"splits \['train', 'val'\]"):
        pack(unpacked(PAIRS), files=files)
    assert list(pack("data", files=files, split="val")["text"]) == ["Another."]


def test_files_that_fit_two_templates_and_arrays_for_each_sample(unpacked, tmp_path):
    files = {f"{n}.png": MAPS[n] for n in range(2)}
    files |= {f"{n}_mask.png": MAPS[n + 2] for n in range(2)}
    files |= {f"{n}.npy": npy(np.full(2, n)) for n in range(2)}
    templates = {"image": "*.png", "segments": "*_mask.png", "x": "*.npy"}
    source = eql.as_source(tmp_path / unpacked(files), files=templates)
    fields = {"image": "image", "segments": "labels"}
    decode = images.Decode(images.Resize(4), fields=fields)
    data = eql.Dataloader(source, 2, decode=decode).batch(None, 0).data
    assert data["segments"][:, 0, 0].tolist() == [2, 3]
    assert data["x"].tolist() == [[0, 0], [1, 1]]


def test_a_file_for_each_field(pack, write):
    for name, array in {"train-x": [1, 2], "train-y": [3, 4], "test-x": [5]}.items():
        np.savez(file := io.BytesIO(), array)
        write(f"d/k-{name}.npz", file.getvalue())
    files = {"image": "k-{split}-x.npz", "label": "k-{split}-y.npz"}
    assert pack("d", files=files, split="train")[1] == {"image": 2, "label": 4}
    assert pack("d", split="train")[1] == {"k_x": 2, "k_y": 4}
    with pytest.raises(ValueError, match="no file of 'label' for the split 'test'"):
        pack("d", files=files, split="test")


@pytest.mark.parametrize(
    "more, files, message",
    [
        ({"train/cat/2.jpg": JPEGS[0]}, TEMPLATES, r"txt' goes with train/cat/2\.jpg"),
        ({"notes/train/cat/2.txt": ""}, TEMPLATES, r"jpg' goes with notes/train/cat/2"),
        ({}, {"image": "{id}.png"}, "fits no file.*such as notes/train"),
        ({}, {"image": "{id}.jpg"}, "under each of train/cat, train/dog"),
        ({}, {"image": "{split}/*/{id}.jpg", "text": TEMPLATES["text"]}, "both be"),
        ({}, ["*.jpg"], "a template for each field"),
    ],
)
def test_mistakes(pack, unpacked, more, files, message):
    with pytest.raises(ValueError, match=message):
        pack(unpacked(PAIRS | more), files=files, split="train")


def test_a_split_by_its_path_has_the_training_numbers(pack, unpacked):
    store = pack(unpacked(PAIRS) + "/val", files={"image": "{label}/*.jpg"})
    assert (store.classes, store["label"].tolist()) == (["cat", "dog"], [1])
    store = pack("data", files={"image": "val/{label}/*.jpg"})
    assert (store.classes, store["label"].tolist()) == (["cat", "dog"], [1])
