"""Proves that a definition does what a code object does.

The definition is compiled, and the two control-flow graphs are walked in lockstep with symbols for
the values. Both must perform the same operations on the same symbols in the same order, on every
path. They may differ only where Python's optimizer depends on the layout of the source: in jumps,
in how they arrange the stack, in the order of adjacent stores to variables, and in how often they
test the truth of one value.
"""

from __future__ import annotations

import ast
import copy
import inspect
from collections.abc import Hashable, Iterator, Mapping
from dataclasses import dataclass, field
from types import CodeType
from typing import NamedTuple

from warmjit._program import bytecode
from warmjit._specialize import literals, source
from warmjit._specialize.recovery import flow
from warmjit._specialize.recovery.instructions import Step, Variable

_NEGATIONS = {"is not": "is", "not in": "in"}


class _Value(NamedTuple):
    """A constant or the result of an operation, or else the truth of such a result."""

    #: The description of a constant, or the number of a result.
    symbol: str | int
    #: For a constant its truth. For a result, True if this is `bool(result)`, False if this is
    #: `not result`, and None if this is the result itself.
    truth: bool | None = None


@dataclass
class _Walker:
    """A place in one of the two graphs, and the stack at that place."""

    step: Step
    stack: list[_Value] = field(default_factory=list)


def first_difference(definition: ast.FunctionDef, code: CodeType) -> int | None:
    """Return a line at which the code differs from the definition, or None if it does not."""
    constants: dict[str, object] = {}
    try:
        compiled = _compile(_hide_unfolded(definition, constants), code.co_freevars)
    except (SyntaxError, TypeError, ValueError):
        return code.co_firstlineno
    return _compare(code, compiled, constants)


def _hide_unfolded(definition: ast.FunctionDef, constants: dict[str, object]) -> ast.FunctionDef:
    """Replace the constants that must not be folded by names, which are added to `constants`."""

    class Hider(ast.NodeTransformer):
        """Makes the replacements."""

        def visit_Constant(self, node: ast.Constant) -> ast.expr:
            """Return the name for an unfolded constant, or else the constant."""
            if node.kind != literals.UNFOLDED:
                return node
            constants[name := f"<constant {len(constants)}>"] = node.value
            return ast.copy_location(ast.Name(name, ast.Load()), node)

    if not any(getattr(node, "kind", None) == literals.UNFOLDED for node in ast.walk(definition)):
        return definition
    result: ast.FunctionDef = Hider().visit(copy.deepcopy(definition))
    return result


def _compile(definition: ast.FunctionDef, free: tuple[str, ...]) -> CodeType:
    """Compile a definition inside a function whose parameters are its free variables."""
    inner = source.define("<recovered>", definition.args, definition.body, definition)
    parameters = [ast.copy_location(ast.arg(name), definition) for name in free]
    header = ast.arguments([], parameters, None, [], [], None, [])
    outer = source.define("<closure>", header, [inner], definition)
    module = source.compile_quietly(ast.Module([outer], []), "<recovered>", optimize=0)
    return bytecode.nested(bytecode.nested(module)[0])[-1]


def operand_key(step: Step) -> Hashable:
    """Return a value that is equal for two steps only if their operands are the same."""
    return bytecode.describe_constant(step.arg) if step.op == "CONST" else step.arg


def _header(code: CodeType) -> Hashable:
    stars = code.co_flags & (inspect.CO_VARARGS | inspect.CO_VARKEYWORDS)
    counts = code.co_argcount, code.co_posonlyargcount, code.co_kwonlyargcount
    return counts, stars, code.co_varnames[: counts[0] + counts[2] + stars.bit_count()]


def _compare(original: CodeType, compiled: CodeType, constants: Mapping[str, object]) -> int | None:
    if _header(original) != _header(compiled):
        return original.co_firstlineno
    entry = flow.graph(compiled)
    for step in flow.reachable(entry) if constants else ():
        if step.op == "LOAD" and step.arg.name in constants:
            step.op, step.arg = "CONST", constants[step.arg.name]
    waiting: list[tuple[_Walker, _Walker, dict[str | int, bool]]]
    waiting = [(_Walker(flow.graph(original)), _Walker(entry), {})]
    seen = set()
    while waiting:
        one, other, known = waiting.pop()
        if _advance(one, known) != _advance(other, known):
            return one.step.position.lineno
        if _operation(one) != _operation(other):
            return one.step.position.lineno
        if one.step.op != "BRANCH":
            known = {}
        state = _renumber(one, other, known)
        if state in seen:
            continue
        seen.add(state)
        if one.step.op == "MAKE_FUNCTION":
            if (line := _compare(one.step.arg[0], other.step.arg[0], constants)) is not None:
                return line
        waiting += _perform(one, other, dict(state[-1]))
    return None


