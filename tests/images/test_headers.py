"""Which JPEGs DALI is given."""

import struct

import pytest
from helpers import decoded, difference, encode
from image_files import PICTURE, shown, turned

import eqloader as eql
from eqloader import images
from eqloader._pixels.headers import MAX_PIXELS, read_header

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
