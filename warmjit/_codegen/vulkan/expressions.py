"""Emits the expressions of one function, and keeps its variables."""

from __future__ import annotations

import collections
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from warmjit._codegen.vulkan import integers, numbers, operations
from warmjit._codegen.vulkan.builder import HEADER_BYTES, SpirvBuilder
from warmjit._codegen.vulkan.numbers import Parts
from warmjit._codegen.vulkan.points_to import FunctionContext, MemoryAnalysis, RegionSet, unit_of
from warmjit._codegen.vulkan.regions import rescaled
from warmjit._codegen.vulkan.threads import Threads
from warmjit._codegen.vulkan.values import Place, Value
from warmjit._infer import ir
from warmjit._program.types.model import INT32, INT64, UINT32, Scalar


class ModuleState(NamedTuple):
    """The objects that all the functions of a module share."""

    builder: SpirvBuilder
    analysis: MemoryAnalysis
    threads: Threads
    library: operations.Library
    #: Whether each temporary that is set once is read only later in the same block, or in blocks
    #: within it. Such a temporary needs no variable. Predication and flattening end this guarantee.
    is_scoped: bool


def value_types(kind: ir.Kind, regions: RegionSet) -> list[Scalar]:
    """Return the types of the SPIR-V values that hold one value of the IR.

    A pointer is an offset, followed by the number of its region if there can be more than one.
    """
    if isinstance(kind, Scalar):
        return numbers.value_types(kind)
    return [UINT32, UINT32] if len(regions) > 1 else [UINT32]


def _scalar(kind: ir.Kind) -> Scalar:
    assert isinstance(kind, Scalar)
    return kind


def _is_integer(kind: ir.Kind) -> bool:
    return isinstance(kind, Scalar) and kind.integral


