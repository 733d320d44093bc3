"""Small datasets in the layouts that people download, as dicts of names and bytes."""

import io
import json
import struct
import tarfile
import zipfile

import h5py
import numpy as np
import pyarrow as pa
from helpers import encode, photo
from pyarrow import parquet

JPEGS = [encode(photo(30, 40, n)) for n in range(6)]
MAPS = [encode(np.full((30, 40), n, np.uint8), "PNG") for n in range(6)]


def as_bytes(contents):
    return contents.encode() if isinstance(contents, str) else contents


def tar(files, mode="w"):
    pairs = files.items() if isinstance(files, dict) else files
    with tarfile.open(fileobj=(file := io.BytesIO()), mode=mode) as archive:
        for name, contents in pairs:
            member = tarfile.TarInfo(name)
            member.size = len(as_bytes(contents))
            archive.addfile(member, io.BytesIO(as_bytes(contents)))
    return file.getvalue()


def zipped(files, compression=zipfile.ZIP_DEFLATED):
    with zipfile.ZipFile(file := io.BytesIO(), "w", compression) as archive:
        for name, contents in files.items():
            archive.writestr(name, contents)
    return file.getvalue()


def under(folder, files):
    return {f"{folder}/{name}": contents for name, contents in files.items()}


def save(root, files):
    for name, contents in files.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_bytes(as_bytes(contents))


# Each turns a dataset's files into one folder or archive whose name starts with "data".
CONTAINERS = {
    "data": lambda files: under("data", files),
    "data-wrapped": lambda files: under("data-wrapped/data-wrapped", files),
    "data.zip": lambda files: {"data.zip": zipped(files)},
    "data.tar": lambda files: {"data.tar": tar(files)},
    "data.tgz": lambda files: {"data.tgz": tar(under("./data", files), "w:gz")},
    "data-mac.zip": lambda files: {
        "data-mac.zip": zipped(under("data-mac", files) | {"__MACOSX/._a.jpg": b"x"})
    },
}


def npy(array):
    np.save(file := io.BytesIO(), array)
    return file.getvalue()


def hdf5(arrays):
    with h5py.File(file := io.BytesIO(), "w") as whole:
        whole.update(arrays)
    return file.getvalue()


def idx(array):
    header = struct.pack(f">HBB{array.ndim}I", 0, 8, array.ndim, *array.shape)
    return header + array.astype("u1").tobytes()


def jsonl(*objects):
    return "".join(json.dumps(x) + "\n" for x in objects)


def parquet_file(columns, classes=None):
    metadata = None
    if classes is not None:
        features = {"label": {"names": classes, "_type": "ClassLabel"}}
        metadata = {"huggingface": json.dumps({"info": {"features": features}})}
    parquet.write_table(pa.table(columns, metadata=metadata), file := io.BytesIO())
    return file.getvalue()


def voc_xml(*objects):
    """Each object has a head, whose box must not be taken for its own."""
    box = (
        "<bndbox><xmin>{}</xmin><ymin>{}</ymin><xmax>{}</xmax><ymax>{}</ymax></bndbox>"
    )
    parts = [
        f"<object><name>{name}</name><difficult>{difficult}</difficult>"
        f"<part><name>head</name>{box.format(9, 9, 9, 9)}</part>"
        f"{box.format(*corners)}</object>"
        for name, corners, difficult in objects
    ]
    return f"<annotation>{''.join(parts)}</annotation>"


def coco_json(numbers, captions=False):
    """The first image has two annotations, and the others none."""
    annotations = [
        {"category_id": 90, "bbox": [1, 2, 3, 4.5], "iscrowd": 0},
        {"category_id": 3, "bbox": [0, 0, 10, 10], "iscrowd": 1},
    ]
    whole = {"images": [{"id": 10 * n, "file_name": f"{n}.jpg"} for n in numbers]}
    if captions:
        annotations = [{"caption": "A cat."}, {"caption": "Un chat."}]
    else:
        whole["categories"] = [{"id": 90, "name": "brush"}, {"id": 3, "name": "car"}]
    whole["annotations"] = [x | {"image_id": 10 * numbers[0]} for x in annotations]
    return json.dumps(whole)


def cifar_pixels(number):
    return np.random.default_rng(number).integers(0, 256, (32, 32, 3), np.uint8)


def cifar_rows(*labels):
    """Each sample's pixels are those of its last label."""
    planes = [cifar_pixels(own[-1]).transpose(2, 0, 1).tobytes() for own in labels]
    return b"".join(bytes(own) + x for own, x in zip(labels, planes, strict=True))


def _pictures(folder, numbers):
    return {f"{folder}{n}.jpg": JPEGS[n] for n in numbers}


