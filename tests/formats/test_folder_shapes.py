"""The shapes that downloads of images really have, and what each must be taken for."""

import numpy as np
import pytest
from braceexpand import braceexpand
from downloads import JPEGS, MAPS, coco_json, idx, npy, tar, zipped

from eqloader import formats


def pictures(patterns):
    names = [name for pattern in patterns.split() for name in braceexpand(pattern)]
    return {name: JPEGS[0] if name.endswith("jpg") else MAPS[1] for name in names}


@pytest.mark.parametrize(
    "patterns, message",
    [
        ("{train,eval}/{cat,dog}/1.jpg", "holds the splits"),
        ("train/{cat,dog}/1.jpg unlabeled/1.jpg", "holds the splits"),
        ("seg_{train,test}/{cat,dog}/1.jpg", "holds the splits"),
        ("{cat,dog}/{train,test}/1.jpg", "holds the splits"),
        ("{rps,rps-test-set}/{rock,paper}/1.jpg", "look like splits"),
        ("{train,val,test}{,annot}/a1.png", "annotations"),
        ("train/a_01.jpg train_masks/a_01_mask.png", "annotations"),
        ("PNGImages/F1.png PedMasks/F1_mask.png", "annotations"),
        ("rgb/{a,b,c}.jpg normals/{a,b,c}.png", "annotations"),
        ("images_part_{1,2}/1.jpg", "parts of one download"),
        ("pets/{cat,dog}/1.jpg assets/teaser.png", "only one of the folders"),
    ],
)
def test_folders_that_are_no_classes(pack, unpacked, patterns, message):
    with pytest.raises(ValueError, match=message):
        pack(unpacked(pictures(patterns)))


@pytest.mark.parametrize(
    "patterns, options",
    [
        ("{bullet_train,cat,dog,test_tube}/{a,b}/1.jpg", {}),
        ("{image,table,text}/1.jpg", {}),
        ("fake/{1,2,3}.png real/{1,2,3}.jpg", {}),
        ("{with_mask,without_mask}/1.png", {}),
        ("class_{0,1}/1.jpg", {}),
        ("{bus,test,train}/1.jpg", {"layout": "classes"}),
    ],
)
def test_folders_that_are_classes(pack, unpacked, patterns, options):
    files = pictures(patterns)
    store = pack(unpacked(files), **options)
    found = [store.classes[label] for label in store["label"]]
    assert found == [name.partition("/")[0] for name in files]


def test_a_wrapping_folder_is_no_class(pack, write, unpacked):
    write("a.zip", zipped(pictures("Flicker8k/{1,2}.jpg")))
    assert list(pack("a.zip")[0]) == ["image"]
    folder = unpacked(pictures("train/{cat,dog}/1.jpg test/unknown/1.jpg"))
    assert list(pack(folder, split="test")[0]) == ["image"]
    with pytest.raises(ValueError, match="'test' has no class folders"):
        pack(folder, split="all")


def test_maps_with_an_ending_of_their_own(pack, unpacked):
    folder = unpacked(pictures("{train,test}/a_01.jpg train_masks/a_01_mask.png"))
    with pytest.warns(UserWarning, match="train_masks/a_01_mask.png"):
        pack(folder, split="train")
    assert pack(folder, split="train", labels="train_masks")[0]["segments"] == MAPS[1]
    with pytest.raises(ValueError, match="is for 'train_masks'"):
        pack(folder, split="test", labels="train_masks")


def test_a_row_never_takes_another_split_s_image(pack, unpacked):
    files = pictures("train/1.jpg test/{1,2}.jpg") | {"train.csv": "id,label\n1,a\n2,b"}
    with pytest.raises(ValueError, match="line 3: there is no image '2'"):
        pack(unpacked(files), split="train", labels="train.csv")


@pytest.mark.parametrize("name", ["metadata.csv", "sizes.csv"])
def test_a_table_beside_class_folders_takes_no_labels_away(pack, unpacked, name):
    table = "file_name,width\ncat/1.jpg,3\ndog/1.jpg,3"
    with pytest.warns(UserWarning, match=name):
        store = pack(unpacked(pictures("{cat,dog}/1.jpg") | {name: table}))
    assert store.classes == ["cat", "dog"]


def test_coco_beside_class_folders_is_a_choice(pack, unpacked):
    files = pictures("cat/0.jpg dog/1.jpg") | {"boxes.json": coco_json([0, 1])}
    with pytest.raises(ValueError, match=r"layout='classes'.*layout='coco'"):
        pack(unpacked(files))


def test_a_list_of_names_picks_from_class_folders(pack, unpacked):
    files = pictures("images/{pie,ribs}/{1,2}.jpg") | {"meta/test.txt": "ribs/2\n"}
    with pytest.warns(UserWarning, match="no row for 3"):
        store = pack(unpacked(files), labels="meta/test.txt")
    assert (store.classes, store["label"].tolist()) == (["pie", "ribs"], [1])


def test_kaggle_s_example_answers_are_no_labels(pack, unpacked):
    files = pictures("test/1.jpg") | {"sample_submission.csv": "id,label\n1,0"}
    with pytest.warns(UserWarning, match="sample_submission.csv"):
        assert list(pack(unpacked(files))[0]) == ["image"]


def test_a_data_file_with_another_split_in_its_name_is_named(pack, unpacked):
    files = pictures("{train,test}/{cat,dog}/1.jpg") | {"train/cat/test_1.dcm": "?"}
    with pytest.warns(UserWarning, match="test_1.dcm"):
        pack(unpacked(files), split="train")


def test_numbered_shards_are_no_classes(pack, write):
    for number in (0, 5):
        write(f"d/s-00{number}.tar", tar({f"{number}.jpg": JPEGS[number]}))
    assert list(pack("d")) == [{"image": JPEGS[0]}, {"image": JPEGS[5]}]


def test_arrays_that_may_be_samples_classes_or_fields(pack, write, unpacked):
    files = {f"{name}.npy": npy(np.arange(3)) for name in ("cat", "dog")}
    write("a.tar", tar(files))
    assert len(pack("a.tar")) == 2
    with pytest.raises(ValueError, match="layout='numpy'"):
        pack(unpacked(files))


def test_idx_images_in_an_archive_find_their_labels(pack, write):
    files = {
        "m/images.idx3-ubyte": idx(np.zeros((2, 1, 1))),
        "m/labels.idx1-ubyte": idx(np.arange(2)),
    }
    write("a.zip", zipped(files))
    assert pack("a.zip/m/images.idx3-ubyte")["label"].tolist() == [0, 1]


def test_a_store_inside_the_folder_holds_no_images(pack, unpacked, tmp_path):
    folder = tmp_path / unpacked(pictures("{cat,dog}/1.jpg"))
    formats.pack(folder, folder / "store")
    with pytest.warns(UserWarning, match="store/data-"):
        assert list(pack(folder).names) == ["cat/1.jpg", "dog/1.jpg"]


def test_a_number_is_no_ending_of_a_map(pack, unpacked):
    with pytest.raises(ValueError, match="No image"):
        pack(unpacked(pictures("images/a.jpg masks/a_1.png")))
