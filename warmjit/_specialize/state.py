"""The state of one pass over one function, and how static values are lifted into residual code."""

from __future__ import annotations

import ast
import math
from collections.abc import Hashable, Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple, TypeVar

import numpy as np

from warmjit._program.constants import to_single
from warmjit._program.snapshot import Snapshot
from warmjit._program.types.model import Scalar, type_of
from warmjit._program.vocabulary import at_run_time
from warmjit._specialize import arithmetic, scopes
from warmjit._specialize.abstract_values import AbstractValue, Env, common_type, static

Node = TypeVar("Node", bound=ast.AST)

# Longer tuples and strings are given a global name, which keeps the residual code readable.
_MAX_LITERAL_ITEMS = 8
_MAX_LITERAL_TEXT = 80


class ResidualExpr(NamedTuple):
    """An expression of the residual code, together with its abstract value."""

    node: ast.expr
    abstract: AbstractValue


@dataclass
class PassStats:
    """Counts of what a pass has done so far.

    A trial evaluation of a loop is undone by restoring a copy. The first four counts appear in an
    entry's report.
    """

    folded: int = 0
    pruned: int = 0
    unrolled: int = 0
    carried: int = 0
    #: The joins at which types may differ. Pruning a path to such a join can narrow a type.
    mixed_joins: int = 0
    #: The expressions that compile only if unrolling makes a loop variable static.
    unroll_demands: int = 0
    #: The locals that are read at a point that no assignment reaches.
    unassigned: frozenset[str] = frozenset()