class Scope:
    """The variables of one function, in which its expressions are evaluated."""

    def __init__(
        self, state: ModuleState, context: FunctionContext, offsets: Mapping[ir.Var, int]
    ) -> None:
        """For the kernel, `offsets` has each parameter's offset in the uniform buffer."""
        self._state = state
        self._builder = state.builder
        self._context = context
        self._narrow = context.function.narrow
        self._places: dict[ir.Var, Sequence[Place]] = {}
        self._values: dict[ir.Var, Parts] = {}
        statements = context.function.statements
        writes = collections.Counter(target for each in statements for target in ir.targets(each))
        self._single_assignment = {
            variable
            for variable, count in writes.items()
            if state.is_scoped and count == 1 and variable.is_temporary
        }
        # A parameter that is never assigned is read where it is used. So an int64 that is only used
        # as an int32 needs no 64-bit support from the device.
        self._offsets = {each: offset for each, offset in offsets.items() if each not in writes}
        for parameter, offset in offsets.items():
            if parameter in writes:
                self.set(parameter, self._argument(parameter, offset))

    def receive(self, parameter: ir.Var) -> Sequence[Place]:
        """Declare and return the variables in which callers pass a parameter."""
        kinds = value_types(parameter.type, self._context.points_to(parameter))
        self._places[parameter] = [self._builder.private(kind) for kind in kinds]
        return self._places[parameter]

    def _argument(self, parameter: ir.Var, offset: int) -> Parts:
        """Read a parameter of the kernel from the uniform buffer."""
        builder, kind = self._builder, parameter.type
        word, byte = divmod(HEADER_BYTES + offset, 4)
        if isinstance(kind, Scalar):
            if kind.size < 4:
                bits = builder.uniform(word) >> 8 * byte & 256**kind.size - 1
                return [numbers.from_bits(kind, bits)]
            return numbers.join(kind, [builder.uniform(word + n) for n in range(kind.size // 4)], 4)
        start = builder.once(parameter, lambda: rescaled(builder.uniform(word), 1, unit_of(kind)))
        given = self._context.given[parameter]
        return [start, builder.uniform(word + 1) if len(given) > 1 else start.like(min(given))]

    def _variable(self, variable: ir.Var) -> Sequence[Place]:
        if variable not in self._places:
            kinds = value_types(variable.type, self._context.points_to(variable))
            narrow = variable in self._narrow
            self._places[variable] = [self._builder.variable(INT32 if narrow else k) for k in kinds]
        return self._places[variable]

    def assign(self, target: ir.Var, node: ir.Expr) -> None:
        """Evaluate an expression into a variable."""
        self.set(target, [self._low_word(node)] if target in self._narrow else self.parts(node))

    def set(self, target: ir.Var, parts: Parts) -> None:
        """Put values that have been computed already into a variable."""
        if target in self._narrow:
            parts = [parts[0].to(INT32)]
        if target in self._single_assignment:
            self._values[target] = parts
        else:
            for place, part in zip(self._variable(target), parts, strict=False):
                place.store(part)

    def _held(self, variable: ir.Var) -> Parts:
        """Return what a variable holds, which for a narrow variable is an int32."""
        if variable in self._offsets:
            return self._argument(variable, self._offsets[variable])
        if variable in self._values:
            return self._values[variable]
        parts = [place.load() for place in self._variable(variable)]
        return self.completed(variable.type, self._context.points_to(variable), parts)

    def completed(self, kind: ir.Kind, regions: RegionSet, parts: Parts) -> Parts:
        """Return `parts`, with the region's number added to a pointer that was kept without it."""
        if isinstance(kind, ir.Pointer) and len(parts) == 1:
            return [parts[0], parts[0].like(min(regions, default=0))]
        return parts

    def value(self, node: ir.Expr) -> Value:
        """Evaluate an expression of a type that takes one SPIR-V value."""
        (value,) = self.parts(node)
        return value

    def parts(self, node: ir.Expr) -> Parts:
        """Evaluate an expression. A complex number and a pointer each give two values."""
        state, builder = self._state, self._builder
        match node:
            case ir.Var():
                parts = self._held(node)
                return [parts[0].to(_scalar(node.type))] if node in self._narrow else parts
            case ir.Const():
                return numbers.constant(builder, node.type, node.value)
            case ir.Operation():
                return self._operation(node)
            case ir.Cast():
                return self._cast(node)
            case ir.Offset():
                offset, region = self.parts(node.base)
                # A binding is smaller than 4 GiB, so the high bits of an index never matter.
                scale = node.type.item.size // unit_of(node.type)
                steps = [each * scale for term in node.terms for each in self._steps(*term)]
                # With the constants last, neighbouring accesses share the rest of the sum.
                return [sum(sorted(steps, key=lambda step: step.known is not None), offset), region]
            case ir.Register():
                return [state.threads.register(node.name, node.axis)]
        return [builder.constant(UINT32, 0), builder.constant(UINT32, state.analysis.number(node))]

    def _steps(self, index: ir.Expr, stride: ir.Expr) -> list[Value]:
        """Return terms that add up to `index * stride`."""
        factor = self._low_word(stride)
        terms = [self._low_word(index)] if factor.known is None else self._terms(index)
        return [term * factor for term in terms]

    def _terms(self, node: ir.Expr) -> list[Value]:
        """Return terms that add up to the low 32 bits of an integer."""
        if _scalar(node.type).bits >= 32:
            if isinstance(node, ir.Cast) and _is_integer(node.operand.type):
                return self._terms(node.operand)
            if isinstance(node, ir.Operation) and node.operands[0].type is node.type:
                name = node.name.removeprefix("exact_")
                if name in ("add", "sub"):
                    first, second = map(self._terms, node.operands)
                    return first + (second if name == "add" else [-term for term in second])
        return [self._low_word(node)]

    def _cast(self, node: ir.Cast) -> Parts:
        to, given = node.type, node.operand.type
        if isinstance(to, ir.Pointer):
            offset, region = self.parts(node.operand)
            return [rescaled(offset, unit_of(given), unit_of(to)), region]
        if to.integral and to.bits <= 32 and _is_integer(given):
            return [integers.wrapped(self._low_word(node.operand), to)]
        return numbers.cast(to, _scalar(given), self.parts(node.operand))

    def _operation(self, node: ir.Operation) -> Parts:
        if node.name == "leads":  # Between different regions, either answer will do.
            first, second, stride = node.operands
            is_after = self._address(first) > self._address(second)
            return [is_after.equals(self._low_word(stride).view(INT32) > 0)]
        if node.name == "distance":
            return [self._distance(*node.operands)]
        if node.name == "is_aligned":
            pointer, unit = node.operands
            return [(self._address(pointer) & self._low_word(unit) - 1).equals(0)]
        operands = list(map(self.parts, node.operands))
        if node.name == "select":
            return list(map(operands[0][0].select, *operands[1:]))
        types = [_scalar(operand.type) for operand in node.operands]
        result = _scalar(node.type)
        return operations.operate(node.name, result, types, operands, self._state.library)

    def _distance(self, origin: ir.Expr, pointer: ir.Expr) -> Value:
        """Return the bytes from `origin` to `pointer`, or a huge number if their regions differ."""
        start, end = (self._address(each).to(INT64) for each in (origin, pointer))
        is_near = self.parts(origin)[1].equals(self.parts(pointer)[1])
        return is_near.select(end - start, start.like(2**40))

    def _address(self, pointer: ir.Expr) -> Value:
        """Return a pointer's offset in bytes."""
        return rescaled(self.parts(pointer)[0], unit_of(pointer.type), 1)

    def _low_word(self, node: ir.Expr) -> Value:
        """Return the low 32 bits of an integer, with as little 64-bit arithmetic as possible."""
        if _scalar(node.type).bits < 64:
            return self.value(node).to(UINT32)
        if isinstance(node, ir.Var):
            if node in self._offsets:
                return self._builder.uniform((HEADER_BYTES + self._offsets[node]) // 4)
            return self._held(node)[0].to(UINT32)
        if isinstance(node, ir.Cast) and _is_integer(node.operand.type):
            return self._low_word(node.operand)
        if isinstance(node, ir.Operation):
            if node.name == "select":
                return self.value(node.operands[0]).select(*map(self._low_word, node.operands[1:]))
            if node.name in integers.MODULAR and node.operands[0].type is node.type:
                return integers.MODULAR[node.name](*map(self._low_word, node.operands))
        return self.value(node).to(UINT32)
