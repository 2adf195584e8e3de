"""Evaluates loops, and unrolls the small static ones where that changes no type.

In a loop, numba gives a variable one type for all iterations: after `s = 0`, adding floats makes
`s` a float from the start. Straight-line code has no such rule. So a loop is first evaluated as a
loop, which gives those types. It is unrolled only if the types are known and casts can keep them.

Unrolling is *demanded* if the loop would not compile otherwise, as with a loop over a tuple of
mixed types. Such a loop is unrolled whatever that does to its types.
"""

from __future__ import annotations

import ast
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Any, NamedTuple

from warmjit._program import constants
from warmjit._program.types.model import (
    COMPLEX128,
    FLOAT32,
    FLOAT64,
    INT32,
    INT64,
    Scalar,
    Type,
    type_of,
)
from warmjit._specialize import arithmetic, containers, scopes, variables
from warmjit._specialize.abstract_values import (
    DYNAMIC,
    AbstractValue,
    Env,
    common_type,
    item_of,
    sequence_of,
)
from warmjit._specialize.calls import is_prange, may_round
from warmjit._specialize.expressions import fold, fold_test, prunable_outcome, residual_test
from warmjit._specialize.numba_pruning import TESTS_AT_LOOP_ENTRY
from warmjit._specialize.state import PassState, PassStats, copy_with, locate

if TYPE_CHECKING:
    from warmjit._specialize.statements import StatementEvaluator

# The limits on an unrolled loop's iterations and syntax nodes. Past them, numba's compile time
# grows, and the back ends unroll better by themselves.
MAX_TRIPS = 16
MAX_NODES = 1024
#: A kernel has lower limits, for one iteration and for the whole loop, because NVRTC unrolls larger
#: loops in less time than we would take.
MAX_KERNEL_ITERATION_NODES = 32
MAX_KERNEL_NODES = 256
#: The limit on syntax nodes when unrolling is demanded.
MAX_DEMANDED_NODES = 16384
#: Widening and unrolling each take further passes over a loop's body, and those multiply in a nest
#: of loops. So a nest that is deeper than this is unrolled only on demand, and widens each variable
#: only once.
MAX_LOOP_DEPTH = 4

# The changes of type, from narrow to wide, that we follow around a loop. numba keeps every type
# that a value had while inference was converging. For these pairs the wide type absorbs the narrow
# one, so only the wide type matters.
_WIDENINGS = {(INT32, INT64), (FLOAT64, COMPLEX128)} | {
    (narrow, wide) for narrow in (INT32, INT64, FLOAT32) for wide in (FLOAT64, COMPLEX128)
}

#: Residual statements, and the environment after them. That is None if control never gets there.
Block = tuple[list[ast.stmt], Env | None]


@dataclass
class Jumps:
    """The environment at each `break` and `continue` of the innermost loop."""

    breaks: list[Env] = field(default_factory=list)
    continues: list[Env] = field(default_factory=list)


class _RolledLoop(NamedTuple):
    """A loop that was specialized as a loop, without unrolling."""

    loop: ast.For | ast.While
    #: The environment at the start of every iteration.
    head: Env
    #: The environment after the loop, or None if control never gets there.
    after: Env | None


class _UnrolledIteration(NamedTuple):
    """The residual code of one iteration of an unrolled loop."""

    statements: list[ast.stmt]
    after: Env | None
    ends_in_break: bool


def or_pass(statements: list[ast.stmt], at: ast.AST) -> list[ast.stmt]:
    """Return `statements`, or a `pass` at the position of `at` if there are none."""
    return statements or [locate(ast.Pass(), at)]


def evaluate_while(evaluator: StatementEvaluator, node: ast.While, env: Env) -> Block:
    """Return the residual code of a `while` loop, which may be pruned but is never unrolled."""
    before = replace(evaluator.state.stats)
    first = fold_test(evaluator.state, node.test, env)
    if prunable_outcome(evaluator.state, first) is False:
        # A loop that runs no iteration still widens its variables. So it is pruned only if its body
        # cannot change the test, or if numba would prune it too.
        fixed = not scopes.loads([node.test]) & scopes.stores(node.body)
        numba_prunes = TESTS_AT_LOOP_ENTRY and not first.abstract.specialized
        if (fixed or numba_prunes) and evaluator.state.try_prune([*node.body]):
            return evaluator.block(node.orelse, env)
    evaluator.state.stats = before
    rolled = _evaluate_rolled(evaluator, node, env, DYNAMIC)
    return [rolled.loop], rolled.after


