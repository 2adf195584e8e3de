"""Types expressions and lowers them to IR."""

from __future__ import annotations

import ast
import functools
from collections.abc import Callable

import numpy as np

from warmjit._errors import CompileError
from warmjit._infer import calls, ir
from warmjit._infer.frame import (
    Frame,
    Unassigned,
    Unusable,
    convert,
    items_of,
    pack,
    run_time_value,
    unify,
)
from warmjit._program.vocabulary import Intrinsic
from warmjit._specialize.narrowing import UNNAMED
from warmjit._types import rules
from warmjit._types.model import BOOL, INT32, INT64, NONE, Array, Scalar, Tuple

_Branch = Callable[[], ir.Expr]


def lower(frame: Frame, node: ast.expr) -> ir.Expr:
    if node in frame.values:
        return _constant(frame, node)
    match node:
        case ast.Name():
            return _variable(frame, node)
        case ast.Attribute():
            return _attribute(frame, node)
        case ast.Subscript():
            return _subscript(frame, node)
        case ast.UnaryOp(op=ast.Not()):
            return ir.Operation(BOOL, "not", (lower_test(frame, node.operand),))
        case ast.UnaryOp():
            return frame.operate(node, rules.OPERATORS[type(node.op)], lower(frame, node.operand))
        case ast.BinOp() if type(node.op) in rules.OPERATORS:
            return binary(frame, node, lower(frame, node.left), lower(frame, node.right))
        case ast.Compare():
            return _comparison(frame, node, lower(frame, node.left), 0)
        case ast.BoolOp():
            return _short_circuit(frame, node, node.values, lower)
        case ast.IfExp():
            branches = (functools.partial(lower, frame, n) for n in (node.body, node.orelse))
            return _choose(frame, node, lower_test(frame, node.test), *branches)
        case ast.Tuple() if node.elts:
            items = [lower(frame, item) for item in node.elts]
            if not all(isinstance(item.type, (Scalar, Tuple)) for item in items):
                what = "a tuple in a kernel can hold only numbers and tuples."
                raise frame.error(node, what, "keep each array in a variable of its own.")
            return pack(items)
        case ast.Call():
            return calls.lower_call(frame, node, functools.partial(lower, frame))
    raise unsupported(frame, node)


def lower_test(frame: Frame, node: ast.expr) -> ir.Expr:
    if isinstance(node, ast.BoolOp) and node not in frame.values:
        return _short_circuit(frame, node, node.values, lower_test)
    return frame.truth(node, lower(frame, node))


_ALTERNATIVES: list[tuple[tuple[type, ...], str, str]] = [
    ((ast.List, ast.ListComp), "a list", "use gpu.local.array(size, dtype), or a tuple."),
    ((ast.Dict, ast.DictComp, ast.Set, ast.SetComp), "a dict or set", "use arrays."),
    ((ast.Slice,), "a slice", "index one element at a time."),
    ((ast.Lambda, ast.FunctionDef), "an inner function", "define it outside, with device=True."),
    ((ast.Raise, ast.Assert, ast.Try), "an exception", "write an error code to an array."),
    ((ast.JoinedStr,), "a string", "compute numbers, and format them on the host."),
]


def unsupported(frame: Frame, node: ast.expr | ast.stmt) -> CompileError:
    for kinds, name, fix in _ALTERNATIVES:
        if isinstance(node, kinds):
            return frame.error(node, f"a kernel cannot use {name}.", fix)
    what = f"a kernel cannot use this construct ({type(node).__name__})."
    return frame.error(node, what, "rewrite it with arithmetic, indexing, `if`, `for` and `while`.")


def _constant(frame: Frame, node: ast.expr) -> ir.Expr:
    value = frame.values[node]
    if value is None:
        return ir.Const(NONE, None)
    if result := run_time_value(value):
        return result
    what = f"a kernel cannot compute with this {type(value).__name__} at run time."
    if type(value) is int:
        raise frame.error(node, "an integer must fit in 64 bits.", "write it as a float.")
    raise frame.error(node, what, "use real numbers, tuples of them and arrays.")


