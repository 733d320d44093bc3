"""Metadata, depths and damage: a file is judged by its pixels, alike everywhere."""

import io
import struct
import warnings

import numpy as np
import pytest
from helpers import assert_same, decoded, difference, encode, photo, run_python
from PIL import Image, PngImagePlugin

import eqloader as eql
from eqloader import formats, images

ENGINES = pytest.mark.parametrize("engine", ["cpu", "pillow"])
PICTURE = photo(16, 24)
SAME = images.Resize((16, 24))
NO_HEADER = b"\0\x08\0\x02\x01\x12\0\x03" + bytes(20)


def with_text(keyword, text, **options):
    info = PngImagePlugin.PngInfo()
    info.add_itxt(keyword, text, zip=True)
    return encode(PICTURE, "PNG", pnginfo=info, **options)


def with_segment(marker, content):
    file = encode(PICTURE, quality=98, subsampling=0)
    return file[:2] + struct.pack(">HH", marker, len(content) + 2) + content + file[2:]


def bad_checksum():
    file = bytearray(with_text("Comment", "hello"))
    file[file.index(b"Comment")] ^= 1
    return bytes(file)


ODD = {
    "PNG, EXIF": lambda: encode(PICTURE, "PNG", exif=NO_HEADER),
    "WebP, EXIF": lambda: encode(PICTURE, "WEBP", exif=NO_HEADER, lossless=True),
    "PNG, profile": lambda: encode(PICTURE, "PNG", icc_profile=bytes(2 << 20)),
    "PNG, XMP": lambda: with_text("XML:com.adobe.xmp", " " * (2 << 20)),
    "PNG, checksum": bad_checksum,
    "JPEG, EXIF": lambda: with_segment(0xFFE1, b"Exif\0\0" + NO_HEADER),
    "JPEG, profile": lambda: with_segment(0xFFE2, b"ICC_PROFILE\0"),
}


@pytest.mark.parametrize("name", ODD)
def test_metadata_never_breaks_a_file(name, tmp_path):
    (tmp_path / "in/a").mkdir(parents=True)
    (tmp_path / "in/a/x.png").write_bytes(ODD[name]())
    store = formats.pack(tmp_path / "in", tmp_path / "out")
    for engine in ("cpu", "pillow"):
        assert (
            difference(decoded(store, SAME, engine=engine)["image"][0], PICTURE).mean()
            < 2
        )


def test_an_orientation_outlives_other_metadata():
    exif = Image.Exif()
    exif[0x112] = 3
    file = encode(PICTURE, "PNG", exif=exif, icc_profile=bytes(2 << 20))
    assert_same(decoded([file], SAME)[0], np.asarray(PICTURE)[::-1, ::-1])


def twelve_bits():
    """8 x 8 pixels, which are white and mid-grey in turn."""
    tags = {256: 8, 257: 8, 258: 12, 259: 1, 262: 1, 273: 122, 277: 1, 278: 8, 279: 96}
    entries = [
        struct.pack("<HHIHH", tag, 3, 1, value, 0) for tag, value in tags.items()
    ]
    return (
        b"II*\0\x08\0\0\0\x09\0" + b"".join(entries) + bytes(4) + b"\xff\xf8\x00" * 32
    )


STRIPES = np.tile([65535, 32896], (8, 4))
DEEP = {
    "12-bit TIFF": (twelve_bits(), [255, 128]),
    "16-bit TIFF": (encode(STRIPES.astype(">u2"), "TIFF"), [255, 128]),
    "16-bit PNG": (encode(np.uint16(STRIPES), "PNG"), [255, 128]),
    "10-bit PGM": (b"P5 8 8 1023\n" + b"\x03\xff\x02\x01" * 32, [255, 128]),
    "1-bit PNG": (encode(STRIPES > 40000, "PNG"), [255, 0]),
}


