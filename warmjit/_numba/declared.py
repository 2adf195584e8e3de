"""The signatures that are declared for CPU functions, and the choice among them.

A type is held as an example value, so a declared signature and a call share one key, and neither
needs numba. For a type that has no example, `arguments.Typed` holds numba's own.
"""

from __future__ import annotations

import ast
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from warmjit._base.errors import NoMatchingSignature, Refusal, message
from warmjit._base.imports import import_whole
from warmjit._numba import arguments, support
from warmjit._program import signature_parser
from warmjit._program.arguments import example_array, layout_of
from warmjit._program.function import Function
from warmjit._program.signature_parser import FIX, ParsedType

_EXACT, _PROMOTED, _SAFE, _UNSAFE = 1, 2, 3, 4  # As in numba's `Conversion`.
#: The scalars whose examples need no numba.
_NUMBERS = frozenset(
    """bool int8 int16 int32 int64 uint8 uint16 uint32 uint64 float32 float64 complex64
    complex128""".split()
)
#: The syntax of the types that are left for numba to evaluate.
_SYNTAX = (
    ast.Call,
    ast.Constant,
    ast.List,
    ast.Load,
    ast.Name,
    ast.Slice,
    ast.Subscript,
    ast.Tuple,
    ast.USub,
    ast.UnaryOp,
    ast.keyword,
)


class Declared(NamedTuple):
    """A signature of a CPU function, with an example for each type."""

    arguments: tuple[Any, ...]
    #: Empty where the return type is left to inference.
    returns: tuple[Any, ...]

    def identity(self) -> tuple[Any, ...]:
        """Return the values that identify the signature in a key."""
        return tuple(tuple(arguments.describe(value)[0] for value in part) for part in self)


def parse(given: Any, arity: int) -> Declared:
    """Parse a signature for the CPU. Only an unusual type imports numba. Raises Refusal."""
    parameters, result = signature_parser.parse(given, arity)
    returns = (example_from(result, given),) if result else ()
    return Declared(tuple(example_from(each, given) for each in parameters), returns)


def example_of(kind: Any) -> Any:
    """Return an example of one of numba's types."""
    numba = import_whole("numba")
    if not isinstance(kind, numba.types.Type):
        raise Refusal(f"{kind!r} is not one of numba's types.", FIX)
    example: Any = {"none": None, "unicode_type": ""}.get(kind.name, kind)
    if isinstance(kind, numba.types.BaseAnonymousTuple):
        example = tuple(map(example_of, kind))
    elif isinstance(kind, numba.types.Array) or kind.name in _NUMBERS:
        dtype = _dtype_of(getattr(kind, "dtype", kind))
        if dtype is None:
            return arguments.Typed(kind)
        if isinstance(kind, numba.types.Array):
            example = example_array(dtype, kind.ndim, kind.layout, kind.mutable)
        else:
            example = dtype.type(0)
    matches = example is not kind and numba.typeof(example) == kind
    return example if matches else arguments.Typed(kind)


def _dtype_of(kind: Any) -> Any:
    """Return the dtype for a numba type, or None if there is none that we can ask for."""
    if kind.name in _NUMBERS:
        return np.dtype(kind.name)
    if support.fault():
        return None
    numba = import_whole("numba")
    try:
        return numba.np.numpy_support.as_dtype(kind)
    except numba.NumbaError:
        return None


def example_from(parsed: ParsedType, given: Any) -> Any:
    """Return an example of a type that was parsed from the signature `given`."""
    if not isinstance(parsed.source, ast.expr):
        return example_of(parsed.source)
    match parsed.form:
        case "none":
            return None
        case "string":
            return ""
        case "scalar" if parsed.dtype in _NUMBERS:
            return np.dtype(parsed.dtype).type(0)
        case "array" if parsed.dtype in _NUMBERS and parsed.layout:
            return example_array(np.dtype(parsed.dtype), parsed.ndim, parsed.layout)
        case "tuple":
            return tuple(example_from(item, given) for item in parsed.items)
    return example_of(evaluate(parsed.source, given))


def evaluate(node: ast.expr, text: str) -> Any:
    """Evaluate a part of a signature, if all that it does is to call and index numba's types."""
    types = import_whole("numba").types
    names = {name: value for name, value in vars(types).items() if _makes_types(value, types)}
    for part in ast.walk(node):
        if not isinstance(part, _SYNTAX):
            raise signature_parser.not_a_signature(text)
        if isinstance(part, ast.Name) and part.id not in names:
            what = f"the signature {text!r} names `{part.id}`, which is no type on the CPU."
            raise Refusal(what, FIX)
    try:
        code = compile(ast.Expression(node), "<signature>", "eval")
        return eval(code, {"__builtins__": {}}, names)
    except Exception as error:
        raise Refusal(f"{text!r} is not a signature ({error}).", FIX) from None


