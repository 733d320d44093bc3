"""`eql.show`."""

import numpy as np
import pytest
from helpers import bounds, encode
from PIL import Image

import eqloader as eql


def test_show_draws_datasets_and_batches_alike():
    colours = np.uint8([[255, 0, 0], [0, 0, 255], [0, 255, 0]])[
        :, None, None
    ] * np.ones((1, 5, 5, 1), "u1")
    data = {"image": colours, "label": np.arange(3)}
    grid = eql.show(data, classes=["red", "blue", "a very long name " * 9])
    assert [grid.getpixel((60 + 118 * n, 60)) for n in range(3)] == [
        tuple(c) for c in colours[:, 0, 0]
    ]
    assert grid != eql.show(data) and grid._repr_png_().startswith(b"\x89PNG")

    batch = eql.ArrayDataloader(
        {**data, "image": colours.transpose(0, 3, 1, 2) / 99 - 1}, 4
    ).batch(None, 0)
    assert eql.show(batch, layout="CHW").tobytes() == eql.show(data).tobytes()
    with pytest.raises(ValueError, match="layout='CHW'"):
        eql.show(batch)


def coloured(grid):
    """Where the first tile is not grey."""
    tile = np.asarray(grid)[6:230, 6:230].astype(int)
    return np.ptp(tile, axis=2) > 60


@pytest.mark.parametrize("name", ["boxes", "segments"])
def test_annotations_are_drawn_where_they_are(name):
    segments = np.zeros((56, 56), np.uint8)
    segments[10:20, 30:50] = 3
    own = {"boxes": np.array([[30.0, 10, 50, 20]]), "segments": segments}[name]
    black = np.zeros((56, 56, 3), np.uint8)
    right = 4 * np.array([30, 10, 50, 20])
    assert bounds(coloured(eql.show([{"image": black, name: own}]))) == pytest.approx(
        right, abs=1
    )

    exif = Image.Exif()
    exif[0x112] = 3
    turned = [{"image": encode(black, exif=exif), name: own}]
    upright = eql.show(turned, annotations="upright")
    assert bounds(coloured(upright)) == pytest.approx(right, abs=1)
    assert bounds(coloured(eql.show(turned))) == pytest.approx(
        224 - np.roll(right, 2), abs=1
    )


def test_a_batch_s_padding_is_not_drawn():
    rows = [{"photo": np.zeros((56, 56), "u1"), "where": np.array([[8.0, 8, 16, 16]])}]
    batch = eql.Dataloader(rows, 1, ragged={"where": eql.Pad(3, 40)}).batch(None, 0)
    grid = eql.show(batch, fields={"photo": "image", "where": "boxes"})
    assert bounds(coloured(grid)) == pytest.approx([32, 32, 64, 64], abs=1)


def test_each_view_has_its_own_annotations():
    black = np.zeros((56, 56), "u1")
    boxes = (np.array([[0.0, 0, 9, 9]]), np.array([[20.0, 20, 30, 30]]))
    rows = [{"image": (black, black), "boxes": boxes}]
    grid = eql.show(rows, fields={"image": "image", "boxes": "boxes"}, field="image.1")
    assert bounds(coloured(grid)) == pytest.approx([80, 80, 120, 120], abs=1)


@pytest.mark.parametrize("segments", [b"[1, 2]", np.ones((3, 8)), np.ones((56, 56, 3))])
def test_a_usual_name_with_another_meaning_is_left_out(segments):
    rows = [{"image": np.zeros((56, 56), "u1"), "segments": segments}] * 2
    with pytest.warns(UserWarning, match="'segments'.*left out"):
        assert not coloured(eql.show(rows)).any()
    with pytest.raises(ValueError, match="Cannot draw field 'segments'"):
        eql.show(rows, fields={"image": "image", "segments": "labels"})
