"""Every command of the page "Packing files" runs, and gives the fields it lists."""

import gzip
import io
import re
import shlex

import numpy as np
import pytest
from downloads import (
    DATASETS,
    JPEGS,
    MAPS,
    cifar_rows,
    coco_json,
    jsonl,
    npy,
    save,
    tar,
    under,
    zipped,
)
from helpers import ROOT
from typer.testing import CliRunner

import eqloader as eql
from eqloader._cli._commands import app
from eqloader._core.fields import Fields
from eqloader._core.messages import command_line

PAGE = (ROOT / "docs/getting-data-in.md").read_text()
ROWS = re.findall(r"^\| [^|]+ \| `eqloader (pack [^`]+)` \| ([^|]+) \|$", PAGE, re.M)
IMAGENET = re.findall(r"^eqloader (pack .*)$", PAGE, re.M)


def downloads():
    photos = {"0.jpg": JPEGS[0], "1.jpg": JPEGS[1]}
    voc = DATASETS["voc-segmentation"] | DATASETS["voc-detection"]
    voc["ImageSets/Main/trainval.txt"] = "0\n1\n2\n"
    np.savez(arrays := io.BytesIO(), x_train=[1, 2], x_test=[3])
    pixels = ",".join(f"pixel{n}" for n in range(784))
    return {
        "flowers.zip": zipped(under("rose", photos) | under("tulip", photos)),
        "pets.zip": zipped(DATASETS["classes"]),
        **under("photos", photos),
        "labels.csv": "file,label\n0.jpg,cat\n1.jpg,dog\n",
        "scores.csv": "file,cute,calm\n0.jpg,0.5,1\n1.jpg,1,0\n",
        **under("captioned", DATASETS["image-table"]),
        **under("masks", {"0.png": MAPS[0], "1.png": MAPS[1]}),
        "VOC.tar": tar(under("VOCdevkit/VOC2012", voc)),
        "val2017.zip": zipped(under("val2017", photos)),
        "instances_val2017.json": coco_json([0, 1]),
        "captions_val2017.json": coco_json([0, 1], captions=True),
        "cifar-10-binary.tar.gz": tar({"b/test_batch.bin": cifar_rows([1])}, "w:gz"),
        **under("yolo", DATASETS["yolo"]),
        "fields.h5": DATASETS["hdf5"]["all.h5"],
        **under("mnist", DATASETS["idx"]),
        "digits.csv": f"label,{pixels}\n7{',0' * 784}\n",
        "penguins.csv.gz": gzip.compress(
            b"species,island,mass,sex\nA,Dream,,MALE\nB,Biscoe,3,\n"
        ),
        "reviews.csv": 'stars,review\n5,"Good, and cheap"\n',
        "chats.jsonl": jsonl({"messages": [{"role": "user", "content": "hi"}]}),
        **under("repository", DATASETS["parquet"]),
        "shard-000.tar": DATASETS["webdataset"]["train-000.tar"],
        "shard-001.tar": DATASETS["webdataset"]["train-001.tar"],
        "mnist.npz": arrays.getvalue(),
        "x.npy": npy(np.zeros((2, 3))),
        "y.npy": npy(np.arange(2)),
        **under("ILSVRC/Data/CLS-LOC/train/n01", photos),
        **under("ILSVRC/Data/CLS-LOC/train/n02", photos),
        "ILSVRC/Data/CLS-LOC/val/ILSVRC2012_val_1.JPEG": JPEGS[2],
        "LOC_val_solution.csv": "ImageId,PredictionString\nILSVRC2012_val_1,n02 1 2",
    }


@pytest.fixture
def run(tmp_path, monkeypatch):
    save(tmp_path, downloads())
    monkeypatch.chdir(tmp_path)

    def run(command):
        with command_line():
            done = CliRunner().invoke(app, shlex.split(command), catch_exceptions=False)
        assert done.exit_code == 0, done.output
        return done.output

    return run


def test_no_command_is_missed():
    assert len(ROWS) + len(IMAGENET) == PAGE.count("eqloader pack ") - 1


@pytest.mark.parametrize("command, fields", ROWS)
def test_a_command_gives_its_fields(run, command, fields):
    assert "\nlayout: " in run(command)
    found = set(Fields.of(eql.open_store("store")[:1]).names)
    listed = set(re.findall("`(.*?)`", fields))
    assert found >= listed if "one for each" in fields else found == listed


def test_imagenet(run):
    for command in IMAGENET:
        run(command)
    assert eql.open_store("val")["label"].tolist() == [1]


def test_the_summary_tells_what_would_spoil_a_loss(run):
    flags = "--label-column species --categorical island,sex --missing nan"
    assert "gaps, as NaN, in: mass, sex" in run(f"pack penguins.csv.gz birds {flags}")
    reviews = "pack reviews.csv store --label-column stars --text review --overwrite"
    assert "the labels run from 5 to 5" in run(reviews)
    assert "the labels run" not in run(f"{reviews} --categorical stars")


def test_the_summary_accounts_for_every_file(run, tmp_path):
    save(tmp_path, {"mnist/notes\x1b[2J.md": ""})
    assert run("pack mnist store --split test").splitlines()[-4:] == [
        "layout: idx",
        "split: t10k",
        "other splits, not read: train",
        r"files passed over: 1 (notes\x1b[2J.md)",
    ]
