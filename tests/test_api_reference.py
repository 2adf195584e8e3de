"""The generated API reference follows the package's exports and docstrings."""

import importlib
import inspect
import re
import runpy

import pytest
from support.project import ROOT

import warmjit
from warmjit import gpu


@pytest.fixture
def generate():
    return runpy.run_path(str(ROOT / "docs" / "api_reference.py"))["markdown"]


@pytest.mark.parametrize("module", ["warmjit", "warmjit.gpu", "warmjit.gpu.random"])
def test_every_exported_name_is_described(generate, module):
    section = generate().split(f"\n## {module}\n")[1].split("\n## ")[0]
    described = re.findall(r"\{py:(?:function|class|data)\} (\w+)", section)
    assert set(described) == set(importlib.import_module(module).__all__)


def test_the_members_of_intrinsics_are_described(generate):
    assert f"atomic.add\n\n{inspect.getdoc(gpu.atomic.add).splitlines()[0]}" in generate()


def test_a_new_export_appears_with_its_attributes_and_methods(generate, monkeypatch):
    class Timer:
        """A stopwatch.

        Attributes:
            seconds: The time so far.
        """

        __module__ = "warmjit._base.timer"

        def stop(self, quietly: bool = False):
            """Stop the clock."""

    monkeypatch.setattr(warmjit, "Timer", Timer, raising=False)
    monkeypatch.setattr(warmjit, "__all__", [*warmjit.__all__, "Timer"])
    text = generate()
    assert "{py:class} Timer\n\nA stopwatch." in text
    assert "- `seconds`: The time so far." in text
    assert "{py:method} stop(quietly=False)\n\nStop the clock." in text
