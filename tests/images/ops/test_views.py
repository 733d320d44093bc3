"""`Views`."""

from helpers import assert_same, decoded, difference
from image_files import JPEGS

from eqloader import images


def test_views_and_several_fields(engine, key):
    views = images.Views(
        [images.RandomResizedCrop(16)], images.RandomResizedCrop(16), [images.Resize(8)]
    )
    fields = {"left": "image", "right": "image"}
    data = decoded(
        {"left": JPEGS, "right": JPEGS},
        views,
        images.ChannelsFirst(),
        key=key,
        fields=fields,
        engine=engine,
    )
    first, second, small = data["left"]
    assert_same(data["left"], data["right"])
    assert first.shape == second.shape == (10, 3, 16, 16) and (first != second).any()
    # Alone, it lets a JPEG be decoded at a smaller scale.
    resized = decoded(JPEGS, images.Resize(8), images.ChannelsFirst(), engine=engine)
    assert difference(small, resized).mean() < 1
    alone = decoded(
        JPEGS,
        images.RandomResizedCrop(16),
        images.ChannelsFirst(),
        key=key,
        engine=engine,
    )
    assert difference(first, alone).mean() < 0.5
