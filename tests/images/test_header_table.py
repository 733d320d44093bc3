"""How often a header is read."""

import numpy as np
import pytest
from helpers import assert_same, decoded, encode, photo
from image_files import PICTURE, turned

import eqloader as eql
from eqloader import images
from eqloader._pixels.headers import read_header
from eqloader.images import _column


@pytest.fixture
def headers_read(monkeypatch):
    calls = []

    def counted(*arguments):
        calls.append(arguments)
        return read_header(*arguments)

    monkeypatch.setattr(_column, "read_header", counted)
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
        decode = images.Decode(
            images.RandomResizedCrop(8), fields=fields, own_crops=True
        )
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
