"""Rewrites residual code so that numba takes specialized constants for variables.

numba gives a literal different types and different code than a variable, and the two do not always
agree: under `parallel=True`, `x[-8:]` is not `x[-n:]`. So in the source that numba compiles, each
specialized value goes through `as_variable`. The source that users see leaves these calls out.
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
    """Whether the type of `value` has other values too. The type of a function or None has not."""
    return type_of(value) not in (None, NONE)


def assign_at_join(
    state: PassState, names: Collection[str], env: Env | None, at: ast.stmt
) -> list[ast.stmt]:
    """Return assignments that make variables of those `names` that hold a literal or a global.

    The assignments go where the unspecialized function has a join that pruning or unrolling has
    removed. Without them, numba would follow the one remaining path back to the constant.
    """
    assignments: list[ast.stmt] = []
    if state.kernel or env is None:
        return assignments
    for name in sorted((env.keys() & names) - state.always_dynamic):
        abstract = env[name]
        if not abstract.is_static or abstract.specialized or not can_vary(abstract.value):
            continue
        if name in _captured(state.definition):
            # numba does not let a closure escape if a variable that it captures is assigned again.
            state.joined_captures.add(name)
        else:
            value = state.lift(abstract.value, at, name).node
            assignments.append(locate(ast.Assign([ast.Name(name, ast.Store())], value), at))
    state.join_assignments.update(assignments)
    return assignments


def _captured(definition: ast.FunctionDef) -> set[str]:
    """Return the names that the inner functions of `definition` read."""
    if not scopes.contains(definition.body, *_FUNCTIONS):
        return set()
    return scopes.loads(n for n in scopes.walk_scope(definition.body) if isinstance(n, _FUNCTIONS))


def without_join_assignments(state: PassState, node: Node) -> Node:
    """Return `node` without the statements from `assign_at_join`.

    Its expressions stay the same objects, so they can still be looked up in `PassState.values`.
    """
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


class _WrappingRules(NamedTuple):
    """How constants are treated in one part of the function."""

    #: The names that stand for a specialized constant in code that was left as written.
    names: set[str]
    #: Whether equal sizes are read from one shared variable. numba fuses parallel loops only if it
    #: sees that they have the same length. Inside such a loop, sharing would hide the value from
    #: LLVM.
    shares_sizes: bool


def for_numba(state: PassState, tree: ast.FunctionDef) -> ast.FunctionDef:
    """Return a copy of `tree` with `as_variable` around each specialized constant."""
    if state.stats.pruned and _count_returns(tree) < _count_returns(state.definition):
        # With some returns pruned, a caller would see the remaining results as literals. It does
        # not see those of the unspecialized function so.
        state.specialized_nodes.update(_returned_constants(state, tree))
    names = {
        name for name in state.constants if name in state.bound and can_vary(state.bound[name])
    }
    rules = _WrappingRules(names, shares_sizes=state.is_parallel)
    wrapper = _VariableWrapper(state)
    body = [wrapper.visit(statement, rules) for statement in tree.body]
    return copy_with(tree, body=[*wrapper.shared.values(), *body])


class _VariableWrapper:
    """Copies a syntax tree, and adds the calls of `as_variable`."""

    def __init__(self, state: PassState) -> None:
        self._cx = state
        #: The assignment of each shared variable, by its name.
        self.shared: dict[str, ast.stmt] = {}

    def visit(self, node: ast.AST, rules: _WrappingRules) -> ast.AST:
        """Return `node` with its specialized constants wrapped."""
        state = self._cx
        match node:
            case ast.expr() if node in state.specialized_nodes:
                return self._variable(node, state.values[node], rules)
            case ast.Name(ctx=ast.Load()) if node.id in rules.names and node not in state.values:
                return self._call(node)
            case ast.Call() if state.values.get(node.func) is at_run_time:
                return node
            case ast.Name() | ast.withitem() | ast.pattern():
                return node  # A `with` item or a pattern can hold only constants.
            case ast.While() if node.test in state.specialized_nodes:
                # The loop is endless, and numba must see that.
                return copy_with(self._copy(node, rules), test=node.test)
            case ast.For(iter=ast.Call(func=callee)) if is_prange(state.values.get(callee)):
                inside = self._copy(node, rules._replace(shares_sizes=False))
                return copy_with(inside, iter=self.visit(node.iter, rules))
            case ast.FunctionDef() | ast.Lambda():
                body = node.body if isinstance(node.body, list) else [node.body]
                own = {arg.arg for arg in scopes.walk([node.args]) if isinstance(arg, ast.arg)}
                names = (rules.names | state.joined_captures) - own - scopes.stores(body)
                inner = _WrappingRules(names, shares_sizes=False)
                return copy_with(self._copy(node, inner), args=node.args)
            case ast.ListComp() | ast.SetComp() | ast.DictComp() | ast.GeneratorExp():
                targets = scopes.stores(each.target for each in node.generators)
                rules = _WrappingRules(rules.names - targets, shares_sizes=False)
        return self._copy(node, rules)

    def _copy(self, node: Node, rules: _WrappingRules) -> Node:
        fields: dict[str, object] = {}
        for name, child in ast.iter_fields(node):
            if isinstance(child, list):
                fields[name] = [
                    self.visit(c, rules) if isinstance(c, ast.AST) else c for c in child
                ]
            elif isinstance(child, ast.AST) and child._fields:
                fields[name] = self.visit(child, rules)
        return copy_with(node, **fields)

    def _variable(self, node: ast.expr, value: Any, rules: _WrappingRules) -> ast.expr:
        """Return the expression that numba gets for `node`, whose static value is `value`."""
        if rules.shares_sizes and isinstance(node, ast.Tuple):
            items = zip(node.elts, value, strict=True)
            if value and all(type(item) is int for item in value):  # The tuple may be a shape.
                return copy_with(node, elts=[self._variable(*pair, rules) for pair in items])
        if (
            rules.shares_sizes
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
