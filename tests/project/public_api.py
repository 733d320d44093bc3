"""Finds the public API, and describes it as a snapshot.

At a release, or with a break that the changelog lists:

    python tests/project/public_api.py > tests/data/api.json
"""

import dataclasses
import functools
import inspect
import json
import tempfile
from pathlib import Path

import numpy as np
import typer

import eqloader as eql
from eqloader import audio, formats, images, transforms, video
from eqloader._cli import app

MODULES = (eql, audio, formats, images, transforms, video)

# Python calls these by position, so only their presence is promised.
OPERATORS = {
    "__bool__",
    "__contains__",
    "__enter__",
    "__exit__",
    "__getitem__",
    "__iter__",
    "__len__",
    "__length_hint__",
    "__next__",
}


@dataclasses.dataclass(frozen=True)
class Class:
    """A type that users see.

    Attributes:
        type: The class itself.
        is_constructed: Whether users call it. Otherwise they only receive instances.
        members: The names of its public attributes and methods.
    """

    type: type
    is_constructed: bool
    members: list[str]


def exports():
    """Every exported function and class, by its full name."""
    found = {}
    for module in MODULES:
        for name in module.__all__:
            found[f"{module.__name__}.{name}"] = getattr(module, name)
    return found


def functions():
    """Every exported function, by its full name."""
    return {
        name: value for name, value in exports().items() if not inspect.isclass(value)
    }


@functools.cache
def classes():
    """Every exported class, and every type that users receive, by name."""
    found = {}
    for name, value in exports().items():
        if inspect.isclass(value):
            found[name] = Class(value, True, _members(value))
    with tempfile.TemporaryDirectory() as folder:
        for name, instance in _received(Path(folder)).items():
            cls = type(instance)
            attributes = getattr(instance, "__dict__", ())
            found[name] = Class(cls, False, _members(cls, attributes))
    return found


def _received(folder):
    """An instance of each type that users do not construct. Their modules may move."""
    rows = np.arange(4)
    table = folder / "table.csv"
    table.write_text("x,label\n1,a\n2,b\n")
    with eql.Dataloader(rows, 2, prefetch=0)() as batches:
        stats = batches.stats()
    return {
        "BatchIterator": batches,
        "Concatenation": eql.concatenate([rows, rows]),
        "PackedRows": eql.pack_sequences([[1], [2, 3]], 4),
        "SampleStream": formats.read(table),
        "Source": eql.as_source(rows),
        "Stats": stats,
        "Subset": eql.subset(rows, [0]),
        "Windows": eql.windows(rows, 2, 1),
        "eqloader.Store": eql.write_store(folder / "store", {"x": rows}),
    }


def our_bases(cls):
    """A class and its ancestors, without those from other packages."""
    return [base for base in cls.__mro__ if base.__module__.startswith("eqloader")]


def _members(cls, attributes=()):
    names = set(attributes)
    for base in our_bases(cls):
        names.update(vars(base), inspect.get_annotations(base))
    special = {"__call__", *OPERATORS}
    return sorted(name for name in names if name in special or name[0] != "_")


def is_method(cls, name):
    member = inspect.getattr_static(cls, name, None)
    if isinstance(member, (classmethod, staticmethod)):
        return True
    return hasattr(member, "__get__") and callable(getattr(cls, name))


def parameters(function):
    """The parameters that a caller of a function, a method or a class sees."""
    if inspect.isclass(function):
        if issubclass(function, tuple):
            return list(inspect.signature(function).parameters.values())
        function = function.__init__
    found = inspect.signature(function).parameters.values()
    return [parameter for parameter in found if parameter.name != "self"]


