"""Questions about which names a piece of source reads and binds."""

from __future__ import annotations

import ast
from collections.abc import Iterable, Iterator

COMPREHENSIONS = (ast.ListComp, ast.SetComp, ast.DictComp, ast.GeneratorExp)
_DEFINITIONS = (ast.FunctionDef, ast.AsyncFunctionDef, ast.ClassDef)
_ADDING = ("append", "extend", "insert", "add", "update", "setdefault")
_SCOPES = (*_DEFINITIONS, ast.Lambda, *COMPREHENSIONS)


def walk(nodes: Iterable[ast.AST]) -> Iterator[ast.AST]:
    for node in nodes:
        yield from ast.walk(node)


def walk_scope(nodes: Iterable[ast.AST]) -> Iterator[ast.AST]:
    """Like `walk`, but stays out of inner functions and comprehensions."""
    stack = list(nodes)
    while stack:
        node = stack.pop()
        yield node
        if not isinstance(node, _SCOPES):
            stack += ast.iter_child_nodes(node)


def size(nodes: Iterable[ast.AST]) -> int:
    return sum(isinstance(node, (ast.stmt, ast.expr)) for node in walk(nodes))


def loads(nodes: Iterable[ast.AST]) -> set[str]:
    names = set()
    for node in walk(nodes):
        if isinstance(node, ast.Name) and not isinstance(node.ctx, ast.Store):
            names.add(node.id)
        elif isinstance(node, ast.AugAssign) and isinstance(node.target, ast.Name):
            names.add(node.target.id)
    return names


def stores(nodes: Iterable[ast.AST]) -> set[str]:
    names = set()
    for node in walk_scope(nodes):
        if isinstance(node, ast.Name) and not isinstance(node.ctx, ast.Load):
            names.add(node.id)
        elif isinstance(node, (*_DEFINITIONS, ast.ExceptHandler, ast.MatchAs, ast.MatchStar)):
            names.add(node.name or "")
        elif isinstance(node, ast.alias):
            names.add(node.asname or node.name.partition(".")[0])
    return names - {""}


def fills(nodes: Iterable[ast.AST]) -> set[str]:
    """Names whose container gets an item here, from which numba could infer its type."""
    names = set()
    for node in walk(nodes):
        adds = isinstance(node, ast.Attribute) and node.attr in _ADDING
        sets = isinstance(node, ast.Subscript) and isinstance(node.ctx, ast.Store)
        if (adds or sets) and isinstance(owner := vars(node)["value"], ast.Name):
            names.add(owner.id)
    return names


def empty_containers(nodes: Iterable[ast.AST]) -> set[str]:
    """Names that are given `[]`, `{}` or what may be `List()`."""
    names = set()
    for node in walk(nodes):
        match node:
            case ast.Assign(value=ast.List(elts=[]) | ast.Dict(keys=[]) | ast.Call(args=[])):
                names |= stores(node.targets)
    return names


def unpredictable(body: list[ast.stmt]) -> set[str]:
    """Names that can be rebound in mid-expression, or by an inner function."""
    names = set()
    for node in walk(body):
        if isinstance(node, ast.NamedExpr):
            names.add(node.target.id)
        elif isinstance(node, (ast.Nonlocal, ast.Global)):
            names.update(node.names)
    return names


def identifiers(node: ast.AST) -> set[str]:
    fields = ("id", "arg", "name")
    found = (getattr(part, field, None) for part in ast.walk(node) for field in fields)
    return {name for name in found if isinstance(name, str)}


def contains(nodes: Iterable[ast.AST], *kinds: type[ast.AST]) -> bool:
    return any(isinstance(node, kinds) for node in walk_scope(nodes))


class Liveness:
    """Which names may be read again once control is at the head of a loop."""

    def __init__(self, body: list[ast.stmt]) -> None:
        self._everything = loads(body)
        self._captured = loads(n for n in walk(body) if isinstance(n, (*_DEFINITIONS, ast.Lambda)))
        self._heads: dict[ast.stmt, set[str]] = {}
        self._live(body, set(), set())

    def at_head(self, loop: ast.stmt) -> set[str]:
        return self._heads.get(loop, self._everything) | self._captured

    def _live(self, block: list[ast.stmt], live: set[str], jump: set[str]) -> set[str]:
        for node in reversed(block):
            if isinstance(node, ast.If):
                branches = self._live(node.body, live, jump) | self._live(node.orelse, live, jump)
                live = branches | loads([node.test])
            elif isinstance(node, (ast.For, ast.While)):
                header = [node.test] if isinstance(node, ast.While) else [node.iter, node.target]
                inside = self._live(node.body, set(), set()) - stores(header)
                live = live | self._live(node.orelse, live, jump) | inside | loads(header)
                self._heads[node] = live
                self._live(node.body, live, live)
            elif isinstance(node, ast.Assign):
                live = live - stores(node.targets) | loads([node])
            else:
                jumps = contains([node], ast.Break, ast.Continue)
                live = live | loads([node]) | (jump if jumps else set())
        return live
