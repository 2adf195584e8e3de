"""The signatures that are declared for CPU functions, and the choice among them.

A type is held as an example value, so a declared signature and a call share one key, and neither
needs numba. For a type that has no example, `arguments.Typed` holds numba's own.
"""

from __future__ import annotations

import ast
import re
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from warmjit._base.errors import NoMatchingSignature, Refusal, message
from warmjit._base.imports import import_whole
from warmjit._program import arguments, constants, library
from warmjit._program.function import Function

_EXACT, _PROMOTED, _SAFE, _UNSAFE = 1, 2, 3, 4  # As in numba's `Conversion`.
_FIX = 'write it like "float64(float64[:], int64)" or "(float64[:], int64)".'
_NUMBERS = "int8 int16 int32 int64 uint8 uint16 uint32 uint64 float32 float64 complex64 complex128"
_ALIASES = {"boolean": "?", "bool_": "?", "b1": "?", "byte": "B", "double": "d"}
_ALIASES |= {name: name for name in f"{_NUMBERS} intp uintp intc uintc".split()}
_ALIASES |= {np.dtype(name).str[1:]: name for name in _NUMBERS.split()}
_SYNTAX = (ast.Call, ast.Name, ast.Subscript, ast.Slice, ast.Tuple, ast.List, ast.Constant)
_MORE_SYNTAX = (ast.Expression, ast.Load, ast.keyword, ast.UnaryOp, ast.USub)


class Declared(NamedTuple):
    arguments: tuple[Any, ...]
    #: Empty where the return type is left to inference.
    returns: tuple[Any, ...]

    def identity(self) -> tuple[Any, ...]:
        return tuple(tuple(arguments.describe(value)[0] for value in part) for part in self)


def parse(given: Any, arity: int) -> Declared:
    """`given` is a text, a numba signature, or a tuple of numba types."""
    if isinstance(given, str):
        found = _from_text(given)
    else:
        found = from_numba(given)
    if len(found.arguments) != arity:
        what = f"the signature {given!r} has {len(found.arguments)} parameters, not {arity}."
        raise Refusal(what, "give one type for each parameter, constants included.")
    return found


def from_numba(given: Any) -> Declared:
    if library.is_numba_class(type(given), "Signature"):
        result = () if given.return_type is None else (example_of(given.return_type),)
        return Declared(tuple(map(example_of, given.args)), result)
    if not isinstance(given, tuple):
        raise Refusal(f"{given!r} is not a signature.", _FIX)
    return Declared(tuple(map(example_of, given)), ())


def numba_class(name: str) -> Any:
    """One of the classes of numba's types."""
    types = import_whole("numba").types
    return getattr(types, name)


def example_of(kind: Any) -> Any:
    """A value of one of numba's types."""
    numba = import_whole("numba")
    if not isinstance(kind, numba.types.Type):
        raise Refusal(f"{kind!r} is not one of numba's types.", _FIX)
    example: Any = {"none": None, "unicode_type": ""}.get(kind.name, kind)
    if isinstance(kind, numba.types.BaseAnonymousTuple):
        example = tuple(map(example_of, kind))
    elif isinstance(kind, numba.types.Array) or kind.name in _ALIASES or kind.name == "bool":
        try:
            dtype = numba.np.numpy_support.as_dtype(getattr(kind, "dtype", kind))
        except numba.core.errors.NumbaError:
            return arguments.Typed(kind)
        if isinstance(kind, numba.types.Array):
            example = arguments.example_array(dtype, kind.ndim, kind.layout, kind.mutable)
        else:
            example = dtype.type(0)
    suits = example is not kind and numba.typeof(example) == kind
    return example if suits else arguments.Typed(kind)


class _Unusual(Exception):
    """Only numba can read this text."""


def _from_text(text: str) -> Declared:
    try:
        tree = ast.parse(re.sub(r"\btypes\.", "", text.strip()), mode="eval")
    except (SyntaxError, ValueError, RecursionError):
        raise Refusal(f"{text!r} is not a signature.", _FIX) from None
    node = tree.body
    try:
        if isinstance(node, ast.Call) and not node.keywords:
            return Declared(tuple(map(_read, node.args)), (_read(node.func),))
        if isinstance(node, ast.Tuple):
            return Declared(tuple(map(_read, node.elts)), ())
    except _Unusual:
        pass
    types = import_whole("numba").types
    names = {name: value for name, value in vars(types).items() if _makes_types(value, types)}
    for part in ast.walk(tree):
        if not isinstance(part, _SYNTAX + _MORE_SYNTAX):
            raise Refusal(f"{text!r} is not a signature.", _FIX)
        if isinstance(part, ast.Name) and part.id not in names:
            raise Refusal(f"the signature {text!r} names `{part.id}`, which is no type.", _FIX)
    try:  # By now it can only call and index numba's types.
        found = eval(compile(tree, "<signature>", "eval"), {"__builtins__": {}}, names)
    except Exception as error:
        raise Refusal(f"{text!r} is not a signature ({error}).", _FIX) from None
    return from_numba(found)


def _makes_types(value: Any, types: Any) -> bool:
    is_class = isinstance(value, type) and issubclass(value, types.Type)
    return is_class or isinstance(value, types.Type)


