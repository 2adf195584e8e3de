"""Lowers calls: finds out what is called, and handles device functions and named tuples."""

from __future__ import annotations

import ast
from collections.abc import Sequence
from types import FunctionType
from typing import Any

from warmjit._base.errors import CompileError, Refusal
from warmjit._infer import (
    attributes,
    buffers,
    closures,
    externals,
    functions,
    intrinsics,
    ir,
    libdevice,
    printing,
    values,
)
from warmjit._infer.frame import Frame, Instance
from warmjit._infer.values import StaticValue, TupleValue, Value, kind_of
from warmjit._program import constants, signatures
from warmjit._program.linking import ExternalFunction
from warmjit._program.snapshot import Snapshot
from warmjit._program.types.model import NAMED, Array, Scalar, type_of
from warmjit._program.values import is_ffi
from warmjit._program.vocabulary import Intrinsic
from warmjit._specialize import carrying
from warmjit._specialize.carrying import PartialApplication


def lower_call(frame: Frame, node: ast.Call) -> Value:
    """Emit any call, and return its value."""
    if not all(keyword.arg for keyword in node.keywords):
        raise frame.error(node, "a kernel cannot unpack keywords.", "pass each one by itself.")
    if isinstance(node.func, ast.Attribute) and node.func not in frame.values:
        owner = frame.lower(node.func.value)
        if isinstance(owner, StaticValue) and is_ffi(owner.type.value):
            return externals.ffi_method(frame, node, node.func.attr, _positional(frame, node))
        has_field = isinstance(owner, TupleValue) and node.func.attr in owner.type.fields
        if not (isinstance(owner, StaticValue) or has_field):
            return attributes.method(frame, node, owner, node.func.attr, _positional(frame, node))
        callee = attributes.attribute(frame, node.func, owner)
    else:
        callee = frame.lower(node.func)
    callee = closures.closed(frame, node, frame.present(node, callee))
    if isinstance(inner := values.class_of(callee.type), closures.InnerFunction):
        assert isinstance(callee, TupleValue)
        captured = dict(zip(inner.captured, callee.items, strict=False))
        return _device_call(frame, node, inner.partial, captured, inner.known)
    if not isinstance(callee, StaticValue):
        what = f"this is {callee.type}, not a function."
        raise frame.error(node.func, what, "drop the parentheses.")
    function = callee.type.value
    if function is print:
        return printing.lower_print(frame, node, lambda nodes: lower_all(frame, nodes))
    if isinstance(function, Snapshot):
        function = PartialApplication(function, {}, {}, carrying.is_single(function, frame.single))
    if isinstance(function, PartialApplication):
        return _device_call(frame, node, function, {}, {})
    if isinstance(function, ExternalFunction):
        return externals.call(frame, node, function, _positional(frame, node))
    if isinstance(function, Intrinsic) and function.name.startswith("libdevice."):
        return libdevice.call(frame, node, function.name, _positional(frame, node))
    if isinstance(function, Intrinsic):
        return intrinsics.lower(frame, node, function, *_arguments(frame, node))
    if isinstance(function, type) and constants.is_named_tuple_class(function):
        return _named_tuple(frame, node, function)
    if handler := functions.handler_for(function):
        args = _positional(frame, node)
        if not functions.takes_none(function):
            args = [frame.present(node, each) for each in args]
        return handler(frame, node, args)
    what = f"a kernel cannot call `{ast.unparse(node.func)}`."
    raise frame.error(node.func, what, _instead_of(function))


def lower_all(frame: Frame, nodes: Sequence[ast.expr]) -> list[Value]:
    """Lower several expressions, with the items of each `*tuple` in its place."""
    found: list[Value] = []
    for node in nodes:
        if not isinstance(node, ast.Starred):
            found.append(frame.lower(node))
        elif values.is_tuple(value := frame.present(node, frame.lower(node.value))):
            found += value.items
        else:
            what = f"`*` needs a tuple, but this is {value.type}."
            raise frame.error(node, what, "write out each item.")
    return found


def _arguments(frame: Frame, node: ast.Call) -> tuple[list[Value], dict[str, Value]]:
    return lower_all(frame, node.args), {str(k.arg): frame.lower(k.value) for k in node.keywords}


