"""Augmentations in JAX, for any dtype. Each is called as `t(sample, *, key)`.

A transform takes one sample, which is any pytree of arrays. Give it to a loader as
`transform=`, and chain several with `Sequential` or Equinox's. Only `Mixup` and
`CutMix` take a whole `Batch`.

**Field roles.** The argument `fields` maps the names of fields to roles. A name is a
dict's key or a tuple's position, and nested ones are joined with dots, as in
`"views.0"`. A role that is given to a nested dict or tuple applies to all that it
holds. A field with no role passes through.

Without `fields`, the image is the bare sample, the field `"image"` or a tuple's first
item, and the fields that `pack` writes have their roles: `segments`, `boxes`,
`masks`, `keypoints`, `box_labels`, `crowd` and `difficult`. Another field of the
image's height and width is then an error. With `fields`, there is no default: name the
image too.

| Role | Format |
|---|---|
| `"image"` | HW or HWC, of any dtype. Moving a CHW image is an error. |
| `"frames"` | A stack of images, which get one draw. Maps may then be stacks too. |
| `"labels"` | A label map, such as a segmentation: HW or HWC. Not a sample's class. |
| `"values"` | A map of any dtype, such as depth: HW or HWC. |
| `"boxes"` | `(x0, y0, x1, y1)` on the last axis. |
| `"per_box"` | An entry for each box, such as its class. Both must be `Padded`. |
| `"instances"` | A stack of masks. If it is `Padded`, it loses what its boxes lose. |
| `"keypoints"` | `(x, y)` on the last axis. A third value is the visibility. |

Coordinates are in pixels, and the first pixel covers the square from 0 to 1. Boxes and
keypoints may have any leading axes, and may be `Padded`.

**Geometric transforms** (`RandomFlip`, `RandomCrop`, `CenterCrop`, `Resize`,
`RandomResizedCrop` and `RandomAffine`) move every field with a role by the same draw.
They need an image or a label map, and all of those must share one height and width.

- Images keep their dtype. They are resampled by `interpolation`, and padded with
  `fill`. Interpolated integers are rounded and clamped.
- Label maps keep their dtype and their exact values. They are resampled by nearest
  neighbour, and padded with `label_fill`. So are maps of values, but padded with 0.
- A box becomes the upright box around its moved corners, clipped to the image.
- Keypoints are not clipped, and are no longer visible outside. A flip swaps the joints
  in its `pairs`.
- Boxes and keypoints come out as float32, unless they are float64 and x64 is on. In a
  `Padded`, a box with no area left becomes padding. So does a keypoint outside the
  image, and an item of several keypoints once all of them are outside.
- A `"per_box"` field loses the entries that its boxes lose. The others keep their
  places, so `lengths` is then a count and not a prefix.

**Photometric transforms** (`ToFloat`, `Normalize`, `ColorJitter` and `Cutout`) and
**layout transforms** (`ChannelsFirst` and `ChannelsLast`) change only the images, all
by the same draw. They accept the other roles, so one `fields` serves a whole chain.

**Mixers** (`Mixup` and `CutMix`) mix the images, and the class labels that `label`
names. Any role but `"image"` is an error.

**Sounds** (`LogMel` and `SpecAugment`) have no role, and are named by `field`.

A sample that does not suit the roles gives a `ValueError`: a name that it lacks, no
default image, or a field that is not in its role's format.

```python
fields = {"photo": "image", "segments": "labels", "boxes": "boxes"}
sample = {
    "photo": np.zeros((48, 64, 3), "uint8"),
    "segments": np.zeros((48, 64), "int32"),
    "boxes": np.array([[8, 8, 30, 20]]),
    "id": 7,
}
flip = transforms.RandomFlip(p=1, fields=fields)
flipped = flip(sample, key=jax.random.key(0))
assert flipped["boxes"].tolist() == [[34, 8, 56, 20]]
assert flipped["id"] == 7
```
"""

from ._affine import RandomAffine, RandomFlip
from ._chain import Sequential
from ._crop import CenterCrop, Cutout, RandomCrop
from ._mixing import CutMix, Mixup
from ._pixels import ChannelsFirst, ChannelsLast, ColorJitter, Normalize, ToFloat
from ._resize import RandomResizedCrop, Resize
from ._spectrograms import LogMel, SpecAugment

__all__ = [
    "CenterCrop",
    "ChannelsFirst",
    "ChannelsLast",
    "ColorJitter",
    "CutMix",
    "Cutout",
    "LogMel",
    "Mixup",
    "Normalize",
    "RandomAffine",
    "RandomCrop",
    "RandomFlip",
    "RandomResizedCrop",
    "Resize",
    "Sequential",
    "SpecAugment",
    "ToFloat",
]
