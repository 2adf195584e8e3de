"""Keeps LLVM from computing with a specialized constant where that would change the result.

Given a constant, LLVM turns `pow(x, 0.5)` into a square root, evaluates `sinf` in double precision,
and leaves the conversion of a large float to an integer undefined. It also finds constants that the
specializer does not, by unrolling loops and inlining callees. So we follow all that a specialized
constant can flow into, and hide those values from LLVM at just the operations that could differ.
"""

from __future__ import annotations

import collections
import enum
import math
import operator
import re
from typing import Any

import numpy as np
from numba.core import analysis, ir, types

from warmjit._numba.compiler.numba_ir import TypedBody, callee_of, operation_of

_POWERS = (operator.pow, operator.ipow, pow)
_SHIFTS = (operator.lshift, operator.ilshift, operator.rshift, operator.irshift)
#: These functions give the same bits whether or not LLVM knows their arguments.
_EXACT = (
    min, max, abs, float, bool, len, range, slice, enumerate, zip, math.sqrt, math.fabs, math.isnan,
    np.sqrt, np.abs, np.isnan, np.minimum, np.maximum,
)  # fmt: skip
_LIBRARY_CALL = re.compile(
    r"@(llvm\.)?(a?(sin|cos|tan)h?|sincos|atan2|exp(2|10|m1)?|log(2|10|1p)?|pow|cbrt|erfc?|hypot)f?[.(]"
)


class _Knowledge(enum.IntEnum):
    """What LLVM may be able to learn about a value."""

    #: Nothing: it comes from an array that the function was given.
    RUN_TIME = 0
    #: No more than in the unspecialized function.
    UNSPECIALIZED = 1
    #: Its value, because of a specialized constant.
    SPECIALIZED = 2


def hidden_operands(body: TypedBody) -> dict[int, set[str]]:
    """Return the variables to hide from LLVM in each statement, by the statement's id."""
    if not any(body.is_constant(each.value) for each in body.assignments):
        return {}
    knowledge = _find_knowledge(body)
    hidden = {}
    for statement in body.statements:
        operands = _operands(body, statement)
        known = [each for each in operands if knowledge[each.name] is _Knowledge.SPECIALIZED]
        if names := {each.name for each in known if _could_differ(body, statement, each)}:
            hidden[id(statement)] = names
    return hidden


def _find_knowledge(body: TypedBody) -> dict[str, _Knowledge]:
    """Return what LLVM may learn about each variable, by iterating to a fixed point."""
    knowledge: dict[str, _Knowledge] = collections.defaultdict(lambda: _Knowledge.RUN_TIME)
    flow = analysis.compute_cfg_from_blocks(body.blocks)
    decided: set[int] = set()
    before = None
    while before != (knowledge, len(decided)):
        before = (dict(knowledge), len(decided))
        for label, block in body.blocks.items():
            for statement in block.body:
                if isinstance(statement, ir.Assign):
                    name = statement.target.name
                    known = max(knowledge[name], _knowledge_of(body, statement, knowledge))
                    if known and label in decided and len(body.definitions[name]) > 1:
                        known = _Knowledge.SPECIALIZED  # The constant chooses among assignments.
                    knowledge[name] = known
                elif isinstance(statement, (ir.SetItem, ir.StaticSetItem, ir.SetAttr)):
                    if knowledge[statement.value.name] is _Knowledge.SPECIALIZED:
                        knowledge[statement.target.name] = _Knowledge.SPECIALIZED
                elif isinstance(statement, ir.Branch):
                    if knowledge[statement.cond.name] is _Knowledge.SPECIALIZED:
                        decided |= _decided_by(flow, label)
    return knowledge


def _decided_by(flow: Any, branch: int) -> set[int]:
    """Return the blocks for which the block `branch` decides whether or how often they run."""
    unavoidable = flow.post_dominators()[branch]
    found, waiting = set(), [branch]
    while waiting:
        for label, _ in flow.successors(waiting.pop()):
            if label not in found and label not in unavoidable:
                found.add(label)
                waiting.append(label)
    return found


