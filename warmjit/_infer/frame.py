"""The state of lowering one function, and the checks and conversions that all its parts share."""

from __future__ import annotations

import ast
import contextlib
import itertools
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple, Protocol

from warmjit._base.errors import CompileError
from warmjit._infer import ir, values
from warmjit._infer.values import ArrayView, OptionalValue, StaticValue, TupleValue, Value, convert
from warmjit._program import intrinsic_table
from warmjit._program.architectures import CudaArch, GpuArch, VulkanArch
from warmjit._program.types import rules
from warmjit._program.types.model import BOOL, INT32, INT64, NONE, Scalar, Type
from warmjit._specialize.carrying import PartialApplication
from warmjit._specialize.residual import Residual

Node = ast.expr | ast.stmt


class Unusable(NamedTuple):
    """Stands for the type of a variable whose types on different paths cannot be unified.

    That is an error only if the variable is then read.
    """

    what: str
    fix: str


#: The present type of each variable.
Env = dict[str, Type | Unusable]


class Unassigned(CompileError):
    """The error for reading a variable before any assignment, or for computing with None.

    Inside a loop it is provisional, since the next pass over the body may have seen an assignment.
    """


class NoResultYet(Exception):
    """Ends a path at a recursive call, in the pass that finds the type of the other paths."""


class Instance(NamedTuple):
    """A function that is specialized and typed for one set of argument types and constants."""

    residual: Residual
    function: ir.Function
    result: Type
    #: The variables in which values of different types meet.
    unified: frozenset[str]


class InferenceContext(Protocol):
    """The settings of the kernel that a function belongs to, and the way to infer its callees."""

    debug: bool
    lineinfo: bool
    arch: GpuArch

    def instantiate(self, partial: PartialApplication, name: str) -> Instance:
        """Return the instance of a callee for these types and constants."""


