import gzip
import io
import struct
import tarfile
import tracemalloc

import numpy as np
import pyarrow as pa
import pytest
from helpers import assert_same, difference, encode, photo
from PIL import Image
from pyarrow import parquet

import eqloader as eql
from eqloader import formats

X = np.arange(3 * 4, dtype=np.uint8).reshape(3, 2, 2)
Y = np.int32([2, 0, 1])
JPEGS = [encode(photo(30, 40, n)) for n in range(3)]


@pytest.fixture
def pack(tmp_path):
    return lambda source, **options: formats.pack(
        tmp_path / source, tmp_path / "out", overwrite=True, **options
    )


@pytest.fixture
def write(tmp_path):
    def write(name, contents):
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_bytes(
            contents.encode() if isinstance(contents, str) else contents
        )
        return tmp_path / name

    return write


def idx(array):
    return (
        struct.pack(f">HBB{array.ndim}I", 0, 8, array.ndim, *array.shape)
        + array.astype("u1").tobytes()
    )


@pytest.mark.parametrize("mark", "-.")
@pytest.mark.parametrize("suffix, squeeze", [("", bytes), (".gz", gzip.compress)])
def test_idx(pack, write, mark, suffix, squeeze):
    for name, rows in [("train", slice(3)), ("t10k", slice(1))]:
        write(f"m/{name}-images{mark}idx3-ubyte{suffix}", squeeze(idx(X[rows])))
        write(f"m/{name}-labels{mark}idx1-ubyte{suffix}", squeeze(idx(Y[rows])))
    assert_same(pack("m")[:], {"image": X, "label": Y})
    assert (
        len(pack("m", split="test"))
        == len(pack(f"m/t10k-images{mark}idx3-ubyte{suffix}"))
        == 1
    )
    with pytest.raises(ValueError, match="Pick one with `--split`"):
        pack("m", split="val")


@pytest.mark.parametrize("squeeze", [bytes, gzip.compress])
def test_bad_idx(pack, write, squeeze):
    lie = struct.pack(">HBB3I", 0, 8, 3, 2**31, 2**10, 2**10)
    for contents, message in [
        (lie, "claims 2,251,"),
        (idx(X)[:-1], "fewer"),
        (idx(X) + b"!", "more"),
        (b"<html>", "not an IDX"),
    ]:
        write("images.idx3-ubyte", squeeze(contents))
        with pytest.raises(ValueError, match=message):
            pack("images.idx3-ubyte")


def test_numpy(pack, tmp_path):
    np.save(tmp_path / "x.npy", X)
    np.save(tmp_path / "y.npy", Y)
    np.savez(tmp_path / "all.npz", x_train=X, x_test=X[:1])
    assert_same(pack("x.npy", labels=tmp_path / "y.npy")[:], {"image": X, "label": Y})
    assert_same(pack("all.npz", fields=["x_test"])[:], {"x_test": X[:1]})
    with pytest.raises(ValueError, match="--fields"):
        pack("all.npz")
    with pytest.raises(ValueError, match="`--split` does not apply"):
        pack("x.npy", split="train")


CLEAN = "label,a,b\n1,0.5,2\n0,1.250,-3\n"
TABLES = {
    "clean": CLEAN,
    "BOM and CRLF": "\ufeff" + CLEAN.replace("\n", "\r\n"),
    "CR": CLEAN.replace("\n", "\r"),
    "UTF-16 tabs": CLEAN.replace(",", "\t").encode("utf-16"),
    "decimal commas": CLEAN.replace(",", ";").replace(".", ","),
    "quoted decimal commas": 'label,a,b\n1,"0,5",2\n0,"1,250",-3\n',
    "blank rows": "\n" + CLEAN.replace("\n", "\n,,\n\n"),
    "title": "My data, version 2\nby me,,\n\n" + CLEAN,
    "case and spaces": CLEAN.replace("label", "LABEL").replace(",", " , "),
    "declared": "sep=;\n" + CLEAN.replace(",", ";"),
    "row numbers": ",a,b,label\n0,0.5,2,1.0\n1,1.25,-3,0.0\n",
}


@pytest.mark.parametrize("name", TABLES)
def test_csv_as_people_save_it(pack, write, name):
    write("t.csv", TABLES[name])
    store = pack("t.csv")
    assert_same(
        store[:],
        {"features": np.array([[0.5, 2], [1.25, -3]]), "label": np.int32([1, 0])},
    )
    assert store.metadata["columns"] == ["a", "b"]


def test_csv_options(pack, write):
    write("t.csv", "2,0,1,2,3\n0,4,5,6,7\n1,8,9,10,11")
    assert_same(
        pack("t.csv", label_column=0, shape=(2, 2))[:], {"image": X, "label": Y}
    )
    assert pack("t.csv", label_column="none")["features"].shape == (3, 5)
    write("t.csv", "id;x;kind\nk;1.234;dog\nl;300;cat")
    store = pack("t.csv", label_column="kind", fields=["X"], decimal=",")
    assert_same(
        store[:], {"features": np.int32([[1234], [300]]), "label": np.int32([1, 0])}
    )
    assert store.classes == ["cat", "dog"]
    write("t.csv", "x,label\n1,3\n2,0.5")
    assert pack("t.csv")["label"].tolist() == [3, 0.5]