def evaluate_for(evaluator: StatementEvaluator, node: ast.For, env: Env) -> Block:
    """Return the residual code of a `for` loop, unrolled if that is safe or demanded."""
    state = evaluator.state
    iterable, abstract = containers.as_iterable(state, fold(state, node.iter, env))
    start = replace(state.stats)
    outer = evaluator.in_prange
    if isinstance(iterable, ast.Call) and is_prange(state.values.get(iterable.func)):
        evaluator.in_prange = True
    rolled = _evaluate_rolled(evaluator, node, env, item_of(abstract))
    evaluator.in_prange = outer
    values = sequence_of(iterable, abstract)
    # A jump in the `else` clause has already been recorded for the enclosing loop, and unrolling
    # would record it again.
    jumps = scopes.contains(node.orelse, ast.Break, ast.Continue)
    if values is not None and state.may_prune and state.protected is not None and not jumps:
        as_loop, state.stats = state.stats, replace(start)
        body_demands = as_loop.unroll_demands > start.unroll_demands
        demanded = body_demands or _have_mixed_types(values, abstract)
        unrolled = None
        if demanded or not _must_stay_for_llvm(state, iterable, rolled.loop):
            unrolled = _unroll(evaluator, node, env, values, rolled, demanded)
        if unrolled is not None:
            _, after = unrolled
            # If the unrolled loop always returns, the code after it would be dropped, and that
            # code's return type with it.
            goes_on = after is not None
            keeps_types = _keeps_joined_types(start, as_loop, state.stats, len(values))
            if demanded or (goes_on and keeps_types):
                state.stats.unrolled += 1
                if not values:
                    state.stats.pruned += 1
                return unrolled
        state.stats = as_loop
    return [copy_with(rolled.loop, iter=iterable)], rolled.after


def _must_stay_for_llvm(state: PassState, iterable: ast.expr, loop: ast.stmt) -> bool:
    """Whether the loop must stay, so that LLVM folds it as it does in unspecialized code.

    LLVM can unroll a loop with literal bounds in the unspecialized function too, and may then round
    a power or a library call differently. If we unrolled it, those would be computed at run time.
    """
    if state.kernel or not state.exact_floats:
        return False
    if not state.specialized_nodes.isdisjoint(scopes.walk([iterable])):
        return False
    return any(
        isinstance(getattr(node, "op", None), ast.Pow)
        or (isinstance(node, ast.Call) and may_round(state.values.get(node.func)))
        for node in scopes.walk([loop])
    )


def _have_mixed_types(values: Sequence[Any], iterable: AbstractValue) -> bool:
    """Whether `values` have no common type, so that numba cannot loop over them."""
    if not values:
        return item_of(iterable).type is None
    return len({_type_key(value) for value in values}) > 1


def _type_key(value: Any) -> object:
    if (items := constants.items_of(value)) is not None:
        return type(value), *map(_type_key, items)
    return type_of(value) or id(value)


def _keeps_joined_types(
    start: PassStats, rolled: PassStats, unrolled: PassStats, trips: int
) -> bool:
    """Whether the further pruning that unrolling allowed cannot have narrowed a type.

    The counts are from before the loop, after evaluating it as a loop, and after unrolling it.
    """
    decides_more = unrolled.pruned - start.pruned != (rolled.pruned - start.pruned) * trips
    if unrolled.unassigned - rolled.unassigned:
        return False
    return rolled.mixed_joins == start.mixed_joins or not decides_more


def _evaluate_rolled(
    evaluator: StatementEvaluator, node: ast.For | ast.While, env: Env, item: AbstractValue
) -> _RolledLoop:
    """Evaluate a loop without unrolling it. `item` describes the items of a `for` loop.

    Every variable that the loop assigns is dynamic. The body is evaluated repeatedly, until the
    types at the head of the loop reach a fixed point.
    """
    state = evaluator.state
    targets = [node.target] if isinstance(node, ast.For) else []
    assigned = scopes.stores([*node.body, *targets])
    head = env | {
        name: AbstractValue(env[name].type) if name in env else DYNAMIC for name in assigned
    }
    widened = evaluator.widened.setdefault(node, set()) if _is_deep(node) else set()
    head |= {name: DYNAMIC for name in assigned if (name, head[name].type) in widened}
    start, outer = state.stats, evaluator.jumps
    converged = endless = False
    while not converged:
        state.stats, evaluator.jumps = replace(start), Jumps()
        inside = dict(head)
        if isinstance(node, ast.For):
            header = {"target": evaluator.bind(node.target, item, inside)}
        else:
            test = fold_test(state, node.test, inside)
            endless = bool(prunable_outcome(state, test))
            header = {"test": test.node if endless else residual_test(state, test)}
        body, end = evaluator.block(node.body, inside)
        back_edges = [edge for edge in (end, *evaluator.jumps.continues) if edge is not None]
        converged = True
        for name in assigned & env.keys():
            kind = _widened_type(head[name].type, [edge[name].type for edge in back_edges])
            if kind != head[name].type:
                widened.add((name, head[name].type))
                head[name], converged = AbstractValue(kind), False
    breaks, evaluator.jumps = evaluator.jumps.breaks, outer
    fresh = {
        name: AbstractValue(common_type([edge[name] for edge in back_edges]))
        for name in assigned - env.keys()
    }
    orelse, leaving = evaluator.block(node.orelse, None if endless else head | fresh)
    loop = copy_with(node, body=or_pass(body, node), orelse=orelse, **header)
    return _RolledLoop(loop, head | fresh, state.join_envs(leaving, *breaks))


def _is_deep(node: ast.For | ast.While) -> bool:
    return scopes.loop_depth([node]) > MAX_LOOP_DEPTH


