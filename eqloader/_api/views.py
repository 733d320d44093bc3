"""`subset`, `concatenate` and `map`."""

from collections.abc import Callable, Sequence

from jaxtyping import PyTree
from numpy.typing import ArrayLike

from .._core.checks import flag
from .._sources.adapters.foreign import Data
from .._sources.base import Source, checked_indices
from .._sources.views.mapped import Mapped, MappedInBatches
from .._sources.views.renumbered import Concatenation, Subset
from .as_source import as_source


def subset(data: Data, indices: slice | ArrayLike) -> Subset:
    """Make a view of some samples. `batch.indices` counts within the view.

    ```python
    view = eql.subset(np.arange(10) * 10, [7, 2, -1])
    assert view[:].tolist() == [70, 20, 90]
    assert view.rows([1, -1]).tolist() == [2, -1]
    ```

    Args:
        data: Anything that a loader takes.
        indices: A slice, or a vector of indices. They may repeat, and negative ones
            count from the end.

    Returns:
        Those samples in that order, with no copy of the data.

    Raises:
        TypeError: If `indices` is neither a slice nor a vector of integers.
        IndexError: If an index is out of range.
    """
    source = as_source(data)
    if isinstance(indices, slice):
        return Subset(source, range(len(source))[indices])
    return Subset(source, checked_indices(indices, len(source)))


def concatenate(parts: Sequence[Data]) -> Concatenation:
    """Make a view of several datasets with the same fields, end to end.

    Where the parts hold a field as integers of different widths, or as floats of
    different widths, batches have a dtype that holds them all. Classes, categories
    and stacked columns are joined by name: the first part keeps its numbers, and the
    others are renumbered as they are read.

    ```python
    whole = eql.concatenate([np.arange(3), np.arange(10, 12)])
    assert whole[:].tolist() == [0, 1, 2, 10, 11]
    assert (whole.parts(4), whole.rows(4)) == (1, 1)
    ```

    Args:
        parts: A list of anything that a loader takes.

    Returns:
        The samples of each part in turn, with no copy of the data.

    Raises:
        TypeError: If `parts` is not a list or a tuple, or is empty.
        ValueError: If the parts differ in their fields, in meanings that cannot be
            joined, or if no integer or no float dtype suits a field in all of them.
    """
    if not isinstance(parts, list | tuple) or not parts:
        raise TypeError("`concatenate` takes a list of one or more datasets.")
    return Concatenation([as_source(part) for part in parts])


def map(
    data: Data, function: Callable[[PyTree], PyTree], *, batched: bool = False
) -> Source:
    """Make a view of what a function makes of each sample, when that is read.

    Unlike a loader's `preprocess`, it works under other views and `write_store`. It
    runs as `preprocess` does: one call at a time, or in `threads` or `processes`.

    ```python
    texts = eql.map(["ab", "c"], lambda text: np.frombuffer(text.encode(), "uint8"))
    assert texts.lengths().tolist() == [2, 1]
    halves = eql.map(np.arange(4), lambda column: column / 2, batched=True)
    assert halves[3] == 1.5
    ```

    Args:
        data: Anything that a loader takes.
        function: Takes a sample and returns one, or raises `Skip`. It gets no `rng`.
        batched: Give it the columns of many samples, as `take` has them, which is
            much quicker. It returns an array or a list for each field. A sample's
            result must not depend on the others, or on how many there are.

    Returns:
        The results, with the dataset's `classes` and `names`.

    Raises:
        TypeError: If `function` cannot be called.
    """
    if not callable(function):
        raise TypeError(
            f"`map` takes data and then a function, not a {type(function).__name__}."
        )
    kind = MappedInBatches if flag("batched", batched) else Mapped
    return kind(as_source(data), function)
