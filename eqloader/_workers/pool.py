"""A function that runs in worker processes, and the threads that hand them tasks."""

import collections
import contextlib
import multiprocessing
import os
import queue
import signal
import subprocess
import sys
import threading
import time
import weakref
from collections.abc import Callable, Sequence
from concurrent import futures
from concurrent.futures import CancelledError, Future
from functools import partial
from multiprocessing import reduction
from typing import Any, Generic, NamedTuple, TypeVar

import jax

from .._core.pool import PATIENCE, Pool, close_at_exit, join, start
from .child import in_worker
from .pickling import write_job
from .transport import Extents, Failure, Segment, dump

_POLL_SECONDS = 0.1
_SECONDS_TO_END = 1.5

# A new interpreter, which runs no line of the user's `__main__`. Its imports leave no
# garbage, and looking for some would take a tenth of their time.
_PROGRAM = (
    "import gc, sys; sys.path[:] = sys.argv[2:]; gc.disable(); "
    f"from {__package__}.child import main; gc.freeze(); gc.enable(); "
    "main(int(sys.argv[1]))"
)
_NO_ACCELERATORS = {
    "JAX_PLATFORMS": "cpu",
    "CUDA_VISIBLE_DEVICES": "",
    "HIP_VISIBLE_DEVICES": "",
}
# Idle threads that spin would starve other workers. Fewer threads could change sums.
_DEFAULTS = {"OMP_WAIT_POLICY": "PASSIVE"}

_alive: "weakref.WeakSet[Worker]" = weakref.WeakSet()

T = TypeVar("T")
U = TypeVar("U")

MAX_PROCESSES = 1024

Pending = futures.Future[Callable[[], Any]]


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
    ) -> Extents:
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


class Job(NamedTuple):
    """A pickled function."""

    segment: Segment
    spans: Extents


class Task(NamedTuple):
    """One call of the job's function.

    Attributes:
        request: What the worker is sent.
        held: How an error refers to the work, as in "the samples [1, 2]".
        run: The pool of the run that wants it. Once that stops, nobody does.
        future: It gets a function that unpickles the outcome.
    """

    request: object
    held: str
    run: Pool
    future: Future[Callable[[], Any]]


class Crew:
    """Up to `size` workers. Each starts with its first task, and after a crash."""

    def __init__(self, job: Job, size: int) -> None:
        self._pid = os.getpid()
        self.tasks: queue.SimpleQueue[Task | None] = queue.SimpleQueue()
        self._job = job
        self._closed = False
        self._spare: collections.deque[Segment] = collections.deque()
        self._threads = [start("eqloader-worker", self._serve) for _ in range(size)]
        close_at_exit(self)

    @property
    def is_at_work(self) -> bool:
        """False once it is closed, and in the child of a fork."""
        return not self._closed and self._pid == os.getpid()

    def close(self) -> None:
        """End the workers. Those that are busy are killed."""
        if not self.is_at_work:
            return
        self._closed = True
        self.tasks.put(None)
        join(self._threads)
        self._spare.clear()

    def _serve(self) -> None:
        worker = None
        runs_served: weakref.WeakSet[Pool] = weakref.WeakSet()
        while (task := self.tasks.get()) is not None:
            if worker is not None and task.run not in runs_served and worker.is_dead:
                worker.kill()  # it died between runs, so nothing was lost
                worker = None
            runs_served.add(task.run)
            worker = self._do(task, worker)
            del task  # an idle thread must keep no error, and so no loader, alive
        self.tasks.put(None)  # tell the next thread to end too
        if worker is not None:
            worker.end()

    def _do(self, task: Task, worker: Worker | None) -> Worker | None:
        """Settle `task.future`, and return the worker if it can go on."""
        if self._closed or task.run.stopped:
            task.future.set_exception(CancelledError())
            return worker
        doing = f"started, before it took {task.held}"
        try:
            if worker is None:
                worker = Worker(self._job.segment.descriptor)
                self._load_job(worker)
            doing = f"held {task.held}"
            check = _Patience(lambda: self._closed, task.run)
            task.future.set_result(self._ask(worker, task.request, check))
            return worker
        except BaseException as error:
            if worker is not None:
                worker.kill()
                if isinstance(error, Died):
                    error = RuntimeError(
                        f"Worker process {worker.pid} {error} while it {doing}. To "
                        "find the cause, load them without `processes=`."
                    )
            task.future.set_exception(error)
            return None

    def _load_job(self, worker: Worker) -> None:
        request = (sys.argv, self._job.segment.descriptor, self._job.spans)
        outcome = self._ask(worker, request, _Patience(lambda: self._closed))()
        if isinstance(outcome, Failure):
            raise outcome.restored()

    def _ask(
        self, worker: Worker, request: object, check: Callable[[], None]
    ) -> Callable[[], Any]:
        segment = None
        with contextlib.suppress(IndexError):
            segment = self._spare.pop()
        segment = segment or Segment()
        spans = worker.ask(request, segment, check)
        return partial(segment.load, spans, self._spare.append)


