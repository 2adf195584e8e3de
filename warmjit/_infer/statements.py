"""Lowers a function body to IR, following the type of each variable along every path."""

from __future__ import annotations

import ast
import contextlib
import sys
from collections.abc import Callable
from typing import Any

import numpy as np

from warmjit._infer import assignments, closures, ir, values
from warmjit._infer.expressions import lower_test, unsupported
from warmjit._infer.frame import Env, Frame, NoResultYet, Unassigned, Unusable
from warmjit._infer.iteration import Iteration, iterations
from warmjit._infer.values import FALSE, TRUE, Value, kind_of
from warmjit._program.types import rules
from warmjit._program.types.model import BOOL, NONE, Opaque, Scalar, Type
from warmjit._specialize import scopes
from warmjit._specialize.narrowing import UNNAMED
from warmjit._specialize.state import copy_with

#: A block that control leaves at its end, and the types of the variables there.
_Edge = tuple[list[ir.Stmt], Env]


class _LoopPass:
    """The jumps and the failed reads that one pass over a loop's body has found."""

    def __init__(self) -> None:
        self.breaks: list[_Edge] = []
        self.continues: list[_Edge] = []
        #: The error of each statement that was skipped, for reading a variable with no type yet.
        self.skipped: list[Unassigned] = []


