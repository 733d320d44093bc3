"""Finding the random generators that users' code can reach, and handling them alike."""

import collections
import contextlib
import ctypes
import functools
import gc
import importlib
import itertools
import pickle
import random
import sys
import sysconfig
import types
import zlib
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

Seed = Sequence[int]  # three words of 32 bits

_LIBRARIES = (
    *(sysconfig.get_path(name) for name in ("stdlib", "purelib", "platlib")),
    str(Path(__file__).parents[1]) + "/",
)
_ATOMS = (str, bytes, int, float, type(None), np.generic, types.ModuleType)
_COLLECTIONS = (dict, list, tuple, collections.deque, np.ndarray)
_CACHE = type(functools.cache(len))
_MANY = 64  # last items, by which, with the first, a long collection is judged
_DEEPEST = 100
_TWISTER_BYTES = 4 * 625  # its words, and its place among them


class Generator(NamedTuple):
    """What can be done with one, whichever library it is from.

    Attributes:
        mark: Quickly gives a value that changes with every draw.
        is_counter: Whether its holder may set it for each sample, as Grain does.
    """

    save: Callable[[], Any]
    restore: Callable[[Any], object]
    seed: Callable[[Seed], object]
    mark: Callable[[], object]
    is_global: bool = False
    is_counter: bool = False


Generators = dict[str, Generator]


def global_generators() -> dict[str, object]:
    """The objects behind `random.random`, `np.random.rand` and `torch.rand`."""
    found = {
        "random": vars(random)["seed"].__self__,
        "numpy": vars(np.random)["rand"].__self__,
    }
    torch = getattr(sys.modules.get("torch"), "default_generator", None)
    return found if torch is None else found | {"torch": torch}


def global_generator(name: str) -> object:
    importlib.import_module(name)
    return global_generators()[name]


def generators_of(owners: Sequence[object]) -> Generators:
    """The global generators, and those that `owners` hold or that their code names.

    The keys say where each was found, and are the same in a worker process.
    """
    numpy: Any = np.random
    shared = global_generators()
    found = {
        "random": _of_python(random),
        "numpy": Generator(
            lambda: numpy.get_state(legacy=False),
            numpy.set_state,
            numpy.seed,
            lambda: _mark(numpy.get_bit_generator()),
        ),
    }
    if "torch" in shared:
        found["torch"] = _of_torch(shared["torch"])
    found = {name: own._replace(is_global=True) for name, own in found.items()}
    seen = {id(own): own for own in shared.values()}
    for number, owner in enumerate(owners):
        _search(owner, f"/{number}", seen, found)
    return found


def _search(value: Any, place: str, seen: dict[int, object], found: Generators) -> None:
    kind = type(value)
    if id(value) in seen or _is_atom(value):
        return
    seen[id(value)] = value
    if (generator := _as_generator(value)) is not None:
        found[place] = generator
        return
    if place.count("/") >= _DEEPEST:
        return
    for name, part in _parts(value):
        _search(part, f"{place}/{name}", seen, found)
    if not issubclass(kind, _COLLECTIONS):
        return
    # Items count from the end, where a pool such as Grain's keeps the one in use.
    items = dict.values(value) if issubclass(kind, dict) else value
    items = value.ravel() if issubclass(kind, np.ndarray) else items
    count = len(found)
    for number, item in enumerate(_last_ones(items, _MANY)):
        _search(item, f"{place}/{number}", seen, found)
    if len(items) > _MANY:
        _search(next(iter(items)), f"{place}/{len(items) - 1}", seen, found)
        for number, item in enumerate(
            _last_ones(items, None) if len(found) > count else ()
        ):
            _search(item, f"{place}/{number}", seen, found)


def _last_ones(items: Any, most: int | None) -> list[object]:
    return list(itertools.islice(reversed(items), most))


def _is_atom(value: Any) -> bool:
    if issubclass(type(value), np.ndarray):
        return not value.dtype.hasobject
    return issubclass(type(value), _ATOMS)


