"""Pickling a job for the workers, and its results for their parent."""

import contextlib
import io
import pickle
import sys
import types
import weakref
from collections.abc import Callable, Iterator
from typing import IO, Any, cast

import cloudpickle

from .reopening import Reopener

_PROTOCOL = 5  # the first that leaves arrays out of the pickle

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
        self._reopener = Reopener()
        self._importable: dict[str, bool] = {}

    def reducer_override(self, obj: Any) -> Any:
        if not isinstance(obj, type | types.FunctionType):
            self.last_kind = type(obj).__name__
            return self._reopener.reduce(obj) or NotImplemented
        module = sys.modules.get(getattr(obj, "__module__", None) or "")
        with self._by_value_unless_importable(module):
            reduced = super().reducer_override(obj)
        if isinstance(obj, type) and reduced is not NotImplemented:
            self.classes[id(obj)] = obj
        return reduced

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


class _ClassesSoFar:
    """Pickled last, it gives the worker the classes that came before it."""

    def __init__(self, classes: dict[int, type]) -> None:
        self._classes = classes

    def __reduce__(self) -> tuple[Any, ...]:
        _CLASSES.update(self._classes)
        return _learn_classes, (dict(self._classes),)


def _learn_classes(classes: dict[int, type]) -> dict[int, type]:
    _CLASSES.update(classes)
    _NUMBERS.update({id(cls): number for number, cls in classes.items()})
    return classes


def _class_with(number: int) -> type:
    return _CLASSES[number]


def write_job(job: object, file: io.BytesIO, buffer_callback: _BufferCallback) -> None:
    """Pickle a pair: `job`, and what a worker must hold on to while it has that."""
    pickler = _JobPickler(file, buffer_callback)
    try:
        pickler.dump((job, _ClassesSoFar(pickler.classes)))
    except (MemoryError, OSError):
        raise
    except Exception as error:
        raise TypeError(
            "With `processes=`, the dataset and `preprocess` are pickled for the "
            f"workers, and that failed at a {pickler.last_kind}: {error}. Open files, "
            "locks and connections when the first sample needs them, and leave them "
            "out in `__getstate__`. Or use `threads=`, which pickles nothing."
        ) from error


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
