"""Rewrites what SPIR-V has no form for: the end of a thread, whole records, and `range`.

It also drops the results of atomics that nothing reads, since those can cost a lock.
"""

from __future__ import annotations

import functools
from dataclasses import replace

from warmjit._infer import ir
from warmjit._infer.values import FALSE, ONE, TRUE, select, test
from warmjit._program.types.model import BOOL, INT32, SCALARS, Record, Scalar

#: A record of more words than this is copied by a loop.
_MAX_UNROLLED = 16


@ir.kernel_pass
def lower(root: ir.Function) -> ir.Function:
    """Each fault becomes a "report" and a return, which every caller then repeats."""
    return ir.rewrite_functions(root, lambda each, is_root: _Function(each, is_root).lower())


class _Function:
    def __init__(self, function: ir.Function, is_root: bool) -> None:
        self._function = function
        stops = (site for site in map(self._stop_in, function.statements) if site)
        #: Where it can end its thread, if it has a caller to tell so by one more result.
        self._stop = None if is_root else next(stops, None)

    def _stop_in(self, node: ir.Stmt) -> ir.Site | None:
        if isinstance(node, ir.Call):
            callee = node.function
            if len(callee.results) > len(node.targets):
                return next(s.site for s in callee.statements if isinstance(s, ir.Return))
        return node.site if isinstance(node, ir.Effect) and node.name == "fault" else None

    @functools.cached_property
    def _read(self) -> set[ir.Var]:
        return ir.variables(each for s in self._function.statements for each in ir.inputs(s))

    def lower(self) -> ir.Function:
        old = self._function
        body = self._block(old.body)
        if self._stop and not old.results:
            body.append(ir.Return((FALSE,), self._stop))
        return replace(old, results=[*old.results, BOOL] if self._stop else old.results, body=body)

    def _give_up(self, site: ir.Site) -> ir.Return:
        unset = [ir.Var(kind, "unset result") for kind in self._function.results]
        return ir.Return((*unset, *[TRUE] * bool(self._stop)), site)

    def _block(self, block: list[ir.Stmt]) -> list[ir.Stmt]:
        result: list[ir.Stmt] = []
        for node in block:
            site = self._stop_in(node)
            if isinstance(node, ir.Call):
                stopped = [ir.Var(BOOL, "%stopped")] * bool(site)
                result.append(replace(node, targets=(*node.targets, *stopped)))
                if site:
                    result.append(ir.If(stopped[0], [self._give_up(site)], [], site))
            elif isinstance(node, ir.Effect) and site:
                return [*result, replace(node, name="report"), self._give_up(site)]
            elif isinstance(node, ir.Effect) and node.target and node.target not in self._read:
                result.append(replace(node, target=None))
            elif isinstance(node, ir.Return) and self._stop:
                result.append(replace(node, values=(*node.values, FALSE)))
            elif isinstance(node, ir.Store) and isinstance(node.value.type, Record):
                load = result.pop()
                assert isinstance(load, ir.Load) and load.target == node.value
                result += _copy(load, node, node.value.type)
            elif not isinstance(node, ir.Line):
                result.append(ir.map_blocks(node, self._block))
        return result


def _copy(load: ir.Load, store: ir.Store, record: Record) -> list[ir.Stmt]:
    """A loose record is reached through a pointer to bytes, and then so is each word of it."""
    word = SCALARS[f"uint{8 * min(record.alignment, 4)}"]
    name, count = load.target.name, record.size // word.size

    def moved(address: ir.Expr, index: ir.Expr) -> ir.Expr:
        if address.type == ir.Pointer(record):
            return ir.Offset(ir.Pointer(word), ir.Cast(ir.Pointer(word), address), ((index, ONE),))
        assert isinstance(address.type, ir.Pointer)
        return ir.Offset(address.type, address, ((index, ir.Const(INT32, word.size)),))

    def move(indices: list[ir.Expr]) -> list[ir.Stmt]:
        words = [(ir.Var(word, f"{name}.{n}"), index) for n, index in enumerate(indices)]
        loads = [ir.Load(each, moved(load.address, index)) for each, index in words]
        return [*loads, *(ir.Store(moved(store.address, n), each, store.site) for each, n in words)]

    if count <= _MAX_UNROLLED:
        return move([ir.Const(INT32, index) for index in range(count)])
    counter = ir.Var(INT32, f"{name}.index")
    start, stop, step = (ir.Const(INT32, number) for number in (0, count, 1))
    return [ir.For(counter, start, stop, step, move([counter]), store.site, direction=1)]


def counting(loop: ir.For) -> tuple[ir.Var, ir.Expr, ir.Expr]:
    """A variable to count in, whether it is still in range, and its next value."""
    kind, stop, step = loop.start.type, loop.stop, loop.step
    assert isinstance(kind, Scalar)
    lap, zero = ir.Var(kind, f"lap {loop.counter.name}"), ir.Const(kind, 0)
    following = ir.Operation(kind, "add", (lap, step))
    if loop.direction:
        return lap, test("lt" if loop.direction > 0 else "gt", lap, stop), following

    def distance(high: ir.Expr, low: ir.Expr) -> ir.Expr:
        return ir.Cast(SCALARS[f"uint{kind.bits}"], ir.Operation(kind, "sub", (high, low)))

    rises, falls = test("gt", step, zero), test("lt", step, zero)
    inside = select(rises, test("lt", lap, stop), test("and", falls, test("gt", lap, stop)))
    above = test("gt", distance(stop, lap), distance(step, zero))
    below = test("gt", distance(lap, stop), distance(zero, step))
    # It stops at `stop` instead of overflowing past it.
    return lap, inside, select(select(rises, above, below), following, stop)


def next_count(loop: ir.For, lap: ir.Expr) -> ir.Assign:
    kind = loop.counter.type
    assert isinstance(kind, Scalar)
    return ir.Assign(loop.counter, ir.Cast(kind, lap))
