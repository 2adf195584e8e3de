"""Wraps SPIR-V's values in objects whose operators emit instructions.

wgpu translates a module to the IR of its shader compiler, naga, and back. That IR takes the
signedness of an instruction from the types of its operands. So every value here has exactly the
type that its instructions imply.
"""

from __future__ import annotations

import operator
from collections.abc import Callable
from typing import TYPE_CHECKING, NamedTuple

from warmjit._codegen.vulkan.spirv import LIBRARY
from warmjit._program.types.model import BOOL, INT32, INT64, UINT32, UINT64, Scalar

if TYPE_CHECKING:
    from warmjit._codegen.vulkan.builder import SpirvBuilder

UNSIGNED, SIGNED = {32: UINT32, 64: UINT64}, {32: INT32, 64: INT64}

# The instruction for signed, unsigned, float and bool operands.
_INSTRUCTIONS = {
    "add": "IAdd IAdd FAdd -",
    "sub": "ISub ISub FSub -",
    "mul": "IMul IMul FMul -",
    "truediv": "- - FDiv -",
    "floordiv": "- UDiv - -",
    "mod": "- UMod - -",
    "and_": "BitwiseAnd BitwiseAnd - LogicalAnd",
    "or_": "BitwiseOr BitwiseOr - LogicalOr",
    "xor": "BitwiseXor BitwiseXor - LogicalNotEqual",
    "lshift": "ShiftLeftLogical ShiftLeftLogical - -",
    "rshift": "ShiftRightArithmetic ShiftRightLogical - -",
    "eq": "IEqual IEqual FOrdEqual LogicalEqual",
    "lt": "SLessThan ULessThan FOrdLessThan -",
    "le": "SLessThanEqual ULessThanEqual FOrdLessThanEqual -",
    "gt": "SGreaterThan UGreaterThan FOrdGreaterThan -",
    "ge": "SGreaterThanEqual UGreaterThanEqual FOrdGreaterThanEqual -",
}
_TESTS = ("eq", "lt", "le", "gt", "ge")
_NEUTRAL = {"mul": 1, **dict.fromkeys(["add", "sub", "or_", "xor", "lshift", "rshift"], 0)}


def _operator(name: str) -> Callable[[Value, Value | float], Value]:
    """Return the method for a binary operator, which folds integer constants."""
    instructions = dict(zip("iufb", _INSTRUCTIONS[name].split(), strict=True))

    def apply(left: Value, other: Value | float) -> Value:
        builder, kind = left.builder, BOOL if name in _TESTS else left.type
        wanted = UINT32 if name.endswith("shift") else left.type
        right = other if isinstance(other, Value) else builder.constant(wanted, other)
        assert right.type is wanted, (name, left.type, right.type)
        if right.known is not None:
            if left.known is not None:
                return builder.constant(kind, getattr(operator, name)(left.known, right.known))
            if right.known == _NEUTRAL.get(name):
                return left
        if name == "add" and left.known == 0:
            return right
        return builder.compute(instructions[left.type.kind], kind, left, right)

    return apply


class Value:
    """A bool, or a number of 32 or 64 bits. Its operators have SPIR-V's meaning, not Python's."""

    __slots__ = ("_id", "builder", "known", "type")

    def __init__(
        self, builder: SpirvBuilder, kind: Scalar, result: int, known: int | None = None
    ) -> None:
        self.builder = builder
        self.type = kind
        self._id = result
        #: The number, if this is a constant and not a float.
        self.known = known

    @property
    def id(self) -> int:
        """The SPIR-V id of the value."""
        # A constant is declared only now, so a 64-bit one that was folded away needs no feature.
        return (
            self._id if self.known is None else self.builder.module.constant(self.type, self.known)
        )

    __add__, __sub__, __mul__ = _operator("add"), _operator("sub"), _operator("mul")
    __truediv__, __floordiv__ = _operator("truediv"), _operator("floordiv")
    __mod__, __lshift__, __rshift__ = _operator("mod"), _operator("lshift"), _operator("rshift")
    __and__, __or__, __xor__ = _operator("and_"), _operator("or_"), _operator("xor")
    __lt__, __le__, __gt__, __ge__ = map(_operator, ("lt", "le", "gt", "ge"))
    equals = _operator("eq")

    def __neg__(self) -> Value:
        if self.type.integral:
            return self.like(0) - self
        return self.builder.compute("FNegate", self.type, self)

    def __invert__(self) -> Value:
        if self.known is not None:
            return self.like(not self.known if self.type is BOOL else ~self.known)
        return self.builder.compute("LogicalNot" if self.type is BOOL else "Not", self.type, self)

    def like(self, number: Value | float) -> Value:
        """Return a number as a constant of this value's type. A `Value` is returned as it is."""
        return number if isinstance(number, Value) else self.builder.constant(self.type, number)

    def select(self, first: Value, second: Value | float) -> Value:
        """Return `first` if this bool is true, and otherwise `second`."""
        second = first.like(second)
        assert first.type is second.type, (first.type, second.type)
        if self.known is not None:
            return first if self.known else second
        return self.builder.compute("Select", first.type, self, first, second)

    def view(self, kind: Scalar) -> Value:
        """Return the same bits as another type of the same width."""
        if kind is self.type:
            return self
        if self.known is not None and kind.integral:
            return self.builder.constant(kind, self.known)
        return self.builder.compute("Bitcast", kind, self)

    @property
    def bits(self) -> Value:
        """The same bits as an unsigned integer."""
        return self.view(UNSIGNED[self.type.bits])

    def to(self, kind: Scalar) -> Value:
        """Convert an integer to another width: truncate it, or extend it by its signedness."""
        if self.known is not None:
            return self.builder.constant(kind, self.known)
        if kind.bits == self.type.bits:
            return self.view(kind)
        bits = self.builder.safe_to_widen(self.bits) if kind.bits == 64 else self.bits
        value = self.builder.compute("UConvert", UNSIGNED[kind.bits], bits)
        if self.type is INT32:  # Mesa 22 compares the result of an SConvert with constants wrongly.
            value = (value << 32).view(INT64) >> 32
        return value.view(kind)

    def apply(self, function: str, *others: Value) -> Value:
        """Call a function of GLSL.std.450, with this value as the first argument."""
        library, number = self.builder.module.library, LIBRARY[function]
        return self.builder.compute("ExtInst", self.type, library, number, self, *others)


class Place(NamedTuple):
    """A pointer to a variable, or to an item of an array."""

    builder: SpirvBuilder
    type: Scalar
    id: int

    def load(self) -> Value:
        """Emit a load, and return the value."""
        return self.builder.compute("Load", self.type, self.id)

    def store(self, value: Value) -> None:
        """Emit a store of a value of the same type."""
        assert value.type is self.type, (value.type, self.type)
        self.builder.emit("Store", self.id, value)
