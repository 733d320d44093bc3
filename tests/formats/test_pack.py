"""What `pack` checks, and what it does to images."""

import io

import numpy as np
import pyarrow as pa
import pytest
from helpers import difference, encode, photo
from PIL import Image
from pyarrow import parquet

import eqloader as eql

JPEGS = [encode(photo(30, 40, n)) for n in range(3)]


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


@pytest.mark.parametrize("short_side, size", [(None, (300, 400)), (60, (60, 80))])
def test_raw_stores_upright_rgb_pixels(pack, write, short_side, size):
    exif, large, grey = Image.Exif(), photo(300, 400), photo(20, 30).convert("L")
    exif[0x0112] = 6
    write("d/a/1.jpg", encode(large, exif=exif, quality=95))
    write("d/b/2.png", encode(grey, "PNG"))
    store = pack("d", short_side=short_side, raw=True)
    turned, small = store["image"]
    assert difference(turned, large.rotate(-90, expand=True).resize(size)).mean() < 3
    assert np.array_equal(small, grey.convert("RGB"))

    decode = eql.images.Decode(eql.images.CenterCrop((20, 30)))
    batch = eql.Dataloader(store, 2, decode=decode).batch(None, 0)
    assert np.array_equal(batch.data["image"][1], small)
    assert batch.data["label"].tolist() == [0, 1]


def test_raw_is_refused_beside_annotations(pack, write, tmp_path):
    table = pa.table({"image": JPEGS, "boxes": [[], [[1, 2, 3, 4]], []]})
    parquet.write_table(table, tmp_path / "x.parquet")
    with pytest.raises(ValueError, match=r"`raw=` would leave \['boxes'\]"):
        pack("x.parquet", raw=True)
    write("images/1.png", encode(photo(8, 8), "PNG"))
    write("masks/1.png", encode(Image.new("L", (8, 8), 3), "PNG"))
    with pytest.raises(ValueError, match="no label maps"):
        pack("images", labels=tmp_path / "masks", raw=True)


def test_what_would_silently_lose_data_is_refused(pack, write, tmp_path):
    write("d/a/1.jpg", JPEGS[0])
    table = pa.table({"image": JPEGS, "boxes": [[], [[1, 2, 3, 4]], []]})
    parquet.write_table(table, tmp_path / "d/x.parquet")
    assert pack("d/x.parquet")["boxes"][2].shape == (0, 4)
    with pytest.raises(ValueError, match=r"layout='classes'.*layout='parquet'"):
        pack("d")
    with pytest.raises(ValueError, match="old scale"):
        pack("d/x.parquet", short_side=8)
