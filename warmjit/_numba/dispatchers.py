"""Describes the functions that numba has decorated, so that warmjit can compile them anew.

When a warmjit function calls one, it is compiled like any other callee. In an adopted program it
keeps numba's meaning, such as the options that it inherits from its caller.
"""

from __future__ import annotations

import warnings
from collections.abc import Iterable
from typing import Any

from warmjit._base.errors import Refusal
from warmjit._base.imports import import_whole
from warmjit._numba import arguments, declared, environment
from warmjit._numba.declared import Declared
from warmjit._program import options
from warmjit._program.function import Adoption, Function, is_jitted
from warmjit._program.options import Loop
from warmjit._program.snapshot import MISSING, copy_arrays, look_up
from warmjit._program.values import Uncacheable

# numba's codes for the identity of a ufunc.
_IDENTITIES = {0: 0, 1: 1, -1: None, -2: "reorderable"}
#: The attribute in which an adopted dispatcher keeps the globals that it was first compiled with.
PINS = "_warmjit_pins"


def dispatcher_of(decorated: Any) -> Any:
    """Return the object that holds a decorated function's Python code and compile results."""
    inner = getattr(decorated, "_dispatcher", None) or getattr(decorated, "nb_func", None)
    return inner or decorated


def builder_of(decorated: Any) -> Any:
    """Return the builder that compiles the loops of a `guvectorize`, or else the argument."""
    return getattr(decorated, "gufunc_builder", decorated)


def function_of(decorated: Any, is_adopted: bool) -> Function:
    """Describe a numba dispatcher, a ufunc, a ufunc's builder or a `cfunc`. Raises Uncacheable."""
    inner = dispatcher_of(decorated)
    py_func, given, loop = _settings(decorated, inner)
    if is_adopted and inner is decorated and not type(decorated).__module__.startswith("numba."):
        raise Uncacheable(f"is a {type(decorated).__name__}, which may compile in a way of its own")
    if given.get("forceobj"):
        raise Uncacheable("is compiled in object mode")
    if is_adopted and int in map(type, map(given.get, ("fastmath", "parallel"))):
        raise Uncacheable("has a number for an option, which numba refuses")
    try:
        chosen = options.complete("cpu", environment.plain_options(given))
    except Refusal:
        raise Uncacheable("is a numba function with options that warmjit does not know") from None
    inherits = tuple(name for name in options.INHERITED if name not in given and not loop)
    adoption = Adoption(inherits, not hasattr(inner, "overloads")) if is_adopted else None
    function = Function(py_func, options=chosen, loop=loop, adoption=adoption)
    function.wrapper = decorated
    frozen = getattr(decorated, "_frozen", False) or not getattr(decorated, "_can_compile", True)
    results = [*getattr(inner, "overloads", {}).values()]
    if not is_adopted:
        if frozen:
            signatures = [each.signature for each in results if not each.objectmode]
            function.signatures = [declared.parse(each, len(each.args)) for each in signatures]
    else:
        function.signatures = [*_declared(results, frozen)]
        if frozen:
            function.pinned = getattr(inner, PINS, {})
        elif is_being_decorated(decorated) and look_up(function, function.name) in (
            MISSING,
            py_func,
        ):
            function.pinned = {(function.name,): decorated}
    function.frozen = frozen
    return function


def is_being_decorated(decorated: Any) -> bool:
    """Whether a function's decorator is compiling its signatures, so its name is not bound yet."""
    pending = import_whole("numba.core.typeinfer")._temporary_dispatcher_map
    return any(each is decorated for each in [*pending.values()])


def signature_of(args: Iterable[Any], returns: Any) -> Declared:
    """Return a signature made from numba's types. `returns` is None if it is to be inferred."""
    return Declared(tuple(map(_example, args)), () if returns is None else (_example(returns),))


def _settings(decorated: Any, inner: Any) -> tuple[Any, dict[str, Any], Loop | None]:
    """Return the Python function, the options that it was given, and its loop if it is a ufunc."""
    if inner is decorated:
        compiler = decorated._compiler
        given = {**compiler.targetoptions, "locals": dict(compiler.locals)}
        if compiler.pipeline_class.__module__ != "numba.core.compiler":
            given["pipeline_class"] = compiler.pipeline_class
        return compiler.py_func, given, None
    given = {**inner.targetoptions, "error_model": "numpy"}
    if type(decorated).__name__ == "DUFunc":
        unordered = "reorderable" if decorated.reorderable else None
        loop = Loop(None, unordered if decorated.identity is None else decorated.identity)
        return inner.py_func, given, loop
    builder = builder_of(decorated)
    loop = Loop(
        getattr(builder, "signature", None),
        _IDENTITIES[builder.identity],
        type(builder).__name__.startswith("Parallel"),
        getattr(builder, "writable_args", ()),
    )
    return inner.py_func, given | getattr(builder, "targetoptions", {}), loop


def _declared(results: Iterable[Any], frozen: bool) -> Iterable[Declared]:
    """Yield the signatures that were declared for some compile results.

    A result from the cache records its declared signature. One of numba's has only the signature
    that was compiled, which counts as declared if the function takes no others.
    """
    for result in results:
        if known := getattr(result, "declared", None):
            yield from [known] if frozen or known.returns else []
        elif frozen and not result.objectmode:
            yield signature_of(result.signature.args, result.signature.return_type)


def _example(kind: Any) -> Any:
    """Return a value of a numba type, which shows any function or default that is in the type."""
    import numba
    from numba import types

    example: Any = MISSING
    if type(kind) is types.Omitted:
        return arguments.Omitted(copy_arrays(kind.value))
    if type(kind) is types.Dispatcher:
        example = kind._get_object()
        if original := vars(example).get("_original"):  # This is warmjit's clone of a function.
            example = original()
        return example if is_jitted(example) else arguments.Typed(kind)
    if type(kind) in (types.IntegerLiteral, types.StringLiteral, types.BooleanLiteral):
        return arguments.Literal(kind.literal_value)
    if type(kind) in (types.Tuple, types.UniTuple):
        example = tuple(map(_example, kind))
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")  # numba has warned about tuples of functions already.
            return example if numba.typeof(example) == kind else arguments.Typed(kind)
    return declared.example_of(kind)
