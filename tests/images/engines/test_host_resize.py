"""Resizing on the CPU."""

from helpers import decoded, difference
from image_files import JPEGS

from eqloader import images
from eqloader.images._engines import render


def test_pillow_stands_in_for_the_fast_resizer(monkeypatch):
    crop = images.CenterCrop((20, 30), resize=25, interpolation="bicubic")
    usual = decoded(JPEGS, crop)
    monkeypatch.setattr(render, "simd", None)
    assert difference(decoded(JPEGS, crop), usual).max() <= 2
