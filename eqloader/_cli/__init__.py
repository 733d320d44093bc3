"""The `eqloader` command."""

import io
import signal
import sys
import threading
import warnings
from typing import Any

from ._commands import app

_finished = threading.Event()


def main() -> None:
    """Run a command. Users' mistakes get one line, and our own a traceback."""
    warnings.showwarning = _show_warning
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, _stop)
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(errors="backslashreplace")
    try:
        app(prog_name="eqloader")
    except (OSError, ValueError, KeyError, TypeError, ImportError) as error:
        message = error.args[0] if isinstance(error, KeyError) else error
        sys.exit(f"error: {message}")
    finally:
        _finished.set()


def _stop(number: int, _: Any) -> None:
    """Unwind, so that no partial store is left.

    Python drops an exception that lands in a finaliser or in the garbage collector's
    callback, so this tries again until the command has ended.
    """
    if not _finished.is_set():
        again = threading.Timer(1, signal.raise_signal, [number])
        again.daemon = True
        again.start()
        if not isinstance(sys.exception(), SystemExit):
            sys.exit(128 + number)


def _show_warning(message: Any, *_: Any, **__: Any) -> None:
    print(f"warning: {message}", file=sys.stderr)