@pytest.mark.parametrize(
    "text, message",
    [
        ("label;a\n1;2\n0;1,234", "line 3.*decimals or thousands"),
        ("label;a\n1;1.234", "line 2.*decimals or thousands"),
        ("label;a\n1;0,5\n0;1.5", "line 3.*decimal mark"),
        ("label,a\n1,0,5", "line 2.*3 values"),
        ("label,a,b\n1,,5", "line 2.*'a' is empty"),
        ("label,a\n1,nan", "line 2.*not a number"),
        ("label,a\n1,1_0", "line 2.*not a number"),
        ("label,a\n1,9007199254740993", "line 2.*too large"),
        ("label,a\n1,2\n\nTotal,2", "line 4.*'Total'"),
        ("label,a\ncat,2\nCat,2", "line 3.*look like one"),
        ("label,a\ncat,2\ncat.,2", "line 3.*look like one"),
        ("label,a\ncat,2\nTotal,2", "line 3.*like a total"),
        ("label,a\ncat,2\n,2", "line 3.*missing"),
        ('label,a\n1,"2\n3,4', "line 2.*quotation"),
        ("x,y\n1,2", "line 1.*--label-column"),
        ("label,a\n", "no rows"),
        ("label,a\ncafé,1".encode("cp1252"), "line 2.*UTF-8"),
    ],
)
def test_csv_that_cannot_be_read_safely(pack, write, text, message):
    write("t.csv", text)
    with pytest.raises(ValueError, match=message):
        pack("t.csv")


def test_csv_memory_does_not_grow(pack, write):
    def peak(rows):
        write("t.csv", "label,a,b\n" + "1,2,3\n" * rows)
        tracemalloc.start()
        pack("t.csv")
        _, peak = tracemalloc.get_traced_memory()
        tracemalloc.stop()
        return peak

    assert peak(10_000) < peak(1000) + 300_000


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
        ("a.jpg,1,2", "line 1.*--label-column"),
        ("1\n2\n3", "names none"),
    ],
)
def test_bad_label_files(pack, write, flat, text, message):
    with pytest.raises(ValueError, match=message):
        pack("flat", labels=write("labels.csv", text))


def test_unlabelled_images_are_reported(pack, write, flat):
    with pytest.warns(UserWarning, match="no row for 2"):
        assert pack("flat", labels=write("l.csv", "a.jpg,17"))["label"].tolist() == [17]
    with pytest.raises(ValueError, match="--labels"):
        pack("flat")


def test_classes_keep_another_set_s_numbers(pack, write, tmp_path):
    for name in ("train/a/1.jpg", "train/b/1.jpg", "train/c/1.jpg", "val/c/1.jpg"):
        write(name, JPEGS[0])
    train = formats.pack(tmp_path / "train", tmp_path / "train.store")
    for classes in (
        train.path,
        train.classes,
        "a,b,c",
        write("classes.txt", "\ufeffa\r\nb\r\n\r\nc"),
    ):
        store = pack("val", classes=classes)
        assert (store["label"].tolist(), store.classes) == ([2], ["a", "b", "c"])
    with pytest.raises(ValueError, match=r"\['c'\] are not among"):
        pack("val", classes="a,b")


def test_numbered_folders_warn(pack, write):
    for n in range(11):
        write(f"digits/{n}/x.jpg", JPEGS[0])
    with pytest.warns(UserWarning, match="0, 1, 10, 2"):
        assert pack("digits").classes[2] == "10"


def test_broken_images(pack, write, tmp_path):
    for name, data in {
        "1.jpg": JPEGS[0][:-90],
        "2.jpg": JPEGS[1],
        "3.png": b"",
    }.items():
        write(f"d/a/{name}", data)
    (tmp_path / "d/a/4.jpg").symlink_to("nowhere")
    with pytest.raises(ValueError, match=r"(?s)3 broken.*a/1.jpg.*a/3.png.*a/4.jpg"):
        pack("d")
    assert [path.name for path in tmp_path.iterdir()] == ["d"]
    with pytest.warns(UserWarning, match="Skipped 3"):
        store = pack("d", skip_broken=True)
    assert list(store.names) == ["a/2.jpg"]
    skipped = {x["name"]: x["reason"] for x in store.metadata["skipped"]}
    assert [*skipped] == ["a/1.jpg", "a/3.png", "a/4.jpg"] and all(skipped.values())


def test_short_side(pack, write):
    exif, large = Image.Exif(), photo(300, 400)
    exif[0x0112] = 6
    write("d/a/1.jpg", encode(large, exif=exif, quality=95))
    write("d/a/2.jpg", JPEGS[0])
    shrunk, kept = pack("d", short_side=60)["image"]
    image = Image.open(io.BytesIO(shrunk))
    assert kept == JPEGS[0] and not image.getexif()
    assert difference(image, large.rotate(-90, expand=True).resize((60, 80))).mean() < 3


