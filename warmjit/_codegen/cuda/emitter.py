"""Writes kernel IR as CUDA C."""

from __future__ import annotations

import collections
import os
import re
from collections.abc import Callable, Hashable, Set
from typing import NamedTuple

from warmjit._base.errors import Refusal
from warmjit._codegen.cuda import effects, externals, indirect, operations
from warmjit._codegen.cuda.memory import CudaMemory
from warmjit._codegen.cuda.operations import c_type
from warmjit._codegen.cuda.prelude import prelude_for
from warmjit._codegen.passes.pipeline import OptimizedKernel
from warmjit._infer import ir
from warmjit._program import intrinsic_table
from warmjit._program.architectures import CudaArch
from warmjit._program.assumptions import ALIGNMENT
from warmjit._program.types.model import INT32, INT64, UINT8

_INDENT = "    "
_WORD = re.compile(r"[A-Za-z0-9]+")


class TranslationUnit(NamedTuple):
    """The CUDA C of a kernel, and what a launch must know about it."""

    text: str
    #: The name of the `__global__` function.
    symbol: str
    shared_bytes: int
    #: How much of `shared_bytes` each launch must ask for.
    reserved_bytes: int
    #: The code reports a fault by its place in this list, counted from 1.
    faults: list[ir.Effect]


def emit(
    optimized: OptimizedKernel, arch: CudaArch, *, kernel: bool, attributes: str
) -> TranslationUnit:
    """Write a kernel and its callees as one translation unit.

    Without `kernel`, the root is a device function, and gets a kernel that stores its results.
    `attributes` go into the kernel's declaration.
    """
    emitter = _CudaEmitter(optimized.function, arch.capability, kernel and arch.is_indirect)
    return emitter.module(optimized, kernel, attributes)


def emit_export(
    root: ir.Function, arch: CudaArch, wrap: Callable[[str], str], symbol: str
) -> TranslationUnit:
    """Write a function and its callees, and the wrapper that `wrap` makes for its name in C."""
    return _CudaEmitter(root, arch.capability, is_indirect=False).export(wrap, symbol)


class _Names:
    """Gives each variable, function and buffer a C identifier of its own.

    An identifier ends in `_`, or in `_v` and a number, so it is never a word that C, CUDA or the
    prelude uses. Of the user's name it keeps only ASCII letters and digits.
    """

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


