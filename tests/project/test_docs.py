"""Every Python block of the manual and of the docstrings runs."""

import re
import textwrap

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from helpers import ROOT
from project import public_api

import eqloader as eql
from eqloader import images, transforms
from eqloader._order.samplers import Sampler

PAGES = {
    path.name: path.read_text()
    for path in [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
}
DOCSTRINGS = {name: text for name, (text, _) in public_api.docstrings().items()}
DOCSTRINGS |= {x.__name__: x.__doc__ for x in (images, transforms, Sampler)}


def with_examples(texts):
    """The names of the texts that hold code. An inherited docstring comes once."""
    names = {text: name for name, text in texts.items() if "```python" in text}
    return list(names.values())


def run_examples(name, text, **assumed):
    namespace = {"__name__": "example", **assumed}
    blocks = re.findall(r"```python\n(.*?)```", text, re.DOTALL)
    assert blocks
    for block in blocks:
        for library in re.findall(
            r"^(?:import|from) (flax|orbax|jraph|transformers)", block, re.M
        ):
            pytest.importorskip(library)
        exec(compile(textwrap.dedent(block), name, "exec"), namespace)


@pytest.mark.slow
@pytest.mark.parametrize("name", with_examples(PAGES))
def test_a_page_s_examples_run(name, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    run_examples(name, PAGES[name])


@pytest.mark.slow
@pytest.mark.parametrize("name", with_examples(DOCSTRINGS))
def test_a_docstring_s_examples_run(name, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    run_examples(
        name,
        DOCSTRINGS[name],
        jax=jax,
        jnp=jnp,
        np=np,
        eql=eql,
        images=images,
        transforms=transforms,
    )


def test_the_reference_lists_every_public_name():
    listed = re.findall(r"::: (\S+)", PAGES["api.md"])
    assert set(public_api.exports()) <= set(listed)
