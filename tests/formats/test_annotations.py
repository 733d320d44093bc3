"""COCO, VOC, label maps and CIFAR."""

import json

import pytest
from downloads import (
    DATASETS,
    JPEGS,
    MAPS,
    cifar_pixels,
    cifar_rows,
    coco_json,
    tar,
    voc_xml,
    zipped,
)

import eqloader as eql
from eqloader import images

PICTURES = {f"{n}.jpg": JPEGS[n] for n in range(2)}


def test_coco_from_two_archives(pack, write):
    write("val2017.zip", zipped({f"val2017/{x}": y for x, y in PICTURES.items()}))
    files = {
        "annotations/instances_val2017.json": coco_json([0, 1]),
        "annotations/captions_val2017.json": coco_json([0, 1], captions=True),
    }
    annotations = write("annotations.zip", zipped(files))
    with pytest.raises(
        ValueError, match=r"labels='.*zip/annotations/captions_val2017\.json'"
    ):
        pack("val2017.zip", labels=annotations)

    store = pack("val2017.zip", labels=annotations / "instances_val2017.json")
    assert store.classes == ["car", "brush"]
    assert store.metadata["category_ids"] == [3, 90]
    assert store[1]["boxes"].shape == (0, 4)
    store = pack("val2017.zip", labels=annotations / "captions_val2017.json")
    assert list(store["captions"]) == [["A cat.", "Un chat."], []]


def test_coco_with_given_classes(pack, unpacked):
    store = pack(unpacked(DATASETS["coco"]), split="val", classes="none,brush,car")
    assert store[0]["box_labels"].tolist() == [1, 2]
    assert store.metadata["category_ids"] == [None, 90, 3]


def test_packed_boxes_can_be_decoded(pack, unpacked, key):
    store = pack(unpacked(DATASETS["coco"]), split="train").select("image", "boxes")
    decode = images.Decode(
        images.Resize(80), fields={"image": "image", "boxes": "boxes"}
    )
    loader = eql.Dataloader(
        store, 2, shuffle=False, decode=decode, ragged={"boxes": eql.Pad(2)}
    )
    boxes = loader.batch(key, 0).data["boxes"].values
    assert boxes[0, 1].tolist() == pytest.approx([0, 0, 20, 80 / 3])


@pytest.mark.parametrize(
    "key, change, message",
    [
        ("annotations", {"image_id": 5}, "annotation 0: no image has the id 5"),
        ("annotations", {"category_id": 5}, "annotation 0: no category has the id 5"),
        ("annotations", {"bbox": [1, 2]}, "annotation 0: its `bbox` must be four"),
        ("annotations", {"bbox": None}, "annotation 0: its `bbox` is missing"),
        ("images", {"file_name": "9.jpg"}, "image 0: there is no image '9.jpg'"),
        ("images", {"file_name": "1.jpg"}, "image 1: .*listed twice"),
        ("images", {"id": 10}, "image 1: the id 10 is taken"),
    ],
)
def test_bad_coco(pack, unpacked, key, change, message):
    whole = json.loads(coco_json([0, 1]))
    whole[key][0] |= change
    with pytest.raises(ValueError, match=message):
        pack(unpacked(PICTURES | {"coco.json": json.dumps(whole)}))


def test_xml_beside_its_images(pack, unpacked):
    files = {f"{n}.xml": voc_xml(("cat", (0, 1, 9, 9), 0)) for n in range(2)}
    assert pack(unpacked(PICTURES | files))[1]["boxes"].tolist() == [[0, 0, 9, 9]]


@pytest.mark.parametrize(
    "name, contents, message",
    [
        ("Annotations/0.xml", "<annotation>", r"0\.xml is not XML"),
        ("Annotations/0.xml", voc_xml(("cat", (1, "", 2, 3), 0)), "object 1: it needs"),
        ("ImageSets/Main/train.txt", "0\n7\n", "line 2: '7' has no image"),
    ],
)
def test_bad_voc(pack, unpacked, name, contents, message):
    with pytest.raises(ValueError, match=message):
        pack(unpacked(DATASETS["voc-detection"] | {name: contents}), split="train")


def test_label_maps_in_another_folder(pack, unpacked, tmp_path):
    maps = tmp_path / unpacked({"1.PNG": MAPS[1]}, "maps")
    with pytest.warns(UserWarning, match=r"no label map.*0\.jpg"):
        store = pack(unpacked(PICTURES), labels=maps)
    assert list(store) == [{"image": JPEGS[1], "segments": MAPS[1]}]
    unpacked({"1.tif": MAPS[1]}, "maps")
    with pytest.raises(ValueError, match=r"could be any of 1\.PNG, 1\.tif"):
        pack("data", labels=maps)


def test_cifar_100(pack, write):
    files = {
        "c/train.bin": cifar_rows([1, 2], [0, 1]),
        "c/test.bin": cifar_rows([0, 0]),
        "c/fine_label_names.txt": "apple\nbee\ncup\n",
        "c/coarse_label_names.txt": "food\nthings\n",
    }
    write("cifar-100-binary.tar.gz", tar(files, "w:gz"))
    store = pack("cifar-100-binary.tar.gz", split="train", classes="cup,bee,apple")
    assert (store["image"][0] == cifar_pixels(2)).all()
    assert store["label"].tolist() == [0, 1]
    assert store["coarse_label"].tolist() == [1, 0]
    assert store.metadata["categories"] == {"coarse_label": ["food", "things"]}


@pytest.mark.parametrize(
    "files, message",
    [
        ({"py/data_batch_1": "?", "py/readme.html": "?"}, "cifar-10-binary.tar.gz"),
        ({"py/train": "?", "py/test": "?", "py/meta": "?"}, "cifar-100-binary.tar.gz"),
        ({"test_batch.bin": cifar_rows([1])[:-1]}, "no multiple of 3,073"),
        ({"test_batch.bin": cifar_rows([1], [10])}, "row 1 has no label"),
    ],
)
def test_bad_cifar(pack, write, files, message):
    write("cifar.tar.gz", tar(files, "w:gz"))
    with pytest.raises(ValueError, match=message):
        pack("cifar.tar.gz")