def _read(node: ast.expr) -> Any:
    match node:
        case ast.Name("void" | "none"):
            return None
        case ast.Name("unicode_type" | "string"):
            return ""
        case ast.Name(name) if name in _ALIASES:
            return np.dtype(_ALIASES[name]).type(0)
        case ast.Subscript(ast.Name(name), index) if name in _ALIASES:
            axes = [ast.unparse(axis) for axis in getattr(index, "elts", [index])]
            free = [":"] * (len(axes) - 1)
            for layout, form in (("C", [*free, "::1"]), ("F", ["::1", *free]), ("A", [*free, ":"])):
                if axes == form and len(axes) <= 32:
                    return arguments.example_array(np.dtype(_ALIASES[name]), len(axes), layout)
        case ast.Call(ast.Name("UniTuple"), [item, ast.Constant(int(count))], []):
            if 0 < count <= constants.MAX_ITEMS:
                return (_read(item),) * count
        case ast.Call(ast.Name("Tuple"), [ast.Tuple(items) | ast.List(items)], []):
            return tuple(map(_read, items))
    raise _Unusual


def exact(signatures: Sequence[Declared], args: Sequence[Any]) -> Declared | None:
    return next((each for each in signatures if _rate(each, args) == [0, 0, 0]), None)


def choose(function: Function, signatures: Sequence[Declared], args: Sequence[Any]) -> Declared:
    """The one that numba would call."""
    rated = [(rate, each) for each in signatures if (rate := _rate(each, args)) is not None]
    best = min((rate for rate, _ in rated), default=None)
    found = [each for rate, each in rated if rate == best]
    if len(found) == 1:
        return found[0]
    options = " or ".join(_show(each.arguments) for each in found or signatures)
    if found:
        what = f"Ambiguous overloading for {_show(args)}, which suits {options} alike."
    else:
        what = f"No matching definition for argument type(s) {_show(args)}; it takes {options}."
    fix = "convert the arguments, or declare a signature for them."
    raise NoMatchingSignature(message(function.where, f"`{function.name}`: {what}", fix))


def convert(value: Any, example: Any) -> Any:
    """A constant, as the compiled code would take it in a parameter of the declared type."""
    if isinstance(example, tuple):
        return tuple(map(convert, value, example))
    if isinstance(example, np.generic):
        with np.errstate(all="ignore"):
            value = np.asarray(value).astype(example.dtype)[()]
        return value.item() if example.dtype.name in ("bool", "int64", "float64") else value
    return value


def _show(values: Sequence[Any]) -> str:
    return f"({', '.join(arguments.describe(value)[1] for value in values)})"


def _rate(signature: Declared, args: Sequence[Any]) -> list[int] | None:
    ranks = list(map(_conversion, args, signature.arguments))
    return None if None in ranks else [ranks.count(rank) for rank in (_UNSAFE, _SAFE, _PROMOTED)]


def _conversion(value: Any, example: Any) -> int | None:
    given, wanted = arguments.stand_in(value), example
    if arguments.describe(given)[0] == arguments.describe(wanted)[0]:
        return _EXACT
    rule: Callable[[Any, Any], int | None] = _by_numba
    if _is_number(given) and _is_number(wanted):
        rule = _between_numbers
    elif isinstance(given, np.ndarray) and isinstance(wanted, np.ndarray):
        rule = _between_arrays
    elif type(given) is type(wanted) is tuple:
        rule = _between_tuples
    elif all(_is_number(v) or isinstance(v, (np.ndarray, tuple, str)) for v in (given, wanted)):
        return None
    return rule(given, wanted)


def _is_number(value: Any) -> bool:
    plain = type(value) in (bool, int, float, complex)
    return plain or (isinstance(value, np.generic) and value.dtype.char in "?bBhHiIlLqQfdFD")


def _between_numbers(given: Any, wanted: Any) -> int | None:
    old, new = np.asarray(given).dtype, np.asarray(wanted).dtype
    if old.kind == "c" != new.kind:
        return None
    by_way_of_int32 = old == np.uint16 and new.char in "fF"
    if by_way_of_int32 or not np.can_cast(old, new):
        return _UNSAFE
    return _PROMOTED if old.kind == new.kind else _SAFE


def _between_arrays(given: Any, wanted: Any) -> int | None:
    same = (given.dtype, given.ndim) == (wanted.dtype, wanted.ndim)
    laid_out = arguments.layout_of(wanted) in ("A", arguments.layout_of(given))
    return _SAFE if same and laid_out and given.flags.writeable >= wanted.flags.writeable else None


def _between_tuples(given: Any, wanted: Any) -> int | None:
    if len(given) != len(wanted):
        return None
    ranks = [_conversion(*pair) for pair in zip(given, wanted, strict=True)]
    return None if None in ranks else max(rank for rank in ranks if rank)


def _by_numba(given: Any, wanted: Any) -> int | None:
    types = import_whole("numba").types
    cpu_target = import_whole("numba.core.registry").cpu_target
    formal = arguments.numba_type(wanted)
    if isinstance(formal, types.Omitted):  # A call has its defaults filled in by now.
        default = arguments.stand_in(formal.value)
        same = arguments.describe(default)[0] == arguments.describe(given)[0]
        return _SAFE if same and (not _is_number(given) or given == formal.value) else None
    rank: int | None = cpu_target.typing_context.can_convert(arguments.numba_type(given), formal)
    return rank
