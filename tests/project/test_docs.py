"""Every Python block of the manual and of the docstrings runs."""

import inspect
import re
import textwrap

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from helpers import ROOT

import eqloader as eql
from eqloader import formats, images, transforms

PUBLIC = {
    f"{module.__name__}.{name}": getattr(module, name)
    for module in (eql, formats, images, transforms)
    for name in module.__all__
}
TEXTS = {
    path.name: path.read_text()
    for path in [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
}
TEXTS |= {name: inspect.getdoc(value) for name, value in PUBLIC.items()}


@pytest.mark.parametrize(
    "name", [name for name, text in TEXTS.items() if "```python" in text]
)
def test_examples_run(name, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    assumed = {
        "jax": jax,
        "jnp": jnp,
        "np": np,
        "eql": eql,
        "images": images,
        "transforms": transforms,
    }
    namespace = {"__name__": "example", **(assumed if name in PUBLIC else {})}
    blocks = re.findall(r"```python\n(.*?)```", TEXTS[name], re.DOTALL)
    assert blocks
    for block in blocks:
        exec(compile(textwrap.dedent(block), name, "exec"), namespace)


def test_the_reference_lists_every_public_name():
    assert set(PUBLIC) <= set(re.findall(r"::: (\S+)", TEXTS["api.md"]))
