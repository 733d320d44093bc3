import numpy as np

from eqloader import transforms as T


def test_holes_have_their_size_and_reach_every_pixel(over_keys):
    holes = over_keys(T.Cutout((4, 6), fill=7), np.zeros((16, 16, 2), "i1"), 200) == 7
    assert (holes[..., 0] == holes[..., 1]).all()
    assert holes.any(0).all()
    areas = holes[..., 0].sum((1, 2))
    assert areas.max() == np.median(areas) == 24
    assert areas.min() >= 6
