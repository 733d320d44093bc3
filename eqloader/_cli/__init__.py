"""The `eqloader` command."""

import io
import signal
import sys
import threading
import warnings
from types import FrameType

from .._core.messages import command_line, printable
from ._commands import app

_USER_ERRORS = (OSError, ValueError, TypeError, ImportError)
_SIGNAL_EXIT_BASE = 128  # shells report death by signal `n` as the code 128 + `n`
_RETRY_SECONDS = 1
_QUICK_RETRY_SECONDS = 0.01

_finished = threading.Event()


def main() -> None:
    """Run a command. Users' mistakes get one line, and our own a traceback."""
    warnings.showwarning = _show_warning
    sys.unraisablehook = _report_dropped
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, _stop)
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(errors="backslashreplace")
    try:
        with command_line():
            app(prog_name="eqloader")
    except KeyError as error:
        # `str(error)` would put it in quotes.
        sys.exit(_lines(f"error: {error.args[0]}"))
    except _USER_ERRORS as error:
        sys.exit(_lines(f"error: {error}"))
    finally:
        _finished.set()


def _stop(number: int, frame: FrameType | None) -> None:
    """Unwind, so that no partial store is left.

    A library may swallow the exception, so this tries again until the command has
    ended.
    """
    if _finished.is_set():
        return
    _signal_after(_RETRY_SECONDS, number)
    is_unwinding = isinstance(sys.exception(), SystemExit)
    if not is_unwinding:
        raise _Stopped(number)


class _Stopped(SystemExit):
    def __init__(self, number: int) -> None:
        super().__init__(_SIGNAL_EXIT_BASE + number)
        self.number = number


def _report_dropped(dropped: "sys.UnraisableHookArgs") -> None:
    """Python drops an exception that lands in a finaliser or a weak reference."""
    if isinstance(dropped.exc_value, _Stopped):
        _signal_after(_QUICK_RETRY_SECONDS, dropped.exc_value.number)
    else:
        sys.__unraisablehook__(dropped)


def _signal_after(seconds: float, number: int) -> None:
    timer = threading.Timer(seconds, signal.raise_signal, [number])
    timer.daemon = True
    timer.start()


def _show_warning(message: Warning | str, *_: object, **__: object) -> None:
    print(_lines(f"warning: {message}"), file=sys.stderr)


def _lines(message: str) -> str:
    """`message` with no control characters but its own line ends."""
    return "\n".join(map(printable, message.split("\n")))
