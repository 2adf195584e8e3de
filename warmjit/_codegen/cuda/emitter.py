"""Writes kernel IR as CUDA C."""

from __future__ import annotations

import collections
import os
import re
from collections.abc import Hashable, Set
from typing import NamedTuple

from warmjit._codegen.cuda import effects, laps, operations
from warmjit._codegen.cuda.memory import Memory
from warmjit._codegen.cuda.operations import c_type
from warmjit._codegen.cuda.prelude import prelude_for
from warmjit._codegen.passes.facts import Facts
from warmjit._infer import ir
from warmjit._program import intrinsic_table
from warmjit._program.assumptions import ALIGNMENT
from warmjit._program.types.model import INT32, INT64, UINT8

_INDENT = "    "
_WORD = re.compile(r"[A-Za-z0-9]+")


class Module(NamedTuple):
    text: str
    #: The name of the `__global__` function.
    symbol: str
    shared_bytes: int
    #: How much of `shared_bytes` each launch must ask for.
    reserved_bytes: int
    #: In the order of the numbers that the code reports them by.
    faults: list[ir.Effect]


def emit(facts: Facts, *, kernel: bool, is_indirect: bool, attributes: str) -> Module:
    """A device function that is compiled by itself gets a kernel that stores its results."""
    return _Emitter(facts.function, kernel and is_indirect).module(facts, kernel, attributes)


class _Names:
    """Gives C identifiers. Each ends in an underscore or a digit after one, so it is never a word
    that C, CUDA or the prelude uses, and nothing of the user's but letters and digits gets in."""

    def __init__(self) -> None:
        self._given: dict[Hashable, str] = {}
        self._counts: collections.Counter[str] = collections.Counter()

    def __call__(self, owner: Hashable, hint: str) -> str:
        name = self._given.get(owner)
        if name is None:
            words = _WORD.findall(hint)
            stem = "_".join(words).lower() if words and words[0][0].isalpha() else "t"
            # Counters are the only digits that follow "_v", so stems cannot collide through them.
            count = self._counts[stem]
            self._counts[stem] += 1
            name = self._given[owner] = f"{stem}_v{count}" if count else f"{stem}_"
        return name


