"""What a worker process does."""

import contextlib
import os
import sys
import threading
from functools import partial
from multiprocessing import reduction
from multiprocessing.connection import Connection
from typing import Any

import jax

from .pickling import write_result
from .transport import Failure, dump, load_privately

in_worker = threading.Event()


def main(descriptor: int) -> None:
    """Load the job, and answer each request until the parent hangs up."""
    in_worker.set()
    with Connection(descriptor) as parent, contextlib.suppress(EOFError, OSError):
        sys.argv, job_descriptor, spans = parent.recv()
        try:
            job = load_privately(job_descriptor, spans)
            _, function, _classes = job  # the classes must stay alive
            outcome = None
        except BaseException as error:
            function = None
            error.add_note(
                "Raised while a worker process unpickled the dataset and `preprocess`."
            )
            outcome = Failure.of(error)
        _reply(parent, reduction.recv_handle(parent), outcome)
        while function is not None:
            x64, argument = parent.recv()
            segment = reduction.recv_handle(parent)
            with jax.enable_x64(x64):
                _reply(parent, segment, _outcome(function, argument))


def _outcome(function: Any, argument: object) -> object:
    try:
        return function(argument)
    except BaseException as error:
        return Failure.of(error)


def _reply(parent: Connection, segment: int, outcome: object) -> None:
    try:
        spans = dump(partial(write_result, outcome), segment)
    except Exception as error:
        error.add_note(
            "Raised while a worker process pickled its samples. They should hold only "
            "arrays, numbers, text and bytes."
        )
        spans = dump(partial(write_result, Failure.of(error)), segment)
    os.close(segment)
    parent.send(spans)
