"""The shapes that downloads of images really have, and what each must be taken for."""

import ast
import re

import numpy as np
import pytest
from braceexpand import braceexpand
from downloads import JPEGS, MAPS, coco_json, idx, npy, tar, zipped
from helpers import encode, photo

from eqloader import formats


def pictures(patterns):
    names = [name for pattern in patterns.split() for name in braceexpand(pattern)]
    contents = {"jpg": JPEGS[0], "png": MAPS[1]}
    return {name: contents.get(name[-3:], name) for name in names}


@pytest.mark.parametrize(
    "patterns, message",
    [
        ("{train,eval}/{cat,dog}/1.jpg", "holds the splits"),
        ("train/{cat,dog}/1.jpg unlabeled/1.jpg", "holds the splits"),
        ("seg_{train,test}/{cat,dog}/1.jpg", "holds the splits"),
        ("{cat,dog}/{train,test}/1.jpg", "holds the splits"),
        ("{rps,rps-test-set}/{rock,paper}/1.jpg", "hold only folders"),
        ("{train_images,test_data}/1.jpg", "holds the splits"),
        ("{train,val,test}{,annot}/{a,b}.png", "belong together"),
        ("train/a_01.jpg train_masks/a_01_mask.png", "belong together"),
        ("{box_train,box_test,gt,query}/1.jpg", "holds the splits"),
        ("jpg/{a,b}.jpg imagelabels.mat", "may hold the labels"),
        ("{greek,latin}/letter{1,2}/1.jpg", "hold only folders.*Say what goes"),
        ("{cat,dog}/1.jpg teaser.png", "passes over teaser.png"),
        ("images/{a,b,c}.jpg masks/a.png", "passes over images/b.jpg, images/c.jpg"),
        ("pets/{cat,dog}/1.jpg assets/teaser.png", "hold only folders"),
    ],
)
def test_folders_that_are_no_classes(pack, unpacked, patterns, message):
    with pytest.raises(ValueError, match=message):
        pack(unpacked(pictures(patterns)))


