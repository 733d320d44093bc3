"""One worker process, as its parent sees it."""

import contextlib
import multiprocessing
import os
import signal
import subprocess
import sys
import weakref
from collections.abc import Callable
from multiprocessing import reduction

from .memory import Segment, Spans

_POLL_SECONDS = 0.1
_SECONDS_TO_END = 1.5

# A new interpreter, which runs no line of the user's `__main__`.
_PROGRAM = (
    "import sys; sys.path[:] = sys.argv[2:]; "
    f"from {__package__}.child import main; main(int(sys.argv[1]))"
)
_NO_ACCELERATORS = {
    "JAX_PLATFORMS": "cpu",
    "CUDA_VISIBLE_DEVICES": "",
    "HIP_VISIBLE_DEVICES": "",
}
# Idle threads that spin would starve other workers. Fewer threads could change sums.
_DEFAULTS = {"OMP_WAIT_POLICY": "PASSIVE"}

_alive: "weakref.WeakSet[Worker]" = weakref.WeakSet()


class Died(Exception):
    """A worker has gone. The text says how, as in "was killed by SIGKILL"."""


class Worker:
    """A process that has been started, in a session of its own.

    So Ctrl-C reaches only the parent, which ends the work in good order.

    Args:
        job: The descriptor of the job's segment, which the process inherits.
    """

    def __init__(self, job: int) -> None:
        self._connection, theirs = multiprocessing.Pipe()
        their_lifeline, self._lifeline = multiprocessing.Pipe(duplex=False)
        _alive.add(self)
        paths = [os.path.abspath(path) for path in sys.path]
        with theirs, their_lifeline:
            self._process = subprocess.Popen(
                [sys.executable, "-u", "-c", _PROGRAM, str(theirs.fileno()), *paths],
                stdin=subprocess.DEVNULL,
                pass_fds=[theirs.fileno(), their_lifeline.fileno(), job],
                env={**_DEFAULTS, **os.environ, **_NO_ACCELERATORS},
                start_new_session=True,
            )
            _kill_when_cut(their_lifeline.fileno(), self._process.pid)
        self.pid = self._process.pid

    @property
    def is_dead(self) -> bool:
        return self._process.poll() is not None

    def ask(
        self, request: object, segment: Segment, check: Callable[[], None]
    ) -> Spans:
        """Have the answer written to `segment`. `check` may raise to end the wait."""
        try:
            self._connection.send(request)
            reduction.send_handle(self._connection, segment.descriptor, self.pid)
            while not self._connection.poll(_POLL_SECONDS):
                check()
                if self.is_dead:  # a child of its own may keep the connection open
                    raise EOFError
            return self._connection.recv()
        except (EOFError, ConnectionError):
            self.end()
            raise Died(_how(self._process.returncode)) from None

    def end(self) -> None:
        """Let an idle process exit by itself, so that its files are flushed."""
        self._connection.close()
        with contextlib.suppress(subprocess.TimeoutExpired):
            self._process.wait(_SECONDS_TO_END)
        self.kill()

    def kill(self) -> None:
        if not self.is_dead:
            os.killpg(self.pid, signal.SIGKILL)
        self._process.wait()
        self.let_go()

    def let_go(self) -> None:
        self._connection.close()
        self._lifeline.close()


def _kill_when_cut(lifeline: int, pid: int) -> None:
    """Have Linux kill the worker's group once the pipe's other end has closed.

    That holds if the parent is killed, and whatever the worker is stuck in. Elsewhere,
    an orphan ends when it has finished its samples.
    """
    import fcntl  # POSIX only

    if hasattr(fcntl, "F_SETSIG"):
        fcntl.fcntl(lifeline, fcntl.F_SETOWN, -pid)
        fcntl.fcntl(lifeline, fcntl.F_SETSIG, signal.SIGKILL)
        fcntl.fcntl(lifeline, fcntl.F_SETFL, os.O_ASYNC)


def _how(code: int) -> str:
    if code >= 0:
        return f"exited with status {code}"
    names = {known.value: known.name for known in signal.Signals}
    how = f"was killed by {names.get(-code, f'signal {-code}')}"
    if -code == signal.SIGKILL:
        how += ", as happens when memory runs out,"
    return how


def _disown_all() -> None:
    """The child of a fork must not keep its parent's workers alive."""
    for worker in _alive:
        worker.let_go()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_disown_all)