_VOC = _pictures("JPEGImages/", range(3))
_DIGITS = np.arange(12).reshape(3, 2, 2)

# In each, the training split has 2 samples and the other has 1.
DATASETS = {
    "classes": {
        "train/cat/0.jpg": JPEGS[0],
        "train/dog/1.jpg": JPEGS[1],
        "valid/dog/2.jpg": JPEGS[2],
    },
    "images": _pictures("train/", [0, 1]) | _pictures("val/", [2]),
    "image-table": {
        **_pictures("train/", [0, 1]),
        **_pictures("validation/", [2]),
        "train/metadata.jsonl": jsonl(
            {"file_name": "1.jpg", "text": "b", "score": 2},
            {"file_name": "0.jpg", "text": "a", "score": 0.5},
        ),
        "validation/metadata.jsonl": jsonl(
            {"file_name": "2.jpg", "text": "c", "score": 1.5}
        ),
    },
    "masks": {
        **_pictures("images/train/", [0, 1]),
        **_pictures("images/val/", [2]),
        "masks/train/0.png": MAPS[0],
        "masks/train/1.png": MAPS[1],
        "masks/val/2.png": MAPS[2],
    },
    "voc-segmentation": {
        **_VOC,
        **{f"SegmentationClass/{n}.png": MAPS[n] for n in range(3)},
        "ImageSets/Segmentation/train.txt": "0\r\n1\r\n",
        "ImageSets/Segmentation/val.txt": "2\n",
        "ImageSets/Segmentation/trainval.txt": "0\n1\n2\n",
    },
    "voc-detection": {
        **_VOC,
        "Annotations/0.xml": voc_xml(
            ("dog", (1, 2, 11, 12), 0), ("cat", (3, 3, 5, 5), 1)
        ),
        "Annotations/1.xml": voc_xml(),
        "Annotations/2.xml": voc_xml(("dog", (1, 1, 40, 30), 0)),
        "ImageSets/Main/train.txt": "0\n1\n",
        "ImageSets/Main/val.txt": "2\n",
        "ImageSets/Main/dog_train.txt": "0  1\n1 -1\n",
    },
    "coco": {
        **_pictures("train2017/", [0, 1]),
        **_pictures("val2017/", [2]),
        "annotations/instances_train2017.json": coco_json([0, 1]),
        "annotations/instances_val2017.json": coco_json([2]),
    },
    "yolo": {
        **_pictures("images/train/", [0, 1]),
        **_pictures("images/val/", [2]),
        "labels/train/0.txt": "1 0.5 0.5 0.5 0.2\n",
        "labels/val/2.txt": "0 0.5 0.5 1 1\n",
        "data.yaml": "path: ../x\ntrain: images/train\nval: images/val\n"
        "names:\n  0: no\n  1: yes\n",
    },
    "hdf5": {
        "all.h5": hdf5({"train/x": _DIGITS[:2], "val/x": _DIGITS[2:], "version": 2})
    },
    "cifar": {
        "train.bin": cifar_rows([0, 1], [0, 0]),
        "test.bin": cifar_rows([0, 2]),
        "fine_label_names.txt": "plane\ncar\nbird\n\n",
        "readme.html": "<a>",
    },
    "idx": {
        "train-images-idx3-ubyte": idx(_DIGITS[:2]),
        "train-labels-idx1-ubyte": idx(np.array([7, 8])),
        "t10k-images-idx3-ubyte": idx(_DIGITS[2:]),
        "t10k-labels-idx1-ubyte": idx(np.array([9])),
    },
    "numpy": {
        "x_train.npy": npy(_DIGITS[:2]),
        "y_train.npy": npy(np.array([7, 8])),
        "x_val.npy": npy(_DIGITS[2:]),
        "y_val.npy": npy(np.array([9])),
    },
    "csv": {"train.csv": "label,a\n1,2\n0,3\n", "val.csv": "label,a\n1,4\n"},
    "jsonl": {
        "train-0.jsonl": jsonl({"text": "a"}),
        "train-1.jsonl": jsonl({"text": "b"}),
        "dev.jsonl": jsonl({"text": "c"}),
    },
    "parquet": {
        "README.md": "About",
        "data/train-00000-of-00001.parquet": parquet_file({"x": [1, 2]}),
        "data/validation-00000-of-00001.parquet": parquet_file({"x": [3]}),
    },
    "webdataset": {
        "train-000.tar": tar({"0.jpg": JPEGS[0], "0.cls": "1"}),
        "train-001.tar": tar({"1.jpg": JPEGS[1], "1.cls": "0"}),
        "val-000.tar": tar({"2.jpg": JPEGS[2], "2.cls": "1"}),
    },
}
