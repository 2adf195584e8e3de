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
from warmjit._specialize.abstract_values import Env
from warmjit._specialize.calls import is_prange
from warmjit._specialize.state import Node, PassState, copy_with, locate

_FUNCTIONS = (ast.FunctionDef, ast.Lambda)


def can_vary(value: Any) -> bool:
    """Whether the type of `value` has other values too. That of a function or None has not."""
    return type_of(value) not in (None, NONE)


def assign_at_join(
    state: PassState, names: Collection[str], env: Env | None, at: ast.stmt
) -> list[ast.stmt]:
    """Assignments that make variables of those `names` that hold a written constant.

    They belong where paths meet in the generic function, but no longer do after pruning or
    unrolling. numba would otherwise follow the one remaining path back to the constant.
    """
    assignments: list[ast.stmt] = []
    if state.kernel or env is None:
        return assignments
    for name in sorted((env.keys() & names) - state.always_dynamic):
        abstract = env[name]
        if not abstract.is_static or abstract.specialized or not can_vary(abstract.value):
            continue
        if name in _captured(state.definition):
            state.joined_captures.add(name)  # numba lets no closure escape with a rebound variable.
        else:
            value = state.lift(abstract.value, at, name).node
            assignments.append(locate(ast.Assign([ast.Name(name, ast.Store())], value), at))
    state.join_assignments.update(assignments)
    return assignments


def _captured(definition: ast.FunctionDef) -> set[str]:
    if not scopes.contains(definition.body, *_FUNCTIONS):
        return set()
    return scopes.loads(n for n in scopes.walk_scope(definition.body) if isinstance(n, _FUNCTIONS))


def without_join_assignments(state: PassState, node: Node) -> Node:
    """`node` without the statements from `merges`. Its expressions stay the same objects."""
    blocks = {}
    for name in ("body", "orelse", "handlers"):
        if block := getattr(node, name, None):
            kept = [
                without_join_assignments(state, part)
                for part in block
                if part not in state.join_assignments
            ]
            blocks[name] = kept or ([locate(ast.Pass(), node)] if name == "body" else [])
    return copy_with(node, **blocks) if blocks else node


class _Region(NamedTuple):
    """What holds for a part of the source."""

    #: The names that stand for a constant, where the source was left as written.
    names: set[str]
    #: Whether equal sizes are read from one variable. numba fuses parallel loops only if it sees
    #: that they are of one length, but inside such a loop LLVM would lose sight of the value.
    shares_sizes: bool


def for_numba(state: PassState, tree: ast.FunctionDef) -> ast.FunctionDef:
    """`tree`, with `as_variable` around each specialized constant."""
    if state.stats.pruned and _count_returns(tree) < _count_returns(state.definition):
        # The results that remain would be literals to a caller, where the generic ones are not.
        state.specialized_nodes.update(_returned_constants(state, tree))
    names = {
        name for name in state.constants if name in state.bound and can_vary(state.bound[name])
    }
    region = _Region(names, shares_sizes=state.is_parallel)
    wrapper = _VariableWrapper(state)
    body = [wrapper.visit(statement, region) for statement in tree.body]
    return copy_with(tree, body=[*wrapper.shared.values(), *body])


class _VariableWrapper:
    """Copies source, and adds the calls of `as_variable`."""

    def __init__(self, state: PassState) -> None:
        self._cx = state
        #: The assignment of each shared variable, by its name.
        self.shared: dict[str, ast.stmt] = {}

    def visit(self, node: ast.AST, region: _Region) -> ast.AST:
        """The copy of `node`."""
        state = self._cx
        match node:
            case ast.expr() if node in state.specialized_nodes:
                return self._variable(node, state.values[node], region)
            case ast.Name(ctx=ast.Load()) if node.id in region.names and node not in state.values:
                return self._call(node)
            case ast.Call() if state.values.get(node.func) is at_run_time:
                return node
            case ast.Name() | ast.withitem() | ast.pattern():
                return node  # The last two can hold only constants.
            case ast.While() if (
                node.test in state.specialized_nodes
            ):  # It is endless, and numba must see that.
                return copy_with(self._copy(node, region), test=node.test)
            case ast.For(iter=ast.Call(func=callee)) if is_prange(state.values.get(callee)):
                inside = self._copy(node, region._replace(shares_sizes=False))
                return copy_with(inside, iter=self.visit(node.iter, region))
            case ast.FunctionDef() | ast.Lambda():
                body = node.body if isinstance(node.body, list) else [node.body]
                own = {arg.arg for arg in scopes.walk([node.args]) if isinstance(arg, ast.arg)}
                names = (region.names | state.joined_captures) - own - scopes.stores(body)
                return copy_with(
                    self._copy(node, _Region(names, shares_sizes=False)), args=node.args
                )
            case ast.ListComp() | ast.SetComp() | ast.DictComp() | ast.GeneratorExp():
                targets = scopes.stores(each.target for each in node.generators)
                region = _Region(region.names - targets, shares_sizes=False)
        return self._copy(node, region)

    def _copy(self, node: Node, region: _Region) -> Node:
        fields: dict[str, object] = {}
        for name, child in ast.iter_fields(node):
            if isinstance(child, list):
                fields[name] = [
                    self.visit(c, region) if isinstance(c, ast.AST) else c for c in child
                ]
            elif isinstance(child, ast.AST) and child._fields:
                fields[name] = self.visit(child, region)
        return copy_with(node, **fields)

    def _variable(self, node: ast.expr, value: Any, region: _Region) -> ast.expr:
        """What numba gets for `node`, which has the constant `value`."""
        if region.shares_sizes and isinstance(node, ast.Tuple):
            items = zip(node.elts, value, strict=True)
            if value and all(type(item) is int for item in value):  # It may be a shape.
                return copy_with(node, elts=[self._variable(*pair, region) for pair in items])
        if (
            region.shares_sizes
            and type(value) is int
            and value >= 0
            and isinstance(node, ast.Constant)
        ):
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


def _returned_constants(state: PassState, tree: ast.FunctionDef) -> list[ast.expr]:
    results = [n.value for n in scopes.walk_scope(tree.body) if isinstance(n, ast.Return)]
    for result in results:
        if isinstance(result, ast.Tuple):
            results += result.elts
    return [result for result in results if result is not None and result in state.values]