class _Patience:
    """Ends the wait for a worker: at once for a closed crew, and soon for a closed run.

    A short task may finish, which saves starting its worker again.
    """

    def __init__(self, is_closed: Callable[[], bool], run: Pool | None = None) -> None:
        self._is_closed = is_closed
        self._run = run
        self._wanted_at = time.monotonic()

    def __call__(self) -> None:
        now = time.monotonic()
        if self._run is None or not self._run.stopped:
            self._wanted_at = now
        if self._is_closed() or now - self._wanted_at > PATIENCE:
            raise CancelledError


class ProcessPool(Generic[T, U]):
    """Workers that start on first use, and end at `close` or when this is dropped.

    Args:
        function: It is pickled here and now, once for all the workers.
        size: The number of workers.
    """

    def __init__(self, function: Callable[[T], U], size: int) -> None:
        if os.name != "posix":
            raise ValueError("`processes=` needs Linux or macOS. Use `threads=`.")
        self.size = size
        self._function = function
        segment = Segment()
        spans = dump(partial(write_job, function), segment.descriptor)
        self._job = Job(segment, spans)
        self._crew: Crew | None = None
        self._lock = threading.Lock()

    def __reduce__(self) -> tuple[type, tuple[Callable[[T], U], int]]:
        return ProcessPool, (self._function, self.size)

    def submit(self, argument: T, held: str, run: Pool) -> Pending:
        """Queue one call. `Task` explains `held` and `run`."""
        if in_worker.is_set():
            raise RuntimeError(
                "A worker process tried to start workers of its own. Workers import "
                "the modules that define the dataset and `preprocess`, so there, put "
                "the code that loads data under `if __name__ == '__main__':`."
            )
        future = Pending()
        request = (jax.enable_x64.value, argument)
        self._own_crew().tasks.put(Task(request, held, run, future))
        return future

    def close(self) -> None:
        if self._crew is not None:
            self._crew.close()

    def _own_crew(self) -> Crew:
        with self._lock:
            if self._crew is None or not self._crew.is_at_work:
                self._crew = Crew(self._job, self.size)
                weakref.finalize(self, self._crew.close)
            return self._crew


def results(pending: Sequence[Pending], run: Pool) -> list[Any]:
    """Wait for calls. The earliest one's error is raised, but a death's at once."""
    outcomes = []
    for future in pending:
        while not future.done():
            run.raise_if_stopped()
            unfinished = [other for other in pending if not other.done()]
            for other in pending:
                if other.done():
                    other.result()
            futures.wait(unfinished, _POLL_SECONDS, futures.FIRST_COMPLETED)
        outcome = future.result()()
        if isinstance(outcome, Failure):
            raise outcome.restored()
        outcomes.append(outcome)
    return outcomes
