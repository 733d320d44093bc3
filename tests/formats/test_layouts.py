"""Every layout, in every container, with every way to ask for a split."""

import pickle

import numpy as np
import pytest
from downloads import (
    CONTAINERS,
    DATASETS,
    JPEGS,
    MAPS,
    cifar_pixels,
    save,
    tar,
    under,
    zipped,
)

import eqloader as eql
from eqloader import formats
from eqloader.formats._layouts import LAYOUTS
from eqloader.formats._read import start_reading

DIGITS = [[[0, 1], [2, 3]], [[4, 5], [6, 7]]]
TRAINING = {
    "classes": {"image": JPEGS[:2], "label": [0, 1]},
    "images": {"image": JPEGS[:2]},
    "image-table": {"image": JPEGS[:2], "text": ["a", "b"], "score": [0.5, 2]},
    "masks": {"image": JPEGS[:2], "segments": MAPS[:2]},
    "voc-segmentation": {"image": JPEGS[:2], "segments": MAPS[:2]},
    "voc-detection": {
        "image": JPEGS[:2],
        "boxes": [[[0, 1, 11, 12], [2, 2, 5, 5]], []],
        "box_labels": [[1, 0], []],
        "difficult": [[False, True], []],
    },
    "coco": {
        "image": JPEGS[:2],
        "boxes": [[[1, 2, 4, 6.5], [0, 0, 10, 10]], []],
        "box_labels": [[1, 0], []],
        "crowd": [[False, True], []],
        "id": [0, 10],
    },
    "yolo": {
        "image": JPEGS[:2],
        "boxes": [[[10, 12, 30, 18]], []],
        "box_labels": [[1], []],
    },
    "hdf5": {"x": DIGITS},
    "cifar": {
        "image": [cifar_pixels(n).tolist() for n in (1, 0)],
        "coarse_label": [0, 0],
        "label": [1, 0],
    },
    "idx": {"image": DIGITS, "label": [7, 8]},
    "numpy": {"x": DIGITS, "y": [7, 8]},
    "csv": {"features": [[2], [3]], "label": [1, 0]},
    "jsonl": {"text": ["a", "b"]},
    "parquet": {"x": [1, 2]},
    "webdataset": {"image": JPEGS[:2], "label": [1, 0]},
}


def columns_of(samples):
    def plain(value):
        return value.tolist() if isinstance(value, np.ndarray | np.generic) else value

    samples = list(samples)
    return {name: [plain(x[name]) for x in samples] for name in samples[0]}


def test_every_layout_has_a_dataset_here():
    with_own_tests = {"files", "tfds", "tfrecord", "array-record"}
    assert DATASETS.keys() == TRAINING.keys() == LAYOUTS.keys() - with_own_tests


QUICK = ("data.zip", "data.tgz")  # the other tests read plain folders
SLOW = [pytest.param(x, marks=pytest.mark.slow) for x in CONTAINERS if x not in QUICK]


@pytest.mark.parametrize("container", [*QUICK, *SLOW])
@pytest.mark.parametrize("layout", DATASETS)
def test_a_layout_is_found_and_read_in_any_container(pack, tmp_path, layout, container):
    save(tmp_path, CONTAINERS[container](DATASETS[layout]))
    assert start_reading(tmp_path / container, split="train").layout == layout
    assert columns_of(store := pack(container, split="train")) == TRAINING[layout]
    source = eql.as_source(tmp_path / container, split="train")
    assert (source.classes, source._info.meanings) == (
        store.classes,
        store._info.meanings,
    )
    assert list(source.names or ()) == list(store.names or ())
    if layout != "hdf5":  # worker processes have their own way to open its files
        source = pickle.loads(pickle.dumps(keep := source))
        assert len(keep) == 2
    assert columns_of(source) == TRAINING[layout]


@pytest.mark.parametrize("layout", DATASETS)
def test_splits(unpacked, tmp_path, layout):
    path = tmp_path / unpacked(DATASETS[layout])
    names = ["val", "valid", "Validation"]
    if layout in ("cifar", "idx"):
        names = ["test", "testing"]
    for name in names:
        assert len(list(formats.read(path, split=name))) == 1
    assert len(list(formats.read(path, split="all", layout=layout))) == 3
    with pytest.raises(ValueError, match=r"holds the splits \[.*train"):
        formats.read(path, split="other")
    if layout != "idx":  # its default is the training split
        with pytest.raises(ValueError, match=r"holds the splits .*`split='all'`"):
            formats.read(path)


