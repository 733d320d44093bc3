"""Pickling a job for the workers, and its results for their parent."""

import contextlib
import dataclasses
import functools
import importlib
import inspect
import io
import mmap
import os
import pickle
import sys
import types
import weakref
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import IO, Any, cast

import cloudpickle
import equinox as eqx
import jax
import numpy as np

from .._core.generators import global_generator, global_generators

_Reduced = tuple[Any, ...]  # what `__reduce__` returns

Reduced = tuple[Any, ...]  # what `__reduce__` returns

CACHED_FUNCTION = type(functools.cache(len))
_OF_JAX = ("jax_enable_x64", "jax_default_prng_impl", "jax_threefry_partitionable")
_OF_PILLOW = (
    ("PIL.Image", "MAX_IMAGE_PIXELS"),
    ("PIL.ImageFile", "LOAD_TRUNCATED_IMAGES"),
    ("PIL.PngImagePlugin", "MAX_TEXT_CHUNK"),
)
_PROTOCOL = 5  # the first that leaves arrays out of the pickle

_BufferCallback = Callable[[pickle.PickleBuffer], bool]

# Each class in a job, by its `id` in the parent. Results refer to classes by these
# numbers: a class from a notebook must not come back as a copy that overwrites it.
_CLASSES: "weakref.WeakValueDictionary[int, type]" = weakref.WeakValueDictionary()
_NUMBERS: dict[int, int] = {}  # in a worker: that number, by the class's own `id`


class Reopener:
    """Says how one pickle is to hold maps, HDF5 files and overlapping views."""

    def __init__(self) -> None:
        self._storages: dict[tuple[int, int], np.ndarray] = {}

    def reduce(self, value: Any) -> _Reduced | None:
        """How to make `value` again, or `None` if pickle's own way will do."""
        kind = type(value)
        if kind is np.ndarray or kind is np.memmap:
            return self._reduce_array(value)
        package = kind.__module__.partition(".")[0]
        if package == "h5py" and kind.__name__ in ("File", "Group", "Dataset"):
            return _reduce_hdf5(value)
        if package == "torch" and kind.__name__ == "Tensor":
            return self._reduce_tensor(value)
        if package == "mmap_ninja" and kind.__name__ == "StringsMmap":
            return functools.partial(kind, mode="rb"), (Path(value.out_dir).absolute(),)
        return None

    def _reduce_array(self, array: np.ndarray) -> _Reduced | None:
        root = root_of(array)
        if array.dtype.hasobject or array.size == 0 or not root.flags.forc:
            return None
        is_mapped = self._is_in_a_file(root)
        if root is array and is_mapped:
            assert isinstance(array, np.memmap)
            mode = "r" if array.mode == "r" else "r+"
            order = "C" if array.flags.c_contiguous else "F"
            place = (
                array.filename,
                array.dtype,
                mode,
                array.offset,
                array.shape,
                order,
            )
            return np.memmap, place
        if is_mapped or array.nbytes > root.nbytes:  # as overlapping windows have
            offset = array.ctypes.data - root.ctypes.data
            return _view, (root, array.shape, array.dtype, offset, array.strides)
        return None

    def _reduce_tensor(self, tensor: Any) -> _Reduced | None:
        """torch's own way repeats all of a tensor's memory for each view of it."""
        torch = sys.modules["torch"]
        is_plain = tensor.is_cpu and tensor.layout == torch.strided
        is_special = tensor.is_quantized or tensor.is_conj() or tensor.is_neg()
        if not is_plain or is_special or tensor.requires_grad or not tensor.numel():
            return None
        storage = tensor.untyped_storage()
        key = (storage.data_ptr(), storage.nbytes())
        if key not in self._storages:
            self._storages[key] = (
                tensor.new_empty(0, dtype=torch.uint8).set_(storage).numpy()
            )
        place = (tensor.storage_offset(), tuple(tensor.shape), tensor.stride())
        return _tensor, (self._storages[key], tensor.dtype, *place)

    def _is_in_a_file(self, root: np.ndarray) -> bool:
        if not (isinstance(root, np.memmap) and isinstance(root.base, mmap.mmap)):
            return False
        if root.filename is None or root.mode == "c":  # its changes are in no file
            return False
        path = os.path.realpath(root.filename)
        return os.path.isfile(path) and f"{path} (deleted)" not in self._maps

    @functools.cached_property
    def _maps(self) -> str:
        """Where Linux marks the mapped files that others have since replaced."""
        maps = Path("/proc/self/maps")
        return os.fsdecode(maps.read_bytes()) if maps.exists() else ""


