"""Types expressions and lowers them to IR."""

from __future__ import annotations

import ast
import enum
import functools
from collections.abc import Callable, Sequence
from typing import Any, TypeVar

from warmjit._base.errors import CompileError
from warmjit._infer import (
    attributes,
    buffers,
    calls,
    closures,
    indexing,
    ir,
    ranges,
    reductions,
    values,
)
from warmjit._infer.frame import Frame, Node, NoResultYet, Unassigned, Unusable
from warmjit._infer.values import (
    FALSE,
    TRUE,
    ArrayView,
    OptionalValue,
    StaticValue,
    TupleValue,
    Value,
    kind_of,
    test,
)
from warmjit._program.types import rules
from warmjit._program.types.model import BOOL, FLOAT32, FLOAT64, INT64, NONE, Scalar, is_integer
from warmjit._specialize import arithmetic
from warmjit._specialize.narrowing import UNNAMED

_Branch = Callable[[], Value]
_Lowered = TypeVar("_Lowered", bound=Value)


def lower(frame: Frame, node: ast.expr) -> Value:
    """Emit the statements that an expression needs, and return its value."""
    if node in frame.values:
        return buffers.constant(frame, node, frame.values[node])
    match node:
        case ast.Name():
            return _variable(frame, node)
        case ast.BinOp() if type(node.op) in rules.OPERATORS:
            return binary(frame, node, lower(frame, node.left), lower(frame, node.right))
        case ast.Subscript():
            owner = frame.present(node, lower(frame, node.value))
            if values.is_tuple(owner):
                return _tuple_item(frame, node, owner)
            if isinstance(members := values.known_value(owner), enum.EnumType):
                return _member(frame, node, members)
            return indexing.read(frame, place(frame, node, owner))
        case ast.Attribute():
            return attributes.attribute(frame, node, lower(frame, node.value))
        case ast.Call():
            return calls.lower_call(frame, node)
        case ast.UnaryOp(op=ast.Not()):
            return values.negated(lower_test(frame, node.operand))
        case ast.UnaryOp():
            return frame.operate(node, rules.OPERATORS[type(node.op)], lower(frame, node.operand))
        case ast.Compare():
            return _comparison(frame, node, lower(frame, node.left), 0)
        case ast.BoolOp():
            return _short_circuit(frame, node, node.values)
        case ast.IfExp():
            branches = (functools.partial(lower, frame, n) for n in (node.body, node.orelse))
            return _choose(frame, node, lower_test(frame, node.test), *branches)
        case ast.Tuple():
            return values.pack(calls.lower_all(frame, node.elts))
        case ast.Lambda():
            return closures.define(frame, node)
    raise unsupported(frame, node)


def lower_test(frame: Frame, node: ast.expr) -> ir.Expr:
    """Lower a condition to a bool. The operands of `and` and `or` need no common type here."""
    if not isinstance(node, ast.BoolOp) or node in frame.values:
        return frame.truth(node, lower(frame, node))
    word = "and" if isinstance(node.op, ast.And) else "or"
    result = lower_test(frame, node.values[0])
    for operand in node.values[1:]:
        result = _join(frame, node, word, result, functools.partial(lower_test, frame, operand))
    return result


#: The syntax that kernels lack: its node classes, its name in the error, and the fix.
_ALTERNATIVES: list[tuple[tuple[type, ...], str, str]] = [
    ((ast.List, ast.ListComp), "a list", "use gpu.local.array(size, dtype), or a tuple."),
    ((ast.Dict, ast.DictComp, ast.Set, ast.SetComp), "a dict or set", "use arrays."),
    ((ast.GeneratorExp, ast.Yield, ast.YieldFrom), "a generator", "write a loop."),
    ((ast.Try,), "`try`", "test for the fault before it happens."),
    ((ast.JoinedStr,), "an f-string outside `print`", "compute numbers, and print those."),
    ((ast.NamedExpr,), "`:=`", "assign on a line of its own."),
    ((ast.Match,), "a pattern that takes a value apart", "use `if` and `elif`."),
    ((ast.Starred,), "a starred name here", "slice the tuple."),
]


