"""Carrying an error from a worker to its parent."""

import os
import traceback
from typing import Any, NamedTuple

from .pickling import round_trip


class WorkerTraceback(Exception):
    """The cause of an error that was raised in a worker. Its text is the traceback."""


class Failure(NamedTuple):
    """An error in a form that can be pickled."""

    error: Any  # it is unpickled as the error
    traceback: str

    @classmethod
    def of(cls, error: BaseException) -> "Failure":
        lines = traceback.format_exception(error)
        text = f"in process {os.getpid()}:\n{''.join(lines)}".rstrip()
        for form in (error, _Rebuilt(error)):
            if _arrives_as(form, error):
                return cls(form, text)
        stand_in = RuntimeError(f"{type(error).__name__}: {error}")
        for note in getattr(error, "__notes__", ()):
            stand_in.add_note(note)
        return cls(stand_in, text)

    def restored(self) -> BaseException:
        self.error.__cause__ = WorkerTraceback(self.traceback)
        return self.error


class _Rebuilt:
    """For an error whose `__init__` does not take its `args`, or that holds a lock."""

    def __init__(self, error: BaseException) -> None:
        self._kind = type(error)
        self._args = tuple(map(_portable, error.args))
        self._attributes = {name: _portable(v) for name, v in vars(error).items()}

    def __reduce__(self) -> tuple[Any, ...]:
        return _rebuild, (self._kind, self._args, self._attributes)


def _rebuild(
    kind: type[BaseException], args: tuple[object, ...], attributes: dict[str, object]
) -> BaseException:
    error = kind.__new__(kind)
    error.args = args
    vars(error).update(attributes)
    return error


def _portable(value: object) -> object:
    try:
        round_trip(value)
    except Exception:  # a `__reduce__` can raise anything
        return repr(value)
    return value


def _arrives_as(form: object, error: BaseException) -> bool:
    try:
        arrived = round_trip(form)
        has_notes = vars(arrived).get("__notes__") == vars(error).get("__notes__")
        return type(arrived) is type(error) and has_notes and str(arrived) == str(error)
    except Exception:
        return False
