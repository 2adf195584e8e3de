"""Writes kernel IR as text for people to read. Nothing parses this text."""

from __future__ import annotations

import collections
from collections.abc import Iterable, Iterator, Mapping
from typing import TYPE_CHECKING

from warmjit._infer.ir import nodes, walking
from warmjit._infer.ir.nodes import Block, Expr, Stmt, Var

if TYPE_CHECKING:
    from warmjit._infer.ir.function import Function

_INDENT = "    "


def to_text(root: Function) -> str:
    """Return the text of a function, followed by that of each function that it calls."""
    names: dict[Function, str] = {}
    counts: collections.Counter[str] = collections.Counter()
    for function in reversed(walking.functions(root)):
        counts[function.name] += 1
        count = counts[function.name]
        names[function] = function.name if count == 1 else f"{function.name}#{count}"
    buffers: dict[nodes.Buffer, int] = {}
    return "\n\n".join(_Printer(function, names, buffers).function() for function in names)


def statement_text(function: Function, statement: Stmt) -> str:
    """Return the first line of one of a function's statements."""
    return _Printer(function, {}, {}).line(statement)


class _Printer:
    """Writes one function."""

    def __init__(
        self, function: Function, names: Mapping[Function, str], buffers: dict[nodes.Buffer, int]
    ) -> None:
        self._function = function
        self._names = names
        #: The number of each buffer that has been written so far, in any function.
        self._buffers = buffers
        variables = {*function.parameters, *walking.targets_in(function.body)}
        self._types_per_name = collections.Counter(variable.name for variable in variables)

    def function(self) -> str:
        """Return the function's header and body."""
        function = self._function
        header = f"def {self._names[function]}({self._declared(function.parameters)})"
        if function.results:
            header += f" -> ({', '.join(map(str, function.results))})"
        return "\n".join([f"{header}:", *self._block(function.body, _INDENT)])

    def _block(self, block: Block, indent: str) -> Iterator[str]:
        if not block:
            yield f"{indent}pass"
        for statement in block:
            yield indent + self.line(statement)
            if isinstance(statement, nodes.If):
                yield from self._block(statement.then, indent + _INDENT)
                if statement.otherwise:
                    yield f"{indent}else:"
                    yield from self._block(statement.otherwise, indent + _INDENT)
            elif isinstance(statement, (nodes.Loop, nodes.For)):
                yield from self._block(statement.body, indent + _INDENT)

    def line(self, statement: Stmt) -> str:
        """Return a statement without the blocks within it."""
        targets = walking.targets(statement)
        action = self._action(statement, self._list(walking.inputs(statement)))
        return f"{self._declared(targets)} = {action}" if targets else action

    def _action(self, statement: Stmt, inputs: str) -> str:
        match statement:
            case nodes.Assign():
                return inputs
            case nodes.Load():
                return f"load {inputs}"
            case nodes.Store():
                return f"store {inputs}"
            case nodes.Effect():
                return f"{statement.name}({inputs}){_detail(statement)}"
            case nodes.Call(function=callee):
                return f"call {self._names.get(callee, callee.name)}({inputs})"
            case nodes.If():
                return f"if {inputs}:"
            case nodes.Loop():
                return "loop:"
            case nodes.For():
                direction = f" direction={statement.direction}" if statement.direction else ""
                hints = f"{direction} batched" if statement.batched else direction
                return f"for {self._declared([statement.counter])} in range({inputs}){hints}:"
            case nodes.Return():
                return f"return {inputs}".rstrip()
            case nodes.Jump():
                return statement.word
            case nodes.Line():
                return f"line {statement.site.node.lineno}"
            case nodes.VectorHint():
                return f"vector {statement.width}"

    def _declared(self, variables: Iterable[Var]) -> str:
        return ", ".join(f"{variable.name}: {variable.type}" for variable in variables)

    def _list(self, expressions: Iterable[Expr]) -> str:
        return ", ".join(map(self._expression, expressions))

    def _expression(self, node: Expr) -> str:
        match node:
            case nodes.Const():
                # A literal with no type is a bool, an int64 or a float64, as in Python.
                is_default = node.type.name in ("bool", "int64", "float64")
                return f"{node.value}" if is_default else f"{node.value}:{node.type}"
            case nodes.Var():
                is_ambiguous = self._types_per_name[node.name] > 1
                return f"{node.name}:{node.type}" if is_ambiguous else node.name
            case nodes.Cast():
                return f"{node.type}({self._expression(node.operand)})"
            case nodes.Operation():
                return f"{node.name}({self._list(node.operands)})"
            case nodes.Register():
                return node.full_name
            case nodes.Offset():
                terms = (" * ".join(map(self._expression, term)) for term in node.terms)
                return f"&{self._expression(node.base)}[{' + '.join(terms)}]"
            case nodes.Buffer():
                number = self._buffers.setdefault(node, len(self._buffers))
                return f"{node.space}{number}<{node.type.item}, {node.size} bytes>"


def _detail(effect: nodes.Effect) -> str:
    match effect.detail:
        case nodes.Fault(exception, text):
            return f" {exception.__name__}({text!r})"
        case nodes.PrintFormat(parts):
            texts = (each if isinstance(each, str) else f"%{each.specification}" for each in parts)
            return f" {''.join(texts)!r}"
    return ""