def _knowledge_of(body: TypedBody, statement: Any, knowledge: dict[str, _Knowledge]) -> _Knowledge:
    """Return what LLVM may learn about the value of one assignment."""
    value, kind = statement.value, body.type_of(statement.target)
    if body.is_constant(value):
        return _Knowledge.SPECIALIZED
    if isinstance(value, ir.Arg) and isinstance(kind, types.Array):
        return _Knowledge.RUN_TIME
    operation = value.op if isinstance(value, ir.Expr) else None
    operands = [knowledge[name] for name in body.uses(statement)] or [_Knowledge.UNSPECIALIZED]
    if operation in ("getitem", "static_getitem") and not knowledge[value.value.name]:
        return _Knowledge.RUN_TIME
    # An integer operation can do without one of its operands, as a product with zero does.
    needs_all = operation_of(value) and isinstance(kind, (types.Float, types.Complex))
    return _Knowledge.RUN_TIME if needs_all and _Knowledge.RUN_TIME in operands else max(operands)


def _operands(body: TypedBody, statement: Any) -> list[Any]:
    """Return the variables whose value `statement` computes with, or converts."""
    if isinstance(statement, (ir.SetItem, ir.StaticSetItem)):
        item = getattr(body.type_of(statement.target), "dtype", None)
        return [] if isinstance(item, (types.Float, types.Complex)) else [statement.value]
    if isinstance(statement, ir.SetAttr):
        return [statement.value]
    if isinstance(statement, ir.Assign) and isinstance(statement.value, ir.Expr):
        return list(statement.value.list_vars())
    return []


def _could_differ(body: TypedBody, statement: Any, operand: Any) -> bool:
    """Whether the result of `statement` could depend on LLVM's knowing `operand`."""
    has_floats = _has_floats(body.type_of(operand))
    if not isinstance(statement, ir.Assign):
        return has_floats
    value = statement.value
    if value.op == "cast":
        return True  # It is returned, and the caller does not know where it came from.
    if value.op == "arrayexpr":
        return _is_inexact(value.expr)
    if operation_of(value) in _POWERS:
        return not isinstance(body.type_of(value.rhs), types.Integer)
    if operation_of(value) in _SHIFTS:
        return isinstance(body.type_of(statement.target), types.Array)
    if value.op != "call" or body.is_constant(value):
        return False
    kind, callee = body.type_of(value.func), callee_of(body, value)
    if isinstance(kind, types.NumberClass):
        return has_floats and isinstance(kind.instance_type, types.Integer)
    if isinstance(kind, types.Dispatcher):
        result = kind.dispatcher.overloads.get(body.calltypes[value].args)
        return result is None or _could_fold(result.library, has_floats)
    if any(callee is function for function in _EXACT):
        return False
    if _is_number_function(callee):
        return True
    is_overloaded = isinstance(kind, (types.Function, types.BoundFunction))
    if libraries := body.libraries_of(value) if is_overloaded else []:
        return any(_could_fold(library, has_floats) for library in libraries)
    return has_floats


def _has_floats(kind: Any) -> bool:
    if isinstance(kind, types.BaseTuple):
        return any(map(_has_floats, kind))
    inner = getattr(kind, "dtype", None) or getattr(kind, "type", None)
    return isinstance(inner or kind, (types.Float, types.Complex))


def _is_inexact(expression: Any) -> bool:
    """Whether an array expression, a tree of operators, has a power, a shift or a function."""
    if not isinstance(expression, tuple):
        return False
    function, operands = expression
    is_operator = getattr(function, "__module__", None) == "_operator"
    return not is_operator or function in (*_POWERS, *_SHIFTS) or any(map(_is_inexact, operands))


def _could_fold(library: Any, has_floats: bool) -> bool:
    """Whether a callee's LLVM IR has an operation that a constant argument could change."""
    code = str(library._final_module)
    converts = " fpto" in code and (has_floats or "itofp " in code)
    return converts or _LIBRARY_CALL.search(code) is not None


def _is_number_function(function: Any) -> bool:
    """Whether `function` may turn an integer into a float, or shift by it."""
    module = getattr(function, "__module__", None)
    is_operator = any(function is each for each in (*_POWERS, *_SHIFTS))
    return is_operator or module in ("math", "cmath") or isinstance(function, np.ufunc)