def docstrings():
    """The docstring and the arguments' names of each public function, class and method.

    Properties count as methods, and operators do not. A docstring that is missing, or
    that another package supplied, is empty.
    """
    found = {}
    for name, function in functions().items():
        found[name] = (inspect.getdoc(function) or "", _names(function))
    for name, cls in classes().items():
        arguments = _names(cls.type) if cls.is_constructed else []
        found[name] = (_class_docstring(cls.type), arguments)
        for member in set(cls.members) - OPERATORS:
            if is_method(cls.type, member):
                arguments = _names(getattr(cls.type, member))
            elif isinstance(getattr(cls.type, member, None), property):
                arguments = []
            else:
                continue
            found[f"{name}.{member}"] = (_member_docstring(cls.type, member), arguments)
    return dict(sorted(found.items()))


def _names(function):
    return [parameter.name for parameter in parameters(function)]


def _class_docstring(cls):
    docstring = cls.__doc__ or ""
    if docstring.startswith(f"{cls.__name__}("):  # made up by `dataclass`
        return ""
    return inspect.cleandoc(docstring)


def _member_docstring(cls, name):
    for base in our_bases(cls):
        if name in vars(base) and (docstring := getattr(base, name).__doc__):
            return inspect.cleandoc(docstring)
    return ""


def signature(function):
    """A signature as Python source, without annotations."""
    plain = []
    for parameter in parameters(function):
        default = parameter.default
        if inspect.isclass(default) and default is not parameter.empty:
            default = _Verbatim(default.__name__)  # a dtype, such as float32
        plain.append(parameter.replace(annotation=parameter.empty, default=default))
    return str(inspect.Signature(plain))


class _Verbatim(str):
    def __repr__(self):
        return str(self)


def is_shown(cls, attribute):
    """Whether the reference has it: as a property, or under a class's `Attributes`."""
    if isinstance(getattr(cls, attribute, None), property):
        return True
    listed = "".join(
        _class_docstring(base).partition("Attributes:")[2] for base in our_bases(cls)
    )
    return f"\n    {attribute}: " in listed


def describe_class(name, cls):
    """The snapshot's entries for a class and its members."""
    entries = {name: "type"}
    if cls.is_constructed:
        entries[f"{name}.__init__"] = signature(cls.type)
    for member in cls.members:
        if member in OPERATORS:
            description = "operator"
        elif is_method(cls.type, member):
            description = signature(getattr(cls.type, member))
        elif is_shown(cls.type, member):
            description = "attribute"
        else:
            continue
        entries[f"{name}.{member}"] = description
    return entries


def describe_command(name, command):
    """The snapshot's entries for a command, and for each spelling of its options.

    The command's own is a signature that holds its arguments and required options.
    """
    arguments = []
    required_options = []
    options = {}
    for parameter in command.params:
        default = parameter.default
        if isinstance(default, Path):
            default = str(default)
        if parameter.param_type_name == "argument":
            if parameter.required:
                arguments.append(parameter.name)
            else:
                arguments.append(f"{parameter.name}={default!r}")
            continue
        long, *others = sorted(parameter.opts, key=len, reverse=True)
        kind = "flag" if parameter.is_flag else "option"
        options[f"{name} {long}"] = f"{kind}, by default {default!r}"
        for spelling in others:
            options[f"{name} {spelling}"] = f"short for {long}"
        for spelling in parameter.secondary_opts:
            options[f"{name} {spelling}"] = f"opposite of {long}"
        if parameter.required:
            required_options.append(parameter.name)
    if required_options:
        arguments += ["*", *required_options]
    return {name: f"({', '.join(arguments)})", **options}


def snapshot():
    """A signature or a short description for each public name."""
    entries = {name: signature(value) for name, value in functions().items()}
    for name, cls in classes().items():
        entries |= describe_class(name, cls)
    program = typer.main.get_command(app)
    entries |= describe_command("$ eqloader", program)
    for name, command in program.commands.items():
        entries |= describe_command(f"$ eqloader {name}", command)
    return dict(sorted(entries.items()))


if __name__ == "__main__":
    print(json.dumps(snapshot(), indent=2))
