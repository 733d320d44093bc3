"""The rules that give fields of varying length a static shape."""

from collections.abc import Mapping, Sequence

import equinox as eqx
import numpy as np
from jaxtyping import ArrayLike, Int

from .._core.batch import Padded
from .._core.checks import flag, whole_number
from .._core.fields import Fields


class Pad(eqx.Module):
    """Pads a field's first axis to one length. The field becomes a `Padded`.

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

    Raises:
        TypeError: If `length` is not a whole number.
        ValueError: If `length` is below 1.
    """

    length: int
    value: float
    truncate: bool

    def __init__(
        self, length: int, value: float = 0, *, truncate: bool = False
    ) -> None:
        self.length = whole_number("length", length)
        self.value = value
        self.truncate = flag("truncate", truncate)


class Buckets(eqx.Module):
    """Batches samples of similar length together, and pads each batch to its bucket.

    A sample's bucket is the first boundary that it does not exceed. Every sample comes
    once an epoch, each bucket pads its own last batch, and the batches of all buckets
    are shuffled together. A jitted step compiles once for each bucket.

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

    Raises:
        ValueError: If `boundaries` is empty or does not ascend.
    """

    boundaries: tuple[int, ...]
    value: float
    truncate: bool
    lengths: np.ndarray | None

    def __init__(
        self,
        boundaries: Sequence[int],
        value: float = 0,
        *,
        truncate: bool = False,
        lengths: Int[ArrayLike, " length"] | Sequence[int] | None = None,
    ) -> None:
        self.boundaries = tuple(whole_number("boundaries", n) for n in boundaries)
        if not self.boundaries or (np.diff(self.boundaries) <= 0).any():
            raise ValueError(f"`boundaries` must ascend, but are {list(boundaries)}.")
        self.value = value
        self.truncate = flag("truncate", truncate)
        self.lengths = None if lengths is None else np.asarray(lengths)


Rule = Pad | Buckets
Ragged = Rule | Mapping[str | int, Rule] | None


class Rules:
    """A loader's `ragged=` argument, checked.

    Attributes:
        buckets: Those of its rules that are `Buckets`. They share their boundaries.
    """

    def __init__(self, ragged: Ragged) -> None:
        self._bare: Rule | None = None  # a rule that was given without a field's name
        self._named: dict[str, Rule] = {}
        if isinstance(ragged, Mapping):
            self._named = {str(name): rule for name, rule in ragged.items()}
            rules = list(ragged.values())
        elif ragged is not None:
            self._bare = ragged
            rules = [ragged]
        else:
            rules = []
        if not all(isinstance(rule, Rule) for rule in rules):
            raise TypeError(
                "`ragged` must map field names to rules, as in "
                f"`{{'tokens': eql.Pad(128)}}`, but is {ragged!r}."
            )
        self.buckets = [rule for rule in rules if isinstance(rule, Buckets)]
        if len({rule.boundaries for rule in self.buckets}) > 1:
            raise ValueError("Every field's `Buckets` needs the same boundaries.")

    def __bool__(self) -> bool:
        return self._bare is not None or bool(self._named)

    def get(self, name: str) -> Rule | None:
        """The rule that applies to the field `name`, if that field has an axis."""
        return self._named.get(name, self._bare)

    def match(self, fields: Fields) -> dict[str, Rule]:
        """The rule for each of these columns that has one."""
        if self._bare is None:
            if unknown := sorted(self._named.keys() - set(fields.names)):
                raise ValueError(
                    f"`ragged` names {unknown[0]!r}, but the sample has {fields.names}."
                )
            return self._named
        fitting = [name for name, column in fields.items() if has_length(column)]
        if len(fitting) != 1:
            raise ValueError(
                f"A rule on its own needs one field with an axis, but there are "
                f"{fitting}. Name the fields, as in "
                f"`ragged={{'tokens': eql.Pad(128)}}`."
            )
        return {fitting[0]: self._bare}


def has_length(column: np.ndarray | Padded) -> bool:
    """Whether each sample in `column` is an array with an axis that can be padded."""
    if isinstance(column, Padded):
        return False
    if column.dtype == object:
        return all(isinstance(item, np.ndarray) and item.ndim for item in column)
    return column.ndim > 1


def too_long(subject: str, length: int, limit: int) -> ValueError:
    return ValueError(
        f"{subject} has length {length}, more than the {limit} that it is padded to. "
        "Pad to more, or pass `truncate=True`."
    )