def _makes_types(value: Any, types: Any) -> bool:
    is_class = isinstance(value, type) and issubclass(value, types.Type)
    return is_class or isinstance(value, types.Type)


def exact(signatures: Sequence[Declared], args: Sequence[Any]) -> Declared | None:
    """Return the first signature that takes the arguments without converting any."""
    return next((each for each in signatures if _rate(each, args) == [0, 0, 0]), None)


def choose(function: Function, signatures: Sequence[Declared], args: Sequence[Any]) -> Declared:
    """Return the signature that numba would call. Raises NoMatchingSignature."""
    rated = [(rate, each) for each in signatures if (rate := _rate(each, args)) is not None]
    best = min((rate for rate, _ in rated), default=None)
    found = [each for rate, each in rated if rate == best]
    if len(found) == 1:
        return found[0]
    options = " or ".join(_show(each.arguments) for each in found or signatures)
    if found:
        what = f"Ambiguous overloading for {_show(args)}, which matches {options} alike."
    else:
        what = f"No matching definition for argument type(s) {_show(args)}; it takes {options}."
    fix = "convert the arguments, or declare a signature for them."
    raise NoMatchingSignature(message(function.where, f"`{function.name}`: {what}", fix))


def convert(value: Any, example: Any) -> Any:
    """Return a constant as the compiled code would take it in a parameter of the declared type."""
    if isinstance(example, tuple):
        return tuple(map(convert, value, example))
    if isinstance(example, np.generic):
        with np.errstate(all="ignore"):
            value = np.asarray(value).astype(example.dtype)[()]
        return value.item() if example.dtype in (bool, np.int64, np.float64) else value
    return value


def _show(values: Sequence[Any]) -> str:
    return f"({', '.join(arguments.describe(value)[1] for value in values)})"


def _rate(signature: Declared, args: Sequence[Any]) -> list[int] | None:
    """Count a call's unsafe, safe and promoting conversions, or return None if it does not fit."""
    ranks = list(map(_conversion, args, signature.arguments))
    return None if None in ranks else [ranks.count(rank) for rank in (_UNSAFE, _SAFE, _PROMOTED)]


def _conversion(value: Any, example: Any) -> int | None:
    """Return the rank of the conversion to an example's type, or None if there is none."""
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
    """Rank a conversion between numbers as numba's table does."""
    old, new = np.asarray(given).dtype, np.asarray(wanted).dtype
    if old.kind == "c" != new.kind:
        return None
    by_way_of_int32 = old == np.uint16 and new.char in "fF"
    if by_way_of_int32 or not np.can_cast(old, new):
        return _UNSAFE
    return _PROMOTED if old.kind == new.kind else _SAFE


def _between_arrays(given: Any, wanted: Any) -> int | None:
    same = (given.dtype, given.ndim) == (wanted.dtype, wanted.ndim)
    laid_out = layout_of(wanted) in ("A", layout_of(given))
    return _SAFE if same and laid_out and given.flags.writeable >= wanted.flags.writeable else None


def _between_tuples(given: Any, wanted: Any) -> int | None:
    if len(given) != len(wanted):
        return None
    ranks = [_conversion(*pair) for pair in zip(given, wanted, strict=True)]
    return None if None in ranks else max(rank for rank in ranks if rank)


def _by_numba(given: Any, wanted: Any) -> int | None:
    """Have numba rank a conversion that the rules above do not cover."""
    types = import_whole("numba").types
    formal = arguments.numba_type(wanted)
    if isinstance(formal, types.Omitted):  # A call has its defaults filled in by now.
        default = arguments.stand_in(formal.value)
        same = arguments.describe(default)[0] == arguments.describe(given)[0]
        return _SAFE if same and (not _is_number(given) or given == formal.value) else None
    if support.fault():
        return _by_trial(given, formal)
    cpu_target = import_whole("numba.core.registry").cpu_target
    rank: int | None = cpu_target.typing_context.can_convert(arguments.numba_type(given), formal)
    return rank


def _by_trial(given: Any, formal: Any) -> int | None:
    """Rank a conversion through numba's public API, which tells only whether there is one."""
    if given is not None and isinstance(formal, import_whole("numba").types.Optional):
        rank = _conversion(given, example_of(formal.type))
        return rank and max(rank, _PROMOTED)
    kind = arguments.numba_type(given)
    if kind == formal:
        return _EXACT
    conversions = import_whole("warmjit._numba.public.conversions")
    return _SAFE if conversions.can_convert(kind, formal) else None
