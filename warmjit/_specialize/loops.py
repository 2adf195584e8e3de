"""Specializes loops, and unrolls the small constant ones where that changes no type.

In a loop, numba gives a variable one type for all iterations: after `s = 0`, adding floats makes
`s` a float from the start. Straight-line code has no such rule. So a loop is first specialized as
a loop, which yields those types, and is unrolled only if they are known and can be kept.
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
from warmjit._specialize import arithmetic, scopes, variables
from warmjit._specialize.calls import is_prange, may_round
from warmjit._specialize.context import Context, Ledger, edit, locate
from warmjit._specialize.expressions import decided, fold, fold_test, undecided
from warmjit._specialize.facts import UNKNOWN, Env, Fact, common_type, item_of, sequence_of

if TYPE_CHECKING:
    from warmjit._specialize.statements import Rewriter

# Past these, numba's compile time grows and the back ends unroll better by themselves.
MAX_TRIPS = 16
MAX_NODES = 1024
#: A kernel has lower limits, for one iteration and for the whole loop, because NVRTC unrolls larger
#: loops in less time than we would take.
MAX_KERNEL_LAP_NODES = 32
MAX_KERNEL_NODES = 256
#: For loops that compile only when unrolled, such as one over a tuple of mixed types.
MAX_DEMANDED_NODES = 16384
#: Widening and unrolling each take further passes over a loop's body, which multiply in a nest.
#: So a loop with more levels than this is unrolled only on demand, and widens a variable only once.
MAX_LOOP_DEPTH = 4

# numba keeps every type that a value had while inference was converging. For these steps the
# earlier types are absorbed by the final ones, so the final ones are all that matters.
_WIDENINGS = {(INT32, INT64), (FLOAT64, COMPLEX128)} | {
    (narrow, wide) for narrow in (INT32, INT64, FLOAT32) for wide in (FLOAT64, COMPLEX128)
}

Block = tuple[list[ast.stmt], Env | None]


@dataclass
class Jumps:
    """What holds at each `break` and `continue` of the innermost loop."""

    breaks: list[Env] = field(default_factory=list)
    continues: list[Env] = field(default_factory=list)


class _Rolled(NamedTuple):
    """A loop that was specialized as a loop, without unrolling."""

    loop: ast.For | ast.While
    #: The environment at the start of every iteration.
    head: Env
    #: The environment after the loop, or None if control never gets there.
    after: Env | None


class _Iteration(NamedTuple):
    """The residual code of one iteration of an unrolled loop."""

    statements: list[ast.stmt]
    after: Env | None
    ends_in_break: bool


def filled(statements: list[ast.stmt], at: ast.AST) -> list[ast.stmt]:
    return statements or [locate(ast.Pass(), at)]


def rewrite_while(rw: Rewriter, node: ast.While, env: Env) -> Block:
    before = replace(rw.cx.ledger)
    first = fold_test(rw.cx, node.test, env)
    if decided(rw.cx, first) is False:
        # A loop that happens not to run still widens its variables, unless its test is fixed or
        # numba sees for itself that it fails.
        fixed = not scopes.loads([node.test]) & scopes.stores(node.body)
        if (fixed or not first.fact.derived) and rw.cx.may_drop([*node.body]):
            return rw.block(node.orelse, env)
    rw.cx.ledger = before
    rolled = _roll(rw, node, env, UNKNOWN)
    return [rolled.loop], rolled.after


def rewrite_for(rw: Rewriter, node: ast.For, env: Env) -> Block:
    cx = rw.cx
    iterable, fact = fold(cx, node.iter, env)
    start = replace(cx.ledger)
    outer = rw.in_prange
    rw.in_prange |= isinstance(iterable, ast.Call) and is_prange(cx.values.get(iterable.func))
    rolled = _roll(rw, node, env, item_of(fact))
    rw.in_prange = outer
    values = sequence_of(iterable, fact)
    # A jump in the `else` clause has already been recorded for the loop around this one.
    jumps = scopes.contains(node.orelse, ast.Break, ast.Continue)
    if values is not None and cx.rewrites and cx.spared is not None and not jumps:
        as_loop, cx.ledger = cx.ledger, replace(start)
        demanded = as_loop.demands > start.demands or _are_mixed(values, fact)
        unrolled = None
        if demanded or not _is_for_llvm(cx, iterable, rolled.loop):
            unrolled = _unroll(rw, node, env, values, rolled, demanded)
        if unrolled is not None:
            _, after = unrolled
            # If the unrolled loop always returns, the code after it would be dropped, and that
            # code's return type with it.
            goes_on = after is not None
            if demanded or (goes_on and _narrows_nothing(start, as_loop, cx.ledger, len(values))):
                cx.ledger.unrolled += 1
                if not values:
                    cx.ledger.pruned += 1
                return unrolled
        cx.ledger = as_loop
    return [edit(rolled.loop, iter=iterable)], rolled.after


def _is_for_llvm(cx: Context, iterable: ast.expr, loop: ast.stmt) -> bool:
    """Whether the loop must stay, so that LLVM finds the same constants in it as in generic code.

    LLVM can unroll a loop with written bounds in the generic function too, and may then round a
    power or a library call differently. Unrolled here, those would be computed at run time.
    """
    if cx.kernel or not cx.exact or not cx.derived.isdisjoint(scopes.walk([iterable])):
        return False
    return any(
        isinstance(getattr(node, "op", None), ast.Pow)
        or (isinstance(node, ast.Call) and may_round(cx.values.get(node.func)))
        for node in scopes.walk([loop])
    )


def _are_mixed(values: Sequence[Any], iterable: Fact) -> bool:
    """Whether no one type serves all of `values`, so that numba cannot loop over them."""
    if not values:
        return item_of(iterable).type is None
    return len({_kind(value) for value in values}) > 1


def _kind(value: Any) -> object:
    if (items := constants.items_of(value)) is not None:
        return type(value), *map(_kind, items)
    return type_of(value) or id(value)


def _narrows_nothing(start: Ledger, rolled: Ledger, unrolled: Ledger, trips: int) -> bool:
    """Whether the tests that only unrolling decides lead to no meeting of types."""
    decides_more = unrolled.pruned - start.pruned != (rolled.pruned - start.pruned) * trips
    if unrolled.orphans - rolled.orphans:
        return False
    return rolled.meetings == start.meetings or not decides_more


def _roll(rw: Rewriter, node: ast.For | ast.While, env: Env, item: Fact) -> _Rolled:
    cx = rw.cx
    targets = [node.target] if isinstance(node, ast.For) else []
    assigned = scopes.stores([*node.body, *targets])
    head = env | {name: Fact(env[name].type) if name in env else UNKNOWN for name in assigned}
    widened = rw.widened.setdefault(node, set()) if _is_deep(node) else set()
    head |= {name: UNKNOWN for name in assigned if (name, head[name].type) in widened}
    start, outer = cx.ledger, rw.jumps
    settled = endless = False
    while not settled:
        cx.ledger, rw.jumps = replace(start), Jumps()
        inside = dict(head)
        if isinstance(node, ast.For):
            header = {"target": rw.bind(node.target, item, inside)}
        else:
            test = fold_test(cx, node.test, inside)
            endless = bool(decided(cx, test))
            header = {"test": test.node if endless else undecided(cx, test)}
        body, end = rw.block(node.body, inside)
        laps = [lap for lap in (end, *rw.jumps.continues) if lap is not None]
        settled = True
        for name in assigned & env.keys():
            kind = _widened(head[name].type, [lap[name].type for lap in laps])
            if kind != head[name].type:
                widened.add((name, head[name].type))
                head[name], settled = Fact(kind), False
    breaks, rw.jumps = rw.jumps.breaks, outer
    fresh = {name: Fact(common_type([lap[name] for lap in laps])) for name in assigned - env.keys()}
    orelse, leaving = rw.block(node.orelse, None if endless else head | fresh)
    loop = edit(node, body=filled(body, node), orelse=orelse, **header)
    return _Rolled(loop, head | fresh, cx.join(leaving, *breaks))


def _is_deep(node: ast.For | ast.While) -> bool:
    return scopes.loop_depth([node]) > MAX_LOOP_DEPTH


def _widened(entering: Type | None, returning: list[Type | None]) -> Type | None:
    others = set(returning) - {entering}
    if not others:
        return entering
    wide = others.pop()
    return wide if not others and (entering, wide) in _WIDENINGS else None


def _node_budget(cx: Context, demanded: bool) -> int:
    if demanded:
        return MAX_DEMANDED_NODES
    return MAX_KERNEL_NODES if cx.kernel else MAX_NODES


def _unroll(
    rw: Rewriter, node: ast.For, env: Env, values: Sequence[Any], rolled: _Rolled, demanded: bool
) -> Block | None:
    room = _node_budget(rw.cx, demanded)
    carried: set[str] = set()
    if not demanded:
        # numba finds the reductions of a prange loop by the shape of its statements.
        # And a body that never runs still gives types to lists and to the result.
        if rw.in_prange or _is_deep(node) or not 0 < len(values) <= MAX_TRIPS:
            return None
        if rw.cx.kernel and scopes.size(rolled.loop.body) > MAX_KERNEL_LAP_NODES:
            return None
        carried = scopes.stores([*node.body, node.target]) & rw.liveness.at_head(node)
        if carried & rw.cx.pinned or any(rolled.head[name].type is None for name in carried):
            return None
    if len(values) * scopes.size(rolled.loop.body) > room:
        return None
    result: list[ast.stmt] = []
    now: Env | None = dict(env)
    broke = False
    for value in values:
        if now is None or broke:
            break
        casts = _keep_types(rw.cx, node, now, {name: rolled.head[name] for name in carried})
        merges = variables.merges(rw.cx, carried, now, node)
        lap = _lap(rw, node, now, value)
        if casts is None or lap is None:
            return None
        statements, now, broke = lap
        result += casts + merges + statements
        room -= scopes.size(statements)
        if room < 0:
            return None
    if now is not None:
        wanted = rolled.after if broke and rolled.after else rolled.head
        casts = _keep_types(rw.cx, node, now, {name: wanted[name] for name in carried})
        if casts is None or carried - now.keys():
            return None
        result += casts
        # In the user's source numba sees a loop, so it finds no constant in these variables.
        for name in scopes.stores(node.body) & now.keys():
            if now[name].known:
                now[name] = replace(now[name], computed=True)
    orelse, after = rw.block([] if broke else node.orelse, now)
    return result + orelse, after


def _lap(rw: Rewriter, node: ast.For, env: Env, value: Any) -> _Iteration | None:
    """One iteration, what holds after it, and whether it broke; None if it jumps at run time."""
    item = rw.cx.constant(value, node.iter, getattr(node.target, "id", "item"))
    target = rw.bind(node.target, item.fact, env)
    outer, rw.jumps = rw.jumps, Jumps()
    body, end = rw.block(node.body, env)
    jumps, rw.jumps = rw.jumps, outer
    exits = jumps.breaks + jumps.continues
    if exits:
        if len(exits) > 1 or not isinstance(body[-1], (ast.Break, ast.Continue)):
            return None
        body, end = body[:-1], exits[0]
    names = scopes.stores([target])
    simple = not scopes.contains([target], ast.Subscript, ast.Attribute)
    if not simple or names & (scopes.loads(body) | rw.liveness.at_head(node)):
        body.insert(0, locate(ast.Assign([target], item.node), node.target))
    return _Iteration(body, end, bool(jumps.breaks))


def _keep_types(cx: Context, at: ast.stmt, env: Env, wanted: Env) -> list[ast.stmt] | None:
    """The casts that give each variable the type it would have in the loop. Updates `env`."""
    casts: list[ast.stmt] = []
    for name in sorted(wanted.keys() & env.keys()):
        fact, kind = env[name], wanted[name].type
        if fact.type == kind and kind is not None:
            continue
        if not isinstance(kind, Scalar) or (fact.type, kind) not in _WIDENINGS:
            return None
        if fact.known:
            value, env[name] = cx.constant(arithmetic.cast(fact.value, kind), at)
        else:
            value = cx.call(kind.dtype.type, locate(ast.Name(name, ast.Load()), at))
            env[name] = Fact(kind)
        casts.append(locate(ast.Assign([ast.Name(name, ast.Store())], value), at))
    return casts