@ENGINES
@pytest.mark.parametrize("name", DEEP)
def test_depths_are_scaled_as_files_objects_and_arrays(name, engine):
    file, levels = DEEP[name]
    forms = [file, Image.open(io.BytesIO(file))]
    if name.startswith(("16-", "1-")):  # there the dtype tells the depth
        forms.append(np.asarray(forms[1]))
    for form in forms:
        assert (
            decoded([form], images.Resize(8), engine=engine)[0, 0, :2, 0].tolist()
            == levels
        )


@ENGINES
@pytest.mark.parametrize("dtype", ["int32", "float32"])
def test_no_agreed_white(dtype, engine):
    levels = np.ones((8, 8), dtype)
    for form in (encode(levels, "TIFF"), Image.fromarray(levels), levels):
        with pytest.raises((ValueError, TypeError), match=r"sample 1.*'values'"):
            decoded([encode(PICTURE), form], SAME, engine=engine)


def test_heic(tmp_path):
    pillow_heif = pytest.importorskip("pillow_heif")
    pillow_heif.from_pillow(PICTURE).save(tmp_path / "a.heic", quality=-1, chroma=444)
    assert difference(decoded(tmp_path, SAME)["image"][0], PICTURE).mean() < 2

    exif = Image.Exif()
    exif[0x112] = 6
    turned = encode(PICTURE, "HEIF", quality=-1, chroma=444, exif=exif.tobytes())
    assert difference(decoded([turned], SAME, exif="ignore")[0], PICTURE).mean() < 2
    upright = decoded([turned], images.Resize((24, 16)))[0]
    assert difference(upright, np.rot90(PICTURE, -1)).mean() < 2


@pytest.mark.parametrize(
    "options", [{}, {"progressive": True}, {"format": "PNG"}], ids=str
)
def test_pack_and_both_engines_agree_on_damage(options, tmp_path, key):
    good = encode(photo(96, 64), **options)
    rng = np.random.default_rng(0)
    (tmp_path / "in").mkdir()
    for number in range(60):
        at = rng.integers(len(good) // 3, len(good))
        damage = bytes([0xFF, rng.integers(256)])[number % 2 :]
        (tmp_path / f"in/{number:02}.jpg").write_bytes(
            good[:at] + damage + good[at + 2 :]
        )
    (tmp_path / "in/60.jpg").write_bytes(good)
    with warnings.catch_warnings(action="ignore"):
        store = formats.pack(tmp_path / "in", tmp_path / "out", skip_broken=True)
        packed = [int(name[:2]) for name in store.names]
        for engine in ("cpu", "pillow"):
            crop = images.RandomCrop(8)
            decode = images.Decode(crop, engine=engine, on_error="skip")
            loader = eql.Dataloader(tmp_path / "in", 61, shuffle=False, decode=decode)
            assert np.flatnonzero(loader.batch(key, 0).valid).tolist() == packed
    assert len(packed) < 61


@pytest.mark.parametrize(
    "options", [{}, {"progressive": True}, {"restart_marker_rows": 1}]
)
def test_leaving_out_the_rows_below_changes_no_pixel(options, key):
    noise = np.random.default_rng(0).integers(0, 256, (90, 16, 3), np.uint8)
    file = encode(noise, **options)
    partly, whole = (
        decoded([value] * 200, images.RandomCrop(16), key=key, engine="pillow")
        for value in (file, Image.open(io.BytesIO(file)))
    )
    assert_same(partly, whole)


@pytest.mark.slow
@pytest.mark.parametrize("mode", ["RGB", "CMYK"])  # for DALI, and for Pillow
def test_memory_does_not_grow_with_the_batch(mode, tmp_path):
    Image.new(mode, (4000, 3000)).save(tmp_path / "a.jpg")
    code = """
        import sys, eqloader as eql
        from eqloader import images
        for size in (2, 24):
            decode = images.Decode(images.Resize(32), engine="cpu")
            eql.Dataloader(sys.argv[1], size, decode=decode, threads=2).batch(None, 0)
            print(open("/proc/self/status").read().split("VmHWM:")[1].split()[0])
    """
    few, many = map(int, run_python(code, tmp_path).stdout.split())
    assert (many - few) * 1024 < 8 * 36e6  # one image has 36 MB
