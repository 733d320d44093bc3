"""`eql.show`."""

import numpy as np
import pytest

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
