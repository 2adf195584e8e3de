"""Finds the places where a module uses more of numba than a frozen package has."""

from __future__ import annotations

import ast
import re
from collections.abc import Iterable, Iterator
from typing import NamedTuple

#: All that the runtime's stand-in for numba has.
SUPPORTED = ("jit", "njit", "vectorize", "guvectorize", "prange", "TypingError", "__version__")

_TYPES = (
    r"types|typeof|void|none|boolean|bool_?|byte|double|optional"
    r"|u?int[\dpc_]*|(float|complex)[\d_]+|[biufc]\d+"
)
#: Each pattern is matched against a part of the dotted name. The first that matches gives the fix.
_FIXES = {
    _TYPES: 'write signatures as text, as in "float64(float64[:])", and use NumPy\'s types in '
    "a function's body.",
    r"\*": "import the names that the module uses, one by one.",
    "typed": "pass arrays, and build lists and dictionaries inside the compiled function.",
    "cuda": "write the kernels with `warmjit.gpu`.",
    "extending": "make the helper an ordinary jitted function.",
}
_GENERAL_FIX = "do without it, or import it in a `try` that handles ImportError."
_CATCH_ALL = {"Exception", "BaseException"}
_CATCH_IMPORT = {"ImportError", "ModuleNotFoundError", *_CATCH_ALL}
_CATCH_ATTRIBUTE = {"AttributeError", *_CATCH_ALL}
_FUNCTIONS = (ast.FunctionDef, ast.AsyncFunctionDef, ast.Lambda)
_COMPREHENSIONS = (ast.ListComp, ast.SetComp, ast.DictComp, ast.GeneratorExp)


class Use(NamedTuple):
    """One use of a name that a frozen package lacks."""

    filename: str
    line: int
    #: The dotted name, such as `numba.float64`.
    name: str
    #: Whether the module handles the error that this use raises.
    is_handled: bool

    @property
    def fix(self) -> str:
        """What the author can write in its place."""
        parts = self.name.split(".")[1:]
        fixes = (fix for key, fix in _FIXES.items() if any(re.fullmatch(key, p) for p in parts))
        return next(fixes, _GENERAL_FIX)


def find(tree: ast.Module, filename: str) -> list[Use]:
    """Return a module's unsupported uses of numba and llvmlite, in the order of its lines."""
    finder = _Finder(tree, filename)
    aliases = _aliases(_own_nodes(tree))
    for node in walk_running(tree):  # A function can import into the module's globals.
        if isinstance(node, _FUNCTIONS):
            own = [*_own_nodes(node)]
            declared = {name for each in own if isinstance(each, ast.Global) for name in each.names}
            aliases |= _aliases(own) & declared
    finder.visit(tree, aliases, set())
    return sorted({*finder.uses})


def walk_running(node: ast.AST) -> Iterator[ast.AST]:
    """Yield a node and all below it, except what only a type checker runs."""
    pending = [node]
    while pending:
        yield (node := pending.pop())
        pending += _children(node)


class _Finder:
    """Walks a module, and tracks which names are bound to numba and which errors are handled."""

    def __init__(self, tree: ast.Module, filename: str) -> None:
        self.filename = filename
        self.uses: list[Use] = []
        self.has_lazy_annotations = any(
            isinstance(node, ast.ImportFrom)
            and node.module == "__future__"
            and any(alias.name == "annotations" for alias in node.names)
            for node in tree.body
        )

    def visit(self, node: ast.AST, aliases: set[str], caught: set[str]) -> None:
        """Record the uses in `node`, where `aliases` mean numba and `caught` errors are handled."""
        if isinstance(node, ast.Import | ast.ImportFrom):
            for line, name in _unsupported_imports(node):
                self.uses.append(Use(self.filename, line, name, bool(caught & _CATCH_IMPORT)))
        elif isinstance(node, ast.Attribute) and isinstance(node.value, ast.Name):
            if node.value.id in aliases and node.attr not in SUPPORTED:
                is_handled = bool(caught & _CATCH_ATTRIBUTE)
                self.uses.append(Use(self.filename, node.lineno, f"numba.{node.attr}", is_handled))
        elif isinstance(node, ast.Try | ast.TryStar):
            handled = {name for handler in node.handlers for name in _names(handler.type)}
            is_left = self._visit_guarded(node.body, aliases, caught, handled)
            for child in [*node.handlers, *([] if is_left else node.orelse), *node.finalbody]:
                self.visit(child, aliases, caught)
        elif isinstance(node, ast.With) and (suppressed := _suppressed(node)):
            for item in node.items:
                self.visit(item, aliases, caught)
            self._visit_guarded(node.body, aliases, caught, suppressed)
        else:
            self._visit_children(node, aliases, caught)

    def _visit_guarded(
        self, body: list[ast.stmt], aliases: set[str], caught: set[str], handled: set[str]
    ) -> bool:
        """Visit a block that has handlers. Return whether a failing import always ends it early."""
        for statement in body:
            self.visit(statement, aliases, caught | handled)
            if handled & _CATCH_IMPORT and any(_unsupported_imports(statement)):
                return True
        return False

    def _visit_children(self, node: ast.AST, aliases: set[str], caught: set[str]) -> None:
        inner = aliases
        if isinstance(node, (*_FUNCTIONS, *_COMPREHENSIONS, ast.ClassDef)):
            own = [*_own_nodes(node)]
            inner = (aliases - _local_names(node, own)) | _aliases(own)
        scope = {*map(id, _scope(node))}
        annotation = getattr(node, "annotation", None) or getattr(node, "returns", None)
        for child in _children(node):
            if child is annotation and self.has_lazy_annotations:
                continue
            if id(child) not in scope:
                self.visit(child, aliases, caught)
            else:  # A function's body runs later, outside any `try` around its definition.
                self.visit(child, inner, set() if isinstance(node, _FUNCTIONS) else caught)


