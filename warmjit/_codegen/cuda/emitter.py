"""Writes kernel IR as CUDA C."""

from __future__ import annotations

import collections
import math
from collections.abc import Collection, Hashable, Iterator
from typing import NamedTuple

from warmjit._codegen.cuda import operations
from warmjit._codegen.cuda.prelude import prelude_for
from warmjit._infer import ir
from warmjit._types.model import BOOL, INT64, NONE, UINT64, Array, Scalar, Tuple, Type

_INDENT = "    "


class Module(NamedTuple):
    text: str
    #: The name of the `__global__` function.
    symbol: str
    #: Its parameters, as a format of the `struct` module.
    layout: str


def emit(root: ir.Function, strided: Collection[str]) -> Module:
    """`strided` names the array parameters that are not C-contiguous."""
    return _Emitter().module(root, strided)


class _Names:
    """Gives C identifiers. Each ends in an underscore or a digit after one, so it is never a word
    that C, CUDA or the prelude uses, and nothing of the user's but letters and digits gets in."""

    def __init__(self) -> None:
        self._given: dict[Hashable, str] = {}
        self._counts: collections.Counter[str] = collections.Counter()

    def __call__(self, owner: Hashable, hint: str) -> str:
        if owner not in self._given:
            words = "".join(c if c.isascii() and c.isalnum() else " " for c in hint).split()
            stem = "_".join(words).lower() if words and words[0][0].isalpha() else "t"
            # Counters are the only digits that follow "_v", so stems cannot collide through them.
            count = self._counts[stem]
            self._counts[stem] += 1
            self._given[owner] = f"{stem}_v{count}" if count else f"{stem}_"
        return self._given[owner]