def tar(files, mode="w"):
    with tarfile.open(fileobj=(file := io.BytesIO()), mode=mode) as archive:
        for name, contents in files:
            member = tarfile.TarInfo(name)
            member.size = len(contents)
            archive.addfile(member, io.BytesIO(contents))
    return file.getvalue()


def shard(n):
    np.save(array := io.BytesIO(), X[n])
    parts = {
        "jpg": JPEGS[n],
        "cls": b"%d\n" % Y[n],
        "txt": "é".encode(),
        "x.npy": array.getvalue(),
    }
    return [(f"./v1.0/{n}.{extension}", data) for extension, data in parts.items()]


def test_tar_shards(pack, write):
    write("w/s-00.tar", tar([*shard(0), ("./v1.0/._1.jpg", b"junk"), *shard(1)]))
    write("w/s-01.tar", tar(shard(2), "w:gz"))
    for source in ("w", "w/s-{00..01}.tar", "w/s-*.tar"):
        store = pack(source)
        assert_same(store.select("label", "x")[:], {"label": Y, "x": X})
        assert (list(store["image"]), store["text"][2], store.names[2]) == (
            JPEGS,
            "é",
            "v1.0/2.jpg",
        )
    assert pack("w", fields=["label"])[0] == {"label": 2}


def test_bad_tar_shards(pack, write):
    whole, lie = tar([*shard(0), *shard(1)]), tarfile.TarInfo("0.jpg")
    lie.size = 2**40
    boundary = whole.index(b"./v1.0/1.jpg")
    for contents, message in [
        (whole[:boundary], "truncated"),
        (whole[: boundary + 600], "truncated"),
        (lie.tobuf() + bytes(1024), "truncated"),
        (tar([*shard(0), *shard(1)[:2]]), "v1.0/1 .*has the fields"),
        (tar([("0.cls", b"cat")]), "class number"),
    ]:
        write("s.tar", contents)
        with pytest.raises(ValueError, match=message):
            pack("s.tar")


def test_parquet(pack, tmp_path):
    table = pa.table(
        {
            "image": [
                {"bytes": data, "path": f"{n}.jpg"} for n, data in enumerate(JPEGS)
            ],
            "Kind": ["c", "a", "b"],
            "x": pa.array(X.tolist(), pa.list_(pa.list_(pa.uint8()))),
            "tokens": pa.array([[], [1], [2, 3]], pa.list_(pa.int16())),
            "gaps": [1, None, 2],
        }
    )
    (tmp_path / "p").mkdir()
    parquet.write_table(table[:2], tmp_path / "p/0.parquet")
    parquet.write_table(table[2:], tmp_path / "p/1.parquet")
    store = pack("p", label_column="kind", fields=["image", "x", "tokens"])
    assert_same(store.select("label", "x")[:], {"label": Y, "x": X})
    assert_same(store["tokens"][2], np.int16([2, 3]))
    assert (list(store["image"]), store.names[1], store.classes) == (
        JPEGS,
        "1.jpg",
        ["a", "b", "c"],
    )
    with pytest.raises(ValueError, match="'gaps' has a missing value"):
        pack("p")


def test_parquet_from_hugging_face(tmp_path):
    import datasets

    features = datasets.Features(
        image=datasets.Image(), label=datasets.ClassLabel(names=["z", "y", "x"])
    )
    datasets.Dataset.from_dict({"image": JPEGS, "label": Y}, features).to_parquet(
        tmp_path / "d.parquet"
    )
    store = eql.write_store(tmp_path / "s", formats.read(tmp_path / "d.parquet"))
    assert (store.classes, store[0]) == (
        ["z", "y", "x"],
        {"image": JPEGS[0], "label": 2},
    )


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


def test_tables_from_numpy_and_numeric_headers(pack, write, tmp_path):
    np.savetxt(tmp_path / "t.txt", np.column_stack([Y, X.reshape(3, -1)]))
    assert_same(
        pack("t.txt", label_column=0, shape=(2, 2))[:], {"image": X, "label": Y}
    )
    write("t.csv", "species,400,410\ncat,1,2\ncat,3,4")
    with pytest.raises(ValueError, match="--label-column species"):
        pack("t.csv", label_column=0)
    assert len(pack("t.csv", label_column="species")) == 2


def test_what_would_silently_lose_data_is_refused(pack, write, tmp_path):
    write("d/a/1.jpg", JPEGS[0])
    table = pa.table({"image": JPEGS, "boxes": [[], [[1, 2, 3, 4]], []]})
    parquet.write_table(table, tmp_path / "d/x.parquet")
    assert pack("d/x.parquet")["boxes"][2].shape == (0, 4)
    with pytest.raises(ValueError, match="both class folders and"):
        pack("d")
    with pytest.raises(ValueError, match="old scale"):
        pack("d/x.parquet", short_side=8)
