"""Speaking to the user, who may be calling from Python or from the command line."""

import contextlib
import inspect
import os
import threading
import warnings
from collections.abc import Iterator
from pathlib import Path

_PACKAGE = str(Path(__file__).parents[1]) + os.sep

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
    flag = "--" + name.replace("_", "-")
    if value is None:
        return either(python=f"`{name}=`", command=f"`{flag}`")
    if value is True:
        return either(python=f"`{name}=True`", command=f"`{flag}`")
    return either(python=f"`{name}={value!r}`", command=f"`{flag} {value}`")
