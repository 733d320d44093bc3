"""WebDataset's shards."""

import contextlib
import io
import json
import tarfile

import numpy as np
import pytest
import webdataset
from downloads import tar
from helpers import assert_same, encode, photo
from webdataset import tariterators

X = np.arange(3 * 4, dtype=np.uint8).reshape(3, 2, 2)
Y = np.int32([2, 0, 1])
JPEGS = [encode(photo(30, 40, n)) for n in range(3)]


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


def test_shards_are_read_as_their_library_reads_them(pack, tmp_path):
    with webdataset.ShardWriter(
        f"{tmp_path}/s-%02d.tar", maxcount=2, verbose=0
    ) as sink:
        for n in range(3):
            sink.write(
                {
                    "__key__": f"v1.0/sample{n}",
                    "jpg": JPEGS[n],
                    "cls": int(Y[n]),
                    "txt": "é\n",
                    "depth.npy": X[n],
                    "mp4": b"film",
                    "mp4.json": {"n": n},
                    "wav.data": b"1",
                    "wav.label": b"2",
                }
            )
    store = pack("s-{00..01}.tar")
    with contextlib.ExitStack() as stack:
        paths = sorted(tmp_path.glob("*.tar"))
        opened = [
            {"url": "", "stream": stack.enter_context(x.open("rb"))} for x in paths
        ]
        files = tariterators.tar_file_expander(opened)
        theirs = list(map(webdataset.Decoder([]), tariterators.group_by_keys(files)))
    assert list(store.names) == [f"{sample['__key__']}.jpg" for sample in theirs]
    for ours, sample in zip(store, theirs, strict=True):
        assert_same(ours.pop("depth"), sample["depth.npy"])
        assert json.loads(ours.pop("mp4")) == sample["mp4.json"]
        renamed = {"image": "jpg", "label": "cls", "text": "txt", "video": "mp4"}
        kept = ["image", "label", "text", "video", "wav.data", "wav.label"]
        assert ours == {name: sample[renamed.get(name, name)] for name in kept}


@pytest.mark.parametrize("pattern", ["22.0{}.jpg", "cat.{}.jpg"])
def test_images_with_dots_in_their_names_stay_apart(pack, write, pattern):
    write("a.tar", tar({pattern.format(n): JPEGS[n] for n in range(3)}))
    assert list(pack("a.tar")["image"]) == JPEGS


def test_splits_among_a_shard_s_members(pack, write):
    keys = ["train/0", "train/1", "val/0"]
    write("a.tar", tar({f"{key}.cls": str(n) for n, key in enumerate(keys)}))
    with pytest.raises(ValueError, match=r"splits \['train', 'val'\]"):
        pack("a.tar")
    assert pack("a.tar", split="validation")["label"].tolist() == [2]
    assert len(pack("a.tar", split="all")) == 3
    with pytest.raises(ValueError, match=r"splits \['train', 'val'\]"):
        pack("a.tar", split="test")


def test_what_belongs_to_no_sample_is_named(pack, write):
    write("a.tar", tar([*shard(0), *shard(1), ("blob", b"?"), ("README.md", b"?")]))
    with pytest.raises(ValueError, match=r"no sample: blob\..*layout='webdataset'"):
        pack("a.tar")
    assert len(pack("a.tar", layout="webdataset")) == 2
