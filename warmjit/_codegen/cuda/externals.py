"""Writes the declarations and calls of functions that the generated code does not define."""

from __future__ import annotations

from collections.abc import Sequence

from warmjit._codegen.cuda.operations import C_TYPES, c_type
from warmjit._infer import ir
from warmjit._program.linking import CType, ExternalFunction

#: Keeps the user's names apart from those of the generated code and of its prelude.
_NAMESPACE = "external_code"


def called_by(root: ir.Function) -> list[ExternalFunction]:
    """Return the user's external functions that a kernel calls, each once."""
    details = (effect.detail for effect in ir.effects(root))
    return [
        *{each.key_text: each for each in details if isinstance(each, ExternalFunction)}.values()
    ]


def declarations(root: ir.Function) -> list[str]:
    """Return the declarations of the external functions and of those of libdevice."""
    found = [f"namespace {_NAMESPACE} {{ {_prototype(each)} }}" for each in called_by(root)]
    for function in ir.functions(root):
        for node in ir.expressions_in(function.body):
            if isinstance(node, ir.Operation) and node.name.startswith(ir.LIBDEVICE):
                parameters = [c_type(operand.type) for operand in node.operands]
                found.append(_extern(c_type(node.type), node.name, parameters))
    return list(dict.fromkeys(found))


def call(function: ExternalFunction, operands: Sequence[str]) -> str:
    """Return the C expression for a call. Under numba's ABI, the result's address comes first."""
    return f"{_NAMESPACE}::{function.name}({', '.join(operands)})"


def _prototype(function: ExternalFunction) -> str:
    parameters = list(map(_declared, function.parameters))
    if function.abi == "c":
        return _extern(_declared(function.result), function.name, parameters)
    result = _declared(CType(function.result.name, is_pointer=True))
    return _extern("int", function.name, [result, *parameters])


def _declared(kind: CType) -> str:
    name = C_TYPES.get(kind.name, "void")
    return f"{name}*" if kind.is_pointer else name


def _extern(result: str, name: str, parameters: Sequence[str]) -> str:
    return f'extern "C" __device__ {result} {name}({", ".join(parameters)});'