def unsupported(frame: Frame, node: Node) -> CompileError:
    """Return the error for syntax that a kernel cannot use."""
    for kinds, name, fix in _ALTERNATIVES:
        if isinstance(node, kinds):
            return frame.error(node, f"a kernel cannot use {name}.", fix)
    what = f"a kernel cannot use this construct ({type(node).__name__})."
    return frame.error(node, what, "rewrite it with arithmetic, indexing, `if`, `for` and `while`.")


def _variable(frame: Frame, node: ast.Name) -> Value:
    kind = frame.env.get(node.id)
    if isinstance(kind, Unusable):
        raise frame.error(node, f"`{node.id}` {kind.what}", kind.fix)
    if kind is not None:
        return values.variable(kind, node.id)
    if node.id in frame.snapshot.names:
        return buffers.constant(frame, node, frame.snapshot.names[node.id])
    error = frame.error(node, f"`{node.id}` is not defined here.", "assign or import it first.")
    raise Unassigned(*error.args)


def place(frame: Frame, node: ast.Subscript, owner: Value) -> ArrayView:
    """Return the memory that `node` selects from `owner`, which must be an array or its `flat`."""
    owner = frame.present(node, owner)
    if array := indexing.behind_flat(owner):
        at = indexing.position(frame, node, lower(frame, node.slice), values.product(array.shape))
        return indexing.flat_item(frame, array, at)
    if not isinstance(owner, ArrayView):
        fix = "pass a NumPy array or a device array as an argument, or drop the index."
        raise frame.error(node.value, f"this is {owner.type}, not an array.", fix)
    return indexing.subscript(frame, node, owner)


def _member(frame: Frame, node: ast.Subscript, kind: enum.EnumType) -> Value:
    name, members = values.known_value(lower(frame, node.slice)), dict[str, Any](kind.__members__)
    if not isinstance(name, str) or name not in members:
        what = f"this is not the name of a member of `{kind.__name__}`."
        raise frame.error(node.slice, what, f"choose among: {', '.join(members)}.")
    return buffers.constant(frame, node, members[name])


def _tuple_item(frame: Frame, node: ast.Subscript, owner: TupleValue) -> Value:
    items = owner.items
    if isinstance(node.slice, ast.Slice):
        parts = (node.slice.lower, node.slice.upper, node.slice.step)
        bounds: list[Any] = [part and values.known_value(lower(frame, part)) for part in parts]
        if not all(bound is None or is_integer(bound) for bound in bounds) or bounds[2] == 0:
            what = "the bounds of a tuple's slice must be constant integers."
            raise frame.error(node.slice, what, "name them in `specialize`, or use an array.")
        return values.pack(items[slice(*bounds)])
    index = lower(frame, node.slice)
    if isinstance(index, ir.Const) and index.type.integral:
        if not -len(items) <= index.value < len(items):
            what = f"index {index.value} is out of range for {len(items)} items."
            raise frame.error(node, what, "check the index, or the array's dimensions.")
        return items[int(index.value)]
    position = indexing.position(frame, node, index, ir.Const(INT64, len(items)))
    if not (uniform := values.as_uniform(owner)):
        what = f"the items of {owner.type} differ in type, so the index must be a constant."
        raise frame.error(node, what, "give the items one type.")
    return pick(frame, node, uniform, position)


def pick(frame: Frame, node: ast.expr, owner: TupleValue, position: ir.Expr) -> Value:
    """Return the item at a run-time position of a tuple whose items all have one type."""
    position = frame.share(position)
    columns = zip(*map(values.leaves, owner.items), strict=True)
    return values.assemble(
        owner.type.items[0], lambda _: buffers.look_up(frame, node, next(columns), position)
    )


def binary(frame: Frame, node: ast.BinOp, left: Value, right: Value) -> Value:
    """Lower a binary operator, given the values of its operands.

    A float sum becomes a fused multiply-add where the specializer has marked a product as fused.
    """
    name = rules.OPERATORS[type(node.op)]
    left, right = frame.present(node, left), frame.present(node, right)
    if name == "add" and values.is_tuple(left) and values.is_tuple(right):
        return values.pack(left.items + right.items)
    result = frame.operate(node, name, left, right)
    if not (isinstance(result, ir.Operation) and result.type in (FLOAT32, FLOAT64)):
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