class _CudaEmitter:
    """Writes the functions of one kernel, statement by statement."""

    def __init__(self, root: ir.Function, capability: int, is_indirect: bool) -> None:
        self._capability = capability
        self._root = root
        self._virtual_grid = indirect.VirtualGrid(root, capability) if is_indirect else None
        #: What each call passes before its own arguments.
        self._leading_arguments = ["block"] if is_indirect else []
        self._names = _Names()
        self._memory = CudaMemory(root, self._names)
        self._cooperative = any(effect.name == "grid_sync" for effect in ir.effects(root))
        #: What a thread runs before it ends, so that the grid's barrier does not wait for it.
        self._leave_grid = "leave_grid(); " if self._cooperative else ""
        self._faults: list[ir.Effect] = []
        # These describe the function that is being written.
        self._function = root
        self._lines: list[str] = []
        #: The temporaries that are set once, and so are declared where they are set.
        self._in_place: set[ir.Var] = set()
        self._narrow: Set[ir.Var] = set()
        #: The code before each `return`, and the `#line` directive before each statement.
        self._epilogue = self._position = ""

    def module(self, optimized: OptimizedKernel, kernel: bool, attributes: str) -> TranslationUnit:
        """Return the prelude, the declarations, the device functions and the kernel as one text."""
        root = self._root
        symbol = self._names(root, root.name) + "kernel"
        definitions = self.definitions(with_root=bool(self._virtual_grid) or not kernel)
        parameters, body = self._kernel(optimized, kernel)
        header = f'extern "C" __global__ void {attributes}{symbol}({", ".join(parameters)})'
        return TranslationUnit(
            text=self.text([*definitions, f"{header} {{\n{body}}}\n"]),
            symbol=symbol,
            shared_bytes=self._memory.shared_bytes,
            reserved_bytes=self._memory.reserved,
            faults=self._faults,
        )

    def export(self, wrap: Callable[[str], str], symbol: str) -> TranslationUnit:
        """Return all the functions as device functions, followed by a wrapper of the root."""
        definitions, memory = self.definitions(with_root=True), self._memory
        if self._cooperative or memory.reserved:
            what = "exported code cannot synchronize its grid, or use over 48 KiB of shared arrays."
            raise Refusal(what, "launch it as a kernel of warmjit's.")
        text = self.text([*definitions, wrap(self._names(self._root, self._root.name))])
        return TranslationUnit(text, symbol, memory.shared_bytes, 0, self._faults)

    def definitions(self, with_root: bool) -> list[str]:
        """Return the root's callees as device functions, and with `with_root` the root too."""
        functions = [each for each in ir.functions(self._root) if not each.is_caller]
        return [self._device(each) for each in (functions if with_root else functions[:-1])]

    def text(self, definitions: list[str]) -> str:
        """Return some definitions, preceded by the prelude and declarations that they need."""
        declarations = [*externals.declarations(self._root), *self._memory.declarations()]
        code = "\n\n".join([*declarations, *definitions])
        return f"{prelude_for(code, self._capability)}\n\n{code}"

    def _kernel(self, optimized: OptimizedKernel, kernel: bool) -> tuple[list[str], str]:
        """Return the parameters and the body of the `__global__` function.

        The body is the root's own, unless the root is a device function or the launch is indirect.
        In those cases it calls the root.
        """
        root = self._root
        parameters = []
        start = ["enter_grid();"] if self._cooperative else []
        for parameter in root.parameters:
            kind, name = c_type(parameter.type), self._name(parameter)
            qualifier = " __restrict__" if parameter in optimized.exclusive else ""
            parameters.append(f"{kind}{qualifier} {name}")
            if parameter in optimized.aligned:
                start.append(f"{name} = ({kind})__builtin_assume_aligned({name}, {ALIGNMENT});")
        callee, arguments = self._names(root, root.name), list(map(self._name, root.parameters))
        if self._virtual_grid:
            parameters += indirect.KERNEL_PARAMETERS
            lines = start + self._virtual_grid.loop(
                f"{callee}({', '.join([*self._leading_arguments, *arguments])});"
            )
            return parameters, "".join(f"{_INDENT}{line}\n" for line in lines)
        if kernel:
            return parameters, self._body(root, start, self._leave_grid)
        parameters += [f"{c_type(kind)}* result{n}" for n, kind in enumerate(root.results)]
        arguments += [f"*result{n}" for n in range(len(root.results))]
        return parameters, f"{_INDENT}{callee}({', '.join(arguments)});\n"

    def _device(self, function: ir.Function) -> str:
        """Return the definition of a device function, which returns its results by reference."""
        parameters = [indirect.PARAMETER] if self._virtual_grid else []
        parameters += [f"{c_type(each.type)} {self._name(each)}" for each in function.parameters]
        parameters += [f"{c_type(kind)}& result{n}" for n, kind in enumerate(function.results)]
        header = f"{self._names(function, function.name)}({', '.join(parameters)})"
        return f"__device__ inline void {header} {{\n{self._body(function, [], '')}}}"

    def _body(self, function: ir.Function, start: list[str], epilogue: str) -> str:
        """Return a function's body. It begins with `start`, and runs `epilogue` at each exit."""
        writes: collections.Counter[ir.Var] = collections.Counter()
        for statement in function.statements:
            writes.update(ir.targets(statement))
            if isinstance(statement, ir.Call):
                # A call's results are declared beforehand, like variables that are set twice.
                writes.update(statement.targets)
        self._in_place = {v for v, count in writes.items() if count == 1 and v.is_temporary}
        self._narrow, self._epilogue, self._position = function.narrow, epilogue, ""
        self._function = function
        read = ir.expressions(each for node in function.statements for each in ir.inputs(node))
        writes.update(each for each in read if isinstance(each, ir.Var) and each.name == ir.UNSET)
        declared = self._in_place | set(function.parameters)
        start += [self._memory.declaration(b) for b in function.buffers if b.space == "local"]
        start += [f"{self._declared(v)} = {{}};" for v in writes if v not in declared]
        self._lines = [_INDENT + line for line in start]
        self._block(function.body, _INDENT)
        if epilogue:
            self._lines.append(_INDENT + epilogue.strip())
        return "".join(f"{line}\n" for line in self._lines)

    def _name(self, variable: ir.Var) -> str:
        return self._names(variable, variable.name)

    def _declared(self, variable: ir.Var) -> str:
        kind = "int" if variable in self._narrow else c_type(variable.type)
        return f"{kind} {self._name(variable)}"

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
        """Return the three clauses of a `for` statement."""
        start, stop, step = map(self._expression, (loop.start, loop.stop, loop.step))
        first, i = f"{self._declared(loop.counter)} = {start}", self._name(loop.counter)
        if loop.batched:  # With a count, four unrolled iterations need only one test.
            count = f"{i} < {stop} ? ({stop} - {i} - 1) / {step} + 1 : 0"
            return f"{first}, trips = {count}; trips > 0; --trips, {i} += {step}"
        if loop.direction:
            return f"{first}; {i} {'<' if loop.direction > 0 else '>'} {stop}; {i} += {step}"
        arguments = f"<{c_type(loop.start.type)}>({i}, {stop}, {step})"
        return f"{first}; in_range{arguments}; {i} = advance{arguments}"

    def _simple(self, node: ir.Stmt) -> str:
        """Return a statement that has no blocks, without its semicolon."""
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
                passed = [*self._leading_arguments, *map(self._expression, node.arguments)]
                passed += map(self._name, node.targets)
                callee = self._function if node.function.is_caller else node.function
                return f"{self._names(callee, callee.name)}({', '.join(passed)})"
            case ir.Return():
                parts = (f"result{n} = {self._expression(v)}; " for n, v in enumerate(node.values))
                return f"{''.join(parts)}{self._epilogue}return"
        assert isinstance(node, ir.Jump)
        return node.word

    def _effect(self, node: ir.Effect) -> str:
        operands = [self._expression(operand) for operand in node.operands]
        if node.name != "fault":
            call = (self._virtual_grid.effect if self._virtual_grid else effects.effect)(
                node, operands
            )
            return self._set(node.target, call) if node.target else call
        self._faults.append(node)
        first, second = [*operands, "0", "0"][:2]
        numbers = f"{len(self._faults)}, {first}, {second}, {self._register('blockIdx')}"
        return f"report_fault({numbers}); {self._leave_grid}stop_thread()"

    def _register(self, name: str) -> str:
        return f"block.{name}" if self._virtual_grid and name in indirect.REGISTERS else name

    def _set(self, target: ir.Var, value: str) -> str:
        place = self._declared(target) if target in self._in_place else self._name(target)
        return f"{place} = {value}"

    def _as_int(self, node: ir.Expr) -> str:
        """Return an expression as a C `int`, without widening it first."""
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
        if self._virtual_grid and node.name in indirect.REGISTERS:
            return f"(int){self._register(node.name)}.{node.axis}"
        return str(intrinsic_table.PRIMITIVES[node.full_name].cuda)

    def _term(self, term: tuple[ir.Expr, ir.Expr]) -> str:
        index, stride = term
        if isinstance(stride, ir.Const) and stride.value == 1:
            return self._expression(index)
        return f"{self._expression(index)} * {self._expression(stride)}"


def _is_loose(address: ir.Expr, value: ir.Expr) -> bool:
    """Whether an access goes through a pointer to bytes, and so may be misaligned."""
    return address.type == ir.Pointer(UINT8) and value.type is not UINT8
