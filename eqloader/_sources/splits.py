"""Recognising the names of a dataset's splits."""

import re

_SPELLINGS = {
    "train": ("train", "training"),
    "validation": ("val", "valid", "validation", "dev"),
    "test": ("test", "testing", "t10k"),
    "evaluation": ("eval", "evaluation"),
    "trainval": ("trainval",),
}
_KINDS = {word: kind for kind, words in _SPELLINGS.items() for word in words}
_WORD = re.compile(r"t10k|[A-Z]?[a-z]+|[A-Z]+(?![a-z])")


def split_word(name: str) -> re.Match[str] | None:
    """The last word of `name` that names a split, as in `x_train` or `val2017`."""
    found = [word for word in _WORD.finditer(name) if word[0].lower() in _KINDS]
    return found[-1] if found else None


def split_kind(name: str) -> str | None:
    """Which split `name` speaks of, under any of its spellings."""
    word = split_word(name)
    if word is None:
        return None
    return _KINDS[word[0].lower()]


def is_bare_split(name: str) -> bool:
    """Whether `name` is a split's word, with at most a number after it."""
    return name.lower() in _KINDS or name.lower().rstrip("0123456789_-") in _KINDS


def without_split(name: str) -> str:
    """What `name` has besides its split's word and numbers: `seg` for `seg_test2`."""
    word = split_word(name)
    if word is not None:
        name = name[: word.start()] + name[word.end() :]
    return re.sub("[-_. 0-9]", "", name).lower()
