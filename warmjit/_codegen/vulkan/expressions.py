"""The variables of one function, and the values of its expressions."""

from __future__ import annotations

import collections
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from warmjit._codegen.vulkan import integers, numbers, operations
from warmjit._codegen.vulkan.code import HEADER_BYTES, Code
from warmjit._codegen.vulkan.numbers import Parts
from warmjit._codegen.vulkan.origins import Copy, Origins, Survey, unit_of
from warmjit._codegen.vulkan.regions import rescaled
from warmjit._codegen.vulkan.threads import Threads
from warmjit._codegen.vulkan.values import Place, Value
from warmjit._infer import ir
from warmjit._program.types.model import INT32, INT64, UINT32, Scalar


class Surroundings(NamedTuple):
    """What all the functions of a module share."""

    code: Code
    survey: Survey
    threads: Threads
    library: operations.Library
    #: Whether each temporary that is set once is read only later in the same block, or within it.
    is_scoped: bool


def holders(kind: ir.Kind, origins: Origins) -> list[Scalar]:
    """A pointer is an offset, and the number of its region where that can vary."""
    if isinstance(kind, Scalar):
        return numbers.holders(kind)
    return [UINT32] * (1 + (len(origins) > 1))


def _scalar(kind: ir.Kind) -> Scalar:
    assert isinstance(kind, Scalar)
    return kind


def _is_integer(kind: ir.Kind) -> bool:
    return isinstance(kind, Scalar) and kind.integral


