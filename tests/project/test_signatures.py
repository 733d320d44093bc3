"""The names and signatures that the manual shows are kept."""

import ast
import json
from typing import NamedTuple

import pytest
import typer
from helpers import ROOT
from project import public_api


class Parameter(NamedTuple):
    kind: str
    position: int | None
    default: str | None  # as source code


def parse(signature):
    """The parameters by name. Variadic ones, whose names are unseen, go by stars."""
    node = ast.parse(f"def f{signature}: ...").body[0].args
    positional = node.posonlyargs + node.args
    required = [None] * (len(positional) - len(node.defaults))
    defaults = required + [ast.unparse(default) for default in node.defaults]

    found = {}
    for position, argument in enumerate(positional):
        kind = "ordinary" if argument in node.args else "positional only"
        found[argument.arg] = Parameter(kind, position, defaults[position])
    if node.vararg:
        found["*"] = Parameter("variadic", len(positional), "()")
    for argument, default in zip(node.kwonlyargs, node.kw_defaults, strict=True):
        source = default and ast.unparse(default)
        found[argument.arg] = Parameter("keyword only", None, source)
    if node.kwarg:
        found["**"] = Parameter("variadic", None, "{}")
    return found


def accepts_the_same_calls(released, current):
    """Whether each call of one signature means the same to another."""
    before = parse(released)
    after = parse(current)
    for name, old in before.items():
        if name not in after:
            return False
        new = after[name]
        if (new.kind, new.position) != (old.kind, old.position):
            return False
        if old.default is not None and new.default != old.default:
            return False
    added = after.keys() - before.keys()
    return all(after[name].default is not None for name in added)


def breaks(released, current):
    """A line for each entry of one snapshot that another does not keep."""
    found = []
    for name, old in released.items():
        new = current.get(name, "missing")
        if old.startswith("(") and new.startswith("("):
            is_kept = accepts_the_same_calls(old, new)
        else:
            is_kept = old == new
        if not is_kept:
            found.append(f"{name}\n  released: {old}\n  current:  {new}")
    return found


def test_the_last_release_is_kept():
    released = json.loads((ROOT / "tests/data/api.json").read_text())
    faults = breaks(released, public_api.snapshot())
    assert not faults, "\n".join(faults)


@pytest.mark.parametrize(
    "released, current",
    [
        ("(a, b)", "(a)"),
        ("(a, b)", "(a, c)"),
        ("(a, b)", "(b, a)"),
        ("(a, b)", "(a, *, b)"),
        ("(a, b)", "(a, /, b)"),
        ("(a)", "(a, b)"),
        ("(a)", "(a, *, b)"),
        ("(a=1)", "(a)"),
        ("(a=1)", "(a=2)"),
        ("(a=1)", "(a=True)"),
        ("(*, a=None)", "(*, a)"),
        ("(a, b=1)", "(a, c=2, b=1)"),
        ("(*a)", "(b=1, *a)"),
        ("(*a)", "(a)"),
        ("(**a)", "()"),
        ("attribute", "()"),
        ("()", "attribute"),
    ],
)
def test_a_breaking_change_is_found(released, current):
    assert breaks({"f": released}, {"f": current})


@pytest.mark.parametrize(
    "released, current",
    [
        ("(a, b=1)", "(a, b=1, c=2)"),
        ("(a, *, b=1)", "(a, *, c=None, b=1)"),
        ("(a, *, b, c)", "(a, *, c, b)"),
        ("(a)", "(a=1)"),
        ("(a)", "(a, *b, **c)"),
        ("(*a)", "(*b)"),
    ],
)
def test_a_harmless_change_passes(released, current):
    assert not breaks({"f": released}, {"f": current})


def test_a_name_may_come_but_not_go():
    few = {"A": "type"}
    more = {"A": "type", "A.size": "attribute"}
    assert not breaks(few, more)
    assert breaks(more, few)


def command(function):
    app = typer.Typer(add_completion=False)
    app.command()(function)
    return public_api.describe_command("$ f", typer.main.get_command(app))


def test_changes_to_a_command():
    count = typer.Option(1, "--count", "-n")
    new_count = typer.Option(2, "--count", "-n")
    required = typer.Option()

    def released(path: str, count: int = count): ...
    def new_flag(path: str, count: int = count, fast: bool = False): ...
    def new_argument(path: str, dest: str, count: int = count): ...
    def new_required_option(path: str, count: int = count, size: int = required): ...
    def new_default(path: str, count: int = new_count): ...
    def no_short_form(path: str, count: int = 1): ...

    assert not breaks(command(released), command(new_flag))
    for changed in (new_argument, new_required_option, new_default, no_short_form):
        assert breaks(command(released), command(changed)), changed.__name__
