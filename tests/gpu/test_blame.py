"""Bad images, failing decoders, and the count of what each decoder took."""

import contextlib
import io

import numpy as np
import pytest
from helpers import decoded, encode, photo
from image_files import BROKEN, GOOD, JPEG, shown
from PIL import Image
from PIL.JpegImagePlugin import get_sampling

import eqloader as eql
from eqloader import images

dali = pytest.importorskip("nvidia.dali", reason="DALI is not installed")

engines = pytest.mark.parametrize("engine", ["cpu", "gpu"])
SIZE = 200  # so that the CPU engine leaves no JPEG to Pillow's reduced decoding


def png_with_a_wrong_checksum():
    """Pillow reads it, and DALI does not."""
    data = bytearray(encode(photo(SIZE, SIZE), "PNG"))
    data[data.index(b"IEND") - 5] ^= 1
    return bytes(data)


def loader(files, batch_size, engine, **options):
    decode = images.Decode(images.Resize(SIZE), engine=engine, **options)
    return eql.Dataloader(files, batch_size, decode=decode)


@pytest.fixture
def failing(monkeypatch):
    """Has DALI fail at the batches of files that a test picks, and lists them."""
    run, failures = dali.Pipeline.run, []

    def install(fails, message="nvImageCodec failure: '#8'"):
        def faulty(pipeline, **inputs):
            files = [bytes(np.asarray(file)) for file in inputs.get("images0", ())]
            if files and inputs["images0"].ndim() == 1 and fails(files):
                failures.append(files)
                raise RuntimeError(message)
            return run(pipeline, **inputs)

        monkeypatch.setattr(dali.Pipeline, "run", faulty)
        return failures

    return install


@engines
@pytest.mark.parametrize("on_error", ["raise", "skip"])
@pytest.mark.parametrize("message", ["failure: '#8'", "Failed to decode sample #0"])
def test_a_decoder_that_fails_at_jpegs_is_an_error(engine, on_error, message, failing):
    failures = failing(lambda files: any(f[0] == 0xFF for f in files), message)
    with pytest.raises(RuntimeError, match=f"not the cause.*`engine`.*{message}"):
        loader([JPEG] * 32, 32, engine, on_error=on_error).batch(None, 0)
    assert len(failures) == 3  # the batch, its first file, and that one's twin


@engines
@pytest.mark.parametrize(
    "picture, options, is_of_the_kind",
    [
        ("RGB", {"subsampling": 0}, lambda image: get_sampling(image) == 0),
        ("RGB", {"progressive": True}, lambda image: "progressive" in image.info),
        ("L", {}, lambda image: image.mode == "L"),
    ],
    ids=["4:4:4", "progressive", "grey"],
)
def test_a_decoder_that_fails_at_one_coding_is_an_error(
    engine, picture, options, is_of_the_kind, failing
):
    failing(lambda files: any(is_of_the_kind(Image.open(io.BytesIO(f))) for f in files))
    files = [JPEG, encode(photo(SIZE, SIZE).convert(picture), **options)]
    with pytest.raises(RuntimeError, match="not the cause"):
        loader(files, 2, engine).batch(None, 0)


@engines
def test_a_decoder_that_fails_only_at_batches_is_an_error(engine, failing):
    failing(lambda files: len(files) > 1)
    with pytest.raises(RuntimeError, match="not the cause"):
        loader([JPEG] * 4, 4, engine).batch(None, 0)


@engines
def test_a_file_that_only_pillow_reads_goes_to_pillow_and_is_counted(engine):
    files = [JPEG, png_with_a_wrong_checksum(), JPEG]
    batches = loader(files, 4, engine)()
    pixels = next(batches).data
    assert (pixels[1] == shown(files[1])).all()
    assert (pixels[0] == decoded([JPEG], images.Resize(SIZE), engine=engine)).all()
    assert batches.stats().decoded == {"dali": 2, "pillow": 1}


@pytest.mark.parametrize(
    "engine, expected",
    [
        ("gpu", {"dali": 4, "pillow": 2}),
        ("cpu", {"dali": 4, "pillow": 2}),
        ("pillow", {"pillow": 6}),
    ],
)
def test_only_the_files_of_real_rows_are_counted(engine, expected):
    pixels = np.zeros((9, 9, 3), "u1")
    samples = [JPEG, GOOD["WEBP"], BROKEN["it is empty"], pixels, GOOD["PNG RGB"]]
    batches = loader(samples, 4, engine, on_error="skip").stream(epochs=2)
    with pytest.warns(UserWarning, match="skipped"), contextlib.closing(batches):
        assert len(list(batches)) == 4
    assert batches.stats().decoded == expected
    assert f"pillow decoded {expected['pillow']}" in repr(batches.stats())