def _variable(frame: Frame, node: ast.Name) -> ir.Expr:
    kind = frame.env.get(node.id)
    if isinstance(kind, Unusable):
        raise frame.error(node, f"`{node.id}` {kind.what}", kind.fix)
    if kind is not None:
        return ir.Var(kind, node.id)
    if isinstance(frame.residual.variant.snapshot.names.get(node.id), np.ndarray):
        what = f"a kernel cannot read the global array `{node.id}`."
        raise frame.error(node, what, "pass it as an argument, or make it a tuple.")
    error = frame.error(node, f"`{node.id}` is not defined here.", "assign or import it first.")
    raise Unassigned(*error.args)


def _attribute(frame: Frame, node: ast.Attribute) -> ir.Expr:
    static = frame.values.get(node.value)
    if isinstance(static, Intrinsic) and node.attr in static.members.keys() & {"x", "y", "z"}:
        return ir.Register(INT32, f"{static.name}.{node.attr}")
    fix = "check the name against docs/kernels.md, or pass the value as an argument."
    if node.value not in frame.values:
        owner = lower(frame, node.value)
        if isinstance(owner.type, Array):
            extents: list[ir.Expr] = [ir.Extent(INT64, owner, a) for a in range(owner.type.ndim)]
            if node.attr == "shape":
                return pack(extents)
            if node.attr == "size":
                return functools.reduce(lambda a, b: frame.operate(node, "mul", a, b), extents)
            if node.attr == "ndim":
                return ir.Const(INT64, owner.type.ndim)
            fix = "arrays in kernels have `shape`, `size`, `ndim` and `dtype`."
        if isinstance(owner.type, Tuple) and node.attr in owner.type.fields:
            return items_of(owner)[owner.type.fields.index(node.attr)]
    raise frame.error(node, f"a kernel cannot read the attribute `{node.attr}` of this.", fix)


def _subscript(frame: Frame, node: ast.Subscript) -> ir.Expr:
    owner = lower(frame, node.value)
    if isinstance(owner.type, Tuple):
        return _tuple_item(frame, node, owner, owner.type)
    return element(frame, owner, indices(frame, node, owner))


def indices(frame: Frame, node: ast.Subscript, array: ir.Expr) -> tuple[ir.Expr, ...]:
    if not isinstance(array.type, Array):
        what = f"this is {array.type}, not an array."
        raise frame.error(node.value, what, "pass an array, or drop the index.")
    index = lower(frame, node.slice)
    parts = items_of(index) if isinstance(index.type, Tuple) else (index,)
    if len(parts) > array.type.ndim:
        what = f"there are {len(parts)} indices, but this is {array.type}."
        raise frame.error(node, what, "give one index for each dimension.")
    return tuple(_integer(frame, node.slice, part) for part in parts)


def element(frame: Frame, array: ir.Expr, where: tuple[ir.Expr, ...]) -> ir.Expr:
    """An item of `array`, or with fewer indices than dimensions, a view."""
    assert isinstance(array.type, Array)
    item, ndim = array.type.item, array.type.ndim
    if len(where) == ndim:
        target = frame.temporary(item)
        frame.emit(ir.Load(target, array, where))
        return target
    for taken, index in enumerate(where, 1):
        array = ir.Row(Array(item, ndim - taken), array, index)
    return array


def _integer(frame: Frame, node: ast.expr, index: ir.Expr) -> ir.Expr:
    if not (isinstance(index.type, Scalar) and index.type.integral):
        what = f"an index must be an integer, but this is {index.type}."
        raise frame.error(node, what, "divide with `//`, or convert it with int(...).")
    return index


