"""Which JPEGs DALI is given, and how often a header is read."""

import struct

import numpy as np
import pytest
from helpers import assert_same, decoded, difference, encode, photo
from image_files import PICTURE, shown, turned

import eqloader as eql
from eqloader import images
from eqloader._pixels.headers import MAX_PIXELS, read_header
from eqloader.images import _header_table

PLAIN = encode(PICTURE)


def with_segments(*segments):
    marked = [b"\xff\xe1" + struct.pack(">H", len(s) + 2) + s for s in segments]
    return PLAIN[:20] + b"".join(marked) + PLAIN[20:]  # after the JFIF segment


def xmp(orientation):
    return b'http://ns.adobe.com/xap/1.0/\0<x tiff:Orientation="%d"/>' % orientation


def exif(*entries):
    table = b"".join(struct.pack("<HHII", *entry) for entry in entries)
    return b"Exif\0\0II*\0" + struct.pack("<IH", 8, len(entries)) + table + bytes(4)


FILES = {  # each file, and whether DALI gets it
    **{f"orientation {n}": (with_segments(turned(n)), True) for n in (0, 9, 65535)},
    "upright XMP": (with_segments(xmp(1)), True),
    "EXIF overrules XMP": (with_segments(turned(6), xmp(3)), True),
    "EXIF 0 overrules XMP": (with_segments(xmp(6), turned(0)), True),
    "two upright tables": (with_segments(turned(1), turned(1)), True),
    "fill bytes": (PLAIN[:20] + b"\xff\xff" + PLAIN[20:], True),
    "turned by XMP": (with_segments(xmp(3)), False),
    "XMP where EXIF is silent": (with_segments(exif(), xmp(6)), False),
    "two tables that differ": (with_segments(turned(1), turned(3)), False),
    "EXIF's prefix twice": (with_segments(b"Exif\0\0" + turned(6)), False),
    "a table in two segments": (
        with_segments(turned(6)[:18], b"Exif\0\0" + turned(6)[18:]),
        False,
    ),
    "a long orientation": (with_segments(exif((0x112, 4, 1, 3))), False),
}


@pytest.mark.parametrize("name", FILES)
def test_dali_gets_the_jpegs_that_it_turns_as_pillow_does(name):
    data, ordinary = FILES[name]
    assert read_header(data, MAX_PIXELS).ordinary == ordinary
    expected = shown(data)
    (result,) = decoded([data], images.CenterCrop(expected.shape[:2]))
    assert difference(result, expected).max() <= 1


@pytest.mark.filterwarnings("ignore:Truncated File Read")  # Pillow's, of the entry
@pytest.mark.parametrize("engine", ["cpu", "pillow"])
@pytest.mark.parametrize(
    "entry", [(0x131, 2, 20, 9999), (0x11A, 5, 1, 9999), (0x11A, 3, 1, 300)]
)
def test_a_photograph_is_turned_though_another_entry_is_damaged(entry, engine):
    """DALI drops the whole table, and would leave it upside down."""
    data = with_segments(exif((0x112, 3, 1, 3), entry))
    (result,) = decoded([data], images.CenterCrop((40, 56)), engine=engine)
    assert difference(result, shown(PLAIN)[::-1, ::-1]).max() <= 1


def test_dali_gets_every_imagenet_photograph(imagenet_sample):
    files = eql.as_source(imagenet_sample / "images")["image"]
    assert all(read_header(data, MAX_PIXELS).ordinary for data in files)


@pytest.fixture
def headers_read(monkeypatch):
    calls = []

    def counted(*arguments):
        calls.append(arguments)
        return read_header(*arguments)

    monkeypatch.setattr(_header_table, "read_header", counted)
    return calls


@pytest.mark.parametrize("kind", ["store", "view", "memory"])
def test_each_header_is_read_once(kind, headers_read, tmp_path, key):
    formats = ["JPEG", "PNG", "WEBP"] * 4
    files = [
        encode(photo(20 + n, 40 - n, n), format, exif=turned(n % 8 + 1))
        for n, format in enumerate(formats)
    ]
    data = {"left": files, "right": files[::-1]}
    source = data if kind == "memory" else eql.write_store(tmp_path / "s", data)
    source = eql.subset(source, slice(None, None, -1)) if kind == "view" else source
    fields = {"left": "image", "right": "image"}

    def loader():
        decode = images.Decode(images.RandomResizedCrop(8), fields=fields)
        return eql.Dataloader(source, 4, decode=decode)

    batches = list(loader().stream(key, epochs=3))
    assert len(headers_read) == 24
    assert_same(batches[-1], loader().batch(key, 8))


def test_a_side_too_long_to_remember():
    wide = encode(np.arange(70_000).astype("u1")[None], "PNG")
    decode = images.Decode(images.CenterCrop((1, 4)))
    for batch in eql.Dataloader({"image": [wide]}, 1, decode=decode).stream(epochs=4):
        assert batch.data["image"][0, 0, :, 0].tolist() == [182, 183, 184, 185]


@pytest.mark.parametrize("kind", ["file", "buffer", "getitem", "preprocess"])
def test_bytes_that_can_change_are_looked_at_again(kind, tmp_path):
    """Editing the orientation in place keeps even the file's length."""
    before, after = (encode(PICTURE, exif=turned(n)) for n in (1, 6))
    current, options = bytearray(before), {}
    path = tmp_path / "class/a.jpg"
    path.parent.mkdir()
    path.write_bytes(before)
    samples = [{"image": before}]
    source = {"file": tmp_path, "getitem": samples}.get(kind, {"image": [current]})
    if kind == "preprocess":
        options = {"preprocess": lambda _, rng: {"image": bytes(current)}}
    decode = images.Decode(images.Resize(16))
    loader = eql.Dataloader(source, 1, decode=decode, **options)
    loader.warm_up()
    current[:] = samples[0]["image"] = after
    path.write_bytes(after)
    expected = decoded([after], images.Resize(16))
    assert_same(np.asarray(loader.batch(None, 0).data["image"]), expected)
