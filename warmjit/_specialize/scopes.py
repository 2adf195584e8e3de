"""Static analysis of a syntax tree: the names that it reads and assigns, its size, and liveness."""

from __future__ import annotations

import ast
import functools
from collections.abc import Iterable
from weakref import WeakKeyDictionary

COMPREHENSIONS = (ast.ListComp, ast.SetComp, ast.DictComp, ast.GeneratorExp)
_DEFINITIONS = (ast.FunctionDef, ast.AsyncFunctionDef, ast.ClassDef)
_ADDING_METHODS = ("append", "extend", "insert", "add", "update", "setdefault")
_SCOPES = (*_DEFINITIONS, ast.Lambda, *COMPREHENSIONS)
_BINDING_A_NAME = (*_DEFINITIONS, ast.ExceptHandler, ast.MatchAs, ast.MatchStar)
_AFFECTING_NAMES = (
    *_SCOPES, *_BINDING_A_NAME, ast.Subscript, ast.Attribute, ast.AugAssign, ast.NamedExpr,
    ast.Nonlocal, ast.Global, ast.alias,
)  # fmt: skip


class _NodeSummary:
    """The results of every analysis in this module, for some nodes and their descendants."""

    def __init__(self, nodes: Iterable[ast.AST]) -> None:
        self.size = 0
        self.loop_depth = 0
        self.loads: set[str] = set()
        self.fills: set[str] = set()
        self.rebindable: set[str] = set()
        # `stores` and `kinds` leave out the contents of inner functions and comprehensions.
        self.stores: set[str] = set()
        self.kinds: set[type] = set()
        for node in nodes:
            self._add(node, True)

    def _add(self, node: ast.AST, in_scope: bool) -> None:
        if not isinstance(node, ast.stmt):
            self._read(node, in_scope)
            return
        other = _SUMMARIES.get(node)
        if other is None:
            other = _SUMMARIES[node] = _NodeSummary(())
            other._read(node, True)
            if isinstance(node, (ast.For, ast.While)):
                other.loop_depth += 1
        self.size += other.size
        self.loop_depth = max(self.loop_depth, other.loop_depth)
        self.loads |= other.loads
        self.fills |= other.fills
        self.rebindable |= other.rebindable
        if in_scope:
            self.stores |= other.stores
            self.kinds |= other.kinds

    def _read(self, node: ast.AST, in_scope: bool) -> None:
        if isinstance(node, (ast.stmt, ast.expr)):
            self.size += 1
        if in_scope:
            self.kinds.add(type(node))
        if isinstance(node, ast.Name):
            if not isinstance(node.ctx, ast.Store):
                self.loads.add(node.id)
            if in_scope and not isinstance(node.ctx, ast.Load):
                self.stores.add(node.id)
            return
        if isinstance(node, _AFFECTING_NAMES):
            self._read_names(node, in_scope)
            in_scope = in_scope and not isinstance(node, _SCOPES)
        for child in children(node):
            self._add(child, in_scope)

    def _read_names(self, node: ast.AST, in_scope: bool) -> None:
        match node:
            case ast.Subscript(value=ast.Name(id=name), ctx=ast.Store()):
                self.fills.add(name)
            case ast.Attribute(value=ast.Name(id=name)) if node.attr in _ADDING_METHODS:
                self.fills.add(name)
            case ast.AugAssign(target=ast.Name(id=name)):
                self.loads.add(name)
            case ast.NamedExpr():
                self.rebindable.add(node.target.id)
            case ast.Nonlocal() | ast.Global():
                self.rebindable.update(node.names)
            case ast.alias() if in_scope:
                self.stores.add(node.asname or node.name.partition(".")[0])
        if in_scope and isinstance(node, _BINDING_A_NAME) and node.name:
            self.stores.add(node.name)


# Summaries are cached because statements never change, and the same ones are analyzed many times.
_SUMMARIES: WeakKeyDictionary[ast.AST, _NodeSummary] = WeakKeyDictionary()


def children(node: ast.AST) -> list[ast.AST]:
    """Return the children of `node`, without its `op` and `ctx`.

    This is several times faster than `ast.iter_child_nodes`.
    """
    found = []
    for name in node._fields:
        value = getattr(node, name, None)
        if type(value) is list:
            found += [item for item in value if isinstance(item, ast.AST)]
        elif isinstance(value, ast.AST) and name != "ctx" and name != "op":
            found.append(value)
    return found


def walk(nodes: Iterable[ast.AST]) -> list[ast.AST]:
    """Return `nodes` and all their descendants, breadth first."""
    found = list(nodes)
    for node in found:
        found += children(node)
    return found