class _Emitter:
    def __init__(self, root: ir.Function, is_indirect: bool) -> None:
        self._root = root
        self._laps = laps.Laps(root) if is_indirect else None
        #: What each call passes first.
        self._lap = ["lap"] * is_indirect
        self._names = _Names()
        self._memory = Memory(root, self._names)
        self._cooperative = any(effect.name == "grid_sync" for effect in ir.effects(root))
        self._faults: list[ir.Effect] = []
        # These describe the function that is being written.
        self._lines: list[str] = []
        self._in_place: set[ir.Var] = set()
        self._narrow: Set[ir.Var] = set()
        self._farewell = self._position = ""

    def module(self, facts: Facts, kernel: bool, attributes: str) -> Module:
        root = self._root
        symbol = self._names(root, root.name) + "kernel"
        is_called = self._laps or not kernel
        definitions = [self._device(f) for f in ir.functions(root) if f is not root or is_called]
        parameters, start = [], ["enter_grid();"] * self._cooperative
        for parameter in root.parameters:
            kind, name = c_type(parameter.type), self._name(parameter)
            parameters.append(f"{kind}{' __restrict__' * (parameter in facts.exclusive)} {name}")
            if parameter in facts.aligned:
                start.append(f"{name} = ({kind})__builtin_assume_aligned({name}, {ALIGNMENT});")
        if self._laps:
            parameters += laps.KERNEL_PARAMETERS
            passed = ", ".join([*self._lap, *map(self._name, root.parameters)])
            lines = start + self._laps.loop(f"{self._names(root, root.name)}({passed});")
            body = "".join(f"{_INDENT}{line}\n" for line in lines)
        elif kernel:
            body = self._body(root, start, "leave_grid(); " * self._cooperative)
        else:
            parameters += [f"{c_type(kind)}* result{n}" for n, kind in enumerate(root.results)]
            results = [f"*result{n}" for n in range(len(root.results))]
            passed = ", ".join([*map(self._name, root.parameters), *results])
            body = f"{_INDENT}{self._names(root, root.name)}({passed});\n"
        header = f'extern "C" __global__ void {attributes}{symbol}({", ".join(parameters)})'
        code = "\n\n".join([*self._memory.declarations(), *definitions, f"{header} {{\n{body}}}\n"])
        sizes = (self._memory.shared_bytes, self._memory.reserved)
        return Module(f"{prelude_for(code)}\n\n{code}", symbol, *sizes, self._faults)

    def _device(self, function: ir.Function) -> str:
        parameters = [laps.PARAMETER] if self._laps else []
        parameters += [f"{c_type(each.type)} {self._name(each)}" for each in function.parameters]
        parameters += [f"{c_type(kind)}& result{n}" for n, kind in enumerate(function.results)]
        header = f"{self._names(function, function.name)}({', '.join(parameters)})"
        return f"__device__ inline void {header} {{\n{self._body(function, [], '')}}}"

    def _body(self, function: ir.Function, start: list[str], farewell: str) -> str:
        writes: collections.Counter[ir.Var] = collections.Counter()
        for statement in function.statements:
            # A call's results are declared beforehand, like variables that are set twice.
            writes.update(ir.targets(statement) * (1 + isinstance(statement, ir.Call)))
        self._in_place = {v for v, count in writes.items() if count == 1 and v.is_temporary}
        self._narrow, self._farewell, self._position = function.narrow, farewell, ""
        declared = self._in_place | set(function.parameters)
        start += [self._memory.declaration(b) for b in function.buffers if b.space == "local"]
        start += [f"{self._declared(v)} = {{}};" for v in writes if v not in declared]
        self._lines = [_INDENT + line for line in start]
        self._block(function.body, _INDENT)
        if farewell:
            self._lines.append(_INDENT + farewell.strip())
        return "".join(f"{line}\n" for line in self._lines)

    def _name(self, variable: ir.Var) -> str:
        return self._names(variable, variable.name)

    def _declared(self, variable: ir.Var) -> str:
        return (
            f"{'int' if variable in self._narrow else c_type(variable.type)} {self._name(variable)}"
        )

    def _block(self, block: list[ir.Stmt], indent: str) -> None:
        def write(text: str) -> None:
            self._lines.append(f"{self._position}{indent}{text}")

        for node in block:
            if isinstance(node, ir.If):
                write(f"if ({self._expression(node.test)}) {{")
                self._block(node.then, indent + _INDENT)
                if node.otherwise:
                    write("} else {")
                    self._block(node.otherwise, indent + _INDENT)
                write("}")
            elif isinstance(node, (ir.For, ir.Loop)):
                if isinstance(node, ir.For) and node.batched:
                    write("#pragma unroll 4")
                write(f"for ({self._counting(node) if isinstance(node, ir.For) else ';;'}) {{")
                self._block(node.body, indent + _INDENT)
                write("}")
            elif isinstance(node, ir.Line):
                path = os.path.abspath(node.site.snapshot.code.co_filename)
                path = operations.string(path.replace('"', "'"))  # PTX has no way to escape it.
                self._position = f"#line {node.site.node.lineno} {path}\n"
            else:
                write(self._simple(node) + ";")

    def _counting(self, loop: ir.For) -> str:
        start, stop, step = map(self._expression, (loop.start, loop.stop, loop.step))
        first, i = f"{self._declared(loop.counter)} = {start}", self._name(loop.counter)
        if loop.batched:  # With a count, four laps need only one test.
            count = f"{i} < {stop} ? ({stop} - {i} - 1) / {step} + 1 : 0"
            return f"{first}, laps = {count}; laps > 0; --laps, {i} += {step}"
        if loop.direction:
            return f"{first}; {i} {'<' if loop.direction > 0 else '>'} {stop}; {i} += {step}"
        arguments = f"<{c_type(loop.start.type)}>({i}, {stop}, {step})"
        return f"{first}; in_range{arguments}; {i} = advance{arguments}"

    def _simple(self, node: ir.Stmt) -> str:
        match node:
            case ir.Assign():
                narrow = node.target in self._narrow
                return self._set(
                    node.target,
                    self._as_int(node.value) if narrow else self._expression(node.value),
                )
            case ir.Load():
                address = self._expression(node.address)
                if _is_loose(node.address, node.target):
                    return self._set(
                        node.target, f"load_loose<{c_type(node.target.type)}>({address})"
                    )
                return self._set(node.target, f"*{address}")
            case ir.Store():
                address, value = self._expression(node.address), self._expression(node.value)
                if _is_loose(node.address, node.value):
                    return f"store_loose<{c_type(node.value.type)}>({address}, {value})"
                return f"*{address} = {value}"
            case ir.Effect():
                return self._effect(node)
            case ir.Call():
                passed = [*self._lap, *map(self._expression, node.arguments)]
                passed += map(self._name, node.targets)
                return f"{self._names(node.function, node.function.name)}({', '.join(passed)})"
            case ir.Return():
                parts = (f"result{n} = {self._expression(v)}; " for n, v in enumerate(node.values))
                return f"{''.join(parts)}{self._farewell}return"
        assert isinstance(node, ir.Jump)
        return node.word

    def _effect(self, node: ir.Effect) -> str:
        operands = [self._expression(operand) for operand in node.operands]
        if node.name != "fault":
            call = (self._laps.effect if self._laps else effects.effect)(node, operands)
            return self._set(node.target, call) if node.target else call
        self._faults.append(node)
        numbers = ", ".join([str(len(self._faults)), *operands, "0", "0"][:3])
        numbers += f", {self._register('blockIdx')}"
        return f"report_fault({numbers}); {'leave_grid(); ' * self._cooperative}stop_thread()"

    def _register(self, name: str) -> str:
        return f"lap.{name}" if self._laps and name in laps.REGISTERS else name

    def _set(self, target: ir.Var, value: str) -> str:
        place = self._declared(target) if target in self._in_place else self._name(target)
        return f"{place} = {value}"

    def _as_int(self, node: ir.Expr) -> str:
        if isinstance(node, ir.Var) and node in self._narrow:
            return self._name(node)
        if isinstance(node, ir.Cast) and node.type is INT64 and node.operand.type is INT32:
            node = node.operand
        return operations.cast(INT32, node.type, self._expression(node))

    def _expression(self, node: ir.Expr) -> str:
        if isinstance(node, ir.Var):
            name = self._name(node)
            return f"({c_type(node.type)}){name}" if node in self._narrow else name
        if isinstance(node, ir.Const):
            return operations.constant(node.type, node.value)
        if isinstance(node, ir.Operation):
            operands = [self._expression(operand) for operand in node.operands]
            return operations.operation(
                node.name, node.type, [o.type for o in node.operands], operands
            )
        if isinstance(node, ir.Cast):
            if node.type is INT32:
                return self._as_int(node.operand)
            return operations.cast(node.type, node.operand.type, self._expression(node.operand))
        if isinstance(node, ir.Offset):
            return f"({self._expression(node.base)} + ({' + '.join(map(self._term, node.terms))}))"
        if isinstance(node, ir.Register):
            return self._read_register(node)
        return f"(({c_type(node.type)}){self._memory.address(node)})"

    def _read_register(self, node: ir.Register) -> str:
        if node.name == "dynamic_bytes":
            return f"(dynamic_bytes() - {self._memory.reserved})"
        if self._laps and node.name in laps.REGISTERS:
            return f"(int){self._register(node.name)}.{node.axis}"
        return str(intrinsic_table.PRIMITIVES[node.full_name].cuda)

    def _term(self, term: tuple[ir.Expr, ir.Expr]) -> str:
        index, stride = term
        if isinstance(stride, ir.Const) and stride.value == 1:
            return self._expression(index)
        return f"{self._expression(index)} * {self._expression(stride)}"


def _is_loose(address: ir.Expr, value: ir.Expr) -> bool:
    return address.type == ir.Pointer(UINT8) and value.type is not UINT8
