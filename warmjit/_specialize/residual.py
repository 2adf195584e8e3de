"""Specializes one function."""

from __future__ import annotations

import ast
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from types import ModuleType
from typing import Any

from warmjit._program import constants
from warmjit._program.types.model import INT64, NONE, Array
from warmjit._program.vocabulary import at_run_time
from warmjit._specialize import arithmetic, scopes, source, variables
from warmjit._specialize.carrying import Variant
from warmjit._specialize.context import Context, edit, locate
from warmjit._specialize.facts import Env, Fact, known
from warmjit._specialize.loops import filled
from warmjit._specialize.statements import Rewriter

_COUNTS = ("folded", "pruned", "unrolled", "carried")


@dataclass(frozen=True, eq=False)
class Residual:
    """What is left of a function once its constants are in place."""

    variant: Variant
    #: Takes `variant.parameters`, without defaults. Keeps the user's line numbers.
    tree: ast.FunctionDef
    #: The same, without what `variables` adds for numba. A kernel's two trees are one.
    readable: ast.FunctionDef
    #: The globals that `tree` reads besides those of the snapshot.
    bound: Mapping[str, Any]
    #: The value of each expression in `readable` that has a constant one.
    values: Mapping[ast.expr, Any]
    #: The products that a kernel fuses with the sum around them.
    fused: frozenset[ast.expr]
    counts: Mapping[str, int]

    def text(self, name: str | None = None) -> str:
        used = scopes.loads([self.readable])
        comments = [
            f"# {bound} = {constants.show(value)}\n"
            for bound, value in self.bound.items()
            if not (isinstance(value, (Variant, ModuleType)) or value is at_run_time)
            and bound in used
            and constants.show(value) != bound
        ]
        tree = edit(self.readable, name=name or self.readable.name)
        return "".join(comments) + ast.unparse(tree) + "\n"


def specialize(variant: Variant, *, kernel: bool) -> Residual | None:
    """None if the function's source cannot be had."""
    definition = source.find(variant.snapshot)
    if definition is None:
        return None
    cx, body = _evaluate_until_valid(variant, definition, kernel)
    tree = locate(source.define(definition.name, _header(variant), body, definition), definition)
    readable = variables.without_merges(cx, tree) if cx.merges else tree
    if not kernel:
        tree = variables.for_numba(cx, tree)
    used = scopes.loads(tree.body)
    return Residual(
        variant,
        tree,
        readable,
        {name: value for name, value in cx.bound.items() if name in used},
        cx.values,
        frozenset(cx.fused),
        {name: int(getattr(cx.ledger, name)) for name in _COUNTS},
    )


def _evaluate_until_valid(
    variant: Variant, definition: ast.FunctionDef, kernel: bool
) -> tuple[Context, list[ast.stmt]]:
    """Return the state and the residual body of the first pass that prunes nothing essential.

    Pruning must not remove the last assignment to a local that is still read, which would make the
    name a global. Nor may it remove all the code that gives an empty list its type, or the last
    `yield`. If it does, the pass is repeated with those names protected, and finally with no
    pruning at all.
    """
    was_generator = scopes.contains(definition.body, ast.Yield, ast.YieldFrom)
    spared: frozenset[str] | None = frozenset()
    while True:
        cx = Context(
            variant.snapshot, definition, variant.constants, kernel, variant.single, spared
        )
        body = _rewrite(cx, variant)
        damaged = _damaged_locals(cx, variant, body)
        is_generator = scopes.contains(body, ast.Yield, ast.YieldFrom)
        if spared is None or (not damaged and is_generator == was_generator):
            return cx, body
        spared = spared | damaged if damaged - spared else None


def _damaged_locals(cx: Context, variant: Variant, body: list[ast.stmt]) -> frozenset[str]:
    """Return the locals that `body` reads without assigning them, or leaves without a type."""
    stored = scopes.stores(body) | scopes.unpredictable(body) | set(variant.parameters)
    never_assigned = (scopes.loads(body) & cx.locals) - stored - cx.bound.keys()
    damaged = cx.ledger.orphans | never_assigned
    never_filled = scopes.fills(cx.definition.body) - scopes.fills(body)
    if never_filled:
        damaged |= never_filled & scopes.empty_containers(body)
    return damaged


def _rewrite(cx: Context, variant: Variant) -> list[ast.stmt]:
    env: Env = {name: _argument(variant, name) for name in variant.parameters}
    prologue: list[ast.stmt] = []
    for name in variant.snapshot.function.parameters:
        if name in variant.constants:
            value = arithmetic.plain(variant.constants[name])
            env[name] = known(value, derived=True)
            if name in cx.assigned:
                first = cx.constant(value, cx.definition, name).node
                prologue.append(locate(ast.Assign([ast.Name(name, ast.Store())], first), first))
            else:
                cx.bound[name] = value
    body, _ = Rewriter(cx).block(cx.definition.body, env)
    return filled(prologue + body, cx.definition)


def _argument(variant: Variant, name: str) -> Fact:
    kind = variant.types.get(name)
    if kind == NONE:
        return known(None)
    if not isinstance(kind, Array):
        return Fact(kind)
    extents = fixed_extents(variant, name, kind.ndim)
    parts = (Fact(INT64) if extent is None else known(extent, derived=True) for extent in extents)
    return Fact(kind, parts=tuple(parts))


def fixed_extents(variant: Variant, name: str, ndim: int) -> list[int | None]:
    """The extents of an array parameter, where they are among the constants."""
    extents: list[int | None] = [None] * ndim
    for spec in variant.snapshot.function.specs:
        if spec.parameter == name and spec.text in variant.constants:
            value = variant.constants[spec.text]
            by_axis = dict(enumerate(value)) if spec.axis is None else {spec.axis: value}
            for axis, extent in by_axis.items():
                extents[axis] = extent
    return extents


def _header(variant: Variant) -> ast.arguments:
    function = variant.snapshot.function
    args = [ast.arg(name) for name in variant.parameters]
    starred = function.variadic and function.parameters[-1] in variant.parameters
    rest = args.pop() if starred else None
    return ast.arguments([], args, rest, [], [], None, [])


def source_text(root: Residual, callees: Iterable[tuple[str, Residual]]) -> str:
    """`root`, then each callee that it gave constants to, under the name that it calls it by."""
    texts = [callee.text(name) for name, callee in callees if callee.variant.constants]
    return "\n\n".join(dict.fromkeys([root.text(), *texts]))


def total_counts(residuals: Iterable[Residual]) -> dict[str, int]:
    counts = [residual.counts for residual in set(residuals)]
    return {name: sum(count[name] for count in counts) for name in _COUNTS}
