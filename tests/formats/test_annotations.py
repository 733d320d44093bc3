"""COCO, VOC, YOLO, label maps and CIFAR."""

import json
import struct
import zlib

import pytest
from downloads import (
    DATASETS,
    JPEGS,
    MAPS,
    cifar_pixels,
    cifar_rows,
    coco_json,
    tar,
    under,
    voc_xml,
    zipped,
)
from helpers import decoded, encode, photo
from PIL import Image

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


def test_cifar_10_needs_all_its_batches(pack, unpacked, tmp_path):
    files = {f"data_batch_{n}.bin": cifar_rows([n]) for n in range(1, 6)}
    assert pack(unpacked(files))["label"].tolist() == [1, 2, 3, 4, 5]
    (tmp_path / "data/data_batch_5.bin").unlink()
    with pytest.raises(ValueError, match=r"lacks data_batch_5\.bin"):
        pack("data")
    assert len(pack("data/data_batch_*.bin")) == 4


def test_coco_s_keypoints_and_masks(pack, unpacked):
    whole = json.loads(coco_json([0, 1]))
    runs = {"size": [30, 40], "counts": [5, 1195]}
    whole["images"][0] |= {"width": 80, "height": 60}
    whole["categories"][0]["keypoints"] = ["left", "right"]
    whole["annotations"][0]["segmentation"] = [[0, 0, 8, 0, 8, 6]]
    whole["annotations"][0]["keypoints"] = [2, 4, 2, 6, 8, 1]
    whole["annotations"][1]["segmentation"] = runs
    folder = unpacked(PICTURES | {"coco.json": json.dumps(whole)})
    with pytest.raises(ValueError, match=r"40 x 30, but .*80 x 60.*sizes='stated'"):
        pack(folder)
    store = pack(folder, sizes="stated")
    assert store.metadata["joints"] == ["left", "right"]
    assert store[0]["keypoints"].tolist() == [[[1, 2, 2], [3, 4, 1]], [[0] * 3] * 2]
    assert store[0]["boxes"][1].tolist() == [0, 0, 5, 5]
    assert list(store["masks"]) == [[[[0, 0, 4, 0, 4, 3]], runs], []]
    assert pack(folder, sizes="actual")[0]["boxes"][1].tolist() == [0, 0, 10, 10]


def test_coco_s_panoptic_files_are_named(pack, unpacked):
    whole = json.loads(coco_json([0, 1]))
    whole["annotations"] = [{"image_id": 0, "segments_info": []}]
    with pytest.raises(ValueError, match="panoptic"):
        pack(unpacked(PICTURES | {"coco.json": json.dumps(whole)}))


def test_voc_s_stated_size_and_further_boxes(pack, unpacked):
    box = "<bndbox><xmin>1</xmin><ymin>1</ymin><xmax>{}</xmax><ymax>6</ymax></bndbox>"
    text = (
        "<annotation><size><width>80</width><height>60</height></size><object>"
        f"<name>car</name>{box.format(4)}{box.format(8)}</object></annotation>"
    )
    folder = unpacked({"a.jpg": JPEGS[0], "a.xml": text})
    with pytest.raises(ValueError, match=r"a\.xml states 80 x 60"):
        pack(folder)
    assert pack(folder, sizes="stated")[0]["boxes"].tolist() == [
        [0, 0, 2, 3],
        [0, 0, 4, 3],
    ]


def test_yolo_as_roboflow_exports_it(pack, unpacked):
    files = {
        "train/images/a.jpg": JPEGS[0],
        "train/labels/a.txt": "1 0 0 0.5 0 0.5 1\r\n\r\n",
        "valid/images/b.jpg": JPEGS[1],
        "valid/labels/b.txt": "",
        "data.yaml": "train: ../train/images\nval: ../valid/images\n"
        "test: ../test/images\nnames: ['no', 'on']",
    }
    store = pack(unpacked(files), split="train", classes="on,no")
    assert store[0]["boxes"].tolist() == [[0, 0, 20, 30]]
    assert store[0]["box_labels"].tolist() == [0]
    assert store[0]["masks"] == [[[0, 0, 20, 0, 20, 30]]]
    assert pack("data", split="val")[0]["boxes"].shape == (0, 4)
    with pytest.raises(ValueError, match=r"splits \['train', 'val'\]"):
        pack("data", split="test")