def _comparison(frame: Frame, node: ast.Compare, left: Value, index: int) -> ir.Expr:
    """Lower a chain of comparisons from the operator at `index`, whose left side is `left`."""
    op, comparator = node.ops[index], node.comparators[index]
    if isinstance(op, (ast.In, ast.NotIn)) and isinstance(comparator, (ast.List, ast.Set)):
        right: Value = values.pack(calls.lower_all(frame, comparator.elts))
    else:
        right = lower(frame, comparator)
    last = index + 1 == len(node.ops)
    if not last and not isinstance(right, ir.Var):
        right = frame.save(right)
    if isinstance(op, (ast.Is, ast.IsNot)):
        outcome = _identical(frame, node, left, right)
    elif isinstance(op, (ast.In, ast.NotIn)):
        outcome = _contains(frame, node, frame.present(node, right), frame.save(left))
    else:
        outcome = _compare(frame, node, rules.OPERATORS[type(op)], left, right)
    if isinstance(op, (ast.IsNot, ast.NotIn)):
        outcome = values.negated(outcome)
    if last:
        return outcome
    return _join(frame, node, "and", outcome, lambda: _comparison(frame, node, right, index + 1))


def _contains(frame: Frame, node: ast.Compare, container: Value, item: Value) -> ir.Expr:
    if ranges.is_range(container):
        return ranges.contains(frame, node, container, item)
    if isinstance(container, ArrayView):
        return reductions.contains(frame, node, container, item)
    if not values.is_tuple(container):
        what = f"`in` needs a tuple, a range or an array, but this is {container.type}."
        raise frame.error(node, what, "compare with `==`.")
    return _fold("or", [_compare(frame, node, "eq", item, each) for each in container.items])


def _identical(frame: Frame, node: ast.Compare, left: Value, right: Value) -> ir.Expr:
    for one, other in ((left, right), (right, left)):
        if isinstance(one, OptionalValue) and other.type == NONE:
            return test("not", one.is_present)
        member = values.as_instance(_parts(one)[1])
        varies = not isinstance(one, StaticValue) and other.type != NONE
        if varies and isinstance(values.class_of(member.type), enum.EnumType):
            return _compare(frame, node, "eq", left, right)
    if NONE in (left.type, right.type) or (
        isinstance(left, StaticValue) and isinstance(right, StaticValue)
    ):
        return TRUE if left.type == right.type else FALSE
    if isinstance(left.type, Scalar) and isinstance(right.type, Scalar):  # As in numba.
        return frame.operate(node, "eq", left, right) if left.type is right.type else FALSE
    what = f"in a kernel, `is` cannot compare {left.type} with {right.type}."
    raise frame.error(node, what, "compare with `==`.")


def _compare(frame: Frame, node: ast.Compare, name: str, left: Value, right: Value) -> ir.Expr:
    """Compare two numbers, two tuples or two compile-time objects."""
    if isinstance(left, StaticValue) and isinstance(right, StaticValue):
        outcome = arithmetic.compare(name, left.type.value, right.type.value, frame.single)
        if outcome is not None:
            return TRUE if outcome else FALSE
    if NONE in (left.type, right.type) and name in ("eq", "ne"):
        is_same = _identical(frame, node, left, right)
        return is_same if name == "eq" else values.negated(is_same)
    if name in ("eq", "ne") and any(isinstance(side, OptionalValue) for side in (left, right)):
        (has_left, left), (has_right, right) = _parts(left), _parts(right)
        is_same = test("eq", has_left, has_right)
        if_both = _compare(frame, node, "eq", left, right)
        is_same = test("and", is_same, test("or", values.negated(has_left), if_both))
        return is_same if name == "eq" else test("not", is_same)
    if ranges.is_range(left) or ranges.is_range(right):
        raise frame.error(node, "a kernel cannot compare ranges.", "compare their bounds.")
    if values.class_of(left.type) or values.class_of(right.type):
        left, right = values.as_instance(left), values.as_instance(right)
    if not (isinstance(left, TupleValue) and isinstance(right, TupleValue)):
        return frame.operate(node, name, left, right)
    pairs = [(frame.save(a), frame.save(b)) for a, b in zip(left.items, right.items, strict=False)]
    lengths = (ir.Const(INT64, len(side.items)) for side in (left, right))
    result = test(name, *lengths)
    for a, b in reversed(pairs):  # The first pair that differs decides.
        equal = _compare(frame, node, "eq", a, b)
        decides = FALSE if name == "eq" else _compare(frame, node, name, a, b)
        result = frame.keep(values.select(equal, result, decides))
    return result


