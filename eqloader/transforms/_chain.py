"""Several transforms that share their roles."""

import copy
import itertools
from collections.abc import Callable, Sequence
from typing import Any, TypeVar

import equinox as eqx
import jax

from .._pixels.roles import IMAGE_ROLES, FrozenRoles, Roles, freeze_roles
from .._sources.meanings import Meaning, Meanings, filled
from ._affine import RandomAffine, RandomFlip
from ._crop import CenterCrop, RandomCrop
from ._resize import RandomResizedCrop, Resize

T = TypeVar("T")

_GEOMETRIC = (
    CenterCrop,
    RandomAffine,
    RandomCrop,
    RandomFlip,
    RandomResizedCrop,
    Resize,
)


class Sequential(eqx.nn.Sequential):
    """Equinox's `Sequential`, with one `fields` for all the transforms in it.

    ```python
    augment = transforms.Sequential(
        [transforms.RandomFlip(p=1), transforms.ToFloat()],
        fields={"photo": "image", "corners": "boxes"},
    )
    sample = {"photo": np.zeros((4, 8), "uint8"), "corners": np.array([0, 0, 1, 1])}
    assert augment(sample, key=jax.random.key(0))["corners"].tolist() == [7, 0, 8, 1]
    ```

    Args:
        layers: The transforms, in order.
        fields: The roles for each of them that has no `fields` of its own.

    Raises:
        TypeError: If `fields` is not a mapping, or is empty.
        ValueError: If a role is unknown.
    """

    def __init__(
        self, layers: Sequence[Callable[..., Any]], *, fields: Roles | None = None
    ) -> None:
        shared = freeze_roles(fields)
        layers = _changed(
            tuple(layers), lambda own: own.fields if own.fields.stated else shared
        )
        super().__init__(informed(layers, {}))


def informed(transform: T, meanings: Meanings, decode: FrozenRoles | None = None) -> T:
    """A transform whose parts know what the dataset says of its fields.

    What one part or the loader's `Decode` moves with the usual image, a part that has
    no `fields` moves too.
    """
    parts = jax.tree.leaves(transform, _has_roles)
    others = [own.fields for own in parts if isinstance(own, _GEOMETRIC)]
    usual = FrozenRoles().knowing(meanings)
    roles = {
        name: Meaning(role=role)
        for own in filter(None, [decode, *others])
        if set(own.names(*IMAGE_ROLES)) & set(usual.names(*IMAGE_ROLES))
        for name, role in own.stated
    }
    if not roles and usual == FrozenRoles():
        return transform
    return _changed(
        transform,
        lambda own: own.fields.knowing(
            filled(meanings, roles) if isinstance(own, _GEOMETRIC) else meanings
        ),
    )


def checked_boxes(transform: object) -> list[str]:
    """The fields that it moves as boxes, before any code of the user's has run."""
    chains = (eqx.nn.Sequential, tuple)
    parts = jax.tree.leaves(transform, lambda node: not isinstance(node, chains))
    ours = itertools.takewhile(_has_roles, parts)
    moving = [own.fields for own in ours if isinstance(own, _GEOMETRIC)]
    return [name for own in moving for name in own.names("boxes")]


def _has_roles(node: object) -> bool:
    is_module = isinstance(node, eqx.Module)
    return is_module and isinstance(getattr(node, "fields", None), FrozenRoles)


def _changed(tree: T, new_roles: Callable[[Any], FrozenRoles]) -> T:
    def change(node: Any) -> Any:
        if not _has_roles(node):
            return node
        changed = copy.copy(node)
        object.__setattr__(changed, "fields", new_roles(node))  # `tree_at` skips these
        return changed

    return jax.tree.map(change, tree, is_leaf=_has_roles)
