"""Makes and examines the numba types of a function's parameters and result."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping
from typing import Any

import numba
from numba import types

from warmjit._base.errors import CompileError, message
from warmjit._numba.compiler import functions
from warmjit._numba.declared import Declared
from warmjit._program.function import Function
from warmjit._specialize.carrying import PartialApplication


def plain_type(kind: Any) -> Any:
    """Return a type without its literals, such as `int64` for `Literal[int](8)`, also in tuples."""
    if isinstance(kind, types.BaseAnonymousTuple):
        return types.Tuple([plain_type(item) for item in kind])
    return types.unliteral(kind)


def numba_signature(
    declared: Declared, partial: PartialApplication, convert: Callable[[Any], Any]
) -> Any:
    """Return a numba signature, or a tuple of types if no return type is declared.

    `convert` turns an example of an argument into the value that numba sees.
    """
    function = partial.snapshot.function
    kinds = [numba.typeof(convert(value)) for value in declared.arguments]
    if function.variadic and function.parameters[-1] in partial.parameters:
        kinds[-1] = types.StarArgTuple(tuple(kinds[-1]))
    return numba.typeof(declared.returns[0])(*kinds) if declared.returns else tuple(kinds)


def signature_of(
    function: Function, constants: Mapping[str, Any], examples: Mapping[str, Any]
) -> tuple[Any, ...]:
    """Return the numba type of each parameter, and then of each extent that is a constant."""
    kinds = {name: numba.typeof(value) for name, value in examples.items()}
    kinds |= {text: _constant_type(value) for text, value in constants.items()}
    if function.variadic and (rest := function.parameters[-1]) in examples:
        kinds[rest] = types.StarArgTuple(tuple(kinds[rest]))
    return tuple(kinds[name] for name in dict.fromkeys([*function.parameters, *constants]))


def _constant_type(value: Any) -> Any:
    return types.literal(value) if type(value) in (bool, int, str) else types.Omitted(value)


def check_result(function: Function, kind: Any) -> None:
    """Refuse a return type that holds a dataclass."""
    classes = (getattr(part, "instance_class", None) for part in types_within(kind))
    if any(map(functions.stands_for_dataclass, classes)):
        what = f"`{function.name}` returns a dataclass, which compiled code cannot build."
        raise CompileError(message(function.where, what, "return its fields, or a named tuple."))


def types_within(kind: Any) -> Iterator[Any]:
    """Yield a numba type, and every type inside it."""
    yield kind
    inner = [getattr(kind, name, None) for name in ("dtype", "type", "value_type", "yield_type")]
    for item in kind if isinstance(kind, types.BaseTuple) else inner:
        if isinstance(item, types.Type) and item is not kind:
            yield from types_within(item)