def _parts(value: Any) -> Iterator[tuple[object, object]]:
    """All that `value` names, and its attributes, in an order that pickling keeps."""
    kind = type(value)
    if issubclass(kind, type):
        if _is_users(str(value.__module__)):
            yield from _by_name(vars(value))
            yield "bases", value.__bases__
    elif kind is types.FunctionType:
        yield "defaults", value.__defaults__
        yield "keywords", value.__kwdefaults__
        yield "closure", value.__closure__
        if _is_users(str(value.__globals__.get("__name__"))):
            yield from _named(value.__globals__, _names_in(value.__code__))
    elif kind is types.CellType:
        with contextlib.suppress(ValueError):  # its variable has no value yet
            yield "value", value.cell_contents
    elif kind in (types.MethodType, types.BuiltinMethodType):
        yield "self", getattr(value, "__self__", None)
        yield "function", getattr(value, "__func__", None)
    elif issubclass(kind, functools.partial):
        yield "call", (value.func, value.args, value.keywords)
    elif kind in (staticmethod, classmethod, property):
        yield "function", value.fget if kind is property else value.__func__
    elif kind is _CACHE:  # what it has returned is in no attribute
        yield "function", value.__wrapped__
        yield "results", [x for x in gc.get_referents(value) if type(x) is dict][:1]
    elif kind not in _COLLECTIONS:
        state: Any = object.__getstate__(value)
        for attributes in state if isinstance(state, tuple) else [state]:
            yield from _by_name(attributes or {})
        yield "class", kind


def _by_name(attributes: Mapping[Any, object]) -> list[tuple[str, object]]:
    named = dict(attributes)
    return [(str(name), named[name]) for name in sorted(named, key=str)]


def _names_in(code: types.CodeType) -> set[str]:
    inner = [own for own in code.co_consts if isinstance(own, types.CodeType)]
    return set(code.co_names).union(*map(_names_in, inner))


def _named(scope: dict[str, Any], names: set[str]) -> Iterator[tuple[str, object]]:
    """The global variables that a function uses, also those of its users' modules."""
    for name in sorted(names & scope.keys()):
        value = scope[name]
        if type(value) is types.ModuleType and _is_users(value.__name__):
            for inner, own in _named(vars(value), names - {name}):
                yield f"{name}.{inner}", own
        else:
            yield name, value


@functools.lru_cache(1024)
def _is_users(module: str) -> bool:
    """Whether a module is neither Python's nor an installed library's."""
    if module.partition(".")[0] in sys.stdlib_module_names:
        return False
    file = getattr(sys.modules.get(module), "__file__", None) or ""
    return not (file.startswith(_LIBRARIES) or "site-packages" in file)


def _as_generator(value: Any) -> Generator | None:
    kind = type(value)
    if issubclass(kind, random.Random) and not issubclass(kind, random.SystemRandom):
        return _of_python(value)
    if issubclass(kind, np.random.RandomState):
        save = functools.partial(value.get_state, legacy=False)
        return Generator(
            save, value.set_state, value.seed, lambda: pickle.dumps(save())
        )
    if issubclass(kind, np.random.Generator | np.random.BitGenerator):
        bits = getattr(value, "bit_generator", value)
        restore = functools.partial(setattr, bits, "state")
        return Generator(
            lambda: bits.state,
            restore,
            lambda seed: restore(type(bits)(seed).state),
            lambda: _mark(bits),
            is_counter=isinstance(bits, np.random.Philox),
        )
    if (kind.__module__, kind.__name__) == ("torch._C", "Generator"):
        return _of_torch(value)
    return None


def _of_python(own: Any) -> Generator:
    def seed(words: Seed) -> None:
        own.seed(words[0] << 64 | words[1] << 32 | words[2])

    return Generator(own.getstate, own.setstate, seed, own.getstate)


def _of_torch(own: Any) -> Generator:
    def seed(words: Seed) -> None:  # on the CPU, only the low 32 bits count
        own.manual_seed(
            words[0] << 32 | zlib.crc32(np.array(words, np.uint32).tobytes())
        )

    return Generator(
        own.get_state, own.set_state, seed, lambda: own.get_state().numpy().tobytes()
    )


def _mark(bits: Any) -> bytes:
    if type(bits) is np.random.MT19937:  # its `state` takes a hundred times as long
        return ctypes.string_at(bits.ctypes.state_address, _TWISTER_BYTES)
    return pickle.dumps(bits.state)
