"""Checks that kernel IR keeps the rules that the passes and back ends rely on.

Only tests and people who debug the compiler import this module.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from warmjit._infer import ir
from warmjit._infer.ir.printer import statement_text
from warmjit._program import intrinsic_table
from warmjit._program.types import rules
from warmjit._program.types.model import BOOL, UINT8, Scalar


class InvalidIr(Exception):
    """The IR breaks one of its rules, which is a bug in the stage that made it."""


class _Rule(NamedTuple):
    """What an operation takes and gives."""

    #: The number of operands, or None for any number.
    arity: int | None
    #: "operand" for the type of the first operand, "bool", or "any".
    result: str
    #: Whether all operands have one type.
    is_uniform: bool = True


def _alike(names: str | Sequence[str], rule: _Rule) -> dict[str, _Rule]:
    return dict.fromkeys(names.split() if isinstance(names, str) else names, rule)


_OPERATIONS = {
    **{
        row.ir_name: _Rule(row.arity, "any")
        for row in intrinsic_table.PRIMITIVES.values()
        if isinstance(row.rule, intrinsic_table.PureRule)
    },
    **_alike(rules.REAL_FUNCTIONS, _Rule(1, "operand")),
    **_alike("rint rsqrt exp10 reciprocal sign conjugate at_run_time", _Rule(1, "operand")),
    **_alike("significand fraction", _Rule(1, "operand")),
    **_alike("neg pos invert abs floor ceil trunc round", _Rule(1, "any")),
    **_alike("real imag phase exponent bitcast", _Rule(1, "any")),
    "quotient": _Rule(2, "any"),
    **_alike("not isnan isinf isfinite signbit", _Rule(1, "bool")),
    **_alike("add sub mul truediv floordiv mod and_ or_ xor min max wrap", _Rule(2, "operand")),
    **_alike("exact_add exact_sub exact_mul position fmod remainder", _Rule(2, "operand")),
    **_alike("atan2 hypot copysign nextafter fmin fmax minimum maximum", _Rule(2, "operand")),
    **_alike("complex rect", _Rule(2, "any")),
    **_alike([*rules.COMPARISONS, "and", "or"], _Rule(2, "bool")),
    **_alike("pow lshift rshift round_to ldexp distance", _Rule(2, "any", is_uniform=False)),
    **_alike(["is_aligned", ir.MAY_SHARE], _Rule(2, "bool", is_uniform=False)),
    "leads": _Rule(3, "bool", is_uniform=False),
    "select": _Rule(3, "any", is_uniform=False),
    ir.MAY_INTERLEAVE: _Rule(1, "bool"),
    ir.OVERLAP_RISK: _Rule(None, "bool"),
}
#: The effects that no intrinsic stands for, and the detail that each must have. The Vulkan back end
#: turns a "fault" into a "report", which does not end the thread.
_DETAILS = {"print": ir.PrintFormat, "fault": ir.Fault, "report": ir.Fault}
#: The other effects that no row of `PRIMITIVES` describes, and how many operands each takes.
_INTERNAL = {"stop": 0, "is_same_barrier": 1, "external": None}
_INTERNAL |= dict.fromkeys(intrinsic_table.HINTED_LOADS, 1)
_INTERNAL |= dict.fromkeys(intrinsic_table.HINTED_STORES, 2)


def verify(root: ir.Function, *, is_rewritten: bool = False) -> None:
    """Raise `InvalidIr` at the first broken rule in a function or its callees.

    Inference assigns every variable, on some path, before it is read. With `is_rewritten`, only
    temporaries must be, since a pass may drop a dead assignment or rely on a variable's zero.
    """
    for function in ir.functions(root):
        _FunctionVerifier(function, is_rewritten).block(
            function.body, {*function.parameters}, False
        )


def _expect(holds: object, problem: str) -> None:
    if not holds:
        raise InvalidIr(problem)


def _expect_types(role: str, given: Sequence[ir.Expr], wanted: Sequence[ir.Kind]) -> None:
    found = [each.type for each in given]
    if found != list(wanted):
        raise InvalidIr(f"{role} must be ({_listed(wanted)}), not ({_listed(found)})")


def _listed(kinds: Sequence[ir.Kind]) -> str:
    return ", ".join(map(str, kinds))


def _is_integer(node: ir.Expr) -> bool:
    return isinstance(node.type, Scalar) and node.type.integral


class _FunctionVerifier:
    """Checks the statements of one function, in order."""

    def __init__(self, function: ir.Function, is_rewritten: bool) -> None:
        self._function = function
        self._is_rewritten = is_rewritten

    def block(self, block: ir.Block, assigned: set[ir.Var], in_loop: bool) -> None:
        """Check a block, and add the variables that it may set to `assigned`."""
        for position, statement in enumerate(block):
            try:
                self._check_inputs(statement, assigned)
                self._check_statement(statement, in_loop)
                if isinstance(statement, ir.VectorHint):
                    _check_vector(statement, block[position + 1 :][: statement.width])
            except InvalidIr as problem:
                line = statement_text(self._function, statement)
                raise InvalidIr(f"in {self._function.name}: {problem}\n    {line}") from None
            assigned.update(ir.targets(statement))
            if isinstance(statement, ir.If):
                before = set(assigned)
                self.block(statement.then, assigned, in_loop)
                self.block(statement.otherwise, before, in_loop)
                assigned |= before
            elif isinstance(statement, (ir.Loop, ir.For)):
                if isinstance(statement, ir.For):
                    assigned.add(statement.counter)
                # An earlier iteration may have set a variable, but never passes on a temporary.
                assigned |= {v for v in ir.targets_in(statement.body) if not v.is_temporary}
                self.block(statement.body, assigned, in_loop=True)

    def _check_inputs(self, statement: ir.Stmt, assigned: set[ir.Var]) -> None:
        for node in ir.expressions(ir.inputs(statement)):
            if not isinstance(node, ir.Var):
                _check_expression(node)
            elif node.name == ir.UNSET:
                continue
            elif node not in assigned and (node.is_temporary or not self._is_rewritten):
                raise InvalidIr(f"{node.name}: {node.type} is read before any assignment")

    def _check_statement(self, statement: ir.Stmt, in_loop: bool) -> None:
        match statement:
            case ir.Assign():
                _expect_types("the value", [statement.value], [statement.target.type])
            case ir.Load():
                _check_access(statement.address, statement.target.type)
            case ir.Store():
                _check_access(statement.address, statement.value.type)
            case ir.Effect():
                _check_effect(statement)
            case ir.Call(function=callee):
                parameters = [parameter.type for parameter in callee.parameters]
                _expect_types("the arguments", statement.arguments, parameters)
                _expect_types("the targets", statement.targets, callee.results)
            case ir.If():
                _expect_types("the test", [statement.test], [BOOL])
            case ir.For():
                _check_for(statement)
            case ir.Return():
                _expect_types("the results", statement.values, self._function.results)
            case ir.Jump():
                _expect(in_loop, "this jump is outside any loop")


def _check_access(address: ir.Expr, kind: ir.Kind) -> None:
    if not (isinstance(address.type, ir.Pointer) and address.type.item in (kind, UINT8)):
        raise InvalidIr(f"{kind} cannot be accessed through {address.type}")


def _check_for(loop: ir.For) -> None:
    _expect(_is_integer(loop.counter) and _is_integer(loop.start), "a loop must count in integers")
    _expect_types("the bounds", ir.inputs(loop), [loop.start.type] * 3)
    changed = ir.targets_in(loop.body) & ir.variables([loop.counter, *ir.inputs(loop)])
    _expect(not changed, "the body of this loop changes its counter or its bounds")


def _check_vector(hint: ir.VectorHint, following: ir.Block) -> None:
    is_uniform = {type(each) for each in following} in ({ir.Load}, {ir.Store})
    problem = f"{hint.width} loads or {hint.width} stores must follow"
    _expect(is_uniform and len(following) == hint.width, problem)


def _check_effect(effect: ir.Effect) -> None:
    name = effect.name
    if name in _DETAILS:
        _expect(isinstance(effect.detail, _DETAILS[name]), f"`{name}` has the wrong detail")
        if isinstance(effect.detail, ir.PrintFormat):
            count = sum(isinstance(part, ir.FormatField) for part in effect.detail.parts)
            _check_arity(name, effect.operands, count)
        return
    if name in _INTERNAL:
        _check_arity(name, effect.operands, _INTERNAL[name])
        return
    row = intrinsic_table.PRIMITIVES.get(name)
    if row is None or not row.is_effect:
        raise InvalidIr(f"there is no effect `{name}`")
    _check_arity(name, effect.operands, row.arity)
    if isinstance(row.rule, intrinsic_table.AtomicRule):
        address, *numbers = effect.operands
        for number in (*numbers, *ir.targets(effect)):
            _check_access(address, number.type)


def _check_arity(name: str, operands: Sequence[ir.Expr], wanted: int | None) -> None:
    if wanted is not None and len(operands) != wanted:
        raise InvalidIr(f"`{name}` takes {wanted} operands, not {len(operands)}")


def _check_expression(node: ir.Expr) -> None:
    """Check an expression against its operands, which are checked separately."""
    match node:
        case ir.Operation():
            _check_operation(node)
        case ir.Cast() if type(node.type) is not type(node.operand.type):
            raise InvalidIr(f"{node.operand.type} cannot be cast to {node.type}")
        case ir.Offset():
            base, *factors = ir.operands(node)
            _expect(isinstance(base.type, ir.Pointer), "an offset must start from a pointer")
            _expect(all(map(_is_integer, factors)), "indices and strides must be integers")
        case ir.Register() if node.name != "dynamic_bytes":
            row = intrinsic_table.PRIMITIVES.get(node.full_name)
            _expect(row and row.rule == "register", f"there is no register `{node.full_name}`")


def _check_operation(node: ir.Operation) -> None:
    name, operands = node.name, node.operands
    if name.startswith(ir.LIBDEVICE):
        return
    if name not in _OPERATIONS:
        raise InvalidIr(f"there is no operation `{name}`")
    rule = _OPERATIONS[name]
    _check_arity(name, operands, rule.arity)
    role = f"the operands of `{name}`"
    if name == "select":
        _expect_types(role, operands, [BOOL, node.type, node.type])
    elif name in ("and", "or", "not"):
        _expect_types(role, operands, [BOOL] * len(operands))
    elif rule.is_uniform:
        _expect_types(role, operands, [operands[0].type] * len(operands))
    if rule.result != "any":
        result = BOOL if rule.result == "bool" else operands[0].type
        _expect_types(f"the result of `{name}`", [node], [result])