def _unsupported_imports(node: ast.AST) -> Iterator[tuple[int, str]]:
    """Yield the line and the dotted name of each thing that an import asks for in vain."""
    if isinstance(node, ast.Import):
        prefix, allowed = "", ["numba"]
    elif isinstance(node, ast.ImportFrom) and not node.level:
        prefix, allowed = f"{node.module}.", [f"numba.{name}" for name in SUPPORTED]
    else:
        return
    for alias in node.names:
        name = prefix + alias.name
        if name.partition(".")[0] in ("numba", "llvmlite") and name not in allowed:
            yield alias.lineno, name


def _children(node: ast.AST) -> list[ast.AST]:
    if isinstance(node, ast.If) and _names(node.test) == {"TYPE_CHECKING"}:
        return [*node.orelse]
    return [*ast.iter_child_nodes(node)]


def _scope(node: ast.AST) -> list[ast.AST]:
    """Return the children of a node that run in a scope of its own."""
    if isinstance(node, ast.Lambda):
        return [node.body]
    if isinstance(node, ast.Module | ast.ClassDef | ast.FunctionDef | ast.AsyncFunctionDef):
        return [*node.body]
    return _children(node) if isinstance(node, _COMPREHENSIONS) else []


def _own_nodes(node: ast.AST) -> Iterator[ast.AST]:
    """Yield the nodes of the scope that `node` opens, without those of the scopes within it."""
    pending = _scope(node)
    while pending:
        yield (each := pending.pop())
        if not _scope(each):
            pending += _children(each)


def _aliases(nodes: Iterable[ast.AST]) -> set[str]:
    """Return the names that these nodes bind to the module numba."""
    return {
        alias.asname or "numba"
        for node in nodes
        if isinstance(node, ast.Import)
        for alias in node.names
        if alias.name == "numba" or (alias.name.startswith("numba.") and not alias.asname)
    }


def _local_names(scope: ast.AST, own: list[ast.AST]) -> set[str]:
    """Return the variables of a scope. Those of a class do not count: its methods skip them."""
    if isinstance(scope, ast.ClassDef):
        return set()
    names = {n.id for n in own if isinstance(n, ast.Name) and isinstance(n.ctx, ast.Store)}
    names |= {n.asname or n.name for n in own if isinstance(n, ast.alias)}
    if isinstance(scope, _FUNCTIONS):
        names |= {n.arg for n in ast.iter_child_nodes(scope.args) if isinstance(n, ast.arg)}
    return names - {name for n in own if isinstance(n, ast.Global) for name in n.names}


def _suppressed(node: ast.With) -> set[str]:
    """Return the names of the errors that `contextlib.suppress` handles in a `with` statement."""
    calls = (item.context_expr for item in node.items)
    return {
        name
        for call in calls
        if isinstance(call, ast.Call) and _names(call.func) == {"suppress"}
        for argument in call.args
        for name in _names(argument)
    }


def _names(node: ast.expr | None) -> set[str]:
    """Return the unqualified names in a name or a tuple. None stands for a bare `except`."""
    if node is None:
        return {"BaseException"}
    if isinstance(node, ast.Tuple):
        return {name for each in node.elts for name in _names(each)}
    if isinstance(node, ast.Attribute):
        return {node.attr}
    return {node.id} if isinstance(node, ast.Name) else set()