class BodyLowering:
    """Lowers the statements of one function.

    A variable can change its type by assignment. Where paths meet, it gets the unified type, and
    each path gets a conversion at its end.
    """

    def __init__(self, frame: Frame, declared: Scalar | None) -> None:
        self.frame = frame
        #: The result type from the function's `signature`, if it has one.
        self._declared = declared
        #: Each `return`, with the block that it ends. It is emitted once the result type is known.
        self._returns: list[tuple[list[ir.Stmt], Value, ast.stmt]] = []
        self._loops: list[_LoopPass] = []
        #: For each loop, the types that its head gained in earlier passes over the loops around it.
        self._gained: dict[ast.stmt, Env] = {}

    def lower(self, tree: ast.FunctionDef, kernel: bool) -> Type:
        """Emit the function's body into the frame, and return the type of its result."""
        frame = self.frame
        reaches_end = self._block(tree.body)
        frame.can_return = reaches_end or bool(self._returns)
        if reaches_end and self._returns:
            self._returns.append((frame.block, values.NOTHING, tree.body[-1]))
        result: Type | None = None
        for _, value, node in self._returns:
            kind = kind_of(value)
            if kernel and kind != NONE:
                fix = "write the result to an array, or add device=True to make this a helper."
                raise frame.error(node, "a kernel cannot return a value.", fix)
            unified = values.unify(result or kind, kind, frame.single)
            if unified is None:
                what = f"this path returns {kind}, but another returns {result}."
                fix = "return one type on every path, or specialize on what chooses between them."
                raise frame.error(node, what, fix)
            if result not in (None, kind):
                frame.unified.add(UNNAMED)
            result = unified
        for block, value, node in self._returns:
            parts = values.leaves(values.widen(value, result or NONE))
            block.append(ir.Return(tuple(parts), frame.site(node)))
        return result or NONE

    def _block(self, nodes: list[ast.stmt]) -> bool:
        """Lower statements, and return whether control can reach their end."""
        frame = self.frame
        for node in nodes:
            before = dict(frame.env) if self._loops else frame.env
            if frame.context.lineinfo:
                frame.emit(ir.Line(frame.site(node)))
            try:
                if not self._statement(node):
                    return False
            except NoResultYet:
                return False
            except Unassigned as error:
                if not self._loops:
                    raise
                # An assignment further down the loop may give the variable a type.
                self._loops[-1].skipped.append(error)
                frame.env = before
        return True

    def _statement(self, node: ast.stmt) -> bool:
        """Lower one statement, and return whether control can go on to the next."""
        frame = self.frame
        match node:
            case ast.Assign():
                assignments.assign(frame, node)
            case ast.AugAssign() if type(node.op) in rules.OPERATORS:
                assignments.update(frame, node)
            case ast.Expr():
                frame.lower(node.value)
            case ast.If():
                return self._branch(node)
            case ast.For():
                return self._for(node)
            case ast.While():
                return self._while(node)
            case ast.Break() | ast.Continue():
                loop, breaks = self._loops[-1], isinstance(node, ast.Break)
                (loop.breaks if breaks else loop.continues).append((frame.block, dict(frame.env)))
                frame.emit(ir.BREAK if breaks else ir.CONTINUE)
                return False
            case ast.Return():
                value = frame.lower(node.value) if node.value else values.NOTHING
                value = closures.closed(frame, node, value)
                if self._declared:
                    value = frame.cast(node, value, self._declared, "the result")
                self._returns.append((frame.block, value, node))
                return False
            case ast.Assert():
                self._assert(node)
            case ast.Raise():
                self._raise(node)
                return False
            case ast.FunctionDef():
                assignments.bind(frame, ast.Name(node.name), closures.define(frame, node))
            case ast.Pass() | ast.Delete() if not _deletes_item(node):
                pass
            case _:
                raise unsupported(frame, node)
        return True

    def _assert(self, node: ast.Assert) -> None:
        # Under -O an assertion is not in the bytecode, and so not in the key. It must emit nothing.
        frame = self.frame
        if frame.residual.is_recovered or not sys.flags.optimize:
            text = node.msg and frame.values.get(node.msg)
            fault = _fault(
                AssertionError, text if isinstance(text, str) else "the assertion failed"
            )
            frame.expect(node, lower_test(frame, node.test), fault)

    def _raise(self, node: ast.Raise) -> None:
        frame, made = self.frame, node.exc
        named, args = (made.func, made.args) if isinstance(made, ast.Call) else (made, [])
        kind = named and frame.values.get(named)
        plain = all(arg in frame.values and _is_plain(frame.values[arg]) for arg in args)
        if not (isinstance(kind, type) and issubclass(kind, BaseException) and plain):
            what = "a kernel can raise only an exception class, with constant text and numbers."
            raise frame.error(node, what, 'write it like: raise ValueError("n is negative").')
        text = str(Exception(*(frame.values[arg] for arg in args)))
        frame.fault(node, _fault(kind, text or "the kernel raised this"))

    def _branch(self, node: ast.If) -> bool:
        frame = self.frame
        test = lower_test(frame, node.test)
        before, blocks, edges = frame.env, [], []
        for nodes, never in ((node.body, FALSE), (node.orelse, TRUE)):
            frame.env = dict(before)
            with frame.nested() as block:
                if (self._dead_block if test == never else self._block)(nodes):
                    edges.append((block, frame.env))
            blocks.append(block)
        frame.emit(ir.If(test, blocks[0], blocks[1], frame.site(node.test)))
        return self._merge(edges)

    def _dead_block(self, nodes: list[ast.stmt]) -> bool:
        """Lower a branch that never runs, which still gives types, unless it computes with None."""
        loop = self._loops[-1] if self._loops else _LoopPass()
        records: list[list[Any]] = [loop.skipped, loop.breaks, loop.continues, self._returns]
        lengths = [len(each) for each in records]
        with contextlib.suppress(Unassigned):
            reaches_end = self._block(nodes)
            if len(loop.skipped) == lengths[0]:
                return reaches_end
        for each, length in zip(records, lengths, strict=True):
            del each[length:]
        self.frame.block.clear()
        return False

    def _merge(self, edges: list[_Edge]) -> bool:
        """Continue where the edges meet, and return whether control can get there."""
        self.frame.env = self._meet([env for _, env in edges])
        self._convert_along(edges, self.frame.env)
        return bool(edges)

    def _convert_along(self, edges: list[_Edge], met: Env) -> None:
        """Convert each variable, at the end of each edge, to its type where the edges meet."""
        frame = self.frame
        for block, env in edges:
            with frame.nested() as conversions:
                for name, kind in env.items():
                    wanted = met[name]
                    if kind is wanted or isinstance(wanted, Unusable) or isinstance(kind, Unusable):
                        continue
                    if kind != wanted:
                        frame.unified.add(name)
                        old = values.variable(kind, name)
                        frame.assign(values.variable(wanted, name), values.widen(old, wanted))
            _append(block, conversions)

    def _lower_loop_body(
        self, node: ast.For | ast.While, head: Callable[[], None]
    ) -> tuple[list[ir.Stmt], _LoopPass]:
        """Lower a loop's body repeatedly, until the types at its head stop widening.

        `head` emits the start of each iteration. The result is the last pass, with its block.

        An inner loop resumes from the types that it had reached. If it started afresh, each level
        of nesting would multiply the passes.
        """
        frame = self.frame
        entering, start = frame.env, None
        gained = self._gained.setdefault(node, {})
        widened = self._meet([entering, gained])
        returns, positions = len(self._returns), len(frame.positions)
        while widened != start:
            start, attempt = widened, _LoopPass()
            frame.env, bindings = dict(start), len(frame.bindings)
            del self._returns[returns:], frame.positions[positions:]
            self._loops.append(attempt)
            try:
                with frame.nested() as body:
                    head()
                    if self._block(node.body):
                        attempt.continues.append((body, frame.env))
            finally:
                self._loops.pop()
            widened = self._meet([start, *(env for _, env in attempt.continues)])
            if not attempt.skipped and _settled(start, widened, frame.bindings[bindings:]):
                for _, env in attempt.breaks:  # Add what earlier iterations have assigned.
                    env |= {name: kind for name, kind in widened.items() if name not in env}
                break
        gained |= {name: kind for name, kind in widened.items() if entering.get(name) != kind}
        if attempt.skipped:
            raise attempt.skipped[0]
        self._convert_along([(frame.block, entering), *attempt.continues], widened)
        frame.env = widened
        return body, attempt

    def _while(self, node: ast.While) -> bool:
        frame = self.frame
        endless = bool(frame.values.get(node.test))

        def head() -> None:
            if not endless:
                test = lower_test(frame, node.test)
                frame.positions.append(test)
                frame.emit(ir.If(test, [], [ir.BREAK], frame.site(node.test)))

        body, attempt = self._lower_loop_body(node, head)
        return self._finish(node, ir.Loop(body), attempt, endless)

    def _for(self, node: ast.For) -> bool:
        """Lower a loop. One over a tuple of mixed types becomes a loop for each item."""
        found = iterations(self.frame, node.iter)
        if len(found) == 1:
            return self._finish(node, *self._counted(node, found[0]), endless=False)
        frame, broke, ends = self.frame, self.frame.temporary(BOOL), []
        frame.emit(ir.Assign(broke, FALSE))
        for each in found:
            # The item's type differs from the last one's, and neither must widen to the other.
            for name in scopes.stores([node.target]):
                frame.env.pop(name, None)
            with frame.nested() as block:
                loop, attempt = self._counted(copy_with(node), each)
                frame.emit(loop)
            frame.emit(ir.If(broke, [], block, frame.site(node)))
            for edge, _ in attempt.breaks:
                _append(edge, [ir.Assign(broke, TRUE)])
            ends += attempt.breaks
        with frame.nested() as exhausted:
            if self._block(node.orelse):
                ends.append((exhausted, frame.env))
        reached = self._merge(ends)
        frame.emit(ir.If(broke, [], exhausted, frame.site(node)))
        return reached

    def _counted(self, node: ast.For, items: Iteration) -> tuple[ir.For, _LoopPass]:
        frame, (start, stop, step, read) = self.frame, items
        counter = frame.temporary(start.type)
        body, attempt = self._lower_loop_body(
            node, lambda: assignments.bind(frame, node.target, read(counter))
        )
        return ir.For(counter, start, stop, step, body, frame.site(node.iter)), attempt

    def _finish(
        self, node: ast.For | ast.While, loop: ir.Stmt, attempt: _LoopPass, endless: bool
    ) -> bool:
        """Emit the loop and its `else` branch, and return whether control can go on after them."""
        frame, edges = self.frame, list(attempt.breaks)
        if endless or not edges:
            frame.emit(loop)
            return self._merge(edges) if endless else self._block(node.orelse)
        with frame.nested() as exhausted:
            if self._block(node.orelse):
                edges.append((exhausted, frame.env))
        reached = self._merge(edges)
        if not (exhausted or node.orelse):
            frame.emit(loop)
            return reached
        broke = frame.temporary(BOOL)
        for block, _ in attempt.breaks:
            _append(block, [ir.Assign(broke, TRUE)])
        frame.block += [
            ir.Assign(broke, FALSE),
            loop,
            ir.If(broke, [], exhausted, frame.site(node)),
        ]
        return reached

    def _meet(self, envs: list[Env]) -> Env:
        """Return the unified type of each variable that any of the paths has assigned."""
        met: Env = {}
        for env in envs:
            for name, kind in env.items():
                other = met.setdefault(name, kind)
                if isinstance(kind, Unusable) or isinstance(other, Unusable):
                    met[name] = other if isinstance(other, Unusable) else kind
                elif other is not kind:
                    met[name] = values.unify(other, kind, self.frame.single) or _clash(other, kind)
        return met


