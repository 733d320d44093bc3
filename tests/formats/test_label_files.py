"""A folder of images with a table of labels."""

import pytest
from helpers import encode, photo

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
    store = pack("flat", labels=write("labels.csv", LABEL_FILES[name]))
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
        ("a.jpg,1\nb.jpg,", "line 2.*1 values"),
        ("a.jpg,1,2", "line 1.*`label_column=`"),
        ("1\n2\n3", "names none"),
    ],
)
def test_bad_label_files(pack, write, flat, text, message):
    with pytest.raises(ValueError, match=message):
        pack("flat", labels=write("labels.csv", text))


def test_unlabelled_images_are_reported(pack, write, flat):
    with pytest.warns(UserWarning, match="no row for 2"):
        assert pack("flat", labels=write("l.csv", "a.jpg,17"))["label"].tolist() == [17]
    with pytest.raises(ValueError, match=r"formats.pack\(.*labels="):
        pack("flat")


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