def walk_scope(nodes: Iterable[ast.AST]) -> list[ast.AST]:
    """Return what `walk` does, without the contents of inner functions and comprehensions."""
    found = list(nodes)
    for node in found:
        if not isinstance(node, _SCOPES):
            found += children(node)
    return found


def size(nodes: Iterable[ast.AST]) -> int:
    """Return the number of statements and expressions in `nodes`."""
    return _NodeSummary(nodes).size


def loop_depth(nodes: Iterable[ast.AST]) -> int:
    """Return the depth of the deepest nest of loops in `nodes`."""
    return _NodeSummary(nodes).loop_depth


def loads(nodes: Iterable[ast.AST]) -> set[str]:
    """Return the names that `nodes` read, in inner scopes too."""
    return _NodeSummary(nodes).loads


def stores(nodes: Iterable[ast.AST]) -> set[str]:
    """Return the names that `nodes` assign or delete in their own scope."""
    return _NodeSummary(nodes).stores


def fills(nodes: Iterable[ast.AST]) -> set[str]:
    """Return the containers that `nodes` add items to, from which numba could infer their type."""
    return _NodeSummary(nodes).fills


def empty_containers(nodes: Iterable[ast.AST]) -> set[str]:
    """Return the names that are assigned `[]`, `{}` or a call with no arguments, like `List()`."""
    names = set()
    for node in walk(nodes):
        match node:
            case ast.Assign(value=ast.List(elts=[]) | ast.Dict(keys=[]) | ast.Call(args=[])):
                names |= stores(node.targets)
    return names


def rebindable(body: list[ast.stmt]) -> set[str]:
    """Return the names that can be assigned in mid-expression, or by an inner function."""
    return _NodeSummary(body).rebindable


def contains(nodes: Iterable[ast.AST], *kinds: type[ast.AST]) -> bool:
    """Whether `nodes` have a node of one of these `kinds` in their own scope."""
    return not _NodeSummary(nodes).kinds.isdisjoint(kinds)


class DefinitionNames:
    """What is true of the names in a definition, whatever its constants are."""

    def __init__(self, definition: ast.FunctionDef) -> None:
        nodes, body = walk([definition]), definition.body
        found = (getattr(node, field, None) for node in nodes for field in ("id", "arg", "name"))
        #: Every identifier in the definition. A new global must not take one of these.
        self.identifiers = {name for name in found if isinstance(name, str)}
        #: The names that are bound in the definition's own scope or in an inner one.
        self.bound = {node.arg for node in nodes if isinstance(node, ast.arg)} | {
            node.id
            for node in nodes
            if isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store)
        }
        declared = (n for n in walk_scope(body) if isinstance(n, (ast.Global, ast.Nonlocal)))
        #: The names that are declared `global` or `nonlocal`.
        self.outer = {name for node in declared for name in node.names}
        self.liveness = Liveness(body)


names_of = functools.lru_cache(maxsize=256)(DefinitionNames)


class Liveness:
    """A backward liveness analysis, which finds the live variables at the head of each loop."""

    def __init__(self, body: list[ast.stmt]) -> None:
        self._everything = loads(body)
        self._captured = loads(n for n in walk(body) if isinstance(n, (*_DEFINITIONS, ast.Lambda)))
        self._heads: dict[ast.stmt, set[str]] = {}
        #: What each loop's body reads before it assigns. This is cached because each pass over an
        #: outer loop needs it again.
        self._read_first: dict[ast.stmt, set[str]] = {}
        self._live(body, set(), set())

    def at_head(self, loop: ast.stmt) -> set[str]:
        """Return the names that may still be read once control is at the head of `loop`."""
        return self._heads.get(loop, self._everything) | self._captured

    def _live(self, block: list[ast.stmt], live: set[str], jump: set[str]) -> set[str]:
        """Return the names that are live before `block`.

        `live` has those that are live after it, and `jump` those that are live at the target of a
        `break` or `continue`.
        """
        for node in reversed(block):
            if isinstance(node, ast.If):
                branches = self._live(node.body, live, jump) | self._live(node.orelse, live, jump)
                live = branches | loads([node.test])
            elif isinstance(node, (ast.For, ast.While)):
                header = [node.test] if isinstance(node, ast.While) else [node.iter, node.target]
                if node not in self._read_first:
                    self._read_first[node] = self._live(node.body, set(), set())
                inside = self._read_first[node] - stores(header)
                live = live | self._live(node.orelse, live, jump) | inside | loads(header)
                self._heads[node] = live
                self._live(node.body, live, live)
            elif isinstance(node, ast.Assign):
                live = live - stores(node.targets) | loads([node])
            else:
                jumps = contains([node], ast.Break, ast.Continue)
                live = live | loads([node]) | (jump if jumps else set())
        return live