class _Emitter:
    def __init__(self) -> None:
        self._names = _Names()
        self._structs: dict[tuple[Type, ...], str] = {}
        self._in_place: set[ir.Var] = set()

    def module(self, root: ir.Function, strided: Collection[str]) -> Module:
        definitions = [self._definition(function) for function in ir.functions(root)]
        symbol = self._names(root, root.name) + "kernel"
        parameters: list[tuple[str, str]] = []
        arguments = [self._unpack(p.type, p.name in strided, parameters) for p in root.parameters]
        call = f"{self._names(root, root.name)}({', '.join(arguments)})"
        if root.result != NONE:  # A device function compiled by itself stores its result.
            parameters.append((f"{self._type(root.result)}*", "P"))
            call = f"*p{len(parameters) - 1} = {call}"
        header = ", ".join(f"{kind} p{index}" for index, (kind, _) in enumerate(parameters))
        kernel = f'extern "C" __global__ void {symbol}({header}) {{\n{_INDENT}{call};\n}}\n'
        shared = [f"__shared__ {self._storage(buffer)}" for buffer in ir.shared_buffers(root)]
        code = "\n\n".join([*self._structs.values(), *shared, *definitions, kernel])
        layout = "".join(letter for _, letter in parameters)
        return Module(f"{prelude_for(code)}\n\n{code}", symbol, layout)

    def _unpack(self, kind: Type, strided: bool, parameters: list[tuple[str, str]]) -> str:
        """Add the plain kernel parameters for one argument, and give the C that rebuilds it."""

        def take(scalar: Scalar) -> str:
            parameters.append((self._type(scalar), "q" if scalar == INT64 else scalar.dtype.char))
            return f"p{len(parameters) - 1}"

        if isinstance(kind, Tuple):
            return self._pack(kind, [self._unpack(item, False, parameters) for item in kind.items])
        if isinstance(kind, Scalar):
            return take(kind)
        assert isinstance(kind, Array)
        parameters.append((f"{self._type(kind.item)}*", "P"))
        data = f"p{len(parameters) - 1}"
        shape = [take(INT64) for _ in range(kind.ndim)]
        return self._array(kind, data, shape, [take(INT64) for _ in shape] if strided else None)

    def _array(self, kind: Array, data: str, shape: list[str], strides: list[str] | None) -> str:
        strides = strides or [" * ".join(shape[axis + 1 :]) or "1" for axis in range(len(shape))]
        return f"{self._type(kind)}{{{data}, {{{', '.join(shape)}}}, {{{', '.join(strides)}}}}}"

    def _pack(self, kind: Tuple, items: list[str]) -> str:
        inner = ", ".join(items)
        return (
            f"{self._type(kind)}{{{{{inner}}}}}"
            if kind.uniform
            else f"{self._type(kind)}{{{inner}}}"
        )

    def _type(self, kind: Type) -> str:
        if isinstance(kind, Scalar):
            return operations.C_TYPES[kind.name]
        if isinstance(kind, Array):
            return f"Array<{self._type(kind.item)}, {kind.ndim}>"
        if not isinstance(kind, Tuple):
            return "void"
        name = self._names(kind.items, "tuple")
        if kind.items not in self._structs:
            fields = [f"{self._type(item)} item{i};" for i, item in enumerate(kind.items)]
            if kind.uniform:
                fields = [f"{self._type(kind.items[0])} items[{len(kind.items)}];"]
            self._structs[kind.items] = f"struct {name} {{ {' '.join(fields)} }};"
        return name

    def _name(self, variable: ir.Var) -> str:
        return self._names(variable, variable.name)

    def _declared(self, variable: ir.Var) -> str:
        return f"{self._type(variable.type)} {self._name(variable)}"

    def _storage(self, buffer: ir.Buffer) -> str:
        name = self._names(buffer, buffer.space)
        return f"{self._type(buffer.type.item)} {name}[{math.prod(buffer.shape)}];"

    def _definition(self, function: ir.Function) -> str:
        writes = collections.Counter(
            statement.target
            for statement in ir.statements(function.body)
            if isinstance(statement, (ir.Assign, ir.Load, ir.Call)) and statement.target
        )
        self._in_place = {v for v, count in writes.items() if count == 1 and v.name.startswith("%")}
        lines = [self._storage(buffer) for buffer in function.buffers if buffer.space == "local"]
        hoisted = [v for v in writes if v not in self._in_place and v not in function.parameters]
        lines += [f"{self._declared(variable)} = {{}};" for variable in hoisted]
        lines += self._block(function.body)
        name = self._names(function, function.name)
        header = ", ".join(map(self._declared, function.parameters))
        body = "".join(f"{_INDENT}{line}\n" for line in lines)
        return f"__device__ inline {self._type(function.result)} {name}({header}) {{\n{body}}}"

    def _block(self, block: list[ir.Stmt]) -> Iterator[str]:
        for statement in block:
            if isinstance(statement, ir.If):
                yield f"if ({self._expression(statement.test)}) {{"
                yield from self._indented(statement.then)
                if statement.otherwise:
                    yield "} else {"
                    yield from self._indented(statement.otherwise)
                yield "}"
            elif isinstance(statement, ir.Loop):
                yield "while (true) {"
                yield from self._indented(statement.body)
                yield "}"
            else:
                yield self._simple(statement) + ";"

    def _indented(self, block: list[ir.Stmt]) -> Iterator[str]:
        return (_INDENT + line for line in self._block(block))

    def _simple(self, statement: ir.Stmt) -> str:
        match statement:
            case ir.Assign():
                return self._set(statement.target, self._expression(statement.value))
            case ir.Load():
                return self._set(
                    statement.target, self._element(statement.array, statement.indices)
                )
            case ir.Store():
                place = self._element(statement.array, statement.indices)
                return f"{place} = {self._expression(statement.value)}"
            case ir.Call():
                name = self._names(statement.function, statement.function.name)
                call = f"{name}({', '.join(map(self._expression, statement.arguments))})"
                return self._set(statement.target, call) if statement.target else call
            case ir.Return():
                return (
                    f"return {self._expression(statement.value)}" if statement.value else "return"
                )
        words = {ir.Break: "break", ir.Continue: "continue", ir.Barrier: "__syncthreads()"}
        return words[type(statement)]

    def _set(self, target: ir.Var, value: str) -> str:
        place = (
            f"const {self._declared(target)}" if target in self._in_place else self._name(target)
        )
        return f"{place} = {value}"

    def _element(self, array: ir.Expr, indices: tuple[ir.Expr, ...]) -> str:
        return f"{self._expression(array)}({', '.join(map(self._index, indices))})"

    def _index(self, index: ir.Expr) -> str:
        wide = UINT64 if isinstance(index.type, Scalar) and index.type.kind == "u" else INT64
        return self._expression(index if index.type == wide else ir.Cast(wide, index))

    def _expression(self, node: ir.Expr) -> str:
        match node:
            case ir.Const(type=Scalar() as kind):
                return operations.constant(kind, node.value)
            case ir.Var():
                return self._name(node)
            case ir.Cast():
                return operations.cast(node.type, self._expression(node.operand))
            case ir.Operation():
                types = [
                    o.type if isinstance(o.type, Scalar) else BOOL for o in (node, *node.operands)
                ]
                operands = [self._expression(operand) for operand in node.operands]
                return operations.operation(node.name, types[0], types[1:], operands)
            case ir.Register():
                return operations.cast(node.type, node.name)
            case ir.Extent():
                return f"{self._expression(node.array)}.shape[{node.axis}]"
            case ir.Row():
                return f"row({self._expression(node.array)}, {self._index(node.index)})"
            case ir.Pack():
                return self._pack(node.type, [self._expression(item) for item in node.items])
            case ir.Item():
                return self._item(node)
        assert isinstance(node, ir.Buffer)
        data = self._names(node, node.space)
        return self._array(node.type, data, list(map(str, node.shape)), None)

    def _item(self, node: ir.Item) -> str:
        owner, kind = self._expression(node.tuple), node.tuple.type
        assert isinstance(kind, Tuple)
        if isinstance(node.index, ir.Const):
            position = node.index.value
            return f"{owner}.items[{position}]" if kind.uniform else f"{owner}.item{position}"
        return f"{owner}.items[wrap({self._index(node.index)}, {len(kind.items)})]"