def _positional(frame: Frame, node: ast.Call) -> list[Value]:
    """Lower the arguments of a function that takes no keywords, but for the digits of `round`."""
    rounds = getattr(frame.values.get(node.func), "__name__", "") in ("round", "around")
    digits = [k.value for k in node.keywords if rounds and k.arg in ("ndigits", "decimals")]
    if len(digits) < len(node.keywords):
        raise frame.error(node, "this function needs its arguments by position.", "pass them so.")
    return lower_all(frame, [*node.args, *digits])


def _instead_of(function: Any) -> str:
    """Return the fix for a call of a function that kernels cannot call."""
    home, name = getattr(function, "__module__", None) or "numpy", getattr(function, "__name__", "")
    if home.startswith("numba") and "cuda" in home:
        return "write `from warmjit import gpu as cuda`, or run it with `warmjit run --cuda`."
    if name in ("prange", "enumerate", "zip", "reversed", "ndindex", "ndenumerate", "nditer"):
        return "use it directly in a `for` statement."
    if name in ("empty", "zeros", "ones", "full", "array", "empty_like", "zeros_like"):
        return "a kernel cannot allocate: use gpu.local.array(size, dtype), or pass an array."
    if isinstance(function, FunctionType) and not home.startswith("numpy"):
        return "declare it with @gpu.jit(device=True)."
    return "write it with operators, loops and the functions listed in docs/vocabulary.md."


def _named_tuple(frame: Frame, node: ast.Call, kind: Any) -> Value:
    args, keywords = _arguments(frame, node)
    fields, defaults = kind._fields, kind.__new__.__defaults__ or ()
    given = dict(zip(fields, args, strict=False)) | keywords
    wrong = len(given) != len(args) + len(keywords)
    for name, value in zip(reversed(fields), reversed(defaults), strict=False):
        value = constants.to_single(value) if frame.single else value
        given.setdefault(name, buffers.constant(frame, node, value))
    if wrong or given.keys() != set(fields):
        usage = f"write {kind.__name__}({', '.join(fields)})."
        raise frame.error(node, "this call has the wrong arguments.", usage)
    return values.pack((given[name] for name in fields), fields)


def _bind(frame: Frame, node: ast.Call, callee: PartialApplication) -> dict[str, Value]:
    """Lower a call's arguments, and return those that it gives by their parameters."""
    function = callee.snapshot.function
    args, keywords = _arguments(frame, node)
    args = [closures.closed(frame, node, each) for each in args]
    keywords = {name: closures.closed(frame, node, each) for name, each in keywords.items()}
    if callee.constants and not callee.snapshot.inner:  # The specializer has checked this call.
        return dict(zip(callee.parameters, args, strict=False)) | keywords
    try:
        function.bind(args, keywords)
    except TypeError as error:
        fix = "pass what the function's definition asks for."
        raise frame.error(node, f"{error}.", fix) from None
    count = function.header.co_argcount
    rest = {function.parameters[-1]: values.pack(args[count:])} if function.variadic else {}
    return dict(zip(function.parameters[:count], args, strict=False)) | keywords | rest


def _device_call(
    frame: Frame,
    node: ast.Call,
    callee: PartialApplication,
    captured: dict[str, Value],
    known: dict[str, Any],
) -> Value:
    """Emit a call of a jitted or an inner function, inferring it for these arguments if need be.

    `captured` has the variables that an inner function reads, and `known` the constant ones.
    """
    snapshot = callee.snapshot
    given = _bind(frame, node, callee) | captured
    defaults = {
        name: value
        for name, value in carrying.defaults_of(snapshot, callee.single).items()
        if name not in given and name not in callee.constants
    }
    given |= {name: buffers.constant(frame, node, value) for name, value in defaults.items()}
    known = known | defaults | _constant_arguments(frame, node, callee)
    if snapshot.function.options.get("signature"):
        given = _as_declared(frame, node, callee, given)
    candidates = _candidates(callee, given, known, _static_extents(frame, node, callee))
    instance = _first_that_compiles(frame, node, candidates)
    partial = instance.residual.partial
    result = values.assemble(instance.result, frame.temporary)
    passed = [leaf for name in partial.parameters for leaf in values.leaves(given[name])]
    frame.emit(ir.Call(tuple(values.variables(result)), instance.function, tuple(passed)))
    return closures.reopened(frame, result)


