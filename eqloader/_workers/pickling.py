"""Pickling a job for the workers, and its results for their parent."""

import contextlib
import functools
import io
import pickle
import sys
import types
import weakref
from collections.abc import Callable, Iterator
from typing import IO, Any, cast

import cloudpickle

from .._core.messages import warn
from . import notebook_code
from .reopening import Reopener
from .settings import LibrarySettings

_PROTOCOL = 5  # the first that leaves arrays out of the pickle
_GENERATORS = ("Generator", "RandomState", "Random")
_HAVE_GENERATORS = ("numpy", "random", "torch")

_BufferCallback = Callable[[pickle.PickleBuffer], bool]

# Each class in a job, by its `id` in the parent. Results refer to classes by these
# numbers: a class from a notebook must not come back as a copy that overwrites it.
_CLASSES: "weakref.WeakValueDictionary[int, type]" = weakref.WeakValueDictionary()
_NUMBERS: dict[int, int] = {}  # in a worker: that number, by the class's own `id`


class _JobPickler(cloudpickle.Pickler):
    """Code that a new interpreter cannot import travels by value, and files by path."""

    def __init__(self, file: IO[bytes], buffer_callback: _BufferCallback) -> None:
        super().__init__(file, _PROTOCOL, buffer_callback)
        self.classes: dict[int, type] = {}
        self.last_kind = "object"
        self.has_generator = False
        self._reopener = Reopener()
        self._importable: dict[str, bool] = {}

    def reducer_override(self, obj: Any) -> Any:
        if isinstance(obj, type | types.FunctionType):
            return self._reduce_code(obj)
        kind = type(obj)
        self.last_kind = kind.__name__
        if kind is functools.cached_property:
            return notebook_code.reduce_cached_property(obj)
        if kind is notebook_code.CACHED_FUNCTION and not self._has_a_name(obj):
            return notebook_code.reduce_cached_function(obj)
        if kind.__name__ in _GENERATORS and _package(kind) in _HAVE_GENERATORS:
            self.has_generator = True
        return self._reopener.reduce(obj) or NotImplemented

    def _reduce_code(self, code: Any) -> Any:
        with self._by_value_unless_importable(_module(code)):
            reduced = super().reducer_override(code)
        is_copied_class = isinstance(code, type) and reduced is not NotImplemented
        if not is_copied_class:
            return reduced
        self.classes[id(code)] = code
        return notebook_code.with_fields(code, cast(Any, reduced))

    def _has_a_name(self, function: Any) -> bool:
        """Whether a worker can find `function` by its module and its name."""
        module = _module(function)
        if module is None or module.__name__ == "__main__":
            return False
        return "<locals>" not in function.__qualname__ and self._can_import(module)

    @contextlib.contextmanager
    def _by_value_unless_importable(
        self, module: types.ModuleType | None
    ) -> Iterator[None]:
        if module is None or self._can_import(module):
            yield
            return
        cloudpickle.register_pickle_by_value(module)
        try:
            yield
        finally:
            cloudpickle.unregister_pickle_by_value(module)

    def _can_import(self, module: types.ModuleType) -> bool:
        """A module that was loaded from a file's path may be nowhere on `sys.path`."""
        if not str(getattr(module, "__file__", "")).endswith(".py"):
            return True  # only Python can travel by value
        if module.__name__ in cloudpickle.list_registry_pickle_by_value():
            return True  # the user has seen to it
        package = module.__name__.partition(".")[0]
        if package not in self._importable:
            specs = (finder.find_spec(package, None) for finder in sys.meta_path)
            self._importable[package] = any(specs)
        return self._importable[package]


def _module(code: object) -> types.ModuleType | None:
    return sys.modules.get(getattr(code, "__module__", None) or "")


def _package(kind: type) -> str:
    return kind.__module__.partition(".")[0]


class _ClassesSoFar:
    """Pickled last, it gives the worker the classes that came before it."""

    def __init__(self, classes: dict[int, type]) -> None:
        self._classes = classes

    def __reduce__(self) -> tuple[Any, ...]:
        _CLASSES.update(self._classes)
        registrations = map(notebook_code.registration, self._classes.values())
        return _learn_classes, (dict(self._classes), list(filter(None, registrations)))


def _learn_classes(
    classes: dict[int, type], registrations: list[Callable[[], object]]
) -> dict[int, type]:
    for register in registrations:
        register()
    _CLASSES.update(classes)
    _NUMBERS.update({id(cls): number for number, cls in classes.items()})
    return classes


def _class_with(number: int) -> type:
    return _CLASSES[number]


def write_job(job: object, file: io.BytesIO, buffer_callback: _BufferCallback) -> None:
    """Pickle `job`, between what has to be unpickled before it and after it."""
    pickler = _JobPickler(file, buffer_callback)
    try:
        pickler.dump((LibrarySettings(), job, _ClassesSoFar(pickler.classes)))
    except (MemoryError, OSError, Warning):
        raise
    except Exception as error:
        raise TypeError(
            "With `processes=`, the dataset and `preprocess` are pickled for the "
            f"workers, and that failed at a {pickler.last_kind}: {error}. Open files, "
            "locks and connections when the first sample needs them, and leave them "
            "out in `__getstate__`. Or use `threads=`, which pickles nothing."
        ) from error
    if pickler.has_generator:
        warn(
            "The dataset or `preprocess` has a random generator of its own. Each "
            "worker process gets a copy, so rows will get the same numbers. Draw from "
            "the `rng` that `preprocess` is given."
        )


class _ResultPickler(cloudpickle.Pickler):
    def reducer_override(self, obj: Any) -> Any:
        if not isinstance(obj, type | types.FunctionType):
            return NotImplemented
        if id(obj) in _NUMBERS:
            return _class_with, (_NUMBERS[id(obj)],)
        return super().reducer_override(obj)


def write_result(
    result: object, file: io.BytesIO, buffer_callback: _BufferCallback | None = None
) -> None:
    _ResultPickler(file, _PROTOCOL, cast(Any, buffer_callback)).dump(result)


def round_trip(value: object) -> Any:
    """In a worker, what its parent would receive."""
    file = io.BytesIO()
    write_result(value, file)
    return pickle.loads(file.getbuffer())
