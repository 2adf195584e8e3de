"""Writes specialized constants so that numba takes them for variables.

numba gives a literal other types and other code than a variable, and the two do not always agree:
under `parallel=True`, `x[-8:]` is not `x[-n:]`. So in the source that numba compiles, each value
that only the specialization makes constant goes through `as_variable`. The source that people read
leaves these calls out.
"""

from __future__ import annotations

import ast
from collections.abc import Collection
from typing import Any, NamedTuple

from warmjit._program.types.model import NONE, type_of
from warmjit._program.vocabulary import AS_VARIABLE, as_variable, at_run_time
from warmjit._specialize import scopes
from warmjit._specialize.calls import is_prange
from warmjit._specialize.context import Context, Node, edit, locate
from warmjit._specialize.facts import Env

_FUNCTIONS = (ast.FunctionDef, ast.Lambda)


def can_vary(value: Any) -> bool:
    """Whether the type of `value` has other values too. That of a function or None has not."""
    return type_of(value) not in (None, NONE)


def merges(cx: Context, names: Collection[str], env: Env | None, at: ast.stmt) -> list[ast.stmt]:
    """Assignments that make variables of those `names` that hold a written constant.

    They belong where paths meet in the generic function, but no longer do after pruning or
    unrolling. numba would otherwise follow the one remaining path back to the constant.
    """
    assignments: list[ast.stmt] = []
    if cx.kernel or env is None:
        return assignments
    for name in sorted((env.keys() & names) - cx.pinned):
        fact = env[name]
        if not fact.known or fact.derived or not can_vary(fact.value):
            continue
        if name in _captured(cx.definition):
            cx.merged_captures.add(name)  # numba lets no closure escape with a rebound variable.
        else:
            value = cx.constant(fact.value, at, name).node
            assignments.append(locate(ast.Assign([ast.Name(name, ast.Store())], value), at))
    cx.merges.update(assignments)
    return assignments


def _captured(definition: ast.FunctionDef) -> set[str]:
    if not scopes.contains(definition.body, *_FUNCTIONS):
        return set()
    return scopes.loads(n for n in scopes.walk_scope(definition.body) if isinstance(n, _FUNCTIONS))


def without_merges(cx: Context, node: Node) -> Node:
    """`node` without the statements from `merges`. Its expressions stay the same objects."""
    blocks = {}
    for name in ("body", "orelse", "handlers"):
        if block := getattr(node, name, None):
            kept = [without_merges(cx, part) for part in block if part not in cx.merges]
            blocks[name] = kept or ([locate(ast.Pass(), node)] if name == "body" else [])
    return edit(node, **blocks) if blocks else node


class _Place(NamedTuple):
    """What holds for a part of the source."""

    #: The names that stand for a constant, where the source was left as written.
    names: set[str]
    #: Whether equal sizes are read from one variable. numba fuses parallel loops only if it sees
    #: that they are of one length, but inside such a loop LLVM would lose sight of the value.
    shares: bool


def for_numba(cx: Context, tree: ast.FunctionDef) -> ast.FunctionDef:
    """`tree`, with `as_variable` around each specialized constant."""
    if cx.ledger.pruned and _count_returns(tree) < _count_returns(cx.definition):
        # The results that remain would be literals to a caller, where the generic ones are not.
        cx.derived.update(_returned_constants(cx, tree))
    names = {name for name in cx.constants if name in cx.bound and can_vary(cx.bound[name])}
    place = _Place(names, shares=cx.is_parallel)
    writer = _Writer(cx)
    body = [writer.visit(statement, place) for statement in tree.body]
    return edit(tree, body=[*writer.shared.values(), *body])


class _Writer:
    """Copies source, and adds the calls of `as_variable`."""

    def __init__(self, cx: Context) -> None:
        self._cx = cx
        #: The assignment of each shared variable, by its name.
        self.shared: dict[str, ast.stmt] = {}

    def visit(self, node: ast.AST, place: _Place) -> ast.AST:
        """The copy of `node`."""
        cx = self._cx
        match node:
            case ast.expr() if node in cx.derived:
                return self._variable(node, cx.values[node], place)
            case ast.Name(ctx=ast.Load()) if node.id in place.names and node not in cx.values:
                return self._call(node)
            case ast.Call() if cx.values.get(node.func) is at_run_time:
                return node
            case ast.Name() | ast.withitem() | ast.pattern():
                return node  # The last two can hold only constants.
            case ast.While() if node.test in cx.derived:  # It is endless, and numba must see that.
                return edit(self._copy(node, place), test=node.test)
            case ast.For(iter=ast.Call(func=callee)) if is_prange(cx.values.get(callee)):
                inside = self._copy(node, place._replace(shares=False))
                return edit(inside, iter=self.visit(node.iter, place))
            case ast.FunctionDef() | ast.Lambda():
                body = node.body if isinstance(node.body, list) else [node.body]
                own = {arg.arg for arg in scopes.walk([node.args]) if isinstance(arg, ast.arg)}
                names = (place.names | cx.merged_captures) - own - scopes.stores(body)
                return edit(self._copy(node, _Place(names, shares=False)), args=node.args)
            case ast.ListComp() | ast.SetComp() | ast.DictComp() | ast.GeneratorExp():
                targets = scopes.stores(each.target for each in node.generators)
                place = _Place(place.names - targets, shares=False)
        return self._copy(node, place)

    def _copy(self, node: Node, place: _Place) -> Node:
        fields: dict[str, object] = {}
        for name, child in ast.iter_fields(node):
            if isinstance(child, list):
                fields[name] = [
                    self.visit(c, place) if isinstance(c, ast.AST) else c for c in child
                ]
            elif isinstance(child, ast.AST) and child._fields:
                fields[name] = self.visit(child, place)
        return edit(node, **fields)

    def _variable(self, node: ast.expr, value: Any, place: _Place) -> ast.expr:
        """What numba gets for `node`, which has the constant `value`."""
        if place.shares and isinstance(node, ast.Tuple):
            items = zip(node.elts, value, strict=True)
            if value and all(type(item) is int for item in value):  # It may be a shape.
                return edit(node, elts=[self._variable(*pair, place) for pair in items])
        if place.shares and type(value) is int and value >= 0 and isinstance(node, ast.Constant):
            name = f"{AS_VARIABLE}_{value}"
            assignment = ast.Assign([ast.Name(name, ast.Store())], self._call(node))
            self.shared.setdefault(name, locate(assignment, node))
            return locate(ast.Name(name, ast.Load()), node)
        return self._call(node) if can_vary(value) else node

    def _call(self, node: ast.expr) -> ast.expr:
        self._cx.bound[AS_VARIABLE] = as_variable
        return locate(ast.Call(ast.Name(AS_VARIABLE, ast.Load()), [node], []), node)


def _count_returns(function: ast.FunctionDef) -> int:
    return sum(isinstance(node, ast.Return) for node in scopes.walk_scope(function.body))


def _returned_constants(cx: Context, tree: ast.FunctionDef) -> list[ast.expr]:
    results = [n.value for n in scopes.walk_scope(tree.body) if isinstance(n, ast.Return)]
    for result in results:
        if isinstance(result, ast.Tuple):
            results += result.elts
    return [result for result in results if result is not None and result in cx.values]
