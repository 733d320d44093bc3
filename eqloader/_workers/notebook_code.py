"""What cloudpickle loses of the code in a script or a notebook."""

import dataclasses
import functools
import inspect
import types
from collections.abc import Callable
from typing import Any

import equinox as eqx
import jax

from .._core.messages import warn

Reduced = tuple[Any, ...]  # what `__reduce__` returns

CACHED_FUNCTION = type(functools.cache(len))


def with_fields(cls: type, reduced: Reduced) -> Reduced:
    """cloudpickle fills an empty class in, which is too late for Equinox's fields."""
    if not issubclass(cls, eqx.Module):
        return reduced
    own = inspect.get_annotations(cls)
    is_static = {
        field.name: field.metadata.get("static", False)
        for field in dataclasses.fields(cls)
        if field.name in own
    }
    _, _, *filling_in = reduced
    return _empty_module, (cls.__name__, cls.__bases__, is_static), *filling_in


def _empty_module(
    name: str, bases: tuple[type, ...], is_static: dict[str, bool]
) -> type:
    def add_fields(namespace: dict[str, Any]) -> None:
        namespace["__annotations__"] = dict.fromkeys(is_static, Any)
        for field, static in is_static.items():
            namespace[field] = eqx.field(static=static, kw_only=True)

    return types.new_class(name, bases, exec_body=add_fields)


def registration(cls: type) -> Callable[[], object] | None:
    """What makes a copy of `cls` a pytree, if `cls` has been registered as one."""
    if issubclass(cls, eqx.Module | tuple) or not jax.tree_util.is_tree_node(cls):
        return None
    if hasattr(cls, "tree_flatten_with_keys"):
        return functools.partial(jax.tree_util.register_pytree_with_keys_class, cls)
    if hasattr(cls, "tree_flatten"):
        return functools.partial(jax.tree_util.register_pytree_node_class, cls)
    if dataclasses.is_dataclass(cls):
        names = [field.name for field in dataclasses.fields(cls) if field.init]
        probe = object.__new__(cls)
        for name in names:
            object.__setattr__(probe, name, name)
        data = jax.tree.leaves(probe)
        if set(data) <= set(names):
            static = [name for name in names if name not in data]
            register = jax.tree_util.register_dataclass
            return functools.partial(register, cls, data, static)
    warn(
        f"In worker processes, `{cls.__name__}` is not a pytree. Move it and its "
        "registration to a module that can be imported."
    )
    return None


def reduce_cached_function(function: Any) -> Reduced:
    return _cached, (function.__wrapped__, function.cache_parameters())


def _cached(function: Callable[..., Any], parameters: dict[str, Any]) -> object:
    return functools.lru_cache(**parameters)(function)


def reduce_cached_property(cached: functools.cached_property[Any]) -> Reduced:
    """In Python 3.11 it holds a lock."""
    return functools.cached_property, (cached.func,), {"attrname": cached.attrname}
