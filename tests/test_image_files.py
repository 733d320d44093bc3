"""Files as they really are."""

import io
import struct
import warnings

import jax
import numpy as np
import pytest
from helpers import assert_same, decoded, difference, encode, photo
from PIL import Image, ImageOps

import eqloader as eql
from eqloader import images

pytestmark = pytest.mark.parametrize("engine", ["cpu", "pillow"])
PICTURE = photo(40, 56)
JPEG = encode(photo(200, 200), quality=95)


def turned(orientation):
    exif = Image.Exif()
    exif[0x0112] = orientation
    return exif.tobytes()


def ycck():
    """Adobe's marker says how the four channels are coded."""
    data = bytearray(encode(PICTURE.convert("CMYK")))
    data[data.index(b"Adobe") + 11] = 2
    return bytes(data)


def shown(data):
    image = ImageOps.exif_transpose(Image.open(io.BytesIO(data)))
    return np.asarray(image.convert("RGBA").convert("RGB"))


GOOD = {
    "grey": encode(PICTURE.convert("L")),
    "CMYK": encode(PICTURE.convert("CMYK")),
    "YCCK": ycck(),
    "progressive": encode(PICTURE, progressive=True),
    "trailing bytes": encode(PICTURE) + b"\0trailer",
    "XMP orientation": encode(PICTURE, xmp=b'<x tiff:Orientation="6"/>'),
    "orientation 0": encode(PICTURE, exif=turned(0)),
    **{
        f"PNG {m}": encode(PICTURE.convert(m), "PNG")
        for m in ("RGB", "L", "P", "RGBA", "LA", "1")
    },
    "clear palette": encode(
        PICTURE.convert("P"), "PNG", transparency=bytes(range(200))
    ),
    "half clear": encode(np.dstack([PICTURE, PICTURE.convert("L")]), "PNG"),
    **{format: encode(PICTURE, format) for format in ("WEBP", "BMP", "TIFF", "GIF")},
    "1 x 1": encode(photo(1, 1)),
    "10 x 4000": encode(photo(10, 4000)),
}


def test_files_decode_to_what_pillow_shows(engine, key):
    for name, data in GOOD.items():
        expected = shown(data)
        (result,) = decoded(
            [data], images.CenterCrop(expected.shape[:2]), engine=engine
        )
        assert difference(result, expected).max() <= 1, name
    crop, files = images.RandomResizedCrop(16), list(GOOD.values())
    together = decoded(files, crop, key=key, engine=engine)
    expected = decoded([shown(data) for data in files], crop, key=key, engine=engine)
    assert difference(together, expected).mean(axis=(1, 2, 3)).max() < 1


def test_16_bits_are_scaled(engine):
    levels = np.uint16([[0, 257, 32896, 65535]])
    (result,) = decoded(
        [encode(levels, "PNG")], images.CenterCrop((1, 4)), engine=engine
    )
    assert result[0].T.tolist() == [[0, 1, 128, 255]] * 3


@pytest.mark.parametrize("progressive", [False, True])
def test_a_jpeg_that_lacks_only_its_end_marker(engine, progressive):
    data = encode(PICTURE, progressive=progressive)
    (result,) = decoded([data[:-2]], images.CenterCrop((40, 56)), engine=engine)
    assert_same(result, shown(data))


@pytest.mark.parametrize("format", ["JPEG", "PNG", "WEBP", "TIFF"])
def test_exif_orientations(engine, format, key):
    files = [encode(PICTURE, format, exif=turned(n)) for n in range(1, 9)]
    crop = images.RandomResizedCrop(24)
    for exif, pixels in [
        ("apply", map(shown, files)),
        ("ignore", [shown(files[0])] * 8),
    ]:
        result = decoded(files, crop, key=key, engine=engine, exif=exif)
        expected = decoded(list(pixels), crop, key=key, engine=engine)
        assert difference(result, expected).mean(axis=(1, 2, 3)).max() < 1


def garbled_png():
    data = bytearray(encode(PICTURE, "PNG"))
    data[100:140] = bytes(40)
    return bytes(data)


def huge():
    at = JPEG.index(b"\xff\xc0") + 5
    return JPEG[:at] + struct.pack(">HH", 14_000, 14_000) + JPEG[at + 4 :]


BROKEN = {
    "it is empty": b"",
    "not an image": b"<html>404</html>",
    "truncated JPEG": JPEG[:-200],
    "sample 2": JPEG[:30],
    r"\(bad\.jpg\)": garbled_png(),  # only the decoder can tell
    "14,000 x 14,000 pixels": huge(),
}


@pytest.mark.parametrize("message", BROKEN)
def test_a_broken_image_is_named(engine, message, tmp_path):
    names = ["a.jpg", "b.jpg", "bad.jpg"]
    store = eql.write_store(tmp_path / "s", [JPEG, JPEG, BROKEN[message]], names=names)
    decode = images.Decode(images.CenterCrop(8), engine=engine)
    batches = eql.Dataloader(store, 2, decode=decode)()
    next(batches)
    with pytest.raises(ValueError, match=message) as caught:
        next(batches)
    assert "sample 2 (bad.jpg)" in str(caught.value)


def test_skipping(engine, key):
    def run(files):
        operations = images.RandomResizedCrop(8), images.Normalize(0.5, 0.5)
        decode = images.Decode(*operations, on_error="skip", engine=engine)
        with warnings.catch_warnings(record=True) as warned:
            warnings.simplefilter("always")
            batches = eql.Dataloader(files, 5, decode=decode).stream(key, epochs=2)
            return jax.device_get(list(batches)), batches.stats(), warned

    batches, stats, warned = run([*BROKEN.values(), *[JPEG] * 6])
    clean, _, _ = run([JPEG] * 12)
    assert sorted(stats.skipped) == list(range(6)) and stats.samples == 12
    assert sorted(str(w.message).split("sample ")[1][0] for w in warned) == list(
        "012345"
    )
    for batch, reference in zip(batches, clean, strict=True):
        assert (batch.valid == (reference.indices >= 6)).all()
        assert_same(batch.data[batch.valid], reference.data[batch.valid])
        assert np.isfinite(batch.data).all()


def test_the_pixel_limit_is_adjustable(engine):
    assert decoded([JPEG], images.Resize(4), engine=engine, max_pixels=40_000).any()
    with pytest.raises(ValueError, match="`max_pixels` is 39,999"):
        decoded([JPEG], images.Resize(4), engine=engine, max_pixels=39_999)
