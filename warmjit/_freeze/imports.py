"""Rewrites a wheel's imports of warmjit and numba, so that they import its runtime."""

from __future__ import annotations

import ast
import itertools
import re
import tokenize
import warnings
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from warmjit._freeze import numba_uses
from warmjit._freeze.numba_uses import Use

_MENTION = re.compile(rb"numba|warmjit|llvmlite")
_FIRST_NAME = re.compile(rb"(?:from[\s\\]+)?([^\s\\.,;#]+)")


class Rewritten(NamedTuple):
    """What `rewrite_folder` found. Paths are relative to the folder."""

    #: The files that import warmjit or numba.
    changed: list[str]
    #: The uses of numba that the runtime cannot serve.
    unsupported: list[Use]
    #: The files that mention warmjit or numba but are not valid Python. They are left as they are.
    unparsable: list[str]


def rewrite_folder(folder: Path, runtime_name: str) -> Rewritten:
    """Rewrite the modules and the Python scripts of an unpacked wheel, in place."""
    found = Rewritten([], [], [])
    scripts = (p for p in folder.glob("*.data/scripts/*") if p.is_file() and _is_python_script(p))
    for path in sorted({*folder.rglob("*.py"), *scripts}):
        if not path.is_file() or not _MENTION.search(source := path.read_bytes()):
            continue
        name = path.relative_to(folder).as_posix()
        try:
            rewritten, uses = rewrite(source, name, runtime_name)
        except (SyntaxError, ValueError):
            found.unparsable.append(name)
            continue
        found.unsupported.extend(uses)
        if rewritten != source:
            path.write_bytes(rewritten)
            found.changed.append(name)
    return found


def rewrite(source: bytes, filename: str, runtime_name: str) -> tuple[bytes, list[Use]]:
    """Return a module's rewritten source, and its uses of numba that the runtime cannot serve.

    Each import binds the same names as before. Line numbers, line endings and the encoding stay.
    """
    encoding, _ = tokenize.detect_encoding(iter(source.splitlines(keepends=True)).__next__)
    text = source.decode(encoding)
    with warnings.catch_warnings(action="ignore"):  # Such as those about invalid escapes.
        tree = ast.parse(text, filename)
    data = text.encode()  # The columns of nodes count UTF-8 bytes.
    edits = sorted(_edits(tree, data, runtime_name), reverse=True)
    for start, end, replacement in edits:
        data = data[:start] + replacement.encode() + data[end:]
    return data.decode().encode(encoding) if edits else source, numba_uses.find(tree, filename)


def _edits(tree: ast.Module, data: bytes, runtime_name: str) -> Iterator[tuple[int, int, str]]:
    """Yield the start, the end and the new text of each range of `data` that must change."""
    starts = [0, 0, *itertools.accumulate(map(len, data.splitlines(keepends=True)))]
    new_names = {"warmjit": runtime_name, "numba": f"{runtime_name}.numba"}

    def first_name(node: ast.alias | ast.ImportFrom) -> tuple[int, int]:
        """Return the range of the top-level package's name."""
        found = _FIRST_NAME.match(data, starts[node.lineno] + node.col_offset)
        assert found
        return found.span(1)

    for node in numba_uses.walk_running(tree):
        if isinstance(node, ast.ImportFrom) and not node.level:
            if new := new_names.get((node.module or "").partition(".")[0]):
                yield *first_name(node), new
        elif isinstance(node, ast.Import):
            for alias in node.names:
                top, dot, _ = alias.name.partition(".")
                if not (new := new_names.get(top)):
                    continue
                yield *first_name(alias), new
                if not alias.asname:
                    # `import a.b` loads `a.b` but binds `a`, which takes a second clause.
                    end = starts[alias.end_lineno or 0] + (alias.end_col_offset or 0)
                    yield end, end, f" as {top}, {new} as {top}" if dot else f" as {top}"


def _is_python_script(path: Path) -> bool:
    return path.read_bytes().startswith(b"#!python")
