"""What a reader asks of a source, and what it learns of it."""

import dataclasses
from collections.abc import Sequence
from typing import Literal

from .._core.fields import describe, is_within
from .._core.messages import warn

Lists = Literal["array", "list"]


@dataclasses.dataclass(frozen=True)
class Reading:
    """How a source is going to be read. `Source._adapted` hands it to every part.

    Attributes:
        goal: Where the samples go. With `None`, to the user.
        lists: The user's choice for columns of lists. With `None`, earlier ones hold.
        thread_safe: Whether users' `__getitem__` may be called from many threads.
        images: The fields that a `Decode` takes straight from the source.
        field: The name of the part that is being adapted.
    """

    goal: Literal["batch", "preprocess", "store"] | None = None
    lists: Lists | None = None
    thread_safe: bool = False
    images: Sequence[str] = ()
    field: str = ""
    # All the parts fill these in.
    _choices: list[tuple[str, Lists | None]] = dataclasses.field(default_factory=list)
    _categories: dict[str, list[object]] = dataclasses.field(default_factory=dict)

    def within(self, name: str) -> "Reading":
        """The reading of one of this part's fields."""
        field = ".".join(filter(None, (self.field, name)))
        return dataclasses.replace(self, field=field)

    @property
    def is_image(self) -> bool:
        return any(is_within(self.field, name) for name in self.images)

    def choice_for_lists(self, earlier: Lists | None) -> Lists | None:
        """How to give this field, whose own library gives lists."""
        choice = self.lists or earlier
        self._choices.append((self.field, choice))
        return choice

    def choices_within(self) -> set[Lists | None]:
        """Those that have been made so far for this part's fields."""
        if not self.field:
            return {choice for _, choice in self._choices}
        return {choice for name, choice in self._choices if is_within(name, self.field)}

    def warn_of_lists(self) -> None:
        unchosen = {name for name, choice in self._choices if choice is None}
        if self.goal == "preprocess" and unchosen:
            warn_of_lists(sorted(unchosen))

    def check_categories(self, categories: list[object]) -> None:
        """This field becomes codes, which must mean the same in every part."""
        if self._categories.setdefault(self.field, categories) != categories:
            raise ValueError(
                f"The parts have different categories in {describe(self.field)}, so "
                "one code would mean two things. Give them the same ones."
            )


def warn_of_lists(names: list[str]) -> None:
    fields = " and ".join(map(describe, names))
    warn(
        f"`preprocess` gets arrays where the dataset has lists, in {fields}. So "
        "`ids + [eos]` adds to every item, and does not append. Choose with "
        "`eql.as_source(data, lists='list')` or `lists='array'`."
    )
