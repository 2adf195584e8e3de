"""The rewriting of a wheel's imports, and the search for what a frozen package lacks."""

import codecs
import sys
import types

import pytest

from warmjit._freeze import imports


def rewritten(source):
    return imports.rewrite(source.encode(), "m.py", "_rt")[0].decode()


def uses(source):
    found = imports.rewrite(source.encode(), "m.py", "_rt")[1]
    return [(use.line, use.name, use.is_handled) for use in found]


@pytest.mark.parametrize(
    "before, after",
    [
        ("import numba", "import _rt.numba as numba"),
        ("import numba as nb  # numba", "import _rt.numba as nb  # numba"),
        ("import os, numba, warmjit", "import os, _rt.numba as numba, _rt as warmjit"),
        ("import warmjit.gpu as g", "import _rt.gpu as g"),
        ("from numba import (\n  njit,\n  prange)", "from _rt.numba import (\n  njit,\n  prange)"),
        ("from \\\n warmjit . gpu import jit", "from \\\n _rt . gpu import jit"),
        ("x = 'é'; import numba; y = 1", "x = 'é'; import _rt.numba as numba; y = 1"),
        ("def f():\n\tfrom warmjit import jit", "def f():\n\tfrom _rt import jit"),
        ("'\u2028'\n\f\nimport warmjit", "'\u2028'\n\f\nimport _rt as warmjit"),
        (
            "if t.TYPE_CHECKING: import numba\nelse: import warmjit",
            "if t.TYPE_CHECKING: import numba\nelse: import _rt as warmjit",
        ),
    ],
)
def test_imports_name_the_runtime(before, after):
    assert rewritten(before) == after


@pytest.mark.parametrize(
    "source",
    [
        "import numba_scipy, warmjitter, my.numba",
        "from . import numba\nfrom .numba import njit",
        '"""\nimport numba\n"""\n# import numba\nx = "from warmjit import jit \\d"',
    ],
)
def test_other_imports_and_text_stay(source):
    assert rewritten(source) == source


def test_importing_a_submodule_binds_only_the_package(monkeypatch):
    for name in ("_rt", "_rt.gpu"):
        monkeypatch.setitem(sys.modules, name, types.ModuleType(name))
    names = {}
    exec(rewritten("import warmjit.gpu"), {}, names)
    assert names == {"warmjit": sys.modules["_rt"]}


@pytest.mark.parametrize("ending", [b"\n", b"\r\n", b"\r"])
@pytest.mark.parametrize("head", [b"# coding: latin-1\n'\xe9'", codecs.BOM_UTF8 + "'é'".encode()])
def test_the_encoding_and_the_line_endings_stay(head, ending):
    before = (head + b"; import numba\n\nimport warmjit\n").replace(b"\n", ending)
    after = head + b"; import _rt.numba as numba\n\nimport _rt as warmjit\n"
    assert imports.rewrite(before, "m.py", "_rt")[0] == after.replace(b"\n", ending)


@pytest.mark.parametrize(
    "source, line, name",
    [
        ("from numba import (njit,\n float64)", 2, "numba.float64"),
        ("from numba.typed import List", 1, "numba.typed.List"),
        ("from numba import *", 1, "numba.*"),
        ("import numba.cuda", 1, "numba.cuda"),
        ("from llvmlite import ir", 1, "llvmlite.ir"),
        ("import numba as nb\n@nb.njit(nb.int32[:])\ndef f(nb): pass", 2, "numba.int32"),
        ("def f():\n import numba\n return lambda: numba.types.int8", 3, "numba.types"),
        ("def f():\n global nb\n import numba as nb\ndef g(): nb.f8", 4, "numba.f8"),
        ("import numba\ndef f(x: numba.f8): pass", 2, "numba.f8"),
        ("try: import numba.cuda\nexcept KeyError: pass", 1, "numba.cuda"),
        ("try: pass\nexcept ImportError: import numba.cuda", 2, "numba.cuda"),
        ("try:\n def f(): import numba.cuda\nexcept ImportError: pass", 2, "numba.cuda"),
        ("try:\n import numba\n numba.config\nexcept ImportError: pass", 3, "numba.config"),
    ],
)
def test_a_name_that_the_runtime_lacks_is_found(source, line, name):
    assert uses(source) == [(line, name, False)]


@pytest.mark.parametrize(
    "source",
    [
        "try:\n import numba.cuda\n numba.cuda.jit\nexcept (OSError, ImportError): pass",
        "try:\n from numba import cuda\nexcept: pass\nelse: from numba import f8",
        "with contextlib.suppress(ModuleNotFoundError):\n from numba import cuda",
        "try:\n import numba; numba.cuda\nexcept AttributeError: pass",
    ],
)
def test_a_use_whose_error_is_caught_counts_as_handled(source):
    assert uses(source) == [(2, "numba.cuda", True)]


@pytest.mark.parametrize(
    "source",
    [
        "import numba\nnumba.njit, numba.prange, numba.TypingError, numba.__version__",
        "import numba as nb\ndef f(nb): return nb.size",
        "import numba as nb\ndef f(x):\n for nb in x: nb.size",
        "import numba as nb\n[nb.size for nb in ()]",
        "def f(): import numba as nb\nnb.size",
        "if TYPE_CHECKING:\n from numba import float64",
        "from __future__ import annotations\nimport numba\ndef f(x: numba.f8) -> numba.f8: pass",
    ],
)
def test_what_never_reaches_numba_is_no_use(source):
    assert uses(source) == []


def test_a_folder_has_its_modules_and_scripts_rewritten(tmp_path):
    files = {
        "a/b.py": "import numba",
        "a/plain.py": "import os",
        "a/template.py": "import numba {{",
        "a/notes.txt": "import numba",
        "a-1.data/scripts/tool": "#!python\nimport numba",
    }
    for name, text in files.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
    found = imports.rewrite_folder(tmp_path, "_rt")
    changed = {name for name, text in files.items() if (tmp_path / name).read_text() != text}
    assert changed == {*found.changed} == {"a/b.py", "a-1.data/scripts/tool"}
    assert found.unparsable == ["a/template.py"]