def _widened_type(entering: Type | None, returning: list[Type | None]) -> Type | None:
    """Return a variable's type at a loop's head, given its types on entry and on back edges."""
    others = set(returning) - {entering}
    if not others:
        return entering
    wide = others.pop()
    return wide if not others and (entering, wide) in _WIDENINGS else None


def _node_budget(state: PassState, demanded: bool) -> int:
    if demanded:
        return MAX_DEMANDED_NODES
    return MAX_KERNEL_NODES if state.kernel else MAX_NODES


def _unroll(
    evaluator: StatementEvaluator,
    node: ast.For,
    env: Env,
    values: Sequence[Any],
    rolled: _RolledLoop,
    demanded: bool,
) -> Block | None:
    """Return the unrolled code of a loop over `values`, or None if it must stay a loop."""
    state = evaluator.state
    budget = _node_budget(state, demanded)
    carried = set() if demanded else _loop_carried(evaluator, node, len(values), rolled)
    if carried is None or len(values) * scopes.size(rolled.loop.body) > budget:
        return None
    at_head = {name: rolled.head[name] for name in carried}
    result: list[ast.stmt] = []
    current: Env | None = dict(env)
    broke = False
    for value in values:
        if current is None or broke:
            break
        casts = _cast_to_loop_types(state, node, current, at_head)
        joins = variables.assign_at_join(state, carried, current, node)
        iteration = _unroll_iteration(evaluator, node, current, value)
        if casts is None or iteration is None:
            return None
        statements, current, broke = iteration
        result += casts + joins + statements
        budget -= scopes.size(statements)
        if budget < 0:
            return None
    if current is not None:
        wanted = rolled.after if broke and rolled.after else rolled.head
        casts = _cast_to_loop_types(state, node, current, {name: wanted[name] for name in carried})
        if casts is None or carried - current.keys():
            return None
        result += casts
        # In the user's source numba sees a loop, so it finds no constant in these variables.
        for name in scopes.stores(node.body) & current.keys():
            if current[name].is_static:
                current[name] = replace(current[name], computed=True)
    orelse, after = evaluator.block([] if broke else node.orelse, current)
    return result + orelse, after


def _loop_carried(
    evaluator: StatementEvaluator, node: ast.For, trips: int, rolled: _RolledLoop
) -> set[str] | None:
    """Return the loop-carried variables, whose types unrolling must keep.

    Return None if the loop should be unrolled only on demand.
    """
    state = evaluator.state
    # numba finds the reductions of a prange loop by the form of its statements, so loops inside
    # one stay. So does a loop of no iterations, whose body still gives types to lists and to the
    # result.
    if evaluator.in_prange or _is_deep(node) or not 0 < trips <= MAX_TRIPS:
        return None
    if state.kernel and scopes.size(rolled.loop.body) > MAX_KERNEL_ITERATION_NODES:
        return None
    carried = scopes.stores([*node.body, node.target]) & evaluator.liveness.at_head(node)
    if carried & state.always_dynamic or any(rolled.head[name].type is None for name in carried):
        return None
    return carried


def _unroll_iteration(
    evaluator: StatementEvaluator, node: ast.For, env: Env, value: Any
) -> _UnrolledIteration | None:
    """Evaluate the iteration for `value`. Return None if a jump in it depends on a dynamic test."""
    item = evaluator.state.lift(value, node.iter, getattr(node.target, "id", "item"))
    target = evaluator.bind(node.target, item.abstract, env)
    outer, evaluator.jumps = evaluator.jumps, Jumps()
    body, end = evaluator.block(node.body, env)
    jumps, evaluator.jumps = evaluator.jumps, outer
    exits = jumps.breaks + jumps.continues
    if exits:
        if len(exits) > 1 or not isinstance(body[-1], (ast.Break, ast.Continue)):
            return None
        body, end = body[:-1], exits[0]
    names = scopes.stores([target])
    simple = not scopes.contains([target], ast.Subscript, ast.Attribute)
    if not simple or names & (scopes.loads(body) | evaluator.liveness.at_head(node)):
        body.insert(0, locate(ast.Assign([target], item.node), node.target))
    return _UnrolledIteration(body, end, bool(jumps.breaks))


def _cast_to_loop_types(
    state: PassState, at: ast.stmt, env: Env, wanted: Env
) -> list[ast.stmt] | None:
    """Return the casts that give each variable its type in `wanted`, and update `env`.

    Return None if some variable cannot be widened to that type.
    """
    casts: list[ast.stmt] = []
    for name in sorted(wanted.keys() & env.keys()):
        abstract, kind = env[name], wanted[name].type
        if abstract.type == kind and kind is not None:
            continue
        if not isinstance(kind, Scalar) or (abstract.type, kind) not in _WIDENINGS:
            return None
        if abstract.is_static:
            value, env[name] = state.lift(arithmetic.cast(abstract.value, kind), at)
        else:
            value = state.call(kind.dtype.type, locate(ast.Name(name, ast.Load()), at))
            env[name] = AbstractValue(kind)
        casts.append(locate(ast.Assign([ast.Name(name, ast.Store())], value), at))
    return casts
