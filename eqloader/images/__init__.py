"""Decoding and augmenting images, on the GPU where there is one.

## Field roles

`Decode(..., fields={"photo": "image", "segments": "labels"})` gives fields their roles.
A field is named by its key or its position, with dots between nested ones. A role that
is given to a dict or a tuple applies to all that it holds. Fields with no role pass
through. Without `fields`, the image is the bare sample, the field `"image"` or a
tuple's first item, and the fields that `pack` writes have their roles: `segments`,
`boxes`, `masks`, `keypoints`, `box_labels`, `crowd` and `difficult`. Another array of
the image's height and width is then an error.

One draw moves all the fields of a sample. With `Views`, each field that has a role
becomes a tuple, with an item for each view.

- `"image"`: an encoded file as bytes, or bool, uint8 or uint16 pixels in HW or HWC
  order. It is turned upright by its EXIF orientation, made RGB of 8 bits, and goes
  through every operation. At least one field has this role. Images that share
  annotations must have the same size.
- `"frames"`: a stack or a list of such images, which get one draw. The image of a
  window has this role by default. Maps and boxes may then have a step for each frame.
- `"labels"`: a class for each pixel of the image, as an HW array or as a palette,
  greyscale or 16-bit PNG. It is resampled by nearest neighbour, and is the crop's
  `label_fill` where the image is padded. A file gives int32, and an array keeps its
  dtype.
- `"values"`: numbers for each pixel of the image, such as depth, as an HW or HWC array
  or as a file. They keep their dtype and channels, are resampled by nearest neighbour,
  and are 0 where the image is padded.
- `"boxes"`: `(x0, y0, x1, y1)` along the last axis. They are moved and then clipped to
  the output, so one that is cropped out has an area of 0.
- `"per_box"`: an entry for each box, such as its class. Pad it as the boxes are, and it
  loses the entries that they lose.
- `"instances"`: a mask for each box, as COCO's outlines or run lengths, or as an array
  of `(boxes, height, width)`. They come out as bool, padded as their boxes are.
- `"keypoints"`: `(x, y)` or `(x, y, visibility)` along the last axis. They are moved
  and not clipped, and are no longer visible outside. A flip swaps left and right
  joints, by their names or by its `pairs`.

Coordinates are in pixels, and the first pixel covers the square from 0 to 1. They come
out as floats. Where their number varies, pad the field with the loader's `ragged=`.
Then a box or a point that leaves the image becomes padding, and a skeleton does once
all of its points have left. The others keep their places, so `lengths` is then a count
and not a prefix.

Annotations follow the crop and `RandomFlip`. They do not follow `Custom`, and
`TrivialAugment` and `RandAugment` refuse them. For a photograph that EXIF turns,
`Decode`'s `annotations=` says which way up they were made.
"""

from ._crop_boxes import crop_boxes
from ._decode import Decode
from ._ops.colours import ColorJitter, Grayscale, Solarize
from ._ops.composing import Custom, RandomApply, Views
from ._ops.crops import CenterCrop, RandomCrop, RandomResizedCrop
from ._ops.hiding import GaussianBlur, RandomErasing
from ._ops.output import ChannelsFirst, Normalize
from ._ops.policy import RandAugment, TrivialAugment
from ._ops.random_flip import RandomFlip
from ._ops.resize import Letterbox, Resize

__all__ = [
    "CenterCrop",
    "ChannelsFirst",
    "ColorJitter",
    "Custom",
    "Decode",
    "GaussianBlur",
    "Grayscale",
    "Letterbox",
    "Normalize",
    "RandAugment",
    "RandomApply",
    "RandomCrop",
    "RandomErasing",
    "RandomFlip",
    "RandomResizedCrop",
    "Resize",
    "Solarize",
    "TrivialAugment",
    "Views",
    "crop_boxes",
]
