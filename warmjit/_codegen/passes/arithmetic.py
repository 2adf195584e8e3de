"""Rewrites integer expressions into cheaper ones that give the same values.

A kernel's integers are mostly int64s. Their overflow wraps, their division rounds down, and as
indices they count from the end when negative. Each of these rules costs instructions that known
bounds can save. `tighten` supplies the bounds of the variables.
"""

from __future__ import annotations

from warmjit._codegen.passes import intervals
from warmjit._codegen.passes.intervals import Interval, within
from warmjit._infer import ir
from warmjit._program.assumptions import SMALL
from warmjit._program.types.model import INT32, INT64, UINT32, UINT64, Scalar

#: An expression, and the bounds of its value if it is an integer.
Bounded = tuple[ir.Expr, Interval]
#: The bounds of variables and registers. With each goes the expression to read in its place, which
#: is a constant, a register or the variable itself.
State = dict[ir.Expr, Bounded]

NARROW = INT32.limits
_ANY = (0, 1)  # The bounds of a bool. They also fill the place for any other non-integer.
_REGISTERS = {
    "threadIdx": (0, 1023),
    "blockDim": (1, 1024),
    "blockIdx": (0, 65534),
    "gridDim": (1, 65535),
    "laneid": (0, 31),
    "dynamic_bytes": (0, 2**20),
}


def limits(kind: ir.Kind) -> Interval:
    """Return the least and the greatest value of an integer type, or (0, 1) for any other type."""
    return kind.limits if isinstance(kind, Scalar) and kind.integral else _ANY


def is_integer(kind: ir.Kind) -> bool:
    """Whether a type is a signed or an unsigned integer."""
    return isinstance(kind, Scalar) and kind.integral


def narrowed(node: ir.Expr) -> ir.Expr:
    """Return an int32 expression with the value of `node`, which must fit in an int32."""
    if isinstance(node, ir.Cast) and node.type in (INT64, UINT64) and is_integer(node.operand.type):
        node = node.operand
    if isinstance(node, ir.Const):
        return ir.Const(INT32, (int(node.value) + 2**31) % 2**32 - 2**31)
    return node if node.type is INT32 else ir.Cast(INT32, node)


