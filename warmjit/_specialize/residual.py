"""Runs the specializer over one function, and holds the residual code that results."""

from __future__ import annotations

import ast
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from types import ModuleType
from typing import Any

from warmjit._program import constants
from warmjit._program.types.model import INT64, NONE, Array
from warmjit._program.vocabulary import at_run_time
from warmjit._specialize import arithmetic, duplicated_exits, scopes, source, variables
from warmjit._specialize.abstract_values import AbstractValue, Env, static
from warmjit._specialize.carrying import PartialApplication
from warmjit._specialize.loops import or_pass
from warmjit._specialize.state import PassState, copy_with, locate
from warmjit._specialize.statements import StatementEvaluator

#: The fields of `PassStats` that an entry's report shows.
_COUNTS = ("folded", "pruned", "unrolled", "carried")


@dataclass(frozen=True, eq=False)
class Residual:
    """The residual code of a function: what is left once its constants have been evaluated."""

    partial: PartialApplication
    #: The definition to compile. It takes the remaining parameters, has no defaults, and keeps the
    #: user's line numbers.
    tree: ast.FunctionDef
    #: The definition that users see, which lacks what `variables` adds for numba. For a kernel this
    #: is `tree` itself.
    readable: ast.FunctionDef
    #: The globals that `tree` reads besides those of the snapshot.
    bound: Mapping[str, Any]
    #: The value of each static expression in `readable`.
    values: Mapping[ast.expr, Any]
    #: The products that a kernel fuses with the sum around them.
    fused: frozenset[ast.expr]
    #: For each array that a kernel passes to a callee, its static extents by their axes.
    extents: Mapping[ast.expr, Mapping[int, int]]
    #: How often the pass folded, pruned, unrolled and carried.
    counts: Mapping[str, int]
    #: Whether the definition came from the bytecode, and not from source.
    is_recovered: bool = False

    def text(self, name: str | None = None) -> str:
        """Return the source that users see, with the function renamed to `name` if that is given.

        A comment above the definition shows the value of each constant that has no literal.
        """
        used = scopes.loads([self.readable])
        comments = [
            f"# {bound} = {constants.show(value)}\n"
            for bound, value in self.bound.items()
            if not (isinstance(value, (PartialApplication, ModuleType)) or value is at_run_time)
            and bound in used
            and constants.show(value) != bound
        ]
        tree = copy_with(self.readable, name=name or self.readable.name)
        return "".join(comments) + ast.unparse(tree) + "\n"


def specialize(partial: PartialApplication, *, kernel: bool) -> Residual | None:
    """Return the residual code of `partial`, or None if its source is not available.

    A kernel's definition is then recovered from its bytecode, which may raise `Refusal`.
    """
    definition = source.find(partial.snapshot)
    is_recovered = source.find(partial.snapshot.outermost) is None
    if definition is not None:
        definition = duplicated_exits.as_compiled(definition)
    elif kernel:
        from warmjit._specialize.recovery.definition import recover

        definition = recover(partial.snapshot.code)
    else:
        return None
    state, body = _evaluate_until_valid(partial, definition, kernel)
    tree = locate(source.define(definition.name, _header(partial), body, definition), definition)
    readable = variables.without_join_assignments(state, tree) if state.join_assignments else tree
    if not kernel:
        tree = variables.for_numba(state, tree)
    used = scopes.loads(tree.body)
    return Residual(
        partial,
        tree,
        readable,
        {name: value for name, value in state.bound.items() if name in used},
        state.values,
        frozenset(state.fused),
        state.extents,
        {name: int(getattr(state.stats, name)) for name in _COUNTS},
        is_recovered,
    )