def root_of(array: np.ndarray) -> np.ndarray:
    """The array whose memory `array` views."""
    root = array
    holder: object = array
    while (holder := getattr(holder, "base", None)) is not None:
        if isinstance(holder, np.ndarray):
            root = holder
    return root


def _view(
    root: np.ndarray,
    shape: tuple[int, ...],
    dtype: np.dtype,
    offset: int,
    strides: tuple[int, ...],
) -> np.ndarray:
    return np.ndarray(shape, dtype, root.ravel("K").view(np.uint8), offset, strides)


def _tensor(memory: np.ndarray, dtype: object, *place: object) -> Any:
    torch = sys.modules["torch"]  # unpickling `dtype` has imported it
    storage = torch.from_numpy(memory).untyped_storage()
    return torch.empty(0, dtype=dtype).set_(storage, *place)


def _reduce_hdf5(node: Any) -> _Reduced:
    is_writable = node.file.mode != "r"
    if is_writable:
        node.file.flush()
    return _open_hdf5, (os.path.abspath(node.file.filename), node.name, is_writable)


def _open_hdf5(path: str, name: str, is_locked: bool) -> Any:
    locking = False if is_locked else None
    file = importlib.import_module("h5py").File(path, "r", locking=locking)
    return file if name == "/" else file[name]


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
    raise _NoPytreeError(
        f"In worker processes, `{cls.__name__}` would not be a pytree. Move it and its "
        "registration to a module that can be imported."
    )


class _NoPytreeError(TypeError):
    pass


def reduce_cached_function(function: Any) -> Reduced:
    return _cached, (function.__wrapped__, function.cache_parameters())


def _cached(function: Callable[..., Any], parameters: dict[str, Any]) -> object:
    return functools.lru_cache(**parameters)(function)


def reduce_cached_property(cached: functools.cached_property[Any]) -> Reduced:
    """In Python 3.11 it holds a lock."""
    return functools.cached_property, (cached.func,), {"attrname": cached.attrname}


class LibrarySettings:
    """Unpickling it gives a worker the settings that its parent had on pickling."""

    def __reduce__(self) -> tuple[Any, ...]:
        of_jax = {name: jax.config.values[name] for name in _OF_JAX}
        variables = [
            (sys.modules[module], name, getattr(sys.modules[module], name))
            for module, name in _OF_PILLOW
            if module in sys.modules
        ]
        torch_dtype = None
        if torch := sys.modules.get("torch"):
            torch_dtype = torch.get_default_dtype()
            if torch_dtype == torch.float32:
                torch_dtype = None  # so that a worker need not import torch
        return _apply, (of_jax, variables, torch_dtype)


def _apply(
    of_jax: dict[str, object],
    variables: list[tuple[object, str, object]],
    torch_dtype: object,
) -> None:
    for name, value in of_jax.items():
        jax.config.update(name, value)
    for module, name, value in variables:
        setattr(module, name, value)
    if torch_dtype is not None:
        sys.modules["torch"].set_default_dtype(torch_dtype)


class _JobPickler(cloudpickle.Pickler):
    """Code that a new interpreter cannot import travels by value, and files by path."""

    def __init__(self, file: IO[bytes], buffer_callback: _BufferCallback) -> None:
        super().__init__(file, _PROTOCOL, buffer_callback)
        self.classes: dict[int, type] = {}
        self.last_kind = "object"
        self._reopener = Reopener()
        self._generators = {id(own): name for name, own in global_generators().items()}
        self._importable: dict[str, bool] = {}

    def reducer_override(self, obj: Any) -> Any:
        if isinstance(obj, type | types.FunctionType):
            return self._reduce_code(obj)
        kind = type(obj)
        self.last_kind = kind.__name__
        if (name := self._generators.get(id(obj))) is not None:
            return global_generator, (
                name,
            )  # as `from random import uniform` holds one
        if kind is functools.cached_property:
            return reduce_cached_property(obj)
        if kind is CACHED_FUNCTION and not self._has_a_name(obj):
            return reduce_cached_function(obj)
        return self._reopener.reduce(obj) or NotImplemented

    def _reduce_code(self, code: Any) -> Any:
        with self._by_value_unless_importable(_module(code)):
            reduced = super().reducer_override(code)
        is_copied_class = isinstance(code, type) and reduced is not NotImplemented
        if not is_copied_class:
            return reduced
        self.classes[id(code)] = code
        return with_fields(code, cast(Any, reduced))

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


class _ClassesSoFar:
    """Pickled last, it gives the worker the classes that came before it."""

    def __init__(self, classes: dict[int, type]) -> None:
        self._classes = classes

    def __reduce__(self) -> tuple[Any, ...]:
        _CLASSES.update(self._classes)
        registrations = map(registration, self._classes.values())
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
    except (MemoryError, OSError, _NoPytreeError):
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
