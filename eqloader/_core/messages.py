"""Speaking to the user, who may be calling from Python or from the command line."""

import contextlib
import inspect
import os
import re
import shlex
import threading
import warnings
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path

import numpy as np

_PACKAGE = str(Path(__file__).parents[1]) + os.sep
_FEW = 8
_EXAMPLES = 3
# C0 and C1 controls, line separators, and the marks that reverse the writing direction.
_CONTROL = re.compile("[\\x00-\\x1f\\x7f-\\x9f\\u2028-\\u202e\\u2066-\\u2069]")

# A command has its process to itself. Threads in a pool see this switch, where they
# would not see a context variable.
_in_command = threading.Event()


def warn(message: str) -> None:
    """Warn from the line of the user's code that called into this package."""
    frame = inspect.currentframe()
    level = 1
    while frame is not None and frame.f_code.co_filename.startswith(_PACKAGE):
        frame = frame.f_back
        level += 1
    warnings.warn(message, stacklevel=level)


@contextlib.contextmanager
def if_not_installed(advice: str) -> Iterator[None]:
    """Add `advice` to the error for a module that is missing."""
    try:
        yield
    except ModuleNotFoundError as error:
        error.add_note(advice)
        raise


@contextlib.contextmanager
def command_line() -> Iterator[None]:
    """Have messages name flags and commands, in every thread."""
    _in_command.set()
    try:
        yield
    finally:
        _in_command.clear()


def either(*, python: str, command: str) -> str:
    """The wording that suits the caller."""
    if _in_command.is_set():
        return command
    return python


def option(name: str, value: object = None) -> str:
    """How the caller writes an option, in backticks.

    | Arguments             | In Python             | On the command line |
    |-----------------------|-----------------------|---------------------|
    | `"short_side"`        | `short_side=`         | `--short-side`      |
    | `"overwrite", True`   | `overwrite=True`      | `--overwrite`       |
    | `"split", "test"`     | `split='test'`        | `--split test`      |
    """
    if value is None:
        return either(python=f"`{name}=`", command=f"`{_flag(name)}`")
    return options({name: value})


def options(values: Mapping[str, object]) -> str:
    """Several options with their values, ready to be copied into the caller's call."""
    arguments = []
    words = []
    for name, value in values.items():
        arguments.append(f"{name}={value!r}")
        if isinstance(value, dict):
            for pair in value.items():
                words += [_flag(name), shlex.quote(printable("=".join(pair)))]
            continue
        words.append(_flag(f"no_{name}" if value is False else name))
        if isinstance(value, list):
            value = ",".join(map(_as_cell, value))
        if not isinstance(value, bool):
            words.append(shlex.quote(printable(str(value))))
    return either(python=f"`{', '.join(arguments)}`", command=f"`{' '.join(words)}`")


def _as_cell(name: str) -> str:
    """The command reads a list of names as a row of CSV."""
    if "," in name or '"' in name:
        return '"' + name.replace('"', '""') + '"'
    return name


def _flag(name: str) -> str:
    return "--" + name.replace("_", "-")


def printable(text: object) -> str:
    """`text` with its control characters escaped, so that a terminal obeys none."""
    return _CONTROL.sub(lambda found: ascii(found[0])[1:-1], str(text))


def some_of(names: Sequence[str]) -> str:
    """The first few of `names`, and how many more there are."""
    listed = ", ".join(map(printable, names[:_EXAMPLES]))
    if len(names) <= _EXAMPLES:
        return listed
    return f"{listed} and {len(names) - _EXAMPLES:,} more"


def few(items: Iterable[object]) -> str:
    """A list for a message, of which only the first few items are shown."""
    items = list(items)
    shown = [repr(x.item() if isinstance(x, np.generic) else x) for x in items[:_FEW]]
    if len(items) > _FEW:
        shown.append(f"and {len(items) - _FEW:,} more")
    return f"[{', '.join(shown)}]"
