"""A folder of images with a table of labels."""

import numpy as np
import pytest
from helpers import assert_same, encode, photo

JPEGS = [encode(photo(30, 40, n)) for n in range(3)]
LABEL_FILES = {
    "clean": "file,label\na.jpg,dog\nb.JPG,cat\né.jpg,dog\n",
    "no header": "b.JPG cat\na.jpg dog\né.jpg dog",
    "Windows": "\ufeffMy labels\r\n\r\nClass;Size;Path\r\n"
    "dog;1,5;C:\\x\\flat\\A.JPG\r\ncat;2;flat\\b.jpg\r\ndog;3;.\\e\u0301.jpg\r\n",
    "Kaggle": "ImageId,PredictionString\n"
    "a,dog 1 2 3 4 dog 5 6 7 8 \nb,cat 1 2 3 4\né,dog 1 2 3 4\n",
}


@pytest.fixture
def flat(write):
    for name, data in zip(["a.jpg", "b.JPG", "é.jpg"], JPEGS, strict=True):
        write(f"flat/{name}", data)


@pytest.mark.parametrize("name", LABEL_FILES)
def test_label_files(pack, write, flat, name):
    labels = write("labels.csv", LABEL_FILES[name])
    store = pack("flat", labels=labels)
    if name == "Windows":
        assert store["Size"].tolist() == [1.5, 2, 3]
    assert (list(store.names), store.classes) == (
        ["a.jpg", "b.JPG", "é.jpg"],
        ["cat", "dog"],
    )
    assert store["label"].tolist() == [1, 0, 1] and list(store["image"]) == JPEGS


@pytest.mark.parametrize(
    "text, message",
    [
        ("a.jpg,1\nc.jpg,1", "line 2.*no image 'c.jpg'"),
        ("c.jpg,1\na.jpg,1", "line 1.*no image 'c.jpg'"),
        ("a.jpg,1\nA.jpg,2", "line 2.*line 1 already"),
        ("a.jpg,1\nb.jpg,", "line 2.*missing"),
        ("a.jpg,1,2", "line 1.*`label_column=`"),
        ("1\n2\n3", "names none"),
        ("#File BREED KIND\n#rows were checked\na 5 2\nb 6 1", "`label_column=`"),
    ],
)
def test_bad_label_files(pack, write, flat, text, message):
    with pytest.raises(ValueError, match=message):
        pack("flat", labels=write("labels.csv", text))


def test_unlabelled_images_are_reported(pack, write, flat):
    with pytest.warns(UserWarning, match="no row for 2"):
        assert pack("flat", labels=write("l.csv", "a.jpg,17"))["label"].tolist() == [17]


def test_numbers_that_could_name_an_image(pack, write):
    for n in range(3):
        write(f"numbered/{n}.jpg", JPEGS[n])
    store = pack("numbered", labels=write("l.csv", ",id,label\n0,2,0\n1,0,1\n2,1,2"))
    assert store["label"].tolist() == [1, 2, 0]
    with pytest.raises(ValueError, match=r"line 1.*each name an image"):
        pack("numbered", labels=write("l.csv", "2,0\n0,1\n1,2"))
    with pytest.raises(ValueError, match=r"line 2.*names no image"):
        pack(
            "numbered", labels=write("l.csv", "ImageId,PredictionString\n9,a 1\n0,a 2")
        )


def test_fractions_are_values(pack, write, flat):
    store = pack("flat", labels=write("l.csv", "file,age\na,20.0\nb,21.5\né,3"))
    assert (store["label"].tolist(), store.classes) == ([20, 21.5, 3], None)


