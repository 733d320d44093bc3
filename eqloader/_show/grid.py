"""Laying pictures out, with their captions."""

import math

from PIL import Image, ImageDraw, ImageFont

# The grid's measures, in pixels.
_GAP = 6
_CAPTION_HEIGHT = 18
_CAPTION_MARGIN = 2
_FONT_SIZE = 12

_PIXELS_ACROSS = 896  # of the pictures in one row
_MAX_CAPTION_CHARACTERS = 60  # more than a tile has room for
_ELLIPSIS = "..."


def grid_of(pictures: list[Image.Image], captions: list[str], side: int) -> Image.Image:
    """Lay out pictures that fit a square of `side`."""
    across = min(_PIXELS_ACROSS // side, len(pictures))
    down = math.ceil(len(pictures) / across)
    cell_width = side + _GAP
    cell_height = side + _CAPTION_HEIGHT + _GAP
    size = (_GAP + across * cell_width, _GAP + down * cell_height)
    grid = Image.new("RGB", size, "white")
    draw = ImageDraw.Draw(grid)
    font = ImageFont.load_default(_FONT_SIZE)
    for number, (picture, caption) in enumerate(zip(pictures, captions, strict=True)):
        cells_above, cells_before = divmod(number, across)
        left = _GAP + cells_before * cell_width
        top = _GAP + cells_above * cell_height
        margins = ((side - picture.width) // 2, (side - picture.height) // 2)
        grid.paste(picture, (left + margins[0], top + margins[1]))
        caption = " ".join(caption[:_MAX_CAPTION_CHARACTERS].split())
        while draw.textlength(caption, font) > side:
            caption = caption[: -len(_ELLIPSIS) - 1] + _ELLIPSIS
        draw.text((left, top + side + _CAPTION_MARGIN), caption, "black", font)
    return grid


def fitted(picture: Image.Image, side: int) -> Image.Image:
    """The picture in RGB, with a long side of `side`."""
    method = Image.Resampling.LANCZOS
    if max(picture.size) < side:
        method = Image.Resampling.NEAREST  # show a small picture's pixels sharply
    scale = side / max(picture.size)
    width, height = (max(1, round(length * scale)) for length in picture.size)
    return picture.convert("RGB").resize((width, height), method)
