"""Lowers a function body to IR, following the type of each variable along every path."""

from __future__ import annotations

import ast
import functools
from collections.abc import Callable
from dataclasses import dataclass, field

from warmjit._infer import expressions, ir
from warmjit._infer.expressions import lower, lower_test, unsupported
from warmjit._infer.frame import (
    Env,
    Frame,
    Unassigned,
    Unusable,
    convert,
    items_of,
    run_time_value,
    unify,
)
from warmjit._specialize.narrowing import UNNAMED
from warmjit._types import rules
from warmjit._types.model import BOOL, INT64, NONE, Array, Scalar, Tuple, Type

#: A block that control leaves at its end, and the types of the variables there.
_Edge = tuple[list[ir.Stmt], Env]
_Return = tuple[ir.Return, ast.stmt]

_STATIC = Unusable(
    "holds a value that exists only while compiling, but is chosen at run time.",
    "name the argument that decides it in `specialize`.",
)


@dataclass
class _Pass:
    """One attempt at a loop's body."""

    breaks: list[_Edge] = field(default_factory=list)
    continues: list[_Edge] = field(default_factory=list)
    skipped: list[Unassigned] = field(default_factory=list)


class Body:
    def __init__(self, frame: Frame) -> None:
        self.frame = frame
        self._returns: list[_Return] = []
        self._loops: list[_Pass] = []

    def lower(self, tree: ast.FunctionDef, kernel: bool) -> Type:
        """Emit the body into the frame, and give its return type."""
        if self._block(tree.body) and self._returns:
            self._statement(ast.copy_location(ast.Return(None), tree.body[-1]))
        result: Type | None = None
        for statement, node in self._returns:
            kind = statement.value.type if statement.value else NONE
            if kernel and kind != NONE:
                fix = "write the result to an array, or add device=True to make this a helper."
                raise self.frame.error(node, "a kernel cannot return a value.", fix)
            unified = unify(result or kind, kind)
            if unified is None:
                what = f"this path returns {kind}, but another returns {result}."
                fix = "return one type on every path, or specialize on what chooses between them."
                raise self.frame.error(node, what, fix)
            if result not in (None, kind):
                self.frame.unified.add(UNNAMED)
            result = unified
        for statement, _ in self._returns:
            statement.value = statement.value and convert(statement.value, result or NONE)
        return result or NONE

    def _block(self, nodes: list[ast.stmt]) -> bool:
        """Whether control can reach the end."""
        for node in nodes:
            before = dict(self.frame.env)
            try:
                if not self._statement(node):
                    return False
            except Unassigned as error:
                if not self._loops:
                    raise
                # An assignment further down the loop may give the variable a type.
                self._loops[-1].skipped.append(error)
                self.frame.env = before
        return True

    def _statement(self, node: ast.stmt) -> bool:
        frame = self.frame
        match node:
            case ast.Pass():
                pass
            case ast.Expr():
                if node.value not in frame.values:
                    lower(frame, node.value)
            case ast.Assign():
                self._assign(node.targets, node.value)
            case ast.AugAssign() if type(node.op) in rules.OPERATORS:
                self._update(node)
            case ast.If():
                return self._branch(node)
            case ast.For(orelse=[_, *_]) | ast.While(orelse=[_, *_]):
                what = "a loop in a kernel cannot have an `else` clause."
                raise frame.error(node, what, "set a flag before `break`, and test it afterwards.")
            case ast.For():
                return self._for(node)
            case ast.While():
                return self._loop(node.body, functools.partial(self._while_head, node))
            case ast.Break() | ast.Continue():
                self._jump(ir.Break() if isinstance(node, ast.Break) else ir.Continue())
                return False
            case ast.Return():
                self._return(node)
                return False
            case _:
                raise unsupported(frame, node)
        return True

    def _return(self, node: ast.Return) -> None:
        value = node.value and lower(self.frame, node.value)
        if value and isinstance(value.type, Array):
            what = "a GPU function cannot return an array."
            raise self.frame.error(node, what, "pass in an array for it to fill.")
        statement = ir.Return(value if value and value.type != NONE else None)
        self._returns.append((statement, node))
        self.frame.emit(statement)

    def _assign(self, targets: list[ast.expr], node: ast.expr) -> None:
        frame = self.frame
        first = targets[0]
        if node in frame.values and run_time_value(frame.values[node]) is None:
            if all(isinstance(target, ast.Name) for target in targets):
                # The specializer has put the value wherever it is known to reach.
                frame.env |= {
                    target.id: _STATIC for target in targets if isinstance(target, ast.Name)
                }
                return
        if len(targets) == 1 and isinstance(first, ast.Tuple) and isinstance(node, ast.Tuple):
            if len(first.elts) == len(node.elts):  # No tuple is built, so arrays can be swapped.
                values = [self._item(item) for item in node.elts]
                for target, value in zip(first.elts, values, strict=True):
                    self._bind(target, value)
                return
        value = lower(frame, node)
        if len(targets) > 1 or isinstance(first, (ast.Tuple, ast.List)):
            value = frame.save(value)
        for target in targets:
            self._bind(target, value)

    def _item(self, node: ast.expr) -> ir.Expr:
        static = node in self.frame.values and run_time_value(self.frame.values[node]) is None
        return ir.Const(NONE, None) if static else self.frame.save(lower(self.frame, node))

    def _bind(self, target: ast.expr, value: ir.Expr) -> None:
        frame = self.frame
        if isinstance(target, ast.Name):
            frame.env[target.id] = _STATIC if value.type == NONE else value.type
            if value.type != NONE:
                frame.emit(ir.Assign(ir.Var(value.type, target.id), value))
        elif isinstance(target, (ast.Tuple, ast.List)):
            if not isinstance(value.type, Tuple) or len(value.type.items) != len(target.elts):
                what = f"{value.type} cannot be unpacked into {len(target.elts)} names."
                raise frame.error(target, what, "give one name for each item of a tuple.")
            for part, item in zip(target.elts, items_of(value), strict=True):
                self._bind(part, item)
        elif isinstance(target, ast.Subscript):
            self._store(target, *self._place(target), value)
        else:
            raise unsupported(frame, target)

    def _place(self, target: ast.Subscript) -> tuple[ir.Expr, tuple[ir.Expr, ...]]:
        array = lower(self.frame, target.value)
        where = expressions.indices(self.frame, target, array)
        if isinstance(array.type, Array) and len(where) < array.type.ndim:
            what = f"this assigns to a whole row of {array.type}."
            raise self.frame.error(target, what, "give one index for each dimension.")
        return array, where

    def _store(
        self, node: ast.expr, array: ir.Expr, where: tuple[ir.Expr, ...], value: ir.Expr
    ) -> None:
        assert isinstance(array.type, Array)
        self.frame.scalar(node, value, "what is stored")
        self.frame.emit(ir.Store(array, where, convert(value, array.type.item)))

    def _update(self, node: ast.AugAssign) -> None:
        frame, target = self.frame, node.target
        place = self._place(target) if isinstance(target, ast.Subscript) else None
        old = expressions.element(frame, *place) if place else lower(frame, target)
        operation = ast.copy_location(ast.BinOp(target, node.op, node.value), node)
        new = expressions.binary(frame, operation, old, lower(frame, node.value))
        if place:
            self._store(target, *place, new)
        else:
            self._bind(target, new)

    def _branch(self, node: ast.If) -> bool:
        frame = self.frame
        test = lower_test(frame, node.test)
        before, blocks, edges = frame.env, [], []
        for nodes in (node.body, node.orelse):
            frame.env = dict(before)
            with frame.nested() as block:
                if self._block(nodes):
                    edges.append((block, frame.env))
            blocks.append(block)
        frame.emit(ir.If(test, *blocks))
        frame.env = _meet([env for _, env in edges])
        self._convert_along(edges, frame.env)
        return bool(edges)

    def _convert_along(self, edges: list[_Edge], met: Env) -> None:
        """Give each variable, at the end of each edge, the type that it has where they meet."""
        for block, env in edges:
            end = len(block) - (bool(block) and isinstance(block[-1], (ir.Break, ir.Continue)))
            for name, kind in env.items():
                wanted = met[name]
                if kind == wanted or isinstance(wanted, Unusable) or isinstance(kind, Unusable):
                    continue
                self.frame.unified.add(name)
                block.insert(
                    end, ir.Assign(ir.Var(wanted, name), convert(ir.Var(kind, name), wanted))
                )

    def _jump(self, jump: ir.Break | ir.Continue) -> None:
        loop = self._loops[-1]
        edges = loop.breaks if isinstance(jump, ir.Break) else loop.continues
        edges.append((self.frame.block, dict(self.frame.env)))
        self.frame.emit(jump)

    def _loop(self, nodes: list[ast.stmt], emit_head: Callable[[], None]) -> bool:
        """Lower the body again and again, until the types at its head stop widening."""
        frame = self.frame
        entering, head = frame.env, None
        widened = dict(entering)
        returns = len(self._returns)
        while widened != head:
            head, attempt = widened, _Pass()
            frame.env = dict(head)
            del self._returns[returns:]
            self._loops.append(attempt)
            try:
                with frame.nested() as body:
                    emit_head()
                    if self._block(nodes):
                        attempt.continues.append((body, frame.env))
            finally:
                self._loops.pop()
            widened = _meet([head, *(env for _, env in attempt.continues)])
        if attempt.skipped:
            raise attempt.skipped[0]
        self._convert_along([(frame.block, entering), *attempt.continues], widened)
        frame.emit(ir.Loop(body))
        frame.env = _meet([env for _, env in attempt.breaks])
        self._convert_along(attempt.breaks, frame.env)
        return bool(attempt.breaks)

    def _leave_unless(self, test: ir.Expr) -> None:
        with self.frame.nested() as leave:
            self._jump(ir.Break())
        self.frame.emit(ir.If(ir.Operation(BOOL, "not", (test,)), leave, []))

    def _while_head(self, node: ast.While) -> None:
        if not self.frame.values.get(node.test):
            self._leave_unless(lower_test(self.frame, node.test))

    def _for(self, node: ast.For) -> bool:
        frame = self.frame
        (start, stop, step), read = self._iteration(node.iter)
        counter = frame.temporary(start.type)
        frame.emit(ir.Assign(counter, start))
        unit = isinstance(step, ir.Const) and step.value == 1

        def emit_head() -> None:
            bounds = (counter, stop) if unit else (counter, stop, step)
            self._leave_unless(ir.Operation(BOOL, "lt" if unit else "in_range", bounds))
            self._bind(node.target, read(counter))
            name, operands = ("add", (counter, step)) if unit else ("advance", bounds)
            frame.emit(ir.Assign(counter, ir.Operation(counter.type, name, operands)))

        return self._loop(node.body, emit_head)

    def _iteration(self, node: ast.expr) -> tuple[list[ir.Expr], Callable[[ir.Expr], ir.Expr]]:
        """The start, stop and step of a counter, and what gives the item for each count."""
        frame = self.frame
        if isinstance(node, ast.Call) and frame.values.get(node.func) is range:
            return self._range(node), lambda count: count
        items = frame.save(lower(frame, node))
        kind, zero, one = items.type, ir.Const(INT64, 0), ir.Const(INT64, 1)
        if isinstance(kind, Array):
            length = ir.Extent(INT64, items, 0)
            return [zero, length, one], lambda count: expressions.element(frame, items, (count,))
        if isinstance(kind, Tuple) and kind.uniform:
            size = ir.Const(INT64, len(kind.items))
            return [zero, size, one], functools.partial(ir.Item, kind.items[0], items)
        fix = "loop over a range, an array, or a tuple of one type."
        raise frame.error(node, f"a kernel cannot loop over {kind}.", fix)

    def _range(self, node: ast.Call) -> list[ir.Expr]:
        frame = self.frame
        bounds = [lower(frame, arg) for arg in node.args]
        kinds = [b.type for b in bounds if isinstance(b.type, Scalar) and b.type.kind != "f"]
        signature = rules.resolve("range", *kinds) if len(kinds) == len(bounds) else None
        if signature is None or node.keywords:
            given = ", ".join(str(bound.type) for bound in bounds)
            what = f"`range` takes one to three integers, but got ({given})."
            raise frame.error(node, what, "divide with `//`, or convert with int(...).")
        if len(bounds) == 3 and isinstance(bounds[2], ir.Const) and bounds[2].value == 0:
            raise frame.error(node, "the step of a range cannot be 0.", "pass another step.")
        counter = signature.result
        bounds = [frame.save(convert(bound, counter)) for bound in bounds]
        start: list[ir.Expr] = [ir.Const(counter, 0)] * (len(bounds) == 1)
        return [*start, *bounds, ir.Const(counter, 1)][:3]


def _meet(envs: list[Env]) -> Env:
    met: Env = {}
    for env in envs:
        for name, kind in env.items():
            other = met.setdefault(name, kind)
            if isinstance(kind, Unusable) or isinstance(other, Unusable):
                met[name] = other if isinstance(other, Unusable) else kind
            else:
                met[name] = unify(other, kind) or Unusable(
                    f"is {other} on one path and {kind} on another.",
                    "give it one type, or specialize on what chooses between the paths.",
                )
    return met
