import numpy as np
from helpers import assert_same, photo

from eqloader import transforms as T

PIXELS = np.asarray(photo(24, 32))


def test_channels_move_to_the_front_and_back():
    assert_same(T.ChannelsFirst()(PIXELS), PIXELS.transpose(2, 0, 1))
    assert_same(T.ChannelsLast()(PIXELS.transpose(2, 0, 1)), PIXELS)


def test_an_image_without_channels_gains_one():
    image, _ = T.ChannelsFirst()((np.zeros((3, 5)), 1))
    assert image.shape == (1, 3, 5)
