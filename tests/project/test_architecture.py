"""The rules for the package's shape that import-linter cannot state.

Which folder may import which is in pyproject.toml, and `make lint` checks it.
"""

import ast
import re

import pytest
from helpers import ROOT

PACKAGE = ROOT / "eqloader"
MAX_LOOSE_MODULES = 3
NAMED_TUPLE_API = {"_asdict", "_field_defaults", "_fields", "_make", "_replace"}
ABSTRACT_BASE = re.compile(r"\b(ABC|Protocol)\b")
ABSTRACT_MEMBER = re.compile(r"\b(abstractmethod|AbstractVar|AbstractClassVar)\b")


@pytest.fixture(scope="module")
def modules():
    """The syntax tree of each of the package's files."""
    paths = sorted(PACKAGE.rglob("*.py"))
    return {path: ast.parse(path.read_text(encoding="utf-8")) for path in paths}


def nodes(tree, kind):
    return [node for node in ast.walk(tree) if isinstance(node, kind)]


def is_private(name):
    return name.startswith("_") and not name.endswith("__")


def is_own(attribute):
    return ast.unparse(attribute.value) in ("self", "cls", "super()")


def is_abstract(cls):
    """Whether a class is an ABC or a Protocol, or has an abstract member."""
    if any(ABSTRACT_BASE.search(ast.unparse(base)) for base in cls.bases):
        return True
    marks = []
    for member in cls.body:
        if isinstance(member, ast.FunctionDef):
            marks += member.decorator_list
        elif isinstance(member, ast.AnnAssign):
            marks.append(member.annotation)
    return any(ABSTRACT_MEMBER.search(ast.unparse(mark)) for mark in marks)


def declared_in(cls):
    """The names of the methods and variables in a class's body."""
    names = set()
    for member in cls.body:
        if isinstance(member, ast.FunctionDef):
            names.add(member.name)
        elif isinstance(member, ast.AnnAssign):
            names.add(ast.unparse(member.target))
        elif isinstance(member, ast.Assign):
            names.update(map(ast.unparse, member.targets))
    return names


def hooks_in(tree):
    """What a module's abstract classes declare."""
    abstract = filter(is_abstract, nodes(tree, ast.ClassDef))
    return set().union(*map(declared_in, abstract))


def foreign_attributes(tree, hooks):
    """A module's uses of private attributes that are neither its own nor hooks."""
    allowed = hooks | NAMED_TUPLE_API
    for cls in nodes(tree, ast.ClassDef):
        allowed |= declared_in(cls)
    attributes = nodes(tree, ast.Attribute)
    for node in attributes:
        if is_own(node) and isinstance(node.ctx, ast.Store):
            allowed.add(node.attr)
    return [
        node
        for node in attributes
        if is_private(node.attr) and not is_own(node) and node.attr not in allowed
    ]


def is_our_module(path):
    return path.is_dir() or path.with_suffix(".py").is_file()


def private_imports(tree, path):
    """A module's imports of anything private, other than this package's modules."""
    found = []
    for node in nodes(tree, ast.Import | ast.ImportFrom):
        folder = ROOT
        parents = []
        if isinstance(node, ast.ImportFrom):
            if node.level:
                folder = path.parents[node.level - 1]
            if node.module:
                parents = node.module.split(".")
        for alias in node.names:
            place = folder
            for name in [*parents, *alias.name.split(".")]:
                place /= name
                if is_private(name) and not is_our_module(place):
                    found.append(node)
    return found


def report(path, found):
    file = path.relative_to(ROOT)
    return [f"{file}:{node.lineno}: {ast.unparse(node)}" for node in found]


def test_the_top_of_the_package_holds_few_loose_modules():
    loose = sorted(path.name for path in PACKAGE.glob("*.py"))
    assert len(loose) <= MAX_LOOSE_MODULES, loose


def test_every_folder_is_a_package(modules):
    """import-linter does not look into a folder that lacks `__init__.py`."""
    assert {path.with_name("__init__.py") for path in modules} <= modules.keys()


def test_no_module_uses_another_s_private_attributes(modules):
    hooks = set().union(*map(hooks_in, modules.values()))
    faults = []
    for path, tree in modules.items():
        faults += report(path, foreign_attributes(tree, hooks))
    assert not faults, "\n".join(faults)


def test_no_module_imports_a_private_name(modules):
    faults = []
    for path, tree in modules.items():
        faults += report(path, private_imports(tree, path))
    assert not faults, "\n".join(faults)


@pytest.mark.parametrize(
    "code, is_allowed",
    [
        ("other._secret", False),
        ("other._secret = 1", False),
        ("self.other._secret", False),
        ("self._secret, cls._secret, super()._secret", True),
        ("other._hook, other._replace, other.__name__", True),
        ("self._secret = other._secret", True),
        ("class A:\n  def _secret(self, other): other._secret", True),
    ],
)
def test_which_attributes_are_foreign(code, is_allowed):
    found = foreign_attributes(ast.parse(code), hooks={"_hook"})
    assert (not found) == is_allowed


@pytest.mark.parametrize(
    "code, is_hook",
    [
        ("class A(abc.ABC):\n  def _x(self): ...", True),
        ("class A(Protocol[T]):\n  _x: int", True),
        ("class A(eqx.Module):\n  _x: eqx.AbstractVar[int]", True),
        ("class A(eqx.Module):\n  @abc.abstractmethod\n  def _x(self): ...", True),
        ("class A(eqx.Module):\n  def _x(self): ...", False),
        ("class A(abc.ABC):\n  def __init__(self): self._x = 1", False),
    ],
)
def test_which_names_are_hooks(code, is_hook):
    assert ("_x" in hooks_in(ast.parse(code))) == is_hook


@pytest.mark.parametrize(
    "code, is_allowed",
    [
        ("from ._core.pool import _serve", False),
        ("from eqloader._core.pool import _serve", False),
        ("from jax._src import core", False),
        ("import jax._src.core", False),
        ("from ._core.pool import Pool", True),
        ("from . import _cli, _show", True),
        ("from __future__ import annotations", True),
    ],
)
def test_which_imports_are_private(code, is_allowed):
    found = private_imports(ast.parse(code), PACKAGE / "__init__.py")
    assert (not found) == is_allowed