@pytest.mark.parametrize(
    "patterns, options",
    [
        ("{bullet_train,cat,dog,test_tube}/1.jpg", {}),
        ("{cat,dog}/{a,b}/1.jpg", {"layout": "classes"}),
        ("{cat,dog}/img_{0,1,3}.jpg", {}),
        ("brick/{0,1}.png {cat,dog}/{0,1}.jpg", {}),
        ("cat/{1,2,3}_cat.jpg dog/{1,2,3}_dog.jpg", {}),
        ("{image,table,text}/1.jpg", {}),
        ("fake/{1,2,3}.jpg real/{1,2,3}.jpg", {}),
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


@pytest.mark.parametrize(
    "patterns, split, fields, length",
    [
        ("PNGImages/F{1,2}.jpg PedMasks/F{1,2}_mask.png", None, "image segments", 2),
        ("rgb/{1,2,3}.jpg depth/{1,2,3}.png", None, "image segments", 3),
        ("{HR,LR}/{07,31,45}.jpg", None, "image target", 3),
        ("HR/{1,2,3}.jpg LR/{1,2,3}x2.jpg", None, "image target", 3),
        ("{a,b,c}{.jpg,_mask.png}", None, "image segments", 3),
        ("{a,b,c}.{jpg,png}", None, "image segments", 3),
        ("{bad,good}/{1,2}{.jpg,_seg.png}", None, "image label segments", 4),
        (
            "{bad,good}/{images/{a,b}.jpg,masks/{a,b}.png}",
            None,
            "image label segments",
            4,
        ),
        ("{train,test}/{a,b}.{jpg,txt}", "test", "image text", 2),
        ("{cat,dog}/{1,2}.{jpg,txt}", None, "image label text", 4),
        ("a/{abbey,airfield}/1.jpg b/{barn,beach}/1.jpg", None, "image label", 4),
        ("{train,val}/{a/{ab,ac},b/{ba,be}}/1.jpg", "val", "image label", 4),
        (
            "{train,val}/{a,b}.jpg {train,val}annot/{a,b}.png",
            "val",
            "image segments",
            2,
        ),
        ("{a,b,c}{.jpg,_mask.png} _classes.csv", None, "image segments", 3),
        ("scans/{0..5}.dcm overview.png", None, "dcm", 6),
        (
            "leftImg8bit/{train,val}/{aachen/aachen,ulm/ulm}_{03,19}_leftImg8bit.jpg "
            "gtFine/{train,val}/{aachen/aachen,ulm/ulm}_{03,19}_gtFine_{color,labelIds}.png",
            "val",
            "image segments",
            4,
        ),
    ],
)
def test_the_proposed_templates_work(pack, unpacked, patterns, split, fields, length):
    folder = unpacked(pictures(patterns))
    with pytest.raises(ValueError, match="Pass `files=") as raised:
        pack(folder, split=split)
    files = ast.literal_eval(re.search("files=(.*?)`", str(raised.value))[1])
    store = pack(folder, split=split, files=files)
    assert (sorted(store[0]), len(store)) == (fields.split(), length)


def test_a_wrapping_folder_is_no_class(pack, write, unpacked):
    write("a.zip", zipped(pictures("Flicker8k/{1,2}.jpg")))
    assert list(pack("a.zip")[0]) == ["image"]
    folder = unpacked(pictures("train/{cat,dog}/1.jpg test/unknown/1.jpg"))
    assert list(pack(folder, split="test")[0]) == ["image"]
    with pytest.raises(ValueError, match="'test' has no class folders"):
        pack(folder, split="all")


def test_maps_with_an_ending_of_their_own(pack, unpacked):
    folder = unpacked(pictures("{train,test}/a_01.jpg train_masks/a_01_mask.png"))
    with pytest.raises(ValueError, match="train_masks/a_01_mask"):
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
    with pytest.raises(ValueError, match=f"over {name}, where.*layout='classes'"):
        pack(unpacked(pictures("{cat,dog}/1.jpg") | {name: table}))


def test_coco_beside_class_folders_is_a_choice(pack, unpacked):
    files = pictures("cat/0.jpg dog/1.jpg") | {"boxes.json": coco_json([0, 1])}
    with pytest.raises(ValueError, match=r"layout='classes'.*layout='coco'"):
        pack(unpacked(files))


def test_a_list_of_names_picks_from_class_folders(pack, unpacked):
    files = pictures("images/{pie,ribs}/{1,2}.jpg") | {"meta/test.txt": "ribs/2\n"}
    store = pack(unpacked(files), labels="meta/test.txt")
    assert (store.classes, store["label"].tolist()) == (["pie", "ribs"], [1])


def test_kaggle_s_example_answers_are_no_labels(pack, unpacked):
    files = pictures("test/1.jpg") | {"sample_submission.csv": "id,label\n1,0"}
    assert list(pack(unpacked(files))[0]) == ["image"]


@pytest.mark.parametrize("folder", ["images/{pie,ribs}", "{images,masks}"])
def test_lists_of_names_are_splits(pack, unpacked, folder):
    names = ["pie/1\r\nribs/1", "ribs/2"] if "pie" in folder else ["#\n1\n3", "2"]
    lists = {
        "meta/train.txt": names[0],
        "meta/test.txt": names[1],
        "meta/train.json": "{}",
    }
    folder = unpacked(pictures(folder + "/{1,2,3}.png") | lists)
    with pytest.raises(ValueError, match=r"splits \['test', 'train'\]"):
        pack(folder)
    assert len(pack(folder, split="train")) == 2
    test = pack(folder, split="test")
    assert len(test) == 1 and test.names[0].endswith("/2.png")
    assert test[0].get("label") == 1 or "segments" in test[0]
    unpacked({"meta/test.txt": names[1] + "\nlost"})
    with pytest.raises(ValueError, match=r"test.txt, line 2: 'lost' is no image"):
        pack(folder, split="test")


def test_the_labels_in_lists_of_names_are_not_lost(pack, unpacked):
    lists = {"train.txt": "71 cat\n72 dog", "test.txt": "73 dog"}
    folder = unpacked(pictures("images/{71,72,73}.jpg") | lists)
    with pytest.raises(ValueError, match=r"Pass `labels='train\.txt'`"):
        pack(folder, split="train")
    assert pack(folder, split="train", labels="train.txt")["label"].tolist() == [0, 1]
    assert pack(folder, split="test", labels="test.txt")["label"].tolist() == [1]


def test_numbered_shards_are_no_classes(pack, write):
    for number in (0, 1):
        write(f"d/s-00{number}.tar", tar({f"{number}.jpg": JPEGS[number]}))
    assert list(pack("d")) == [{"image": JPEGS[0]}, {"image": JPEGS[1]}]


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
    assert list(pack(folder).names) == ["cat/1.jpg", "dog/1.jpg"]


def test_a_number_is_no_ending_of_a_map(pack, unpacked):
    with pytest.raises(ValueError, match="No image"):
        pack(unpacked(pictures("images/a.jpg masks/a_1.png")))


def test_counted_images_at_two_scales_are_pairs(pack, unpacked):
    small = encode(photo(15, 20))
    with pytest.raises(ValueError, match=r"'image': 'HR/\{id\}.jpg', 'target': 'LR/"):
        pack(
            unpacked(pictures("HR/{1,2}.jpg") | {"LR/1.jpg": small, "LR/2.jpg": small})
        )
