"""Calling users' code for each sample, and by default for one at a time."""

import contextlib
import inspect
import os
import threading
import time
import weakref
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any

from jaxtyping import PyTree

from .._core.messages import warn
from .._core.pool import Pool
from .._core.skip import Skip, Skipped
from .base import Indices, Request, Source, blame
from .snapshots import Packed, snapshot

PATIENCE = 5.0  # seconds in one call, after which it may count as stalled
_TIMES_THE_USUAL = 10
_POLL_SECONDS = 0.05

# For each dataset or function, by its `id`, for as long as some `Calls` holds it.
_TURNS: "weakref.WeakValueDictionary[int, Turns]" = weakref.WeakValueDictionary()


class Turns:
    """The lock of one dataset or function. Each iterator has a thread of its own.

    Attributes:
        index: The sample that is being made. The holder keeps it up to date.
    """

    def __init__(self) -> None:
        self.index = 0
        self._holder: Pool | None = None
        self._lock = threading.RLock()
        self._usual_seconds = 0.0  # for a sample, in the slowest turn so far

    @staticmethod
    def of(code: object) -> "Turns":
        owner = code.__self__ if inspect.ismethod(code) else code
        return _TURNS.setdefault(id(owner), Turns())

    @contextlib.contextmanager
    def taken(self, pool: Pool, indices: Indices) -> Iterator[None]:
        """Have the code alone, to make these samples for the run of `pool`."""
        lock = self._lock
        if not lock.acquire(blocking=False):
            self._wait(pool)
        try:
            self._holder = pool
            self.index = int(indices[0])
            start = time.monotonic()
            yield
            seconds = (time.monotonic() - start) / len(indices)
            self._usual_seconds = max(self._usual_seconds, seconds)
        finally:
            self._holder = None
            lock.release()

    def _wait(self, pool: Pool) -> None:
        patience = max(PATIENCE, _TIMES_THE_USUAL * self._usual_seconds)
        seen = None
        since = time.monotonic()
        warned = False
        while not self._lock.acquire(timeout=_POLL_SECONDS):
            pool.raise_if_stopped()
            holder = self._holder
            if (holder, self.index) != seen:
                seen = (holder, self.index)
                since = time.monotonic()
            if holder is None or time.monotonic() - since < patience:
                continue
            stall = (
                f"The call for sample {self.index} has not returned for "
                f"{patience:.0f} s, and your code runs one call at a time."
            )
            if holder.stopped:
                raise TimeoutError(
                    f"{stall} The iterator that called it is closed. Make a new "
                    "dataset or function, or pass `threads=2` if it is thread-safe. "
                    "With `processes=`, a stalled call is ended."
                )
            if not warned:
                warned = True
                warn(f"{stall} Another reader is waiting for it.")


def _free_all() -> None:
    """The threads that held them do not exist in the child of a fork."""
    for turns in _TURNS.values():
        turns.__init__()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_free_all)


class Calls:
    """The calls of one dataset or function.

    Args:
        code: The user's object. All its callers take turns, unless it is thread-safe.
        activity: What it does to a sample, for errors.
    """

    def __init__(self, code: object, activity: str) -> None:
        self._code = code
        self._activity = activity
        self._turns = Turns.of(code)

    def __reduce__(self) -> tuple[type, tuple[object, str]]:
        return Calls, (self._code, self._activity)

    def turn(self, request: Request, pool: Pool) -> contextlib.AbstractContextManager:
        if request.thread_safe:
            return contextlib.nullcontext()
        return self._turns.taken(pool, request.indices)

    def each(
        self,
        function: Callable[[Any], PyTree],
        arguments: Iterable[Any],
        request: Request,
        pool: Pool,
        take: Callable[[PyTree], PyTree] = snapshot,
    ) -> Sequence[PyTree]:
        """What `function` makes of each row's argument, which may be `Skipped`.

        Each result's values are taken before the next is asked for.
        """
        pairs = zip(request.indices.tolist(), arguments, strict=True)
        if request.thread_safe and min(pool.size, len(request.indices)) > 1:
            return pool.map(
                lambda pair: self._made(function, [pair], pool, take, False)[0],
                list(pairs),
            )
        with self.turn(request, pool):
            return self._made(function, pairs, pool, take, request.reader == "batch")

    def _made(
        self,
        function: Callable[[Any], PyTree],
        pairs: Iterable[tuple[int, Any]],
        pool: Pool,
        take: Callable[[PyTree], PyTree],
        packs: bool,
    ) -> Sequence[PyTree]:
        turns = self._turns
        samples: list[PyTree] = []
        packed = None
        index = None
        try:
            for index, argument in pairs:
                if pool.stopped:
                    pool.raise_if_stopped()
                turns.index = index
                try:
                    is_skipped = type(argument) is Skipped
                    sample = argument if is_skipped else function(argument)
                except Skip as skip:
                    sample = Skipped(str(skip))
                if packed is not None:
                    if packed.add(sample):
                        continue
                    samples, packed = list(packed), None
                samples.append(take(sample))  # Pillow reads a file only now
                if packs:
                    packed, packs = Packed.starting_with(samples[0]), False
        except Exception:
            with blame(f"{self._activity} sample {index}"):
                raise
        return samples if packed is None else packed


def check_returned(name: str, samples: Sequence[PyTree], request: Request) -> None:
    """Refuse the results of a function that has forgotten its `return`."""
    if not isinstance(samples, list):
        return
    for index, sample in zip(request.indices, samples, strict=True):
        if sample is None:
            raise TypeError(f"{name} returned None for sample {index}, not a sample.")


def takes_rng(function: Callable[..., PyTree], by_any_name: bool = False) -> bool:
    """Whether it has a parameter `rng` or, with `by_any_name`, has `**kwargs`."""
    try:
        own = inspect.signature(function, follow_wrapped=False).parameters
    except (TypeError, ValueError):  # some compiled functions do not say
        return False
    if "rng" in own or not any(one.kind is one.VAR_KEYWORD for one in own.values()):
        return "rng" in own
    # A decorator passes all on to what it wraps, and a torch module to its `forward`.
    inner = getattr(function, "__wrapped__", getattr(function, "forward", None))
    return by_any_name if inner is None else takes_rng(inner, by_any_name)


def preprocessed(
    calls: Calls,
    function: Callable[..., PyTree],
    samples: Sequence[PyTree],
    rngs: Iterable[Any] | None,
    request: Request,
    pool: Pool,
) -> Sequence[PyTree]:
    """What `preprocess` makes of each sample, with its `rng` if it takes one."""

    def with_rng(pair: tuple[PyTree, Any]) -> PyTree:
        sample, rng = pair
        return sample if type(sample) is Skipped else function(sample, rng=rng)

    if rngs is None:
        results = calls.each(function, samples, request, pool)
    else:
        results = calls.each(with_rng, zip(samples, rngs, strict=False), request, pool)
    check_returned("`preprocess`", results, request)
    return results


def code_of(source: Source | None, function: object) -> list[object]:
    return [function, *([] if source is None else source._code())]