def _constant_arguments(frame: Frame, node: ast.Call, callee: PartialApplication) -> dict[str, Any]:
    """Return the Python value of each argument that the specializer found to be constant."""
    nodes = _argument_nodes(node, callee).items()
    return {name: frame.values[arg] for name, arg in nodes if arg in frame.values}


def _static_extents(frame: Frame, node: ast.Call, callee: PartialApplication) -> dict[str, int]:
    """Return each static extent of the arguments, under the text that `specialize` has for it."""
    return {
        f"{name}.shape[{axis}]": extent
        for name, arg in _argument_nodes(node, callee).items()
        for axis, extent in frame.residual.extents.get(arg, {}).items()
    }


def _argument_nodes(node: ast.Call, callee: PartialApplication) -> dict[str, ast.expr]:
    if any(isinstance(arg, ast.Starred) for arg in node.args):
        return {}
    function = callee.snapshot.function
    by_place = function.parameters[: function.header.co_argcount]
    nodes = dict(zip([n for n in callee.parameters if n in by_place], node.args, strict=False))
    return nodes | {str(keyword.arg): keyword.value for keyword in node.keywords}


def _candidates(
    callee: PartialApplication,
    given: dict[str, Value],
    known: dict[str, Any],
    extents: dict[str, int],
) -> list[PartialApplication]:
    """Return the partial applications to try in turn, with the fewest constants first.

    `given` holds the value of each argument, and `known` the Python value of the constant ones.
    """
    # Functions, dtypes and text exist only while compiling, so the callee gets them as constants.
    chosen = dict(callee.constants)
    for name, value in given.items():
        if isinstance(value, StaticValue) or (name in known and _holds_static(value)):
            chosen[name] = known.get(name, values.known_value(value))
    choices = [chosen]
    if known.keys() - chosen.keys() and "signature" not in callee.snapshot.function.options:
        choices.append(chosen | known)  # As in numba, a literal is a constant where it has to be.
    if extents:
        choices.append(extents | choices[-1])
    types = {name: kind_of(value) for name, value in given.items()}
    return [PartialApplication(callee.snapshot, choice, types, callee.single) for choice in choices]


def _first_that_compiles(
    frame: Frame, node: ast.Call, candidates: list[PartialApplication]
) -> Instance:
    """Return the instance of the first candidate that compiles, or raise the last error."""
    first, *rest = candidates
    try:
        return frame.context.instantiate(first, getattr(node.func, "id", first.snapshot.__name__))
    except Refusal as refusal:
        raise frame.error(node, refusal.what, refusal.fix) from None
    except CompileError:
        if not rest:
            raise
    return _first_that_compiles(frame, node, rest)


def _as_declared(
    frame: Frame, node: ast.Call, callee: PartialApplication, given: dict[str, Value]
) -> dict[str, Value]:
    """Return the arguments, converted to the types in the callee's `signature`."""
    types = {name: kind_of(value) for name, value in given.items()}
    try:
        _, *wanted = declared_types(PartialApplication(callee.snapshot, callee.constants, types))
    except Refusal as refusal:
        raise frame.error(node, refusal.what, refusal.fix) from None
    casts = dict(zip(callee.snapshot.function.parameters, wanted, strict=True))
    return {n: frame.cast(node, v, to) if (to := casts[n]) else v for n, v in given.items()}


def declared_types(partial: PartialApplication) -> list[Scalar | None]:
    """Return the types to which a function's `signature` converts its result and each argument.

    None stands for a value that is not converted, such as an array.
    """
    function = partial.snapshot.function
    given: list[signatures.Declared] = []
    for name in function.parameters:
        kind = (
            type_of(partial.constants[name]) if name in partial.constants else partial.types[name]
        )
        item, ndim = (kind.item, kind.ndim) if isinstance(kind, Array) else (kind, -1)
        given.append((item.name, ndim) if isinstance(item, Scalar) else None)
    chosen = signatures.choose(function.options["signature"], given)
    return [NAMED.get(each[0]) if each and each[1] < 0 else None for each in chosen]


def _holds_static(value: Value) -> bool:
    if isinstance(value, TupleValue):
        return any(map(_holds_static, value.items))
    return isinstance(value, StaticValue)
