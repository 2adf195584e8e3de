"""Reads warmjit's own source, for the tests of its structure."""

import ast
import functools
from typing import NamedTuple

from support.project import ROOT

#: Functions whose first argument is the name of a module to import.
IMPORTERS = ("import_module", "import_whole", "__import__")


class Import(NamedTuple):
    importer: str
    imported: str
    #: Whether it stands under `if TYPE_CHECKING`, and so never runs.
    is_for_types: bool


@functools.cache
def modules():
    """The syntax tree of each module, by its name."""
    trees = {}
    for path in sorted((ROOT / "warmjit").rglob("*.py")):
        name = ".".join(path.relative_to(ROOT).with_suffix("").parts).removesuffix(".__init__")
        trees[name] = ast.parse(path.read_text())
    return trees


@functools.cache
def imports():
    """Every import, also those inside functions and those that name a module as text."""
    return [
        Import(name, imported, is_for_types)
        for name, tree in modules().items()
        for imported, is_for_types in _imports_in(tree, is_for_types=False)
        if imported != name
    ]


def _imports_in(node, is_for_types):
    match node:
        case ast.Import(names):
            yield from ((each.name, is_for_types) for each in names)
        case ast.ImportFrom(module, names):
            for each in names:
                submodule = f"{module}.{each.name}"
                yield submodule if submodule in modules() else module, is_for_types
        case ast.Call(function, [ast.Constant(str(name)), *_]):
            if ast.unparse(function).endswith(IMPORTERS):
                yield name, is_for_types
    is_guard = isinstance(node, ast.If) and ast.unparse(node.test) == "TYPE_CHECKING"
    for child in ast.iter_child_nodes(node):
        yield from _imports_in(child, is_for_types or (is_guard and child in node.body))


def definitions():
    """Each class, module-level function and method, as its qualified name and its node."""

    def within(prefix, body):
        for node in body:
            if isinstance(node, ast.ClassDef | ast.FunctionDef):
                yield f"{prefix}.{node.name}", node
            if isinstance(node, ast.ClassDef):
                yield from within(f"{prefix}.{node.name}", node.body)
            elif isinstance(node, ast.If):
                yield from within(prefix, node.body + node.orelse)

    for name, tree in modules().items():
        yield from within(name, tree.body)
