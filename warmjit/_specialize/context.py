"""The state of one pass over one function, and how constants are written into its source."""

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
from warmjit._specialize.facts import Env, Fact, common_type, known

Node = TypeVar("Node", bound=ast.AST)

# Longer tuples and texts read better under a name.
_MAX_SPELLED_ITEMS = 8
_MAX_SPELLED_TEXT = 80


class Term(NamedTuple):
    """An expression of the specialized source, and what is known about its value."""

    node: ast.expr
    fact: Fact


@dataclass
class Ledger:
    """What a pass has done so far. A loop's trial passes are undone by restoring a copy."""

    folded: int = 0
    pruned: int = 0
    unrolled: int = 0
    carried: int = 0
    #: Places where paths meet whose types may differ. Pruning there can narrow a type.
    meetings: int = 0
    #: Places that compile only if a loop variable becomes a constant.
    demands: int = 0
    #: Locals that are read where no assignment can reach.
    orphans: frozenset[str] = frozenset()


@dataclass
class Context:
    snapshot: Snapshot
    definition: ast.FunctionDef
    #: The constants that this pass substitutes, by the text in `specialize`.
    constants: Mapping[str, Any]
    kernel: bool
    #: Whether Python floats are float32.
    single: bool
    #: Branches that bind or fill these locals stay; with None, all do.
    spared: frozenset[str] | None
    ledger: Ledger = field(default_factory=Ledger)
    #: The globals that the specialized source adds.
    bound: dict[str, Any] = field(default_factory=dict)
    #: The value of each expression of the specialized source that has a constant one.
    values: dict[ast.expr, Any] = field(default_factory=dict)
    #: Those of them that are constant only because of the specialization.
    derived: set[ast.expr] = field(default_factory=set)
    #: The statements from `variables.merges`, and the names for which it could write none.
    merges: set[ast.stmt] = field(default_factory=set)
    merged_captures: set[str] = field(default_factory=set)
    #: The products that a kernel fuses with the sum around them.
    fused: set[ast.expr] = field(default_factory=set)
    #: The names that read a constant in which numba sees none.
    computed: set[ast.expr] = field(default_factory=set)
    #: The variants of callees, by key, so that equal ones share a name.
    variants: dict[Hashable, Any] = field(default_factory=dict)

    def __post_init__(self) -> None:
        function, body = self.snapshot.function, self.definition.body
        self.pinned = scopes.unpredictable(body) | set(function.options.get("locals", ()))
        self.assigned = scopes.stores(body) | self.pinned
        self.outline = scopes.outline_of(self.definition)
        self.locals = (self.assigned | set(function.parameters)) - self.outline.outer
        #: A CPU function with no `specialize` is read only to carry constants into its callees.
        self.rewrites = self.kernel or bool(function.specs)
        self.exact = not function.options.get("fastmath")
        self.is_parallel = bool(function.options.get("parallel"))
        self._taken = set(self.outline.identifiers)
        self._shadowed = self.locals | self.outline.bound
        self._references: dict[int, str] = {}

    def term(self, node: ast.expr, fact: Fact) -> Term:
        """`node`, or the constant that it stands for where the specialization decides it."""
        if fact.known:
            if fact.derived:
                lifted = self.spell(fact.value)
                if lifted is None and not isinstance(node, ast.Name):
                    lifted = self.reference(fact.value, _hint(node, fact.value))
                node = locate(lifted, node) if lifted else node
                self.derived.add(node)
            self.values[node] = fact.value
        return Term(node, fact)

    def constant(self, value: Any, at: ast.AST, hint: str = "constant") -> Term:
        node = self.spell(value) or self.reference(value, getattr(value, "__name__", hint))
        self.values[node] = value
        self.derived.add(node)
        return Term(locate(node, at), known(value, derived=True))

    def written(self, value: Any) -> Any:
        """The value that a literal, a global or a default has in this function."""
        return to_single(value) if self.single else value

    def call(self, function: Any, argument: ast.expr) -> ast.expr:
        callee = self.constant(function, argument).node
        return locate(ast.Call(callee, [argument], []), argument)

    def hide(self, term: Term) -> Term:
        """Keep Python's and the back end's optimizers from computing with a derived number."""
        if not (term.fact.known and term.fact.derived and term.fact.scalar):
            return term
        return Term(self.call(at_run_time, term.node), Fact(term.fact.type))

    def spell(self, value: Any) -> ast.expr | None:
        """An expression with exactly the type and bits of `value`, if a short one exists."""
        if type(value) is int and 0 <= value < 2**63:
            return ast.Constant(value)
        value = arithmetic.plain(value)
        kind, scalar = type(value), type_of(value)
        if value is None or kind is bool:
            return ast.Constant(value)
        if kind in (str, bytes):
            return ast.Constant(value) if len(value) <= _MAX_SPELLED_TEXT else None
        if kind is tuple and len(value) <= _MAX_SPELLED_ITEMS:
            items = [node for node in map(self.spell, value) if node]
            return ast.Tuple(items, ast.Load()) if len(items) == len(value) else None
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
        if scalar.dtype.type(number) != value:  # The shortest digits were rounded twice.
            number = float(value)
        return ast.Call(self._numpy(scalar.name), [_number(number)], [])

    def reference(self, value: Any, hint: str) -> ast.Name:
        """A global name for `value`: the user's own, if one is in sight."""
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

    def join(self, *paths: Env | None) -> Env | None:
        """What holds where `paths` meet."""
        envs = [env for env in paths if env is not None]
        if not envs:
            return None
        joined = {}
        for name in {name for env in envs for name in env}:
            facts = [env[name] for env in envs if name in env]
            if len(facts) == len(envs) and all(fact is facts[0] for fact in facts):
                joined[name] = facts[0]
            else:
                joined[name] = self.meet(*facts)
        return joined

    def meet(self, *facts: Fact) -> Fact:
        kind = common_type(facts)
        if kind is None and len(facts) > 1:
            self.ledger.meetings += 1
        return Fact(kind)

    def may_drop(self, dead: list[ast.AST]) -> bool:
        """Whether pruning may remove `dead`. Counts the pruning if so."""
        if not self.rewrites or self.spared is None:
            return False
        if self.spared and self.spared & (scopes.stores(dead) | scopes.fills(dead)):
            return False
        self.ledger.pruned += 1
        return True


def edit(node: Node, **fields: object) -> Node:
    """A copy of `node` with other fields. The user's tree is shared, and never changed."""
    changed = type(node).__new__(type(node))
    vars(changed).update(vars(node), **fields)
    return changed


def locate(node: Node, at: ast.AST) -> Node:
    """Give new nodes the user's position, so that errors point at the user's line."""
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
    while isinstance(node, ast.Subscript):
        node = node.value
    source_name = getattr(node, "attr", None) or getattr(node, "id", "constant")
    return str(getattr(value, "__name__", source_name))