class Scope:
    def __init__(self, around: Surroundings, copy: Copy, offsets: Mapping[ir.Var, int]) -> None:
        """For the kernel, `offsets` has the place of each parameter in the uniform buffer."""
        self._around = around
        self._code = around.code
        self._copy = copy
        self._narrow = copy.function.narrow
        self._places: dict[ir.Var, Sequence[Place]] = {}
        self._values: dict[ir.Var, Parts] = {}
        statements = copy.function.statements
        writes = collections.Counter(target for each in statements for target in ir.targets(each))
        self._fleeting = {
            variable
            for variable, count in writes.items()
            if around.is_scoped and count == 1 and variable.is_temporary
        }
        # These are read where they are used, so an int64 that serves as an int32 needs no int64.
        self._offsets = {each: offset for each, offset in offsets.items() if each not in writes}
        for parameter, offset in offsets.items():
            if parameter in writes:
                self.set(parameter, self._argument(parameter, offset))

    def receive(self, parameter: ir.Var) -> Sequence[Place]:
        """Gives the variables in which callers are to leave this parameter."""
        kinds = holders(parameter.type, self._copy.origins(parameter))
        self._places[parameter] = [self._code.private(kind) for kind in kinds]
        return self._places[parameter]

    def _argument(self, parameter: ir.Var, offset: int) -> Parts:
        code, kind = self._code, parameter.type
        word, byte = divmod(HEADER_BYTES + offset, 4)
        if isinstance(kind, Scalar):
            if kind.size < 4:
                return [
                    numbers.from_bits(kind, code.uniform(word) >> 8 * byte & 256**kind.size - 1)
                ]
            return numbers.join(kind, [code.uniform(word + n) for n in range(kind.size // 4)], 4)
        start = code.once(parameter, lambda: rescaled(code.uniform(word), 1, unit_of(kind)))
        given = self._copy.given[parameter]
        return [start, code.uniform(word + 1) if len(given) > 1 else start.like(min(given))]

    def _variable(self, variable: ir.Var) -> Sequence[Place]:
        if variable not in self._places:
            kinds = holders(variable.type, self._copy.origins(variable))
            narrow = variable in self._narrow
            self._places[variable] = [self._code.variable(INT32 if narrow else k) for k in kinds]
        return self._places[variable]

    def assign(self, target: ir.Var, node: ir.Expr) -> None:
        self.set(target, [self._low(node)] if target in self._narrow else self.parts(node))

    def set(self, target: ir.Var, parts: Parts) -> None:
        if target in self._narrow:
            parts = [parts[0].to(INT32)]
        if target in self._fleeting:
            self._values[target] = parts
        else:
            for place, part in zip(self._variable(target), parts, strict=False):
                place.store(part)

    def _held(self, variable: ir.Var) -> Parts:
        if variable in self._offsets:
            return self._argument(variable, self._offsets[variable])
        if variable in self._values:
            return self._values[variable]
        parts = [place.load() for place in self._variable(variable)]
        return self.completed(variable.type, self._copy.origins(variable), parts)

    def completed(self, kind: ir.Kind, origins: Origins, parts: Parts) -> Parts:
        """With the number of a pointer's region, where that was too certain to be kept."""
        if isinstance(kind, ir.Pointer) and len(parts) == 1:
            return [parts[0], parts[0].like(min(origins, default=0))]
        return parts

    def value(self, node: ir.Expr) -> Value:
        (value,) = self.parts(node)
        return value

    def parts(self, node: ir.Expr) -> Parts:
        around, code = self._around, self._code
        match node:
            case ir.Var():
                parts = self._held(node)
                return [parts[0].to(_scalar(node.type))] if node in self._narrow else parts
            case ir.Const():
                return numbers.constant(code, node.type, node.value)
            case ir.Operation():
                return self._operation(node)
            case ir.Cast():
                return self._cast(node)
            case ir.Offset():
                offset, region = self.parts(node.base)
                # A binding is under 4 GiB, so the high bits of an index never count.
                scale = node.type.item.size // unit_of(node.type)
                steps = [each * scale for term in node.terms for each in self._steps(*term)]
                # With the constants last, accesses near each other share the rest of the sum.
                return [sum(sorted(steps, key=lambda step: step.known is not None), offset), region]
            case ir.Register():
                return [around.threads.register(node.name, node.axis)]
        return [code.constant(UINT32, 0), code.constant(UINT32, around.survey.number(node))]

    def _steps(self, index: ir.Expr, stride: ir.Expr) -> list[Value]:
        """Their product, as the terms of a sum."""
        factor = self._low(stride)
        terms = [self._low(index)] if factor.known is None else self._terms(index)
        return [term * factor for term in terms]

    def _terms(self, node: ir.Expr) -> list[Value]:
        """Their sum is the low 32 bits of this integer."""
        if _scalar(node.type).bits >= 32:
            if isinstance(node, ir.Cast) and _is_integer(node.operand.type):
                return self._terms(node.operand)
            if isinstance(node, ir.Operation) and node.operands[0].type is node.type:
                name = node.name.removeprefix("exact_")
                if name in ("add", "sub"):
                    first, second = map(self._terms, node.operands)
                    return first + (second if name == "add" else [-term for term in second])
        return [self._low(node)]

    def _cast(self, node: ir.Cast) -> Parts:
        to, given = node.type, node.operand.type
        if isinstance(to, ir.Pointer):
            offset, region = self.parts(node.operand)
            return [rescaled(offset, unit_of(given), unit_of(to)), region]
        if to.integral and to.bits <= 32 and _is_integer(given):
            return [integers.wrapped(self._low(node.operand), to)]
        return numbers.cast(to, _scalar(given), self.parts(node.operand))

    def _operation(self, node: ir.Operation) -> Parts:
        if node.name == "leads":  # Between different regions, either answer will do.
            first, second, stride = node.operands
            is_after = self._address(first) > self._address(second)
            return [is_after.equals(self._low(stride).view(INT32) > 0)]
        if node.name == "distance":
            return [self._distance(*node.operands)]
        if node.name == "is_aligned":
            pointer, unit = node.operands
            return [(self._address(pointer) & self._low(unit) - 1).equals(0)]
        operands = list(map(self.parts, node.operands))
        if node.name == "select":
            return list(map(operands[0][0].choose, *operands[1:]))
        types = [_scalar(operand.type) for operand in node.operands]
        result = _scalar(node.type)
        return operations.operate(node.name, result, types, operands, self._around.library)

    def _distance(self, origin: ir.Expr, pointer: ir.Expr) -> Value:
        """In bytes. Different regions are farther apart than any array reaches."""
        start, end = (self._address(each).to(INT64) for each in (origin, pointer))
        is_near = self.parts(origin)[1].equals(self.parts(pointer)[1])
        return is_near.choose(end - start, start.like(2**40))

    def _address(self, pointer: ir.Expr) -> Value:
        return rescaled(self.parts(pointer)[0], unit_of(pointer.type), 1)

    def _low(self, node: ir.Expr) -> Value:
        """The low 32 bits of an integer, with as little 64-bit arithmetic as can be."""
        if _scalar(node.type).bits < 64:
            return self.value(node).to(UINT32)
        if isinstance(node, ir.Var):
            if node in self._offsets:
                return self._code.uniform((HEADER_BYTES + self._offsets[node]) // 4)
            return self._held(node)[0].to(UINT32)
        if isinstance(node, ir.Cast) and _is_integer(node.operand.type):
            return self._low(node.operand)
        if isinstance(node, ir.Operation):
            if node.name == "select":
                return self.value(node.operands[0]).choose(*map(self._low, node.operands[1:]))
            if node.name in integers.MODULAR and node.operands[0].type is node.type:
                return integers.MODULAR[node.name](*map(self._low, node.operands))
        return self.value(node).to(UINT32)
