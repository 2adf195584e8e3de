"""Rewrites what SPIR-V cannot express: ending a thread, copying a record, and `range`.

The pass also drops the unused results of atomics, since a result can cost a lock.
"""

from __future__ import annotations

from dataclasses import replace

from warmjit._codegen.passes import exits
from warmjit._infer import ir
from warmjit._infer.values import ONE, select, test
from warmjit._program.types.model import INT32, SCALARS, Record, Scalar

#: A record of more words than this is copied by a loop.
_MAX_UNROLLED = 16


@ir.kernel_pass
def lower(root: ir.Function) -> ir.Function:
    """Return the kernel without faults and without loads or stores of whole records."""
    return ir.rewrite_functions(exits.as_returns(root, "fault"), _lowered)


def _lowered(function: ir.Function, _is_root: bool) -> ir.Function:
    read = ir.variables(each for node in function.statements for each in ir.inputs(node))

    def rewrite(block: list[ir.Stmt]) -> list[ir.Stmt]:
        result: list[ir.Stmt] = []
        for node in block:
            if isinstance(node, ir.Effect) and node.target and node.target not in read:
                result.append(replace(node, target=None))
            elif isinstance(node, ir.Store) and isinstance(node.value.type, Record):
                load = result.pop()
                assert isinstance(load, ir.Load) and load.target == node.value
                result += _copy(load, node, node.value.type)
            elif isinstance(node, ir.Return):
                return [*result, node]
            elif not isinstance(node, ir.Line):
                result.append(ir.map_blocks(node, rewrite))
        return result

    return replace(function, body=rewrite(function.body))


def _copy(load: ir.Load, store: ir.Store, record: Record) -> list[ir.Stmt]:
    """Return statements that copy a record word by word.

    A record that may be misaligned is reached through a pointer to bytes, and so are its words.
    """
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


def counter_of(loop: ir.For) -> tuple[ir.Var, ir.Expr, ir.Expr]:
    """Return a loop's induction variable, the test that it is in range, and its next value."""
    kind, stop, step = loop.start.type, loop.stop, loop.step
    assert isinstance(kind, Scalar)
    induction, zero = ir.Var(kind, f"induction {loop.counter.name}"), ir.Const(kind, 0)
    following = ir.Operation(kind, "add", (induction, step))
    if loop.direction:
        return induction, test("lt" if loop.direction > 0 else "gt", induction, stop), following

    def distance(high: ir.Expr, low: ir.Expr) -> ir.Expr:
        return ir.Cast(SCALARS[f"uint{kind.bits}"], ir.Operation(kind, "sub", (high, low)))

    rises, falls = test("gt", step, zero), test("lt", step, zero)
    inside = select(
        rises, test("lt", induction, stop), test("and", falls, test("gt", induction, stop))
    )
    above = test("gt", distance(stop, induction), distance(step, zero))
    below = test("gt", distance(induction, stop), distance(zero, step))
    # The variable stops at `stop`, instead of overflowing past it.
    return induction, inside, select(select(rises, above, below), following, stop)


def assign_counter(loop: ir.For, induction: ir.Expr) -> ir.Assign:
    """Return the statement that sets a loop's counter at the start of an iteration."""
    kind = loop.counter.type
    assert isinstance(kind, Scalar)
    return ir.Assign(loop.counter, ir.Cast(kind, induction))