def _parts(value: Value) -> tuple[ir.Expr, Value]:
    """Return whether a value is not None, and what it then is."""
    return (value.is_present, value.item) if isinstance(value, OptionalValue) else (TRUE, value)


def _fold(word: str, tests: Sequence[ir.Expr]) -> ir.Expr:
    """Join tests with `word` in a balanced tree, since a tuple can have a thousand items."""
    if len(tests) < 2:
        return tests[0] if tests else FALSE
    middle = len(tests) // 2
    return test(word, _fold(word, tests[:middle]), _fold(word, tests[middle:]))


def _join(
    frame: Frame, node: ast.expr, word: str, first: ir.Expr, rest: Callable[[], ir.Expr]
) -> ir.Expr:
    """Return `first and rest()`, or `first or rest()`, for two bools.

    This emits a branch only if the second operand needs statements.
    """
    with frame.nested() as block:
        second = _attempt(rest, is_dead=first == (TRUE if word == "or" else FALSE))
    if second is None:
        return first
    if not block:
        return test(word, first, second)
    target = frame.temporary(BOOL)
    sides: list[list[ir.Stmt]] = [
        [*block, ir.Assign(target, second)],
        [ir.Assign(target, ir.Const(BOOL, word == "or"))],
    ]
    then, otherwise = sides if word == "and" else sides[::-1]
    frame.emit(ir.If(first, then, otherwise, frame.site(node)))
    return target


def _attempt(branch: Callable[[], _Lowered], *, is_dead: bool) -> _Lowered | None:
    """Lower one side of a choice, or return None if the other side alone must give the type.

    That is so for a recursive call with no result yet, and for a dead side that computes with None.
    """
    try:
        return branch()
    except NoResultYet:
        return None
    except Unassigned:
        if is_dead:
            return None
        raise


def _short_circuit(frame: Frame, node: ast.BoolOp, operands: list[ast.expr]) -> Value:
    """Lower `and` or `or` where the result is one of the operands, and not just its truth."""
    first = lower(frame, operands[0])
    if len(operands) == 1:
        return first
    first = frame.save(first)
    rest = functools.partial(_short_circuit, frame, node, operands[1:])
    branches = (rest, lambda: first) if isinstance(node.op, ast.And) else (lambda: first, rest)
    return _choose(frame, node, frame.truth(operands[0], first), *branches)


def _choose(frame: Frame, node: ast.expr, condition: ir.Expr, *branches: _Branch) -> Value:
    """Return the first branch's value if `condition` holds, and else the second's.

    Only the chosen branch's statements run.
    """
    blocks, results = [], []
    for branch, never in zip(branches, (FALSE, TRUE), strict=True):
        with frame.nested() as block:
            result = _attempt(branch, is_dead=condition == never)
        if result is not None:
            blocks.append(block)
            results.append(result)
    if not results:
        raise NoResultYet
    if len(results) == 1:
        frame.block += blocks[0]
        return results[0]
    first, second = map(kind_of, results)
    kind = values.unify(first, second, frame.single)
    if kind is None:
        other = "another" if str(first) == str(second) else second
        what = f"this is {first} in one case and {other} in the other."
        raise frame.error(node, what, "give both one type, or specialize on the condition.")
    if first != second:
        frame.unified.add(UNNAMED)
    results = [values.widen(result, kind) for result in results]
    if not any(blocks):
        shared = frame.share(condition) if len(values.leaves(results[0])) > 1 else condition
        return values.choose(shared, *results)
    target = values.assemble(kind, frame.temporary)
    for block, result in zip(blocks, results, strict=True):
        block += map(ir.Assign, values.variables(target), values.leaves(result))
    frame.emit(ir.If(condition, blocks[0], blocks[1], frame.site(node)))
    return target