class Frame:
    """The types of one function's variables, and the IR that has been emitted for it so far.

    Methods that take a `node` point their errors at that node. A `role`, such as "an index", names
    the value in the message.
    """

    def __init__(
        self,
        context: InferenceContext,
        residual: Residual,
        lower: Callable[[Frame, ast.expr], Value],
    ) -> None:
        self.context = context
        self.residual = residual
        self.snapshot = residual.partial.snapshot
        #: Whether the function computes floats in single precision.
        self.single = residual.partial.single
        #: The value of each expression that the specializer found to be constant.
        self.values = residual.values
        self.env: Env = {}
        #: Every assignment to a name so far, with its type.
        self.bindings: list[tuple[str, Type]] = []
        #: The block that `emit` appends to.
        self.block: list[ir.Stmt] = []
        # These four become the fields of the same names in `ir.Function` and `Instance`.
        self.buffers: dict[ir.Buffer, None] = {}
        self.positions: list[ir.Expr] = []
        self.subdivides = False
        self.unified: set[str] = set()
        #: Whether some path returns, or reaches the end of the body.
        self.can_return = False
        #: The value of each function that is defined inside this one, by its node.
        self.inner_functions: dict[ast.AST, Value] = {}
        self._lower = lower
        self._numbers = itertools.count()

    def lower(self, node: ast.expr) -> Value:
        """Emit the statements that an expression needs, and return its value."""
        return self._lower(self, node)

    def site(self, node: Node) -> ir.Site:
        """Return the place of a node in the user's source."""
        return ir.Site(self.snapshot, node)

    def error(self, node: Node, what: str, fix: str) -> CompileError:
        """Return an error that points at a node."""
        return self.site(node).error(what, fix)

    def emit(self, statement: ir.Stmt) -> None:
        """Append a statement to the current block."""
        self.block.append(statement)

    @contextlib.contextmanager
    def nested(self) -> Iterator[list[ir.Stmt]]:
        """Yield a new block, which collects the statements that are emitted meanwhile."""
        outer, self.block = self.block, []
        try:
            yield self.block
        finally:
            self.block = outer

    def temporary(self, kind: ir.Kind) -> ir.Var:
        """Return a new variable for an intermediate result."""
        return ir.Var(kind, f"%{next(self._numbers)}")

    def keep(self, value: ir.Expr) -> ir.Expr:
        """Return an expression that keeps the present `value` through later assignments."""
        if isinstance(value, (ir.Const, ir.Buffer, ir.Register)):
            return value
        if isinstance(value, ir.Var) and value.is_temporary:
            return value
        target = self.temporary(value.type)
        self.emit(ir.Assign(target, value))
        return target

    def share(self, value: ir.Expr) -> ir.Expr:
        """Return `value` in a form that is cheap to use several times within one statement."""
        return value if isinstance(value, ir.Var) else self.keep(value)

    def save(self, value: Value) -> Value:
        """Apply `keep` to each leaf of a value."""
        parts = map(self.keep, values.leaves(value))
        return values.assemble(values.kind_of(value), lambda _: next(parts))

    def assign(self, target: Value, value: Value) -> None:
        """Set all the leaves of a variable at once, so that `t = t[1], t[0]` swaps."""
        pairs = zip(values.variables(target), values.leaves(value), strict=True)
        moves = [(part, source) for part, source in pairs if part != source]
        if len(moves) > 1:
            parts = {part for part, _ in moves}
            moves = [(p, self.keep(s) if ir.variables([s]) & parts else s) for p, s in moves]
        self.block += [ir.Assign(*move) for move in moves]

    def effect(
        self, node: Node, name: str, *operands: ir.Expr, result: Scalar | None = None
    ) -> Value:
        """Emit an effect, and return its result, or `NOTHING` if `result` gives no type."""
        target = self.temporary(result) if result else None
        self.emit(ir.Effect(target, name, operands, self.site(node)))
        return target or values.NOTHING

    def fault(self, node: Node, fault: ir.Fault, *numbers: ir.Expr) -> None:
        """Emit a fault, which ends the thread. `numbers` go into the exception's message."""
        self.emit(ir.Effect(None, "fault", numbers, self.site(node), fault))

    def check(self, node: Node, holds: ir.Expr, fault: ir.Fault, *numbers: ir.Expr) -> None:
        """Emit a run-time check, which raises `fault` unless the condition `holds`."""
        with self.nested() as failure:
            self.fault(node, fault, *numbers)
        self.emit(ir.If(values.test("not", holds), failure, [], self.site(node)))

    def expect(self, node: Node, holds: ir.Expr, fault: ir.Fault) -> None:
        """Emit a check that ends the thread unless `holds`, and raises only under `debug`."""
        if self.context.debug:
            self.check(node, holds, fault)
        else:
            stop = ir.Effect(None, "stop", (), self.site(node))
            self.emit(ir.If(values.test("not", holds), [stop], [], self.site(node)))

    def present(self, node: Node, value: Value) -> Value:
        """Return a value for a use that None does not allow. The thread ends if it is None."""
        if value.type == NONE:
            fix = "give it a value, or leave this out under `if ... is not None`."
            raise Unassigned(*self.error(node, "this needs a value, but gets None.", fix).args)
        if not isinstance(value, OptionalValue):
            return value
        self.expect(node, value.is_present, ir.Fault(TypeError, "this value is None"))
        return value.item

    def number(self, node: Node, value: Value, role: str) -> tuple[ir.Expr, Scalar]:
        """Return a value that must be a number, and its type."""
        value = self.present(node, value)
        if isinstance(value, (TupleValue, ArrayView, StaticValue, OptionalValue)) or not isinstance(
            value.type, Scalar
        ):
            what = f"{role} must be a number, but this is {value.type}."
            if isinstance(value, ArrayView):
                raise self.error(node, what, "work on one element at a time.")
            raise self.error(node, what, "pass one number, or specialize on what decides it.")
        return value, value.type

    def numbers(self, node: Node, operands: Sequence[Value]) -> tuple[list[ir.Expr], list[Scalar]]:
        """Return operands that must all be numbers, and their types."""
        pairs = [self.number(node, operand, "an operand") for operand in operands]
        return [value for value, _ in pairs], [kind for _, kind in pairs]

    def integer(self, node: Node, value: Value, role: str, to: Scalar = INT64) -> ir.Expr:
        """Return a value that must be an integer, converted to the type `to`."""
        value = self.present(node, value)
        if not (isinstance(value.type, Scalar) and value.type.kind in "biu"):
            what = f"{role} must be an integer, but this is {value.type}."
            raise self.error(node, what, self.integer_fix())
        return convert(self.number(node, value, role)[0], to)

    def integer_fix(self) -> str:
        """Return the advice for a float in a place that needs an integer."""
        return f"{_ROUNDED_FIX} Or divide with `//`." if self._rounds else _INTEGER_FIX

    @property
    def _rounds(self) -> bool:
        """Whether this function or a callee names a rounding, which the float may come from."""
        names = (each.reading.names for each in self.snapshot.reachable())
        return any(not each.isdisjoint(["floor", "ceil", "trunc"]) for each in names)

    def cast(self, node: Node, value: Value, to: Scalar, role: str = "the argument") -> ir.Expr:
        """Return a value that must be a number, converted without dropping an imaginary part."""
        number, kind = self.number(node, value, role)
        if kind.kind == "c" and to.kind not in "cb":
            what = f"{role} is {kind}, which cannot become {to}."
            raise self.error(node, what, "take its `real`, its `imag` or its abs(...).")
        self.require(node, to)
        return convert(number, to)

    def require(self, node: Node, item: object) -> None:
        """Refuse a type that the architecture lacks."""
        arch = self.context.arch
        if (
            getattr(item, "name", "") == "bfloat16"
            and isinstance(arch, CudaArch)
            and arch.capability < 80
        ):
            what = f"bfloat16 needs sm_80 or later, but this is for sm_{arch.capability}."
            raise self.error(node, what, "use float16 or float32, or a newer GPU.")

    def require_intrinsic(self, node: Node, row: intrinsic_table.Row) -> None:
        """Refuse an intrinsic that the architecture lacks."""
        refusal = row.vulkan
        if isinstance(self.context.arch, VulkanArch) and isinstance(
            refusal, intrinsic_table.Refused
        ):
            raise self.error(node, refusal.what.format(name=row.name), refusal.fix)

    def register(self, node: Node, name: str, axis: str = "") -> ir.Register:
        """Return a register, unless the architecture lacks it."""
        register = ir.Register(INT32, name, axis)
        self.require_intrinsic(node, intrinsic_table.ROWS[register.full_name])
        return register

    def truth(self, node: Node, value: Value) -> ir.Expr:
        """Return a value that must be a number, a tuple or None, as a bool."""
        if isinstance(value, OptionalValue):
            return values.test("and", value.is_present, self.truth(node, value.item))
        if value.type == NONE:
            return values.FALSE
        if values.is_tuple(value):
            return values.TRUE if value.items else values.FALSE
        return self.cast(node, value, BOOL, "a condition")

    def undefined(self, node: Node, kinds: Sequence[object]) -> CompileError:
        """Return the error for an operation that does not take operands of these types."""
        what = f"this operation is not defined for ({', '.join(map(str, kinds))})."
        return self.error(node, what, "check the arguments, or cast them, as in np.int64(x).")

    def operate(self, node: Node, name: str, *operands: Value) -> ir.Expr:
        """Return an operation from `rules`, with the conversions that numba would make.

        Under `debug`, this also emits the check for a division by zero.
        """
        numbers, kinds = self.numbers(node, operands)
        signature = rules.resolve(name, *kinds, single=self.single)
        if signature is None:
            raise self.undefined(node, kinds)
        result, numbers = signature.result, list(map(convert, numbers, signature.operands))
        if name in ("int", "float", "bool"):
            return convert(numbers[0], result)
        if name in _IN_RESULT_TYPE and signature.operands[0].integral:
            # An int64 with a uint64, or an integer in a float function, takes the result's type.
            numbers = [convert(number, result) for number in numbers]
        if name == "neg" and kinds[0].name == "int16":
            numbers = [convert(numbers[0], result)]  # Only for this type, numba.cuda widens first.
        if self.context.debug and name in ("truediv", "floordiv", "mod"):
            numbers[1] = self.share(numbers[1])
            self.check(node, convert(numbers[1], BOOL), _DIVISION)
        if self.context.debug and name == "pow" and result.integral:
            base, exponent = numbers = [self.share(number) for number in numbers]
            harmless = values.test(
                "or", convert(base, BOOL), self.operate(node, "ge", exponent, values.ZERO)
            )
            self.check(node, harmless, _DIVISION)
        return ir.Operation(result, name.removeprefix("gpu_"), tuple(numbers))


_INTEGER_FIX = "divide with `//`, or convert it with int(...)."
_ROUNDED_FIX = "in a kernel, math.floor, ceil and trunc give floats, so write int(math.floor(x))."
_DIVISION = ir.Fault(ZeroDivisionError, "division by zero")
#: The operations that convert integer operands to the type of the result.
_IN_RESULT_TYPE = frozenset(
    [
        *"add sub mul truediv floordiv mod and_ or_ xor atan2 hypot".split(),
        *("gpu_floor", "gpu_ceil", "gpu_trunc", *rules.REAL_FUNCTIONS),
    ]
)
