"""Every public function, class and method has a docstring that names its arguments."""

import re

import pytest
from project import public_api


def unmentioned(names, docstring):
    """The arguments that neither have an entry, as in `size:`, nor are quoted."""
    return [
        name
        for name in names
        if not re.search(rf"^\s*\**{name}:|`\**{name}`", docstring, re.MULTILINE)
    ]


def test_docstrings_name_their_arguments():
    faults = []
    for name, (docstring, arguments) in public_api.docstrings().items():
        if not docstring:
            faults.append(f"{name} has no docstring")
        elif missing := unmentioned(arguments, docstring):
            faults.append(f"{name} does not mention {', '.join(missing)}")
    assert not faults, "\n".join(faults)


@pytest.mark.parametrize(
    "docstring, is_mentioned",
    [
        ("Args:\n    key: Drives the draws.", True),
        ("Draws from `key`.", True),
        ("The key to speed.", False),
        ("Args:\n    other_key: Drives the draws.", False),
    ],
)
def test_what_counts_as_a_mention(docstring, is_mentioned):
    assert (not unmentioned(["key"], docstring)) == is_mentioned
