"""Reading an item of a user's list of operations."""

from collections.abc import Callable

from .base import AbstractOperation
from .custom import Custom
from .dali_tools import Node

OperationLike = AbstractOperation | Callable[..., Node]  # a function means `Custom`


def as_operation(item: object) -> AbstractOperation:
    if isinstance(item, AbstractOperation):
        return item
    origin = type(item).__module__
    if origin.startswith("eqloader.transforms"):
        raise TypeError(
            f"`transforms.{type(item).__name__}` is JAX: give it to the loader as "
            "`transform=`. `Decode` takes the operations in `eqloader.images`."
        )
    if isinstance(item, type) or not callable(item) or origin.startswith("torchvision"):
        raise TypeError(
            f"{item!r} is not an operation here. Pass instances from `eqloader.images` "
            "one by one, as in `Decode(images.Resize(64), images.RandomFlip())`. "
            "`Views` can only come first."
        )
    return Custom(item)