def test_columns_become_fields(pack, write, flat):
    text = (
        "file,cat,dog,ok,weight,patient,day,note\n"
        "b.jpg,1,0,True,2.5,007,1970-01-03,tabby\n"
        'a.jpg,1,1,False,,12,1970-01-02,"both, asleep"\n'
        "é.jpg,0,0,true,1,3,1970-01-01,\n"
    )
    labels = write("l.csv", text)
    with pytest.raises(
        ValueError, match=r"line 3.*'weight' has a missing.*missing='nan'"
    ):
        pack("flat", labels=labels)
    store = pack("flat", labels=labels, missing="nan")
    assert_same(
        store.select("cat", "ok", "weight", "day")[:],
        {
            "cat": np.int32([1, 1, 0]),
            "ok": np.array([False, True, True]),
            "weight": np.array([np.nan, 2.5, 1]),
            "day": np.int64([1, 2, 0]),
        },
    )
    assert list(store["patient"]) == ["12", "007", "3"]
    assert list(store["note"]) == ["both, asleep", "tabby", ""]
    assert pack("flat", labels=labels, fields=["dog"])[1] == {
        "image": JPEGS[1],
        "dog": 0,
    }


def test_several_rows_for_an_image(pack, write, flat):
    captions = "image,caption\na.jpg,One\nb.jpg,Two\na.jpg,Three\né.jpg,Four"
    store = pack("flat", labels=write("l.csv", captions))
    assert list(store["caption"]) == [["One", "Three"], ["Two"], ["Four"]]

    boxes = "file,class,x\na,dog,1\nb,cat,2\na,cat,3\né,dog,4"
    store = pack("flat", labels=write("l.csv", boxes))
    assert [store[0][name].tolist() for name in ("label", "x")] == [[1, 0], [1, 3]]
    with pytest.raises(ValueError, match="old scale"):
        pack("flat", labels=write("l.csv", boxes), short_side=8)

    labels = write("l.csv", "a,dog\nb,cat\na,cat\né,dog")
    store = pack("flat", labels=labels, layout="image-table")
    assert [own.tolist() for own in store["label"]] == [[1, 0], [0], [1]]


def test_a_table_beside_its_images_is_found(pack, unpacked):
    files = {
        "train/1.jpg": JPEGS[0],
        "train/2.jpg": JPEGS[1],
        "test/1.jpg": JPEGS[2],
        "train.csv": "id,label\n2,cat\n1,dog\n",
    }
    store = pack(unpacked(files), split="train")
    assert (list(store["image"]), store["label"].tolist()) == (JPEGS[:2], [1, 0])


def test_a_column_of_splits(pack, write, flat):
    labels = write("l.csv", "file,label,split\na,dog,train\nb,cat,train\né,dog,test")
    with pytest.raises(ValueError, match=r"splits \['test', 'train'\]"):
        pack("flat", labels=labels)
    assert list(pack("flat", labels=labels, split="test")) == [
        {"image": JPEGS[2], "label": 1}
    ]


def test_a_table_that_contradicts_the_folders(pack, unpacked):
    files = {"may/a.jpg": JPEGS[0], "may/b.jpg": JPEGS[1], "june/c.jpg": JPEGS[2]}
    folder = unpacked(files | {"all.csv": "id,label\na,x\nb,y\nc,x"})
    with pytest.raises(ValueError, match=r"layout='classes'.*layout='image-table'"):
        pack(folder)
    assert pack(folder, layout="image-table").classes == ["x", "y"]


def test_a_header_with_no_name_for_the_files(pack, write, flat):
    labels = write("l.txt", "3\nBald Male \na.jpg  1 -1\nb.jpg -1  1\né.jpg -1 -1")
    assert pack("flat", labels=labels)[0] == {"image": JPEGS[0], "Bald": 1, "Male": -1}


@pytest.mark.parametrize("name", ["texture", "context", "set"])
def test_the_only_column_is_the_label(pack, write, flat, name):
    labels = write("l.csv", f"file,{name}\na,train\nb,a|b\né,a|b")
    assert list(pack("flat", labels=labels, fields=["label"])["label"]) == [1, 0, 0]
    assert list(pack("flat", labels=labels, fields=["label"])[0]) == ["label"]


def test_a_column_that_flags_a_split(pack, write, flat):
    labels = write("l.csv", "file,label,is_valid\na,x,False\nb,y,False\né,y,True")
    with pytest.raises(ValueError, match=r"splits \['train', 'valid'\]"):
        pack("flat", labels=labels)
    assert pack("flat", labels=labels, split="val")["label"].tolist() == [1]