@pytest.mark.parametrize("layout", DATASETS)
def test_what_read_gives_is_what_pack_stores(unpacked, tmp_path, layout):
    samples = formats.read(tmp_path / unpacked(DATASETS[layout]), split="train")
    assert columns_of(samples) == TRAINING[layout]
    assert columns_of(eql.write_store(tmp_path / "s", samples)) == TRAINING[layout]


@pytest.mark.parametrize("layout", DATASETS)
def test_a_layout_that_is_not_there_is_refused(pack, unpacked, layout):
    with pytest.raises(ValueError, match="data holds no"):
        pack(unpacked({"a.dcm": b"DICM", "b.dcm": b"DICM"}), layout=layout)


def test_a_split_that_lacks_a_class_keeps_the_training_numbers(pack, unpacked):
    store = pack(unpacked(DATASETS["classes"]), split="val")
    assert (store.classes, store["label"].tolist()) == (["cat", "dog"], [1])


def test_a_class_may_be_called_train(pack, unpacked):
    files = {f"{name}/0.jpg": JPEGS[0] for name in ("bus", "car", "train")}
    assert pack(unpacked(files)).classes == ["bus", "car", "train"]


def test_a_root_that_fits_two_layouts_names_both(pack, unpacked):
    folder = unpacked(DATASETS["voc-segmentation"] | DATASETS["voc-detection"])
    with pytest.raises(ValueError, match=r"voc-segmentation.*voc-detection"):
        pack(folder, split="val")
    store = pack(folder, split="val", layout="voc-detection")
    assert store.classes == ["cat", "dog"]
    assert store[0]["boxes"].tolist() == [[0, 0, 40, 30]]


def test_folders_that_may_be_no_classes_are_refused(pack, unpacked):
    folder = unpacked({"images/0.jpg": JPEGS[0], "depth/0.png": MAPS[0]})
    with pytest.raises(ValueError, match=r"files=.*layout='classes'"):
        pack(folder)
    assert pack(folder, labels="depth")[0] == {"image": JPEGS[0], "segments": MAPS[0]}


def test_an_archive_for_each_class_or_split(pack, write):
    synsets = {f"n0{n}7.tar": tar({f"n0{n}7_1.JPEG": JPEGS[n]}) for n in (1, 4)}
    write("imagenet.tar", tar(synsets))
    assert pack("imagenet.tar").classes == ["n017", "n047"]

    train = zipped({"train/a/0.jpg": JPEGS[0], "train/b/1.jpg": JPEGS[1]})
    write("kaggle.zip", zipped({"train.zip": train, "test.zip": b"never opened"}))
    assert pack("kaggle.zip", split="train")["label"].tolist() == [0, 1]


def test_a_path_inside_an_archive(pack, write):
    write(
        "all.zip", zipped(under("a", DATASETS["csv"]) | under("b", DATASETS["jsonl"]))
    )
    with pytest.raises(ValueError, match=r"layout='csv'.*layout='jsonl'"):
        pack("all.zip")
    assert len(pack("all.zip/a", split="train")) == 2
    assert pack("all.zip/b/dev.jsonl")[0] == {"text": "c"}


def test_files_that_say_nothing_of_the_samples_are_counted(pack, unpacked):
    files = {"a/0.jpg": JPEGS[0], "README.md": "", "a/.DS_Store": "", "notes.txt": "0"}
    assert pack(unpacked(files)).metadata["passed_over"] == 3


def test_tables_that_may_be_unrelated_are_not_merged(pack, unpacked):
    folder = unpacked({"red.csv": "label,a\n1,2", "white.csv": "label,a\n0,3"})
    with pytest.raises(
        ValueError, match=r"may not belong together: red.csv, white.csv"
    ):
        pack(folder)
    assert len(pack(folder, split="all")) == len(pack(f"{folder}/*.csv")) == 2