def _evaluate_until_valid(
    partial: PartialApplication, definition: ast.FunctionDef, kernel: bool
) -> tuple[PassState, list[ast.stmt]]:
    """Return the state and the residual body of the first pass that prunes nothing essential.

    Pruning must not remove the last assignment to a local that is still read, which would make the
    name a global. Nor may it remove all the code that gives an empty list its type, or the last
    `yield`. If it does, the pass is repeated with those names protected, and finally with no
    pruning at all.
    """
    was_generator = scopes.contains(definition.body, ast.Yield, ast.YieldFrom)
    protected: frozenset[str] | None = frozenset()
    while True:
        state = PassState(
            partial.snapshot, definition, partial.constants, kernel, partial.single, protected
        )
        body = _evaluate_body(state, partial)
        damaged = _damaged_locals(state, partial, body)
        is_generator = scopes.contains(body, ast.Yield, ast.YieldFrom)
        if protected is None or (not damaged and is_generator == was_generator):
            return state, body
        protected = protected | damaged if damaged - protected else None


def _damaged_locals(
    state: PassState, partial: PartialApplication, body: list[ast.stmt]
) -> frozenset[str]:
    """Return the locals that `body` reads without assigning them, or leaves without a type."""
    stored = scopes.stores(body) | scopes.rebindable(body) | set(partial.parameters)
    never_assigned = (scopes.loads(body) & state.locals) - stored - state.bound.keys()
    damaged = state.stats.unassigned | never_assigned
    never_filled = scopes.fills(state.definition.body) - scopes.fills(body)
    if never_filled:
        damaged |= never_filled & scopes.empty_containers(body)
    return damaged


def _evaluate_body(state: PassState, partial: PartialApplication) -> list[ast.stmt]:
    """Run one pass, and return the residual body."""
    env: Env = {name: _abstract_argument(partial, name) for name in partial.parameters}
    prologue: list[ast.stmt] = []
    for name in partial.snapshot.function.parameters:
        if name in partial.constants:
            value = arithmetic.plain(partial.constants[name])
            env[name] = static(value, specialized=True)
            if name in state.assigned:
                first = state.lift(value, state.definition, name).node
                prologue.append(locate(ast.Assign([ast.Name(name, ast.Store())], first), first))
            else:
                state.bound[name] = value
    body, _ = StatementEvaluator(state).block(state.definition.body, env)
    return or_pass(prologue + body, state.definition)


def _abstract_argument(partial: PartialApplication, name: str) -> AbstractValue:
    """Return the abstract value of a parameter that the residual function still takes."""
    kind = partial.types.get(name)
    if kind == NONE:
        return static(None)
    if not isinstance(kind, Array):
        return AbstractValue(kind)
    extents = fixed_extents(partial, name, kind.ndim)
    parts = (
        AbstractValue(INT64) if extent is None else static(extent, specialized=True)
        for extent in extents
    )
    return AbstractValue(kind, parts=tuple(parts))


def fixed_extents(partial: PartialApplication, name: str, ndim: int) -> list[int | None]:
    """Return the extent of each axis of an array parameter, or None for a dynamic extent."""
    # A callee in a kernel can be given extents that it does not name in `specialize`.
    extents = [partial.constants.get(f"{name}.shape[{axis}]") for axis in range(ndim)]
    for spec in partial.snapshot.function.specs:
        if spec.parameter == name and spec.text in partial.constants:
            value = partial.constants[spec.text]
            by_axis = dict(enumerate(value)) if spec.axis is None else {spec.axis: value}
            for axis, extent in by_axis.items():
                extents[axis] = extent
    return extents


def _header(partial: PartialApplication) -> ast.arguments:
    function = partial.snapshot.function
    args = [ast.arg(name) for name in partial.parameters]
    starred = function.variadic and function.parameters[-1] in partial.parameters
    rest = args.pop() if starred else None
    return ast.arguments([], args, rest, [], [], None, [])


def source_text(root: Residual, callees: Iterable[tuple[str, Residual]]) -> str:
    """Return the source of `root`, followed by that of each callee that has constants.

    `callees` pairs each callee with the name by which the residual code calls it.
    """
    texts = [callee.text(name) for name, callee in callees if callee.partial.constants]
    return "\n\n".join(dict.fromkeys([root.text(), *texts]))


def total_counts(residuals: Iterable[Residual]) -> dict[str, int]:
    """Return the sums of the counts of `residuals`, in which each one is counted once."""
    counts = [residual.counts for residual in set(residuals)]
    return {name: sum(count[name] for count in counts) for name in _COUNTS}
