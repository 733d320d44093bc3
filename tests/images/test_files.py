"""Files as they really are."""

import warnings

import jax
import numpy as np
import pytest
from helpers import assert_same, decoded, difference, encode
from image_files import BROKEN, GOOD, JPEG, PICTURE, shown, turned

import eqloader as eql
from eqloader import images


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
