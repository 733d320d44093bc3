"""`eqx.filter_jit` that keeps none of its arguments alive.

A module-level `jit` holds its static arguments, such as a user's function and all that
it captures. Here a compiled program is dropped when one of those is, and until then it
serves every equal call.
"""

import contextvars
import inspect
import weakref
from collections.abc import Callable, Hashable
from typing import Any, Generic, NamedTuple, TypeVar

import equinox as eqx
import jax
from jaxtyping import PyTree

from .fields import Structure

T = TypeVar("T")

_ATOMS = frozenset({type(None), bool, int, float, str, type})  # most of a key


@jax.tree_util.register_pytree_node_class
class Filtered:
    """A pytree whose only leaves are its arrays, so that plain `jax.jit` takes it."""

    def __init__(self, tree: PyTree) -> None:
        leaves, structure = jax.tree.flatten(tree)
        self.arrays: list[PyTree] = []
        rest = []
        for leaf in leaves:
            is_array = eqx.is_array(leaf)
            self.arrays.append(leaf if is_array else None)
            rest.append(None if is_array else leaf)
        self.static = _Static(structure, tuple(rest), tuple(map(type, rest)))

    def tree(self) -> PyTree:
        return self.static.fill(self.arrays)

    def tree_flatten(self) -> tuple[list[PyTree], "_Static"]:
        return self.arrays, self.static

    @classmethod
    def tree_unflatten(cls, static: "_Static", arrays: list[PyTree]) -> "Filtered":
        filtered = object.__new__(cls)
        filtered.arrays = list(arrays)
        filtered.static = static
        return filtered


class _Static(NamedTuple):
    """All of a pytree but its arrays."""

    structure: Structure
    leaves: tuple[Hashable, ...]  # with `None` in place of each array
    types: tuple[type, ...]  # these keep settings such as 1 and 1.0 apart

    def fill(self, arrays: list[PyTree]) -> PyTree:
        pairs = zip(arrays, self.leaves, strict=True)
        leaves = [array if leaf is None else leaf for array, leaf in pairs]
        return self.structure.unflatten(leaves)


class _Compiled(NamedTuple):
    by_shardings: dict[Hashable, Callable[..., Any]]
    watchers: list[weakref.ref[Any]]  # each drops this entry when its object goes


_COMPILED: dict[Hashable, _Compiled] = {}
_running: contextvars.ContextVar[_Static] = contextvars.ContextVar("eqloader_program")


class Program(Generic[T]):
    """`function(*fixed, *args)` under `jit`, where `args` are pytrees of arrays.

    `filter_jit` sorts arrays from the rest on every call, which takes longer than a
    small batch does. This does so once.

    Attributes:
        arrays: Those in `fixed`.
    """

    def __init__(self, function: Callable[..., T], *fixed: PyTree) -> None:
        filtered = Filtered((function, *fixed))
        self.arrays = filtered.arrays
        self._static = filtered.static
        self._by_shardings = _compiled_for(self._static).by_shardings
        self._jitted = self._jit(None)

    def __call__(self, *args: PyTree) -> T:
        return self._run(self._jitted, self.arrays, *args)

    def eval_shape(self, *args: PyTree) -> T:
        return self._run(jax.eval_shape, self._jitted, self.arrays, *args)

    def place_results(self, structure: Structure, shardings: tuple[Any, ...]) -> None:
        """From now on, give the result's leaves these shardings."""
        self._jitted = self._jit((structure, shardings))

    def _jit(self, placed: tuple[Structure, tuple[Any, ...]] | None) -> Any:
        if placed not in self._by_shardings:
            options = {}
            if placed is not None:
                structure, shardings = placed
                options["out_shardings"] = structure.unflatten(shardings)
            self._by_shardings[placed] = jax.jit(_new_function(), **options)
        return self._by_shardings[placed]

    def _run(self, call: Callable[..., Any], *args: Any) -> Any:
        token = _running.set(self._static)
        try:
            return call(*args)
        finally:
            _running.reset(token)


def _new_function() -> Callable[..., Any]:
    """JAX keeps what it compiles for as long as the function object lives."""

    def eqloader(arrays: list[PyTree], *args: PyTree) -> Any:  # named for profiles
        function, *fixed = _running.get().fill(arrays)
        return function(*fixed, *args)

    return eqloader


def _compiled_for(static: _Static) -> _Compiled:
    mortal: list[Any] = []
    key = _key(static, mortal)
    compiled = _COMPILED.get(key)
    if compiled is None:

        def drop(_: object, forget: Callable[..., object] = _COMPILED.pop) -> None:
            forget(key, None)

        compiled = _Compiled({}, [weakref.ref(value, drop) for value in mortal])
        _COMPILED[key] = compiled
    return compiled


def _key(value: Any, mortal: list[Any]) -> Hashable:
    """What compares as `value` does, but holds its functions and objects weakly.

    Those are added to `mortal`.
    """
    kind = type(value)
    if kind in _ATOMS:
        return value
    if isinstance(value, (tuple, list)):
        return kind, *[_key(item, mortal) for item in value]
    if kind is jax.tree_util.PyTreeDef:
        return _key((value.node_data(), value.children()), mortal)
    if isinstance(value, eqx.Module):  # in a static field
        return _key(jax.tree.flatten(value), mortal)
    if inspect.ismethod(value):  # each lookup makes a new one
        return _key((value.__func__, value.__self__), mortal)
    try:
        hash(value)
    except TypeError:  # a pytree's node may hold anything that has `==`
        return _Unhashable(value)
    is_mortal = callable(value) or kind.__hash__ is object.__hash__
    if is_mortal and kind.__weakrefoffset__ and not isinstance(value, type):
        mortal.append(value)
        return weakref.ref(value)
    return value


class _Unhashable:
    def __init__(self, value: object) -> None:
        self._value = value

    def __hash__(self) -> int:
        return 0

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, _Unhashable):
            return False
        return self._value is other._value or bool(self._value == other._value)
