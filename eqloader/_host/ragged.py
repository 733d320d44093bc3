"""The rules that give fields of varying length a static shape."""

from collections.abc import Sequence
from typing import Literal

import equinox as eqx
import numpy as np
from jaxtyping import ArrayLike, Int

from .._core.checks import flag, one_of, whole_number

_MAX_AXES = 64  # NumPy's limit


class Pad(eqx.Module):
    """Pads one axis of a field to one length. The field becomes a `Padded`.

    ```python
    sentences = [{"tokens": np.arange(n)} for n in range(1, 9)]
    loader = eql.Dataloader(sentences, 4, ragged={"tokens": eql.Pad(16)})
    tokens, padding = loader.batch(None, 0).data["tokens"]
    ```

    Args:
        length: The length after padding.
        value: What to pad with. The field's dtype must hold it exactly.
        truncate: Cut a longer sample short. Without it, the batch that holds such a
            sample raises a `ValueError`.
        side: Where the padding goes, and where a longer sample is cut. With `"left"`,
            prompts end together, as generation needs.
        axis: The axis of one sample that varies, such as `1` for a spectrogram of
            `(bands, frames)`. `padding` has the shape `(batch, length)` with any axis.

    Raises:
        TypeError: If `length` or `axis` is not a whole number.
        ValueError: If `length` is below 1, or `side` is neither side.
    """

    length: int
    value: float
    truncate: bool
    side: Literal["left", "right"] = eqx.field(static=True)
    axis: int = eqx.field(static=True)

    def __init__(
        self,
        length: int,
        value: float = 0,
        *,
        truncate: bool = False,
        side: Literal["left", "right"] = "right",
        axis: int = 0,
    ) -> None:
        self.length = whole_number("length", length)
        self.value = value
        self.truncate = flag("truncate", truncate)
        self.side = one_of("side", side, "left", "right")
        self.axis = whole_number("axis", axis, low=-_MAX_AXES, high=_MAX_AXES)


class Buckets(eqx.Module):
    """Batches samples of similar length together, and pads each batch to its bucket.

    A sample's bucket is the first boundary that it does not exceed. Every sample comes
    once an epoch, each bucket pads its own last batch, and the batches of all buckets
    are shuffled together. A jitted step compiles once for each bucket.

    Several fields may have `Buckets`, each with its own boundaries but equally many. A
    sample then goes to the first bucket that holds all of them.

    ```python
    sentences = [{"tokens": np.arange(n)} for n in range(1, 9)]
    loader = eql.Dataloader(sentences, 4, ragged={"tokens": eql.Buckets([4, 8])})
    widths = {batch.data["tokens"].values.shape[1] for batch in loader()}  # 4 and 8
    ```

    Args:
        boundaries: The lengths to pad to, in ascending order.
        value: What to pad with.
        truncate: Cut a sample that exceeds the last boundary short, in place of
            raising an error.
        lengths: The length of every sample. A store knows them. Any other source is
            read once to find them, and with `preprocess` they must be given.
        batch_sizes: The global batch size of each bucket, so that all batches can have
            about as many tokens. The loader's `batch_size` must be the largest.
        side: As for `Pad`.
        axis: As for `Pad`.

    Raises:
        ValueError: If `boundaries` is empty or does not ascend, or there is not one
            batch size for each.
    """

    boundaries: tuple[int, ...]
    value: float
    truncate: bool
    lengths: np.ndarray | None
    batch_sizes: tuple[int, ...] | None = eqx.field(static=True)
    side: Literal["left", "right"] = eqx.field(static=True)
    axis: int = eqx.field(static=True)

    def __init__(
        self,
        boundaries: Sequence[int],
        value: float = 0,
        *,
        truncate: bool = False,
        lengths: Int[ArrayLike, " length"] | Sequence[int] | None = None,
        batch_sizes: Sequence[int] | None = None,
        side: Literal["left", "right"] = "right",
        axis: int = 0,
    ) -> None:
        self.boundaries = tuple(whole_number("boundaries", n) for n in boundaries)
        if not self.boundaries or (np.diff(self.boundaries) <= 0).any():
            raise ValueError(f"`boundaries` must ascend, but are {list(boundaries)}.")
        self.value = value
        self.truncate = flag("truncate", truncate)
        self.lengths = None if lengths is None else np.asarray(lengths)
        self.batch_sizes = _batch_sizes(batch_sizes, len(self.boundaries))
        self.side = one_of("side", side, "left", "right")
        self.axis = whole_number("axis", axis, low=-_MAX_AXES, high=_MAX_AXES)


def _batch_sizes(given: Sequence[int] | None, buckets: int) -> tuple[int, ...] | None:
    if given is None:
        return None
    if np.shape(given) != (buckets,):
        raise ValueError(
            f"`batch_sizes` needs a size for each of the {buckets} boundaries, but is "
            f"{given!r}."
        )
    return tuple(whole_number("batch_sizes", size) for size in given)
