"""Choosing the stages that go from a source to columns."""

from collections.abc import Callable

from jaxtyping import PyTree

from .._core.chunk import Stage
from .._sources.base import Source
from .collate import Collate
from .examples import Examples
from .in_processes import AwaitWorkers, StartWorkers
from .preprocess import Preprocess
from .read import Read, ReadSamples


def runs_user_code(source: Source, preprocess: object) -> bool:
    return source._by_sample or preprocess is not None


def reading_stages(
    source: Source,
    preprocess: Callable[..., PyTree] | None = None,
    processes: int = 0,
) -> tuple[list[Stage], Examples]:
    """The stages that give columns, and a way to search what they give."""
    if not runs_user_code(source, preprocess):
        stages: list[Stage] = [Read(source)]
        return stages, Examples(stages, len(source))
    stages = [ReadSamples(source)]
    if preprocess is not None:
        stages.append(Preprocess(preprocess))
    if processes:
        stages = [StartWorkers(stages, processes), AwaitWorkers()]
    examples = Examples(stages, len(source))
    return [*stages, Collate(examples)], examples