def _tuple_item(frame: Frame, node: ast.Subscript, owner: ir.Expr, kind: Tuple) -> ir.Expr:
    if isinstance(node.slice, ast.Slice):
        bounds = [bound for _, bound in ast.iter_fields(node.slice)]
        numbers = [bound and frame.values.get(bound, "") for bound in bounds]
        if all(number is None or type(number) is int for number in numbers) and numbers[2] != 0:
            if items := items_of(owner)[slice(*numbers)]:
                return pack(list(items))
    index = _integer(frame, node.slice, lower(frame, node.slice))
    if isinstance(index, ir.Const):
        if not -len(kind.items) <= index.value < len(kind.items):
            what = f"index {index.value} is out of range for {len(kind.items)} items."
            raise frame.error(node, what, "check the index, or the array's dimensions.")
        return items_of(owner)[int(index.value)]
    if not kind.uniform:
        what = f"the items of {kind} differ in type, so the index must be a constant."
        raise frame.error(node, what, "give the items one type.")
    return ir.Item(kind.items[0], owner, index)


def binary(frame: Frame, node: ast.BinOp, left: ir.Expr, right: ir.Expr) -> ir.Expr:
    name = rules.OPERATORS[type(node.op)]
    result = frame.operate(node, name, left, right)
    if not (isinstance(result, ir.Operation) and str(result.type).startswith("float")):
        return result
    for position, side in ((1, node.right), (0, node.left)):
        product, other = result.operands[position], result.operands[1 - position]
        if side in frame.residual.fused and isinstance(product, ir.Operation):
            a, b = product.operands
            if name == "sub" and position == 0:
                other = frame.operate(node, "neg", other)
            elif name == "sub":
                a = frame.operate(node, "neg", a)
            return ir.Operation(result.type, "fma", (a, b, other))
    return result


def _comparison(frame: Frame, node: ast.Compare, left: ir.Expr, index: int) -> ir.Expr:
    op, comparator = node.ops[index], node.comparators[index]
    right = lower(frame, comparator)
    if isinstance(op, (ast.Is, ast.IsNot)) and NONE in (left.type, right.type):
        outcome: ir.Expr = ir.Const(BOOL, (left.type == right.type) == isinstance(op, ast.Is))
    elif type(op) in rules.OPERATORS:
        outcome = frame.operate(node, rules.OPERATORS[type(op)], left, right)
    else:
        what = "in a kernel, `in` and `is` need constants on both sides."
        raise frame.error(node, what, "compare with `==`, and join the tests with `or`.")
    if index + 1 == len(node.ops):
        return outcome
    rest = functools.partial(_comparison, frame, node, right, index + 1)
    return _choose(frame, node, outcome, rest, lambda: ir.Const(BOOL, False))


def _short_circuit(
    frame: Frame,
    node: ast.BoolOp,
    operands: list[ast.expr],
    read: Callable[[Frame, ast.expr], ir.Expr],
) -> ir.Expr:
    first = read(frame, operands[0])
    if len(operands) == 1:
        return first
    first = frame.save(first)
    rest = functools.partial(_short_circuit, frame, node, operands[1:], read)
    branches = (rest, lambda: first) if isinstance(node.op, ast.And) else (lambda: first, rest)
    return _choose(frame, node, frame.truth(operands[0], first), *branches)


def _choose(frame: Frame, node: ast.expr, test: ir.Expr, *branches: _Branch) -> ir.Expr:
    """The value of the first branch if `test` holds, else of the second. Only that one runs."""
    blocks, values = [], []
    for branch in branches:
        with frame.nested() as block:
            values.append(branch())
        blocks.append(block)
    kind = unify(values[0].type, values[1].type)
    if kind is None or kind == NONE:
        what = f"this is {values[0].type} in one case and {values[1].type} in the other."
        raise frame.error(node, what, "give both one type, or specialize on the condition.")
    if values[0].type != values[1].type:
        frame.unified.add(UNNAMED)
    values = [convert(value, kind) for value in values]
    if not any(blocks) and not isinstance(kind, Array):
        return ir.Operation(kind, "select", (test, *values))
    target = frame.temporary(kind)
    then, otherwise = (
        [*block, ir.Assign(target, v)] for block, v in zip(blocks, values, strict=True)
    )
    frame.emit(ir.If(test, then, otherwise))
    return target
