"""What `pack` checks, and what it does to images."""

import io

import pyarrow as pa
import pytest
from helpers import difference, encode, photo
from PIL import Image
from pyarrow import parquet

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


def test_what_would_silently_lose_data_is_refused(pack, write, tmp_path):
    write("d/a/1.jpg", JPEGS[0])
    table = pa.table({"image": JPEGS, "boxes": [[], [[1, 2, 3, 4]], []]})
    parquet.write_table(table, tmp_path / "d/x.parquet")
    assert pack("d/x.parquet")["boxes"][2].shape == (0, 4)
    with pytest.raises(ValueError, match=r"layout='classes'.*layout='parquet'"):
        pack("d")
    with pytest.raises(ValueError, match="old scale"):
        pack("d/x.parquet", short_side=8)