@dataclass
class PassState:
    """Everything that one pass over a function reads and records, except its environments."""

    snapshot: Snapshot
    definition: ast.FunctionDef
    #: The constants that this pass substitutes, by the text of their item in `specialize`.
    constants: Mapping[str, Any]
    #: Whether the function is compiled for a GPU.
    kernel: bool
    #: Whether Python floats are float32.
    single: bool
    #: A branch that assigns or adds items to one of these locals is not pruned. None forbids all
    #: pruning and unrolling.
    protected: frozenset[str] | None
    stats: PassStats = field(default_factory=PassStats)
    #: The globals that the residual code needs besides those of the snapshot.
    bound: dict[str, Any] = field(default_factory=dict)
    #: The value of each static expression in the residual code.
    values: dict[ast.expr, Any] = field(default_factory=dict)
    #: The expressions in `values` that are static only because of the specialization.
    specialized_nodes: set[ast.expr] = field(default_factory=set)
    #: The statements that `variables.assign_at_join` has added.
    join_assignments: set[ast.stmt] = field(default_factory=set)
    #: The variables that needed such a statement, but cannot be assigned because a closure reads
    #: them.
    joined_captures: set[str] = field(default_factory=set)
    #: The products that a kernel fuses with the sum around them.
    fused: set[ast.expr] = field(default_factory=set)
    #: The reads of static variables in which numba sees no constant.
    computed_nodes: set[ast.expr] = field(default_factory=set)
    #: For each array that a kernel passes to a callee, its static extents by their axes.
    extents: dict[ast.expr, dict[int, int]] = field(default_factory=dict)
    #: The partial applications of callees, by key, so that equal ones share a global name.
    partials: dict[Hashable, Any] = field(default_factory=dict)

    def __post_init__(self) -> None:
        function, body = self.snapshot.function, self.definition.body
        #: The locals whose values are never tracked, because they can change in mid-expression or
        #: the `locals` option converts them.
        self.always_dynamic = scopes.rebindable(body) | set(function.options.get("locals", ()))
        self.assigned = scopes.stores(body) | self.always_dynamic
        self.definition_names = scopes.names_of(self.definition)
        self.locals = (self.assigned | set(function.parameters)) - self.definition_names.outer
        #: Whether to prune and unroll. A CPU function with no `specialize` is evaluated only to
        #: carry constants into its callees.
        self.may_prune = self.kernel or bool(function.specs)
        #: Whether floating-point results must keep every bit.
        self.exact_floats = not function.options.get("fastmath")
        self.is_parallel = bool(function.options.get("parallel"))
        self._taken = set(self.definition_names.identifiers)
        self._shadowed = self.locals | self.definition_names.bound
        self._references: dict[int, str] = {}

    def residualize(self, node: ast.expr, abstract: AbstractValue) -> ResidualExpr:
        """Return the residual expression for `node`, and record its value if that is static.

        A specialized value replaces `node`. Any other expression stays as the user wrote it.
        """
        if abstract.is_static:
            if abstract.specialized:
                lifted = self.to_literal(abstract.value)
                if lifted is None and not isinstance(node, ast.Name):
                    lifted = self.reference(abstract.value, _hint(node, abstract.value))
                node = locate(lifted, node) if lifted else node
                self.specialized_nodes.add(node)
            self.values[node] = abstract.value
        return ResidualExpr(node, abstract)

    def lift(self, value: Any, at: ast.AST, hint: str = "constant") -> ResidualExpr:
        """Return a residual expression for `value`, with the source position of `at`.

        The value counts as specialized. If it has no literal, it gets a global name based on
        `hint`.
        """
        node = self.to_literal(value) or self.reference(value, getattr(value, "__name__", hint))
        self.values[node] = value
        self.specialized_nodes.add(node)
        return ResidualExpr(locate(node, at), static(value, specialized=True))

    def apply_float_mode(self, value: Any) -> Any:
        """Return the value that a literal, a global or a default has in this function.

        Under `floats="single"`, Python's floats become float32.
        """
        return to_single(value) if self.single else value

    def call(self, function: Any, argument: ast.expr) -> ast.expr:
        """Return a residual call of `function` with one argument."""
        callee = self.lift(function, argument).node
        return locate(ast.Call(callee, [argument], []), argument)

    def hide(self, expr: ResidualExpr) -> ResidualExpr:
        """Wrap a specialized number in `at_run_time`, and return other expressions unchanged.

        This keeps Python's and the back end's optimizers from computing with the number.
        """
        if not (expr.abstract.is_static and expr.abstract.specialized and expr.abstract.scalar):
            return expr
        return ResidualExpr(self.call(at_run_time, expr.node), AbstractValue(expr.abstract.type))

    def to_literal(self, value: Any) -> ast.expr | None:
        """Return an expression with exactly the type and bits of `value`, if a short one exists."""
        if type(value) is int and 0 <= value < 2**63:
            return ast.Constant(value)
        value = arithmetic.plain(value)
        kind, scalar = type(value), type_of(value)
        if value is None or kind is bool:
            return ast.Constant(value)
        if kind in (str, bytes):
            return ast.Constant(value) if len(value) <= _MAX_LITERAL_TEXT else None
        if kind is tuple and len(value) <= _MAX_LITERAL_ITEMS:
            items = [node for node in map(self.to_literal, value) if node]
            return ast.Tuple(items, ast.Load()) if len(items) == len(value) else None
        if kind is range:
            bounds = [_number(each) for each in (value.start, value.stop, value.step)]
            return ast.Call(self.reference(range, "range"), bounds[: 2 + (value.step != 1)], [])
        if isinstance(value, type) and value.__module__ == "numpy":
            return self._numpy(value.__name__) if hasattr(np, value.__name__) else None
        if not isinstance(scalar, Scalar) or scalar.half or not np.isfinite(value):
            return None
        if scalar.kind == "c":
            if kind is not complex or self.single:
                return None
            parts = [_number(value.real), _number(value.imag)]
            return ast.Call(self.reference(complex, "complex"), parts, [])
        if (kind is float and not self.single) or scalar.name == "int64":
            return _number(value)
        number = float(str(value)) if scalar.kind == "f" else int(value)
        # The shortest digits, rounded to a double and then to this type, give another value.
        if scalar.dtype.type(number) != value:
            number = float(value)
        return ast.Call(self._numpy(scalar.name), [_number(number)], [])

    def reference(self, value: Any, hint: str) -> ast.Name:
        """Return a global name for `value`.

        That is the user's own name for it, if the function reads one and no local shadows it.
        Otherwise a new name is made from `hint`.
        """
        name = self._references.get(id(value))
        if name is None:
            own = (n for n, v in self.snapshot.names.items() if v is value)
            name = next((n for n in own if n not in self._shadowed), None)
        if name is None:
            name = hint = hint if hint.isidentifier() else "constant"
            number = 0
            while name in self._taken:
                number += 1
                name = f"{hint}_{number}"
            self._taken.add(name)
            self.bound[name] = value
        self._references[id(value)] = name
        return ast.Name(name, ast.Load())

    def _numpy(self, name: str) -> ast.expr:
        return ast.Attribute(self.reference(np, "np"), name, ast.Load())

    def join_envs(self, *paths: Env | None) -> Env | None:
        """Return the environment at the join of `paths`, or None if none of them is reachable."""
        envs = [env for env in paths if env is not None]
        if not envs:
            return None
        joined = {}
        for name in {name for env in envs for name in env}:
            abstracts = [env[name] for env in envs if name in env]
            if len(abstracts) == len(envs) and all(each is abstracts[0] for each in abstracts):
                joined[name] = abstracts[0]
            else:
                joined[name] = self.join_values(*abstracts)
        return joined

    def join_values(self, *abstracts: AbstractValue) -> AbstractValue:
        """Return the abstract value at a join of `abstracts`, which keeps at most their type."""
        kind = common_type(abstracts)
        if kind is None and len(abstracts) > 1:
            self.stats.mixed_joins += 1
        return AbstractValue(kind)

    def try_prune(self, dead: list[ast.AST]) -> bool:
        """Return whether `dead` may be pruned, and count one pruning if so."""
        if not self.may_prune or self.protected is None:
            return False
        if self.protected and self.protected & (scopes.stores(dead) | scopes.fills(dead)):
            return False
        self.stats.pruned += 1
        return True


def copy_with(node: Node, **fields: object) -> Node:
    """Return a shallow copy of `node` with some fields replaced.

    The user's tree is shared between passes, so it must never be changed.
    """
    changed = type(node).__new__(type(node))
    vars(changed).update(vars(node), **fields)
    return changed


def locate(node: Node, at: ast.AST) -> Node:
    """Give new nodes in `node` the position of `at`, so that errors point at the user's line."""
    if not hasattr(node, "lineno"):
        ast.copy_location(node, at)
    for child in scopes.children(node):
        if not hasattr(child, "lineno"):
            locate(child, at)
    return node


def _number(number: Any) -> ast.expr:
    # A negative Constant would be printed without the parentheses that `(-3) ** x` needs.
    if math.copysign(1, number) < 0:
        return ast.UnaryOp(ast.USub(), ast.Constant(-number))
    return ast.Constant(number)


def _hint(node: ast.expr, value: Any) -> str:
    """Suggest a global name for `value`, which the expression `node` evaluates to."""
    while isinstance(node, ast.Subscript):
        node = node.value
    source_name = getattr(node, "attr", None) or getattr(node, "id", "constant")
    return str(getattr(value, "__name__", source_name))