def _is_plain(value: object) -> bool:
    """Whether a value is text, a number, None or a tuple of those. The key has all of these."""
    if type(value) is tuple:
        return all(map(_is_plain, value))
    return value is None or isinstance(
        value, (str, bytes, int, float, complex, np.number, np.bool_)
    )


def _deletes_item(node: ast.stmt) -> bool:
    return isinstance(node, ast.Delete) and not all(isinstance(t, ast.Name) for t in node.targets)


def _settled(start: Env, widened: Env, bindings: list[tuple[str, Type]]) -> bool:
    """Whether another pass would only add variables that have one type throughout the loop."""
    return all(widened[name] == kind for name, kind in start.items()) and all(
        widened.get(name, kind) == kind for name, kind in bindings if name not in start
    )


def _append(block: list[ir.Stmt], statements: list[ir.Stmt]) -> None:
    """Add statements to the end of `block`, but before a `break` or `continue` there."""
    end = len(block) - 1 if block and isinstance(block[-1], ir.Jump) else len(block)
    block[end:end] = statements


def _clash(first: Type, second: Type) -> Unusable:
    """Describe a variable whose two types cannot be unified."""
    if isinstance(first, Opaque) and isinstance(second, Opaque):
        return Unusable(
            "holds a value that exists only while compiling, but is chosen at run time.",
            "name the argument that decides it in `specialize`.",
        )
    return Unusable(
        f"is {first} on one path and {second} on another.",
        "give it one type, or specialize on what chooses between the paths.",
    )


def _fault(exception: type[BaseException], text: str) -> ir.Fault:
    """Return a fault whose message is `text` as it stands, with no place for an operand."""
    return ir.Fault(exception, text.replace("{", "{{").replace("}", "}}"))