class Rewriter:
    """A callable that returns the cheaper form of an expression, and the bounds of its value.

    `small_grid` says that each axis of the grid has fewer than `SMALL` threads, and `small_arrays`
    that each array has fewer than `SMALL` items. The caller keeps `state` and `fits` up to date.
    """

    def __init__(self, small_grid: bool, small_arrays: bool) -> None:
        self._small_grid = small_grid
        self._small_arrays = small_arrays
        self.state: State = {}
        #: Whether every value that each 64-bit variable has been given fits in 32 bits.
        self.fits: dict[ir.Var, bool] = {}

    def is_wide(self, node: ir.Expr) -> bool:
        """Whether an expression is computed in 64 bits, however small a test has shown it to be.

        Such an index is left wide, since NVRTC cannot tell that addresses are adjacent if they come
        from truncating it.
        """
        if isinstance(node, ir.Var):
            return not self.fits.get(node, True)
        return isinstance(node, ir.Operation) and node.type in (INT64, UINT64)

    def __call__(self, node: ir.Expr) -> Bounded:
        if isinstance(node, ir.Var):
            return self.state.get(node) or (node, limits(node.type))
        if isinstance(node, ir.Const):
            return node, (int(node.value),) * 2 if node.type.integral else _ANY
        if isinstance(node, ir.Operation):
            return self._operation(node, [self(operand) for operand in node.operands])
        if isinstance(node, ir.Offset):
            return self._offset(node), _ANY
        if isinstance(node, ir.Cast):
            return self._cast(node)
        if isinstance(node, ir.Register):
            return self.state.get(node) or (node, self._register(node))
        return node, _ANY

    def _register(self, register: ir.Register) -> Interval:
        low, high = _REGISTERS[register.name]
        if register.axis == "x" and register.name in ("blockIdx", "gridDim"):
            high = SMALL - 1 if self._small_grid else 2**31 - 1
        return low, high

    def _cast(self, node: ir.Cast) -> Bounded:
        operand, bounds = self(node.operand)
        to, given = node.type, operand.type
        if not (isinstance(to, Scalar) and isinstance(given, Scalar) and given.kind in "biu"):
            return ir.Cast(to, operand), limits(to)
        if given.bits == 64 and within(bounds, NARROW):
            operand = narrowed(operand)
        if not (to.integral and within(bounds, to.limits)):
            return ir.Cast(to, operand), limits(to)
        return _known(operand if operand.type is to else ir.Cast(to, operand), to, bounds)

    def _offset(self, node: ir.Offset) -> ir.Expr:
        terms = []
        for term in node.terms:
            (index, reach), (stride, steps) = self(term[0]), self(term[1])
            fits = self._small_arrays and within(reach, NARROW) and within(steps, NARROW)
            if fits and not (isinstance(stride, ir.Const) and self.is_wide(index)):
                index, stride = narrowed(index), narrowed(stride)
            terms.append((index, stride))
        return ir.Offset(node.type, self(node.base)[0], tuple(terms))

    def _operation(self, node: ir.Operation, parts: list[Bounded]) -> Bounded:
        kind, name = node.type, node.name
        operands = tuple(operand for operand, _ in parts)
        if name in intervals.MIRRORED and operands[0].type in (INT64, UINT64):
            if all(within(bounds, NARROW) for _, bounds in parts):
                operands = tuple(map(narrowed, operands))
        if isinstance(kind, Scalar) and kind.integral:
            if name == "position":
                return self._position(*parts)
            if name == "select":
                return _selected(kind, *parts)
            if name in intervals.RULES and (name.endswith("shift") or operands[0].type is kind):
                return self._integer(kind, name, parts)
        return ir.Operation(kind, name, operands), limits(kind)

    def _position(self, index: Bounded, extent: Bounded) -> Bounded:
        """Rewrite an index that may be negative.

        The index is taken to be in bounds, so the result is less than the extent.
        """
        (number, (lowest, _)), (length, lengths) = index, extent
        if lowest >= 0:
            return index
        if not within(lengths, NARROW):
            return ir.Operation(INT64, "wrap", (number, length)), INT64.limits
        wrapped = ir.Operation(INT32, "wrap", (narrowed(number), narrowed(length)))
        return ir.Cast(INT64, wrapped), NARROW

    def _integer(self, kind: Scalar, name: str, parts: list[Bounded]) -> Bounded:
        """Rewrite an integer operation, in a cheaper type if it cannot overflow."""
        operands, given = [operand for operand, _ in parts], [bounds for _, bounds in parts]
        if name == "wrap" and given[0][0] >= 0:
            return parts[0]
        if name in ("floordiv", "mod", "lshift") and given[1][0] == given[1][1]:
            if simpler := _by_constant(name, given[1][0]):
                name, given[1] = simpler[0], (simpler[1],) * 2
                operands = [_as(kind, operands[0]), ir.Const(kind, simpler[1])]
        bounds = intervals.RULES[name](*given)
        if name == "mul" and self._small_grid and _counts_threads(*operands):
            bounds = bounds[0], min(bounds[1], SMALL - 1)
        if not within(bounds, kind.limits):
            return ir.Operation(kind, name, tuple(operands)), kind.limits
        unsigned = name in ("floordiv", "mod") and given[0][0] >= 0 and given[1][0] >= 0
        short = not name.endswith("shift") or within(given[1], (0, 31))
        if name in ("add", "sub") or (name == "mul" and any(a == b for a, b in given)):
            short = not any(map(self.is_wide, operands))
        work = kind
        if short and within(bounds, NARROW) and all(within(each, NARROW) for each in given):
            work, operands = (UINT32 if unsigned else INT32), list(map(narrowed, operands))
        elif unsigned:
            work = UINT64
        if unsigned:
            operands = [_as(work, operand) for operand in operands]
        exact = f"exact_{name}" if name in ("add", "sub", "mul") else name
        return _known(_as(kind, ir.Operation(work, exact, tuple(operands))), kind, bounds)


def _by_constant(name: str, number: int) -> tuple[str, int] | None:
    """Return a simpler equivalent of an operation with a constant, as its name and constant."""
    if name == "lshift":
        return ("mul", 2**number) if 0 <= number < 31 else None
    if number <= 0 or number & (number - 1):
        return None
    return ("and_", number - 1) if name == "mod" else ("rshift", number.bit_length() - 1)


def _counts_threads(*factors: ir.Expr) -> bool:
    """Whether this is the size of a block times a number of blocks, along one axis."""
    inner = [f.operand if isinstance(f, ir.Cast) and f.type is INT64 else f for f in factors]
    first, second = inner
    if not (isinstance(first, ir.Register) and isinstance(second, ir.Register)):
        return False
    names = {first.name, second.name}
    return first.axis == second.axis and names in (
        {"blockDim", "blockIdx"},
        {"blockDim", "gridDim"},
    )


def _selected(kind: Scalar, test: Bounded, first: Bounded, second: Bounded) -> Bounded:
    bounds = intervals.hull(first[1], second[1])
    if kind.bits == 64 and within(bounds, NARROW):
        choice = ir.Operation(INT32, "select", (test[0], narrowed(first[0]), narrowed(second[0])))
        return ir.Cast(kind, choice), bounds
    return ir.Operation(kind, "select", (test[0], first[0], second[0])), bounds


def _as(kind: Scalar, node: ir.Expr) -> ir.Expr:
    if isinstance(node, ir.Const):
        return ir.Const(kind, node.value)
    return node if node.type is kind else ir.Cast(kind, node)


def _known(node: ir.Expr, kind: Scalar, bounds: Interval) -> Bounded:
    """Pair an expression with its bounds, and fold it if they leave only one value."""
    return ir.Const(kind, bounds[0]) if bounds[0] == bounds[1] else node, bounds