def _advance(walker: _Walker, known: Mapping[str | int, bool]) -> dict[Variable, _Value]:
    """Move on to the next step that both graphs must have, and return the stores on the way."""
    stack, stores, passed = walker.stack, {}, set()
    while (step := walker.step) not in passed:
        passed.add(step)
        side = 0
        if step.op == "CONST":
            stack.append(_Value(bytecode.describe_constant(step.arg), bool(step.arg)))
        elif step.op == "COPY":
            stack.append(stack[-step.arg])
        elif step.op == "SWAP":
            stack[-1], stack[-step.arg] = stack[-step.arg], stack[-1]
        elif step.op == "POP_TOP":
            stack.pop()
        elif step.op == "STORE":
            stores[step.arg] = stack.pop()
        elif step.op == "UNARY_NOT":
            symbol, truth = stack.pop()
            is_constant = isinstance(symbol, str)
            stack.append(
                _Value(str(not truth), not truth) if is_constant else _Value(symbol, truth is False)
            )
        elif step.op == "BRANCH" and (outcome := _truth(stack[-1], known)) is not None:
            stack.pop()
            side = 0 if outcome else 1
        else:
            return stores
        walker.step = step.successors[side]
    walker.step = Step("SPIN", None, step.position)
    return stores


def _truth(value: _Value, known: Mapping[str | int, bool]) -> bool | None:
    if isinstance(value.symbol, str):
        return value.truth
    return known[value.symbol] != (value.truth is False) if value.symbol in known else None


def _operation(walker: _Walker) -> Hashable:
    """Describe what the walker's step does, and to which values."""
    step, stack = walker.step, walker.stack
    if step.op == "BRANCH":
        return step.op, stack[-1].symbol
    arg = step.arg[1] if step.op == "MAKE_FUNCTION" else step.arg
    if step.op == "COMPARE":
        arg = _NEGATIONS.get(arg, arg)
    return step.op, arg, step.pushes, tuple(stack[len(stack) - step.pops :])


def _renumber(
    one: _Walker, other: _Walker, known: Mapping[str | int, bool]
) -> tuple[Step, Step, Hashable, tuple[tuple[int, bool], ...]]:
    """Number the results on both stacks from 0, and return the state of the walk.

    Where both stacks hold the same value in the same place, it makes no difference what that value
    is. Forgetting it keeps `f(1 if a else 2, 1 if b else 2, ...)` from having many states.
    """
    numbers: dict[Hashable, int] = {}
    if one.stack == other.stack and one.step.op != "BRANCH":
        for walker in (one, other):
            walker.stack = [_Value(index) for index in range(len(walker.stack))]
        return one.step, other.step, None, ()
    for walker in (one, other):
        walker.stack = [
            value
            if isinstance(value.symbol, str)
            else _Value(numbers.setdefault(value.symbol, len(numbers)), value.truth)
            for value in walker.stack
        ]
    facts = tuple((numbers[symbol], truth) for symbol, truth in known.items() if symbol in numbers)
    return one.step, other.step, (tuple(one.stack), tuple(other.stack)), facts


def _perform(
    one: _Walker, other: _Walker, known: dict[int, bool]
) -> Iterator[tuple[_Walker, _Walker, dict[str | int, bool]]]:
    """Yield the pairs of places that follow the step at which both walkers stand."""
    fresh = len(one.stack) + len(other.stack)
    for side in range(len(one.step.successors)):
        facts: dict[str | int, bool] = dict(known.items())
        pair = []
        for walker in (one, other):
            step, stack, way = (
                walker.step,
                walker.stack[: len(walker.stack) - walker.step.pops],
                side,
            )
            if step.op == "BRANCH":
                tested = walker.stack[-1]
                facts[tested.symbol] = not side
                way = 1 - side if tested.truth is False else side
            elif step.op == "COMPARE" and step.arg in ("is", "in", *_NEGATIONS):
                stack.append(_Value(fresh, step.arg not in _NEGATIONS))
            elif not side:
                stack += [_Value(fresh + number) for number in range(step.pushes)]
            pair.append(_Walker(step.successors[way], stack))
        yield pair[0], pair[1], facts