def test_yolo_s_keypoints_and_lists(pack, unpacked):
    files = under("images", PICTURES) | {
        "labels/1.txt": "0 .5 .5 1 1 .5 .5 2",
        "a.txt": "./images/0.jpg",
        "b.txt": "./images/1.jpg",
        "pose.yaml": "train: a.txt\nval: b.txt\nkpt_shape: [1, 3]\nnames: [person]",
    }
    assert pack(unpacked(files), split="val")[0]["keypoints"].tolist() == [
        [[20, 15, 2]]
    ]


@pytest.mark.parametrize(
    "name, text, message",
    [
        ("labels/train/0.txt", "2 .5 .5 1 1", "line 1: there is no class 2"),
        ("labels/train/0.txt", "0 .5 .5 1 1 .9", "line 1: it must be a class and 4"),
        ("labels/train/0.txt", "0 20 15 8 8", "line 1: .*shares"),
        ("labels/train/9.txt", "0 .5 .5 1 1", "no image for labels/train/9.txt"),
        ("data.yaml", "names: [a", "is not YAML"),
    ],
)
def test_bad_yolo(pack, unpacked, name, text, message):
    with pytest.raises(ValueError, match=message):
        pack(unpacked(DATASETS["yolo"] | {name: text}), split="train")


def test_yolo_by_its_settings_and_with_a_split_that_has_no_labels(
    pack, unpacked, tmp_path
):
    unpacked(DATASETS["yolo"])
    assert pack("data/data.yaml", split="val").classes == ["no", "yes"]
    (tmp_path / "data/labels/val/2.txt").unlink()
    with pytest.raises(ValueError, match="no image of this split has a file of labels"):
        pack("data", split="val")


@pytest.mark.parametrize("is_packed", [False, True])
def test_yolo_s_boxes_fit_a_photograph_that_exif_turns(
    is_packed, pack, unpacked, tmp_path
):
    exif = Image.Exif()
    exif[0x0112] = 6
    files = {
        "images/a.jpg": encode(photo(24, 32), exif=exif),
        "labels/a.txt": "0 .5 .25 1 .5",
    }
    folder = unpacked(files)
    data = pack(folder) if is_packed else eql.as_source(tmp_path / folder)

    def boxes(data, **options):
        decode = images.Decode(images.Letterbox(32), **options)
        loader = eql.Dataloader(data, 1, ragged=eql.Pad(2), decode=decode)
        return loader.batch(None, 0).data["boxes"].values[0, 0].tolist()

    assert boxes(data) == [4, 0, 28, 16]
    for options in [{"annotations": "stored"}, {"exif": "ignore"}]:
        with pytest.raises(ValueError, match="Leave `annotations=` and `exif=` out"):
            boxes(data, **options)
    with pytest.raises(ValueError, match="nothing tells"):
        boxes(eql.concatenate([data, eql.as_source(data[:])]))


def test_a_map_with_four_bits_of_grey_is_refused(pack, unpacked, tmp_path):
    def chunk(kind, contents):
        checksum = zlib.crc32(kind + contents).to_bytes(4)
        return len(contents).to_bytes(4) + kind + contents + checksum

    header = chunk(b"IHDR", struct.pack(">IIBBBBB", 40, 30, 4, 0, 0, 0, 0))
    rows = chunk(b"IDAT", zlib.compress((b"\0" + b"\x1f" * 20) * 30))
    png = b"\x89PNG\r\n\x1a\n" + header + rows + chunk(b"IEND", b"")
    folder = unpacked({"images/a.jpg": JPEGS[0], "masks/a.png": png})
    with pytest.raises(ValueError, match="2 or 4 bits of grey"):
        pack(folder)
    with pytest.raises(ValueError, match="2 or 4 bits of grey"):
        decoded(eql.as_source(tmp_path / folder), images.Resize(8))
